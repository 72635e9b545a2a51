//! The chaos run: three gateways, two workers, a six-node Redis Cluster and a PostgreSQL pair, under seeded faults.
//! Shoppers record every answer, and a checker holds that history and the ledger against promises 1 to 4 and 7.
//!
//! `DROPGATE_CHAOS_SEEDS=1-50` chooses the seeds, and `DROPGATE_CHAOS_JOBS` how many run side by side. A seed fixes
//! the sale, the faults and the shoppers' choices, but not the timing of the machine.

mod checker;
mod faults;
mod history;
mod mall;
mod outage;
mod phantoms;
mod revisions;
mod scenario;
mod shoppers;
mod world;

use std::{
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
    thread,
    time::Instant,
};

use futures_util::FutureExt;
use parking_lot::Mutex;

use self::{
    checker::Evidence,
    mall::{Mall, Phase},
    scenario::Scenario,
    world::{Servers, World},
};
use crate::store::shop::seeds;

const SEEDS: &str = "DROPGATE_CHAOS_SEEDS";
const JOBS: &str = "DROPGATE_CHAOS_JOBS";

#[test]
fn the_promises_hold_through_faults() {
    // Any three seeds in a row cover the three modes.
    let seeds = if std::env::var_os(SEEDS).is_some() { seeds(SEEDS) } else { 1..=3 };
    let jobs = std::env::var(JOBS).map_or(3, |jobs| jobs.parse::<NonZero<usize>>().expect(JOBS).get());
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let job = || {
        let mut servers = None;
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            let run = || block_on(run(servers.get_or_insert_with(Servers::start), Scenario::of(seed)));
            if catch_unwind(AssertUnwindSafe(run)).is_err() {
                println!("seed {seed} failed");
                failed.lock().push(seed);
                // They may be in the middle of a fault.
                servers = None;
            }
        }
    };
    thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(job)));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");
}

async fn run(servers: &mut Servers, scenario: Scenario) {
    let start = Instant::now();
    let mut world = World::start(servers, scenario).await;
    let mall = Arc::new(Mall::open(&mut world).await);
    // A thread of their own keeps the shoppers going while a fault blocks this one.
    let shopping = thread::spawn({
        let mall = mall.clone();
        move || block_on(shoppers::trade(&mall))
    });
    let trouble = async {
        let faults = faults::run(&mut world, &mall).await;
        phantoms::run(&world).await;
        mall.await_sold_out(&world).await;
        faults
    };
    let faults = AssertUnwindSafe(trouble).catch_unwind().await;
    mall.enter(Phase::Closed);
    shopping.join().unwrap();
    let faults = faults.unwrap_or_else(|panic| resume_unwind(panic));

    let history = std::mem::take(&mut *mall.history.lock());
    let evidence = Evidence::gather(&world, history).await;
    let violations = evidence.check();
    println!("{scenario}: {}, in {:.1?}; faults: {}", evidence.summary(), start.elapsed(), faults.join(", "));
    if !violations.is_empty() {
        println!("{scenario} ended with {}", evidence.last_answers());
        println!("{scenario} ended at {}", world.workers[0].admin_get("/status").await.text);
    }
    let shown = violations.iter().take(20).map(|violation| format!("{violation}\n")).collect::<String>();
    assert!(violations.is_empty(), "{scenario} broke a promise, {} times:\n{shown}", violations.len());
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
