//! The waiting room. A fixed `admit` opens it at once, whatever the machine's speed.

use std::cell::RefCell;

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn without_a_crowd_there_is_no_room_and_no_cookie() {
    let origin = shop();
    let node = before(&origin, json!({"auth": {"cookie": "session"}})).await;
    for path in ["/", "/cached", "/cached"] {
        assert_eq!(Visitor::default().view(&node, path).await.ok().header("set-cookie"), None);
    }
    assert_eq!(node.buyer("ann").purchase().await.expect(202, "ordered").header("set-cookie"), None);
}

#[tokio::test]
async fn waiting_page_is_small_shows_the_place_and_is_neither_cached_nor_indexed() {
    let origin = shop();
    let mut node = Node::start(config(admitting("1/h", &origin))).await;
    let (_, mut waiting) = fill(&node).await;
    let reply = waiting.view(&node, "/").await;
    assert!(reply.text.contains("<html lang=\"en\">") && reply.text.contains("id=\"place\">1<"), "{}", reply.text);
    assert!(reply.text.len() < 1600 && reply.header("set-cookie").is_none());
    assert_eq!((reply.header("cache-control"), reply.header("x-robots-tag")), (Some("no-store"), Some("noindex")));
    let in_chinese = Wire::once(&node, head("GET /", &[PAGE_VIEW, "Accept-Language: zh-CN,zh"])).await;
    assert!(in_chinese.text.contains("lang=\"zh-Hans\"") && in_chinese.text.contains("分钟"));

    node.write("wait.html", "<p>Number {{place}}, {{minutes}} min</p>");
    node.patch(json!({"site": {"room": {"page": "wait.html"}}}));
    node.reload().await.ok();
    let own = waiting.view(&node, "/").await;
    assert!(is_waiting(&own) && own.text.starts_with("<p>Number ") && !own.text.contains("{{"), "{own:?}");
}

#[tokio::test]
async fn cached_pages_callbacks_and_holders_do_not_wait() {
    let origin = shop();
    let mut patch = admitting("1/h", &origin);
    patch["site"]["routes"] = json!([{"path": "/hooks/", "room": "off"}]);
    let node = Node::start(config(merged(patch, json!({"auth": {"cookie": "session"}})))).await;
    Wire::once(&node, head("GET /cached", &[])).await.ok();
    let (mut let_in, mut waiting) = fill(&node).await;
    assert_eq!(let_in.view(&node, "/checkout").await.text, "page []", "the origin is not shown our cookie");
    assert_eq!(waiting.view(&node, "/cached?gclid=1").await.ok().header("set-cookie"), None);
    assert_eq!(waiting.view(&node, "/hooks/return").await.ok().header("set-cookie"), None);
    waiting.view(&node, PHONE).await.expect(200, "ok");
    for line in ["POST /paid", "GET /api/stock"] {
        Wire::once(&node, head(line, &["Accept: */*"])).await.ok();
    }
    let from_bank = Wire::once(&node, head("POST /paid", &[PAGE_VIEW, "Origin: https://bank.example"])).await.ok();
    assert_eq!(from_bank.header("set-cookie"), None);
    assert!(is_waiting(&waiting.view(&node, "/hooks/../account").await));

    let signed_in = |user| Visitor { cookie: Some(format!("session={}", jwt(json!({"sub": user})))) };
    node.buyer("ann").hold().await;
    signed_in("ann").view(&node, "/checkout").await.ok();
    assert!(is_waiting(&signed_in("bob").view(&node, "/checkout").await));
}

#[tokio::test]
async fn holder_with_a_bearer_login_gets_a_pass_before_the_crowd_comes() {
    let origin = shop();
    let mut node = before(&origin, json!({})).await;
    let mut holder = Visitor::default();
    holder.keep_cookie(&node.buyer("ann").purchase().await.expect(202, "ordered"));
    node.patch(admitting("1/h", &origin));
    node.patch(json!({"threads": 1}));
    node.reload().await.ok();
    fill(&node).await;
    holder.view(&node, "/checkout").await.ok();
}

#[tokio::test]
async fn forged_cookie_is_ignored_and_an_address_gets_only_so_many_places() {
    let origin = shop();
    let node = Node::start(config(merged(admitting("1/h", &origin), json!({"limits": {"ip": "5/h"}})))).await;
    let (let_in, waiting) = fill(&node).await;
    let (pass, place) = (let_in.cookie.unwrap(), waiting.cookie.unwrap());
    for forged in [place.replace("waiting", "admitted"), pass.replace("admitted", "holder"), "dropgate_room=x".into()] {
        assert!(is_waiting(&Visitor { cookie: Some(forged) }.view(&node, "/").await));
    }
    let again = async || Wire::once(&node, head("GET /", &[PAGE_VIEW])).await;
    assert!(again().await.header("set-cookie").is_some());
    let sixth = again().await;
    assert!(is_waiting(&sixth) && sixth.header("set-cookie").is_none());
    assert!(Wire::from("127.0.0.2", &node).await.ask(head("GET /", &[PAGE_VIEW])).await.header("set-cookie").is_some());
}

#[tokio::test]
async fn visitor_stays_in_while_active_even_on_cached_pages_and_then_waits_again() {
    let origin = shop();
    let mut patch = admitting("1/h", &origin);
    patch["site"]["room"]["session"] = "4s".into();
    let node = Node::start(config(patch)).await;
    Wire::once(&node, head("GET /cached", &[])).await.ok();
    let (mut active, _) = fill(&node).await;
    let mut idle = active.clone();
    eventually("the idle visitor's pass expires", async || {
        let reply = active.view(&node, "/cached").await.ok();
        assert!(reply.header("set-cookie").is_none() || reply.header("cache-control") == Some("private, no-cache"));
        is_waiting(&idle.clone().view(&node, "/").await)
    })
    .await;
    active.view(&node, "/").await.ok();
    assert!(is_waiting(&idle.view(&node, "/").await));
}

#[tokio::test]
async fn gateways_let_visitors_in_by_order_of_arrival_with_no_write_for_each() {
    let (origin, store) = (shop(), Store::redis());
    let rules = store.config(admitting("10/s", &origin));
    let _worker = Node::start_as("worker", rules.clone()).await;
    let nodes = join_all((0..3).map(|_| Node::start_as("gateway", rules.clone()))).await;
    // Three groups come some seconds apart, each to one gateway, and go on at another. The first group leaves.
    let mut groups = Vec::new();
    for node in &nodes {
        let mut group = vec![Visitor::default(); 50];
        let replies = join_all(group.iter_mut().map(|visitor| visitor.view(node, "/"))).await;
        let mut replies = replies.iter();
        group.retain(|_| is_waiting(replies.next().unwrap()));
        assert!(group.len() >= 35, "{} wait", group.len());
        groups.push(group);
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let entered = RefCell::new(Vec::new());
    let waits = groups.iter_mut().enumerate().skip(1).flat_map(|(number, group)| {
        let (node, entered) = (&nodes[(number + 1) % 3], &entered);
        group.iter_mut().map(move |visitor| async move {
            visitor.wait_for(node, "/").await.ok();
            entered.borrow_mut().push(number);
        })
    });
    join_all(waits).await;
    let entered = entered.into_inner();
    assert!(entered[..15].iter().all(|group| *group == 1) && entered.ends_with(&[2; 15]), "{entered:?}");
    let keys: Vec<String> = store.redis.as_ref().unwrap().query(&["KEYS", "*line*"]);
    assert_eq!(keys.len(), 1);
    eventually_eq("those waiting", 0.0, async || nodes[0].metric("room_waiting", &[]).await).await;
}

#[tokio::test]
async fn redis_gets_far_fewer_commands_than_there_are_waiting_visitors() {
    let (origin, store) = (shop(), Store::redis());
    let node = Node::start(store.config(merged(admitting("1/h", &origin), json!({"limits": {"ip": "off"}})))).await;
    fill(&node).await;
    let redis = store.redis.as_ref().unwrap();
    let (before, started, mut wire) = (redis.commands_processed(), std::time::Instant::now(), Wire::to(&node).await);
    for _ in 0..5000 {
        let reply = wire.ask(head("GET /", &[PAGE_VIEW])).await;
        assert!(is_waiting(&reply) && reply.header("set-cookie").is_some());
    }
    // An idle process may send 200 a second.
    let extra = redis.commands_processed() - before - 200.0 * started.elapsed().as_secs_f64();
    assert!(extra < 500.0, "{extra} commands");
}

#[tokio::test]
async fn room_goes_on_without_redis() {
    let (origin, mut store) = (shop(), Store::redis());
    let node = Node::start(store.config(admitting("1/s", &origin))).await;
    store.redis = None;
    let mut visitors = vec![Visitor::default(); 4];
    assert!(join_all(visitors.iter_mut().map(|visitor| visitor.view(&node, "/"))).await.iter().any(is_waiting));
    for reply in join_all(visitors.iter_mut().map(|visitor| visitor.wait_for(&node, "/"))).await {
        reply.ok();
    }
}
