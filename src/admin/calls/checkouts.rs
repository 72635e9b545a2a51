//! The shop's one call at payment, and its refund.

use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Extension, Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::admin::Admin;
use crate::admin::error::{Answer, ApiError};
use crate::admin::guard::ArrivedAt;
use crate::clock;
use crate::config::Config;
use crate::domain::catalogue::MOST_QUANTITY;
use crate::domain::checkout::{Basket, BasketLine, CheckoutRefusal};
use crate::domain::ids::{BuyerIds, Reference, UserId};
use crate::domain::order::{Order, Status};
use crate::gate::Rules;
use crate::ledger::checkouts::refund::{Refund, RefundRefusal};

const NO_ANSWER: &str = "the ledger did not answer; the call may have taken effect";
/// How long a checkout waits for an order that is still in the queue.
const WAIT_FOR_QUEUED: Duration = Duration::from_secs(1);
const QUEUED_POLL: Duration = Duration::from_millis(50);

/// Shops write ids as text or as numbers, and leave out what they lack in many ways.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
struct Name(Option<String>);

impl TryFrom<Value> for Name {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Name, &'static str> {
        match value {
            Value::Null => Ok(Name(None)),
            Value::String(text) => Ok(Name(Some(text).filter(|text| !text.trim().is_empty()))),
            Value::Number(number) => Ok(Name(Some(number.to_string()))),
            _ => Err("expected text, a number or null"),
        }
    }
}

impl Name {
    fn parsed<T>(&self, field: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, ApiError> {
        self.0.as_deref().map(|text| parse(text).ok_or_else(|| not_plain(field))).transpose()
    }
}

fn not_plain(field: &str) -> ApiError {
    ApiError::bad_request(format!("`{field}` is 1 to 255 bytes of plain text"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenLine {
    /// Required. Otherwise a line that had lost its SKU would pass as one that is in no sale.
    #[serde(deserialize_with = "Name::deserialize")]
    sku: Name,
    /// It is read only for a product that is in a sale, since others may sell by weight.
    quantity: Value,
}

impl WrittenLine {
    fn units(&self) -> Option<u32> {
        let units = self.quantity.as_f64().or_else(|| self.quantity.as_str()?.trim().parse().ok())?;
        (units.fract() == 0.0 && (0.0..=MOST_QUANTITY.into()).contains(&units)).then_some(units as u32)
    }
}

/// The body of a call. Its row in the table of endpoints says which of these fields it takes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    reference: Name,
    user: Name,
    buyer: Name,
    key: Name,
    lines: Option<Vec<WrittenLine>>,
    dry_run: Option<bool>,
}

fn read<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, ApiError> {
    if body.trim_ascii().is_empty() {
        return Ok(T::default());
    }
    let read = serde_path_to_error::deserialize::<_, Option<T>>(&mut serde_json::Deserializer::from_slice(body));
    read.map(Option::unwrap_or_default).map_err(|error| ApiError::bad_request(error.to_string()))
}

/// One line for each SKU, in the order given. Those that are in no sale have no products.
fn merge(config: &Config, written: &[WrittenLine], with_practice: bool) -> Result<Vec<BasketLine>, ApiError> {
    let mut lines: Vec<BasketLine> = Vec::new();
    for (sku, line) in written.iter().filter_map(|line| Some((line.sku.0.as_ref()?, line))) {
        let sales = config.sales.iter().filter(|sale| with_practice || !sale.id.is_practice());
        let products: Vec<_> =
            sales.filter_map(|sale| Some((sale.id.clone(), sale.product_of(sku)?.clone()))).collect();
        let wrong =
            || ApiError::bad_request(format!("the `quantity` of `{sku}` is not a whole number up to {MOST_QUANTITY}"));
        let quantity = line.units().or(products.is_empty().then_some(0)).ok_or_else(wrong)?;
        match lines.iter_mut().find(|earlier| earlier.sku == *sku) {
            Some(earlier) => earlier.quantity = earlier.quantity.saturating_add(quantity),
            None if quantity == 0 && !products.is_empty() => {}
            None => lines.push(BasketLine { sku: sku.clone(), quantity, products }),
        }
    }
    Ok(lines)
}

/// The basket, and the SKUs that are in no sale.
fn basket(rules: &Rules, body: &[u8]) -> Result<(Basket, Vec<String>), ApiError> {
    let (written, config): (Written, _) = (read(body)?, &rules.config);
    let reference = written.reference.parsed("reference", Reference::new)?.ok_or_else(|| not_plain("reference"))?;
    // The cookie comes from the browser, so one that is not ours names nobody and is no error.
    let guest = written.buyer.0.and_then(|text| rules.read_guest(text.trim().as_bytes(), clock::wall()));
    let login = written.user.parsed("user", UserId::new)?.filter(|user| guest.as_ref() != Some(user));
    let ids = BuyerIds { guest, login };
    let is_tester = ids.iter().any(|user| config.policy.test_accounts.contains(user));
    let lines = written.lines.ok_or_else(|| ApiError::bad_request("`lines` is a list of {sku, quantity}"))?;
    let (ignored, lines): (Vec<_>, _) =
        merge(config, &lines, is_tester)?.into_iter().partition(|line| line.products.is_empty());
    let (key, dry_run) = (written.key.0.map(|key| key.trim().to_lowercase()), written.dry_run == Some(true));
    Ok((Basket { reference, ids, key, lines, dry_run }, ignored.into_iter().map(|line| line.sku).collect()))
}

/// Any other basket is answered from memory, so the rest of the shop sells while the stores are down.
pub fn has_sale_lines(rules: &Rules, body: &[u8]) -> bool {
    basket(rules, body).is_ok_and(|(basket, _)| !basket.lines.is_empty())
}

pub async fn check_out(
    State(admin): State<Admin>,
    Extension(ArrivedAt(at)): Extension<ArrivedAt>,
    body: Bytes,
) -> Answer {
    let (revision, _) = admin.fleet.rules();
    let rules = admin.gateway.rules.load_full();
    let (basket, ignored) = basket(&rules, &body)?;
    // Its file may lack a sale that the fleet has, and those lines would pass unpaid.
    if revision.is_none() && !rules.config.is_sole && !ignored.is_empty() {
        return Err(anyhow::anyhow!("this process has not yet read the fleet's sales; send the call again").into());
    }
    let mut result = Ok(Vec::new());
    if !basket.lines.is_empty() {
        let settler = &admin.batchers()?.settle;
        result = settler.check_out(basket.clone(), at).await.context(NO_ANSWER)?;
        if matches!(result, Err(CheckoutRefusal::NotHeld(_))) && await_queued(&admin, &rules, &basket).await? {
            result = settler.check_out(basket, at).await.context(NO_ANSWER)?;
        }
    }
    let refuse = |code: &str, message: &str, lines: Vec<(String, u32)>| {
        let mut refusal = ApiError::new(StatusCode::CONFLICT, code, message);
        refusal.body["lines"] = lines.iter().map(|(sku, held)| json!({"sku": sku, "held": held})).collect();
        refusal
    };
    match result {
        Ok(orders) => Ok(Json(json!({"orders": orders.iter().map(paid_line).collect::<Value>(), "ignored": ignored}))),
        Err(CheckoutRefusal::NotHeld(lines)) => Err(refuse("not_held", "the buyer does not hold these lines", lines)),
        Err(CheckoutRefusal::LimitReached(lines)) => {
            Err(refuse("limit_reached", "with these lines, the person would have more than one user may", lines))
        }
        Err(CheckoutRefusal::ReferenceUsed) => {
            Err(refuse("conflict", "this reference has paid for other lines", Vec::new()))
        }
    }
}

fn paid_line(Order { order, sale, product, bought, price, test, .. }: &Order) -> Value {
    let mut line = json!({"order": order, "sale": sale, "product": product, "quantity": bought, "price": price});
    if *test {
        line["test"] = true.into();
    }
    line
}

/// Waits while Redis has an order for the basket that the ledger lacks. Returns whether the ledger may hold more now
/// than it did a moment ago. If Redis does not answer, the ledger's refusal stands.
async fn await_queued(admin: &Admin, rules: &Rules, basket: &Basket) -> Result<bool, ApiError> {
    let (store, started, mut has_any) = (&admin.gateway.service.store, Instant::now(), false);
    for (sale, product) in basket.lines.iter().flat_map(|line| &line.products).filter(|_| store.has_redis()) {
        let Some(live) = rules.live_sales.get(sale) else { continue };
        for user in basket.ids.iter() {
            loop {
                let reading = tokio::time::timeout(WAIT_FOR_QUEUED, store.orders(live, product, user, clock::now()));
                let Ok(Ok(orders)) = reading.await else { return Ok(has_any) };
                has_any |= orders.iter().any(|order| order.status.is_unsettled());
                if orders.iter().all(|order| order.status != Status::Queued) {
                    break;
                }
                if started.elapsed() >= WAIT_FOR_QUEUED {
                    return Err(anyhow::anyhow!("an order of this buyer's is still queued; send the call again").into());
                }
                tokio::time::sleep(QUEUED_POLL).await;
            }
        }
    }
    Ok(has_any)
}

pub async fn refund(State(admin): State<Admin>, Path(checkout): Path<String>, body: Bytes) -> Answer {
    let (written, config): (Written, _) = (read(&body)?, admin.gateway.rules.load().config.clone());
    let reference = written.reference.parsed("reference", Reference::new)?;
    if written.lines.is_some() && reference.is_none() {
        return Err(ApiError::bad_request("`lines` needs a `reference`, or a repeat would refund more"));
    }
    let unknown = || ApiError::not_found(format!("no checkout has paid for a sale's products under `{checkout}`"));
    let lines = written.lines.map(|lines| merge(&config, &lines, true)).transpose()?;
    let refund = Refund { checkout: Reference::new(&checkout).ok_or_else(unknown)?, reference, lines };
    let conflict = |message: &str| ApiError::new(StatusCode::CONFLICT, "conflict", message);
    match admin.batchers()?.settle.refund_checkout(refund).await.context(NO_ANSWER)? {
        Ok(orders) => Ok(Json(json!({"orders": orders}))),
        Err(RefundRefusal::NoCheckout) => Err(unknown()),
        Err(RefundRefusal::ReferenceUsed) => Err(conflict("this reference has refunded other units")),
        Err(RefundRefusal::TooMuch(sku, left)) => Err(conflict(&format!("the checkout has {left} of `{sku}` left"))),
    }
}
