//! Redis is made to count units that do not exist, so that only the ledger's guard keeps them from being sold.

use std::time::{Duration, Instant};

use super::world::World;
use crate::harness::*;

/// A lottery may take no purchase just then, and the seed's summary shows that nothing was rejected.
const WAIT_FOR_A_REJECTION: Duration = Duration::from_secs(4);
/// Gives each product of a shelf three more units, and has the gateways read the shelf anew.
const ADD_UNITS: &str = "
    local fields = redis.call('HGETALL', KEYS[1])
    for at = 1, #fields, 2 do
      if string.sub(fields[at], 1, 2) == 's:' then
        local net, rest = string.match(fields[at + 1], '^(%S+)(.*)')
        redis.call('HSET', KEYS[1], fields[at], (net + 3) .. rest, 'generation', ARGV[1])
      end
    end
    redis.call('HINCRBY', KEYS[2], KEYS[1], 1)";

/// Comes after the other faults, since a failover could bring back a copy that the audit has not seen.
pub async fn run(world: &World<'_>) {
    let worker = &world.workers[0];
    let rejected =
        async || worker.ledger_orders(SALE).await.iter().filter(|order| order["status"] == "rejected").count();
    // Until then a rebuild could wipe the units out.
    await_clean_audit(worker).await;
    let (before, since) = (rejected().await, Instant::now());
    for node in world.servers.masters().into_iter().map(|master| &world.servers.cluster.nodes[master]) {
        for shelf in node.query::<Vec<String>>(&["KEYS", &format!("seed{}:*:shelf:{SALE}", world.scenario.seed)]) {
            let changes = shelf.replace(&format!("shelf:{SALE}"), "changes");
            // The node may have turned replica meanwhile.
            let _ = node.try_query::<()>(&["EVAL", ADD_UNITS, "2", &shelf, &changes, "phantoms"]);
        }
    }
    while rejected().await == before && since.elapsed() < WAIT_FOR_A_REJECTION {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    await_clean_audit(worker).await;
}

/// An audit that finds Redis wrong has it rebuilt. One that stays unclean is left for the checker to name.
async fn await_clean_audit(worker: &Node) {
    let since = Instant::now();
    while worker.admin_get(&format!("/sales/{SALE}/audit")).await["ok"] != true && since.elapsed() < TIMEOUT {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
