//! Scripts that loop on each way past the waiting line: a copied pass, a `room: off` path and made-up sessions.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::origin::{Origin, WHOAMI_PATH};
use super::visitors::Visitors;
use crate::browser::Kind;
use crate::shop::SALE;

/// Requests that each script keeps open.
const LOOPS: usize = 4;
const PAUSE: Duration = Duration::from_millis(50);
const FIRST_USER: usize = 1_000_000;
const PASS_COOKIE: &str = "dropgate_room=";

pub fn add_routes(settings: &mut Value, origin: &Origin) {
    settings["auth"]["session"] = json!({ "url": format!("http://{}{WHOAMI_PATH}", origin.address), "cookie": "sid" });
    let routes = json!([{ "path": "/hooks/", "room": "off" }, { "path": "/checkout/", "orders": SALE }]);
    settings["site"] = json!({ "routes": routes });
}

/// Runs until it is dropped. Each of the `count` scripts has an address of its own.
pub async fn run(visitors: &Visitors<'_>, count: usize, page_ms: u32) -> Result<()> {
    let [shop, hooks, checkout] = &["shop", "hooks", "checkout"].map(|section| format!("/{section}/{page_ms}"));
    // One of them waits like anyone else, for the pass that they all use.
    let mut first = visitors.browser(FIRST_USER);
    while first.fetch(Kind::Page, shop).await?.status != 200 || !first.cookie_header().contains(PASS_COOKIE) {
        sleep(PAUSE).await;
    }
    let copied = first.cookie_header();
    let keep_asking = async |script: usize| -> Result<()> {
        let mut browser = visitors.browser(FIRST_USER + 1 + script);
        loop {
            let (path, cookies) = match script % 3 {
                0 => (shop, copied.clone()),
                1 => (hooks, format!("theme={:x}", fastrand::u64(..))),
                _ => (checkout, format!("sid={:032x}", fastrand::u128(..))),
            };
            browser.set_cookies(&cookies);
            browser.fetch(Kind::Page, path).await?;
            sleep(PAUSE).await;
        }
    };
    try_join_all((0..count * LOOPS).map(|nth| keep_asking(nth / LOOPS))).await.map(drop)
}
