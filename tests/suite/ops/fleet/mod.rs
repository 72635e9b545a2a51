//! One set of rules for a fleet: revisions, their history, and what each process says of the others.

mod chart;
mod deploying;
mod history;
mod idle;
mod outages;
mod relay;
mod restrictions;
mod revisions;
mod status;

use crate::harness::*;
use crate::store::shop::*;

/// A worker and gateways that sell 20 phones.
async fn fleet(gateways: usize, patch: Value) -> (Fleet, Redis) {
    let redis = Redis::start();
    let rules = config(merged(merged(selling(20, json!({})), json!({"redis": redis.url()})), patch));
    (Fleet::start(gateways, rules).await, redis)
}

fn stock(total: u64) -> Value {
    selling(total, json!({}))
}

fn deny(user: &str) -> Value {
    json!({"deny": {"users": [user]}})
}

impl Node {
    pub async fn revision(&self) -> Value {
        self.admin_get("/status").await["revision"].clone()
    }

    /// Publishes the file with `patch`, and returns the reply.
    async fn publish(&mut self, patch: Value) -> Reply {
        self.patch(patch);
        self.reload().await.ok()
    }

    pub async fn await_alarm(&self, words: &str) {
        eventually(&format!("an alarm says {words:?}"), async || {
            let alarms = self.admin_get("/status").await["alarms"].to_string();
            if alarms.contains(words) { Ok(()) } else { Err(alarms) }
        })
        .await;
    }

    pub async fn await_no_alarm(&self) {
        eventually_eq("the alarms", json!([]), async || self.admin_get("/status").await["alarms"].clone()).await;
    }
}

impl Fleet {
    async fn await_revision(&self, number: u64) {
        for node in self.gateways.iter().chain([&self.worker]) {
            eventually_eq("the revision", json!(number), async || node.revision().await).await;
        }
    }
}
