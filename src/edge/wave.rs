//! Lanes that are ready together move in waves: all of them read, then all decide, then all write.
//!
//! A system call leaves the processor's caches and branch predictors full of the kernel. Deciding many
//! requests between calls keeps our code hot. A lone request waits for nobody.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::answer::Buffers;
use super::lane::Lane;
use super::lobby::Lobby;
use super::threads::Shift;
use crate::clock::Now;

/// Few enough that their requests and replies stay in the nearest caches.
const MOST_LANES: usize = 64;
const READ_SIZE: usize = 16 << 10;
const INPUT_SIZE: usize = 8 * READ_SIZE;

/// The one task that serves a thread's lanes.
pub async fn run(shift: &'static Shift) {
    let (mut lobby, mut wave, mut ready) = (Lobby::new(shift), Wave::new(), Vec::new());
    loop {
        lobby.call(&mut ready).await;
        let mut waiting = ready.drain(..);
        while waiting.len() > 0 {
            // A bug would cost the connections of one wave, and not all of the thread's.
            if catch_unwind(AssertUnwindSafe(|| wave.roll(shift, &mut waiting, &mut lobby))).is_err() {
                wave = Wave::new();
            }
        }
    }
}

struct Wave {
    /// Each with its part of `input`, and then of `output`.
    members: Vec<(Box<Lane>, Range<usize>)>,
    input: Box<[u8]>,
    output: Vec<u8>,
    body: Vec<u8>,
}

impl Wave {
    fn new() -> Wave {
        let members = Vec::with_capacity(MOST_LANES);
        Wave { members, input: vec![0; INPUT_SIZE].into(), output: Vec::new(), body: Vec::new() }
    }

    fn roll(&mut self, shift: &Shift, waiting: &mut impl Iterator<Item = Box<Lane>>, lobby: &mut Lobby) {
        let mut used = 0;
        while self.members.len() < MOST_LANES
            && let Some(room) = self.input.get_mut(used..used + READ_SIZE)
            && let Some(mut lane) = waiting.next()
        {
            if let Ok(length) = lane.read(room) {
                self.members.push((lane, used..used + length));
                used += length;
            }
        }

        let (rules, now) = (shift.gateway.rules.load(), Now::read());
        self.output.clear();
        let mut buffers = Buffers { out: &mut self.output, body: &mut self.body };
        for (lane, part) in &mut self.members {
            let start = buffers.out.len();
            lane.answer(&rules, &self.input[part.clone()], now, &mut buffers);
            *part = start..buffers.out.len();
        }

        for (lane, part) in self.members.drain(..) {
            lane.write(&self.output[part]).into_iter().for_each(|lane| lobby.seat(lane, now.steady_ns));
        }
    }
}
