//! Lanes that are ready together are served as a batch: all of them read, then all decide, then all write.
//!
//! A system call fills the processor's caches and branch predictors with kernel code. Deciding many requests
//! between system calls keeps our own code there. A lone request waits for nobody.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::answer::Buffers;
use super::idle_set::IdleSet;
use super::inbox::Inbox;
use super::lane::Lane;
use crate::clock;
use crate::edge::Gateway;
use crate::edge::worker_thread::WorkerThread;

/// The most lanes in a batch, few enough that their requests and replies stay in the processor's caches.
const MOST_LANES: usize = 64;
const READ_SIZE: usize = 16 << 10;
const INPUT_SIZE: usize = 8 * READ_SIZE;

/// The one task that serves a thread's lanes.
pub async fn run(thread: &'static WorkerThread, inbox: &'static Inbox<Lane>) {
    let (mut idle, mut batch, mut ready) = (IdleSet::new(thread, inbox), Batch::new(), Vec::new());
    loop {
        idle.take_ready(&mut ready).await;
        let mut waiting = ready.drain(..);
        while waiting.len() > 0 {
            // A panic costs the connections of one batch, and not all of the thread's.
            if catch_unwind(AssertUnwindSafe(|| batch.serve(thread.gateway, &mut waiting, &mut idle))).is_err() {
                batch = Batch::new();
            }
        }
    }
}

struct Batch {
    /// Each lane with its range of `input`, and later of `output`.
    members: Vec<(Box<Lane>, Range<usize>)>,
    input: Box<[u8]>,
    output: Vec<u8>,
    body: Vec<u8>,
}

impl Batch {
    fn new() -> Batch {
        let members = Vec::with_capacity(MOST_LANES);
        Batch { members, input: vec![0; INPUT_SIZE].into(), output: Vec::new(), body: Vec::new() }
    }

    fn serve(&mut self, gateway: &Gateway, waiting: &mut impl Iterator<Item = Box<Lane>>, idle: &mut IdleSet) {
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

        let (rules, now) = (gateway.rules.load(), clock::now());
        self.output.clear();
        let mut buffers = Buffers { out: &mut self.output, body: &mut self.body };
        for (lane, part) in &mut self.members {
            let start = buffers.out.len();
            lane.answer(&rules, &self.input[part.clone()], now, &mut buffers);
            *part = start..buffers.out.len();
        }

        for (lane, part) in self.members.drain(..) {
            lane.write(&self.output[part]).into_iter().for_each(|lane| idle.insert(lane, now.steady_ns));
        }
    }
}
