//! People on the shop's pages. They keep cookies, and come back when `Refresh` tells them to.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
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

#[derive(Clone, Copy, PartialEq)]
pub enum Who {
    Newcomer,
    /// Has had a page already.
    Admitted,
    Holder,
}

/// One page that someone wanted, with all their tries.
pub struct View {
    pub who: Who,
    asked: Instant,
    pub came: Option<Instant>,
    /// From the first try until the page came, or until the play ended.
    pub took: Duration,
}

#[derive(Default)]
pub struct Seen {
    views: Vec<View>,
    /// Each reply's time, whose it was, and whether it was the page.
    pub replies: Vec<(Instant, Who, bool)>,
    /// When each visitor who has yet to get in arrived.
    waiting: BTreeSet<(Instant, usize)>,
    /// The most by which a visitor who got in had arrived after one who still waited.
    pub overtook: Duration,
}

impl Seen {
    /// Counts the pages that never came, with the time that they have taken so far.
    pub fn finish(&mut self) {
        self.views.iter_mut().filter(|view| view.came.is_none()).for_each(|view| view.took = view.asked.elapsed());
    }

    /// Those that had not come by `start`.
    pub fn views_since(&self, start: Instant, who: Who) -> impl Iterator<Item = &View> {
        self.views.iter().filter(move |view| view.who == who && view.came.is_none_or(|came| came >= start))
    }

    pub fn seconds_since(&self, start: Instant, who: Who) -> impl Iterator<Item = f64> {
        self.views_since(start, who).map(|view| view.took.as_secs_f64())
    }
}

impl Visitors<'_> {
    pub fn browser(&self, number: usize) -> Browser {
        Browser::new(&self.fronts[number % self.fronts.len()], User::new(number), &Arc::default())
    }

    /// Returns whether the page came, which it always does for someone who is `willing` to wait.
    async fn view(&self, browser: &mut Browser, path: &str, who: Who, willing: bool) -> Result<bool> {
        let (asked, index) = (Instant::now(), self.seen.borrow().views.len());
        self.seen.borrow_mut().views.push(View { who, asked, came: None, took: Duration::ZERO });
        loop {
            let reply = browser.fetch(Kind::Page, path).await?;
            ensure!(matches!(reply.status, 200 | 500..=504), "{path} got {}", reply.status);
            self.seen.borrow_mut().replies.push((Instant::now(), who, reply.status == 200));
            if reply.status == 200 {
                self.seen.borrow_mut().views[index] =
                    View { who, asked, came: Some(Instant::now()), took: asked.elapsed() };
                return Ok(true);
            }
            // Several crowds run at once, and their idle connections would use up the descriptors.
            browser.disconnect();
            if !willing {
                return Ok(false);
            }
            let refresh = reply.header("refresh").and_then(|seconds| seconds.parse().ok());
            sleep(refresh.map_or(RELOAD_AFTER, Duration::from_secs)).await;
        }
    }

    /// Views `paths` in turn. A visitor who is not `willing` to wait leaves at the first refusal.
    pub async fn visit(&self, number: usize, paths: impl IntoIterator<Item = &str>, willing: bool) -> Result<()> {
        let (mut browser, arrival, mut paths) = (self.browser(number), (Instant::now(), number), paths.into_iter());
        self.seen.borrow_mut().waiting.extend(willing.then_some(arrival));
        if !self.view(&mut browser, paths.next().unwrap_or("/"), Who::Newcomer, willing).await? {
            return Ok(());
        }
        if willing {
            let seen = &mut *self.seen.borrow_mut();
            seen.overtook = seen.overtook.max(seen.waiting.first().map_or(Duration::ZERO, |first| arrival.0 - first.0));
            seen.waiting.remove(&arrival);
        }
        for path in paths {
            sleep(READING_TIME.mul_f64(0.5 + fastrand::f64())).await;
            self.view(&mut browser, path, Who::Admitted, true).await?;
        }
        Ok(())
    }

    /// Views `pages` pages as the holder of an order.
    pub async fn check_out(&self, number: usize, path: &str, pages: usize) -> Result<()> {
        let mut browser = self.browser(number);
        for _ in 0..pages {
            self.view(&mut browser, path, Who::Holder, true).await?;
            sleep(HOLDER_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
        }
        Ok(())
    }
}
