//! Bounds the requests at the origin. Those past the bound wait here, where their order can be chosen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock;
use crate::config::values::Concurrency;
use crate::domain::concurrency::{Controller, Sample};
use crate::gate::site::{Priority, Rank};
use crate::semaphore::{KeyedSemaphore, Permit, Semaphore};

const WAIT_BEFORE_ROOM: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const RECHECK_EVERY: Duration = Duration::from_secs(1);
/// For each priority.
const MOST_WAITING: usize = 4096;
/// A copied cookie or a holder's script gets no more of the queue than a browser would use.
const MOST_PER_VISITOR: usize = 100;
const MOST_PER_ADDRESS: usize = MOST_WAITING / 2;
/// Every so many turns go to the lowest priority, so that a callback without a route is not starved.
const OTHER_EVERY: u64 = 8;
/// A request whose body is still arriving counts this long, or slow uploads could take every slot.
const UPLOAD_LEASE_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct OriginQueue {
    state: Mutex<State>,
    shares: KeyedSemaphore,
    room_look_ups: Semaphore,
}

#[derive(Default)]
struct State {
    controller: Controller,
    /// `None` while the controller sets the bound.
    fixed: Option<usize>,
    /// By slot id, when the slot stops counting.
    at_origin: foldhash::HashMap<u64, u64>,
    /// By priority, then position and slot id.
    waiting: [BTreeMap<(u64, u64), oneshot::Sender<()>>; Priority::COUNT],
    last_id: u64,
    turns: u64,
}

pub struct Status {
    pub limit: usize,
    pub at_origin: usize,
    pub waiting: [usize; Priority::COUNT],
    pub is_saturated: bool,
    /// Replies a second while the limit is reached.
    pub per_second: f64,
}

/// One request's place in the queue, and then at the origin. Dropping it lets the next one go.
pub struct Slot {
    queue: &'static OriginQueue,
    id: u64,
    queued_as: Option<Rank>,
    sent_ns: u64,
    load: usize,
}

impl OriginQueue {
    /// A slot, if one is free and nobody waits for it.
    pub fn try_acquire(&'static self, setting: Concurrency) -> Option<Slot> {
        let (mut state, sent_ns) = (self.state.lock(), clock::steady_ns());
        state.fixed = if let Concurrency::Fixed(limit) = setting { Some(limit) } else { None };
        (state.at_origin.len() < state.limit() && state.waiting.iter().all(BTreeMap::is_empty)).then(|| {
            let id = state.new_id();
            state.send(id, sent_ns);
            Slot { queue: self, id, queued_as: None, sent_ns, load: state.at_origin.len() }
        })
    }

    /// `None` if the queue is full, or the slot has not come in time. One who `has_room` to wait in gives up sooner.
    pub async fn acquire(&'static self, rank: Rank, has_room: bool) -> Option<Slot> {
        let is_visitor = matches!(rank.priority, Priority::Holder | Priority::Admitted);
        let _share =
            self.shares.try_acquire(rank.owner.into(), if is_visitor { MOST_PER_VISITOR } else { MOST_PER_ADDRESS })?;
        let (wake, mut woken) = oneshot::channel();
        let mut slot = {
            let mut state = self.state.lock();
            let id = state.new_id();
            let waiting =
                Some(&mut state.waiting[rank.priority as usize]).filter(|waiting| waiting.len() < MOST_WAITING)?;
            waiting.insert((rank.position_us, id), wake);
            state.dispatch(clock::steady_ns());
            Slot { queue: self, id, queued_as: Some(rank), sent_ns: 0, load: 0 }
        };
        let started = Instant::now();
        while tokio::time::timeout(RECHECK_EVERY, &mut woken).await.is_err() {
            // Slow pages alone do not open the room: the bound is still growing to fit them.
            if started.elapsed() >= if has_room && self.status().is_saturated { WAIT_BEFORE_ROOM } else { LONGEST_WAIT }
            {
                return None;
            }
        }
        (slot.queued_as, slot.sent_ns, slot.load) = (None, clock::steady_ns(), self.state.lock().at_origin.len());
        Some(slot)
    }

    /// Leave to ask the shop about a visitor in the room. Few may at once, or they would crowd out those who are in.
    pub fn try_room_look_up(&self) -> Option<Permit> {
        self.room_look_ups.try_acquire(self.state.lock().limit())
    }

    /// Call several times a second. It frees the slots of requests that hang, and lets the bound grow without replies.
    pub fn tick(&self) -> Status {
        let (mut state, now_ns) = (self.state.lock(), clock::steady_ns());
        state.at_origin.retain(|_, until_ns| *until_ns > now_ns);
        state.dispatch(now_ns);
        drop(state);
        self.status()
    }

    pub fn status(&self) -> Status {
        let state = self.state.lock();
        Status {
            limit: state.limit(),
            at_origin: state.at_origin.len(),
            waiting: state.waiting.each_ref().map(BTreeMap::len),
            is_saturated: match state.fixed {
                Some(_) => state.waiting.iter().any(|waiting| !waiting.is_empty()),
                None => state.controller.is_saturated(clock::steady_ns()),
            },
            per_second: state.controller.per_second(state.fixed),
        }
    }

    pub fn usual_times(&self) -> Vec<(u8, u64)> {
        self.state.lock().controller.usual_times()
    }

    pub fn hear_usual_times(&self, times: &[(u8, u64)]) {
        self.state.lock().controller.hear_usual_times(times);
    }
}

impl State {
    fn limit(&self) -> usize {
        self.fixed.unwrap_or_else(|| self.controller.limit())
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A number that the operator gave is exact, so its slots count until they are answered.
    fn lease_end_ns(&self, now_ns: u64) -> u64 {
        if self.fixed.is_some() { u64::MAX } else { now_ns + self.controller.overdue_ns() }
    }

    fn send(&mut self, id: u64, now_ns: u64) {
        self.controller.on_send(now_ns, self.at_origin.len());
        self.at_origin.insert(id, self.lease_end_ns(now_ns));
    }

    fn dispatch(&mut self, now_ns: u64) {
        while let Some(first) = self.waiting.iter().position(|waiting| !waiting.is_empty()) {
            let is_holder = first == Priority::Holder as usize;
            // A holder need not wait for a slot: the origin's short queue is delay enough.
            let extra = if is_holder && self.fixed.is_none() { 1 + self.limit() / 4 } else { 0 };
            if self.at_origin.len() >= self.limit() + extra {
                return self.controller.on_waiting(now_ns);
            }
            self.turns += 1;
            let is_others_turn = !is_holder && self.turns.is_multiple_of(OTHER_EVERY);
            let other = if is_others_turn { self.waiting[Priority::Other as usize].pop_first() } else { None };
            if let Some(((_, id), wake)) = other.or_else(|| self.waiting[first].pop_first()) {
                self.send(id, now_ns);
                let _ = wake.send(());
            }
        }
    }
}

impl Slot {
    pub fn upload_started(&self) {
        if let Some(until_ns) = self.queue.state.lock().at_origin.get_mut(&self.id) {
            *until_ns = self.sent_ns + UPLOAD_LEASE_NS;
        }
    }

    /// The origin's time starts now.
    pub fn upload_ended(&mut self) {
        let mut state = self.queue.state.lock();
        self.sent_ns = clock::steady_ns();
        state.send(self.id, self.sent_ns);
        self.load = state.at_origin.len();
    }

    /// For a reply whose time says how busy the origin is. `kind` is a hash of what was asked for.
    pub fn answered(self, kind: u64) {
        let now = clock::now();
        let sample = Sample { kind, load: self.load, sent_ns: self.sent_ns, answered_ns: now.steady_ns };
        self.queue.state.lock().controller.on_answer(sample, now.wall);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        if let Some(rank) = self.queued_as {
            state.waiting[rank.priority as usize].remove(&(rank.position_us, self.id));
        }
        state.at_origin.remove(&self.id);
        state.dispatch(clock::steady_ns());
    }
}
