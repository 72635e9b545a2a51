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

const HEADINGS: &str = "order,sale,product,user,quantity,price,status,test,created_at,pay_by,updated_at\n";

#[derive(serde::Deserialize)]
pub struct Options {
    format: Option<String>,
}

pub async fn orders(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    Query(options): Query<Options>,
) -> Result<Response, ApiError> {
    let as_csv = match options.format.as_deref() {
        Some("csv") => true,
        None | Some("json" | "jsonl") => false,
        Some(_) => return Err(ApiError::bad_request("the formats are csv and jsonl")),
    };
    let ledger = &admin.batchers()?.ledger;
    let sale = ledger.sale(&sale_id(&sale)?).await?.ok_or_else(|| ApiError::no_sale(&sale))?.id;
    // A failure cuts the stream short of its last chunk, so a client cannot take a part for the whole.
    let pages = futures_util::stream::try_unfold((sale, None::<OrderId>), move |(sale, after)| async move {
        let page = ledger.orders_after(&sale, after).await?;
        let Some(last) = page.last().map(|order| order.order) else { return anyhow::Ok(None) };
        Ok(Some((if as_csv { csv(&page)? } else { json_lines(&page)? }, (sale, Some(last)))))
    });
    let (content_type, start) =
        if as_csv { ("text/csv; charset=utf-8", HEADINGS) } else { ("application/x-ndjson", "") };
    let body = futures_util::StreamExt::chain(futures_util::stream::iter([Ok(start.into())]), pages);
    Ok(([(header::CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response())
}

fn json_lines(orders: &[Order]) -> anyhow::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for order in orders {
        serde_json::to_writer(&mut lines, order)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

fn csv(orders: &[Order]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for Order { order, sale, product, user, quantity, price, status, test, created_at, pay_by, updated_at, .. } in
        orders
    {
        let names = [sale.as_str(), product.as_str(), user.as_str()].map(as_text);
        writer.serialize((order, names, quantity, price, status, test, created_at, pay_by, updated_at))?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}").into() } else { cell.into() }
}
