//! What the log holds, and what it must not.

use std::collections::BTreeSet;

use super::{clients::*, *};

fn json_lines(node: &Node) -> Vec<Value> {
    node.log().lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[tokio::test]
async fn access_log_has_a_json_line_with_the_id_of_each_request() {
    let origin = static_site();
    let mut secure = Secure::start(json!({"origin": origin.url(), "log": {"format": "json", "access": 1}})).await;
    let (mut wire, http2) = (secure.http1().await, secure.http2().await);
    let mut replies = Vec::new();
    for path in [PHONE, "/%64rop/nothing", "/page", "/page"] {
        let line = format!("GET {path}");
        replies.extend([(path, wire.ask(head(&line, &[])).await), (path, http2.ask(&line, &[]).await)]);
    }
    secure.node.stop().await;
    let lines = json_lines(&secure.node);
    for (path, reply) in &replies {
        let id = reply.header("x-request-id").unwrap();
        let found: Vec<_> = lines.iter().filter(|line| line["request_id"] == id).collect();
        assert_eq!(found.len(), 1, "{path} {id}: {lines:?}");
        let fields = ["method", "path", "status", "client"].map(|name| found[0][name].clone());
        assert_eq!(fields, [json!("GET"), json!(path), json!(reply.status), json!("127.0.0.1")]);
    }
}

#[tokio::test]
async fn access_log_is_sampled_and_off_by_default() {
    let mut node = Node::start(config(json!({}))).await;
    let mut wire = Wire::to(&node).await;
    let mut ids = BTreeSet::new();
    for (path, share) in [("/drop/unlogged", 0.1), ("/drop/sampled", 0.0)] {
        for _ in 0..2000 {
            ids.insert(wire.ask(head(&format!("GET {path}"), &[])).await.header("x-request-id").unwrap().to_owned());
        }
        node.patch(json!({"log": {"access": share}}));
        node.reload().await.ok();
    }
    node.stop().await;
    assert_eq!(ids.len(), 4000);
    assert!(!node.log().contains("/drop/unlogged"));
    let sampled = node.log().matches("/drop/sampled").count();
    assert!((100..300).contains(&sampled), "{sampled} of 2,000");
}

#[tokio::test]
async fn secrets_and_credentials_stay_out_of_the_log_at_every_level() {
    const ORIGIN_SECRET: &str = "origin-secret-for-the-tests";
    const NEW_SECRET: &str = "rotated-secret-for-the-tests-0123456789abcdef";
    let mut origin = static_site();
    let site = json!({"secret": ORIGIN_SECRET});
    let mut node = Node::new(config(json!({"origin": origin.url(), "site": site, "log": {"access": 1}})));
    node.env.push(("RUST_LOG".into(), "trace".into()));
    node.restart().await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    ann.buy(&token).await.expect(202, "ordered");
    let cookie = format!("Cookie: session={}", ann.jwt);
    let request = head("GET /reset?key=private-query", &[&cookie]);
    Wire::once(&node, &request).await.ok();
    Wire::once(&node, head("GET /", &[&cookie, "Content-Length: x"])).await;
    origin.stop();
    assert_eq!(Wire::once(&node, &request).await.status, 503);
    node.patch(json!({"secret": NEW_SECRET}));
    node.reload().await.ok();
    node.stop().await;

    let log = node.log();
    assert!(log.contains("/reset"));
    for secret in [ADMIN_TOKEN, JWT_SECRET, TOKEN_SECRET, NEW_SECRET, ORIGIN_SECRET, &ann.jwt, &token, "private-query"]
    {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}

#[tokio::test]
async fn flood_of_errors_does_not_flood_the_log() {
    let mut origin = static_site();
    let mut secure = Secure::start(json!({"origin": origin.url()})).await;
    origin.stop();
    let start = std::time::Instant::now();
    for n in 0..500 {
        assert_eq!(Wire::once(&secure.node, head(&format!("GET /{n}"), &[])).await.status, 503);
        Wire::once(&secure.node, head("POST /", &["Transfer-Encoding: nonsense"])).await;
        Wire::over(connect(secure.address).await).send("not TLS at all").await;
    }
    secure.node.stop().await;
    let log = secure.node.log();
    assert!(log.contains(&origin.address.to_string()), "the failing origin is not named");
    assert!(log.lines().count() < 50 + 5 * start.elapsed().as_secs() as usize, "{log}");
}

#[tokio::test]
async fn log_that_nobody_reads_blocks_no_request() {
    let node = Node::new(config(json!({"log": {"access": 1}})));
    let mut command = tokio::process::Command::new(BINARY);
    command.arg("run").current_dir(node.dir()).stderr(std::process::Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    eventually("dropgate is ready", async || node.admin_get("/readyz").await.status == 200).await;
    let mut wire = Wire::to(&node).await;
    for _ in 0..300 {
        wire.send(head(&format!("GET {PHONE}"), &[]).repeat(100)).await;
        for _ in 0..100 {
            wire.reply().await.ok();
        }
    }
    assert!(node.metric("log_dropped_total", &[]).await > 0.0);
    let pid = rustix::process::Pid::from_raw(child.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(pid, Signal::TERM).unwrap();
    assert!(eventually("dropgate ends", async || child.try_wait().unwrap()).await.success());
}
