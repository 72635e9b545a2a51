//! A thread's lanes that wait for their next request, or for their deadline.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior};

use super::inbox::Inbox;
use super::lane::Lane;
use crate::clock;
use crate::domain::time;
use crate::edge::worker_thread::{SAFE_FOR, WorkerThread};

/// A lane outlives its deadline by at most this.
const SWEEP_EVERY: Duration = Duration::from_millis(50);
/// A draining process keeps an idle connection this long, for a request that is already on its way.
const DRAIN_GRACE_NS: u64 = 1_000_000_000;

pub struct IdleSet {
    thread: &'static WorkerThread,
    inbox: &'static Inbox<Lane>,
    slots: Vec<(Option<Box<Lane>>, Waker)>,
    /// By slot. Kept apart from the lanes so that a sweep reads little memory. `u64::MAX` for a free slot.
    deadlines_ns: Vec<u64>,
    free: Vec<usize>,
    /// Lanes that have work to do without waiting for their socket.
    #[expect(clippy::vec_box, reason = "a lane is moved often, and is large")]
    runnable: Vec<Box<Lane>>,
    sweeps: Interval,
}

impl IdleSet {
    pub fn new(thread: &'static WorkerThread, inbox: &'static Inbox<Lane>) -> IdleSet {
        let mut sweeps = tokio::time::interval(SWEEP_EVERY);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        IdleSet {
            thread,
            inbox,
            slots: Vec::new(),
            deadlines_ns: Vec::new(),
            free: Vec::new(),
            runnable: Vec::new(),
            sweeps,
        }
    }

    /// Waits until some lanes have something to do, and moves them to `ready`.
    #[expect(clippy::vec_box, reason = "a lane is moved often, and is large")]
    pub async fn take_ready(&mut self, ready: &mut Vec<Box<Lane>>) {
        // Even with work waiting, the thread's other tasks and sockets run first.
        if !self.runnable.is_empty() || !self.inbox.is_empty() {
            tokio::task::yield_now().await;
        }
        poll_fn(|cx| {
            let mut mail = self.inbox.lock();
            ready.append(&mut self.runnable);
            ready.append(&mut mail.connections);
            ready.extend(mail.woken_slots.drain(..).filter_map(|slot| self.remove(slot)));
            mail.reader = ready.is_empty().then(|| cx.waker().clone());
            drop(mail);
            while self.free.len() < self.slots.len() && self.sweeps.poll_tick(cx).is_ready() {
                self.sweep();
            }
            if ready.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    pub fn insert(&mut self, mut lane: Box<Lane>, now_ns: u64) {
        if lane.has_work() {
            return self.runnable.push(lane);
        }
        // A client that never stops sending is never idle, so a sweep would miss its deadline.
        if lane.deadline_ns <= now_ns {
            return lane.close();
        }
        let slot = self.free.last().copied().unwrap_or_else(|| self.add_slot());
        let (occupant, waker) = &mut self.slots[slot];
        match lane.socket.poll_input(&mut Context::from_waker(waker)) {
            Poll::Pending => {
                self.free.pop();
                self.deadlines_ns[slot] = lane.deadline_ns;
                *occupant = Some(lane);
            }
            Poll::Ready(Ok(())) => self.runnable.push(lane),
            Poll::Ready(Err(_)) => {}
        }
    }

    #[cold]
    fn add_slot(&mut self) -> usize {
        let slot = self.slots.len();
        self.slots.push((None, self.inbox.waker_for(slot)));
        self.deadlines_ns.push(u64::MAX);
        self.free.push(slot);
        slot
    }

    fn remove(&mut self, slot: usize) -> Option<Box<Lane>> {
        let lane = self.slots[slot].0.take()?;
        self.deadlines_ns[slot] = u64::MAX;
        self.free.push(slot);
        Some(lane)
    }

    #[cold]
    fn evict_longest_idle(&mut self, now_ns: u64) {
        let timeouts = self.thread.gateway.rules.load().config.timeouts;
        let idle_since = |(slot, (lane, _)): (usize, &(Option<Box<Lane>>, Waker))| {
            Some((lane.as_ref().filter(|lane| !lane.is_holder)?.idle_since_ns(&timeouts), slot))
        };
        let mut idle: Vec<_> = self.slots.iter().enumerate().filter_map(idle_since).collect();
        idle.retain(|(since_ns, _)| since_ns + time::nanos(SAFE_FOR) < now_ns);
        let count = self.thread.evictions.owed().min(idle.len());
        if count < idle.len() {
            idle.select_nth_unstable(count);
        }
        for (_, slot) in idle[..count].iter().take_while(|_| self.thread.evictions.take()) {
            self.deadlines_ns[*slot] = now_ns;
        }
    }

    fn sweep(&mut self) {
        let now_ns = clock::steady_ns();
        if self.thread.gateway.is_draining() {
            for ((lane, _), deadline_ns) in self.slots.iter_mut().zip(&mut self.deadlines_ns) {
                if let Some(lane) = lane.as_mut().filter(|lane| lane.is_between_requests()) {
                    lane.deadline_ns = lane.deadline_ns.min(now_ns + DRAIN_GRACE_NS);
                    *deadline_ns = lane.deadline_ns;
                }
            }
        }
        if self.thread.evictions.owed() > 0 {
            self.evict_longest_idle(now_ns);
        }
        for slot in 0..self.slots.len() {
            if self.deadlines_ns[slot] <= now_ns {
                self.remove(slot).iter_mut().for_each(|lane| lane.close());
            }
        }
    }
}
