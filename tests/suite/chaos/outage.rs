//! An outage that lasts longer than the time to pay, with winners at the checkout when it begins.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    mall::{Mall, Phase},
    scenario::PAY_WITHIN,
    world::World,
};
use crate::harness::*;

const LENGTH: Duration = PAY_WITHIN.saturating_add(Duration::from_millis(500));
/// Without a winner by then the outage begins anyway, and the seed's summary shows that it caught nobody.
const WAIT_FOR_A_WINNER: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    KillPostgres,
    /// This worker also starts anew while there is no ledger.
    KillPostgresAndWorker(usize),
    KillEveryWorker,
    FreezeEveryWorker,
}

impl Outage {
    pub fn choose(rng: &mut fastrand::Rng) -> Self {
        match rng.u8(..6) {
            0 | 1 => Self::KillPostgres,
            2 | 3 => Self::KillPostgresAndWorker(rng.usize(..2)),
            4 => Self::KillEveryWorker,
            _ => Self::FreezeEveryWorker,
        }
    }

    pub async fn run(self, world: &mut World<'_>, mall: &Mall) {
        mall.enter(Phase::BeforeOutage);
        let since = Instant::now();
        while mall.at_checkout.load(Relaxed) == 0 && since.elapsed() < WAIT_FOR_A_WINNER {
            sleep(Duration::from_millis(20)).await;
        }
        match self {
            Self::KillPostgres | Self::KillPostgresAndWorker(_) => world.servers.postgres.primary_mut().kill(),
            Self::KillEveryWorker => world.workers.iter_mut().for_each(Node::kill),
            Self::FreezeEveryWorker => world.workers.iter().for_each(|worker| worker.signal(Signal::STOP)),
        }
        let down = mall.start.elapsed();
        mall.enter(Phase::Faults);
        if let Self::KillPostgresAndWorker(worker) = self {
            world.workers[worker].spawn();
        }
        sleep(LENGTH).await;
        mall.history.lock().outage = down..mall.start.elapsed();
        match self {
            Self::KillPostgres | Self::KillPostgresAndWorker(_) => world.servers.postgres.primary_mut().restart(),
            Self::KillEveryWorker => world.workers.iter_mut().for_each(Node::spawn),
            Self::FreezeEveryWorker => world.workers.iter().for_each(|worker| worker.signal(Signal::CONT)),
        }
    }
}
