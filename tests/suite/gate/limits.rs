//! The limits per address, per user and overall, and the flood ban.

use futures_util::future::join_all;

use super::{proxied, retry_after};
use crate::harness::*;

async fn statuses(buyers: impl IntoIterator<Item = Buyer>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for buyer in buyers {
        statuses.push(buyer.ask_token().await.status);
    }
    statuses
}

#[tokio::test]
async fn exactly_the_burst_of_simultaneous_requests_passes() {
    for (limit, check) in [("user", "user_limit"), ("ip", "ip_limit")] {
        let limits = json!({limit: {"rate": "1/h", "burst": 10}});
        let node = Node::start(config(json!({"threads": 2, "limits": limits}))).await;
        let ann = node.buyer("ann");
        let replies = join_all((0..200).map(|_| ann.ask_token())).await;
        assert_eq!((count(&replies, "ok"), count(&replies, "rate_limited")), (10, 190), "{limit}");
        assert_eq!(node.refused_by(check).await, 190);
    }
}

#[tokio::test]
async fn refusal_says_how_long_to_wait_and_clicking_does_not_lengthen_it() {
    let node = Node::start(config(json!({"limits": {"user": "1/10min"}}))).await;
    let ann = node.buyer("ann");
    ann.ask_token().await.ok();
    for _ in 0..20 {
        let reply = ann.ask_token().await.expect(429, "rate_limited");
        let wait: u32 = reply.header("Retry-After").unwrap().parse().unwrap();
        assert!((500..=600).contains(&wait), "{wait}");
    }
}

#[tokio::test]
async fn limit_refills() {
    let node = Node::start(config(json!({"limits": {"user": "1/s"}}))).await;
    let ann = node.buyer("ann");
    eventually_eq("the status", 429, async || ann.ask_token().await.status).await;
    eventually_eq("the status", 200, async || ann.ask_token().await.status).await;
}

#[tokio::test]
async fn tokens_purchases_and_order_lists_are_counted_apart() {
    let node = Node::start(config(json!({"limits": {"user": "1/h", "ip": "1/h"}}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    ann.ask_token().await.expect(429, "rate_limited");
    assert_ne!(ann.buy_once(&token).await.status, 429);
    ann.buy_once(&token).await.expect(429, "rate_limited");
    send(ann.request(reqwest::Method::GET, "/orders")).await.ok();
    for _ in 0..30 {
        ann.state().await.ok();
    }
}

#[tokio::test]
async fn order_lists_have_a_limit_of_their_own() {
    let node = Node::start(config(json!({"limits": {"user": "1/h"}}))).await;
    let ann = node.buyer("ann");
    let replies = join_all((0..200).map(|_| send(ann.request(reqwest::Method::GET, "/orders")))).await;
    assert!(count(&replies, "ok") >= 20 && count(&replies, "rate_limited") > 0);
    ann.ask_token().await.ok();
}

#[tokio::test]
async fn nobody_spends_another_users_limit() {
    let node = Node::start(config(json!({"limits": {"user": "1/h"}}))).await;
    let ann = node.buyer("ann");
    let unsigned = ann.login(&format!("{}.YWJj", ann.jwt.rsplit_once('.').unwrap().0));
    assert_eq!(
        statuses([unsigned.clone(), unsigned, node.buyer("bob"), node.buyer("bob"), ann]).await,
        [401, 401, 200, 429, 200]
    );
}

#[tokio::test]
async fn used_up_limits_and_stock_survive_sighup() {
    let limits = json!({"user": "1/h", "ip": "1/h"});
    let mut node = Node::start(proxied(json!({"limits": limits, "allow": {"users": "cyd"}}))).await;
    node.buyer("cyd").hold().await;
    let ann = node.buyer("ann").address("192.0.2.1");
    ann.ask_token().await.ok();

    node.patch(json!({"token_ttl": "9m"}));
    node.signal(Signal::HUP);
    eventually_eq("reloads", 1.0, async || node.metric("reloads_total", &[("result", "ok")]).await).await;
    let others = [node.buyer("ann").address("192.0.2.2"), node.buyer("bob").address("192.0.2.1")];
    assert_eq!(statuses(others).await, [429, 429]);
    assert_eq!((node.refused_by("user_limit").await, node.refused_by("ip_limit").await), (1, 1));
    eventually_eq("left", json!(9), async || ann.state().await["left"].clone()).await;
}

#[tokio::test]
async fn loosened_limit_applies_at_once_to_those_who_had_used_up_the_old_one() {
    let mut node = Node::start(config(json!({"limits": {"user": "1/h"}}))).await;
    let ann = node.buyer("ann");
    assert_eq!(statuses([ann.clone(), ann.clone()]).await, [200, 429]);
    node.patch(json!({"limits": {"user": "5/s"}}));
    node.admin_post("/reload?force=true").await.ok();
    eventually_eq("the status", 200, async || ann.ask_token().await.status).await;
}

#[tokio::test]
async fn ipv6_prefix_decides_who_shares_a_limit() {
    let node = Node::start(proxied(json!({"ipv6_prefix": 48, "limits": {"ip": "1/h"}}))).await;
    let addresses =
        ["2001:db8::1", "2001:db8:0:1::1", "2001:db8:1::1", "192.0.2.1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"];
    let buyers = addresses.map(|address| node.buyer("ann").address(address));
    assert_eq!(statuses(buyers).await, [200, 429, 200, 200, 429, 200]);
}

async fn global_limit_bounds_what_reaches_the_store(store: Store) {
    let node = Node::start(store.config(json!({"limits": {"global": {"rate": "1/h", "burst": 4}}}))).await;
    let mut replies = Vec::new();
    for buyer in node.buyers("user", 20) {
        // A purchase that is refused earlier spends none of it.
        buyer.buy_once("none").await.expect(403, "bad_token");
        replies.push(buyer.buy_once(&buyer.token().await).await);
    }
    assert_eq!(count(&replies, "try_again"), 16);
    assert!(replies[4..].iter().all(|reply| reply.status == 429 && reply.header("Retry-After").is_some()));
    assert_eq!(node.refused_by("global_limit").await, 16);
}
on_both_stores!(global_limit_bounds_what_reaches_the_store);

#[tokio::test]
async fn flooding_address_is_banned_for_a_while_and_alone() {
    let mut node = Node::start(proxied(json!({"limits": {"flood": "20/s", "ban": "3s"}}))).await;
    let (flooder, neighbour) = (node.buyer("ann").address("192.0.2.1"), node.buyer("bob").address("192.0.2.2"));
    let flood = async || {
        eventually("the flooder is banned", async || {
            join_all((0..60).map(|_| flooder.state())).await.into_iter().find(|reply| reply.status != 200)
        })
        .await
    };
    assert!(flood().await.expect(429, "rate_limited").header("Retry-After").is_some());
    neighbour.ask_token().await.ok();
    eventually_eq("the flooder's status", 200, async || flooder.state().await.status).await;

    node.patch(json!({"limits": {"ban": "1h"}}));
    node.reload().await.ok();
    flood().await;
    // A new ban would start from the full hour.
    let is_the_old_ban = async || retry_after(&flooder.ask_token().await.expect(429, "rate_limited")) < 3598;
    eventually("the ban has outlasted the flood", async || is_the_old_ban().await).await;
    node.reload().await.ok();
    assert!(is_the_old_ban().await);
    assert!(node.refused_by("flood").await >= 3);
}

#[tokio::test]
async fn retry_after_a_503_goes_to_the_store() {
    assert_retry_goes_to_the_store(false).await;
}

#[tokio::test]
async fn retry_after_a_503_goes_to_the_store_at_another_gateway_too() {
    assert_retry_goes_to_the_store(true).await;
}

async fn assert_retry_goes_to_the_store(elsewhere: bool) {
    let store = Store::redis();
    let rules = store.config(json!({"limits": {"user": "1/h", "ip": "2/h"}, "bounds": {"backlog": 1}}));
    let mut worker = Node::start_as("worker", rules.clone()).await;
    // With two gateways, the limits are also kept in Redis.
    let (gateway, other) = (Node::start_as("gateway", rules.clone()).await, Node::start_as("gateway", rules).await);
    let (ann, bob) = (gateway.buyer("ann"), gateway.buyer("bob"));
    eventually_eq("left", json!(10), async || ann.state().await["left"].clone()).await;
    worker.kill();
    let (first, token) = (ann.token().await, bob.token().await);
    ann.buy_once(&first).await.expect(202, "ordered");

    let mut reply = bob.buy_once(&token).await.expect(503, "unavailable");
    worker.restart().await;
    let bob = if elsewhere { bob.at(&other) } else { bob };
    while reply.status == 503 {
        tokio::time::sleep(std::time::Duration::from_secs(retry_after(&reply))).await;
        reply = bob.buy_once(&token).await;
    }
    reply.expect(202, "ordered");
    assert!(retry_after(&bob.buy_once(&token).await.expect(429, "rate_limited")) > 1000);
}

#[tokio::test]
async fn try_again_never_asks_for_a_retry_that_the_users_limit_would_refuse() {
    let sales = [merged(sale(10), json!({"drop": 1})), merged(sale(10), json!({"id": "open"}))];
    let node = Node::start(config(json!({"limits": {"user": "1/h", "global": "1/10min"}, "sales": sales}))).await;
    node.buyer("ann").sale("open").purchase().await.expect(202, "ordered");
    for buyer in [node.buyer("bob"), node.buyer("cyd").sale("open")] {
        assert_eq!(retry_after(&buyer.purchase().await.expect(429, "try_again")), 3600);
    }
}

#[tokio::test]
async fn one_holder_has_only_a_few_event_streams() {
    let node = Node::start(config(json!({"bounds": {"event_streams": 6}}))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob"));
    let listen = async |buyer: &Buyer| buyer.request(reqwest::Method::GET, "/events").send().await.unwrap();
    tokio::join!(ann.hold(), bob.hold());
    let mut streams = Vec::new();
    for _ in 0..6 {
        streams.push(listen(&ann).await);
    }
    let statuses: Vec<_> = streams.iter().map(|stream| stream.status().as_u16()).collect();
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);
    assert_eq!(listen(&bob).await.status(), 200);
    streams.remove(0);
    eventually("a closed stream makes room", async || listen(&ann).await.status() == 200).await;
}
