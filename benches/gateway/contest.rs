//! Servers take turns at the same work, round after round, so that a slow moment of the machine hits them all.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::load::{Load, Pace};
use crate::machine::{self, CpuMeter};
use crate::subjects::{Role, Subject};

pub const QUANTILES: [f64; 3] = [0.5, 0.99, 0.999];
const FULL_SPEED_SHARE: f64 = 0.625;

/// Waits for work that a server does after its replies, given the number of replies so far.
type Settle = Box<dyn Fn(usize) -> Result<()>>;

pub struct Entrant {
    pub name: String,
    pub role: Role,
    /// Whose CPU and memory count.
    pub pids: Vec<u32>,
    pub load: Load,
    pub settle: Option<Settle>,
}

impl Entrant {
    pub fn new(subject: &Subject, load: Load) -> Self {
        Self { name: subject.name.into(), role: subject.role, pids: subject.pids(), load, settle: None }
    }

    pub fn named(self, name: &str, role: Role) -> Self {
        Self { name: name.into(), role, ..self }
    }

    fn round(&mut self, length: Duration, offered: Option<f64>) -> Result<Round> {
        let settle = |sent| self.settle.as_ref().map_or(Ok(()), |settle| settle(sent));
        let mut pool = self.load.warm_pool()?;
        settle(pool.sent())?;
        let (cpu, started) = (CpuMeter::start(&self.pids), Instant::now());
        let replies = pool.run_for(Pace::Full, length.mul_f64(FULL_SPEED_SHARE))?.replies as f64;
        settle(pool.sent())?;
        let per_second = replies / started.elapsed().as_secs_f64();
        let mut round = Round { cpu_us: cpu.read().as_secs_f64() * 1e6 / replies, per_second, ..Round::default() };
        if let Some(rate) = offered {
            let latency = pool.run_for(Pace::Fixed(rate), length.mul_f64(1.0 - FULL_SPEED_SHARE))?.latency;
            round.latency_ms = QUANTILES.map(|share| latency.quantile(share).as_secs_f64() * 1e3);
            settle(pool.sent())?;
        }
        round.memory_bytes = machine::memory_bytes(&self.pids);
        Ok(round)
    }
}

#[derive(Clone, Default)]
pub struct Round {
    pub cpu_us: f64,
    pub per_second: f64,
    /// At each of `QUANTILES`.
    pub latency_ms: [f64; 3],
    pub memory_bytes: f64,
}

pub struct Standing {
    pub name: String,
    pub role: Role,
    /// Each figure's mean over the middle half of the rounds.
    pub typical: Round,
    pub cpu_range_us: (f64, f64),
}

pub struct Standings {
    /// Requests a second at which latency was taken.
    pub offered: f64,
    pub all: Vec<Standing>,
    /// The README shows it.
    pub is_headline: bool,
}

impl Standings {
    /// Dropgate is always the first entrant.
    pub fn ours(&self) -> &Round {
        &self.all[0].typical
    }

    /// The lowest `figure` among the peers, if any ran.
    pub fn best_peer(&self, figure: impl Fn(&Round) -> f64) -> Option<f64> {
        self.all.iter().filter(|one| one.role == Role::Peer).map(|one| figure(&one.typical)).reduce(f64::min)
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub fn range(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    (quantile(values.clone(), 0.0), quantile(values, 1.0))
}

/// Not a number if there are no values.
pub fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let values = sorted(values);
    values.get((values.len() as f64 * share) as usize).or(values.last()).copied().unwrap_or(f64::NAN)
}

/// The mean of the middle half. Like a median it ignores a spoilt round, and it jumps less when the machine has two speeds.
pub fn typical(values: impl Iterator<Item = f64>) -> f64 {
    let values = sorted(values);
    let left_out = (values.len() + 1) / 4;
    let middle = &values[left_out..values.len() - left_out];
    middle.iter().sum::<f64>() / middle.len() as f64
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

pub fn run(round_count: u32, seconds: f64, entrants: &mut [Entrant]) -> Result<Standings> {
    let (length, count) = (Duration::from_secs_f64(seconds), entrants.len());
    let mut turn = |index: usize, length, offered| {
        let entrant = &mut entrants[index];
        entrant.round(length, offered).with_context(|| entrant.name.clone())
    };
    // A round that does not count warms each server, and finds a rate that all of them can keep.
    let mut slowest = f64::MAX;
    for index in 0..count {
        slowest = slowest.min(turn(index, length.min(Duration::from_millis(400)), None)?.per_second);
    }
    let digit = 10_f64.powf((slowest / 2.0).log10().floor() - 1.0);
    let offered = (slowest / 2.0 / digit).floor() * digit;

    let mut rounds = vec![Vec::new(); count];
    for round in 0..round_count as usize {
        for index in (0..count).map(|place| (place + round) % count) {
            rounds[index].push(turn(index, length, Some(offered))?);
        }
    }
    let all = entrants.iter().zip(&rounds).map(|(one, rounds)| standing(one, rounds)).collect();
    Ok(Standings { offered, all, is_headline: false })
}

fn standing(entrant: &Entrant, rounds: &[Round]) -> Standing {
    let middle = |figure: &dyn Fn(&Round) -> f64| typical(rounds.iter().map(figure));
    let cpu = || rounds.iter().map(|round| round.cpu_us);
    Standing {
        name: entrant.name.clone(),
        role: entrant.role,
        cpu_range_us: range(cpu()),
        typical: Round {
            cpu_us: typical(cpu()),
            per_second: middle(&|round| round.per_second),
            latency_ms: [0, 1, 2].map(|n| middle(&|round| round.latency_ms[n])),
            memory_bytes: middle(&|round| round.memory_bytes),
        },
    }
}
