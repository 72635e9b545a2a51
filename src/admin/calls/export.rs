//! Streams a sale's orders or entries as JSON Lines or CSV. A worker makes each part, so a gateway can export too.

use std::borrow::Cow;

use anyhow::Context;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::sales::sale_id;
use crate::admin::Admin;
use crate::admin::error::ApiError;
use crate::clock;
use crate::domain::ids::{OrderId, SaleId};
use crate::domain::order::Order;
use crate::edge::Gateway;
use crate::fleet::Question;
use crate::ledger::Ledger;
use crate::ledger::entries::export::{EntryExport, EntryRow};

const ORDER_HEADINGS: &str =
    "order,sale,product,user,quantity,price,status,test,created_at,pay_by,updated_at,bought,reference\n";
const ENTRY_HEADINGS: &str = "number,user,place,choices,quantity,outcome,order,product\n";
/// A part ends with the page that passes this. Each part of the entries works out the draw again.
const PART_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
pub struct ExportOptions {
    format: Option<String>,
}

impl ExportOptions {
    fn is_csv(&self) -> Result<bool, ApiError> {
        match self.format.as_deref() {
            Some("csv") => Ok(true),
            None | Some("json" | "jsonl") => Ok(false),
            Some(_) => Err(ApiError::bad_request("the formats are csv and jsonl")),
        }
    }
}

/// The last row that has been exported.
#[derive(Serialize, Deserialize)]
enum Cursor {
    Orders(Option<String>),
    Entries(u64),
}

#[derive(Serialize, Deserialize)]
struct NextPart {
    sale: SaleId,
    as_csv: bool,
    after: Cursor,
}

#[derive(Serialize, Deserialize)]
struct Part {
    text: String,
    /// `None` in the last part.
    next: Option<Cursor>,
}

impl Question for NextPart {
    const TOPIC: &str = "export";
    /// `None` if there is no such sale.
    type Reply = Option<Part>;
}

pub fn answer_with(gateway: &'static Gateway) {
    gateway.service.channel.on(move |question: NextPart, _| async move {
        let ledger: &Ledger = &gateway.service.store.batchers.as_deref().context("this process has no ledger")?.ledger;
        let (mut bytes, NextPart { sale, as_csv, after }) = (Vec::new(), question);
        let next = match after {
            Cursor::Orders(after) => {
                let mut after = after.as_deref().and_then(OrderId::parse);
                let Some(_) = ledger.sale(&sale).await? else { return Ok(None) };
                loop {
                    let page = ledger.orders_after(&sale, after).await?;
                    bytes.extend(if as_csv { orders_csv(&page)? } else { json_lines(&page)? });
                    after = page.last().map(|order| order.order);
                    if after.is_none() || bytes.len() >= PART_BYTES {
                        break after.map(|last| Cursor::Orders(Some(last.to_string())));
                    }
                }
            }
            Cursor::Entries(after) => {
                let Some(mut export) = EntryExport::open(ledger, &sale, after, clock::wall()).await? else {
                    return Ok(None);
                };
                loop {
                    let page = export.next_page(ledger).await?;
                    bytes.extend(if as_csv { entries_csv(&page)? } else { json_lines(&page)? });
                    if page.is_empty() || bytes.len() >= PART_BYTES {
                        break page.last().map(|entry| Cursor::Entries(entry.number));
                    }
                }
            }
        };
        Ok(Some(Part { text: String::from_utf8(bytes)?, next }))
    });
}

pub async fn orders(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    Query(options): Query<ExportOptions>,
) -> Result<Response, ApiError> {
    stream(&admin, &sale, options.is_csv()?.then_some(ORDER_HEADINGS), Cursor::Orders(None)).await
}

pub async fn entries(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    Query(options): Query<ExportOptions>,
) -> Result<Response, ApiError> {
    stream(&admin, &sale, options.is_csv()?.then_some(ENTRY_HEADINGS), Cursor::Entries(0)).await
}

/// CSV has `headings`. A failure cuts the stream short of its last chunk, so a client cannot take a part for the whole.
async fn stream(admin: &Admin, name: &str, headings: Option<&str>, start: Cursor) -> Result<Response, ApiError> {
    let (gateway, sale, as_csv) = (admin.gateway, sale_id(name)?, headings.is_some());
    let ask = move |after| {
        let question = NextPart { sale: sale.clone(), as_csv, after };
        async move { gateway.service.channel.ask_worker(&question, clock::wall()).await }
    };
    let Part { text, next } = ask(start).await?.ok_or_else(|| ApiError::no_sale(name))?;
    let first = futures_util::stream::iter([Ok(headings.unwrap_or_default().to_owned() + &text)]);
    let rest = futures_util::stream::try_unfold(next, move |after| {
        let asking = after.map(&ask);
        async move {
            let Some(asking) = asking else { return anyhow::Ok(None) };
            let Part { text, next } = asking.await?.context("the sale is gone")?;
            Ok(Some((text, next)))
        }
    });
    let content_type = if as_csv { "text/csv; charset=utf-8" } else { "application/x-ndjson" };
    Ok(([(header::CONTENT_TYPE, content_type)], Body::from_stream(futures_util::StreamExt::chain(first, rest)))
        .into_response())
}

fn json_lines(rows: &[impl Serialize]) -> anyhow::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for row in rows {
        serde_json::to_writer(&mut lines, row)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

fn orders_csv(orders: &[Order]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for one in orders {
        let Order { order, sale, product, user, quantity, price, status, test, created_at, pay_by, updated_at, .. } =
            one;
        let last = (updated_at, one.bought, one.reference.as_deref().map(as_text));
        let names = [sale.as_str(), product.as_str(), user.as_str()].map(as_text);
        writer.serialize((order, names, quantity, price, status, test, created_at, pay_by, last))?;
    }
    Ok(writer.into_inner()?)
}

fn entries_csv(entries: &[EntryRow]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for EntryRow { number, user, place, choices, outcome, order, product } in entries {
        let (named, product) = (choices.products.join("|"), product.as_deref().map(as_text));
        writer.serialize((number, as_text(user), place, as_text(&named), choices.quantity, outcome, order, product))?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}").into() } else { cell.into() }
}
