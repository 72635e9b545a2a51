//! Plays a crowd as browsers: each has a connection of its own, loads the widget, and waits as the widget does.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::player::Shopper;
use super::{Client, Crowd, CrowdTally, MAX_CONNECTIONS, Next, Traffic, Win, wire};

/// More new connections at once would only queue in this process, and that wait would count as the gateway's latency.
const CONNECTING_AT_ONCE: usize = 64;
/// The widget polls after half of the wait that is left, within these bounds.
const POLLS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(30)];

/// The turns of a queue or a lottery, which the crowd keeps by itself. They start once everyone is due to be there.
pub struct Line {
    /// The stock of each of the crowd's goals. The accounts that are first to want a unit get a turn.
    pub units: Vec<u32>,
    pub between_turns: Duration,
}

/// What the widget asks for, apart from a purchase.
pub struct SalePage {
    script: String,
    sale: String,
    orders: String,
    entry: String,
    line: Option<Line>,
}

impl SalePage {
    pub fn new(prefix: &str, sale: &str, line: Option<Line>) -> Self {
        let (script, sale) = (format!("{prefix}/dropgate.js"), wire::sale_path(prefix, sale));
        Self { script, orders: format!("{sale}/orders"), entry: format!("{sale}/entry"), sale, line }
    }
}

/// What the browsers of one crowd share.
struct Run<'a> {
    crowd: &'a Crowd,
    page: &'a SalePage,
    traffic: &'a Arc<Traffic>,
    started: Instant,
    /// How many accounts get a turn.
    turns: u32,
    connecting: Semaphore,
    tally: RefCell<CrowdTally>,
}

struct Browser {
    account: u32,
    shopper: Box<Shopper>,
    client: Client,
    random: fastrand::Rng,
}

impl Crowd {
    /// As `play`, but `connections` is the most browsers that are there at once. The others come later.
    pub async fn play_in_browsers(
        &self,
        page: &SalePage,
        traffic: &Arc<Traffic>,
        login: impl Fn(u32) -> String,
        mut watcher: impl FnMut(Option<&Win>),
    ) -> CrowdTally {
        let tally = RefCell::new(CrowdTally { unfinished: self.accounts(), ..CrowdTally::default() });
        if self.goals.is_empty() {
            return tally.into_inner();
        }
        let units: u64 = page.line.iter().flat_map(|line| &line.units).copied().map(u64::from).sum();
        let turns = units.min(self.accounts().into()) as u32;
        let connecting = Semaphore::new(CONNECTING_AT_ONCE);
        let run = Run { crowd: self, page, traffic, started: Instant::now(), turns, connecting, tally };
        let visits = stream::iter(0..self.accounts()).map(|account| run.visit(account, &login));
        let all = visits.buffer_unordered(self.connections.clamp(1, MAX_CONNECTIONS) as usize).for_each(|win| {
            watcher(win.as_ref());
            let mut tally = run.tally.borrow_mut();
            tally.unfinished -= 1;
            tally.wins.extend(win);
            std::future::ready(())
        });
        // A browser that the timeout cuts off stays counted as unfinished.
        let _ = timeout(self.timeout, all).await;
        CrowdTally { elapsed: run.started.elapsed(), ..run.tally.take() }
    }
}

impl Run<'_> {
    async fn visit(&self, account: u32, login: impl Fn(u32) -> String) -> Option<Win> {
        let (crowd, page) = (self.crowd, self.page);
        sleep_until(self.started + crowd.arrival(account)).await;
        let permit = self.connecting.acquire().await;
        let browser = &mut Browser {
            account,
            shopper: crowd.shopper(account, &login(account)),
            client: Client::browser(&crowd.target, self.traffic),
            random: fastrand::Rng::with_seed(crowd.seed ^ u64::from(account)),
        };
        self.fetch(browser, "GET", &page.script).await;
        self.fetch(browser, "GET", &page.sale).await;
        self.fetch(browser, "GET", &page.orders).await;
        drop(permit);
        if let Some(line) = &page.line
            && !self.wait_for_turn(browser, line).await
        {
            return None;
        }
        loop {
            let step = browser.shopper.buyer.step(crowd.goal(account), &mut browser.client).await;
            self.tally.borrow_mut().count(&step);
            let Some(rest) = crowd.rest(&mut browser.shopper, &step.next, &mut browser.random) else {
                return crowd.win(account, step.next);
            };
            sleep(rest).await;
        }
    }

    /// Enters, and polls until this account's turn, or until the last turn if it gets none.
    async fn wait_for_turn(&self, browser: &mut Browser, line: &Line) -> bool {
        let (account, goals) = (browser.account, self.crowd.goals.len());
        let has_turn = line.units.get(account as usize % goals).is_some_and(|units| account / (goals as u32) < *units);
        let place = if has_turn { account.min(self.turns) } else { self.turns };
        let wait = self.crowd.within.saturating_add(line.between_turns.saturating_mul(place));
        self.fetch(browser, "POST", &self.page.entry).await;
        while let Some(left) = wait.checked_sub(self.started.elapsed()) {
            let pause = (left / 2).clamp(POLLS[0], POLLS[1]).mul_f64(1.0 + 0.3 * browser.random.f64());
            sleep(pause / self.crowd.speed(account)).await;
            self.fetch(browser, "GET", &self.page.sale).await;
        }
        self.fetch(browser, "GET", &self.page.entry).await;
        has_turn
    }

    async fn fetch(&self, browser: &mut Browser, method: &str, path: &str) {
        loop {
            let step = browser.shopper.buyer.fetch(method, path, &mut browser.client).await;
            self.tally.borrow_mut().count(&step);
            let Next::Wait(wait) = step.next else { return };
            sleep(wait.mul_f64(1.0 + browser.random.f64() / 4.0)).await;
        }
    }
}
