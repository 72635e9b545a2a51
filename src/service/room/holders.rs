//! Asks the store whether a visitor who may hold an order really does.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::clock;
use crate::config::Config;
use crate::domain::ids::{BuyerIds, stable_hash};
use crate::domain::order::{Brief, Status};
use crate::live_sale::LiveSale;
use crate::service::Service;
use crate::service::orders::SALE_IS_GONE;

const MOST_KNOWN: usize = 65_536;
/// Long enough for the calls of one page.
const KNOWN_FOR_NS: u64 = 1_000_000_000;

/// By sale and buyer: whether they are a holder, and until when that is believed.
pub struct Holders(Cache<u64, (bool, u64)>);

impl Default for Holders {
    fn default() -> Holders {
        Holders(Cache::new(MOST_KNOWN))
    }
}

impl Service {
    /// The hash of a buyer who has an unpaid order, or has just paid one. While the store cannot say, they count as one.
    pub async fn find_holder(&self, config: &Config, possible: &[(Arc<LiveSale>, BuyerIds)]) -> Option<u64> {
        for (live, ids) in possible {
            let (user, now) = (stable_hash(ids.account()), clock::now());
            let key = ids.iter().fold(stable_hash(&live.sale.id), |key, id| key.rotate_left(1) ^ stable_hash(id));
            let counts = |order: &Brief| {
                order.status.is_unsettled()
                    || (order.status == Status::Paid && now.wall < order.pay_by + config.site.admission.session)
            };
            let is_holder = match self.room.holders.0.get(&key).filter(|(_, until_ns)| now.steady_ns < *until_ns) {
                Some((is_holder, _)) => is_holder,
                None => {
                    let orders = self.orders_of_both(live, ids).await;
                    let is_holder = orders
                        .map_or_else(|why| why != SALE_IS_GONE, |orders| orders.iter().any(|(_, order)| counts(order)));
                    self.room.holders.0.insert(key, (is_holder, clock::steady_ns() + KNOWN_FOR_NS));
                    is_holder
                }
            };
            if is_holder {
                return Some(user);
            }
        }
        None
    }
}
