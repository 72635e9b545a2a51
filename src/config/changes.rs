//! What differs between two configurations, and whether a reload may go from one to the other.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::file::Shadowed;
use super::source::Setting;
use super::{Config, Sale};
use crate::domain::time::Millis;

const NEED_RESTART: [&str; 16] = [
    "listen.http",
    "listen.https.address",
    "admin.listen",
    "threads",
    "data_dir",
    "ledger",
    "redis",
    "redis_ca",
    "redis_client",
    "redis_client.cert",
    "redis_client.key",
    "redis_prefix",
    "log.format",
    "site.ca",
    "cache.size",
    "bounds.memory",
];
/// These may differ between the machines of one fleet.
const LOCAL: [&str; 7] = ["listen", "admin", "threads", "data_dir", "ledger", "redis", "log"];
const MOST_PRODUCT_LINES: usize = 20;
const LONGEST_VALUE: usize = 120;

impl Config {
    /// A line for each change. Secrets and files are only said to have changed.
    pub fn changes_from(&self, old: &Config) -> Vec<String> {
        let keys: BTreeSet<&String> = old.settings.keys().chain(self.settings.keys()).collect();
        let mut lines = Vec::new();
        for key in keys {
            let shown = |setting: Option<&Setting>| match setting {
                None => Some("(not set)".to_owned()),
                Some(Setting::Shown(text)) => Some(text.chars().take(LONGEST_VALUE).collect()),
                Some(Setting::Hidden(_)) => None,
            };
            let (before, after) = (old.settings.get(key), self.settings.get(key));
            if before != after {
                lines.push(match (shown(before), shown(after)) {
                    (Some(before), Some(after)) => format!("{key}: {before} -> {after}"),
                    _ => format!("{key}: changed"),
                });
            }
        }
        for sale in self.sales.iter().filter(|sale| !sale.id.is_practice()) {
            lines.extend(old.sale(&sale.id).map(|old| product_changes(old, sale)).unwrap_or_default());
        }
        lines
    }

    /// Refuses a reload that cannot apply, or that looks like a slip while a sale is open.
    pub fn may_follow(&self, old: &Config, now: Millis, force: bool) -> Result<()> {
        if let Some(key) = NEED_RESTART.iter().find(|key| old.settings.get(**key) != self.settings.get(**key)) {
            bail!("{key}: changing this setting needs a restart");
        }
        let is_open = |sale: &&std::sync::Arc<Sale>| {
            !sale.id.is_practice() && (sale.terms.opens..sale.terms.closes).contains(&now)
        };
        let open: Vec<_> = old.sales.iter().filter(is_open).collect();
        for sale in &open {
            let Some(new) = self.sale(&sale.id) else { continue };
            ensure!(
                sale.one_per == new.one_per && sale.terms.layout.together == new.terms.layout.together,
                "sales.{}: `one_per`, and whether there is a sale-wide `per_user`, cannot change while the sale is running",
                sale.id
            );
            let split = sale.terms.layout.split.keys().chain(new.terms.layout.split.keys());
            let mut kept = split.filter_map(|id| Some((sale.catalogue.find(id)?, new.catalogue.find(id)?)));
            if let Some((product, _)) = kept.find(|(old, new)| old.buckets != new.buckets) {
                bail!("sales.{}: `buckets` of `{}` cannot change while the sale is running", sale.id, product.id);
            }
        }
        let Some(sale) = open.first().filter(|_| !force) else { return Ok(()) };
        let limits =
            [("ip", Shadowed::Ip), ("user", Shadowed::User), ("global", Shadowed::Global), ("flood", Shadowed::Flood)];
        for (name, check) in limits {
            let loosened = match (old.policy.enforced(check), self.policy.enforced(check)) {
                (None, _) => false,
                (Some(_), None) => true,
                // The margin absorbs the rounding of intervals to nanoseconds.
                (Some(old), Some(new)) => {
                    new.per_second() > old.per_second() * 10.01 || new.burst > old.burst.saturating_mul(10)
                }
            };
            if loosened {
                bail!(
                    "limits.{name}: this loosens the limit more than tenfold while `{}` is open; \
                     if that is meant, use `dropgate reload --force`",
                    sale.id
                );
            }
        }
        Ok(())
    }

    pub(super) fn rules_hash(&self) -> String {
        let mut hash = Sha256::new();
        // `timezone` counts through the times that it gives.
        let is_local = |key: &str| key == "timezone" || LOCAL.iter().any(|local| key.starts_with(local));
        for (key, setting) in self.settings.iter().filter(|(key, _)| !is_local(key)) {
            hash.update(key);
            match setting {
                Setting::Shown(text) => hash.update(text),
                Setting::Hidden(digest) => hash.update(digest),
            }
        }
        for sale in &self.sales {
            hash.update(sale.catalogue.shape);
            for product in sale.catalogue.products() {
                hash.update(
                    [product.stock.into(), product.per_user.into(), product.price].map(i64::to_le_bytes).as_flattened(),
                );
                hash.update(product.name.as_deref().unwrap_or_default());
            }
        }
        hex::encode(&hash.finalize()[..8])
    }
}

fn product_changes(old: &Sale, new: &Sale) -> Vec<String> {
    let mut lines = Vec::new();
    let mut count = 0;
    let mut note = |product: &str, change: std::fmt::Arguments<'_>| {
        count += 1;
        if count <= MOST_PRODUCT_LINES {
            lines.push(format!("sales.{}.products.{product}{change}", new.id));
        }
    };
    for after in new.catalogue.products() {
        let Some(before) = old.catalogue.find(&after.id) else {
            note(&after.id, format_args!(": added"));
            continue;
        };
        let fields =
            |of: &crate::domain::catalogue::Product| [of.stock.into(), of.per_user.into(), of.price, of.buckets.into()];
        let pairs = fields(before).into_iter().zip(fields(after));
        for (name, (was, is)) in ["stock", "per_user", "price", "buckets"].into_iter().zip(pairs) {
            if was != is {
                note(&after.id, format_args!(".{name}: {was} -> {is}"));
            }
        }
        if before.name != after.name {
            note(&after.id, format_args!(".name: changed"));
        }
    }
    for gone in old.catalogue.products().iter().filter(|product| new.catalogue.find(&product.id).is_none()) {
        note(&gone.id, format_args!(": removed"));
    }
    if count > MOST_PRODUCT_LINES {
        lines.push(format!("sales.{}.products: {} more changes", new.id, count - MOST_PRODUCT_LINES));
    }
    lines
}
