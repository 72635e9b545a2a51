//! Named tokens, their scopes, and TLS on the admin port.

use reqwest::Method;

use crate::harness::*;

const SCOPES: [&str; 4] = ["read", "checkout", "support", "operate"];

pub fn secret_of(name: &str) -> String {
    format!("{name}-token-for-the-tests")
}

/// One token for each scope, named after it.
pub fn tokens() -> Value {
    SCOPES.iter().map(|scope| json!({"name": scope, "secret": secret_of(scope), "scopes": [scope]})).collect()
}

#[tokio::test]
async fn every_route_admits_its_scopes_and_no_other() {
    let node = Node::start(config(json!({"admin": {"tokens": tokens()}}))).await;
    let (description, mut walked) = (node.admin_get("/openapi.json").await.json, 0);
    for (template, item) in description["paths"].as_object().unwrap() {
        for method in [Method::GET, Method::POST, Method::DELETE] {
            let call = &item[method.as_str().to_lowercase()];
            if call["tags"][0] != "operator" || call["security"] == json!([]) {
                continue;
            }
            let allowed = call["security"].as_array().unwrap_or_else(|| panic!("{template} has no scope"));
            // The unknown parameter is refused after the scope is checked, so no call takes effect.
            let url = node.admin_url(&format!("{}?unknown=1", template.replace(['{', '}'], "")));
            let request = || node.http.request(method.clone(), &url);
            send(request()).await.expect(401, "unauthenticated");
            send(request().bearer_auth(ADMIN_TOKEN)).await.expect(400, "bad_request");
            for scope in SCOPES {
                let reply = send(request().bearer_auth(secret_of(scope))).await;
                let is_allowed = allowed.contains(&json!({"adminToken": [scope]}));
                let expected = if is_allowed { (400, "bad_request") } else { (403, "forbidden") };
                assert_eq!((reply.status, reply.code()), expected, "{method} {template} with {scope}");
            }
            walked += 1;
        }
    }
    assert!(walked >= 15, "{walked}");
}

#[tokio::test]
async fn checkout_token_pays_but_neither_exports_nor_upgrades() {
    let mut node = Node::start(config(json!({"admin": {"tokens": tokens()}}))).await;
    let order = node.buyer("ann").hold().await;
    node.env.push(("DROPGATE_TOKEN".into(), secret_of("checkout")));
    node.cli(&["pay", &order]).await.ok();
    for (command, scope) in [(&["orders", SALE][..], "`read`"), (&["upgrade"], "`operate`")] {
        let output = node.cli(command).await;
        assert!(output.code == 1 && output.stderr.contains(scope), "{output:?}");
    }
}

#[tokio::test]
async fn reload_revokes_a_token_and_shows_no_secret() {
    let mut node = Node::start(config(json!({"admin": {"tokens": tokens()}}))).await;
    node.patch(json!({"admin": {"tokens": [{"name": "ann", "secret": secret_of("ann"), "scopes": "read"}]}}));
    let changes = node.reload().await.ok().text;
    let status = |name| send(node.http.get(node.admin_url("/status")).bearer_auth(secret_of(name)));
    status("read").await.expect(401, "unauthenticated");
    status("ann").await.ok();
    assert!(changes.contains("admin.tokens[ann]") && !(changes + &node.log()).contains(&secret_of("")));
}

#[tokio::test]
async fn mistake_in_a_token_is_named() {
    let token = |name: &str, secret: &str, scopes: Value| json!({"name": name, "secret": secret, "scopes": scopes});
    let (good, read) = (secret_of("a"), json!(["read"]));
    for (tokens, words) in [
        (json!([token("shop", "short", read.clone())]), "at least 16"),
        (json!([token("shop", &good, json!([]))]), "scopes"),
        (json!([token("shop", &good, json!(["root"]))]), "`checkout`"),
        (json!([token("shop", ADMIN_TOKEN, read.clone())]), "same secret"),
        (json!([token("admin", &good, read.clone())]), "this name"),
        (json!([token("a b", &good, read)]), "a name is"),
    ] {
        let output = Node::new(config(json!({"admin": {"tokens": tokens}}))).cli(&["check"]).await;
        assert!(output.code == 1 && output.stderr.contains(words) && !output.stderr.contains(&good), "{output:?}");
    }
}

#[tokio::test]
async fn admin_port_speaks_tls_and_a_reload_renews_its_certificate() {
    let tls = |authority: &Authority| {
        let Certificate { cert, key } = authority.issue(&["127.0.0.1"]);
        json!({"admin": {"tls": {"cert": cert, "key": key}}})
    };
    let (first, second) = (Authority::generate(), Authority::generate());
    let mut node = Node::new(config(tls(&first)));
    node.spawn();
    let url = format!("https://{}/status", node.admin_address);
    let status = async |authority: &Authority| {
        let root = reqwest::Certificate::from_pem(&std::fs::read(&authority.ca).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        send(client.get(&url).bearer_auth(ADMIN_TOKEN)).await.status
    };
    eventually_eq("the status over TLS", 200, async || status(&first).await).await;
    assert_eq!(node.admin_get("/status").await.status, 0);
    node.cli(&["status"]).await.ok();

    node.patch(tls(&second));
    assert!(node.cli(&["reload"]).await.stderr.contains("SIGHUP"));
    node.signal(Signal::HUP);
    eventually_eq("the status with the new certificate", 200, async || status(&second).await).await;
    node.cli(&["status"]).await.ok();
}
