//! Calls on one user.

use axum::Json;
use axum::extract::{Path, State};
use serde_json::json;

use crate::admin::Admin;
use crate::admin::error::{Answer, ApiError};
use crate::domain::ids::UserId;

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
