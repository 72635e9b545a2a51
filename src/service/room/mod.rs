//! Runs the site's admission: gives it the clock, wakes the requests that it lets go, and shares it with the fleet.

mod board;
mod holders;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::holders::Holders;
use super::Service;
use crate::config::Config;
use crate::domain::admission::{Admission, Denial, Progress, Request, SlotId};
use crate::domain::ids;
use crate::gate::Rules;
use crate::semaphore::Semaphore;
use crate::{clock, tasks};

const TICK: Duration = Duration::from_millis(100);
const SHARE_EVERY: Duration = Duration::from_millis(500);

type Waker = oneshot::Sender<Result<(), Denial>>;

pub struct Room {
    admission: Mutex<Admission<Waker>>,
    /// A copy, so that a cached page takes no lock.
    is_crowded: AtomicBool,
    holders: Holders,
    /// Session look-ups for the site's pages, which a crowd of newcomers must not pile up.
    pub newcomer_look_ups: Semaphore,
    /// The line was open when it was last saved.
    is_saved: AtomicBool,
}

/// One request's place in the queue, and then at the origin. Dropping it lets the next one go.
pub struct Slot {
    room: &'static Room,
    id: Option<SlotId>,
}

impl Room {
    pub fn new(config: &Config) -> Room {
        let admission = Admission::new(config.site.admission, u64::from_le_bytes(ids::random()), clock::now());
        Room {
            is_crowded: admission.is_crowded().into(),
            admission: admission.into(),
            holders: Holders::default(),
            newcomer_look_ups: Semaphore::default(),
            is_saved: false.into(),
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Relaxed)
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Admission<Waker>) -> T) -> T {
        let mut admission = self.admission.lock();
        let done = work(&mut admission);
        if admission.is_crowded() != self.is_crowded() {
            self.is_crowded.store(admission.is_crowded(), Relaxed);
        }
        let woken = std::mem::take(&mut admission.woken);
        drop(admission);
        woken.into_iter().for_each(|(waker, turn)| _ = waker.send(turn));
        done
    }

    /// Waits until the request may go to its origin.
    pub async fn enter(&'static self, request: Request, may_take_place: impl Fn() -> bool) -> Result<Slot, Denial> {
        let mut woken = None;
        let waker = || {
            let (waker, receiver) = oneshot::channel();
            woken = Some(receiver);
            waker
        };
        let slot = Slot {
            room: self,
            id: Some(self.with(|admission| admission.ask(request, may_take_place, waker, clock::now()))?),
        };
        if let Some(woken) = woken {
            woken.await.unwrap_or(Err(Denial::Busy))?;
        }
        Ok(slot)
    }
}

impl Slot {
    pub fn report(&self, progress: Progress) {
        self.id.iter().for_each(|id| self.room.with(|admission| admission.report(*id, progress, clock::now())));
    }

    pub fn end(mut self, progress: Progress) {
        self.report(progress);
        self.id = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.report(Progress::Released);
    }
}

/// It first hears of the line that a predecessor or the fleet has, so call it before any request is served.
pub async fn start(service: &'static Service, rules: &'static ArcSwap<Rules>) {
    let share = move || async move { service.share_room(&rules.load_full().config).await };
    // A failure is reported by the next round.
    let _ = tokio::time::timeout(SHARE_EVERY, share()).await;
    tokio::spawn(tasks::repeat("sharing the waiting room", SHARE_EVERY, share));
    tokio::spawn(tasks::repeat("moving the waiting room", TICK, move || async move {
        service.room.with(|admission| admission.tick(clock::now()));
        Ok(())
    }));
}
