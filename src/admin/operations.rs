//! The operator API's calls.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;

use super::error::{Answer, ApiError};
use super::{Admin, Command};
use crate::config::money;
use crate::domain::ids::{OrderId, SaleId, UserId};
use crate::domain::order::Status;
use crate::ledger::Batchers;
use crate::ledger::reports::audit::Audit;

/// How long a call waits for an order that may still be in the queue.
const WAIT_FOR_QUEUED: Duration = Duration::from_secs(1);
const MOST_PUBLIC_VALUE_BYTES: usize = 1024;

impl Admin {
    pub(super) fn batchers(&self) -> anyhow::Result<&'static Batchers> {
        self.gateway
            .service
            .store
            .batchers
            .as_deref()
            .context("this process is a gateway and has no ledger; ask a worker")
    }

    async fn command<T>(
        &self,
        command: impl FnOnce(Option<oneshot::Sender<anyhow::Result<T>>>) -> Command,
    ) -> Result<T, ApiError> {
        let (done, result) = oneshot::channel();
        self.commands.try_send(command(Some(done))).map_err(|_| anyhow!("the process is busy or stopping"))?;
        result.await.context("the process is stopping")?.map_err(ApiError::refused)
    }
}

pub(super) fn sale_id(text: &str) -> Result<SaleId, ApiError> {
    SaleId::new(text).ok_or_else(|| ApiError::no_sale(text))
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
    let unknown = || {
        ApiError::not_found(format!("the ledger has no order `{order}`; a queued one is not there until it is held"))
    };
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

pub async fn set_paused<const ON: bool>(State(admin): State<Admin>, Path(sale): Path<String>) -> Answer {
    let live =
        admin.gateway.rules.load().live_sales.get(sale.as_str()).cloned().ok_or_else(|| ApiError::no_sale(&sale))?;
    admin.gateway.service.store.set_paused(&live, ON).await?;
    tracing::info!("`{sale}` is {}", if ON { "paused" } else { "resumed" });
    Ok(Json(json!({"sale": sale, "paused": ON})))
}

pub async fn audit(State(admin): State<Admin>, Path(sale): Path<String>) -> Result<Json<Audit>, ApiError> {
    let audit = crate::worker::audit(&admin.gateway.service.store, &admin.batchers()?.ledger, &sale_id(&sale)?).await?;
    audit.map(Json).ok_or_else(|| ApiError::no_sale(&sale))
}

pub async fn report(State(admin): State<Admin>, Path(sale): Path<String>) -> Answer {
    let mut report =
        admin.batchers()?.ledger.report(&sale_id(&sale)?).await?.ok_or_else(|| ApiError::no_sale(&sale))?;
    if let Some(sale) = admin.gateway.rules.load().config.sale(&sale) {
        report
            .products
            .iter_mut()
            .for_each(|line| line.name = sale.catalogue.find(&line.id).and_then(|product| product.name.clone()));
    }
    let mut report = json!(report);
    report["currency_exponent"] = json!(report["currency"].as_str().and_then(money::exponent));
    Ok(Json(report))
}

pub async fn user(State(admin): State<Admin>, Path(user): Path<String>) -> Answer {
    let user = UserId::new(&user).ok_or_else(|| ApiError::bad_request("a user id is 1 to 255 bytes of plain text"))?;
    let (mut entries, orders) = admin.batchers()?.ledger.user(&user).await?;
    let rules = admin.gateway.rules.load();
    for entry in &mut entries {
        entry.place = rules.live_sales.get(&entry.sale).and_then(|live| match live.sale.terms.has_line() {
            true => Some(live.view.line().as_ref()?.places.as_ref()?.of(entry.number)),
            false => Some(entry.number),
        });
    }
    Ok(Json(json!({"user": user, "entries": entries, "orders": orders})))
}

#[derive(Deserialize)]
pub struct Mix {
    public_value: String,
}

pub async fn mix(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    body: Result<Json<Mix>, JsonRejection>,
) -> Answer {
    let Json(Mix { public_value }) = body.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    if !(1..=MOST_PUBLIC_VALUE_BYTES).contains(&public_value.len()) {
        return Err(ApiError::bad_request(format!("the public value must be 1 to {MOST_PUBLIC_VALUE_BYTES} bytes")));
    }
    let mixed = admin.batchers()?.ledger.mix_public_value(&sale_id(&sale)?, &public_value).await?;
    mixed.ok_or_else(|| ApiError::no_sale(&sale))?.map_err(|why| ApiError::refused(anyhow!(why)))?;
    Ok(Json(json!({"sale": sale, "public_value": public_value})))
}

pub async fn reset_practice(State(admin): State<Admin>, Path(sale): Path<String>) -> Answer {
    let practice = sale_id(&sale)?.practice();
    if admin.gateway.rules.load().config.sale(&practice).is_none() {
        let hint = "a sale of more than 1,000 products has it only when `test_accounts` is set";
        return Err(ApiError::not_found(format!("`{sale}` has no practice stock; {hint}")));
    }
    let returned = admin.batchers()?.ledger.reset_practice(&practice).await?;
    Ok(Json(json!({"sale": practice, "returned": returned})))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    force: bool,
    prefix: String,
}

pub async fn reload(State(admin): State<Admin>, Query(Options { force, .. }): Query<Options>) -> Answer {
    Ok(Json(json!({"changes": admin.command(|done| Command::Reload { force, done }).await?})))
}

pub async fn upgrade(State(admin): State<Admin>) -> Answer {
    Ok(Json(json!({"pid": admin.command(|done| Command::Upgrade { done }).await?})))
}

pub async fn purge(State(admin): State<Admin>, Query(options): Query<Options>) -> Answer {
    if !options.prefix.is_empty() && !options.prefix.starts_with('/') {
        return Err(ApiError::bad_request("`prefix` is the start of a path, such as /sale/"));
    }
    Ok(Json(json!({"purged": admin.gateway.cache.purge_under(&options.prefix)})))
}
