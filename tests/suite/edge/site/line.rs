//! One line for every kind of request that a browser makes, and who is in without it.

use fastrand::Rng;
use futures_util::future::join_all;

use super::*;

fn place(reply: &Reply) -> u64 {
    reply.clone().expect(503, "waiting").json["place"].as_u64().unwrap()
}

/// A script's call, with the pass that it has been given.
async fn call(node: &Node, pass: &mut String) -> Reply {
    let headers = ["Origin: https://app.example", "Content-Length: 2", &format!("X-Drop-Pass: {pass}")];
    let reply = Wire::once(node, head("POST /graphql", &headers) + "{}").await;
    reply.header("x-drop-pass").into_iter().for_each(|new| new.clone_into(pass));
    reply
}

struct Case {
    line: String,
    headers: Vec<String>,
    body: &'static str,
}

impl Case {
    fn random(random: &mut Rng, number: usize, place: &str) -> Case {
        let mut pick = |options: &[&'static str]| *random.choice(options).unwrap();
        let method = pick(&["GET", "GET", "GET", "GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE"]);
        let path =
            pick(&["/", "/cached", "/cached", "/expired", "/checkout/", "/new.css", "/hooks/../", "/cached?a=1"]);
        let browser = pick(&[
            "Sec-Fetch-Dest: document\nSec-Fetch-Site: same-origin\nAccept: text/html",
            "Sec-Fetch-Dest: iframe\nSec-Fetch-Site: same-origin\nAccept: text/html",
            "Sec-Fetch-Dest: empty\nSec-Fetch-Site: same-origin\nAccept: text/html",
            "Sec-Fetch-Dest: empty\nSec-Fetch-Site: same-origin\nAccept: */*\nHX-Request: true",
            "Sec-Fetch-Dest: image\nSec-Fetch-Site: cross-site\nAccept: image/avif",
            "Sec-Fetch-Site: same-origin\nAccept: text/vnd.turbo-stream.html, text/html",
            "Origin: https://app.example\nAccept: application/json",
        ]);
        let body = pick(&["", "", "a=1"]);
        let optional = [
            "If-Match: *".into(),
            "If-None-Match: \"other\"".into(),
            "If-Unmodified-Since: Fri, 01 Jan 2100 00:00:00 GMT".into(),
            "Range: bytes=0-1".into(),
            "Cache-Control: no-cache".into(),
            "Authorization: Bearer made-up-by-a-newcomer".into(),
            "Cookie: sid=made-up-by-a-newcomer".into(),
            format!("Cookie: {place}"),
            format!("X-Drop-Pass: {}", place.replace("dropgate_room=waiting", "admitted")),
        ];
        let mut headers: Vec<_> = browser.lines().map(String::from).chain([format!("X-Case: {number}")]).collect();
        headers.extend(optional.into_iter().filter(|_| random.u8(..6) == 0));
        random.shuffle(&mut headers);
        Case { line: format!("{method} {path}"), headers, body }
    }

    async fn send(&self, secure: &Secure, http2: &Http2, transport: usize) -> (u16, http::HeaderMap) {
        let (length, mut headers) = (format!("Content-Length: {}", self.body.len()), Vec::<&str>::new());
        headers.extend(self.headers.iter().map(String::as_str));
        if transport == 0 {
            let (reply, mut stream) = http2.open(&self.line, &headers, self.body.is_empty()).await;
            let _ = stream.send_data(self.body.into(), true);
            let reply = Http2::reply(reply).await;
            return (reply.status, reply.headers);
        }
        // The lane leaves a request with these to Pingora.
        let (framing, body) = match (transport, self.body) {
            (1, body) => (&*length, body),
            (_, "") => ("Connection: keep-alive, TE", ""),
            _ => ("Transfer-Encoding: chunked", "3\r\na=1\r\n0\r\n\r\n"),
        };
        headers.push(framing);
        let mut wire = Wire::to(&secure.node).await;
        wire.send(head(&self.line, &headers) + body).await;
        wire.reply_head().await.unwrap()
    }
}

#[tokio::test]
async fn no_request_of_a_browser_reaches_the_origin_or_gets_a_pass_ahead_of_its_place() {
    let origin = shop();
    let routes = json!([{"path": "/checkout/", "orders": SALE}, {"path": "/hooks/", "room": "off"}]);
    let secure = Secure::start(merged(admitting("1/h", &origin), json!({"site": {"routes": routes}}))).await;
    for path in ["GET /cached", "GET /expired"] {
        Wire::once(&secure.node, head(path, &[])).await.ok();
    }
    let (place, http2) = (fill(&secure.node).await.1.cookie.unwrap(), secure.http2().await);
    let (mut random, mut statuses) = (Rng::with_seed(1), std::collections::BTreeSet::new());
    for number in 0..400 {
        let case = Case::random(&mut random, number, &place);
        for transport in 0..3 {
            let (status, headers) = case.send(&secure, &http2, transport).await;
            let shown =
                format!("{} {:?} {:?} by {transport}: {status} {headers:?}", case.line, case.headers, case.body);
            assert!(!headers.values().any(|value| value.to_str().unwrap().contains("admitted.")), "{shown}");
            // Only a fetch for the cache may go, as it serves everyone.
            let fills_cache = |seen: &Seen| ["/cached", "/expired"].contains(&&*seen.target) && case.body.is_empty();
            let is_own = |seen: &&Seen| header(&seen.headers, "x-case") == number.to_string();
            let is_read = case.line.starts_with("GET") || case.line.starts_with("HEAD");
            let may_go = |seen| is_read && fills_cache(seen) && !header(&seen.headers, "if-match").contains('*');
            assert!(origin.seen().iter().filter(is_own).all(may_go), "{shown}");
            statuses.insert(status);
        }
    }
    assert!(statuses.contains(&200) && statuses.contains(&503), "{statuses:?}");
    assert!(origin.hits("/cached") < 10, "{} fetches of a cached page", origin.hits("/cached"));
}

#[tokio::test]
async fn calls_of_a_headless_shop_wait_in_order_and_get_in_with_the_header() {
    let origin = shop();
    let mut node = Node::start(config(admitting("1/min", &origin))).await;
    let mut passes = vec![String::new(); 20];
    call(&node, &mut passes[0]).await.ok();
    for (number, pass) in passes.iter_mut().enumerate().skip(1) {
        let reply = call(&node, pass).await;
        assert_eq!((place(&reply), reply.header("retry-after").is_some()), (number as u64, true));
    }
    call(&node, &mut passes[0]).await.ok();
    assert_eq!(origin.hits("/graphql"), 2);
    assert!(origin.seen().iter().all(|seen| !seen.headers.contains_key("x-drop-pass")));

    node.patch(json!({"site": {"room": {"admit": "50/s"}}}));
    node.reload().await.ok();
    eventually("the last is let in", async || call(&node, &mut passes[19]).await.status == 200).await;
    assert!(passes[19].starts_with("admitted."));
}

#[tokio::test]
async fn preflight_from_a_listed_site_does_not_wait() {
    let origin = shop();
    let node =
        before(&origin, merged(admitting("1/h", &origin), json!({"cors": {"origins": ["https://app.example"]}}))).await;
    let asks =
        ["Origin: https://app.example", "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: a"];
    let reply = Wire::once(&node, head("OPTIONS /graphql", &asks)).await.ok();
    assert_eq!((reply.header("access-control-allow-headers"), origin.seen().len()), (Some("a"), 0));
    fill(&node).await;
    let reply = call(&node, &mut String::new()).await;
    assert_eq!((place(&reply), reply.header("access-control-allow-origin")), (2, Some("https://app.example")));
    assert!(reply.header("access-control-expose-headers").unwrap().contains("X-Drop-Pass"));
}

#[tokio::test]
async fn place_only_falls_after_a_burst_of_arrivals() {
    let origin = shop();
    let node = Node::start(config(admitting("10/s", &origin))).await;
    let wait = async |_| {
        let (mut pass, mut places) = (String::new(), Vec::new());
        loop {
            match call(&node, &mut pass).await {
                Reply { status: 200, .. } => return places,
                reply => places.push(place(&reply)),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let told = join_all((0..59).map(wait)).await;
    assert!(told.iter().all(|places| places.is_sorted_by(|a, b| a >= b)), "{told:?}");
    assert!(told.iter().any(|places| places.first() > Some(&20)), "{told:?}");
}

#[tokio::test]
async fn line_goes_on_after_a_restart_an_upgrade_and_a_kill() {
    for store in [Store::ledger(), Store::redis()] {
        let origin = shop();
        let mut node = Node::start(store.config(admitting("6/h", &origin))).await;
        let mut passes = vec![String::new(); 60];
        for pass in &mut passes {
            call(&node, pass).await;
        }
        for step in ["restart", "kill", "upgrade"] {
            match step {
                "restart" => assert!(node.stop().await.success()),
                "kill" => node.kill(),
                _ => _ = node.cli(&["upgrade"]).await.ok(),
            }
            if step != "upgrade" {
                node.restart().await;
            }
            assert_eq!(place(&call(&node, &mut passes[59]).await), 59, "after the {step}");
            assert_eq!(place(&call(&node, &mut passes[30]).await), 30, "after the {step}");
            call(&node, &mut passes[0]).await.ok();
        }
        assert_eq!(place(&call(&node, &mut String::new()).await), 60);
    }
}

#[tokio::test]
async fn pass_holds_for_a_site_with_and_without_www() {
    let origin = shop();
    let node = Node::start(config(admitting("1/h", &origin))).await;
    for (host, scope) in [("shop.example", 1), ("www.shop.example:8080", 1), ("127.0.0.1", 0), ("localhost", 0)] {
        let reply = Wire::once(&node, head("GET /", &[PAGE_VIEW]).replace("shop.test", host)).await;
        let cookie = reply.header("set-cookie").unwrap();
        assert_eq!([cookie.matches("Domain=").count(), cookie.matches("; Domain=shop.example;").count()], [scope; 2]);
    }
}

#[tokio::test]
async fn customer_who_was_shopping_before_the_crowd_is_in() {
    let origin = origin_with(|_| [("set-cookie", "basket=0123456789abcdef0123; Path=/")]);
    let mut node = before(&origin, json!({"threads": 2})).await;
    let mut customer = Visitor::default();
    customer.view(&node, "/basket").await.ok();
    node.patch(admitting("1/h", &origin));
    node.reload().await.ok();
    fill(&node).await;
    assert!(customer.view(&node, "/pay").await.ok().header("x-drop-pass").is_some());
    assert!(is_waiting(&Visitor { cookie: Some("basket=never-seen-by-the-origin".into()) }.view(&node, "/pay").await));
}

#[tokio::test]
async fn holder_is_someone_with_an_unpaid_order_or_who_has_just_paid() {
    for (store, has_cookie) in [(Store::ledger(), true), (Store::redis(), true), (Store::ledger(), false)] {
        let origin = shop();
        let auth = json!({"auth": {"cookie": has_cookie.then_some("session")}});
        let node = Node::start(store.config(merged(admitting("1/h", &origin), auth))).await;
        fill(&node).await;
        let mut buyers = Vec::new();
        for user in ["unpaid", "paid", "cancelled", "banned"] {
            let reply = node.buyer(user).purchase().await.expect(202, "ordered");
            let mut visitor = Visitor { cookie: Some(format!("session={}", jwt(json!({"sub": user})))) };
            (!has_cookie).then(|| visitor.keep_cookie(&reply));
            node.buyer(user).await_status(&reply.string("order"), "held").await;
            buyers.push((visitor, reply.string("order")));
        }
        node.settle(&buyers[1].1, "pay").await.ok();
        node.settle(&buyers[2].1, "cancel").await.ok();
        node.admin_post("/users/banned/ban").await.ok();
        eventually_eq("who waits", vec![false, false, true, true], async || {
            join_all(buyers.iter().map(async |(buyer, _)| is_waiting(&buyer.clone().view(&node, "/receipt").await)))
                .await
        })
        .await;
    }
}
