//! The widget and stored pages are sent compressed to clients that take it.

use std::io::Read;

use super::{clients::*, *};

fn page() -> String {
    (0..400).map(|n| format!("<li>Sneaker {n}</li>")).collect()
}

/// The headers and the decoded body, over HTTP/1.1.
async fn fetch(secure: &Secure, path: &str, headers: &[&str]) -> (http::HeaderMap, String) {
    let (mut wire, mut text) = (secure.http1().await, String::new());
    wire.send(head(&format!("GET {path}"), headers)).await;
    let (status, headers) = wire.reply_head().await.unwrap();
    assert_eq!(status, 200);
    let body = wire.take(header(&headers, "content-length").parse().unwrap()).await.unwrap();
    let mut decoder: Box<dyn Read> = match header(&headers, "content-encoding") {
        "br" => Box::new(brotli::Decompressor::new(&body[..], 4096)),
        "gzip" => Box::new(flate2::read::GzDecoder::new(&body[..])),
        _ => Box::new(&body[..]),
    };
    decoder.read_to_string(&mut text).unwrap();
    (headers, text)
}

#[tokio::test]
async fn each_client_gets_the_same_text_in_a_coding_that_it_takes() {
    let origin = origin_with(|_| ([HOUR, ("content-type", "text/html"), ("etag", "\"v1\"")], page()));
    let secure = Secure::start(json!({"origin": origin.url(), "threads": 2})).await;
    let http2 = secure.http2().await;
    for path in ["/page", "/drop/dropgate.js"] {
        let plain = http2.ask(&format!("GET {path}"), &[]).await.ok().text;
        let stored =
            async || header(&fetch(&secure, path, &["accept-encoding: br"]).await.0, "content-encoding") == "br";
        eventually("it is stored", stored).await;
        for (offer, coding) in [
            ("gzip, deflate, br, zstd", "br"),
            ("GZip", "gzip"),
            ("br;q=0, gzip ; q=0.5", "gzip"),
            ("br;q=0.000", ""),
            ("identity", ""),
        ] {
            let offer = format!("accept-encoding: {offer}");
            let (headers, text) = fetch(&secure, path, &[&offer]).await;
            assert_eq!((header(&headers, "content-encoding"), header(&headers, "vary")), (coding, "Accept-Encoding"));
            assert!(text == plain, "{path} with {offer}");
            assert_eq!(header(&headers, "etag").starts_with("W/"), !coding.is_empty());
            let (line, condition) = (format!("GET {path}"), format!("if-none-match: {}", header(&headers, "etag")));
            assert_eq!(http2.ask(&line, &[&offer]).await.ok().header("content-encoding").unwrap_or(""), coding);
            assert_eq!(http2.ask(&line, &[&offer, &condition]).await.status, 304);
            assert_eq!(secure.http1().await.ask(head(&line, &[&offer, &condition])).await.status, 304);
        }
        http2.ask(&format!("GET {path}"), &["if-none-match: \"old\""]).await.ok();
    }
    let part = http2.ask("GET /page", &["accept-encoding: br", "range: bytes=0-3"]).await;
    assert_eq!((part.status, part.text.as_str(), part.header("content-encoding")), (206, "<li>", None));
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn images_personal_pages_and_no_transform_are_left_as_they_are() {
    let origin = origin_with(|head| {
        let (kind, control) = match head.uri.path() {
            "/image" => ("image/png", "max-age=60"),
            "/personal" => ("text/html", "private"),
            _ => ("text/html", "max-age=60, no-transform"),
        };
        ([("content-type", kind), ("cache-control", control)], page())
    });
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    for path in ["/image", "/personal", "/exact"].repeat(3) {
        let (headers, text) = fetch(&secure, path, &["accept-encoding: br, gzip"]).await;
        assert_eq!((header(&headers, "content-encoding"), text), ("", page()), "{path}");
    }
}

#[tokio::test]
async fn popular_page_is_compressed_again_and_stays_the_same_page() {
    const PROSE: &str = include_str!("../../../LICENSE");
    let origin = origin_with(|_| ([HOUR, ("content-type", "text/html"), ("etag", "\"v1\"")], PROSE));
    let secure = Secure::start(json!({"origin": origin.url(), "threads": 2})).await;
    let http2 = secure.http2().await;
    let stored = async || {
        let (headers, text) = fetch(&secure, "/page", &["accept-encoding: br"]).await;
        assert!(text == PROSE);
        let length: usize = header(&headers, "content-length").parse().unwrap();
        (header(&headers, "content-encoding") == "br").then(|| (length, header(&headers, "etag").to_owned()))
    };
    let (first_length, first_tag) = eventually("it is stored", stored).await;
    let tag = eventually("it is smaller", async || {
        futures_util::future::join_all((0..50).map(|_| http2.ask("GET /page", &[]))).await;
        stored().await.filter(|(length, _)| *length < first_length).map(|(_, tag)| tag)
    })
    .await;
    assert_eq!((tag, origin.seen().len()), (first_tag, 1));
}
