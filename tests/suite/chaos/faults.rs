//! What goes wrong. Every seed has every fault, in its own order, on its own victims and overlapping its own way.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    mall::Mall,
    outage::Outage,
    world::{Servers, World},
};
use crate::harness::*;

/// A fault begins in each such stretch of time.
const SLOT: Duration = Duration::from_millis(275);
/// While replicas lag, and again after they take over, nothing else begins: units must sell on both sides.
const LULL: Duration = Duration::from_millis(900);

#[derive(Clone, Debug)]
enum Fault {
    Kill(Victim),
    Freeze(Victim),
    RedisLink(usize, Link),
    LedgerLink(usize, Link),
    /// Every replica stops following, and in the end takes over. The workers are slow to notice.
    PromoteLaggards,
    Flush(Vec<usize>),
    /// The standby becomes the primary, and the primary its standby.
    SwitchPostgres,
}

#[derive(Clone, Copy, Debug)]
enum Victim {
    Gateway(usize),
    Worker(usize),
    Redis(usize),
}

enum Step {
    Begin,
    End,
}

fn plan(rng: &mut Rng, servers: &Servers) -> Vec<Fault> {
    let has_shelf =
        |node: &usize| !servers.cluster.nodes[*node].query::<Vec<String>>(&["KEYS", "*:shelf:launch"]).is_empty();
    let masters: Vec<_> = servers.masters().into_iter().filter(has_shelf).collect();
    let mut master = || masters[rng.usize(..masters.len())];
    let mut faults = vec![
        Fault::Freeze(Victim::Redis(master())),
        Fault::RedisLink(master(), Link::Cut),
        Fault::RedisLink(master(), Link::Stalled),
        Fault::RedisLink(master(), Link::DropReplies),
    ];
    let flushed = if rng.bool() { (0..6).collect() } else { vec![masters[rng.usize(..masters.len())]] };
    faults.extend([
        Fault::Kill(Victim::Gateway(rng.usize(..3))),
        Fault::Kill(Victim::Worker(rng.usize(..2))),
        Fault::Freeze(Victim::Gateway(rng.usize(..3))),
        Fault::Freeze(Victim::Worker(rng.usize(..2))),
        Fault::LedgerLink(rng.usize(..2), if rng.bool() { Link::Cut } else { Link::Stalled }),
        Fault::LedgerLink(rng.usize(..2), Link::DropRepliesTo(servers.postgres.primary().commit_text())),
        Fault::PromoteLaggards,
        Fault::Flush(flushed),
        Fault::SwitchPostgres,
    ]);
    // A restarted master refuses writes for two seconds, so only some seeds spend their time on that.
    if rng.u8(..3) == 0 {
        faults.push(Fault::Kill(Victim::Redis(rng.usize(..6))));
    }
    rng.shuffle(&mut faults);
    faults
}

/// Returns once all is fixed, with the faults in the order that they began.
pub async fn run(world: &mut World<'_>, mall: &Mall) -> Vec<String> {
    let mut rng = Rng::with_seed(world.scenario.seed);
    let (faults, outage) = (plan(&mut rng, world.servers), Outage::choose(&mut rng));
    // The short faults that follow the long outage meet a fleet that is still recovering.
    let (before, after) = faults.split_at(rng.usize(1..faults.len()));
    let mut begun = 0;
    let mut progress = || {
        begun += 1;
        mall.note_progress(begun, faults.len());
    };
    overlap(world, before, &mut rng, &mut progress).await;
    await_processes(world).await;
    outage.run(world, mall).await;
    overlap(world, after, &mut rng, &mut progress).await;
    await_processes(world).await;
    let name = |fault: &Fault| format!("{fault:?}");
    before.iter().map(name).chain([format!("{outage:?}")]).chain(after.iter().map(name)).collect()
}

async fn overlap(world: &mut World<'_>, faults: &[Fault], rng: &mut Rng, progress: &mut impl FnMut()) {
    let (mut steps, mut delay) = (Vec::new(), Duration::ZERO);
    for (n, fault) in faults.iter().enumerate() {
        let begin = SLOT.mul_f64(n as f64 + rng.f64()) + delay;
        let mut length = Duration::from_millis(rng.u64(100..700));
        if matches!(fault, Fault::PromoteLaggards) {
            (length, delay) = (LULL, LULL * 2);
        }
        steps.extend([(begin, fault, Step::Begin), (begin + length, fault, Step::End)]);
    }
    steps.sort_by_key(|step| step.0);

    let (mut start, mut havoc) = (Instant::now(), Havoc { world, frozen: Vec::new(), laggards: Vec::new() });
    for (at, fault, step) in steps {
        tokio::time::sleep_until(start + at).await;
        match step {
            Step::Begin => {
                progress();
                let before = Instant::now();
                havoc.begin(fault);
                // Some faults take a while, and those after them should not all come at once.
                start += before.elapsed();
            }
            Step::End => havoc.end(fault).await,
        }
    }
}

async fn await_processes(world: &mut World<'_>) {
    for node in world.gateways.iter_mut().chain(&mut world.workers) {
        eventually("every process is back", async || {
            assert!(!node.has_ended(), "a {} has ended by itself", node.role);
            node.admin_get("/readyz").await.status == 200
        })
        .await;
    }
}

struct Havoc<'a, 'b> {
    world: &'a mut World<'b>,
    /// Redis nodes that would not answer a command.
    frozen: Vec<usize>,
    laggards: Vec<usize>,
}

impl Havoc<'_, '_> {
    fn begin(&mut self, fault: &Fault) {
        match fault {
            Fault::Kill(Victim::Gateway(n)) => self.world.gateways[*n].kill(),
            Fault::Kill(Victim::Worker(n)) => self.world.workers[*n].kill(),
            Fault::Kill(Victim::Redis(n)) => {
                self.frozen.retain(|node| node != n);
                self.laggards.retain(|node| node != n);
                self.world.servers.cluster.nodes[*n].restart();
            }
            Fault::Freeze(victim) => {
                self.signal(*victim, Signal::STOP);
                self.frozen.extend(if let Victim::Redis(n) = victim { Some(n) } else { None });
            }
            Fault::RedisLink(n, link) => self.world.servers.relays[*n].set(*link),
            Fault::LedgerLink(n, link) => self.world.ledger_relays[*n].iter().for_each(|relay| relay.set(*link)),
            Fault::SwitchPostgres => self.world.servers.postgres.switch_over(),
            Fault::PromoteLaggards => {
                let nodes = &self.world.servers.cluster.nodes;
                self.laggards = (0..6).filter(|n| !self.frozen.contains(n) && !nodes[*n].is_master()).collect();
                self.laggards.iter().for_each(|n| nodes[*n].fall_behind());
            }
            Fault::Flush(nodes) => {
                nodes.iter().filter(|n| !self.frozen.contains(n)).for_each(|n| self.world.servers.flush(*n))
            }
        }
    }

    async fn end(&mut self, fault: &Fault) {
        match fault {
            Fault::Kill(Victim::Gateway(n)) => self.world.gateways[*n].spawn(),
            Fault::Kill(Victim::Worker(n)) => self.world.workers[*n].spawn(),
            Fault::Kill(Victim::Redis(_)) | Fault::Flush(_) | Fault::SwitchPostgres => {}
            Fault::Freeze(victim) => {
                self.signal(*victim, Signal::CONT);
                self.frozen.retain(|node| !matches!(victim, Victim::Redis(n) if n == node));
            }
            Fault::RedisLink(n, _) => self.world.servers.relays[*n].set(Link::Open),
            Fault::LedgerLink(n, _) => self.world.ledger_relays[*n].iter().for_each(|relay| relay.set(Link::Open)),
            Fault::PromoteLaggards => {
                (0..2).for_each(|n| self.signal(Victim::Worker(n), Signal::STOP));
                for n in std::mem::take(&mut self.laggards) {
                    self.signal(Victim::Redis(n), Signal::CONT);
                    let replica = &self.world.servers.cluster.nodes[n];
                    // It may have been elected already.
                    let _ = replica.try_query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
                    replica.catch_up();
                    // Takeovers that do not know of each other would claim the same epoch.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                tokio::time::sleep(LULL).await;
                (0..2).for_each(|n| self.signal(Victim::Worker(n), Signal::CONT));
            }
        }
    }

    fn signal(&mut self, victim: Victim, signal: Signal) {
        let node = match victim {
            Victim::Gateway(n) => &mut self.world.gateways[n],
            Victim::Worker(n) => &mut self.world.workers[n],
            Victim::Redis(n) => return self.world.servers.cluster.nodes[n].signal(signal),
        };
        if !node.has_ended() {
            node.signal(signal);
        }
    }
}
