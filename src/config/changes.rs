//! What differs between two configurations, and the digests that tell whether anything does.

use std::collections::BTreeSet;
use std::fmt::Arguments;

use sha2::{Digest, Sha256};

use super::shared::is_shared;
use super::source::Setting;
use super::{Config, Sale};
use crate::domain::catalogue::Product;

/// Local settings that are expected to differ between the machines of one fleet, or that gateways do not read.
const PER_MACHINE: [&str; 9] = ["events", "listen", "admin", "threads", "data_dir", "ledger", "redis", "log", "origin"];
const MOST_PRODUCT_LINES: usize = 20;
const LONGEST_VALUE: usize = 120;

impl Config {
    /// A line for each change. Secrets and files are only said to have changed.
    pub fn changes_from(&self, old: &Config) -> Vec<String> {
        self.describe_changes(old, |_| true)
    }

    /// The same, of the settings that a revision holds.
    pub fn shared_changes_from(&self, old: &Config) -> Vec<String> {
        self.describe_changes(old, is_shared)
    }

    fn describe_changes(&self, old: &Config, is_wanted: fn(&str) -> bool) -> Vec<String> {
        let shown = |setting: Option<&Setting>| match setting {
            None => Some("(not set)".to_owned()),
            Some(Setting::Shown(text)) => Some(text.chars().take(LONGEST_VALUE).collect()),
            Some(Setting::Hidden(_)) => None,
        };
        let describe = |key: &String| match (shown(old.settings.get(key)), shown(self.settings.get(key))) {
            (Some(before), Some(after)) => format!("{key}: {before} -> {after}"),
            _ => format!("{key}: changed"),
        };
        let mut lines: Vec<_> = self.changed_keys(old).filter(|key| is_wanted(key)).map(describe).collect();
        for (before, after) in self.sales_kept_from(old) {
            let mut count = 0;
            each_product_change(before, after, |key, change| {
                count += 1;
                lines.extend((count <= MOST_PRODUCT_LINES).then(|| format!("{key}: {change}")));
            });
            if count > MOST_PRODUCT_LINES {
                lines.push(format!("sales.{}.products: {} more changes", after.id, count - MOST_PRODUCT_LINES));
            }
        }
        lines
    }

    fn changed_keys<'a>(&'a self, old: &'a Config) -> impl Iterator<Item = &'a String> {
        let keys: BTreeSet<&String> = old.settings.keys().chain(self.settings.keys()).collect();
        keys.into_iter().filter(|key| old.settings.get(*key) != self.settings.get(*key))
    }

    fn sales_kept_from<'a>(&'a self, old: &'a Config) -> impl Iterator<Item = (&'a Sale, &'a Sale)> {
        self.real_sales().filter_map(|sale| Some((&**old.sale(&sale.id)?, sale)))
    }

    pub(super) fn shared_digest(&self) -> String {
        // `timezone` counts through the times that it gives.
        let mut hash = self.hash_settings(|key| is_shared(key) && key != "timezone");
        for sale in self.real_sales() {
            hash_text(&mut hash, &sale.id);
            for product in sale.catalogue.products() {
                hash_text(&mut hash, &product.id);
                hash.update(figures(product).map(|(_, value)| value.to_le_bytes()).as_flattened());
                hash_text(&mut hash, product.name.as_deref().unwrap_or_default());
            }
        }
        hex::encode(&hash.finalize()[..16])
    }

    /// Also covers the local settings that every process should have alike, such as `secret` and `auth`.
    pub(super) fn rules_hash(&self) -> String {
        let hash = self.hash_settings(|key| !is_shared(key) && !PER_MACHINE.iter().any(|start| key.starts_with(start)));
        hex::encode(&hash.chain_update(&self.digest).finalize()[..8])
    }

    /// Of the addresses and passwords of Redis and the ledger.
    pub fn stores_digest(&self) -> String {
        hex::encode(&self.hash_settings(|key| key == "ledger" || key.starts_with("redis")).finalize()[..4])
    }

    fn hash_settings(&self, is_wanted: fn(&str) -> bool) -> Sha256 {
        let mut hash = Sha256::new();
        for (key, setting) in self.settings.iter().filter(|(key, _)| is_wanted(key)) {
            hash_text(&mut hash, key);
            match setting {
                Setting::Shown(text) => hash_text(&mut hash, text),
                Setting::Hidden(digest) => hash.update(digest),
            }
        }
        hash
    }
}

fn hash_text(hash: &mut Sha256, text: &str) {
    hash.update(text);
    hash.update([0]);
}

fn figures(of: &Product) -> [(&'static str, i64); 4] {
    [("stock", of.stock.into()), ("per_user", of.per_user.into()), ("price", of.price), ("buckets", of.buckets.into())]
}

/// `note` gets the setting's full name, and what happened to it.
fn each_product_change(old: &Sale, new: &Sale, mut note: impl FnMut(Arguments<'_>, Arguments<'_>)) {
    let products = format!("sales.{}.products", new.id);
    for after in new.catalogue.products() {
        let id = &after.id;
        let Some(before) = old.catalogue.find(id) else {
            note(format_args!("{products}.{id}"), format_args!("added"));
            continue;
        };
        for ((name, was), (_, is)) in figures(before).into_iter().zip(figures(after)) {
            if was != is {
                note(format_args!("{products}.{id}.{name}"), format_args!("{was} -> {is}"));
            }
        }
        if before.name != after.name {
            note(format_args!("{products}.{id}.name"), format_args!("changed"));
        }
    }
    for gone in old.catalogue.products().iter().filter(|product| new.catalogue.find(&product.id).is_none()) {
        note(format_args!("{products}.{}", gone.id), format_args!("removed"));
    }
}
