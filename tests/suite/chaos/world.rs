//! The servers, which last for all seeds, and the processes of one seed.

use futures_util::future::join_all;

use super::scenario::Scenario;
use crate::{harness::*, store::events::Hook};

pub struct Servers {
    pub cluster: RedisCluster,
    /// One for each node, which announces it to clients and replicas as its own port.
    pub relays: Vec<Relay>,
    pub postgres: PostgresPair,
}

impl Servers {
    pub fn start() -> Self {
        let cluster = RedisCluster::start(3, 3, None);
        let relays: Vec<_> = cluster.nodes.iter().map(|node| Relay::to(node.address)).collect();
        for (node, relay) in cluster.nodes.iter().zip(&relays) {
            node.run(&format!("CONFIG SET cluster-announce-port {}", relay.address.port()));
            node.run("CONFIG REWRITE");
        }
        let postgres = PostgresPair::start();
        for server in &postgres.servers {
            // Only processes die here, never the machine, so a busy disk need not slow PostgreSQL.
            server.sql("ALTER SYSTEM SET fsync = off");
            server.sql("ALTER SYSTEM SET wal_retrieve_retry_interval = '200ms'");
            server.sql("SELECT pg_reload_conf()");
        }
        Self { cluster, relays, postgres }
    }

    pub fn masters(&self) -> Vec<usize> {
        (0..self.relays.len()).filter(|node| self.cluster.nodes[*node].is_master()).collect()
    }

    /// A node may have turned replica since it was seen as a master.
    pub fn flush(&self, node: usize) {
        let _ = self.cluster.nodes[node].try_query::<()>(&["FLUSHALL"]);
    }
}

pub struct World<'a> {
    pub scenario: Scenario,
    pub servers: &'a mut Servers,
    pub gateways: Vec<Node>,
    pub workers: Vec<Node>,
    /// Each worker's way to each PostgreSQL server.
    pub ledger_relays: [[Relay; 2]; 2],
    pub hook: Hook,
}

impl<'a> World<'a> {
    pub async fn start(servers: &'a mut Servers, scenario: Scenario) -> Self {
        servers.cluster.await_healthy();
        servers.masters().into_iter().for_each(|master| servers.cluster.nodes[master].run("FLUSHALL"));
        servers.postgres.primary().sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");

        let hook = Hook::start();
        let rules = merged(
            scenario.rules(),
            json!({
                "redis": {"cluster": servers.relays.iter().map(|relay| format!("redis://{}", relay.address)).collect::<Vec<_>>()},
                // A node that restarts loads its last snapshot, which may hold an earlier seed's keys.
                "redis_prefix": format!("seed{}", scenario.seed),
                "events": hook.setting(),
            }),
        );
        let ledger_relays =
            [(); 2].map(|()| servers.postgres.servers.each_ref().map(|server| Relay::to(server.address)));
        let worker = |relays: &[Relay; 2]| {
            let ledger = servers.postgres.url_via(relays.each_ref().map(|relay| relay.address));
            Node::start_as("worker", merged(rules.clone(), json!({"ledger": ledger})))
        };
        let (workers, gateways) = tokio::join!(
            join_all(ledger_relays.iter().map(worker)),
            join_all((0..3).map(|_| Node::start_as("gateway", rules.clone())))
        );
        eventually("the sale is open", async || !gateways[0].admin_get("/status").await["sales"][0]["left"].is_null())
            .await;
        Self { scenario, servers, gateways, workers, ledger_relays, hook }
    }
}
