//! Redis Cluster, and a master and replica under Sentinel. An authority turns on TLS and passwords.

use serde_json::{Value, json};

use super::{Authority, REDIS_PASSWORD, REDIS_USER, Redis, block_until, free_port, redis::OWN_PASSWORD};

const SLOTS: usize = 16_384;

impl Redis {
    pub fn is_master(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    /// Makes this replica miss its master's writes until `catch_up`.
    pub fn fall_behind(&self) {
        self.run("CONFIG SET masteruser nobody masterauth wrong");
        self.run("CLIENT KILL TYPE master");
    }

    pub fn catch_up(&self) {
        self.query::<()>(&["CONFIG", "SET", "masteruser", "", "masterauth", ""]);
    }

    /// Blocks until this replica has its master's data.
    pub fn await_sync(&self) {
        block_until("the replica is in step", || (self.info("master_link_status")? == "up").then_some(()));
    }
}

pub struct RedisCluster {
    /// The masters first. Node `masters + n` starts as the replica of node `n % masters`.
    pub nodes: Vec<Redis>,
}

impl RedisCluster {
    pub fn start(masters: usize, replicas: usize, authority: Option<&Authority>) -> Self {
        let buses: Vec<u16> = (0..masters + replicas).map(|_| free_port()).collect();
        let tls = if authority.is_some() { "yes" } else { "no" };
        let start = |bus| {
            let settings = format!(
                "cluster-enabled yes\ncluster-port {bus}\ntls-cluster {tls}\ncluster-node-timeout 3000\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no"
            );
            Redis::start_with(&settings, authority)
        };
        let nodes: Vec<Redis> = buses.iter().map(start).collect();
        for (n, node) in nodes.iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
            if n < masters {
                node.run(&format!("CLUSTER ADDSLOTSRANGE {} {}", n * SLOTS / masters, (n + 1) * SLOTS / masters - 1));
            }
        }
        for (n, node) in nodes.iter().enumerate() {
            for (other, bus) in nodes.iter().zip(&buses).take(n) {
                node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port()));
            }
        }
        for (n, replica) in nodes[masters..].iter().enumerate() {
            let master: String = nodes[n % masters].query(&["CLUSTER", "MYID"]);
            block_until("the replica knows its master", || {
                replica.try_query::<()>(&["CLUSTER", "REPLICATE", &master]).ok()
            });
        }
        let cluster = Self { nodes };
        cluster.await_healthy();
        cluster
    }

    /// Blocks until every node serves and every replica is in step.
    pub fn await_healthy(&self) {
        block_until("the cluster is healthy", || {
            let healthy = |node: &Redis| {
                node.try_query::<String>(&["CLUSTER", "INFO"]).is_ok_and(|info| info.contains("cluster_state:ok"))
                    && (node.is_master() || node.info("master_link_status").as_deref() == Some("up"))
            };
            self.nodes.iter().all(healthy).then_some(())
        });
    }

    /// The value of the `redis` setting.
    pub fn setting(&self) -> Value {
        json!({"cluster": self.nodes.iter().map(Redis::url).collect::<Vec<_>>()})
    }
}

pub struct RedisSentinel {
    /// The first starts as the master.
    pub servers: [Redis; 2],
    pub sentinel: Redis,
}

impl RedisSentinel {
    pub const MASTER: &str = "stock";

    pub fn start(authority: Option<&Authority>) -> Self {
        let name = Self::MASTER;
        let master = Redis::start_with("", authority);
        let replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", master.port()), authority);
        replica.await_sync();
        let mut settings = format!(
            "sentinel monitor {name} 127.0.0.1 {} 1\nsentinel down-after-milliseconds {name} 2000\n\
             sentinel failover-timeout {name} 5000\n",
            master.port()
        );
        if authority.is_some() {
            settings += &format!("sentinel auth-pass {name} {OWN_PASSWORD}\n");
        }
        let sentinel = Redis::launch(&settings, authority, true);
        block_until("the sentinel knows the replica", || {
            let replicas: Vec<Vec<String>> = sentinel.try_query(&["SENTINEL", "REPLICAS", name]).ok()?;
            replicas.first()?.windows(2).any(|pair| pair == ["master-link-status", "ok"]).then_some(())
        });
        Self { servers: [master, replica], sentinel }
    }

    /// The value of the `redis` setting.
    pub fn setting(&self) -> Value {
        let mut setting = json!({"sentinel": [self.sentinel.url()], "master": Self::MASTER});
        if self.sentinel.tls_port.is_some() {
            setting["username"] = REDIS_USER.into();
            setting["password"] = REDIS_PASSWORD.into();
        }
        setting
    }
}
