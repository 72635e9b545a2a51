//! Rows that replay Chromium: a buyer's visit, a crowd that polls, and a queue behind a CDN.

pub mod cdn;
mod page;
pub mod polling;
pub mod visit;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::browser::PAGE_PATH;
use crate::shop::{self, SALE, Shop};
use crate::subjects::{self, Subject};

const QUEUE: &str = "queue";
const LOTTERY: &str = "lottery";

/// A shop of one product, and its origin, which serves the sale's page uncompressed.
fn shop_with_page() -> Result<(Shop, Subject)> {
    let origin = subjects::origin(&[])?;
    origin.write("sale/index.html", &page::sale_page())?;
    Ok((Shop { origin: Some(origin.http.address), ..Shop::new(1, 10) }, origin))
}

/// A sale in each mode. The queue is open and moves slowly, and the lottery still takes entries.
fn settings(shop: &Shop) -> Value {
    let (mut queue, mut lottery) = (subjects::sale(QUEUE), subjects::sale(LOTTERY));
    (queue["mode"], queue["admit"]) = ("queue".into(), "1/min".into());
    (lottery["mode"], lottery["opens"]) = ("lottery".into(), json!(jiff::Timestamp::now() + Duration::from_secs(1800)));
    let mut settings = subjects::settings(shop);
    settings["sales"] = json!([subjects::sale(SALE), queue, lottery]);
    settings["auth"]["cookie"] = shop::LOGIN_COOKIE.into();
    settings["site"] = json!({ "routes": [{ "path": PAGE_PATH, "cache": "shared" }] });
    settings
}
