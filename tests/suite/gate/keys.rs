//! Logins made by PyJWT, checked with PEM files and key sets.

use std::{sync::Arc, time::Instant};

use axum::{Router, http::StatusCode, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::harness::*;

/// Long enough for HS512.
const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const KIDS: [&str; 4] = ["rsa", "p256", "p384", "ed"];

/// What `make_logins.py` printed.
struct Made(Value);

async fn made() -> &'static Made {
    static MADE: OnceCell<Made> = OnceCell::const_new();
    MADE.get_or_init(async || Made(python("tests/suite/gate/make_logins.py", &[SECRET]).await.ok().json())).await
}

impl Made {
    fn login(&self, name: &str) -> &str {
        self.0["logins"][name].as_str().or(self.0["others"][name].as_str()).unwrap()
    }

    fn key_set(&self, kids: &[&str]) -> Value {
        json!({"keys": kids.iter().map(|kid| &self.0["keys"][kid]["jwk"]).collect::<Vec<_>>()})
    }

    async fn assert_every_algorithm_passes(&self, node: &Node) {
        let logins = self.0["logins"].as_object().unwrap();
        assert_eq!(logins.len(), 12);
        let good = logins.keys().map(String::as_str).chain(["no_kid", "fractional_exp"]).map(|name| (name, 200));
        for (name, status) in
            good.chain(["next", "wrong_key", "expired", "keyed_on_public_key"].map(|name| (name, 401)))
        {
            // The second answer may come from the cache of verified logins.
            for _ in 0..2 {
                assert_eq!(node.status_with(self.login(name)).await, status, "{name}");
            }
        }
    }
}

/// An identity provider whose answer the test can change.
struct Provider {
    origin: Origin,
    answer: Arc<Mutex<(StatusCode, String)>>,
}

impl Provider {
    fn start(keys: Value) -> Self {
        let answer = Arc::new(Mutex::new((StatusCode::OK, keys.to_string())));
        let shared = answer.clone();
        Self { origin: Origin::serve(Router::new().route("/jwks", get(async move || shared.lock().clone()))), answer }
    }

    fn config(&self, refresh: &str) -> Value {
        config(
            json!({"auth": {"secret": null, "jwks": format!("{}/jwks", self.origin.url()), "jwks_refresh": refresh, "audience": "shop"}}),
        )
    }

    fn answer(&self, status: StatusCode, body: impl ToString) {
        *self.answer.lock() = (status, body.to_string());
    }

    fn fetches(&self) -> usize {
        self.origin.hits("/jwks")
    }
}

async fn await_status(node: &Node, login: &str, status: u16) {
    eventually_eq("the login's status", status, async || node.status_with(made().await.login(login)).await).await;
}

#[tokio::test]
async fn every_algorithm_passes_with_pem_files_until_its_key_is_removed() {
    let made = made().await;
    let files = KIDS.map(|kid| format!("{kid}.pem"));
    let mut node = Node::new(config(json!({"auth": {"secret": SECRET, "keys": files}})));
    for (kid, file) in KIDS.iter().zip(&files) {
        node.write(file, made.0["keys"][kid]["pem"].as_str().unwrap());
    }
    node.restart().await;
    made.assert_every_algorithm_passes(&node).await;

    node.patch(json!({"auth": {"secret": null, "keys": "rsa.pem"}}));
    node.reload().await.ok();
    for (name, status) in [("RS256", 200), ("ES256", 401), ("HS256", 401), ("keyed_on_public_key", 401)] {
        assert_eq!(node.status_with(made.login(name)).await, status, "{name}");
    }
}

#[tokio::test]
async fn every_algorithm_passes_with_a_key_set_file() {
    let made = made().await;
    let mut node = Node::new(config(json!({"auth": {"secret": SECRET, "jwks": "jwks.json"}})));
    node.write("jwks.json", format!("\u{feff}{:#}", made.key_set(&KIDS)).replace('\n', "\r\n"));
    assert!(node.cli(&["check"]).await.ok().stdout.contains(&KIDS.join(", ")));
    node.restart().await;
    made.assert_every_algorithm_passes(&node).await;
}

#[tokio::test]
async fn keys_that_are_not_for_logins_are_passed_over() {
    let made = made().await;
    let mut keys = made.key_set(&["rsa", "p256", "ed"]);
    keys["keys"][0]["alg"] = json!("RS256");
    keys["keys"][1]["use"] = json!("enc");
    let shared = json!({"kty": "oct", "k": BASE64_URL_SAFE_NO_PAD.encode(SECRET)});
    keys["keys"].as_array_mut().unwrap().extend([json!({"kty": "future", "kid": "new"}), shared]);
    let provider = Provider::start(keys);
    let node = Node::start(provider.config("1h")).await;
    await_status(&node, "EdDSA", 200).await;
    for (name, status) in [("RS256", 200), ("PS256", 401), ("ES256", 401), ("HS256", 401)] {
        assert_eq!(node.status_with(made.login(name)).await, status, "{name}");
    }
    node.await_log(r#"key 4 (kid "new") is unusable"#).await;
}

#[tokio::test]
async fn frequent_reloads_do_not_put_off_the_refresh() {
    let made = made().await;
    let provider = Provider::start(made.key_set(&KIDS));
    let node = Node::start(provider.config("2s")).await;
    await_status(&node, "ES256", 200).await;
    provider.answer(StatusCode::OK, made.key_set(&["rsa"]));
    eventually("the removed key is refused", async || {
        node.reload().await.ok();
        node.status_with(made.login("ES256")).await == 401
    })
    .await;
}

#[tokio::test]
async fn refresh_follows_a_rotation_and_outlasts_an_outage() {
    let made = made().await;
    let mut provider = Provider::start(made.key_set(&KIDS));
    let mut node = Node::start(provider.config("1s")).await;
    await_status(&node, "ES256", 200).await;

    provider.answer(StatusCode::OK, made.key_set(&["next", "rsa"]));
    await_status(&node, "next", 200).await;
    await_status(&node, "ES256", 401).await;

    // Each outage is met by a login that has not been seen, so that no cache can answer.
    for (status, body, login) in [
        (StatusCode::BAD_GATEWAY, "", "RS256"),
        (StatusCode::OK, "<html>", "RS384"),
        (StatusCode::OK, r#"{"keys":[]}"#, "RS512"),
    ] {
        provider.answer(status, body);
        let before = provider.fetches();
        eventually("a failed fetch has been taken in", async || provider.fetches() >= before + 2).await;
        assert_eq!(node.status_with(made.login(login)).await, 200, "{status} {body}");
    }
    provider.origin.stop();
    node.patch(json!({"auth": {"leeway": "6s"}}));
    node.reload().await.ok();
    assert_eq!(node.status_with(made.login("PS256")).await, 200);
}

#[tokio::test]
async fn unknown_kids_fetch_the_new_key_without_a_storm() {
    let made = made().await;
    let provider = Provider::start(made.key_set(&["p256"]));
    let node = Node::start(provider.config("1h")).await;
    await_status(&node, "ES256", 200).await;

    let (start, before) = (Instant::now(), provider.fetches());
    let (_, tail) = made.login("ES256").split_once('.').unwrap();
    for kid in 0..300 {
        let header = BASE64_URL_SAFE_NO_PAD.encode(json!({"alg": "ES256", "kid": format!("k{kid}")}).to_string());
        assert_eq!(node.status_with(&format!("{header}.{tail}")).await, 401);
    }
    provider.answer(StatusCode::OK, made.key_set(&["p256", "next"]));
    await_status(&node, "next", 200).await;
    assert!(provider.fetches() - before <= 1 + start.elapsed().as_secs() as usize / 10, "{}", provider.fetches());
}

#[tokio::test]
async fn gateway_that_starts_during_an_outage_gets_its_keys_later() {
    let provider = Provider::start(made().await.key_set(&KIDS));
    let keys = provider.answer.lock().1.clone();
    provider.answer(StatusCode::SERVICE_UNAVAILABLE, "");
    let mut node = Node::new(provider.config("1h"));
    node.spawn();
    eventually("the first fetch fails", async || provider.fetches() > 0).await;
    provider.answer(StatusCode::OK, keys);
    await_status(&node, "RS256", 200).await;
}

#[tokio::test]
async fn key_with_a_leading_zero_or_padding_verifies() {
    let made = made().await;
    let mut keys = made.key_set(&["rsa", "p256"]);
    for (at, field) in [(0, "n"), (0, "e"), (1, "x")] {
        let number = BASE64_URL_SAFE_NO_PAD.decode(keys["keys"][at][field].as_str().unwrap()).unwrap();
        keys["keys"][at][field] = json!(base64::prelude::BASE64_STANDARD.encode([&[0], &number[..]].concat()));
    }
    let mut node = Node::new(config(json!({"auth": {"jwks": "jwks.json"}})));
    node.write("jwks.json", keys.to_string());
    node.restart().await;
    for name in ["RS256", "PS512", "ES256"] {
        assert_eq!(node.status_with(made.login(name)).await, 200, "{name}");
    }
}

#[tokio::test]
async fn every_key_of_a_pem_file_is_used() {
    let made = made().await;
    let mut node = Node::new(config(json!({"auth": {"secret": SECRET, "keys": "all.pem"}})));
    node.write("all.pem", KIDS.map(|kid| made.0["keys"][kid]["pem"].as_str().unwrap().trim_end()).concat());
    node.restart().await;
    made.assert_every_algorithm_passes(&node).await;
}

#[tokio::test]
async fn key_that_could_never_verify_is_named() {
    let made = made().await;
    let from_pem = Node::new(config(json!({"auth": {"keys": "key.pem"}})));
    let from_set = Node::new(config(json!({"auth": {"jwks": "jwks.json"}})));
    for (kid, cause) in [("short", "1024"), ("p521", "P-521"), ("k256", "curves")] {
        from_pem.write("key.pem", made.0["keys"][kid]["pem"].as_str().unwrap());
        from_set.write("jwks.json", made.key_set(&[kid]).to_string());
        for node in [&from_pem, &from_set] {
            let output = node.cli(&["check"]).await;
            assert!(output.code == 1 && output.stderr.contains(cause), "{kid}: {output:?}");
        }
        from_set.write("jwks.json", made.key_set(&["rsa", kid]).to_string());
        let shown = from_set.cli(&["check"]).await.ok().stdout;
        assert!(shown.contains(&format!("(kid \"{kid}\") is unusable")) && shown.contains(cause), "{shown}");
    }
}
