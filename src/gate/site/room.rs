//! The waiting room as one gateway knows it. `service::room` moves its frontier and shares it with the fleet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::Visitor;
use super::pass::Standing;
use crate::config::values::{Admit, Rate};
use crate::domain::arrivals::{self, Counts, SECOND_US, WaitingLine};
use crate::domain::time::Now;
use crate::gate::limiter::{Bucket, Limiter};

pub struct Room {
    snapshot: ArcSwap<Snapshot>,
    /// By second, the places that this gateway has given and the frontier has not passed.
    arrivals: Mutex<BTreeMap<u64, u64>>,
    is_open: AtomicBool,
    is_crowded: AtomicBool,
    pub(super) places_taken: Limiter,
    /// For a fixed `admit`, while nobody waits.
    walk_ins: Bucket,
}

#[derive(Default)]
pub struct Snapshot {
    pub line: WaitingLine,
    /// How fast the frontier passes visitors, on the whole fleet.
    pub per_second: f64,
    /// A place before this was called a whole session ago, and is lost.
    pub expired_before_us: u64,
    pub other_gateways: u64,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub place: u64,
    pub wait_seconds: u64,
}

impl Room {
    pub fn within(bytes: usize) -> Room {
        Room {
            snapshot: ArcSwap::default(),
            arrivals: Mutex::default(),
            is_open: false.into(),
            is_crowded: false.into(),
            places_taken: Limiter::within(bytes),
            walk_ins: Bucket::default(),
        }
    }

    /// Whether anyone is waiting.
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Whether visitors must be told apart. Until then nobody gets a cookie.
    pub fn is_crowded(&self, admit: Admit) -> bool {
        self.is_crowded.load(Relaxed) || self.is_open() || matches!(admit, Admit::Fixed(_))
    }

    pub fn snapshot(&self) -> arc_swap::Guard<Arc<Snapshot>> {
        self.snapshot.load()
    }

    pub(super) fn position_of(&self, visitor: &Visitor) -> Option<u64> {
        let Standing::Waiting { position_us } = visitor.pass?.standing else { return None };
        (position_us >= self.snapshot().expired_before_us).then_some(position_us)
    }

    pub(super) fn may_enter(&self, admit: Admit, visitor: &Visitor, now: Now) -> bool {
        match (self.position_of(visitor), admit) {
            (Some(position_us), _) if position_us < self.snapshot().line.frontier_us => true,
            _ if self.is_open() => false,
            (_, Admit::Fixed(rate)) => {
                let interval_ns = rate.interval_ns * (1 + self.snapshot().other_gateways);
                let own_share = Rate { interval_ns, burst: (1_000_000_000 / interval_ns).max(1) };
                self.walk_ins.charge(own_share, now.steady_ns).is_ok()
            }
            _ => true,
        }
    }

    /// Returns the position, which is never one that the frontier has reached.
    pub(super) fn take_place(&self, arrived: Now) -> u64 {
        let mut arrivals = self.arrivals.lock();
        let second = arrived.unix_seconds().unsigned_abs().max(self.snapshot().line.frontier_us.div_ceil(SECOND_US));
        *arrivals.entry(second).or_default() += 1;
        self.is_open.store(true, Relaxed);
        second * SECOND_US + fastrand::u64(..SECOND_US)
    }

    pub(super) fn estimate(&self, position_us: u64) -> Estimate {
        let snapshot = self.snapshot();
        let ahead = snapshot.line.ahead_of(position_us);
        Estimate { place: ahead as u64 + 1, wait_seconds: (ahead / snapshot.per_second.max(f64::EPSILON)) as u64 }
    }

    /// `next` makes the new snapshot from this gateway's counts. Returns those counts, for the other gateways.
    pub fn update(&self, is_crowded: bool, next: impl FnOnce(&Counts) -> Snapshot) -> Counts {
        let mut arrivals = self.arrivals.lock();
        let counts = arrivals::summarise(&arrivals);
        let snapshot = next(&counts);
        *arrivals = arrivals.split_off(&(snapshot.line.frontier_us / SECOND_US));
        self.is_open.store(snapshot.line.waiting() > 0.0, Relaxed);
        self.is_crowded.store(is_crowded, Relaxed);
        self.snapshot.store(Arc::new(snapshot));
        counts
    }
}
