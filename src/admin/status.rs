//! The process and its sales at a glance, for `dropgate status` and the dashboard.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::Admin;
use crate::clock;
use crate::domain::catalogue::Product;
use crate::domain::time::{Now, Stamp};
use crate::edge::Gateway;
use crate::gate::checks::product;
use crate::ledger::sales::OrderCounts;
use crate::live_sale::LiveSale;
use crate::telemetry::counts::REQUESTS;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::misses::MISSES;

const MOST_MISSES: usize = 10;
const MOST_PRODUCTS: usize = 100;
/// The rest of the status matters most when the ledger is away.
const LEDGER_TIMEOUT: Duration = Duration::from_millis(500);

pub async fn status(State(admin): State<Admin>) -> Json<Value> {
    let (gateway, rules) = (admin.gateway, admin.gateway.rules.load_full());
    let counted = futures_util::future::join_all(rules.real_sales().map(async |live| {
        let row = tokio::time::timeout(LEDGER_TIMEOUT, gateway.service.store.ledger()?.sale(&live.sale.id)).await;
        Some(row.ok()?.ok()??.state.orders)
    }));
    let (counted, now) = (counted.await, clock::now());
    let mut requests = json!(REQUESTS.summary());
    requests["connections"] = gateway.connections.count().into();
    let has_queue = gateway.service.store.has_redis() && gateway.service.store.ledger().is_some();
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "pid": std::process::id(),
        "role": admin.role,
        "store": if gateway.service.store.has_redis() { "redis" } else { "ledger" },
        "config_hash": rules.config.hash,
        "now": Stamp(now.wall),
        "gateway": requests,
        "site": rules.config.site.has_origin().then(|| site(gateway)),
        "queue": has_queue.then(|| json!({"depth": METRICS.queue_depth.get(), "age": METRICS.queue_age.get()})),
        "sales": rules.real_sales().zip(counted).map(|(live, orders)| sale(live, orders, now)).collect::<Vec<_>>(),
    }))
}

fn site(gateway: &Gateway) -> Value {
    let (queue, room) = (gateway.service.origin_queue.status(), gateway.service.gate.room.snapshot());
    json!({
        "limit": queue.limit,
        "at_origin": queue.at_origin,
        "queued": queue.waiting.iter().sum::<usize>(),
        "saturated": queue.is_saturated,
        "waiting": room.line.waiting().round() as u64,
        "admitted": REQUESTS.total(|counts| &counts.visitors_let_in),
        "misses": MISSES.most_frequent(MOST_MISSES),
    })
}

fn sale(live: &LiveSale, orders: Option<OrderCounts>, now: Now) -> Value {
    let (sale, level, line) = (&live.sale, live.view.total(), live.view.line());
    let product = |product: &Product| {
        let left = live.view.level(product).map(|level| level.left);
        json!({"id": product.id, "name": product.name, "stock": product.stock, "left": left})
    };
    json!({
        "id": sale.id,
        "mode": sale.terms.mode,
        "state": product::state(live, level, now),
        "paused": live.view.pause().is_on(),
        "opens": Stamp(sale.terms.opens),
        "closes": Stamp(sale.terms.closes),
        "product_count": sale.catalogue.products().len(),
        "stock": sale.catalogue.total_stock,
        "left": level.map(|level| level.left),
        "entries": line.as_ref().map_or(0, |line| line.standing.entries),
        "frontier": line.as_ref().map_or(0, |line| line.standing.frontier),
        "orders": orders,
        "products": sale.catalogue.products().iter().take(MOST_PRODUCTS).map(product).collect::<Vec<_>>(),
    })
}
