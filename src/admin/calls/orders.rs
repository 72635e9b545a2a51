//! Calls on one order, and the search for orders that are still in the queue.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;

use crate::admin::Admin;
use crate::admin::error::{Answer, ApiError};
use crate::admin::guard::ArrivedAt;
use crate::config::values::Span;
use crate::domain::adjustment::{Kind, LEAST_EXTENSION, MOST_EXTENSION, Refusal, Request};
use crate::domain::ids::{OrderId, Reference, SaleId};
use crate::domain::order::{Order, Purchase, Status};
use crate::domain::store_error::StoreResult;
use crate::domain::time::Millis;

/// How long a call waits for an order that may still be in the queue.
const WAIT_FOR_QUEUED: Duration = Duration::from_secs(1);

fn no_order(order: &str) -> ApiError {
    ApiError::not_found(format!("the ledger has no order `{order}`; a queued one is not there until it is held"))
}

pub async fn order(State(admin): State<Admin>, Path(order): Path<String>) -> Answer {
    let found = admin.batchers()?.ledger.order(OrderId::parse(&order).ok_or_else(|| no_order(&order))?).await?;
    Ok(Json(json!(found.ok_or_else(|| no_order(&order))?)))
}

/// The body of a call. Its row in the table of endpoints says which of these fields it takes.
#[derive(Deserialize)]
pub struct OrderOptions {
    reference: Option<String>,
    by: Option<String>,
    quantity: Option<String>,
}

impl OrderOptions {
    fn reference(&self) -> Result<Option<Reference>, ApiError> {
        let wrong = || ApiError::bad_request("`reference` is 1 to 255 bytes of plain text");
        self.reference.as_deref().map(|text| Reference::new(text).ok_or_else(wrong)).transpose()
    }
}

pub async fn pay(
    State(admin): State<Admin>,
    Extension(ArrivedAt(at)): Extension<ArrivedAt>,
    Path(order): Path<String>,
    Query(options): Query<OrderOptions>,
) -> Answer {
    let reference = options.reference()?;
    let order = settle(&admin, &order, at, Status::Paid, &reference).await?;
    if order.reference != reference {
        return Err(conflict(&order, "was paid under another reference, so this is a second payment"));
    }
    Ok(Json(json!({"order": order.order, "status": order.status})))
}

pub async fn cancel(
    State(admin): State<Admin>,
    Extension(ArrivedAt(at)): Extension<ArrivedAt>,
    Path(order): Path<String>,
) -> Answer {
    let order = settle(&admin, &order, at, Status::Cancelled, &None).await?;
    Ok(Json(json!({"order": order.order, "status": order.status})))
}

pub async fn extend(
    State(admin): State<Admin>,
    Extension(ArrivedAt(at)): Extension<ArrivedAt>,
    Path(order): Path<String>,
    Query(options): Query<OrderOptions>,
) -> Answer {
    let by = options.by.as_deref().and_then(|text| text.parse::<Span>().ok()).map(Span::millis);
    let by = by.filter(|by| (LEAST_EXTENSION..=MOST_EXTENSION).contains(by));
    let by = by.ok_or_else(|| ApiError::bad_request("`by` is a duration from 1s to 1h, such as 10m"))?;
    adjust(&admin, &order, at, Request { kind: Kind::Extension, amount: Some(by), reference: options.reference()? })
        .await
}

pub async fn refund(
    State(admin): State<Admin>,
    Extension(ArrivedAt(at)): Extension<ArrivedAt>,
    Path(order): Path<String>,
    Query(options): Query<OrderOptions>,
) -> Answer {
    let units = options.quantity.as_deref().map(str::parse::<NonZeroU32>).transpose();
    let units = units.map_err(|_| ApiError::bad_request("`quantity` is a whole number of units, from 1"))?;
    let (amount, reference) = (units.map(|units| units.get().into()), options.reference()?);
    if amount.is_some() && reference.is_none() {
        return Err(ApiError::bad_request("`quantity` needs a `reference`, or a repeat would refund more"));
    }
    adjust(&admin, &order, at, Request { kind: Kind::Refund, amount, reference }).await
}

async fn settle(
    admin: &Admin,
    order: &str,
    at: Millis,
    wanted: Status,
    reference: &Option<Reference>,
) -> Result<Order, ApiError> {
    let settler = &admin.batchers()?.settle;
    let order = once_stored(admin, order, |id| settler.step(id, wanted, reference.clone(), at)).await?;
    if order.status == wanted { Ok(order) } else { Err(wrong_status(&order, wanted.name())) }
}

async fn adjust(admin: &Admin, order: &str, at: Millis, request: Request) -> Answer {
    let settler = &admin.batchers()?.settle;
    let (order, result) = once_stored(admin, order, |id| settler.adjust(id, request.clone(), at)).await?;
    let (done, amount): (_, fn(i64) -> String) = match request.kind {
        Kind::Extension => ("extended", |millis| format!("{} s", millis / 1000)),
        Kind::Refund => ("refunded", |units| format!("{units} of its units")),
    };
    match result {
        Ok(()) => Ok(Json(json!(order))),
        Err(Refusal::WrongStatus) => Err(wrong_status(&order, done)),
        Err(Refusal::TooMuch(left)) => {
            Err(conflict(&order, &format!("can be {done} by at most {} more", amount(left))))
        }
        Err(Refusal::ReferenceUsed(earlier)) => {
            Err(conflict(&order, &format!("was {done} by {} under this reference", amount(earlier))))
        }
    }
}

/// Repeats `ask` while the order may still be in the queue.
async fn once_stored<T, Asking>(admin: &Admin, order: &str, ask: impl Fn(OrderId) -> Asking) -> Result<T, ApiError>
where
    Asking: Future<Output = StoreResult<Option<T>>>,
{
    let (id, started) = (OrderId::parse(order).ok_or_else(|| no_order(order))?, Instant::now());
    loop {
        if let Some(found) = ask(id).await.context("the ledger did not answer; the call may have taken effect")? {
            return Ok(found);
        }
        if !admin.gateway.service.store.has_redis() || started.elapsed() >= WAIT_FOR_QUEUED {
            return Err(no_order(order));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn wrong_status(order: &Order, done: &str) -> ApiError {
    conflict(order, &format!("is {}, so it cannot be {done}", order.status.name()))
}

fn conflict(Order { order, status, .. }: &Order, cause: &str) -> ApiError {
    let mut conflict = ApiError::new(StatusCode::CONFLICT, "conflict", format!("order {order} {cause}"));
    (conflict.body["order"], conflict.body["status"]) = (json!(order), json!(status));
    conflict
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
