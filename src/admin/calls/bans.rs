//! Bans a user on every gateway, and lifts the ban.

use anyhow::{Context, anyhow};
use axum::Json;
use axum::extract::{Path, State};
use serde_json::json;

use super::users::user_id;
use crate::admin::Admin;
use crate::admin::error::{Answer, ApiError};
use crate::domain::bans::MOST_BANS;
use crate::domain::ids::stable_hash;
use crate::domain::order::Status;

pub async fn set_banned<const ON: bool>(State(admin): State<Admin>, Path(user): Path<String>) -> Answer {
    let (user, batchers, service) = (user_id(&user)?, admin.batchers()?, &admin.gateway.service);
    let bans = &service.gate.bans;
    if ON && bans.count() >= MOST_BANS && !bans.contains(stable_hash(&user)) {
        return Err(ApiError::refused(anyhow!("{MOST_BANS} users are banned already; use `deny.users_file`")));
    }
    let held = batchers.ledger.set_banned(&user, ON).await?;
    // If this fails, the next poll reads the bans. That poll also copies them to Redis.
    let _ = batchers.ledger.read_bans(bans).await;
    let mut cancelled = Vec::new();
    for order in held.into_iter().filter(|_| ON) {
        let status = batchers.settle.ask((order, Status::Cancelled)).await;
        let status = status.context("the ban is stored; repeat the call to cancel the user's orders")?;
        cancelled.extend((status == Some(Status::Cancelled)).then_some(order));
    }
    Ok(Json(json!({"user": user, "banned": ON, "cancelled": cancelled})))
}
