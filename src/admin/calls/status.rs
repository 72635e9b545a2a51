//! The fleet and its sales at a glance, for `dropgate status` and the dashboard.

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Value, json};

use crate::admin::Admin;
use crate::admin::auth::Caller;
use crate::clock;
use crate::domain::catalogue::Product;
use crate::domain::stock::released_units;
use crate::domain::time::{NEVER, Now, Stamp};
use crate::gate::checks::product;
use crate::ledger::sales::OrderCounts;
use crate::live_sale::LiveSale;

const MOST_PRODUCTS: usize = 100;

pub async fn status(State(admin): State<Admin>, Extension(caller): Extension<Caller>) -> Json<Value> {
    let fleet = admin.fleet.exchange(admin.gateway).await;
    let (own, rules, now) = (fleet.own(), admin.gateway.rules.load(), clock::now());
    Json(json!({
        "version": own.version,
        "pid": own.pid,
        "role": own.role,
        "store": if admin.gateway.service.store.has_redis() { "redis" } else { "ledger" },
        "revision": own.revision,
        "config_hash": rules.config.hash,
        "now": Stamp(now.wall),
        "caller": caller,
        "alarms": fleet.alarms(),
        "stock_is_old": fleet.is_stock_old(),
        "gateway": own.gateway,
        "site": own.site,
        "queue": fleet.queue(),
        "sales": rules.real_sales().map(|live| sale(live, fleet.orders(&live.sale.id), now)).collect::<Vec<_>>(),
        "fleet": fleet.to_json(),
    }))
}

fn sale(live: &LiveSale, orders: Option<&OrderCounts>, now: Now) -> Value {
    let (sale, level, line) = (&live.sale, live.view.total(), live.view.line());
    let (paused, products) = (live.view.paused_products(), sale.catalogue.products());
    let first = &products[..products.len().min(MOST_PRODUCTS)];
    let others_paused = paused.iter().filter_map(|id| sale.catalogue.find(id));
    let listed = first.iter().chain(others_paused.filter(|one| first.iter().all(|other| other.id != one.id)));
    let is_undrawn = line.as_ref().is_some_and(|line| line.places.is_none()) && now.wall >= sale.terms.opens;
    let product = |product: &Product| {
        let left = live.view.level(product).map(|level| level.left);
        json!({"id": product.id, "name": product.name, "stock": product.stock, "left": left, "paused": paused.contains(&product.id)})
    };
    let (next_wave, parts) = (sale.terms.next_wave(now.wall), sale.terms.released_parts(now.wall));
    let unreleased = |product: &Product| i64::from(product.stock) - released_units(product.stock.into(), parts);
    json!({
        "id": sale.id,
        "mode": sale.terms.mode,
        "state": product::state(live, None, level, now),
        "paused": live.view.pause().is_on(),
        "paused_products": *paused,
        "opens": Stamp(sale.terms.opens),
        "closes": Stamp(sale.terms.closes),
        "product_count": sale.catalogue.products().len(),
        "stock": sale.catalogue.total_stock,
        "left": level.map(|level| level.left),
        "to_come": if next_wave == NEVER { 0 } else { sale.catalogue.products().iter().map(unreleased).sum() },
        "next_wave": Stamp(next_wave),
        "entries": line.as_ref().map_or(0, |line| line.standing.entries),
        "frontier": line.as_ref().map_or(0, |line| line.standing.frontier),
        "awaits_value_from": sale.terms.public_source.as_ref().filter(|_| is_undrawn && !sale.terms.beacon),
        "orders": orders,
        "products": listed.map(product).collect::<Vec<_>>(),
    })
}
