//! Products as WooCommerce, Shopify and Magento export them: by SKU, and with prices in whole units of the currency.

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::Date;

use super::catalogue::{Listing, SaleFacts};
use super::money;
use super::table::{Row, Table};

/// One platform's headings.
pub struct Platform {
    name: &'static str,
    /// The first is in every export. Two of them show where a file with other headings came from.
    signs: &'static [&'static str],
    sku: &'static str,
    stock: &'static str,
    price: &'static str,
    title: &'static str,
    /// A reduced price, and its first and last day.
    reduction: Option<[&'static str; 3]>,
}

const PLATFORMS: [Platform; 4] = [
    Platform {
        name: "WooCommerce",
        signs: &["Type", "In stock?", "Is featured?", "Tax status", "Sale price", "Regular price", "Parent"],
        sku: "SKU",
        stock: "Stock",
        price: "Regular price",
        title: "Name",
        reduction: Some(["Sale price", "Date sale price starts", "Date sale price ends"]),
    },
    Platform {
        name: "Shopify",
        signs: &["Handle", "Body (HTML)", "Option1 Value", "Variant SKU", "Variant Grams", "Image Src"],
        sku: "Variant SKU",
        stock: "Variant Inventory Qty",
        price: "Variant Price",
        title: "Title",
        reduction: None,
    },
    Platform {
        name: "Shopify",
        signs: &["URL handle", "Option1 value", "Compare-at price", "Inventory tracker", "Product image URL"],
        sku: "SKU",
        stock: "Inventory quantity",
        price: "Price",
        title: "Title",
        reduction: None,
    },
    Platform {
        name: "Magento",
        signs: &["product_type", "store_view_code", "attribute_set_code", "product_online", "special_price"],
        sku: "sku",
        stock: "qty",
        price: "price",
        title: "name",
        reduction: Some(["special_price", "special_price_from_date", "special_price_to_date"]),
    },
];
/// Types of row that only gather other rows, or link to another shop.
const PARENTS: [&str; 5] = ["variable", "configurable", "grouped", "bundle", "external"];
/// Magento writes dates as its locale does.
const DATE_FORMATS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y"];

pub fn find(text: &str) -> Option<(&'static Platform, Table<'_>)> {
    PLATFORMS.iter().find_map(|one| Some((one, Table::find(text, &[one.signs[0], one.sku, one.price])?)))
}

/// For a table with our own headings. In an export that was given them, `20` would be read as 0.20.
pub fn refuse_renamed(table: &Table<'_>) -> Result<()> {
    for platform in &PLATFORMS {
        let signs: Vec<_> = platform.signs.iter().copied().filter(|sign| table.has(sign)).collect();
        ensure!(
            signs.len() < 2,
            "`{}` are {}'s headings, so `price` may be in whole units or in the smallest; use the export as it was \
             written or, if 4999 stands for 49.99 here, start those headings with `x-`",
            signs.join("`, `"),
            platform.name
        );
    }
    Ok(())
}

impl Platform {
    /// Returns notes on what was left out.
    pub fn read(
        &self,
        table: Table<'_>,
        sale: &SaleFacts,
        mut add: impl FnMut(Listing<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let exponent = sale.currency.and_then(money::exponent);
        let exponent = exponent.with_context(|| format!("{}'s prices need the sale's `currency`", self.name))?;
        // Shopify's export has no stock column for a shop with several locations.
        let stock = table.column(self.stock)?;
        ensure!(stock.is_some(), "this {} export has no `{}`; add that column", self.name, self.stock);
        let [sku, price, title] = table.columns([self.sku, self.price, self.title])?;
        let [store_view, per_user, buckets] = table.columns(["store_view_code", "per_user", "buckets"])?;
        let reduction = self.reduction.map(|names| table.columns(names)).transpose()?;
        let options = table.columns(["Option1 Value", "Option2 Value", "Option3 Value"])?;
        // Shopify has a row for each variant and each image, and only a product's first has the title.
        let is_shopify = self.name == "Shopify";
        let kind = table.column(self.signs[0])?.filter(|_| !is_shopify);
        let tracker = table.column("Variant Inventory Tracker")?.or(table.column("Inventory tracker")?);
        let (mut last_title, mut untracked) = (String::new(), Vec::new());
        table.each_row(|row| {
            if row.text(title).is_some() || !is_shopify {
                last_title = row.text(title).unwrap_or_default().into();
            }
            let is_parent =
                row.text(kind).is_some_and(|kind| PARENTS.iter().any(|parent| kind.to_lowercase().starts_with(parent)));
            let is_image = [sku, price, stock].iter().all(|column| row.text(*column).is_none());
            if is_parent || is_image || row.text(store_view).is_some() {
                return Ok(());
            }
            // An apostrophe keeps a spreadsheet from reading the cell as a number or a formula.
            let plain = |column| row.text(column).map(|cell| cell.strip_prefix('\'').unwrap_or(cell));
            let units = match plain(stock) {
                Some("parent") => bail!("{}: it is shared with other variations; give each its own", self.stock),
                // A negative stock means that the shop has taken orders for more units than it has.
                Some(cell) if cell.parse::<f64>().is_ok_and(|units| units < 0.0) => Some(0),
                _ => row.count(stock, self.stock)?,
            };
            let Some(units) = units.filter(|units| *units > 0 || tracker.is_none() || row.text(tracker).is_some())
            else {
                untracked.push(plain(sku).unwrap_or(&last_title).to_owned());
                return Ok(());
            };
            let regular = row.text(price).map(|cell| money::parse(cell, exponent).context(self.price)).transpose()?;
            let reduced =
                reduction.map(|columns| reduced_price(row, columns, exponent, sale.opens)).transpose()?.flatten();
            let options =
                options.iter().filter_map(|option| row.text(*option)).filter(|option| *option != "Default Title");
            let name = std::iter::once(last_title.as_str()).chain(options).collect::<Vec<_>>().join(" / ");
            add(Listing {
                id: plain(sku).with_context(|| format!("has no {}; give it one, or remove the row", self.sku))?,
                stock: units,
                per_user: row.count(per_user, "per_user")?,
                price: regular.into_iter().chain(reduced).min(),
                buckets: row.count(buckets, "buckets")?,
                name: Some(name.as_str()).filter(|name| !name.is_empty()),
            })
        })?;
        let note =
            |first| format!("products whose stock is not tracked are left out: {}, such as `{first}`", untracked.len());
        Ok(untracked.first().map(note).into_iter().collect())
    }
}

/// The one that holds on the day that the sale opens. Today's date would give each process of a fleet its own price.
fn reduced_price(row: Row<'_>, columns: [Option<usize>; 3], exponent: u16, opens: Option<Date>) -> Result<Option<u64>> {
    let [Some(price), first, last] = columns.map(|column| row.text(column)) else { return Ok(None) };
    let holds = |cell: Option<&str>, test: fn(&Date, &Date) -> bool| {
        let Some(cell) = cell else { return Ok(true) };
        let opens = opens.with_context(|| format!("the reduced price {price} has dates, so the sale needs `opens`"))?;
        let day = cell.split([' ', ',', 'T']).next().unwrap_or(cell);
        let readings = DATE_FORMATS.iter().filter_map(|format| Date::strptime(format, day).ok());
        let mut results: Vec<bool> = readings.filter(|day| day.year() >= 1970).map(|day| test(&day, &opens)).collect();
        results.dedup();
        ensure!(results.len() == 1, "`{cell}` cannot be read for certain; write the date as 2027-03-01");
        Ok(results[0])
    };
    let is_current = holds(first, Date::le)? && holds(last, Date::ge)?;
    is_current.then(|| money::parse(price, exponent)).transpose()
}
