//! Refuses changes that cannot apply to a running process or sale, or that look like slips.

use anyhow::{Result, bail, ensure};

use super::file::Shadowed;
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
const USE_FORCE: &str = "if that is meant, use `--force`";

impl Config {
    pub fn check_needs_no_restart(&self, old: &Config) -> Result<()> {
        match NEED_RESTART.iter().find(|key| old.settings.get(**key) != self.settings.get(**key)) {
            Some(key) => bail!("{key}: changing this setting needs a restart"),
            None => Ok(()),
        }
    }

    /// What no `--force` allows.
    pub fn check_keeps_open_sales_whole(&self, old: &Config, now: Millis) -> Result<()> {
        for (sale, new) in old.open_sales(now).filter_map(|sale| Some((sale, self.sale(&sale.id)?))) {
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
        Ok(())
    }

    /// An extra zero in a stock or a limit, or what is left in place of a total, while a sale is open.
    pub fn check_for_slips(&self, old: &Config, now: Millis) -> Result<()> {
        let Some(first) = old.open_sales(now).next() else { return Ok(()) };
        let limits =
            [("ip", Shadowed::Ip), ("user", Shadowed::User), ("global", Shadowed::Global), ("flood", Shadowed::Flood)];
        for (name, check) in limits {
            let is_loosened = match (old.policy.enforced(check), self.policy.enforced(check)) {
                (None, _) => false,
                (Some(_), None) => true,
                // The margin absorbs the rounding of intervals to nanoseconds.
                (Some(old), Some(new)) => {
                    new.per_second() > old.per_second() * 10.01 || new.burst > old.burst.saturating_mul(10)
                }
            };
            ensure!(
                !is_loosened,
                "limits.{name}: this loosens the limit more than tenfold while `{}` is open; {USE_FORCE}",
                first.id
            );
        }
        for sale in old.open_sales(now) {
            if let Some((id, was, is)) = self.totals(sale).find(|(_, was, is)| *was > 0 && is / 10 >= *was) {
                bail!(
                    "sales.{}.products.{id}.stock: {was} -> {is} raises it tenfold or more while the sale is open; \
                     {USE_FORCE}",
                    sale.id
                );
            }
            let is_exported = self.sale(&sale.id).is_some_and(|new| new.is_shop_export);
            if let Some((id, was, is)) = self.totals(sale).find(|(_, was, is)| is_exported && is < was) {
                bail!(
                    "sales.{}.products.{id}.stock: {was} -> {is} lowers the open sale's total. A new export has what \
                     is left, so the units sold would be taken off twice; {USE_FORCE}",
                    sale.id
                );
            }
        }
        Ok(())
    }

    /// Each product of `old` that is here too, with its stock there and here.
    fn totals<'a>(&'a self, old: &'a Sale) -> impl Iterator<Item = (&'a str, u32, u32)> {
        let new = self.sale(&old.id);
        old.catalogue.products().iter().filter_map(move |product| {
            Some((product.id.as_str(), product.stock, new?.catalogue.find(&product.id)?.stock))
        })
    }

    fn open_sales(&self, now: Millis) -> impl Iterator<Item = &Sale> {
        self.real_sales().filter(move |sale| (sale.terms.opens..sale.terms.closes).contains(&now))
    }
}
