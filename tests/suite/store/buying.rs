//! Buying, with and without Redis.

use futures_util::future::join_all;

use super::shop::*;
use crate::harness::*;

on_both_stores!(
    twenty_thousand_users_buy_exactly_a_thousand_units,
    fifty_tokens_of_one_user_buy_one_unit,
    one_token_sent_fifty_times_at_once_is_one_order,
    a_quantity_that_is_no_small_whole_number_is_refused,
    quantities_count_against_the_stock_and_the_user_limit,
    a_sale_wide_limit_spans_its_products,
    the_sales_limit_and_its_list_give_the_orders_oldest_first,
    an_order_keeps_its_price_everywhere_when_the_products_changes,
    a_product_without_a_limit_has_its_sales,
    a_winner_is_never_told_sold_out_even_after_a_restart,
    a_purchase_whose_reply_was_lost_is_found_by_its_token,
    a_restart_does_not_reseed_the_stock,
    acknowledged_orders_survive_kill_9_and_the_rest_sells,
    products_and_sales_keep_their_own_stock,
);

async fn twenty_thousand_users_buy_exactly_a_thousand_units(store: Store) {
    let node = Node::start(store.config(selling(1000, json!({})))).await;
    let replies = crowd(&node.buyers("user", 20_000)).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "sold_out")), (1000, 19_000));
    assert_eq!(distinct(&node.await_winners(1000).await, "order"), acknowledged(&replies));
    node.await_units(units(0, 1000, 0)).await;
}

async fn fifty_tokens_of_one_user_buy_one_unit(store: Store) {
    let node = Node::start(store.config(selling(5, json!({})))).await;
    let ann = node.buyer("ann");
    let tokens = join_all((0..50).map(|_| ann.token())).await;
    let replies = join_all(tokens.iter().map(|token| ann.buy(token))).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "limit_reached")), (1, 49));
    let order = acknowledged(&replies).into_iter().next().unwrap();
    for refusal in replies.iter().filter(|reply| reply.status == 409) {
        assert_eq!(refusal["orders"][0]["order"], order, "{}", refusal.text);
    }
    node.await_units(units(4, 1, 0)).await;
    node.await_left(4).await;
}

async fn one_token_sent_fifty_times_at_once_is_one_order(store: Store) {
    let node = Node::start(store.config(selling_product(json!({"stock": 5, "per_user": 5})))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let replies = join_all((0..50).map(|_| ann.buy(&token))).await;
    assert_eq!((count(&replies, "ordered"), acknowledged(&replies).len()), (50, 1));
    assert_eq!(ann.buy_quantity(&token, 3).await.expect(202, "ordered")["quantity"], 1);
    node.await_units(units(4, 1, 0)).await;
}

async fn a_quantity_that_is_no_small_whole_number_is_refused(store: Store) {
    let node = Node::start(store.config(json!({}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    for quantity in ["0", "-100", "1.5", "9223372036854775808", "4294967297", "1e0", "", "two"] {
        ann.buy_quantity(&token, quantity).await.expect(400, "bad_request");
    }
    node.await_units(units(10, 0, 0)).await;
    ann.buy_quantity(&token, 1).await.expect(202, "ordered");
}

async fn quantities_count_against_the_stock_and_the_user_limit(store: Store) {
    let node = Node::start(store.config(selling_product(json!({"stock": 5, "per_user": 3})))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob"));
    let buy = async |buyer: &Buyer, quantity| buyer.buy_quantity(&buyer.token().await, quantity).await;
    buy(&ann, 4).await.expect(409, "limit_reached");
    assert_eq!(buy(&ann, 2).await.expect(202, "ordered")["quantity"], 2);
    buy(&ann, 2).await.expect(409, "limit_reached");
    buy(&ann, 1).await.expect(202, "ordered");
    assert_eq!(buy(&bob, 3).await.expect(409, "sold_out")["left"], 2);
    buy(&bob, 2).await.expect(202, "ordered");
    node.await_units(units(0, 5, 0)).await;
    let quantities: Vec<_> = ann.orders().await.iter().map(|order| order["quantity"].clone()).collect();
    assert_eq!(quantities, [2, 1]);
}

async fn a_sale_wide_limit_spans_its_products(store: Store) {
    let products: Vec<_> = (0..20).map(|n| json!({"id": format!("p{n}"), "stock": 1})).collect();
    let node = Node::start(store.config(selling(0, json!({"per_user": 2, "products": products})))).await;
    let clicks: Vec<_> = (0..20).map(|n| node.buyer("ann").product(&format!("p{n}"))).collect();
    let replies = crowd(&clicks).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "limit_reached")), (2, 18));
    node.await_units(units(18, 2, 0)).await;

    node.settle(acknowledged(&replies).iter().next().unwrap(), "cancel").await.ok();
    clicks[replies.iter().position(|reply| reply.status == 409).unwrap()].insist().await;
    node.await_units(units(18, 2, 0)).await;
}

async fn a_product_without_a_limit_has_its_sales(store: Store) {
    let products = json!([{"id": PRODUCT, "stock": 9}, {"id": "cap", "stock": 9, "per_user": 1}]);
    let node = Node::start(store.config(selling(0, json!({"per_user": 4, "products": products})))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob").product("cap"));
    ann.buy_quantity(&ann.token().await, 4).await.expect(202, "ordered");
    ann.purchase().await.expect(409, "limit_reached");
    bob.buy_quantity(&bob.token().await, 2).await.expect(409, "limit_reached");
}

async fn the_sales_limit_and_its_list_give_the_orders_oldest_first(store: Store) {
    let products = ["a", "b", "c", "d"].map(|id| json!({"id": id, "stock": 9}));
    let node = Node::start(store.config(selling(0, json!({"per_user": 3, "products": products})))).await;
    let ann = node.buyer("ann");
    // An order's id is as old as its token, which says nothing of when it was bought.
    let early_token = ann.product("b").token().await;
    let cancelled = ann.product("d").hold().await;
    node.settle(&cancelled, "cancel").await.ok();
    ann.product("d").await_status(&cancelled, "cancelled").await;
    ann.product("a").hold().await;
    ann.product("c").hold().await;
    ann.product("b").buy(&early_token).await.expect(202, "ordered");
    node.await_units(units(33, 3, 0)).await;
    let products = |reply: Reply| -> Value {
        reply["orders"].as_array().unwrap().iter().map(|order| order["product"].clone()).collect()
    };
    assert_eq!(products(ann.product("d").purchase().await.expect(409, "limit_reached")), json!(["a", "c", "b"]));
    let listed = send_until_known(ann.sale_request(reqwest::Method::GET, "/orders")).await;
    assert_eq!(products(listed), json!(["d", "a", "c", "b"]));
}

async fn an_order_keeps_its_price_everywhere_when_the_products_changes(store: Store) {
    let origin = Origin::serve(axum::Router::new().fallback(async |headers: axum::http::HeaderMap| {
        headers.get("x-drop-orders").map_or(Vec::new(), |value| value.as_bytes().to_vec())
    }));
    let site = json!({"origin": origin.url(), "site": {"routes": [{"path": "/checkout/", "orders": SALE}]}});
    let priced = |price: u64| selling_product(json!({"stock": 5, "price": price}));
    let mut node = Node::start(store.config(merged(site, priced(10_000)))).await;
    let ann = node.buyer("ann");
    let order = ann.hold().await;
    node.patch(priced(15_000));
    node.reload().await.ok();
    node.settle(&order, "extend?by=1m").await.ok();
    for _ in 0..2 {
        let told = send_until_known(node.http.get(node.url("/checkout/")).bearer_auth(&ann.jwt)).await.json;
        let stored = node.admin_get(&format!("/orders/{order}")).await;
        assert_eq!([&told[0]["price"], &ann.orders().await[0]["price"], &stored["price"]], [10_000; 3]);
        store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
    }
}

async fn a_winner_is_never_told_sold_out_even_after_a_restart(store: Store) {
    let mut node = Node::start(store.config(selling(1, json!({})))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let order = ann.buy(&token).await.expect(202, "ordered").string("order");
    ann.await_status(&order, "held").await;
    // Once it is paid no unit can return, so other people are refused even a token.
    node.settle(&order, "pay").await.ok();
    for _ in 0..2 {
        assert_eq!(ann.buy(&token).await.expect(202, "ordered")["order"], order);
        assert_eq!(ann.purchase().await.expect(409, "limit_reached")["orders"][0]["order"], order);
        eventually("no token is given", async || node.buyer("bob").ask_token().await.code() == "sold_out").await;
        assert_eq!(ann.purchase().await.expect(409, "limit_reached")["orders"][0]["order"], order);
        node.restart().await;
    }
}

async fn a_purchase_whose_reply_was_lost_is_found_by_its_token(store: Store) {
    let node = Node::start(store.config(selling(1, json!({})))).await;
    node.await_left(1).await;
    let (ann, relay) = (node.buyer("ann"), Relay::to(node.address));
    let token = ann.token().await;
    relay.set(Link::DropReplies);
    let url = format!("http://{}/drop/sales/launch/products/phone/buy", relay.address);
    eventually("the purchase goes through unseen", async || {
        assert_eq!(send(node.http.post(&url).bearer_auth(&ann.jwt).header("X-Drop-Token", &token)).await.status, 0);
        node.buyer("bob").state().await["state"] == "sold_out"
    })
    .await;
    let order = ann.buy(&token).await.expect(202, "ordered").string("order");
    assert_eq!(node.await_winners(1).await[0]["order"], order);
}

async fn a_restart_does_not_reseed_the_stock(store: Store) {
    let mut node = Node::start(store.config(json!({}))).await;
    assert_eq!(count(&crowd(&node.buyers("early", 6)).await, "ordered"), 6);
    assert!(node.stop().await.success());
    node.restart().await;
    assert_eq!(count(&crowd(&node.buyers("late", 20)).await, "ordered"), 4);
    node.await_units(units(0, 10, 0)).await;
}

async fn acknowledged_orders_survive_kill_9_and_the_rest_sells(store: Store) {
    let mut node = Node::start(store.config(selling(1500, json!({})))).await;
    let (buyers, watcher) = (node.buyers("user", 2000), node.buyer("watcher"));
    let crashes = async {
        for left in [1300, 800, 300] {
            eventually("units sell", async || watcher.state().await["left"].as_u64().is_some_and(|n| n <= left)).await;
            node.restart().await;
        }
    };
    let (replies, ()) = tokio::join!(crowd(&buyers), crashes);
    assert_eq!(distinct(&node.await_winners(1500).await, "order"), acknowledged(&replies));
    node.await_units(units(0, 1500, 0)).await;
}

async fn products_and_sales_keep_their_own_stock(store: Store) {
    // Ids that would collide or break if they were pasted into keys, hash tags or SQL.
    let ids = ["phone", "Phone", "a:b", "{a}", "a b|c,d", "手机", "00123", "it's \"x\"\\", "a/b", "%41"];
    let products: Vec<_> = ids.iter().map(|id| json!({"id": id, "stock": 2})).collect();
    let sales = ["one", "One"].map(|id| json!({"id": id, "products": products}));
    let node = Node::start(store.config(json!({"sales": sales}))).await;
    for sale in ["one", "One"] {
        for id in ids {
            let buyers = ["ann", "ann ", "b:1|é\"'"].map(|user| node.buyer(user).sale(sale).product(id));
            let replies = crowd(&buyers).await;
            assert_eq!((count(&replies, "ordered"), count(&replies, "sold_out")), (2, 1), "{sale} {id}");
        }
        node.await_units_of(sale, units(0, 20, 0)).await;
        assert_eq!(distinct(&node.ledger_orders(sale).await, "product"), ids.map(String::from).into());
    }
}
