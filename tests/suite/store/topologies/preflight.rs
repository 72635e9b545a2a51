//! A Redis that cannot serve Dropgate is named, at the start or when it comes up. One that is down is waited for.

use super::rules;
use crate::harness::*;

/// Starts a gateway, which must end with a message that has all of `words`.
async fn assert_refused(rules: Value, words: &[&str]) {
    let mut node = Node::new(rules);
    node.role = "gateway";
    node.spawn();
    eventually("the start fails", async || {
        let log = node.log();
        if log.contains("ready as") {
            // On a very slow machine Redis looks down, and a start rightly goes on.
            assert!(log.contains("timed out"), "it started, where {words:?} was due");
            node.kill();
            node.write("log", "");
            node.spawn();
        }
        node.has_ended()
    })
    .await;
    assert_eq!(node.exited().await.code(), Some(1));
    let log = node.log();
    assert!(words.iter().all(|word| log.contains(word)), "no {words:?}");
    assert!(!log.contains("mistaken") && !log.contains(REDIS_PASSWORD) && !log.contains("PRIVATE KEY"));
}

async fn await_readiness(node: &Node, status: u16, text: &str) {
    eventually(&format!("/readyz is {status} with {text:?}"), async || {
        let reply = node.admin_get("/readyz").await;
        if reply.status == status && reply.text.contains(text) { Ok(()) } else { Err(reply.text) }
    })
    .await;
}

#[tokio::test]
async fn a_redis_that_may_evict_stock_is_refused_with_the_setting_to_change() {
    let redis = Redis::start_with("maxmemory 100mb\nmaxmemory-policy allkeys-lru", None);
    assert_refused(rules(redis.url().into(), None), &["maxmemory-policy", "noeviction"]).await;
}

#[tokio::test]
async fn a_command_that_is_denied_or_renamed_is_named_at_the_start() {
    let redis = Redis::start();
    let url = json!(format!("redis://shop:{REDIS_PASSWORD}@{}", redis.address));
    let denials = [
        ("~* +@all -time", "command TIME"),
        ("~* +@all -xautoclaim", "command XAUTOCLAIM"),
        ("~* +@all -@scripting", "'evalsha'"),
        ("~* +@all -info", "'info'"),
        ("~* +@all -info +info|memory", "INFO inside scripts"),
        ("~other:* +@all", "redis_prefix"),
    ];
    for (rights, named) in denials {
        redis.run(&format!("ACL SETUSER shop reset on >{REDIS_PASSWORD} {rights}"));
        assert_refused(rules(url.clone(), None), &[named]).await;
        assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);
    }
    let redis = Redis::start_with("rename-command UNLINK \"\"", None);
    assert_refused(rules(redis.url().into(), None), &["command UNLINK"]).await;
}

#[tokio::test]
async fn a_command_that_one_master_of_a_cluster_denies_is_named_at_the_start() {
    let cluster = RedisCluster::start(3, 0, None);
    cluster.nodes[2].run("ACL SETUSER default -time");
    assert_refused(rules(cluster.setting(), None), &["command TIME"]).await;
}

#[tokio::test]
async fn a_server_of_another_topology_is_refused_with_the_setting_to_write() {
    let cluster = RedisCluster::start(2, 0, None);
    assert_refused(rules(cluster.nodes[0].url().into(), None), &["{cluster: [URL"]).await;
    let group = RedisSentinel::start(None);
    assert_refused(rules(group.sentinel.url().into(), None), &["{sentinel: [URL"]).await;
    assert_refused(rules(json!({"cluster": [group.servers[0].url()]}), None), &["not part of a cluster"]).await;
}

#[tokio::test]
async fn a_cluster_of_one_master_still_works_as_one_url() {
    let cluster = RedisCluster::start(1, 0, None);
    Node::start(rules(cluster.nodes[0].url().into(), None)).await.buyer("ann").hold().await;
}

#[tokio::test]
async fn a_wrong_password_authority_or_client_certificate_is_named_at_the_start() {
    let (authority, other) = (Authority::generate(), Authority::generate());
    let cluster = RedisCluster::start(1, 0, Some(&authority));
    let server = &cluster.nodes[0];
    let forms: [fn(String) -> Value; 2] = [|url| json!(url), |url| json!({"cluster": [url]})];
    for form in forms {
        server.run("CONFIG SET tls-auth-clients no");
        let mistaken = server.url().replace(REDIS_PASSWORD, "mistaken");
        assert_refused(rules(form(mistaken), Some(&authority)), &["password"]).await;
        let anonymous = format!("rediss://127.0.0.1:{}", server.port());
        assert_refused(rules(form(anonymous), Some(&authority)), &["password"]).await;
        assert_refused(rules(form(server.url()), Some(&other)), &["certificate", "redis_ca"]).await;

        server.run("CONFIG SET tls-auth-clients yes");
        let rules = rules(form(server.url()), Some(&authority));
        assert_refused(rules.clone(), &["redis_client"]).await;
        let Certificate { cert, key } = other.issue(&["gateway"]);
        assert_refused(merged(rules, json!({"redis_client": {"cert": cert, "key": key}})), &["redis_client"]).await;
    }
}

#[tokio::test]
async fn check_refuses_a_client_certificate_that_cannot_work() {
    let authority = Authority::generate();
    let (own, other) = (authority.issue(&["gateway"]), authority.issue(&["other"]));
    let mistakes = [
        ("redis", &own.cert, &own.key, "rediss://"),
        ("rediss", &own.cert, &other.key, "not a pair"),
        ("rediss", &own.key, &own.key, "redis_client.cert"),
        ("rediss", &own.cert, &own.cert, "redis_client.key"),
    ];
    for (scheme, cert, key, message) in mistakes {
        let url = format!("{scheme}://{}", free_address());
        let node = Node::new(config(json!({"redis": url, "redis_client": {"cert": cert, "key": key}})));
        let output = node.cli(&["check"]).await;
        assert!(output.code == 1 && output.stderr.contains(message), "{output:?}");
    }
}

#[tokio::test]
async fn a_redis_that_comes_up_unusable_fails_readiness_until_it_is_fixed_and_an_outage_does_not() {
    let mut redis = Redis::start_with("maxmemory-policy allkeys-lru\nuser default on nopass ~* +@all -time", None);
    redis.kill();
    let node = Node::start_unready(rules(redis.url().into(), None)).await;
    redis.restart();
    await_readiness(&node, 503, "maxmemory-policy").await;
    redis.run("CONFIG SET maxmemory-policy noeviction");
    await_readiness(&node, 503, "command TIME").await;
    redis.run("ACL SETUSER default +time");
    await_readiness(&node, 200, "ready").await;
    node.buyer("ann").hold().await;

    redis.kill();
    let bob = node.buyer("bob");
    bob.buy_once(&bob.token().await).await.expect(503, "unavailable");
    node.admin_get("/readyz").await.ok();
}

#[tokio::test]
async fn a_redis_in_the_middle_of_a_failover_stops_no_start() {
    let nowhere = free_address().port();
    let states = [
        (format!("replicaof 127.0.0.1 {nowhere}"), "REPLICAOF NO ONE"),
        ("min-replicas-to-write 1".into(), "CONFIG SET min-replicas-to-write 0"),
    ];
    for (setting, remedy) in states {
        let redis = Redis::start_with(&setting, None);
        let node = Node::start(rules(redis.url().into(), None)).await;
        node.await_log("takes no writes").await;
        redis.run(remedy);
        node.buyer("ann").hold().await;
    }
}
