//! Who a request for the site is from, in the terms of `domain::admission`.

pub mod pass;
pub mod shoppers;
pub mod waiting_page;

use std::sync::Arc;

use self::pass::Passes;
use super::decide::RequestContext;
use super::limiter::Meter;
use super::reply::Refusal;
use super::request::cookies;
use super::request::facts::{Facts, is_named};
use super::{Gate, Rules};
use crate::config::cache::{HOLDER_COOKIE, PASS_COOKIE};
use crate::config::routes::Route;
use crate::domain::admission::{Pass, Request, Sender, Standing};
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{BuyerIds, SaleId, stable_hash};
use crate::domain::time::Now;
use crate::live_sale::LiveSale;
use crate::semaphore::Permit;

pub const NOT_HOLDER: Refusal = Refusal::new(Code::NotHolder, Check::Route);
pub const PASS_HEADER: &str = "x-drop-pass";
/// Each costs a signature check.
const MOST_PASSES: usize = 6;

/// What a request says of its visitor, beyond [`Facts`].
#[derive(Default)]
pub struct Visitor {
    is_browser: bool,
    pub accepts_html: bool,
    pub language: usize,
    pub passes: Passes,
}

impl Visitor {
    pub fn of<'h>(
        rules: &Rules,
        facts: &Facts<'_>,
        fields: impl Iterator<Item = (&'h str, &'h [u8])>,
        now: Now,
    ) -> Visitor {
        let (mut visitor, mut passes_left) = (Visitor::default(), MOST_PASSES);
        let (mut has_fetch_metadata, mut has_language) = (facts.fetch_site.is_some(), false);
        let mut is_script = false;
        let mut read = |text: &[u8]| {
            passes_left = passes_left.saturating_sub(1);
            (passes_left > 0).then(|| visitor.passes.read(rules, text, now));
        };
        for (name, value) in fields {
            match name.len() {
                6 if is_named(name, "accept") => {
                    visitor.accepts_html =
                        value.starts_with(b"text/html") || memchr::memmem::find(value, b"text/html").is_some();
                }
                6 if is_named(name, "cookie") => cookies::pairs(value).filter_map(pass_of).for_each(&mut read),
                11 if is_named(name, PASS_HEADER) => {
                    is_script = true;
                    value.split(|byte| *byte == b',').for_each(|text| read(text.trim_ascii()));
                }
                14 if is_named(name, "sec-fetch-dest") => has_fetch_metadata = true,
                15 if is_named(name, "accept-language") => {
                    (has_language, visitor.language) = (true, waiting_page::language(value))
                }
                _ => {}
            }
        }
        // Browsers send fetch metadata only to HTTPS sites, but `Origin` with everything that is not a read.
        let reads_as_browser = matches!(facts.method, "GET" | "HEAD")
            && (visitor.accepts_html || (has_language && facts.agent.starts_with(b"Mozilla/")));
        visitor.is_browser =
            has_fetch_metadata || facts.origin.is_some() || reads_as_browser || visitor.passes.room.is_some();
        // A script that knows of passes shows the place itself, and would put our page inside the shop's.
        visitor.accepts_html &= !is_script;
        visitor
    }
}

/// The value of a cookie of ours, given as `name=value`.
pub fn pass_of(pair: &[u8]) -> Option<&[u8]> {
    [PASS_COOKIE, HOLDER_COOKIE].iter().find_map(|name| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Ids and numbers are left out, so that the pages of one kind are one path.
fn path_hash(method: &str, target: &[u8]) -> u64 {
    let path = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
    let segments = path.split(|byte| *byte == b'/').filter(|segment| !segment.iter().any(u8::is_ascii_digit));
    let hash = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    segments.flatten().chain(method.as_bytes()).fold(0xcbf2_9ce4_8422_2325, hash) >> 32
}

impl Gate {
    /// As if the visitor held no order: only the store can tell that. See [`Gate::possible_holds`].
    pub fn site_request(
        &self,
        rules: &Arc<Rules>,
        facts: &Facts<'_>,
        visitor: &Visitor,
        route: &Route,
        now: Now,
    ) -> Request {
        let context = RequestContext::new(self, rules, facts, now);
        let pass = visitor.passes.room;
        // A bank's return comes without our cookie, and a preflight always does.
        let cannot_have_pass = facts.method == "OPTIONS"
            || (facts.method == "POST" && visitor.accepts_html && pass.is_none() && context.is_cross_site());
        let sender = match pass {
            Some(Pass { standing: Standing::LetIn { .. }, .. }) => Sender::Browser(pass),
            _ if route.skips_room => Sender::Exempt,
            _ if !visitor.is_browser || cannot_have_pass => Sender::Other,
            _ => Sender::Browser(pass),
        };
        let origin = route.origin.as_ref().map_or(0, |origin| origin.id);
        Request { origin, path: path_hash(facts.method, facts.target), address: context.address, sender }
    }

    /// The sales in which the caller may hold an order, as far as memory can say. A banned buyer has none.
    pub fn possible_holds(
        &self,
        rules: &Arc<Rules>,
        facts: &Facts<'_>,
        visitor: &Visitor,
        now: Now,
    ) -> Vec<(Arc<LiveSale>, BuyerIds)> {
        let mut context = RequestContext::new(self, rules, facts, now);
        context.recall_session();
        let sales_of =
            |user: &str| rules.live_sales.values().filter(|live| live.view.may_hold_any(user)).collect::<Vec<_>>();
        let mut found = Vec::new();
        if let Some(ids) =
            context.claims_to_be(|user| !sales_of(user).is_empty()).then(|| context.verified_ids()).flatten()
        {
            found.extend(ids.iter().flat_map(|user| sales_of(user)).map(|live| (live.clone(), ids.clone())));
        }
        // This gateway may not have heard of the order yet.
        let shown = visitor.passes.holder.as_ref();
        found.extend(shown.and_then(|pass| Some((rules.live_sales.get(&pass.sale)?.clone(), pass.ids.clone()))));
        found.retain(|(_, ids)| ids.iter().all(|user| context.deny_user(user, stable_hash(user)).is_ok()));
        found
    }

    /// An address may take places only as fast as it may buy.
    pub fn may_take_place(&self, rules: &Rules, request: &Request, now: Now) -> bool {
        let charge = |rate| self.places.charge(request.address, Meter::Other, rate, now.steady_ns).is_ok();
        rules.config.policy.limits.ip.is_none_or(charge)
    }

    /// For a route that tells the origin a buyer's orders: whose to look up, and where. `None` for a caller who is not
    /// signed in.
    pub fn order_look_up<'a>(
        &'a self,
        rules: &'a Arc<Rules>,
        facts: &'a Facts<'a>,
        sale: &SaleId,
        now: Now,
    ) -> Result<Option<(Arc<LiveSale>, BuyerIds, Permit)>, Refusal> {
        let mut request = RequestContext::new(self, rules, facts, now);
        request.recall_session();
        let Some(ids) = request.verified_ids() else { return Ok(None) };
        let is_tester = ids.iter().any(|user| rules.config.policy.test_accounts.contains(user));
        let live = if is_tester { rules.live_sales.get(&sale.practice()) } else { rules.live_sales.get(sale) };
        Ok(Some((live.ok_or(NOT_HOLDER)?.clone(), ids, request.in_flight_behind_purchases()?)))
    }
}
