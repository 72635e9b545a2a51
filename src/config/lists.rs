//! Sets of users and of networks, which may run to millions of lines.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::source::Source;
use super::table::{Table, list_lines};
use super::values::Text;
use crate::ids::UserId;

pub type UserSet = foldhash::HashSet<UserId>;

fn user(text: &str) -> Result<UserId> {
    UserId::new(text).with_context(|| format!("{text:?} is not a user id: 1 to 255 bytes of plain text"))
}

pub fn users(key: &str, written: &[Text]) -> Result<UserSet> {
    written.iter().map(|text| user(&text.0)).collect::<Result<_>>().context(key.to_owned())
}

pub fn users_file(source: &mut Source, key: &str, path: &Path) -> Result<UserSet> {
    let mut users = UserSet::default();
    each_value(source, key, path, "user", |text| user(text).map(|user| _ = users.insert(user)))?;
    Ok(users)
}

/// Visits the `heading` column of a CSV file or, if there is none, each line.
fn each_value(
    source: &mut Source,
    key: &str,
    path: &Path,
    heading: &str,
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let text = source.text(key, path)?;
    let mut read = || match Table::find(&text, &[heading]) {
        Some(table) => {
            let column = table.column(heading)?;
            table.each_row(|row| row.text(column).map_or(Ok(()), &mut visit))
        }
        None => list_lines(&text).try_for_each(|(number, line)| {
            let one_cell = !line.contains([',', ';', '\t']);
            anyhow::ensure!(one_cell, "line {number}: has several cells, so the file needs a `{heading}` heading");
            visit(line).with_context(|| format!("line {number}"))
        }),
    };
    read().with_context(|| format!("{key}: {}", path.display()))
}

/// Sorted ranges that do not overlap. IPv4 lives at its mapped IPv6 addresses.
#[derive(Default)]
pub struct NetSet(Vec<(u128, u128)>);

impl NetSet {
    pub fn build(key: &str, written: &[String], file: Option<&Path>, source: &mut Source) -> Result<NetSet> {
        let mut ranges = written.iter().map(|text| range(text)).collect::<Result<Vec<_>>>().context(key.to_owned())?;
        if let Some(path) = file {
            each_value(source, &format!("{key}_file"), path, "ip", |text| range(text).map(|range| ranges.push(range)))?;
        }
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        Ok(NetSet(ranges))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let bits = address_bits(address);
        self.0.get(self.0.partition_point(|range| range.1 < bits)).is_some_and(|range| range.0 <= bits)
    }
}

fn range(text: &str) -> Result<(u128, u128)> {
    let bare = text.split('#').next().unwrap_or(text).trim();
    let network = bare.parse::<IpNet>().or_else(|_| bare.parse::<IpAddr>().map(IpNet::from)).ok();
    let network = network.with_context(|| format!("{text:?} is not an address or a network such as 192.0.2.0/24"))?;
    Ok((address_bits(network.network()), address_bits(network.broadcast())))
}

pub fn address_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}
