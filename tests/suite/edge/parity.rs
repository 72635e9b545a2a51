//! The lane, Pingora's proxy and HTTP/2 are three transports for one gate.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;

use super::{clients::*, *};

const USERS: usize = 40;

struct Call {
    method: &'static str,
    /// What follows `/drop`.
    tail: String,
    headers: Vec<String>,
}

impl Call {
    fn random(rng: &mut Rng, buyers: &[(Buyer, String)]) -> Self {
        let mut pick = |options: &[&'static str]| rng.choice(options).copied().unwrap();
        let (method, action) = pick(&[
            "GET ",
            "GET /details",
            "GET /orders",
            "POST /token",
            "POST /token",
            "POST /buy",
            "POST /buy",
            "POST /buy?quantity=2",
            "POST /buy?x=1&quantity=1",
            "POST /buy?quantity=-1",
            "GET /buy",
            "DELETE /orders",
            "OPTIONS /buy",
            "POST /nothing",
        ])
        .split_once(' ')
        .unwrap();
        let sale = pick(&["launch", "launch", "launch", "launch", "launch", "launch", "later", "over", "none"]);
        let product = pick(&["phone", "phone", "phone", "phone", "ph%6Fne", "gone", "none", "%FF"]);
        let (buyer, token) = &buyers[rng.usize(..USERS)];
        let jwt = &buyer.jwt;
        let mut headers = match rng.u8(..10) {
            0 => vec![],
            1 => vec![format!("Authorization: Bearer {jwt}x")],
            2 => vec![format!("Cookie: a=1; session={jwt}; b=2")],
            3 => vec!["Cookie: a=1".into(), format!("cookie: session={jwt}")],
            4 => vec![format!("AUTHORIZATION:\tbearer {jwt} ")],
            5 => vec![format!("Authorization: Bearer {jwt}"), "Authorization: Bearer other".into()],
            _ => vec![format!("Authorization: Bearer {jwt}")],
        };
        let optional = [
            (90, format!("X-Drop-Token: {token}")),
            (10, format!("x-drop-token: {}", buyers[0].1)),
            (80, format!("X-Forwarded-For: 203.0.113.9, 192.0.2.{}", rng.u8(..30))),
            (20, format!("X-Forwarded-For: 198.51.100.{}:80", rng.u8(..10))),
            (30, format!("Origin: https://{}.example", rng.choice(["shop", "other"]).unwrap())),
            (20, format!("Sec-Fetch-Site: {}", rng.choice(["same-origin", "cross-site"]).unwrap())),
            (30, "Access-Control-Request-Method: POST".into()),
            (4, "User-Agent: Mozilla/5.0 BadBot/1".into()),
            (20, "Content-Length: 0".into()),
            (10, format!("X-Padding: {}", "p".repeat(rng.usize(..12_000)))),
        ];
        headers.extend(optional.into_iter().filter(|(percent, _)| rng.u8(..100) < *percent).map(|(_, line)| line));
        rng.shuffle(&mut headers);
        Self { method, tail: format!("/sales/{sale}/products/{product}{action}"), headers }
    }

    fn lines(&self) -> Vec<&str> {
        self.headers.iter().map(String::as_str).collect()
    }

    fn for_lane(&self) -> String {
        head(&format!("{} /drop{}", self.method, self.tail), &self.lines())
    }

    /// The lane leaves all of these to Pingora.
    fn for_proxy(&self, rng: &mut Rng) -> String {
        match rng.u8(..3) {
            0 if !self.for_lane().contains("Content-Length") => {
                self.for_lane().replacen("\r\n", "\r\nContent-Length: 2\r\n", 1) + "{}"
            }
            1 => self.for_lane().replacen("\r\n", "\r\nConnection: keep-alive, TE\r\n", 1),
            _ => self.for_lane().replacen("HTTP/1.1\r\n", "HTTP/1.0\r\nConnection: keep-alive\r\n", 1),
        }
    }
}

/// A reply without what depends on the clock, on chance or on the transport.
fn essence(reply: &Reply) -> (u16, BTreeSet<String>, Value) {
    fn mask(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(mask),
            Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| match name.as_str() {
                "now" | "token" | "expires" | "pay_by" | "left" | "may_return" => *value = Value::Null,
                _ => mask(value),
            }),
            _ => {}
        }
    }
    let headers = reply.headers.iter().filter_map(|(name, value)| match name.as_str() {
        "connection" | "content-length" => None,
        "date" | "x-request-id" | "retry-after" => Some(name.to_string()),
        _ => Some(format!("{name}: {value:?}")),
    });
    let mut body = reply.json.clone();
    mask(&mut body);
    (reply.status, headers.collect(), body)
}

/// Sends the requests back to back, cut at random places, and reads their replies.
async fn in_pieces(wire: &mut Wire, requests: &[String], rng: &mut Rng) -> Vec<Reply> {
    let bytes = requests.concat().into_bytes();
    let mut cuts: BTreeSet<usize> = (0..rng.usize(..4)).map(|_| rng.usize(..bytes.len())).collect();
    // The likeliest faults are around the blank line that ends a head.
    cuts.extend([(requests[0].len() + 1 - rng.usize(..6)).min(bytes.len()), bytes.len()]);
    let mut start = 0;
    for cut in cuts {
        assert!(wire.send(&bytes[start..cut]).await);
        tokio::time::sleep(Duration::from_micros(200)).await;
        start = cut;
    }
    let mut replies = Vec::new();
    for _ in requests {
        replies.push(wire.reply().await);
    }
    replies
}

#[tokio::test]
async fn lane_proxy_and_http2_answer_alike_however_the_bytes_are_split() {
    let products = json!([{"id": "phone", "stock": 1000}, {"id": "gone", "stock": 0}]);
    let rules = json!({
        "auth": {"cookie": "session"},
        "cors": {"origins": ["https://shop.example"]},
        "trusted_proxies": ["127.0.0.1/32"],
        "deny": {"ips": ["192.0.2.1"], "users": ["user1"], "user_agents": ["badbot"]},
        "limits": {"ip": {"rate": "1/24h", "burst": 6}},
        "sales": [
            {"id": "launch", "products": products},
            {"id": "later", "opens": time_in(86_400.0), "products": products},
            {"id": "over", "opens": time_in(-200.0), "closes": time_in(-100.0), "products": products},
        ],
    });
    // A gateway for each transport, so that limits and orders follow the same history on all three.
    let (issuer, lane, proxy, secure) = tokio::join!(
        Node::start(config(json!({}))),
        Node::start(config(rules.clone())),
        Node::start(config(rules.clone())),
        Secure::start(rules),
    );
    let mut buyers = Vec::new();
    for buyer in issuer.buyers("user", USERS) {
        let token = buyer.token().await;
        buyers.push((buyer, token));
    }
    let (mut to_lane, mut to_proxy, http2) = (Wire::to(&lane).await, Wire::to(&proxy).await, secure.http2().await);
    let mut codes = BTreeSet::new();
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let calls: Vec<_> = (0..rng.usize(1..5)).map(|_| Call::random(&mut rng, &buyers)).collect();
        let plain: Vec<_> = calls.iter().map(Call::for_lane).collect();
        let odd: Vec<_> = calls.iter().map(|call| call.for_proxy(&mut rng)).collect();
        // A busy ledger may answer 503. All three then get the requests again, so their histories stay alike.
        let [by_lane, by_proxy, by_http2] = eventually("every outcome is known", async || {
            let by_lane = in_pieces(&mut to_lane, &plain, &mut rng).await;
            let by_proxy = in_pieces(&mut to_proxy, &odd, &mut rng).await;
            let mut by_http2 = Vec::new();
            for call in &calls {
                by_http2.push(http2.ask(&format!("{} /drop{}", call.method, call.tail), &call.lines()).await);
            }
            Some([by_lane, by_proxy, by_http2]).filter(|all| all.iter().flatten().all(|reply| reply.status != 503))
        })
        .await;
        for n in 0..calls.len() {
            assert_eq!(essence(&by_lane[n]), essence(&by_proxy[n]), "proxy, seed {seed}: {}", odd[n]);
            assert_eq!(essence(&by_lane[n]), essence(&by_http2[n]), "HTTP/2, seed {seed}: {}", plain[n]);
            codes.insert(by_lane[n].code().to_owned());
        }
    }
    let wanted = "ok ordered bad_request unauthenticated denied bad_token unknown_product not_found not_open closed \
                  limit_reached sold_out rate_limited";
    let missing: Vec<_> = wanted.split(' ').filter(|code| !codes.contains(*code)).collect();
    assert!(missing.is_empty(), "no request led to {missing:?}");
}

#[tokio::test]
async fn requests_for_the_lane_and_the_site_share_a_connection_in_order() {
    let origin = static_site();
    let node = before(&origin, json!({})).await;
    let mut wire = Wire::to(&node).await;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let exchange = |n: u8| match rng.u8(..5) {
            0 => (head(&format!("GET {PHONE}"), &[]), "\"open\"".to_owned()),
            1 => (head(&format!("POST {PHONE}/token"), &[]), "unauthenticated".to_owned()),
            2 => (head(&format!("GET /page{n}"), &[]), format!("origin /page{n}")),
            3 => (head(&format!("POST /form{n}"), &["Content-Length: 5"]) + "GET /", format!("origin /form{n}")),
            _ => (head(&format!("PUT /file{n}"), &["Content-Length: 4"]) + "\r\n\r\n", format!("origin /file{n}")),
        };
        let (requests, expected): (Vec<_>, Vec<_>) = (0..4).map(exchange).unzip();
        for (reply, expected) in in_pieces(&mut wire, &requests, &mut rng).await.iter().zip(expected) {
            assert!(reply.text.contains(&expected), "seed {seed}: {reply:?} lacks {expected}: {requests:?}");
        }
    }
}

#[tokio::test]
async fn head_request_gets_no_body_on_any_transport() {
    let origin = static_site();
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let mut wire = Wire::to(&secure.node).await;
    for target in [PHONE, "/%64rop/sales/launch/products/phone", "/drop/nothing", "/drop/dropgate.js", "/a", "/a"] {
        wire.send(head(&format!("HEAD {target}"), &[])).await;
        let (status, _) = wire.reply_head().await.unwrap();
        wire.ask(head(&format!("GET {PHONE}"), &[])).await.ok();
        let reply = secure.http2().await.ask(&format!("HEAD {target}"), &[]).await;
        assert_eq!((reply.status, reply.text.as_str()), (status, ""), "{target}");
    }
}

#[tokio::test]
async fn large_cached_pages_arrive_whole_and_in_order_on_every_transport() {
    fn page(numbers: usize) -> String {
        (0..numbers).map(|n| format!("{n},")).collect()
    }
    let origin = origin_with(|head| ([HOUR], page(head.uri.query().unwrap().parse().unwrap())));
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let (mut wires, http2) = ([Wire::to(&secure.node).await, secure.http1().await], secure.http2().await);
    // Empty, copied, sent from a memory file, and too large for one.
    for numbers in [0, 100, 5000, 150_000, 400_000] {
        let (line, page) = (format!("GET /?{numbers}"), page(numbers));
        for wire in &mut wires {
            wire.send((head(&line, &[]) + &head(&format!("GET {PHONE}"), &[])).repeat(8)).await;
            for _ in 0..8 {
                assert!(wire.reply().await.ok().text == page, "{line}");
                wire.reply().await.expect(200, "ok");
            }
        }
        let replies = futures_util::future::join_all((0..4).map(|_| http2.ask(&line, &[]))).await;
        assert!(replies.into_iter().all(|reply| reply.ok().text == page), "{line}");
    }
    assert_eq!(origin.seen().len(), 10);
}
