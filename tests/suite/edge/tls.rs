//! Certificates, resumption and the redirect to HTTPS.

use rustls::{
    HandshakeKind,
    pki_types::{CertificateDer, pem::PemObject},
    version::{TLS12, TLS13},
};

use super::{clients::*, *};

fn leaf(certificate: &Certificate) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(&certificate.cert).unwrap()
}

async fn presented(secure: &Secure, name: &'static str) -> CertificateDer<'static> {
    let stream = secure.handshake(&secure.connector("http/1.1", rustls::ALL_VERSIONS), name).await;
    stream.get_ref().1.peer_certificates().unwrap()[0].clone()
}

#[tokio::test]
async fn certificate_is_chosen_by_name() {
    let mut secure = Secure::start(json!({})).await;
    let (other, wild) = (secure.authority.issue(&["other.test"]), secure.authority.issue(&["*.wild.test"]));
    let more = [&other, &wild].map(|pair| json!({"cert": pair.cert, "key": pair.key}));
    secure.node.patch(json!({"listen": {"https": {"more": more}}}));
    secure.node.reload().await.ok();
    let default = &secure.certificate;
    for (name, expected) in
        [("shop.test", default), ("127.0.0.1", default), ("OTHER.test", &other), ("a.wild.test", &wild)]
    {
        assert_eq!(presented(&secure, name).await, leaf(expected), "{name}");
    }
}

#[tokio::test]
async fn sighup_loads_a_renewed_certificate_and_a_bad_pair_keeps_the_old_one() {
    let secure = Secure::start(json!({})).await;
    let (files, renewed) = (&secure.certificate, secure.authority.issue(&["shop.test"]));
    let (old, mut open) = (leaf(files), secure.http1().await);

    for half_done in [b"not a certificate".to_vec(), std::fs::read(&renewed.cert).unwrap()] {
        std::fs::write(&files.cert, half_done).unwrap();
        let message = secure.node.reload().await.expect(409, "refused").string("message");
        assert!(message.contains("listen.https"), "{message}");
        assert_eq!(presented(&secure, "shop.test").await, old);
    }

    std::fs::copy(&renewed.key, &files.key).unwrap();
    secure.node.signal(Signal::HUP);
    eventually("the new certificate is served", async || presented(&secure, "shop.test").await == leaf(&renewed)).await;
    open.ask(head(&format!("GET {PHONE}"), &[])).await.ok();
}

#[tokio::test]
async fn sessions_resume_for_many_clients_on_any_thread_and_after_a_reload() {
    let secure = Secure::start(json!({"threads": 2})).await;
    let visit = async |connector| {
        let stream = secure.handshake(connector, "shop.test").await;
        let kind = stream.get_ref().1.handshake_kind().unwrap();
        Wire::over(stream).ask(head(&format!("GET {PHONE}"), &[])).await.ok();
        kind
    };
    // More clients than the 256 sessions that rustls keeps without tickets.
    let clients: Vec<_> = (0..400).map(|n| secure.connector("http/1.1", &[[&TLS12, &TLS13][n % 2]])).collect();
    for client in &clients {
        assert_ne!(visit(client).await, HandshakeKind::Resumed);
    }
    secure.node.reload().await.ok();
    for client in &clients {
        assert_eq!(visit(client).await, HandshakeKind::Resumed);
    }
}

#[tokio::test]
async fn session_resumes_at_another_gateway_with_the_same_secret_and_after_a_restart() {
    let mut secure = Secure::start(json!({})).await;
    let connector = secure.connector("http/1.1", &[&TLS13]);
    let resumes_at = async |address| {
        let stream = connector.connect("shop.test".try_into().unwrap(), connect(address).await).await.unwrap();
        let state = stream.get_ref().1;
        assert_eq!(state.negotiated_cipher_suite().unwrap().suite(), rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
        let resumed = state.handshake_kind() == Some(HandshakeKind::Resumed);
        Wire::over(stream).ask(head(&format!("GET {PHONE}"), &[])).await.ok();
        resumed
    };
    assert!(!resumes_at(secure.address).await);
    secure.node.stop().await;
    secure.node.restart().await;
    assert!(resumes_at(secure.address).await);
    assert_eq!(secure.node.metric("handshakes_total", &[("kind", "resumed")]).await, 1.0);
    for (secret, expected) in [(TOKEN_SECRET, true), ("the-secret-of-another-shop-0123456789abcdef", false)] {
        let https = json!({"address": free_address(), "cert": secure.certificate.cert, "key": secure.certificate.key});
        let _other = Node::start(config(json!({"secret": secret, "listen": {"https": https}}))).await;
        assert_eq!(resumes_at(https["address"].as_str().unwrap().parse().unwrap()).await, expected);
    }
}

#[tokio::test]
async fn redirect_sends_plain_http_to_https() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url(), "listen": {"redirect": true}})).await;
    secure.http1().await.ask(head("GET /a?b=%20", &[])).await.ok();
    for line in ["GET /a?b=%20", &format!("POST {PHONE}/token")] {
        let target = line.split_once(' ').unwrap().1;
        let plain = head(line, &[]);
        let own_port = format!(":{}", secure.address.port());
        let with_port = plain.replace("shop.test", "shop.test:8080");
        for (request, port) in [(with_port, own_port.as_str()), (plain.replace("1.1", "1.0"), ""), (plain, "")] {
            let reply = Wire::once(&secure.node, &request).await;
            let location = format!("https://shop.test{port}{target}");
            assert_eq!((reply.status, reply.header("location")), (308, Some(location.as_str())), "{request}");
        }
    }
    assert_eq!(origin.seen().len(), 1);

    let mapped = Secure::start(json!({"listen": {"redirect": true, "https": {"public_port": 8443}}})).await;
    assert_eq!(Wire::once(&mapped.node, head("GET /", &[])).await.header("location"), Some("https://shop.test:8443/"));
}

#[tokio::test]
async fn large_bodies_cross_tls_whole_in_both_directions() {
    let origin = Origin::serve(Router::new().fallback(async |body: String| body));
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let body: String = (0..200_000).map(|n| format!("{n},")).collect();
    let request = head("POST /echo", &[&format!("Content-Length: {}", body.len())]) + &body;
    assert!(secure.http1().await.ask(request).await.text == body);
    let (response, mut stream) = secure.http2().await.open("POST /echo", &[], false).await;
    stream.send_data(body.clone().into(), true).unwrap();
    assert!(Http2::reply(response).await.text == body);
}

#[tokio::test]
async fn key_exchange_is_the_cheapest_that_needs_no_second_round_trip() {
    use rustls::crypto::aws_lc_rs::{default_provider, kx_group::*};
    let secure = Secure::start(json!({})).await;
    for (version, kx_groups, expected) in [
        (&TLS13, vec![X25519, SECP256R1, SECP384R1], X25519),
        (&TLS13, vec![X25519MLKEM768, X25519, SECP256R1, SECP384R1], X25519MLKEM768),
        (&TLS13, vec![SECP256R1, SECP384R1], SECP256R1),
        (&TLS13, vec![SECP384R1, X25519], SECP384R1),
        (&TLS12, vec![X25519, SECP256R1, SECP384R1], X25519),
        (&TLS12, vec![SECP384R1, SECP256R1], SECP256R1),
        (&TLS12, vec![SECP384R1], SECP384R1),
    ] {
        let offer = format!("{version:?} {kx_groups:?}");
        let provider = rustls::crypto::CryptoProvider { kx_groups, ..default_provider() };
        let stream = secure.handshake(&secure.connector_with(provider, "h2", &[version]), "shop.test").await;
        let (group, kind) = (stream.get_ref().1.negotiated_key_exchange_group(), stream.get_ref().1.handshake_kind());
        assert_eq!((group.unwrap().name(), kind), (expected.name(), Some(HandshakeKind::Full)), "{offer}");
    }
}

#[tokio::test]
async fn machine_without_root_certificates_serves_and_calls_http_addresses() {
    let origin = Origin::start();
    let webhook = json!({"url": format!("{}/events", origin.url()), "secret": format!("whsec_{}", "a".repeat(32))});
    let patch = json!({"origin": origin.url(), "site": {"health_path": "/health"}, "events": {"webhook": webhook}});
    let (mut node, empty) = (Node::new(config(patch)), tempfile::tempdir().unwrap());
    let roots = [("SSL_CERT_FILE", node.write("roots.pem", "")), ("SSL_CERT_DIR", empty.path().into())];
    node.env.extend(roots.map(|(name, path)| (name.into(), path.display().to_string())));
    node.restart().await;
    node.get("/page").await.ok();
    node.buyer("ann").hold().await;
    eventually("the origin is called", async || origin.hits("/events") > 0 && origin.hits("/health") > 0).await;
    node.cli(&["status"]).await.ok();
}
