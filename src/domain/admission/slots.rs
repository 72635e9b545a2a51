//! The requests that are at one origin, and for how long each counts against its bound. Times are in seconds.

use super::bound::Bound;
use super::paths::Paths;

/// A request that is silent for this long, and for ten usual times, hangs or is a long poll.
const SILENCE: f64 = 5.0;
/// Without a crowd, a path that has never answered counts this long. It may be a long poll that is not yet known.
const UNKNOWN_PATH: f64 = 0.5;
/// A body that is still arriving counts this long, or slow uploads could take every slot.
const UPLOAD: f64 = 0.1;
/// A streamed page counts this long after its header, and for five usual times. Its client may be what holds it up.
const STREAMING: f64 = 2.0;

/// What has become of a request at the origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    UploadStarted,
    /// The origin's time starts now.
    UploadEnded,
    /// The header has come, and the origin is still making the page.
    Streaming,
    Succeeded,
    Failed,
    /// It says nothing of the origin: a download, a stream of events, or a client that left.
    Released,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Uploading,
    Asked,
    Streaming,
    Failed,
}

struct Slot {
    path: u64,
    is_visitor: bool,
    stage: Stage,
    sent: f64,
    /// `None` once it no longer counts.
    counts_until: Option<f64>,
    was_low: bool,
    is_long_poll: bool,
    was_silent: bool,
}

pub struct Slots {
    pub bound: Bound,
    pub paths: Paths,
    slots: foldhash::HashMap<u64, Slot>,
    counts: Counts,
    /// When the latest request to succeed was sent.
    answered_sent: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub all: usize,
    pub not_visitors: usize,
    pub failed: usize,
    /// Those that the origin may be working on, whether or not they still count.
    pub open: usize,
}

impl Counts {
    fn add(&mut self, slot: &Slot, sign: isize) {
        let add = |count: &mut usize, applies: bool| *count = count.wrapping_add_signed(sign * isize::from(applies));
        let counts = slot.counts_until.is_some();
        add(&mut self.all, counts);
        add(&mut self.not_visitors, counts && !slot.is_visitor);
        add(&mut self.failed, counts && slot.stage == Stage::Failed);
        add(
            &mut self.open,
            slot.stage != Stage::Failed
                && (counts || (slot.stage == Stage::Asked && !slot.is_long_poll && !slot.was_silent)),
        );
    }
}

impl Slots {
    pub fn new() -> Slots {
        let (paths, slots, counts) = Default::default();
        Slots { bound: Bound::new(), paths, slots, counts, answered_sent: 0.0 }
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    fn silence(&self) -> f64 {
        SILENCE.max(10.0 * self.bound.usual_time())
    }

    pub fn send(&mut self, id: u64, path: u64, is_visitor: bool, state: State, now: f64) {
        let is_long_poll = self.paths.is_long_poll(path);
        let counts_for = match state {
            State::Fixed => Some(f64::INFINITY),
            _ if is_long_poll => None,
            State::Calm if self.paths.is_unknown(path) => Some(UNKNOWN_PATH),
            _ => Some(self.silence()),
        };
        let (counts_until, was_low) = (counts_for.map(|span| now + span), self.bound.is_low(self.counts.open));
        self.insert(
            id,
            Slot {
                path,
                is_visitor,
                stage: Stage::Asked,
                sent: now,
                counts_until,
                was_low,
                is_long_poll,
                was_silent: false,
            },
        );
    }

    fn insert(&mut self, id: u64, slot: Slot) {
        self.counts.add(&slot, 1);
        self.slots.insert(id, slot);
    }

    pub fn report(&mut self, id: u64, progress: Progress, state: State, now: f64) {
        let Some(slot) = self.slots.remove(&id) else { return };
        self.counts.add(&slot, -1);
        let usual_time = self.bound.usual_time();
        let streaming = STREAMING.max(5.0 * usual_time);
        let for_at_most =
            |stage, span: f64, slot: Slot| Slot { stage, counts_until: slot.counts_until.map(|_| now + span), ..slot };
        match progress {
            Progress::UploadStarted => self.insert(id, for_at_most(Stage::Uploading, UPLOAD, slot)),
            Progress::UploadEnded => self.send(id, slot.path, slot.is_visitor, state, now),
            Progress::Streaming => self.insert(id, for_at_most(Stage::Streaming, streaming, slot)),
            Progress::Succeeded if slot.stage != Stage::Uploading && !slot.was_silent => {
                let ended = if slot.stage == Stage::Streaming && slot.counts_until.is_none() {
                    slot.sent + streaming
                } else {
                    now
                };
                if !slot.is_long_poll {
                    // One that has hung says nothing of the usual time.
                    self.bound.on_success(ended - slot.sent, slot.was_low && now - slot.sent < self.silence());
                }
                self.paths.on_success(slot.path);
                // A reply from the origin's cache passes its queue, so it does not show that the queue moves.
                if 2.0 * (now - slot.sent) >= usual_time {
                    self.answered_sent = self.answered_sent.max(slot.sent);
                }
            }
            Progress::Failed => {
                let earlier = self.paths.failures_since_success(slot.path);
                if self.paths.on_failure(slot.path) || state == State::Fixed {
                    return;
                }
                // It takes a while to learn that a path is broken, and its failures until then must not cut the bound.
                if earlier.is_some_and(|earlier| earlier == 0 || state == State::Crowded) {
                    self.bound.on_failure(slot.was_low);
                }
                // Otherwise quick failures would let the whole queue through, to fail too.
                self.insert(id, for_at_most(Stage::Failed, slot.sent + usual_time - now, slot));
            }
            _ => {}
        }
    }

    /// Frees the slots whose time is over.
    pub fn tick(&mut self, now: f64) {
        let silence = self.silence();
        self.slots.retain(|_, slot| {
            self.counts.add(slot, -1);
            slot.counts_until.take_if(|until| *until <= now);
            // If no later request was answered either, it is the origin that is slow and not the path.
            let is_silent = slot.stage == Stage::Asked
                && now - slot.sent >= silence
                && self.answered_sent > slot.sent + silence / 2.0;
            if is_silent && !std::mem::replace(&mut slot.was_silent, true) {
                self.paths.on_silence(slot.path);
            }
            self.counts.add(slot, 1);
            slot.stage != Stage::Failed || slot.counts_until.is_some()
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Calm,
    Crowded,
    /// A bound that the operator gave is exact, so its slots count until they are answered.
    Fixed,
}
