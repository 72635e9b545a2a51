//! Reads a sale's products from the YAML and from CSV.

use anyhow::{Context, Result, bail, ensure};

use super::shop_export;
use crate::config::file;
use crate::config::table::{Table, heading, unrounded};
use crate::config::values::Text;
use crate::domain::catalogue::{MOST_QUANTITY, Product};
use crate::domain::ids::ProductId;
use crate::domain::layout::PARTITIONS;

/// The `per_user` of a product that states none, until its sale gives it one.
pub const UNSTATED: u32 = 0;
const MOST_STOCK: u64 = 1_000_000_000;
const MOST_PRICE: u64 = 1_000_000_000_000;
/// What spreadsheets call a row of totals, which would otherwise go on sale.
const TOTAL_LABELS: [&str; 6] = ["total", "sum", "gesamt", "合计", "总计", "合計"];
const COLUMNS: [&str; 6] = ["id", "stock", "per_user", "price", "buckets", "name"];
/// Words by which a heading seems to mean a column whose default would change what is sold.
const LOOK_ALIKES: [(&str, &[&str]); 2] = [
    (
        "price",
        &[
            "pric", "cost", "amount", "msrp", "rrp", "preis", "prix", "preci", "prezz", "preç", "prijs", "价", "價",
            "価", "金额", "가격", "цена",
        ],
    ),
    (
        "per_user",
        &[
            "limit",
            "maxq",
            "maxper",
            "maxunit",
            "maximumq",
            "perus",
            "percust",
            "perbuyer",
            "perperson",
            "perorder",
            "peraccount",
            "限购",
            "限購",
        ],
    ),
];
const PRICE_UNIT: &str = "in the currency's smallest unit, 4999 for 49.99";

/// What a file's prices depend on.
pub struct SaleFacts<'a> {
    pub currency: Option<&'a str>,
    pub opens: Option<jiff::civil::Date>,
}

/// A product as a row gives it.
pub(super) struct Listing<'a> {
    pub id: &'a str,
    pub stock: u64,
    pub per_user: Option<u64>,
    pub price: Option<u64>,
    pub buckets: Option<u64>,
    pub name: Option<&'a str>,
}

impl TryFrom<&file::Product> for Product {
    type Error = anyhow::Error;

    fn try_from(written: &file::Product) -> Result<Product> {
        let within = |name: &str, value: u64, least: u64, most: u64| {
            ensure!((least..=most).contains(&value), "{name}: must be from {least} to {most}, not {value}");
            Ok(value)
        };
        // No URL can carry `.` or `..` as a segment.
        let id = ProductId::new(&written.id.0).filter(|id| !matches!(id.as_str(), "." | ".."));
        Ok(Product {
            id: id.with_context(|| format!("id: {:?} is not 1 to 128 bytes of plain text", written.id.0))?,
            stock: within("stock", written.stock, 0, MOST_STOCK)? as u32,
            per_user: written
                .per_user
                .map_or(Ok(UNSTATED.into()), |most| within("per_user", most, 1, MOST_QUANTITY.into()))?
                as u32,
            price: within("price", written.price.unwrap_or(0), 0, MOST_PRICE)? as i64,
            has_price: written.price.is_some(),
            buckets: within("buckets", written.buckets.unwrap_or(1), 1, PARTITIONS as u64)? as u8,
            name: written.name.as_ref().map(|name| name.0.as_str().into()),
            first_cell: 0,
        })
    }
}

/// Refuses a column that seems to be one of ours under another heading. Returns the others that are not read.
fn unread_columns(table: &Table<'_>, has_currency: bool) -> Result<Vec<String>> {
    let mut others = table.other_headings(&COLUMNS);
    others.retain(|text| !text.to_lowercase().starts_with("x-"));
    let remedy = |name: &str| {
        let unit = if name == "price" { format!(" and write it {PRICE_UNIT}") } else { String::new() };
        format!("head it `{name}`{unit}, or start its heading with `x-` to have it ignored")
    };
    for (name, words) in LOOK_ALIKES {
        let is_alike = |text: &&String| words.iter().any(|word| heading(text).contains(word));
        // The shortest similar heading is suggested: `Unit price` rather than `Date sale price starts`.
        let alike = others.iter().filter(is_alike).min_by_key(|text| text.len());
        if let (None, Some(alike)) = (table.column(name)?, alike) {
            bail!("there is no `{name}` column, and `{alike}` would not be read; {}", remedy(name));
        }
    }
    ensure!(
        !has_currency || others.is_empty() || table.column("price")?.is_some(),
        "the sale has a `currency` but no `price` column; if it is one of `{}`, {}",
        others.join("`, `"),
        remedy("price")
    );
    Ok(others)
}

pub struct Reading {
    /// On what was not read.
    pub notes: Vec<String>,
    pub is_shop_export: bool,
}

pub fn read_csv(text: &str, sale: &SaleFacts, products: &mut Vec<Product>) -> Result<Reading> {
    let first = products.len();
    let reading = read_rows(text, sale, products)?;
    refuse_total_row(&products[first..]).map(|()| reading)
}

fn refuse_total_row(products: &[Product]) -> Result<()> {
    let Some((last, above @ [_, _, ..])) = products.split_last() else { return Ok(()) };
    let is_label = TOTAL_LABELS.iter().any(|label| last.id.to_lowercase().contains(label));
    let is_sum = u64::from(last.stock) == above.iter().map(|product| u64::from(product.stock)).sum::<u64>();
    ensure!(!(is_label && is_sum), "the last row, `{}`, is a total of the others; remove it", last.id);
    Ok(())
}

fn read_rows(text: &str, sale: &SaleFacts, products: &mut Vec<Product>) -> Result<Reading> {
    let mut add = |Listing { id, stock, per_user, price, buckets, name }: Listing<'_>| {
        let (id, name) = (Text(unrounded(id)?.into()), name.map(|name| Text(name.into())));
        let written = file::Product { id, stock, per_user, price, buckets, name, skus: Default::default() };
        products.push(Product::try_from(&written)?);
        Ok(())
    };
    let own = Table::find(text, &["id", "stock"]);
    if let Some(table) = own.as_ref().filter(|table| table.has("price")) {
        shop_export::refuse_renamed(table)?;
    } else if let Some((platform, table)) = shop_export::find(text) {
        return Ok(Reading { notes: platform.read(table, sale, add)?, is_shop_export: true });
    }
    let table = own.with_context(|| {
        format!(
            "found no row with the headings `id` and `stock` (and `price`, {PRICE_UNIT}), \
             nor with the English ones of a WooCommerce, Shopify or Magento export"
        )
    })?;
    let [id, stock, per_user, price, buckets, name] = table.columns(COLUMNS)?;
    let unread = unread_columns(&table, sale.currency.is_some())?;
    table.each_row(|row| {
        add(Listing {
            id: row.text(id).context("id: the cell is empty")?,
            stock: row.count(stock, "stock")?.context("stock: the cell is empty")?,
            per_user: row.count(per_user, "per_user")?,
            price: row.price(price)?,
            buckets: row.count(buckets, "buckets")?,
            name: row.text(name),
        })
    })?;
    let notes = unread.iter().map(|heading| format!("the column `{heading}` is not read")).collect();
    Ok(Reading { notes, is_shop_export: false })
}
