//! The chaos run: three gateways, two workers, a six-node Redis Cluster and PostgreSQL, under seeded faults.
//! Shoppers record every answer, and a checker holds that history and the ledger against promises 1 to 4.
//!
//! `DROPGATE_CHAOS_SEEDS=1-50` chooses the seeds. A seed fixes the faults and the shoppers' choices, but not
//! the timing of the machine.

mod checker;
mod faults;
mod history;
mod shoppers;
mod world;

use std::time::Instant;

use self::{
    checker::Evidence,
    shoppers::Mall,
    world::{Servers, World},
};
use crate::store::shop::seeds;

#[tokio::test]
async fn the_promises_hold_through_faults() {
    let mut servers = Servers::start();
    for seed in seeds("DROPGATE_CHAOS_SEEDS") {
        let start = Instant::now();
        let mut world = World::start(&mut servers, seed).await;
        let mall = Mall::new(&world, seed);
        let trouble = async {
            let faults = faults::run(&mut world, seed).await;
            mall.close_once_sold_out(&world).await;
            faults
        };
        let (faults, ()) = tokio::join!(trouble, mall.trade());

        let evidence = Evidence::gather(&world, mall.into_history()).await;
        let violations = evidence.check();
        println!("seed {seed}: {}, in {:.1?}; faults: {}", evidence.summary(), start.elapsed(), faults.join(", "));
        let shown = violations.iter().take(20).map(|violation| format!("{violation}\n")).collect::<String>();
        assert!(violations.is_empty(), "seed {seed} broke a promise, {} times:\n{shown}", violations.len());
    }
}
