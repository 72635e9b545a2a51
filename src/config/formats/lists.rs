//! Sets of users and of networks, which may run to millions of lines.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use ipnet::IpNet;

use crate::config::source::Source;
use crate::config::table::{Table, each_line, unrounded};
use crate::config::values::Text;
use crate::domain::ids::{UserId, stable_hash};

pub type UserSet = foldhash::HashSet<UserId>;

/// The headings of a column of user ids. The first is our own, and a list of one column may have any of them.
const USER_HEADINGS: [&str; 10] = [
    "user",
    "userid",
    "username",
    "useremail",
    "id",
    "email",
    "emailaddress",
    "customer",
    "customerid",
    "customeremail",
];
const IP_HEADINGS: [&str; 4] = ["ip", "ipaddress", "address", "network"];

fn user(text: &str) -> Result<UserId> {
    UserId::new(text).with_context(|| format!("{text:?} is not a user id: 1 to 255 bytes of plain text"))
}

pub fn users(key: &str, written: &[Text]) -> Result<UserSet> {
    written.iter().map(|text| user(&text.0)).collect::<Result<_>>().context(key.to_owned())
}

pub fn users_file(source: &mut Source, key: &str, path: &Path, encoding: Option<&'static Encoding>) -> Result<UserSet> {
    let mut users = UserSet::default();
    each_value(source, key, path, encoding, &USER_HEADINGS, |text| {
        user(unrounded(text)?).map(|user| _ = users.insert(user))
    })?;
    let in_any_order = users.iter().map(|user| stable_hash(user)).fold(0, u64::wrapping_add);
    source.hide(key, &in_any_order.to_le_bytes());
    Ok(users)
}

/// Visits the column of a CSV file that has the first of `headings` or, if there is none, each line.
fn each_value(
    source: &mut Source,
    key: &str,
    path: &Path,
    encoding: Option<&'static Encoding>,
    headings: &[&str],
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let text = source.read_as(key, path, encoding)?;
    // In a table `#` needs a space after it to begin a comment: it may also head a column, or start an id.
    let uncommented =
        |line| if str::starts_with(line, "# ") { &line[line.trim_end_matches(['\r', '\n']).len()..] } else { line };
    let rows: String = text.split_inclusive(['\r', '\n']).map(uncommented).collect();
    let mut read = || match Table::find(&rows, &headings[..1]).filter(Table::has_several_columns) {
        Some(table) => {
            let column = table.column(headings[0])?;
            table.each_row(|row| row.text(column).map_or(Ok(()), &mut visit))
        }
        None => each_line(&text, headings, &mut visit),
    };
    read().with_context(|| format!("{key}: {}", path.display()))
}

/// Sorted ranges that do not overlap. IPv4 lives at its mapped IPv6 addresses.
#[derive(Default)]
pub struct NetSet(Vec<(u128, u128)>);

impl NetSet {
    pub fn build(key: &str, written: &[String], file: Option<&Path>, source: &mut Source) -> Result<NetSet> {
        let mut ranges = Vec::new();
        written.iter().try_for_each(|text| add_network(&mut ranges, text.trim())).context(key.to_owned())?;
        if let Some(path) = file {
            each_value(source, &format!("{key}_file"), path, None, &IP_HEADINGS, |text| {
                add_network(&mut ranges, text)
            })?;
        }
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        if file.is_some() {
            let bounds = ranges.iter().flat_map(|range| [range.0, range.1].map(u128::to_le_bytes));
            source.hide(&format!("{key}_file"), bounds.collect::<Vec<_>>().as_flattened());
        }
        Ok(NetSet(ranges))
    }

    /// The number of ranges, after those that overlap are merged.
    pub fn ranges(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let bits = address_bits(address);
        self.0.get(self.0.partition_point(|range| range.1 < bits)).is_some_and(|range| range.0 <= bits)
    }
}

fn add_network(ranges: &mut Vec<(u128, u128)>, text: &str) -> Result<()> {
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
    let network = network.with_context(|| format!("{text:?} is not an address or a network such as 192.0.2.0/24"))?;
    let [first, last] = [network.network(), network.broadcast()].map(address_bits);
    let [first_v4, last_v4] = [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST].map(|v4| address_bits(v4.into()));
    if first < first_v4 && last >= last_v4 {
        // `::/0` means every IPv6 address, not IPv4 as well.
        ranges.push((first, first_v4 - 1));
        ranges.extend((last > last_v4).then_some((last_v4 + 1, last)));
    } else {
        ranges.push((first, last));
    }
    Ok(())
}

pub fn address_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_of(networks: &[String]) -> NetSet {
        let mut source =
            Source::new(Path::new("dropgate.yaml"), &serde_yaml::Value::Null, crate::config::Secrets::All).unwrap();
        NetSet::build("deny.ips", networks, None, &mut source).unwrap()
    }

    #[test]
    fn whole_of_one_family_holds_nothing_of_the_other() {
        for (network, expected) in [("::/0", [true, true, false]), ("0.0.0.0/0", [false, false, true])] {
            let set = set_of(&[network.into()]);
            assert_eq!(["::1", "2001:db8::1", "192.0.2.1"].map(|text| set.contains(text.parse().unwrap())), expected);
        }
    }

    #[test]
    fn overlapping_networks_hold_what_any_of_them_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let address = |last: u8| IpAddr::from(Ipv4Addr::new(192, 0, 2, last));
        for _ in 0..200 {
            let count = random.usize(..12);
            let networks: Vec<_> =
                (0..count).map(|_| IpNet::new(address(random.u8(..)), random.u8(25..=32)).unwrap()).collect();
            let written: Vec<_> = networks.iter().map(IpNet::to_string).collect();
            let set = set_of(&written);
            for address in (0..=255).map(address) {
                let expected = networks.iter().any(|network| network.contains(&address));
                assert_eq!(set.contains(address), expected, "{address} in {written:?}");
            }
        }
    }
}
