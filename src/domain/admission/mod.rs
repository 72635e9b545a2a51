//! Who may reach an origin, and when. Every request for one comes through [`Admission`], and only it gives places in
//! the waiting line and passes. It admits visitors and not requests, as WeChat's DAGOR does: one who is in gets all of
//! their pages and calls, and one who is not gets none.

mod bound;
mod ceiling;
mod fleet;
mod line;
mod mean;
mod origin;
mod pace;
mod paths;
mod queue;
mod request;
mod slots;

use std::collections::BTreeMap;

pub use self::fleet::Post;
use self::fleet::{Fleet, OriginPost};
use self::line::Line;
pub use self::line::Place;
use self::origin::{LONG_QUEUE, OriginState, Waiter};
use self::pace::Pace;
pub use self::queue::Class;
use self::queue::VISITORS;
pub use self::request::{Admit, Concurrency, Pass, Request, Sender, Settings, Standing, Wait};
pub use self::slots::Progress;
use super::time::Now;

/// A newcomer who has waited this many seconds for a slot, or finds this many ahead, opens the line.
const WAIT_BEFORE_LINE: f64 = 2.0;
const MOST_ENTERING: usize = 1024;
const LONGEST_WAIT: f64 = 20.0;
/// An origin that a reload has removed is forgotten after this many seconds.
const UNUSED_AFTER: f64 = 86_400.0;

/// A request in the queue or at the origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotId {
    origin: u64,
    id: u64,
}

/// Why a request is not sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denial {
    Wait(Wait),
    /// It cannot wait in the line.
    Busy,
}

pub struct OriginStatus {
    pub limit: usize,
    pub at_origin: usize,
    pub queued: [usize; Class::COUNT],
    pub is_crowded: bool,
    pub in_line: u64,
}

/// `W` wakes a request that has been queued.
pub struct Admission<W> {
    pub settings: Settings,
    name: u64,
    line: Line,
    pace: Pace,
    fleet: Fleet,
    origins: BTreeMap<u64, OriginState<W>>,
    /// The queued requests that may go, or must give up.
    pub woken: Vec<(W, Result<(), Denial>)>,
    last_id: u64,
    ticked: f64,
}

fn seconds(now: Now) -> f64 {
    now.steady_ns as f64 / 1e9
}

impl<W> Admission<W> {
    /// `name` is random, and tells this process from every other.
    pub fn new(settings: Settings, name: u64, now: Now) -> Admission<W> {
        let (line, pace, fleet, origins) = Default::default();
        Admission { settings, name, line, pace, fleet, origins, woken: Vec::new(), last_id: 0, ticked: seconds(now) }
    }

    /// Whether visitors must be told apart. Until then nobody gets a pass.
    pub fn is_crowded(&self) -> bool {
        self.line.is_open() || self.origins.keys().chain([&0]).any(|origin| self.is_guarded(*origin))
    }

    fn is_guarded(&self, origin: u64) -> bool {
        match self.settings.admit {
            Admit::Auto => self.origins.get(&origin).is_some_and(|origin| origin.is_crowded),
            Admit::PerSecond(_) => true,
            Admit::Off => false,
        }
    }

    fn place_of(&self, request: &Request) -> Option<Place> {
        let Sender::Browser(Some(Pass { standing: Standing::Waiting(place), .. })) = request.sender else {
            return None;
        };
        Some(place).filter(|place| !self.line.has_expired(*place))
    }

    /// The waiting page of a visitor who may not ask the origin yet. `may_take_place` is asked if they have no place.
    pub fn must_wait(&mut self, request: &Request, may_take_place: impl FnOnce() -> bool, now: Now) -> Option<Wait> {
        if request.class() != Class::Entering || !self.is_guarded(request.origin) {
            return None;
        }
        let may_enter = match self.place_of(request) {
            Some(place) => self.line.is_called(place) || !self.line.is_open(),
            None => !self.line.is_open() && self.pace.has_room_for_newcomer(self.settings.admit, seconds(now)),
        };
        (!may_enter).then(|| self.wait(request, may_take_place, now))
    }

    fn wait(&mut self, request: &Request, may_take_place: impl FnOnce() -> bool, now: Now) -> Wait {
        let (kept, is_newcomer) = (self.place_of(request), request.class() == Class::Entering);
        let taken = (is_newcomer && kept.is_none() && may_take_place())
            .then(|| self.line.take_place(now.unix_seconds().unsigned_abs(), 1 + self.fleet.posts().count()));
        let number = match (kept, taken) {
            (Some(place), _) => self.line.number(place),
            (_, Some(place)) => place.first_number,
            _ if is_newcomer => self.line.waiting() as u64 + 1,
            _ => 1,
        };
        let pass = taken.map(|place| Pass { id: self.new_id() ^ self.name, standing: Standing::Waiting(place) });
        Wait { number, seconds: self.pace.seconds_for(number - 1), pass }
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn deny(&mut self, request: &Request, may_take_place: impl FnOnce() -> bool, now: Now) -> Denial {
        if !matches!(request.sender, Sender::Browser(_) | Sender::Holder(_)) || self.settings.admit == Admit::Off {
            return Denial::Busy;
        }
        self.origins.get_mut(&request.origin).into_iter().for_each(|origin| origin.is_crowded = true);
        Denial::Wait(self.wait(request, may_take_place, now))
    }

    /// Whether a request for this origin would be sent at once, whoever made it.
    pub fn is_free(&self, origin: u64) -> bool {
        let has_slot = |own: &OriginState<W>| {
            own.queue.total() == 0 && own.slots.counts().all < own.limit(self.settings.concurrency)
        };
        !self.is_guarded(origin) && self.origins.get(&origin).is_none_or(has_slot)
    }

    /// `waker` is called for a request that is queued. Without that, it may go at once.
    pub fn ask(
        &mut self,
        request: Request,
        may_take_place: impl Fn() -> bool,
        waker: impl FnOnce() -> W,
        now: Now,
    ) -> Result<SlotId, Denial> {
        if let Some(wait) = self.must_wait(&request, &may_take_place, now) {
            return Err(Denial::Wait(wait));
        }
        let (class, id, concurrency, at) = (request.class(), self.new_id(), self.settings.concurrency, seconds(now));
        if class == Class::Entering && self.place_of(&request).is_none() {
            self.pace.count_newcomer(self.settings.admit, 1 + self.fleet.posts().count(), at);
        }
        let origin = self.origins.entry(request.origin).or_insert_with(|| OriginState::new(at));
        origin.used_at = at;
        let is_free = origin.queue.total() == 0 && origin.slots.counts().all < origin.limit(concurrency);
        if is_free || (concurrency == Concurrency::Auto && origin.slots.paths.is_long_poll(request.path)) {
            origin.slots.send(id, request.path, VISITORS.contains(&class), origin.state(concurrency), at);
            return Ok(SlotId { origin: request.origin, id });
        }
        origin.is_waited_for = true;
        if class == Class::Entering && origin.queue.len(class) >= MOST_ENTERING && self.settings.admit != Admit::Off {
            self.send_to_line(request.origin, now);
            return Err(self.deny(&request, may_take_place, now));
        }
        if origin.queue.push(id, class, request.owner(), Waiter { request, class, waker: waker() }, at).is_err() {
            return Err(self.deny(&request, may_take_place, now));
        }
        self.dispatch(request.origin, at);
        Ok(SlotId { origin: request.origin, id })
    }

    /// [`Progress::Released`] also takes a request out of the queue.
    pub fn report(&mut self, slot: SlotId, progress: Progress, now: Now) {
        let Some(origin) = self.origins.get_mut(&slot.origin) else { return };
        if origin.queue.remove(slot.id).is_none() {
            origin.report(slot.id, progress, self.settings.concurrency, seconds(now));
        }
        self.dispatch(slot.origin, seconds(now));
    }

    fn dispatch(&mut self, origin: u64, now: f64) {
        let Some(origin) = self.origins.get_mut(&origin).filter(|origin| origin.queue.total() > 0) else { return };
        while let Some(waiter) = origin.next(self.settings.concurrency, now) {
            self.woken.push((waiter.waker, Ok(())));
        }
    }

    /// The pass to give with a reply. A newcomer gets one only if the origin `was_asked` for them.
    pub fn pass_for(&mut self, request: &Request, was_asked: bool, now: Now) -> Option<Pass> {
        let Sender::Browser(old) = request.sender else { return None };
        if request.class() == Class::Admitted {
            return old?.renewed(self.settings.session, now.wall).filter(|_| self.is_crowded());
        }
        let id = old.map_or_else(|| self.new_id() ^ self.name, |old| old.id);
        (was_asked && self.is_guarded(request.origin)).then(|| Pass::let_in(id, self.settings.session, now.wall))
    }

    fn give_up(&mut self, origin: u64, id: u64, now: Now) {
        let Some(waiter) = self.origins.get_mut(&origin).and_then(|origin| origin.queue.remove(id)) else { return };
        let denial = self.deny(&waiter.request, || waiter.class == Class::Entering, now);
        self.woken.push((waiter.waker, Err(denial)));
    }

    /// Gives places to the queued newcomers in their order, but for those who will soon have a slot.
    fn send_to_line(&mut self, id: u64, now: Now) {
        let Some(origin) = self.origins.get(&id) else { return };
        let soon = (origin.rate() * LONG_QUEUE) as usize;
        for queued in origin.queue.ids(Class::Entering).skip(soon.min(MOST_ENTERING / 2)).collect::<Vec<_>>() {
            self.give_up(id, queued, now);
        }
    }

    /// Call ten times a second.
    pub fn tick(&mut self, now: Now) {
        let (at, second) = (seconds(now), now.unix_seconds().unsigned_abs());
        let elapsed = (at - std::mem::replace(&mut self.ticked, at)).min(1.0);
        self.fleet.forget(self.line.frontier, at);
        self.origins.retain(|_, origin| at - origin.used_at < UNUSED_AFTER || !origin.slots.is_empty());
        for id in self.origins.keys().copied().collect::<Vec<_>>() {
            self.tick_origin(id, elapsed, now);
        }
        let crowded = self.origins.values().filter(|origin| origin.is_crowded);
        let loads = crowded.map(|origin| (origin.rate(), origin.backlog(&VISITORS)));
        let others = self.fleet.posts().map(|post| post.pace);
        let pace = self.pace.step(self.settings.admit, self.line.is_open(), loads, others, elapsed);
        self.line.advance(pace * elapsed, self.fleet.arrivals());
        self.line.expire(second, self.settings.session.unsigned_abs() / 1000);
    }

    fn tick_origin(&mut self, id: u64, elapsed: f64, now: Now) {
        let (at, Some(origin)) = (seconds(now), self.origins.get_mut(&id)) else { return };
        let is_open = self.line.is_open();
        let is_crowded_elsewhere =
            self.fleet.of_origin(id).any(|post| post.has_long_queue || (post.is_crowded && is_open));
        origin.slots.bound.others = self.fleet.others(id);
        origin.slots.bound.rank =
            self.fleet.posts().filter(|post| post.name < self.name && post.origins.contains_key(&id)).count();
        origin.tick(is_open, is_crowded_elsewhere, elapsed, at, now.wall as f64 / 1000.0);
        let has_line = self.settings.admit != Admit::Off;
        if has_line && !is_open && origin.oldest_wait(Class::Entering, at) >= WAIT_BEFORE_LINE {
            self.send_to_line(id, now);
        }
        for &class in Class::ALL {
            let longest = if class == Class::Entering && has_line { 2.0 * WAIT_BEFORE_LINE } else { LONGEST_WAIT };
            let overdue = |origin: &OriginState<W>| {
                Some(origin.queue.oldest(class).filter(|(_, oldest)| at - oldest.since >= longest)?.0)
            };
            while let Some(queued) = self.origins.get(&id).and_then(overdue) {
                self.give_up(id, queued, now);
            }
        }
        self.dispatch(id, at);
    }

    /// For the other gateways, and for this one's successor.
    pub fn post(&self, now: Now) -> Post {
        let of_origin = |(id, origin): (&u64, &OriginState<W>)| {
            let (has_long_queue, measures) = (origin.has_long_queue(seconds(now)), origin.slots.bound.own);
            (*id, OriginPost { has_long_queue, is_crowded: origin.is_crowded, measures })
        };
        Post {
            name: self.name,
            frontier: self.line.frontier,
            arrivals: self.fleet.inherited().chain([(self.name, self.line.summary())]).collect(),
            pace: self.pace.own(),
            origins: self.origins.iter().map(of_origin).collect(),
        }
    }

    /// The post is `age` seconds old.
    pub fn hear(&mut self, post: Post, age: f64, now: Now) {
        // A gateway whose clock is far ahead must not put the frontier in the future.
        if post.frontier > self.line.frontier && post.frontier.second <= now.unix_seconds().unsigned_abs() + 2 {
            self.line.frontier = post.frontier;
        }
        let crowded: Vec<u64> =
            post.origins.iter().filter(|(_, origin)| origin.is_crowded).map(|(id, _)| *id).collect();
        self.fleet.hear(self.name, seconds(now) - age, post);
        self.line.advance(0.0, self.fleet.arrivals());
        for id in crowded {
            self.origins.entry(id).or_insert_with(|| OriginState::new(seconds(now))).is_crowded |= self.line.is_open();
        }
    }

    /// Places in the line, on the whole fleet.
    pub fn waiting(&self) -> u64 {
        self.line.waiting().ceil() as u64
    }

    /// Over all origins.
    pub fn status(&self) -> OriginStatus {
        let all = || self.origins.values();
        OriginStatus {
            limit: all().map(|origin| origin.limit(self.settings.concurrency)).fold(0, usize::saturating_add),
            at_origin: all().map(|origin| origin.slots.counts().all).sum(),
            queued: std::array::from_fn(|class| all().map(|origin| origin.queue.len(Class::ALL[class])).sum()),
            is_crowded: all().any(|origin| origin.is_crowded),
            in_line: self.waiting(),
        }
    }
}
