//! The order of the checks, the catalogue, the window and the sold-out short cut.

use futures_util::future::join_all;

use super::proxied;
use crate::harness::*;

#[tokio::test]
async fn first_failing_check_answers() {
    let strict = json!({"eligibility": {"verified": "verified"}, "drop": 1});
    let later = json!({"id": "later", "opens": time_in(3600.0)});
    let node = Node::start(proxied(json!({
        "deny": {"ips": ["192.0.2.1"]},
        "limits": {"ip": "1/h", "user": "1/h"},
        "sales": [merged(sale(10), strict), merged(sale(10), later)],
    })))
    .await;
    let verified = |user| node.buyer(user).claims(json!({"verified": true}));
    let (ann, bob, nobody) = (verified("ann"), verified("bob"), node.buyer("").login("none"));
    let token = bob.token().await;
    ann.address("192.0.2.2").buy_once("none").await.expect(403, "bad_token");

    // Each request also fails every check below its own.
    for (buyer, token, status, code, check) in [
        (nobody.sale("later").product("none").address("192.0.2.1"), "none", 403, "denied", "deny"),
        (nobody.sale("later").product("none").address("192.0.2.2"), "none", 404, "unknown_product", "product"),
        (nobody.sale("later").address("192.0.2.2"), "none", 409, "not_open", "window"),
        (nobody.address("192.0.2.2"), "none", 429, "rate_limited", "ip_limit"),
        (nobody.address("192.0.2.3"), "none", 401, "unauthenticated", "login"),
        (node.buyer("ann").address("192.0.2.4"), "none", 403, "not_eligible", "eligibility"),
        (ann.address("192.0.2.5"), "none", 429, "rate_limited", "user_limit"),
        (verified("cyd").address("192.0.2.6"), "none", 403, "bad_token", "token"),
        (bob.address("192.0.2.7"), &token, 429, "try_again", "drop"),
    ] {
        let before = node.refused_by(check).await;
        buyer.buy_once(token).await.expect(status, code);
        assert_eq!(node.refused_by(check).await, before + 1, "{check}");
    }
}

#[tokio::test]
async fn only_products_of_the_catalogue_are_known() {
    let ids = ["phone", "00123", "Größe 42/½", "50%", "a+b?c"];
    let products = ids.map(|id| json!({"id": id, "stock": 1}));
    let node = Node::start(config(json!({"sales": [{"id": SALE, "products": products}]}))).await;
    let ann = node.buyer("ann");
    for id in ids {
        ann.product(id).hold().await;
    }
    for id in (0..200).map(|n| n.to_string()).chain(["Phone".into(), "phone ".into(), "x".repeat(300)]) {
        ann.product(&id).ask_token().await.expect(404, "unknown_product");
    }
    assert_eq!(ann.sale("none").ask_token().await.status, 404);
    send(ann.request(reqwest::Method::POST, "/refund")).await.expect(404, "not_found");
}

async fn tokens_are_given_only_while_the_sale_is_open(store: Store) {
    let window = |opens, closes| json!({"sales": [merged(sale(10), json!({"opens": time_in(opens), "closes": time_in(closes)}))]});
    let mut node = Node::start(store.config(window(3600.0, 7200.0))).await;
    let [ann, bob] = ["ann", "bob"].map(|user| node.buyer(user));
    assert_eq!(ann.state().await["state"], "upcoming");
    ann.ask_token().await.expect(409, "not_open");

    node.patch(window(0.5, 7200.0));
    node.reload().await.ok();
    eventually_eq("the state", json!("open"), async || ann.state().await["state"].clone()).await;
    let (spent, second, unspent) = (ann.token().await, ann.token().await, bob.token().await);
    let order = ann.buy(&spent).await.string("order");

    node.admin_post("/sales/launch/pause").await.ok();
    bob.buy(&unspent).await.expect(409, "paused");
    eventually_eq("the order", json!(order), async || ann.buy(&spent).await["order"].clone()).await;

    node.patch(window(-60.0, -1.0));
    node.reload().await.ok();
    assert_eq!(ann.state().await["state"], "closed");
    bob.ask_token().await.expect(409, "closed");
    bob.buy(&unspent).await.expect(409, "closed");
    assert_eq!(ann.buy(&spent).await.string("order"), order, "a lost reply can be asked for again after closing");
    ann.buy(&second).await.expect(409, "closed");
}
on_both_stores!(tokens_are_given_only_while_the_sale_is_open);

async fn sold_out_is_answered_from_memory_except_to_holders(store: Store) {
    let node = Node::start(store.config(json!({"sales": [sale(1)]}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let order = ann.buy(&token).await.string("order");
    eventually_eq("the state", json!("sold_out"), async || ann.state().await["state"].clone()).await;

    // A gateway that has not heard from the store for half a second asks it, as it may on a busy machine.
    eventually("a whole crowd is answered from memory", async || {
        let before = node.refused_by("sold_out").await;
        let replies = crowd(&node.buyers("late", 100)).await;
        assert!(replies.iter().all(|reply| reply.code() == "sold_out" && reply["may_return"] == true), "{replies:?}");
        node.refused_by("sold_out").await == before + 100
    })
    .await;
    assert_eq!(ann.buy(&token).await.string("order"), order);
}
on_both_stores!(sold_out_is_answered_from_memory_except_to_holders);

#[tokio::test]
async fn requests_waiting_for_the_store_are_bounded() {
    let store = Store::redis();
    let node = Node::start(store.config(json!({"bounds": {"in_flight": 2}, "sales": [sale(100)]}))).await;
    node.buyer("ann").hold().await;
    let buyers = node.buyers("user", 30);
    let tokens = join_all(buyers.iter().map(Buyer::token)).await;

    store.redis.as_ref().unwrap().signal(Signal::STOP);
    let replies = join_all(buyers.iter().zip(&tokens).map(|(buyer, token)| buyer.buy_once(token))).await;
    store.redis.as_ref().unwrap().signal(Signal::CONT);
    assert_eq!(count(&replies, "unavailable"), 30);
    assert!(node.refused_by("in_flight").await > 0);
    for (buyer, token) in buyers.iter().zip(&tokens) {
        buyer.buy(token).await.expect(202, "ordered");
    }
}
