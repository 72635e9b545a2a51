//! People on the shop's pages. They keep cookies, and come back when `Refresh` tells them to.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use dropgate::loadgen::Target;
use tokio::time::{Instant, sleep};

use super::origin::Origin;
use crate::browser::{Browser, Kind};
use crate::shop::User;

const READING_TIME: Duration = Duration::from_secs(1);
const HOLDER_PAUSE: Duration = Duration::from_millis(150);
/// A visitor who gets a bare error tries again after this long.
const RELOAD_AFTER: Duration = Duration::from_secs(2);

pub struct Visitors<'a> {
    /// Each visitor keeps to one of these.
    pub fronts: &'a [Target],
    pub origin: &'a Origin,
    pub seen: RefCell<Seen>,
}

#[derive(Default)]
pub struct Seen {
    /// When each visitor who has yet to get in arrived.
    waiting: BTreeSet<(Instant, usize)>,
    /// For each visitor who got in: how much earlier the first of those still waiting had arrived.
    pub overtook_s: Vec<f64>,
    pub refusals: usize,
    /// The time of each page of a holder, divided by the origin's slowdown.
    pub holder_s: Vec<f64>,
    /// When each holder's page that has not come yet was asked for.
    unanswered: BTreeSet<(Instant, usize)>,
}

impl Seen {
    /// Counts the holders' pages that never came, with the time that they have taken so far.
    pub fn finish(mut self) -> Self {
        self.holder_s.extend(self.unanswered.iter().map(|(asked, _)| asked.elapsed().as_secs_f64()));
        self
    }
}

impl Visitors<'_> {
    fn browser(&self, number: usize) -> Browser {
        Browser::new(&self.fronts[number % self.fronts.len()], User::new(number), &Arc::default())
    }

    /// Gives the time to wait if the page was refused.
    async fn try_page(&self, browser: &mut Browser, path: &str) -> Result<Option<Duration>> {
        let reply = browser.fetch(Kind::Page, path).await?;
        ensure!(matches!(reply.status, 200 | 503), "{path} got {}", reply.status);
        if reply.status == 200 {
            return Ok(None);
        }
        self.seen.borrow_mut().refusals += 1;
        // Several crowds run at once, and their idle connections would use up the descriptors.
        browser.disconnect();
        let refresh = reply.header("refresh").and_then(|seconds| seconds.parse().ok());
        Ok(Some(refresh.map_or(RELOAD_AFTER, Duration::from_secs)))
    }

    async fn page(&self, browser: &mut Browser, path: &str) -> Result<()> {
        while let Some(wait) = self.try_page(browser, path).await? {
            sleep(wait).await;
        }
        Ok(())
    }

    /// Views `pages` pages. A visitor who is not `willing` to wait leaves at the first refusal.
    pub async fn visit(&self, number: usize, path: &str, pages: u32, willing: bool) -> Result<()> {
        let (mut browser, arrival) = (self.browser(number), (Instant::now(), number));
        if willing {
            self.seen.borrow_mut().waiting.insert(arrival);
            self.page(&mut browser, path).await?;
            let seen = &mut *self.seen.borrow_mut();
            seen.overtook_s.extend(seen.waiting.first().map(|first| (arrival.0 - first.0).as_secs_f64()));
            seen.waiting.remove(&arrival);
        } else if self.try_page(&mut browser, path).await?.is_some() {
            return Ok(());
        }
        for _ in 1..pages {
            sleep(READING_TIME.mul_f64(0.5 + fastrand::f64())).await;
            self.page(&mut browser, path).await?;
        }
        Ok(())
    }

    /// Views `pages` pages as the holder of an order.
    pub async fn check_out(&self, number: usize, path: &str, pages: usize) -> Result<()> {
        let mut browser = self.browser(number);
        for _ in 0..pages {
            let asked = (Instant::now(), number);
            self.seen.borrow_mut().unanswered.insert(asked);
            self.page(&mut browser, path).await?;
            let took_s = asked.0.elapsed().as_secs_f64() / f64::from(self.origin.slowdown.load(Relaxed));
            self.seen.borrow_mut().unanswered.remove(&asked);
            self.seen.borrow_mut().holder_s.push(took_s);
            sleep(HOLDER_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
        }
        Ok(())
    }
}
