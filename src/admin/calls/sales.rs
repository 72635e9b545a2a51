//! Calls on one sale.

use anyhow::anyhow;
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use serde_json::json;

use crate::admin::Admin;
use crate::admin::error::{Answer, ApiError};
use crate::config::money;
use crate::domain::ids::SaleId;
use crate::ledger::reports::audit::Audit;
use crate::ledger::sales::pause::MOST_PAUSED_PRODUCTS;

const MOST_PUBLIC_VALUE_BYTES: usize = 1024;

pub(super) fn sale_id(text: &str) -> Result<SaleId, ApiError> {
    SaleId::new(text).ok_or_else(|| ApiError::no_sale(text))
}

#[derive(Deserialize)]
pub struct PauseQuery {
    product: Option<String>,
}

pub async fn set_paused<const ON: bool>(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    Query(query): Query<PauseQuery>,
) -> Answer {
    let live =
        admin.gateway.rules.load().live_sales.get(sale.as_str()).cloned().ok_or_else(|| ApiError::no_sale(&sale))?;
    if let Some(product) = query.product {
        let found = live.sale.catalogue.find(&product);
        let product = &found.ok_or_else(|| ApiError::not_found(format!("`{sale}` has no product `{product}`")))?.id;
        let is_done = admin.batchers()?.ledger.set_product_paused(&sale, product, ON).await?;
        if !is_done.ok_or_else(|| ApiError::no_sale(&sale))? {
            return Err(ApiError::refused(anyhow!(
                "{MOST_PAUSED_PRODUCTS} products are paused already; pause the sale"
            )));
        }
        tracing::info!("`{product}` of `{sale}` is {}", if ON { "paused" } else { "resumed" });
        return Ok(Json(json!({"sale": sale, "product": product, "paused": ON})));
    }
    admin.gateway.service.store.set_paused(&live, ON).await?;
    tracing::info!("`{sale}` is {}", if ON { "paused" } else { "resumed" });
    Ok(Json(json!({"sale": sale, "paused": ON})))
}

pub async fn audit(State(admin): State<Admin>, Path(sale): Path<String>) -> Result<Json<Audit>, ApiError> {
    let audit = crate::worker::audit(&admin.gateway.service.store, &admin.batchers()?.ledger, &sale_id(&sale)?).await?;
    audit.iter().for_each(|audit| admin.fleet.note_audit(audit));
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
