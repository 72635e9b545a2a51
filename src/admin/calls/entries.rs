//! Streams a sale's entries with their outcomes, as JSON Lines or CSV.

use axum::extract::{Path, Query, State};
use axum::response::Response;

use super::export::{Options, as_text, json_lines, stream};
use super::sales::sale_id;
use crate::admin::Admin;
use crate::admin::error::ApiError;
use crate::clock;
use crate::ledger::entries::export::{EntryExport, EntryRow};

const HEADINGS: &str = "number,user,place,choices,quantity,outcome,order,product\n";

pub async fn export(
    State(admin): State<Admin>,
    Path(sale): Path<String>,
    Query(options): Query<Options>,
) -> Result<Response, ApiError> {
    let (as_csv, ledger) = (options.is_csv()?, &admin.batchers()?.ledger);
    let export =
        EntryExport::open(ledger, &sale_id(&sale)?, clock::wall()).await?.ok_or_else(|| ApiError::no_sale(&sale))?;
    let pages = futures_util::stream::try_unfold(export, move |mut export| async move {
        let page = export.next_page(ledger).await?;
        let bytes = if as_csv { csv(&page)? } else { json_lines(&page)? };
        Ok((!page.is_empty()).then_some((bytes, export)))
    });
    Ok(stream(as_csv.then_some(HEADINGS), pages))
}

fn csv(entries: &[EntryRow]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for EntryRow { number, user, place, choices, outcome, order, product } in entries {
        let (named, product) = (choices.products.join("|"), product.as_deref().map(as_text));
        writer.serialize((number, as_text(user), place, as_text(&named), choices.quantity, outcome, order, product))?;
    }
    Ok(writer.into_inner()?)
}
