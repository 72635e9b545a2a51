//! Calls on one order, and the search for orders that are still in the queue.

use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::admin::Admin;
use crate::admin::error::{Answer, ApiError};
use crate::domain::ids::{OrderId, SaleId};
use crate::domain::order::{Purchase, Status};

/// How long a call waits for an order that may still be in the queue.
const WAIT_FOR_QUEUED: Duration = Duration::from_secs(1);

fn no_order(order: &str) -> ApiError {
    ApiError::not_found(format!("the ledger has no order `{order}`; a queued one is not there until it is held"))
}

pub async fn order(State(admin): State<Admin>, Path(order): Path<String>) -> Answer {
    let found = admin.batchers()?.ledger.order(OrderId::parse(&order).ok_or_else(|| no_order(&order))?).await?;
    Ok(Json(json!(found.ok_or_else(|| no_order(&order))?)))
}

pub async fn pay(State(admin): State<Admin>, Path(order): Path<String>) -> Answer {
    settle(admin, order, Status::Paid).await
}

pub async fn cancel(State(admin): State<Admin>, Path(order): Path<String>) -> Answer {
    settle(admin, order, Status::Cancelled).await
}

pub async fn refund(State(admin): State<Admin>, Path(order): Path<String>) -> Answer {
    settle(admin, order, Status::Refunded).await
}

async fn settle(admin: Admin, order: String, wanted: Status) -> Answer {
    let unknown = || no_order(&order);
    let (id, batchers, started) = (OrderId::parse(&order).ok_or_else(unknown)?, admin.batchers()?, Instant::now());
    let status = loop {
        match batchers
            .settle
            .ask((id, wanted))
            .await
            .context("the ledger did not answer; it is safe to repeat the call")?
        {
            Some(status) => break status,
            None if admin.gateway.service.store.has_redis() && started.elapsed() < WAIT_FOR_QUEUED => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            None => return Err(unknown()),
        }
    };
    if status != wanted {
        let message = format!("order {id} is {}, so it cannot be {}", status.name(), wanted.name());
        let mut conflict = ApiError::new(StatusCode::CONFLICT, "conflict", message);
        (conflict.body["order"], conflict.body["status"]) = (json!(id), json!(status));
        return Err(conflict);
    }
    Ok(Json(json!({"order": id, "status": status})))
}

#[derive(Deserialize)]
pub struct QueueQuery {
    user: Option<String>,
    order: Option<String>,
}

/// It needs only Redis, so it works while the ledger is down, which is when orders stay in the queue.
pub async fn queued(State(admin): State<Admin>, Query(QueueQuery { user, order }): Query<QueueQuery>) -> Answer {
    if user.is_some() == order.is_some() {
        return Err(ApiError::bad_request("give either `user` or `order`"));
    }
    let Some(link) = admin.gateway.service.store.link() else {
        return Ok(Json(json!({"orders": [], "complete": true})));
    };
    let is_wanted = |one: &Purchase| user.as_deref() == Some(&one.user) || order.as_deref() == Some(one.id.as_str());
    let search = link.search_queues(is_wanted).await?;
    let describe = |(sale, one): &(SaleId, Purchase)| {
        json!({
            "order": one.id, "sale": sale, "product": one.product, "user": one.user, "quantity": one.quantity,
            "status": Status::Queued, "test": sale.is_practice(),
        })
    };
    Ok(Json(json!({"orders": search.found.iter().map(describe).collect::<Vec<_>>(), "complete": search.is_complete})))
}
