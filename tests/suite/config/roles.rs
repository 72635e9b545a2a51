//! Which secrets a role, or a check in CI, needs.

use crate::harness::*;

fn absent() -> Value {
    json!({"env": "DROPGATE_ABSENT"})
}

fn captcha_sale(captcha: Value) -> Value {
    json!([merged(sale(10), json!({"challenge": merged(json!({"kind": "captcha", "site_key": "key"}), captcha)}))])
}

#[tokio::test]
async fn each_role_starts_and_reloads_without_the_secrets_of_the_other() {
    let store = Store::redis();
    let https = json!({"address": free_address(), "cert": "absent.pem", "key": "absent.key"});
    let of_gateways = json!({"auth": {"secret": absent()}, "site": {"secret": absent()}, "listen": {"https": https}});
    let of_workers =
        json!({"ledger": absent(), "events": {"webhook": {"url": absent(), "secret": {"file": "absent"}}}});
    let worker = Node::start_as("worker", store.config(of_gateways)).await;
    let gateway = Node::start_as("gateway", store.config(of_workers)).await;
    gateway.settle(&gateway.buyer("ann").hold().await, "pay").await.ok();
    for (node, other) in [(&worker, "gateway"), (&gateway, "worker")] {
        assert_eq!(node.reload().await.ok()["changes"], json!([]));
        node.cli(&["check", "--role", node.role]).await.ok();
        assert_eq!(node.cli(&["check", "--role", other]).await.code, 1);
    }
}

#[tokio::test]
async fn check_without_secrets_reads_none_and_finds_other_mistakes() {
    let (pair, url) = (json!({"cert": "absent.pem", "key": "absent.key"}), "https://captcha.example/verify");
    let tokens = ["a", "b"].map(|name| json!({"name": name, "secret": absent(), "scopes": "read"}));
    let mut node = Node::new(config(json!({
        "secret": {"file": "absent"}, "ledger": absent(), "redis": absent(), "redis_client": pair,
        "listen": {"https": merged(pair.clone(), json!({"address": free_address()}))},
        "admin": {"token": absent(), "tokens": tokens, "tls": pair}, "auth": {"secret": absent()},
        "events": {"webhook": {"url": absent(), "secret": absent()}},
        "sales": captcha_sale(json!({"verify_url": url, "secret": absent()})),
    })));
    assert_eq!(node.cli(&["check"]).await.code, 1);
    assert!(node.cli(&["check", "--no-secrets"]).await.ok().stdout.contains("units 10"));
    node.patch(json!({"sales": [sale(1), sale(2)]}));
    assert!(node.cli(&["check", "--no-secrets"]).await.stderr.contains("used twice"));

    let check = async |rules: Value| {
        node.write("rules.yaml", rules.to_string());
        node.cli(&["check", "--no-secrets", "-c", "rules.yaml"]).await
    };
    check(json!({"site": {"maintenance": true}, "sales": captcha_sale(json!({}))})).await.ok();
    assert!(check(json!({"limits": {"usr": "1/s"}, "sales": []})).await.stderr.contains("usr"));
}

#[tokio::test]
async fn a_captchas_secret_may_be_listed_apart_from_its_sale() {
    const SECRET: &str = "the-captchas-own-secret";
    let provider = Origin::start();
    let captchas = json!([{"site_key": "key", "verify_url": provider.url(), "secret": SECRET}]);
    let mut node = Node::start(config(json!({"captchas": captchas, "sales": captcha_sale(json!({}))}))).await;
    node.buyer("ann").header("X-Drop-Challenge", "solved").ask_token().await;
    assert_eq!(provider.seen().len(), 1);
    node.patch(json!({"captchas": [{"site_key": "key", "verify_url": provider.url(), "secret": "another-secret"}]}));
    let changes = node.reload().await.ok().text;
    assert!(changes.contains("captchas: changed") && !changes.contains("-secret"), "{changes}");
}
