//! A crowd, and how it is played over connections that it shares. It is bounded in count and time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::time::Duration;

use compact_str::CompactString;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::Instant;

use super::{Buyer, BuyerResult, BuyerStep, Client, Goal, Histogram, Next, Target};

/// The most people, and the most bots, in one crowd. Each takes about 500 bytes while it shops.
pub const MAX_USERS: u32 = 5_000_000;
pub const MAX_CONNECTIONS: u32 = 60_000;
/// A bot clicks this many times faster than a person, and gives up after this many times more refusals.
const BOT_SPEED: u32 = 100;

/// Who comes, and how they behave. Accounts are numbered from 0: the bots, then the people.
#[derive(Clone, Debug)]
pub struct Crowd {
    pub target: Target,
    /// Account `n` wants goal `n % goals.len()`.
    pub goals: Vec<Goal>,
    pub people: u32,
    /// Bots arrive at the first instant, and ignore `Retry-After` and `poll_after`.
    pub bots: u32,
    /// Refusals after which a person gives up.
    pub clicks: u32,
    /// People arrive over this time, half of them in its first eighth.
    pub within: Duration,
    /// Mean time between a person's clicks.
    pub think: Duration,
    pub connections: u32,
    /// Whoever has not finished by then is counted as unfinished.
    pub timeout: Duration,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Win {
    pub account: u32,
    pub bot: bool,
    pub order: String,
}

#[derive(Clone, Debug, Default)]
pub struct CrowdTally {
    /// Replies by their code.
    pub codes: BTreeMap<CompactString, u64>,
    /// From sending a request to having its reply. Waiting for a free connection is not included.
    pub latency: Histogram,
    pub wins: Vec<Win>,
    pub unfinished: u32,
    pub elapsed: Duration,
}

impl CrowdTally {
    pub(super) fn count(&mut self, step: &BuyerStep) {
        *self.codes.entry(step.code.clone()).or_default() += 1;
        self.latency.record(step.latency);
    }
}

pub(super) struct Shopper {
    account: u32,
    clicks_left: u32,
    pub(super) buyer: Buyer,
}

impl Crowd {
    /// `login` gives the JWT of an account. `watcher` hears of each account that finishes, with its win if it has
    /// one. Dropping the future stops the crowd.
    pub async fn play(&self, login: impl Fn(u32) -> String, mut watcher: impl FnMut(Option<&Win>)) -> CrowdTally {
        let accounts = self.accounts();
        let mut tally = CrowdTally { unfinished: accounts, ..CrowdTally::default() };
        if self.goals.is_empty() {
            return tally;
        }
        let connections = self.connections.clamp(1, MAX_CONNECTIONS);
        let mut idle: Vec<Box<Client>> = (0..connections).map(|_| Client::new(self.target.clone()).into()).collect();
        let mut asking = FuturesUnordered::new();
        let mut resting: HashMap<u32, Box<Shopper>> = HashMap::new();
        // This holds everyone who waits, and the one account that arrives next.
        let mut due: BinaryHeap<Reverse<(Duration, u32)>> = BinaryHeap::new();
        due.extend((accounts > 0).then_some(Reverse((Duration::ZERO, 0))));
        let mut random = fastrand::Rng::with_seed(self.seed);
        let started = Instant::now();

        while tally.unfinished > 0 && started.elapsed() < self.timeout {
            let next = due.peek().filter(|_| !idle.is_empty()).map(|Reverse(next)| *next);
            if let Some((at, account)) = next
                && at <= started.elapsed()
                && let Some(client) = idle.pop()
            {
                due.pop();
                let shopper = resting.remove(&account).unwrap_or_else(|| {
                    due.extend((account + 1 < accounts).then(|| Reverse((self.arrival(account + 1), account + 1))));
                    self.shopper(account, &login(account))
                });
                asking.push(self.ask(shopper, client));
                continue;
            }
            let wake = started + next.map_or(self.timeout, |(at, _)| at.min(self.timeout));
            let (mut shopper, client, step) = tokio::select! {
                biased;
                Some(answered) = asking.next() => answered,
                () = tokio::time::sleep_until(wake) => continue,
            };
            tally.count(&step);
            if step.next == Next::Now {
                asking.push(self.ask(shopper, client));
                continue;
            }
            idle.push(client);
            let account = shopper.account;
            if let Some(rest) = self.rest(&mut shopper, &step.next, &mut random) {
                due.push(Reverse((started.elapsed() + rest, account)));
                resting.insert(account, shopper);
                continue;
            }
            tally.unfinished -= 1;
            let win = self.win(account, step.next);
            watcher(win.as_ref());
            tally.wins.extend(win);
        }
        tally.elapsed = started.elapsed();
        tally
    }

    pub(super) fn accounts(&self) -> u32 {
        self.bots.min(MAX_USERS) + self.people.min(MAX_USERS)
    }

    pub(super) fn win(&self, account: u32, last: Next) -> Option<Win> {
        match last {
            Next::Done(BuyerResult::Won(order)) => Some(Win { account, bot: account < self.bots, order }),
            _ => None,
        }
    }

    pub(super) fn goal(&self, account: u32) -> &Goal {
        &self.goals[account as usize % self.goals.len()]
    }

    pub(super) fn speed(&self, account: u32) -> u32 {
        if account < self.bots { BOT_SPEED } else { 1 }
    }

    pub(super) fn arrival(&self, account: u32) -> Duration {
        let before = f64::from(account.saturating_sub(self.bots)) / f64::from(self.people.max(1));
        self.within.mul_f64(before.powi(3))
    }

    pub(super) fn shopper(&self, account: u32, login: &str) -> Box<Shopper> {
        let clicks_left = self.clicks.saturating_mul(self.speed(account));
        Box::new(Shopper { account, clicks_left, buyer: Buyer::new(self.goal(account), login) })
    }

    async fn ask(&self, mut shopper: Box<Shopper>, mut client: Box<Client>) -> (Box<Shopper>, Box<Client>, BuyerStep) {
        let step = shopper.buyer.step(self.goal(shopper.account), &mut client).await;
        (shopper, client, step)
    }

    /// How long until the shopper's next request; `None` if there is none.
    pub(super) fn rest(&self, shopper: &mut Shopper, next: &Next, random: &mut fastrand::Rng) -> Option<Duration> {
        let rest = match next {
            Next::Now => Duration::ZERO,
            Next::Wait(wait) => wait.mul_f64(1.0 + random.f64() / 4.0),
            // People click again when they feel like it, whatever `Retry-After` says.
            Next::Click(_) if shopper.clicks_left > 1 => {
                shopper.clicks_left -= 1;
                self.think.mul_f64(0.5 + random.f64())
            }
            Next::Click(_) | Next::Done(_) => return None,
        };
        Some(rest / self.speed(shopper.account))
    }
}
