//! `bounds.memory` holds against HTTP/2 clients that ask for much and read nothing.

use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::{future::join_all, stream};
use tokio::io::AsyncWriteExt;

use super::{clients::*, memory::heap, *};

const CLIENTS: u32 = 150;
const PAGE_BYTES: usize = 3 << 20;

/// Every path is a page of 3 MiB, and its first segment says how it is sent.
fn large_pages() -> Origin {
    let page = Bytes::from(vec![b'x'; PAGE_BYTES]);
    origin_with(move |head| {
        let path = head.uri.path();
        let control = if path.contains("public") { "public, max-age=3600" } else { "private" };
        let body = match path.contains("streamed") {
            true => Body::from_stream(stream::iter([page.slice(..9), page.slice(9..)].map(Ok::<_, std::io::Error>))),
            false => Body::from(page.clone()),
        };
        ([("cache-control", control), ("content-type", "text/html")], body)
    })
}

#[derive(Clone, Copy)]
struct Reader {
    /// `{}` stands for a number that never repeats.
    path: &'static str,
    /// With a window, the replies pile up behind the socket. Without, they pile up in each stream.
    has_window: bool,
    has_long_cookies: bool,
}

const FILLS: Reader = Reader { path: "/public/{}", has_window: false, has_long_cookies: false };
const MIXED: [Reader; 8] = [
    FILLS,
    Reader { has_window: true, ..FILLS },
    Reader { path: "/public/streamed/{}", ..FILLS },
    Reader { path: "/private/{}", has_window: true, ..FILLS },
    Reader { path: "/private/streamed/{}", ..FILLS },
    Reader { has_long_cookies: true, ..FILLS },
    Reader { path: "/public/same", has_long_cookies: true, ..FILLS },
    Reader { path: "/drop/sales/launch", has_long_cookies: true, ..FILLS },
];

impl Reader {
    /// A connection's preface and 100 requests.
    fn script(self, number: u32, address: &str) -> Vec<u8> {
        let (window, crumb) = (if self.has_window { 1 << 30 } else { 0 }, format!("_ga={}", "x".repeat(116)));
        let mut headers = vec![("cookie", crumb.as_str()); if self.has_long_cookies { 120 } else { 0 }];
        headers.push(("x-forwarded-for", address));
        let mut script =
            vec![b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), initial_window(window), window_update(0, 1 << 30)];
        let path = |stream| self.path.replace("{}", &format!("{number}-{stream}"));
        script.extend((0..100).map(|stream| get_frame(2 * stream + 1, &path(stream), &headers)));
        script.concat()
    }
}

async fn assert_bound_holds(mib: u32, readers: &[Reader], addresses: u32) {
    let _turn = heavy_turn().await;
    let origin = large_pages();
    let secure = Secure::start(json!({
        "origin": origin.url(), "threads": 2, "bounds": {"memory": format!("{mib}MiB")},
        "timeouts": {"write": "1h", "idle": "1h"}, "trusted_proxies": ["127.0.0.1"],
    }))
    .await;
    secure.node.buyer("ann").hold().await;
    // The holder shares an address with the readers.
    let (login, holder) = (bearer("ann"), secure.http2().await);
    let as_holder = [login.as_str(), "X-Forwarded-For: 192.0.2.0"];
    holder.ask("GET /drop/sales/launch/orders", &as_holder).await.ok();
    holder.ask("GET /public/same", &[]).await.ok();

    let connector = secure.connector("h2", rustls::ALL_VERSIONS);
    let stall = async |number: u32| {
        // The gateway may refuse the connection, close it, or stop reading from it.
        let mut stream = secure.try_handshake(&connector, "shop.test").await.ok()?;
        let script =
            readers[number as usize % readers.len()].script(number, &format!("192.0.2.{}", number % addresses));
        let _ = tokio::time::timeout(Duration::from_secs(3), stream.write_all(&script)).await;
        Some(stream)
    };
    let pay = async {
        for _ in 0..12 {
            holder.ask("GET /drop/sales/launch/orders", &as_holder).await.ok();
            assert_eq!(holder.ask("GET /private/checkout", &as_holder).await.ok().text.len(), PAGE_BYTES);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let visit = async || {
        let visitor = Http2::over(secure.try_handshake(&connector, "shop.test").await.ok()?).await;
        let page = visitor.ask("GET /private/account", &["X-Forwarded-For: 198.51.100.1"]).await;
        (page.text.len() == PAGE_BYTES).then_some(())
    };
    let crowd = async {
        let (_stalled, ()) = tokio::join!(join_all((0..CLIENTS).map(stall)), pay);
        eventually("a visitor is served while the readers stay", visit).await;
    };
    let mut highest = 0.0_f64;
    let watch = async {
        loop {
            highest = highest.max(heap(&secure.node));
            assert!(highest < f64::from(mib) * 1.1, "{highest} MiB of {mib}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! { () = crowd => {}, () = watch => {} }
    println!("at most {highest:.0} MiB of {mib}");
}

#[tokio::test]
async fn unread_cache_fills_stay_within_the_bound() {
    assert_bound_holds(128, &[FILLS], CLIENTS).await;
}

#[tokio::test]
async fn unread_cache_fills_from_one_address_stay_within_the_bound() {
    assert_bound_holds(128, &[FILLS], 1).await;
}

#[tokio::test]
async fn unread_personal_pages_behind_full_sockets_stay_within_the_bound() {
    assert_bound_holds(128, &MIXED[3..5], CLIENTS).await;
}

#[tokio::test]
async fn unread_replies_to_long_cookies_stay_within_the_bound() {
    assert_bound_holds(128, &MIXED[5..], CLIENTS).await;
}

#[tokio::test]
async fn mix_of_unread_streams_fills_and_long_cookies_stays_within_the_bound() {
    for (mib, addresses) in [(128, CLIENTS), (256, CLIENTS), (256, 1)] {
        assert_bound_holds(mib, &MIXED, addresses).await;
    }
}

#[tokio::test]
async fn browser_that_reads_gets_a_hundred_large_files_at_once_from_a_small_gateway() {
    let _turn = heavy_turn().await;
    let file = Bytes::from(vec![b'x'; 1 << 20]);
    let origin = origin_with(move |_| ([HOUR], file.clone()));
    let secure = Secure::start(json!({"origin": origin.url(), "bounds": {"memory": "128MiB"}})).await;
    let browser = secure.http2().await;
    let fetch = async |number: u32| browser.ask(&format!("GET /images/{number}"), &[]).await.ok().text.len();
    assert_eq!(join_all((0..100).map(fetch)).await, [1 << 20; 100]);
}
