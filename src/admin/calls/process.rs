//! Calls that concern one process.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use serde_json::json;

use crate::admin::error::{Answer, ApiError};
use crate::admin::{Admin, Command};

pub async fn upgrade(State(admin): State<Admin>) -> Answer {
    Ok(Json(json!({"pid": admin.command(|done| Command::Upgrade { done }).await?})))
}

pub async fn dismiss(State(admin): State<Admin>, Path(name): Path<String>) -> Answer {
    Ok(Json(json!({"dismissed": admin.fleet.dismiss(admin.gateway, &name).await?})))
}

#[derive(Deserialize)]
pub struct PurgeQuery {
    #[serde(default)]
    prefix: String,
}

pub async fn purge(State(admin): State<Admin>, Query(PurgeQuery { prefix }): Query<PurgeQuery>) -> Answer {
    if !prefix.is_empty() && !prefix.starts_with('/') {
        return Err(ApiError::bad_request("`prefix` is the start of a path, such as /sale/"));
    }
    Ok(Json(json!({"purged": admin.gateway.cache.purge_under(&prefix)})))
}
