//! Where a thread's lanes wait for their next request, or for their deadline.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior};

use super::lane::Lane;
use super::threads::Shift;
use crate::clock;

/// A lane outlives its deadline by at most this.
const SWEEP_EVERY: Duration = Duration::from_millis(50);
/// A draining process keeps an idle connection this long, for a request that is already on its way.
const DRAIN_GRACE_NS: u64 = 1_000_000_000;

/// The way into a lobby, for any thread.
#[derive(Default)]
pub struct Door(Mutex<News>);

#[derive(Default)]
struct News {
    #[expect(clippy::vec_box, reason = "a lane is moved often, and is large")]
    arrived: Vec<Box<Lane>>,
    /// Places whose socket has something. A place may since have changed hands, which costs only a look.
    rung: Vec<usize>,
    listener: Option<Waker>,
}

impl Door {
    pub fn admit(&self, lane: Box<Lane>) {
        self.tell(|news| news.arrived.push(lane));
    }

    fn has_news(&self) -> bool {
        let news = self.0.lock();
        !(news.arrived.is_empty() && news.rung.is_empty())
    }

    fn tell(&self, add: impl FnOnce(&mut News)) {
        let mut news = self.0.lock();
        add(&mut news);
        let listener = news.listener.take();
        drop(news);
        listener.into_iter().for_each(Waker::wake);
    }
}

struct Bell {
    door: &'static Door,
    place: usize,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.door.tell(|news| news.rung.push(self.place));
    }
}

pub struct Lobby {
    shift: &'static Shift,
    places: Vec<(Option<Box<Lane>>, Waker)>,
    /// By place, and apart from the lanes so that a sweep reads little memory. A free place has none due.
    deadlines_ns: Vec<u64>,
    free: Vec<usize>,
    /// Lanes that need not wait.
    #[expect(clippy::vec_box, reason = "a lane is moved often, and is large")]
    eager: Vec<Box<Lane>>,
    sweeps: Interval,
}

impl Lobby {
    pub fn new(shift: &'static Shift) -> Lobby {
        let mut sweeps = tokio::time::interval(SWEEP_EVERY);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Lobby { shift, places: Vec::new(), deadlines_ns: Vec::new(), free: Vec::new(), eager: Vec::new(), sweeps }
    }

    /// Waits until some lanes have something to do, and moves them to `ready`.
    #[expect(clippy::vec_box, reason = "a lane is moved often, and is large")]
    pub async fn call(&mut self, ready: &mut Vec<Box<Lane>>) {
        // With more to do at once, the thread's other tasks and sockets still get their turn first.
        if !self.eager.is_empty() || self.shift.door.has_news() {
            tokio::task::yield_now().await;
        }
        poll_fn(|cx| {
            let mut news = self.shift.door.0.lock();
            ready.append(&mut self.eager);
            ready.append(&mut news.arrived);
            ready.extend(news.rung.drain(..).filter_map(|place| self.vacate(place)));
            news.listener = ready.is_empty().then(|| cx.waker().clone());
            drop(news);
            while self.free.len() < self.places.len() && self.sweeps.poll_tick(cx).is_ready() {
                self.sweep();
            }
            if ready.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    pub fn seat(&mut self, mut lane: Box<Lane>, now_ns: u64) {
        if lane.has_work() {
            return self.eager.push(lane);
        }
        // A client that never stops sending is never here for a sweep.
        if lane.deadline_ns <= now_ns {
            return lane.close();
        }
        let place = self.free.last().copied().unwrap_or_else(|| self.add_place());
        let (seated, bell) = &mut self.places[place];
        match lane.socket.poll_input(&mut Context::from_waker(bell)) {
            Poll::Pending => {
                self.free.pop();
                self.deadlines_ns[place] = lane.deadline_ns;
                *seated = Some(lane);
            }
            Poll::Ready(Ok(())) => self.eager.push(lane),
            Poll::Ready(Err(_)) => {}
        }
    }

    #[cold]
    fn add_place(&mut self) -> usize {
        let place = self.places.len();
        self.places.push((None, Arc::new(Bell { door: &self.shift.door, place }).into()));
        self.deadlines_ns.push(u64::MAX);
        self.free.push(place);
        place
    }

    fn vacate(&mut self, place: usize) -> Option<Box<Lane>> {
        let lane = self.places[place].0.take()?;
        self.deadlines_ns[place] = u64::MAX;
        self.free.push(place);
        Some(lane)
    }

    fn sweep(&mut self) {
        let now_ns = clock::steady_ns();
        if self.shift.gateway.is_draining() {
            for ((lane, _), deadline_ns) in self.places.iter_mut().zip(&mut self.deadlines_ns) {
                if let Some(lane) = lane.as_mut().filter(|lane| lane.is_between_requests()) {
                    lane.deadline_ns = lane.deadline_ns.min(now_ns + DRAIN_GRACE_NS);
                    *deadline_ns = lane.deadline_ns;
                }
            }
        }
        for place in 0..self.places.len() {
            if self.deadlines_ns[place] <= now_ns {
                self.vacate(place).iter_mut().for_each(|lane| lane.close());
            }
        }
    }
}
