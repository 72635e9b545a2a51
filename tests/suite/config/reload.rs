//! Reloading: what changes, what is refused, and what the operator is told.

use std::cell::Cell;

use super::{assert_names, head};
use crate::harness::*;

#[tokio::test]
async fn sighup_applies_the_file_and_logs_what_changed_without_secrets() {
    let mut node = Node::start(config(json!({"limits": {"ip": "600/min"}}))).await;
    let hash = node.config_hash().await;
    let secret = "the-next-token-secret-0123456789abcdef";
    let sales = [sale(10), merged(sale(3), json!({"id": "encore"}))];
    node.patch(json!({"limits": {"ip": "300/min"}, "secret": secret, "sales": sales}));
    node.signal(Signal::HUP);
    for change in ["limits.ip", "300/min", "encore", "secret"] {
        node.await_log(change).await;
    }
    node.buyer("ann").sale("encore").hold().await;
    assert_ne!(node.config_hash().await, hash);
    assert!([secret, TOKEN_SECRET, JWT_SECRET, ADMIN_TOKEN].iter().all(|secret| !node.log().contains(secret)));
    assert_eq!(node.reload().await.ok()["changes"], json!([]));
}

#[tokio::test]
async fn bad_file_keeps_the_old_rules_and_is_named() {
    let node = Node::start(config(json!({"deny": {"users": ["bob"]}}))).await;
    let hash = node.config_hash().await;
    let files = [
        ("limits: [unclosed\n", "line"),
        ("limits:\n\tuser: 1/5s\n", "tabs"),
        ("limits:\n  usr: 1/5s\n", "usr"),
        ("token_ttl: 1m\ntoken_ttl: 2m\n", "token_ttl"),
        ("limits:\n  user: 1/5s\n  user: 2/5s\n", "user"),
        ("limits:\n  user: fast\n", "limits.user"),
    ];
    for (failures, (tail, word)) in (1..).zip(files) {
        node.write("dropgate.yaml", head(&node) + tail);
        let logged = node.log().len();
        node.signal(Signal::HUP);
        let failed = async || node.metric("reloads_total", &[("result", "failed")]).await;
        eventually_eq("failed reloads", f64::from(2 * failures - 1), failed).await;
        eventually("the log names it", async || {
            ["dropgate.yaml", word].iter().all(|word| node.log()[logged..].contains(word))
        })
        .await;
        assert_names(
            &node.admin_post("/reload").await.expect(409, "refused").string("message"),
            &["dropgate.yaml", word],
        );
        let output = node.cli(&["check"]).await;
        assert_names(&output.stderr, &["dropgate.yaml", word]);
        node.buyer("bob").ask_token().await.expect(403, "denied");
        node.buyer("ann").ask_token().await.ok();
    }
    assert_eq!(node.config_hash().await, hash);
}

#[tokio::test]
async fn loosening_a_limit_tenfold_during_a_sale_takes_force() {
    let limits = json!({"ip": "100/min", "user": "1/min", "global": "100/s"});
    let mut node = Node::start(config(json!({"limits": limits}))).await;
    for (key, loose) in [
        ("ip", json!("100/s")),
        ("ip", json!({"rate": "100/min", "burst": 5000})),
        ("user", json!("11/min")),
        ("user", json!("off")),
        ("global", json!("2000/s")),
    ] {
        node.patch(json!({"limits": merged(limits.clone(), json!({key: loose}))}));
        let output = node.cli(&["reload"]).await;
        assert_eq!(output.code, 1, "{loose}: {output:?}");
        assert_names(&output.stderr, &[&format!("limits.{key}"), "--force"]);
    }
    node.patch(json!({"limits": merged(limits, json!({"user": "10/min"}))}));
    assert_names(&node.cli(&["reload"]).await.ok().stdout, &["limits.user", "1/min", "10/min"]);

    node.patch(json!({"limits": {"user": "off"}}));
    node.cli(&["reload", "--force"]).await.ok();
    for _ in 0..20 {
        node.buyer("ann").ask_token().await.ok();
    }
}

#[tokio::test]
async fn limits_loosen_freely_while_no_sale_is_open() {
    let sales = [merged(sale(10), json!({"opens": time_in(3600.0)}))];
    let mut node = Node::start(config(json!({"limits": {"user": "1/h"}, "sales": sales}))).await;
    node.patch(json!({"limits": {"user": "off"}}));
    node.reload().await.ok();
}

#[tokio::test]
async fn setting_that_needs_a_restart_refuses_the_whole_reload() {
    let mut node = Node::start(config(json!({}))).await;
    let running = node.config.clone();
    for (key, patch) in [
        ("listen.http", json!({"listen": {"http": free_address()}})),
        ("admin.listen", json!({"admin": {"listen": free_address()}})),
        ("threads", json!({"threads": 2})),
        ("data_dir", json!({"data_dir": "elsewhere"})),
        ("ledger", json!({"ledger": "sqlite://other.db"})),
        ("redis", json!({"redis": format!("redis://{}", free_address())})),
        ("redis_prefix", json!({"redis_prefix": "other"})),
        ("log.format", json!({"log": {"format": "json"}})),
        ("cache.size", json!({"cache": {"size": "1MiB"}})),
    ] {
        node.config = merged(running.clone(), json!({"deny": {"users": ["ann"]}}));
        node.patch(patch);
        let reply = node.admin_post("/reload?force=true").await.expect(409, "refused");
        assert_names(&reply.string("message"), &[key, "restart"]);
        node.buyer("ann").ask_token().await.ok();
    }
}

#[tokio::test]
async fn files_that_the_configuration_names_are_read_again() {
    let sales = [json!({"id": SALE, "products_file": "products.csv"})];
    let mut node = Node::new(config(json!({"deny": {"users_file": "users.txt"}, "sales": sales})));
    node.write("users.txt", "ann\n");
    node.write("products.csv", "id,stock\nphone,1\n");
    node.restart().await;

    node.write("users.txt", "bob\n");
    node.write("products.csv", "id,stock\nphone,1\ncase,1\n");
    assert_names(&node.reload().await.ok().text, &["deny.users", "products"]);
    node.buyer("ann").product("case").hold().await;
    node.buyer("bob").ask_token().await.expect(403, "denied");
}

#[tokio::test]
async fn every_request_sees_one_whole_set_of_rules() {
    // Under either set, the buyer is known and the product is too; under a mixture, one of them is not.
    let rules = |claim: &str, denied: &str| json!({"auth": {"user_claim": claim}, "deny": {"users": [denied]}});
    let mut node = Node::start(config(merged(rules("sub", "7"), json!({"threads": 2})))).await;
    let ann = node.buyer("ann").claims(json!({"uid": 7}));
    let done = Cell::new(false);
    let reloads = async {
        for (claim, denied) in [("uid", "ann"), ("sub", "7")].repeat(10) {
            node.patch(rules(claim, denied));
            node.reload().await.ok();
        }
        done.set(true);
    };
    let requests = async {
        while !done.get() {
            ann.ask_token().await.ok();
        }
    };
    tokio::join!(reloads, requests);
}
