//! One origin's queue and slots. Times are in seconds.

use super::queue::{Class, Queue, VISITORS};
use super::slots::{Progress, Slots, State};
use super::{Concurrency, Request};

/// A queue that takes this long to serve means a crowd. In a crowd the line aims to keep about this much queued.
pub const LONG_QUEUE: f64 = 1.0;
/// A crowd is over once the queue has been short for this long, and the line is empty.
const CROWD_LINGERS: f64 = 3.0;

pub struct Waiter<W> {
    pub request: Request,
    pub class: Class,
    pub waker: W,
}

pub struct OriginState<W> {
    pub slots: Slots,
    pub queue: Queue<Waiter<W>>,
    pub is_crowded: bool,
    is_line_open: bool,
    long_queue_at: f64,
    /// A request has had to wait since the last tick.
    pub is_waited_for: bool,
    pub used_at: f64,
}

impl<W> OriginState<W> {
    pub fn new(now: f64) -> OriginState<W> {
        OriginState {
            slots: Slots::new(),
            queue: Queue::default(),
            is_crowded: false,
            is_line_open: false,
            long_queue_at: f64::MIN,
            is_waited_for: false,
            used_at: now,
        }
    }

    pub fn limit(&self, concurrency: Concurrency) -> usize {
        match concurrency {
            Concurrency::Auto => self.slots.bound.limit(),
            Concurrency::Fixed(limit) => limit,
            Concurrency::Off => usize::MAX,
        }
    }

    pub fn state(&self, concurrency: Concurrency) -> State {
        match concurrency {
            Concurrency::Auto if self.is_crowded => State::Crowded,
            Concurrency::Auto => State::Calm,
            _ => State::Fixed,
        }
    }

    pub fn rate(&self) -> f64 {
        self.slots.bound.reply_rate().max(1.0)
    }

    /// How long the queued requests of these classes will take.
    pub fn backlog(&self, classes: &[Class]) -> f64 {
        classes.iter().map(|class| self.queue.len(*class)).sum::<usize>() as f64 / self.rate()
    }

    pub fn oldest_wait(&self, class: Class, now: f64) -> f64 {
        self.queue.oldest(class).map_or(0.0, |(_, oldest)| now - oldest.since)
    }

    /// Sends the next request, if a slot is free for it.
    pub fn next(&mut self, concurrency: Concurrency, now: f64) -> Option<Waiter<W>> {
        let (limit, counts) = (self.limit(concurrency), self.slots.counts());
        // A holder need not wait for a slot, as the origin's short queue is delay enough.
        let has_spare = concurrency == Concurrency::Auto && !self.slots.bound.has_ceiling();
        let holders_limit = if has_spare { limit + 1 + limit / 4 } else { limit };
        let visitors_wait = self.is_line_open || self.backlog(&VISITORS) > 0.0;
        let are_admitted_behind = self.backlog(&[Class::Holder, Class::Admitted]) > LONG_QUEUE;
        let (id, class, waiter) = self.queue.pop(|class| match class {
            Class::Holder => counts.all < holders_limit,
            _ if counts.all >= limit => false,
            Class::Admitted => true,
            // Each one let in would add all of their pages and calls.
            Class::Entering => !are_admitted_behind,
            // Slow requests of theirs must not fill the slots either.
            _ => !visitors_wait || counts.not_visitors < (limit / 8).max(1),
        })?;
        self.slots.send(id, waiter.request.path, VISITORS.contains(&class), self.state(concurrency), now);
        Some(waiter)
    }

    pub fn report(&mut self, id: u64, progress: Progress, concurrency: Concurrency, now: f64) {
        self.slots.report(id, progress, self.state(concurrency), now);
    }

    /// `stays_crowded` while the line is open. `is_crowded_elsewhere` if another gateway has a long queue.
    pub fn tick(&mut self, stays_crowded: bool, is_crowded_elsewhere: bool, elapsed: f64, now: f64, wall: f64) {
        if self.backlog(Class::ALL) > LONG_QUEUE
            || VISITORS.iter().any(|class| self.oldest_wait(*class, now) > LONG_QUEUE)
        {
            self.long_queue_at = now;
        }
        self.is_crowded = self.has_long_queue(now) || is_crowded_elsewhere || (self.is_crowded && stays_crowded);
        self.is_line_open = stays_crowded && self.is_crowded;
        let is_waited_for = std::mem::take(&mut self.is_waited_for) || self.queue.total() > 0;
        let (counts, own) = (self.slots.counts(), &mut self.slots.bound.own);
        (own.at_origin, own.queued) = ((own.at_origin * (1.0 - elapsed)).max(counts.open as f64), self.queue.total());
        own.working += (counts.open as f64 - own.working) * (4.0 * elapsed).min(1.0);
        self.slots.bound.tick(is_waited_for && 2 * counts.failed <= counts.all, self.is_crowded, elapsed, now, wall);
        self.slots.tick(now);
        self.queue.tick(self.rate(), elapsed);
    }

    pub fn has_long_queue(&self, now: f64) -> bool {
        now - self.long_queue_at < CROWD_LINGERS
    }
}
