//! The servers, which last for all seeds, and the processes of one seed.

use futures_util::future::join_all;

use crate::{harness::*, store::events::Hook};

pub struct Product {
    pub id: &'static str,
    pub stock: u64,
    pub per_user: u64,
    pub buckets: u64,
}

const fn small(id: &'static str) -> Product {
    Product { id, stock: 6, per_user: 1, buckets: 1 }
}

/// Units of the first two keep coming back. The others are wanted one after another and always paid for, so
/// that at any moment some product is just selling out for good.
pub const PRODUCTS: [Product; 12] = [
    Product { id: "hot", stock: 60, per_user: 1, buckets: 8 },
    Product { id: "pair", stock: 30, per_user: 2, buckets: 1 },
    small("a"),
    small("b"),
    small("c"),
    small("d"),
    small("e"),
    small("f"),
    small("g"),
    small("h"),
    small("i"),
    small("j"),
];
pub const RETURNING: usize = 2;

pub struct Servers {
    pub cluster: RedisCluster,
    /// One for each node, which announces it to clients and replicas as its own port.
    pub relays: Vec<Relay>,
    pub database: Database,
}

impl Servers {
    pub fn start() -> Self {
        let cluster = RedisCluster::start(3, 3, None);
        let relays: Vec<_> = cluster.nodes.iter().map(|node| Relay::to(node.address)).collect();
        for (node, relay) in cluster.nodes.iter().zip(&relays) {
            node.run(&format!("CONFIG SET cluster-announce-port {}", relay.address.port()));
            node.run("CONFIG REWRITE");
        }
        // PostgreSQL is cut off but never killed here, so a busy disk need not slow it.
        let database = Database::postgres();
        database.sql("ALTER SYSTEM SET fsync = off");
        database.sql("SELECT pg_reload_conf()");
        Self { cluster, relays, database }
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
    pub servers: &'a mut Servers,
    pub gateways: Vec<Node>,
    pub workers: Vec<Node>,
    /// Each worker's way to PostgreSQL.
    pub ledger_relays: Vec<Relay>,
    pub hook: Hook,
}

impl<'a> World<'a> {
    pub async fn start(servers: &'a mut Servers, seed: u64) -> Self {
        servers.cluster.await_healthy();
        servers.masters().into_iter().for_each(|master| servers.cluster.nodes[master].run("FLUSHALL"));
        servers.database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");

        let hook = Hook::start();
        let products =
            PRODUCTS.map(|p| json!({"id": p.id, "stock": p.stock, "per_user": p.per_user, "buckets": p.buckets}));
        let rules = config(json!({
            "redis": {"cluster": servers.relays.iter().map(|relay| format!("redis://{}", relay.address)).collect::<Vec<_>>()},
            // A node that restarts loads its last snapshot, which may hold an earlier seed's keys.
            "redis_prefix": format!("seed{seed}"),
            "limits": {"user": "100/s", "global": "10000/s"},
            "events": hook.setting(),
            "sales": [{"id": SALE, "pay_within": "1500ms", "products": products}],
        }));
        let ledger_relays: Vec<_> = (0..2).map(|_| Relay::to(servers.database.address)).collect();
        let worker = |relay: &Relay| {
            Node::start_as("worker", merged(rules.clone(), json!({"ledger": servers.database.url_via(relay.address)})))
        };
        let (workers, gateways) = tokio::join!(
            join_all(ledger_relays.iter().map(worker)),
            join_all((0..3).map(|_| Node::start_as("gateway", rules.clone())))
        );
        eventually("the sale is open", async || !gateways[0].admin_get("/status").await["sales"][0]["left"].is_null())
            .await;
        Self { servers, gateways, workers, ledger_relays, hook }
    }
}
