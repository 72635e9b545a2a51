//! The limits hold for a checkout's `key` and `user` across ids, and only their digests are stored.

use reqwest::Method;
use sqlx::Connection;

use super::checkout::{basket, user};
use super::holds::clothes;
use crate::harness::*;
use crate::store::shop::*;

const KEY: &str = "ann@shop.example";

/// A new guest wins the product, and pays for it as `who`.
async fn guest_pays(node: &Node, product: &str, who: Value) -> Reply {
    let guest = node.guest().await;
    guest.product(product).hold().await;
    let reply =
        node.check_out(&basket(&guest.user[6..], merged(json!({"buyer": guest.jwt}), who), &[(product, 1)])).await;
    for order in guest.sale_orders().await.iter().filter(|_| reply.status != 200) {
        guest.release(order["order"].as_str().unwrap()).await.ok();
    }
    reply
}

fn rules() -> Value {
    let products = ["jacket", "cap", "scarf"].map(|id| json!({"id": id, "stock": 5, "per_user": 1}));
    clothes(json!({"guests": true, "per_user": 2, "products": products}))
}

#[tokio::test]
async fn limits_hold_for_a_key_and_for_a_user_across_guests() {
    let (postgres, mariadb) = (Database::postgres(), Database::mariadb());
    for ledger in [None, Some(postgres.url()), Some(mariadb.url())] {
        let node = Node::start(config(merged(json!({"ledger": ledger}), rules()))).await;
        let first = guest_pays(&node, "jacket", json!({"key": KEY})).await.ok();
        let again = guest_pays(&node, "jacket", json!({"key": " Ann@Shop.Example\n"})).await;
        assert_eq!(again.expect(409, "limit_reached")["lines"], json!([{"sku": "jacket", "held": 1}]));
        guest_pays(&node, "cap", json!({"key": KEY})).await.ok();
        guest_pays(&node, "scarf", json!({"key": KEY})).await.expect(409, "limit_reached");
        node.settle(first["orders"][0]["order"].as_str().unwrap(), "refund").await.ok();
        guest_pays(&node, "jacket", json!({"key": KEY})).await.ok();

        guest_pays(&node, "cap", user("bob")).await.ok();
        guest_pays(&node, "cap", user("bob")).await.expect(409, "limit_reached");
        node.settle(&node.buyer("cy").product("cap").hold().await, "pay").await.ok();
        guest_pays(&node, "cap", user("cy")).await.expect(409, "limit_reached");
        // Erasing resets no limit of a running sale.
        send_until_known(node.admin(Method::DELETE, "/users/bob")).await.ok();
        guest_pays(&node, "cap", user("bob")).await.expect(409, "limit_reached");
    }
}

#[tokio::test]
async fn a_winner_pays_for_what_they_hold_after_the_limit_is_lowered() {
    let limit = |per_user| selling_product(json!({"stock": 5, "per_user": per_user}));
    let mut node = Node::start(config(limit(3))).await;
    node.buyer("ann").hold_units(3).await;
    node.patch(limit(1));
    node.reload().await.ok();
    node.check_out(&basket("r", json!({"user": "ann", "key": KEY}), &[(PRODUCT, 3)])).await.ok();
}

#[tokio::test]
async fn digests_go_with_an_erasure_and_with_retention_and_no_key_is_ever_stored() {
    let mut node = Node::start(config(rules())).await;
    for (product, name) in [("jacket", "ann"), ("cap", "bob"), ("scarf", "cy")] {
        guest_pays(&node, product, json!({"user": name, "key": format!("{name}@shop.example")})).await.ok();
    }
    let data = node.dir().join("data");
    let rows = async |table: &str| {
        let url = format!("sqlite://{}/ledger.db", data.display());
        let sql = sqlx::AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}"));
        sqlx::query_scalar::<_, i64>(sql)
            .fetch_one(&mut sqlx::SqliteConnection::connect(&url).await.unwrap())
            .await
            .unwrap()
    };
    let erase =
        async |node: &Node, name| send_until_known(node.admin(Method::DELETE, &format!("/users/{name}"))).await.ok();
    erase(&node, "ann").await;
    assert_eq!((rows("payers").await, rows("guest_holds").await), (6, 1));

    node.config["sales"][0]["closes"] = time_in(-60.0).into();
    node.reload().await.ok();
    eventually_eq("the digests once the sale has finished", (4, 0), async || {
        (rows("payers").await, rows("guest_holds").await)
    })
    .await;
    erase(&node, "bob").await;
    assert_eq!(rows("payers").await, 2);
    node.patch(json!({"retention": "1s"}));
    node.reload().await.ok();
    eventually_eq("the digests past retention", 0, async || rows("payers").await).await;

    node.stop().await;
    for file in std::fs::read_dir(&data).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok()) {
        assert!(!String::from_utf8_lossy(&file).contains("@shop.example"));
    }
    assert!(!node.log().contains("@shop.example"));
}
