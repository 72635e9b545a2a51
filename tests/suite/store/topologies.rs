//! Redis Cluster and Sentinel, plain and with TLS and ACL passwords.

mod preflight;

use super::{fleet::neighbours, shop::*};
use crate::harness::*;

fn rules(redis: Value, authority: Option<&Authority>) -> Value {
    let limits = json!({"user": "100/s", "global": "10000/s"});
    let servers = json!({"redis": redis, "redis_ca": authority.map(|authority| &authority.ca), "limits": limits});
    config(merged(servers, selling_product(json!({"stock": 100, "buckets": 16}))))
}

/// Sells 40 units, has `fail` break something, and sells the rest.
async fn sell_through(rules: Value, fail: impl AsyncFnOnce(&Fleet)) {
    let fleet = Fleet::start(2, rules).await;
    let early = fleet.spread(neighbours(40));
    assert_eq!(count(&crowd(&early).await, "ordered"), 40);
    let confirmed = distinct(&fleet.worker.await_winners(40).await, "order");
    fail(&fleet).await;
    assert!(distinct(&fleet.worker.sell_the_rest(&fleet.gateways[1], 100).await, "order").is_superset(&confirmed));
    assert_eq!(count(&crowd(&early).await, "limit_reached"), 40);
}

#[tokio::test]
async fn a_cluster_spreads_the_buckets_and_survives_the_loss_of_a_master() {
    let mut cluster = RedisCluster::start(3, 3, None);
    sell_through(rules(cluster.setting(), None), async |_| {
        for master in cluster.nodes.iter().filter(|node| node.is_master()) {
            let shelves = master.query::<Vec<String>>(&["KEYS", "*:shelf:launch"]).len();
            assert!((5..=6).contains(&shelves), "a master has {shelves} of 16 shelves");
        }
        cluster.nodes[0].kill();
    })
    .await;
}

#[tokio::test]
async fn sentinel_fails_over_to_a_stale_replica() {
    let mut group = RedisSentinel::start(None);
    sell_through(rules(group.setting(), None), async |fleet| {
        group.servers[1].fall_behind();
        crowd(&fleet.buyers("unreplicated", 30)).await;
        fleet.worker.await_winners(70).await;
        group.servers[0].kill();
    })
    .await;
}

#[tokio::test]
async fn gateways_leave_a_master_that_sentinel_has_replaced_though_it_still_answers() {
    let group = RedisSentinel::start(None);
    sell_through(rules(group.setting(), None), async |_| {
        // Keeps the sentinel from demoting the old master, as a broken network between them would.
        group.servers[0].run("ACL SETUSER default -replicaof -slaveof");
        group.sentinel.run(&format!("SENTINEL FAILOVER {}", RedisSentinel::MASTER));
        eventually("every connection has left the old master", async || {
            let clients: String = group.servers[0].query(&["CLIENT", "LIST"]);
            let stays = |client: &&str| client.contains("cmd=eval") || client.contains("cmd=hscan");
            clients.lines().find(stays).map_or(Ok(()), |client| Err(client.to_owned()))
        })
        .await;
        assert!(group.servers.iter().all(Redis::is_master));
    })
    .await;
}

#[tokio::test]
async fn one_redis_works_with_tls_and_a_password() {
    let authority = Authority::generate();
    let redis = Redis::start_with("", Some(&authority));
    sell_through(rules(redis.url().into(), Some(&authority)), async |_| redis.run("CLIENT KILL USER shop")).await;
}

#[tokio::test]
async fn a_cluster_works_with_tls_and_a_password() {
    let authority = Authority::generate();
    let cluster = RedisCluster::start(3, 0, Some(&authority));
    sell_through(rules(cluster.setting(), Some(&authority)), async |_| cluster.nodes[1].run("FLUSHALL")).await;
}

#[tokio::test]
async fn sentinel_works_with_tls_and_a_password() {
    let authority = Authority::generate();
    let mut group = RedisSentinel::start(Some(&authority));
    sell_through(rules(group.setting(), Some(&authority)), async |_| group.servers[0].kill()).await;
}

#[tokio::test]
async fn one_redis_a_cluster_and_sentinel_work_with_a_client_certificate() {
    let authority = Authority::generate();
    let sell = async |redis: Value, servers: Vec<&Redis>| {
        servers.iter().for_each(|server| server.run("CONFIG SET tls-auth-clients yes"));
        let Certificate { cert, key } = authority.issue(&["gateway"]);
        let client = json!({"redis_client": {"cert": cert, "key": key}});
        Node::start(merged(rules(redis, Some(&authority)), client)).await.buyer("ann").hold().await;
    };
    let redis = Redis::start_with("", Some(&authority));
    sell(redis.url().into(), vec![&redis]).await;
    let cluster = RedisCluster::start(2, 0, Some(&authority));
    sell(cluster.setting(), cluster.nodes.iter().collect()).await;
    let group = RedisSentinel::start(Some(&authority));
    sell(group.setting(), group.servers.iter().collect()).await;
}
