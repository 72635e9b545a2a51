//! Streams a sale's orders, a page at a time, as JSON Lines or CSV.

use std::borrow::Cow;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::sales::sale_id;
use crate::admin::Admin;
use crate::admin::error::ApiError;
use crate::domain::ids::OrderId;
use crate::domain::order::Order;

const HEADINGS: &str =
    "order,sale,product,user,quantity,price,status,test,created_at,pay_by,updated_at,bought,reference\n";

#[derive(serde::Deserialize)]
pub struct Options {
    format: Option<String>,
}

impl Options {
    pub(super) fn is_csv(&self) -> Result<bool, ApiError> {
        match self.format.as_deref() {
            Some("csv") => Ok(true),
            None | Some("json" | "jsonl") => Ok(false),
            Some(_) => Err(ApiError::bad_request("the formats are csv and jsonl")),
        }
    }
}

pub async fn orders(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    Query(options): Query<Options>,
) -> Result<Response, ApiError> {
    let as_csv = options.is_csv()?;
    let ledger = &admin.batchers()?.ledger;
    let sale = ledger.sale(&sale_id(&sale)?).await?.ok_or_else(|| ApiError::no_sale(&sale))?.id;
    let pages = futures_util::stream::try_unfold((sale, None::<OrderId>), move |(sale, after)| async move {
        let page = ledger.orders_after(&sale, after).await?;
        let Some(last) = page.last().map(|order| order.order) else { return anyhow::Ok(None) };
        Ok(Some((if as_csv { csv(&page)? } else { json_lines(&page)? }, (sale, Some(last)))))
    });
    Ok(stream(as_csv.then_some(HEADINGS), pages))
}

/// CSV has `headings`. A failure cuts the stream short of its last chunk, so a client cannot take a part for the whole.
pub(super) fn stream(
    headings: Option<&'static str>,
    pages: impl futures_util::Stream<Item = anyhow::Result<Vec<u8>>> + Send + 'static,
) -> Response {
    let content_type = if headings.is_some() { "text/csv; charset=utf-8" } else { "application/x-ndjson" };
    let start = futures_util::stream::iter([Ok(headings.unwrap_or_default().into())]);
    ([(header::CONTENT_TYPE, content_type)], Body::from_stream(futures_util::StreamExt::chain(start, pages)))
        .into_response()
}

pub(super) fn json_lines(rows: &[impl serde::Serialize]) -> anyhow::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for row in rows {
        serde_json::to_writer(&mut lines, row)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

fn csv(orders: &[Order]) -> anyhow::Result<Vec<u8>> {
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

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
pub(super) fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}").into() } else { cell.into() }
}
