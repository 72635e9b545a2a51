//! Automatic certificates, from Pebble.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{clients::*, *};

const QUARTER: u64 = 90 * 86_400;
const EXPIRY: &str = "certificate_expiry_timestamp_seconds";

/// Trusts only the root that Pebble has now.
struct Browser(tokio_rustls::TlsConnector);

impl Browser {
    async fn trusting(pebble: &Pebble) -> Self {
        let own = reqwest::Certificate::from_pem(&fs::read(&pebble.authority.ca).unwrap()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([own]).build().unwrap();
        let root = send(http.get(format!("https://{}/roots/0", pebble.management))).await.ok().text;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap()).unwrap();
        let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Self(Arc::new(config).into())
    }

    /// Makes one request on a new connection, and returns the certificate.
    async fn visit(&self, address: SocketAddr, name: &'static str) -> std::io::Result<CertificateDer<'static>> {
        let stream = self.0.connect(name.try_into().unwrap(), connect(address).await).await?;
        let leaf = stream.get_ref().1.peer_certificates().unwrap()[0].clone();
        Wire::over(stream).ask(head(&format!("GET {PHONE}"), &[])).await.ok();
        Ok(leaf)
    }

    async fn first_visit(&self, address: SocketAddr, name: &'static str) -> CertificateDer<'static> {
        eventually("a certificate is served", async || self.visit(address, name).await).await
    }
}

fn with_acme(https: SocketAddr, acme: Value) -> Value {
    config(json!({"listen": {"https": {"address": https, "acme": acme}}}))
}

fn storage(node: &Node) -> PathBuf {
    fs::read_dir(node.dir().join("data/acme")).unwrap().next().unwrap().unwrap().path()
}

#[tokio::test]
async fn certificate_is_issued_through_the_https_port_alone_kept_private_and_reused_after_a_restart() {
    let https = free_address();
    let pebble = Pebble::start(free_address(), https, QUARTER);
    let (browser, mut node) = (Browser::trusting(&pebble).await, Node::new(with_acme(https, pebble.settings())));
    node.patch(json!({"listen": {"http": null}}));
    node.restart().await;
    let first = browser.first_visit(https, "shop.test").await;
    node.await_log("got a certificate for shop.test").await;
    for file in fs::read_dir(storage(&node)).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    let left = node.metric(EXPIRY, &[("name", "shop.test")]).await - jiff::Timestamp::now().as_second() as f64;
    assert!((left - QUARTER as f64).abs() < 600.0, "{left}");

    node.restart().await;
    assert_eq!(browser.visit(https, "shop.test").await.unwrap(), first);
    node.cli(&["rehearse", "--users", "20"]).await.ok();
    assert_eq!(pebble.issued(), 1);

    node.patch(json!({"listen": {"https": {"acme": {"domains": ["shop.test", "WWW.shop.test"]}}}}));
    node.reload().await.ok();
    browser.first_visit(https, "www.shop.test").await;
    assert_eq!(pebble.issued(), 2);
    assert!(!node.log().contains("PRIVATE KEY") && !node.log().contains("cannot get"), "{}", node.log());
}

#[tokio::test]
async fn certificate_is_renewed_under_load_with_no_failed_request() {
    let https = free_address();
    let pebble = Pebble::start(free_address(), https, 30);
    let (browser, _node) = (Browser::trusting(&pebble).await, Node::start(with_acme(https, pebble.settings())).await);
    let (first, started) = (browser.first_visit(https, "shop.test").await, std::time::Instant::now());
    let until_renewed = async |_| {
        while browser.visit(https, "shop.test").await.unwrap() == first {
            assert!(started.elapsed() < TIMEOUT);
            tokio::time::sleep(std::time::Duration::from_millis(40)).await;
        }
    };
    futures_util::future::join_all((0..8).map(until_renewed)).await;
    assert_eq!(pebble.issued(), 2);
}

#[tokio::test]
async fn failed_order_keeps_the_old_certificate_and_a_forgotten_account_is_replaced() {
    let https = free_address();
    let mut pebble = Pebble::start(free_address(), https, QUARTER);
    let (browser, mut node) =
        (Browser::trusting(&pebble).await, Node::start(with_acme(https, pebble.settings())).await);
    let first = browser.first_visit(https, "shop.test").await;
    pebble.stop();
    node.patch(json!({"listen": {"https": {"acme": {"domains": ["shop.test", "new.test"]}}}}));
    node.reload().await.ok();
    node.await_log("cannot get a certificate for shop.test, new.test").await;
    assert_eq!(browser.visit(https, "shop.test").await.unwrap(), first);
    assert_eq!(
        node.metric(EXPIRY, &[("name", "new.test")]).await,
        0.0,
        "a name without a certificate raises the alert"
    );

    pebble.restart();
    node.reload().await.ok();
    Browser::trusting(&pebble).await.first_visit(https, "new.test").await;
}

#[tokio::test]
async fn redirecting_http_port_answers_when_the_authority_cannot_reach_the_https_port() {
    let (http, https) = (free_address(), free_address());
    let pebble = Pebble::start(http, free_address(), QUARTER);
    let listen = json!({"listen": {"http": http, "redirect": true}});
    let node = Node::start(merged(with_acme(https, pebble.settings()), listen)).await;
    Browser::trusting(&pebble).await.first_visit(https, "shop.test").await;
    assert!(node.log().contains("the TLS-ALPN-01 challenge for shop.test failed"), "{}", node.log());
    assert_eq!(node.get("/.well-known/acme-challenge/other").await.status, 308);
}

#[tokio::test]
async fn gateways_that_share_a_folder_answer_each_others_challenges_and_share_one_certificate() {
    let (reached, hidden, shared) = (free_address(), free_address(), tempfile::tempdir().unwrap());
    let pebble = Pebble::start(free_address(), reached, QUARTER);
    let acme = merged(pebble.settings(), json!({"storage": shared.path()}));
    // The gateway that the authority reaches cannot order: it does not trust the authority's API.
    let stranger = Authority::generate();
    let answering = Node::start(with_acme(reached, merged(acme.clone(), json!({"ca": stranger.ca})))).await;
    answering.await_log("cannot get a certificate").await;
    let ordering = Node::start(with_acme(hidden, acme)).await;
    ordering.await_log("got a certificate").await;
    let browser = Browser::trusting(&pebble).await;
    assert_eq!(browser.first_visit(reached, "shop.test").await, browser.first_visit(hidden, "shop.test").await);
    assert_eq!(pebble.issued(), 1);
}

#[tokio::test]
async fn gateway_keeps_its_certificate_when_another_in_its_folder_orders_for_other_names() {
    let (first, second, shared) = (free_address(), free_address(), tempfile::tempdir().unwrap());
    let pebble = Pebble::start(free_address(), first, QUARTER);
    let acme = merged(pebble.settings(), json!({"storage": shared.path()}));
    let _old = Node::start(with_acme(first, acme.clone())).await;
    let browser = Browser::trusting(&pebble).await;
    let own = browser.first_visit(first, "shop.test").await;
    let renamed = Node::start(with_acme(second, merged(acme, json!({"domains": ["www.shop.test"]})))).await;
    renamed.await_log("got a certificate").await;
    // The folder is read every second.
    for _ in 0..30 {
        assert_eq!(browser.visit(first, "shop.test").await.unwrap(), own);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(pebble.issued(), 2);
}

/// Returns once each gateway has seen that the fleet must wait, or `has_gone_wrong`.
async fn await_waiting(fleet: &[Node], has_gone_wrong: impl Fn() -> bool) {
    for node in fleet {
        let waits = async || node.admin_get("/status").await["alarms"].to_string().contains("the next try is at");
        eventually("the gateway waits", async || has_gone_wrong() || waits().await).await;
    }
}

async fn fleet_of_three(acme: Value) -> Vec<Node> {
    futures_util::future::join_all([(); 3].map(|()| Node::start(with_acme(free_address(), acme.clone())))).await
}

#[tokio::test]
async fn fleet_counts_its_failed_validations_together_and_a_restart_does_not_forget_them() {
    let (pebble, shared) = (Pebble::start(free_address(), free_address(), QUARTER), tempfile::tempdir().unwrap());
    pebble.set_resolves("shop.test", false).await;
    let mut fleet = fleet_of_three(merged(pebble.settings(), json!({"storage": shared.path()}))).await;
    let failures = || fleet.iter().map(|node| node.log().matches("cannot get a certificate").count()).sum::<usize>();
    eventually("both kinds of challenge fail", async || failures() >= 2).await;
    fleet[0].restart().await;
    await_waiting(&fleet, || pebble.orders() > 2).await;
    assert_eq!(pebble.orders(), 2);
}

#[tokio::test]
async fn fleet_obeys_retry_after_also_at_a_reload() {
    let limited = (http::StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")], "slow down");
    let origin = Origin::serve(axum::Router::new().fallback(async move || limited));
    let (authority, shared) = (Secure::start(json!({"origin": origin.url()})).await, tempfile::tempdir().unwrap());
    let acme = json!({"domains": "shop.test", "directory": authority.url("/dir"), "ca": authority.authority.ca, "storage": shared.path()});
    let mut fleet = fleet_of_three(acme).await;
    await_waiting(&fleet, || origin.hits("/dir") > 1).await;
    fleet[0].patch(json!({"listen": {"https": {"acme": {"domains": "new.test"}}}}));
    fleet[0].reload().await.ok();
    eventually("the new domain waits", async || {
        origin.hits("/dir") > 1 || fleet[0].log().contains("failed for new.test")
    })
    .await;
    assert_eq!(origin.hits("/dir"), 1);
}

#[tokio::test]
async fn domain_without_a_dns_record_is_named_and_left_out_until_it_has_one() {
    let https = free_address();
    let pebble = Pebble::start(free_address(), https, QUARTER);
    pebble.set_resolves("typo.test", false).await;
    let acme = merged(pebble.settings(), json!({"domains": ["typo.test", "shop.test"]}));
    let mut node = Node::new(with_acme(https, acme));
    node.patch(json!({"listen": {"http": null}}));
    node.restart().await;
    let browser = Browser::trusting(&pebble).await;
    browser.first_visit(https, "shop.test").await;
    let alarms = async || node.admin_get("/status").await["alarms"].to_string();
    eventually("an alarm names the domain", async || alarms().await.contains("failed for typo.test;")).await;
    assert_eq!(node.metric(EXPIRY, &[("name", "typo.test")]).await, 0.0);
    assert!(node.metric(EXPIRY, &[("name", "shop.test")]).await > 0.0);
    assert_eq!(pebble.issued(), 1);

    pebble.set_resolves("typo.test", true).await;
    node.patch(json!({"token_ttl": "121s"}));
    node.reload().await.ok();
    browser.first_visit(https, "typo.test").await;
    browser.visit(https, "shop.test").await.unwrap();
}

#[tokio::test]
async fn mistaken_settings_and_a_fleet_without_shared_storage_are_refused_by_name() {
    let acme = |patch: Value| json!({"listen": {"https": {"acme": patch}}});
    let good = json!({"domains": "shop.test", "directory": format!("https://{}/dir", free_address())});
    for (patch, expected) in [
        (json!({"redis": format!("redis://{}", free_address())}), "listen.https.acme.storage"),
        (json!({"ledger": format!("postgres://{}/shop", free_address())}), "several gateways"),
        (json!({"listen": {"https": {"cert": "cert.pem"}}}), "`acme` replaces"),
        (acme(Value::Null), "needs `cert` and `key`, or `acme`"),
        (acme(json!({"domains": []})), "acme.domains"),
        (acme(json!({"domains": "*.shop.test"})), "wildcard"),
        (acme(json!({"domains": "https://shop.test"})), "not a host name"),
        (acme(json!({"domains": "127.0.0.1"})), "not a host name"),
        (acme(json!({"email": "ops"})), "acme.email"),
        (acme(json!({"directory": "http://127.0.0.1/dir"})), "acme.directory"),
        (acme(json!({"ca": "missing.pem"})), "acme.ca"),
    ] {
        let output = Node::new(merged(with_acme(free_address(), good.clone()), patch)).cli(&["check"]).await;
        assert!(output.code == 1 && output.stderr.contains(expected), "{expected}: {output:?}");
    }
}

#[tokio::test]
async fn certificate_from_a_file_has_its_expiry_in_the_metrics() {
    let secure = Secure::start(json!({})).await;
    let expected = rcgen::CertificateParams::default().not_after.unix_timestamp();
    assert_eq!(secure.node.metric(EXPIRY, &[("name", "shop.test")]).await, expected as f64);
}
