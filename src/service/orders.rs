//! Looks up a buyer's orders, for the buyer and for routes that tell the origin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::json;

use super::{DEADLINE, Service, within};
use crate::clock;
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{BuyerIds, ProductId, UserId};
use crate::domain::order::{Brief, Status};
use crate::domain::store_error::{StoreError, StoreResult};
use crate::domain::time::Stamp;
use crate::gate::StoreRequest;
use crate::gate::entry_reply::end_with_account;
use crate::gate::reply::{Json, Refusal, Reply};
use crate::gate::store_request::{Job, UNKNOWN};
use crate::live_sale::LiveSale;

/// Up to this many products, the store is asked about each. In a larger sale, memory says which to ask about.
const MOST_ASKED_BLINDLY: usize = 16;
/// Keeps `X-Drop-Orders` within the header sizes that origins accept.
const MOST_IN_HEADER: usize = 20;
pub(super) const SALE_IS_GONE: Refusal = Refusal::new(Code::Closed, Check::Store);
const QUEUED_POLL: Duration = Duration::from_millis(25);

impl Service {
    /// An event stream calls this again and again.
    pub async fn write_orders(
        &self,
        request: &StoreRequest,
        body: &mut Vec<u8>,
    ) -> Result<(Reply, Vec<Brief>), Refusal> {
        let Job::Orders { product, user, .. } = &request.job else { return Err(UNKNOWN) };
        let orders = self.orders(&request.live, product, user).await?;
        Ok((Json::order_list(body, &orders, request.live.sale.id.is_practice()), orders))
    }

    pub(super) async fn write_sale_orders(
        &self,
        request: &StoreRequest,
        ids: &BuyerIds,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let (live, orders) = (&request.live, self.orders_of_both(&request.live, ids).await?);
        let json = Json::new(body, Code::Ok).sale_orders(&orders, live.sale.id.is_practice());
        let json = if ids.login.is_none() { json.flag("guest", true) } else { json };
        Ok(end_with_account(json, &request.rules, live, ids.account()))
    }

    /// A limit that spans the sale is explained by the orders for all its products.
    pub(super) async fn write_sale_limit(
        &self,
        request: &StoreRequest,
        user: &UserId,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let mut orders = self.sale_orders(&request.live, user).await?;
        orders.retain(|(_, order)| order.status.is_live());
        orders.sort_by_key(|(_, order)| order.age_key());
        let refusal = Refusal::new(Code::LimitReached, Check::Store).start(body);
        Ok(refusal.sale_orders(&orders, request.live.sale.id.is_practice()).end())
    }

    /// The value of `X-Drop-Orders`, or `None` if the user holds nothing. It waits for orders that are still queued.
    pub async fn held_orders(&self, live: &Arc<LiveSale>, ids: &BuyerIds) -> Result<Option<String>, Refusal> {
        let started = Instant::now();
        let mut orders = match self.orders_of_both(live, ids).await {
            Err(SALE_IS_GONE) => return Ok(None),
            found => found?,
        };
        while orders.iter().any(|(_, order)| order.status == Status::Queued) {
            tokio::time::sleep(Some(QUEUED_POLL).filter(|_| started.elapsed() < DEADLINE).ok_or(UNKNOWN)?).await;
            orders = self.orders_of_both(live, ids).await?;
        }
        let describe = |(product, order): &(&Product, Brief)| {
            let mut held = json!({
                "order": order.id, "product": product.id, "quantity": order.quantity, "price": order.price.unwrap_or(product.price),
                "pay_by": Stamp(order.pay_by),
            });
            if live.sale.id.is_practice() {
                held["test"] = true.into();
            }
            held
        };
        let held: Vec<_> = orders
            .iter()
            .filter(|(_, order)| order.status == Status::Held)
            .take(MOST_IN_HEADER)
            .map(describe)
            .collect();
        Ok((!held.is_empty()).then(|| ascii_only(&json!(held).to_string())))
    }

    /// Oldest first.
    pub(super) async fn orders_of_both<'s>(
        &self,
        live: &'s Arc<LiveSale>,
        ids: &BuyerIds,
    ) -> Result<Vec<(&'s Product, Brief)>, Refusal> {
        let mut orders = try_join_all(ids.iter().map(|user| self.sale_orders(live, user))).await?.concat();
        orders.sort_by_key(|(_, order)| order.age_key());
        Ok(orders)
    }

    pub(super) async fn sale_orders<'s>(
        &self,
        live: &'s Arc<LiveSale>,
        user: &UserId,
    ) -> Result<Vec<(&'s Product, Brief)>, Refusal> {
        let (products, view, now) = (live.sale.catalogue.products(), &live.view, clock::now());
        let is_current = view.is_current(now) || now.wall >= live.sale.terms.closes;
        let asked: Vec<&Product> = match products.len() {
            // The whole crowd asks as a product sells out, and for that one memory is certain.
            ..=MOST_ASKED_BLINDLY => {
                products.iter().filter(|one| view.sold_out_for(one, user, now).is_none()).collect()
            }
            _ if !is_current => return Err(UNKNOWN),
            _ if !view.may_hold_any(user) => Vec::new(),
            _ => products.iter().filter(|product| view.may_hold(&product.id, user)).collect(),
        };
        let found = try_join_all(asked.iter().map(|product| self.orders(live, &product.id, user))).await?;
        let with_product =
            |(product, orders): (&'s Product, Vec<Brief>)| orders.into_iter().map(move |order| (product, order));
        Ok(asked.into_iter().zip(found).flat_map(with_product).collect())
    }

    pub(super) async fn orders(
        &self,
        live: &Arc<LiveSale>,
        product: &ProductId,
        user: &UserId,
    ) -> Result<Vec<Brief>, Refusal> {
        self.read(live, self.store.orders(live, product, user, clock::now())).await
    }

    /// A read that a gateway cannot make once the sale has finished.
    pub(super) async fn read<T>(
        &self,
        live: &LiveSale,
        call: impl Future<Output = StoreResult<T>>,
    ) -> Result<T, Refusal> {
        let mut is_shelf_closed = false;
        let noting = async { call.await.inspect_err(|error| is_shelf_closed = *error == StoreError::ShelfClosed) };
        let found = within(DEADLINE, noting).await;
        // A finished sale has left Redis, and a gateway alone cannot read the ledger. Holds outlast `closes`, though.
        let may_be_finished = is_shelf_closed || live.view.total().is_none_or(|level| !level.unpaid);
        let is_gone = clock::wall() >= live.sale.terms.closes && self.store.ledger().is_none() && may_be_finished;
        found.map_err(|unknown| if is_gone { SALE_IS_GONE } else { unknown })
    }
}

/// Origins decode a header's other bytes in different ways, so JSON's escapes stand for them.
fn ascii_only(json: &str) -> String {
    let escape = |unit: u16| if unit < 127 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(escape).collect()
}
