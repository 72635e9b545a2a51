//! Calls on one user.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::json;

use super::refusal_text;
use super::timeline::timeline;
use crate::admin::Admin;
use crate::admin::auth::Caller;
use crate::admin::error::{Answer, ApiError};
use crate::config::file::Scope;
use crate::config::money;
use crate::domain::ids::{UserId, stable_hash};
use crate::domain::time::NEVER;

const MOST_ACTIONS: u32 = 100;

pub(super) fn user_id(text: &str) -> Result<UserId, ApiError> {
    UserId::new(text).ok_or_else(|| ApiError::bad_request("a user id is 1 to 255 bytes of plain text"))
}

pub async fn user(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path(user): Path<String>,
) -> Answer {
    let user = user_id(&user)?;
    let mut records = admin.batchers()?.ledger.user(&user).await?;
    let rules = admin.gateway.rules.load_full();
    for entry in &mut records.entries {
        entry.place = rules.live_sales.get(&entry.sale).and_then(|live| match live.sale.terms.has_line() {
            true => Some(live.view.line().as_ref()?.places.as_ref()?.of(entry.number)),
            false => Some(entry.number),
        });
    }
    if caller.scopes.contains(&Scope::Support) {
        // Pending actions are stored first, so that a ban just made is listed. If that fails, it appears later.
        let _ = admin.fleet.store_actions(&admin.gateway.service.store).await;
    }
    let actions = admin.batchers()?.ledger.actions(Some(&user), NEVER, MOST_ACTIONS).await?;
    let timeline = timeline(&records, &actions, |sale| {
        let terms = rules.live_sales.get(sale).map(|live| &live.sale.terms);
        terms.filter(|terms| terms.has_line()).map_or(0, |terms| terms.opens)
    });
    let mut reply = json!({"user": user, "entries": records.entries, "orders": records.orders, "timeline": timeline});
    for order in &records.orders {
        if let Some(code) = rules.config.sale(&order.sale).and_then(|sale| sale.terms.currency.as_deref()) {
            reply["currencies"][order.sale.as_str()] =
                json!({"currency": code, "currency_exponent": money::exponent(code)});
        }
    }
    reply["banned"] = admin.batchers()?.ledger.is_banned(&user).await?.into();
    // Asking the other gateways may take two seconds, which a checkout should not wait for.
    if caller.scopes.contains(&Scope::Support) {
        let (refusal, is_complete) = admin.fleet.last_refusal(admin.gateway, stable_hash(&user)).await;
        let (config, is_banned) = (rules.config.clone(), reply["banned"] == true);
        // Finding the product may take a pass over every catalogue.
        let describing =
            tokio::task::spawn_blocking(move || refusal.map(|one| refusal_text::describe(one, &config, is_banned)));
        reply["last_refusal"] = json!(describing.await.map_err(anyhow::Error::from)?);
        reply["all_gateways_answered"] = is_complete.into();
    }
    Ok(Json(reply))
}

pub async fn erase(State(admin): State<Admin>, Path(user): Path<String>) -> Answer {
    let (user, store, ledger) = (user_id(&user)?, &admin.gateway.service.store, &admin.batchers()?.ledger);
    let refusal = |order, status| {
        let message = format!("order {order} is {status}; erase its user once it is paid, cancelled or expired");
        ApiError::new(StatusCode::CONFLICT, "conflict", message)
    };
    // Pending actions are stored first. Stored after the erasure, they would bring the user's id back.
    admin.fleet.store_actions(store).await?;
    if let Some(link) = store.link() {
        link.collect_actions(ledger).await?;
        if let Some((_, queued)) = link.search_queues(|purchase| purchase.user == user).await?.found.first() {
            // A message stays in the queue for a moment after its commit.
            if ledger.order(queued.id).await?.is_none() {
                return Err(refusal(queued.id, "queued"));
            }
        }
    }
    Ok(Json(json!(ledger.erase(&user).await?.map_err(|order| refusal(order, "held"))?)))
}
