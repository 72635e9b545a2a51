//! Moves the waiting room's frontier as fast as the origin allows, and shares it with the other gateways.
//!
//! Each gateway posts its own counts, frontier and pace, and moves the furthest frontier at the sum of the paces.
//! So Redis holds nothing that is missed when it is lost, and a visitor causes no write.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};

use super::Service;
use super::origin_queue::Status;
use crate::config::Config;
use crate::config::values::Admit;
use crate::domain::arrivals::{Counts, SECOND_US, WaitingLine};
use crate::domain::ids::OrderId;
use crate::domain::time::Millis;
use crate::gate::Rules;
use crate::gate::site::Priority;
use crate::gate::site::room::Snapshot;
use crate::{clock, tasks};

const TICK: Duration = Duration::from_millis(100);
const SHARE_EVERY: Duration = Duration::from_millis(500);
/// A gateway that has not been heard for this long no longer adds to the pace. Its visitors still count.
const SILENT_AFTER: Millis = 3000;
/// The frontier aims to keep this many seconds of the origin's work queued, which covers the time that called
/// visitors take to come back.
const BACKLOG_SECONDS: f64 = 1.5;
/// Visitors who have left are passed more quickly, by a factor that rises while the origin has nothing queued.
const SPEED_UP: f64 = 1.05;
const SLOW_DOWN: f64 = 0.85;
const MOST_SPEED_UP: f64 = 10_000.0;
const HISTORY_STEP: Millis = 1000;

/// What one gateway tells the others.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Post {
    frontier_us: u64,
    counts: Counts,
    per_second: f64,
    is_saturated: bool,
    usual_times: Vec<(u8, u64)>,
}

/// Each field has one writer. It has no lock, as both tasks also take the origin queue's.
#[derive(Default)]
struct Board {
    own: ArcSwap<Post>,
    /// With the time at which each was posted.
    others: ArcSwap<Vec<(Millis, Post)>>,
}

pub fn spawn(service: &'static Service, rules: &'static ArcSwap<Rules>) {
    let board = Arc::new(Board::default());
    let (moving, name) = (board.clone(), OrderId::generate(clock::wall()));
    tokio::spawn(tasks::supervise("moving the waiting room", move || {
        let board = moving.clone();
        async move {
            let mut pace = Pace { speed_up: 1.0, per_second: 0.0, history: VecDeque::new() };
            let mut ticks = tokio::time::interval(TICK);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                pace.step(service, &rules.load().config, &board);
            }
        }
    }));
    tokio::spawn(tasks::repeat("sharing the waiting room", SHARE_EVERY, move || {
        let board = board.clone();
        async move { if rules.load().config.site.has_origin() { share(service, name, &board).await } else { Ok(()) } }
    }));
}

async fn share(service: &Service, name: OrderId, board: &Board) -> anyhow::Result<()> {
    let own = Post { usual_times: service.origin_queue.usual_times(), ..Post::clone(&board.own.load()) };
    let posts = service.store.post("room", name.as_str(), &serde_json::to_string(&own)?).await?;
    let read = |(at, text): (Millis, String)| Some((at, serde_json::from_str::<Post>(&text).ok()?));
    let others: Vec<_> = posts.into_iter().filter_map(read).collect();
    others.iter().for_each(|(_, post)| service.origin_queue.hear_usual_times(&post.usual_times));
    board.others.store(Arc::new(others));
    Ok(())
}

struct Pace {
    speed_up: f64,
    /// A moving average of the fleet's pace, for estimates.
    per_second: f64,
    /// Where the frontier has been during the last session.
    history: VecDeque<(Millis, u64)>,
}

impl Pace {
    fn step(&mut self, service: &Service, config: &Config, board: &Board) {
        let (room, status, now) = (&service.gate.room, service.origin_queue.tick(), clock::wall());
        let (now_us, others) = (now.unsigned_abs() * 1000, board.others.load());
        let alive = || others.iter().filter(|(at, _)| now - at < SILENT_AFTER).map(|(_, post)| post);
        let gateways = 1 + alive().count() as u64;
        let (own_pace, least_pace) = match config.site.room.admit {
            Admit::Fixed(rate) => (rate.per_second() / gateways as f64, rate.per_second()),
            _ => (self.follow_origin(&status, room.is_open()), status.per_second * gateways as f64 / 2.0),
        };
        let pace = own_pace + alive().map(|post| post.per_second).sum::<f64>();
        self.per_second += (pace - self.per_second) / 50.0;
        // A gateway whose clock is far ahead must not put the frontier in the future.
        let heard_us = alive().map(|post| post.frontier_us).max().unwrap_or(0).min(now_us + SECOND_US);
        let mut frontier_us = room.snapshot().line.frontier_us.max(heard_us);
        let is_saturated = status.is_saturated || alive().any(|post| post.is_saturated);
        let is_crowded = is_saturated && config.site.room.admit != Admit::Off;
        let counts = room.update(is_crowded, |own| {
            let others = others.iter().flat_map(|(_, post)| &post.counts);
            let mut line = WaitingLine::new(frontier_us, own.iter().chain(others).copied());
            line.advance(
                if config.site.room.admit == Admit::Off { f64::MAX } else { pace * TICK.as_secs_f64() },
                now_us,
            );
            frontier_us = line.frontier_us;
            let expired_before_us = self.frontier_a_session_ago(frontier_us, config, now);
            Snapshot {
                line,
                per_second: self.per_second.max(least_pace),
                expired_before_us,
                other_gateways: gateways - 1,
            }
        });
        let own =
            Post { frontier_us, counts, per_second: own_pace, is_saturated: status.is_saturated, ..Post::default() };
        board.own.store(Arc::new(own));
    }

    /// Visitors to call each second, for this gateway's part of the origin.
    fn follow_origin(&mut self, status: &Status, is_open: bool) -> f64 {
        let backlog = status.waiting[..=Priority::Entering as usize].iter().sum::<usize>() as f64;
        self.speed_up = match backlog {
            _ if !is_open => 1.0,
            0.0 => (self.speed_up * SPEED_UP).min(MOST_SPEED_UP),
            _ if backlog > status.per_second => (self.speed_up * SLOW_DOWN).max(1.0),
            _ => self.speed_up,
        };
        self.speed_up * (status.per_second * BACKLOG_SECONDS - backlog).max(0.0)
    }

    fn frontier_a_session_ago(&mut self, frontier_us: u64, config: &Config, now: Millis) -> u64 {
        let session = config.site.room.session.millis();
        if self.history.back().is_none_or(|(at, _)| now - at >= HISTORY_STEP.max(session / 100)) {
            self.history.push_back((now, frontier_us));
        }
        while self.history.get(1).is_some_and(|(at, _)| now - at >= session) {
            self.history.pop_front();
        }
        self.history.front().filter(|(at, _)| now - at >= session).map_or(0, |(_, frontier_us)| *frontier_us)
    }
}
