//! Who is refused: addresses, deny and allow lists, and rate limits.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use http::HeaderName;

use crate::config::file::{File, Shadowed};
use crate::config::lists::{self, NetSet, UserSet};
use crate::config::source::Source;
use crate::config::values::{Rate, Span};

const LEAST_FLOOD_PER_SECOND: f64 = 5000.0;
/// Each user's rate for order lists, entries and challenges.
const OTHER_PER_USER: Rate = Rate { interval_ns: 200_000_000, burst: 20 };

pub struct Policy {
    pub trusted_proxies: NetSet,
    pub client_ip_header: HeaderName,
    ipv6_mask: u128,
    pub denied_ips: NetSet,
    pub denied_users: UserSet,
    pub denied_agents: Option<aho_corasick::AhoCorasick>,
    pub allowed_users: UserSet,
    pub test_accounts: UserSet,
    pub cors_origins: Vec<String>,
    pub limits: Limits,
    shadowed: Vec<Shadowed>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub ip: Option<Rate>,
    pub user: Option<Rate>,
    pub global: Option<Rate>,
    pub flood: Option<Rate>,
    pub ip_other: Option<Rate>,
    pub user_other: Option<Rate>,
    pub ban: Span,
    /// The unpaid orders that the guests of one address may have in a sale.
    pub guest_holds: Option<usize>,
}

impl Policy {
    pub(in crate::config) fn build(file: &File, source: &mut Source) -> Result<Policy> {
        ensure!((16..=128).contains(&file.ipv6_prefix), "ipv6_prefix: must be from 16 to 128");
        let mut denied_users = match &file.deny.users_file {
            Some(path) => lists::users_file(source, "deny.users_file", path, None)?,
            None => UserSet::default(),
        };
        denied_users.extend(lists::users("deny.users", &file.deny.users.0)?);
        let agents: Vec<&str> = file.deny.user_agents.0.iter().map(|text| text.0.as_str()).collect();
        ensure!(!agents.contains(&""), "deny.user_agents: an empty entry would deny everyone");
        let matcher = || aho_corasick::AhoCorasick::builder().ascii_case_insensitive(true).build(&agents);
        let cors_origin = |text: &String| crate::config::http_url(text).map(|url| url.origin().ascii_serialization());

        let (ip, user) = (file.limits.ip.0, file.limits.user.0);
        let default_flood = ip.map(|ip| {
            let per_second = (ip.per_second() * 20.0).max(ip.burst as f64 * 2.0).max(LEAST_FLOOD_PER_SECOND);
            Rate { interval_ns: ((1e9 / per_second) as u64).max(1), burst: per_second as u64 }
        });
        Ok(Policy {
            trusted_proxies: NetSet::build("trusted_proxies", &file.trusted_proxies.0, None, source)?,
            client_ip_header: file.client_ip_header.parse().context("client_ip_header")?,
            ipv6_mask: u128::MAX << (128 - u32::from(file.ipv6_prefix)),
            denied_ips: NetSet::build("deny.ips", &file.deny.ips.0, file.deny.ips_file.as_deref(), source)?,
            denied_users,
            denied_agents: (!agents.is_empty()).then(matcher).transpose().context("deny.user_agents")?,
            allowed_users: lists::users("allow.users", &file.allow.users.0)?,
            test_accounts: lists::users("test_accounts", &file.test_accounts.0)?,
            cors_origins: file.cors.origins.0.iter().map(cors_origin).collect::<Result<_>>().context("cors.origins")?,
            limits: Limits {
                ip,
                user,
                global: file.limits.global.0,
                flood: file.limits.flood.map_or(default_flood, |limit| limit.0),
                ip_other: ip.map(|ip| ip.times(10)),
                user_other: user.map(|_| OTHER_PER_USER),
                ban: file.limits.ban,
                guest_holds: file.limits.guest_holds.0,
            },
            shadowed: file.shadow.0.clone(),
        })
    }

    /// The key under which an address is limited. Addresses with the same key share a limit.
    pub fn address_key(&self, address: IpAddr) -> u128 {
        let mask = if address.to_canonical().is_ipv4() { u128::MAX } else { self.ipv6_mask };
        lists::address_bits(address) & mask
    }

    pub fn in_shadow(&self, check: Shadowed) -> bool {
        self.shadowed.contains(&check)
    }

    /// The limit, unless it is off or only in shadow.
    pub fn enforced(&self, check: Shadowed) -> Option<Rate> {
        let rate = match check {
            Shadowed::Ip => self.limits.ip,
            Shadowed::User => self.limits.user,
            Shadowed::Global => self.limits.global,
            Shadowed::Flood => self.limits.flood,
            Shadowed::Deny => None,
        };
        rate.filter(|_| !self.in_shadow(check))
    }
}
