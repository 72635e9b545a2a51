//! One sale's requests and distinct users, in a form that gateways can send and the ledger can merge.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::counts::{PerThread, Summary};
use crate::domain::ids::ProcessId;

/// A HyperLogLog of 2^12 registers errs by about 1.6%. It is no library's, since all threads update it without a lock
/// and the ledger stores its registers.
const INDEX_BITS: u32 = 12;
const REGISTERS: usize = 1 << INDEX_BITS;

pub struct Tally {
    /// Tells this tally from those of other processes, in the ledger.
    pub source: ProcessId,
    pub requests: PerThread,
    registers: Box<[AtomicU8]>,
}

impl Default for Tally {
    fn default() -> Tally {
        let source = ProcessId::generate();
        Tally { source, requests: PerThread::default(), registers: (0..REGISTERS).map(|_| AtomicU8::new(0)).collect() }
    }
}

impl Tally {
    /// `user` is a hash that every gateway computes alike.
    pub fn saw(&self, user: u64) {
        let register = &self.registers[user as usize % REGISTERS];
        let rank = (user >> INDEX_BITS).trailing_zeros() as u8 + 1;
        // A register soon stops rising, so reading it first avoids most writes to shared memory.
        if register.load(Relaxed) < rank {
            register.fetch_max(rank, Relaxed);
        }
    }

    pub fn sheet(&self) -> TallySheet {
        let users = self.registers.iter().map(|register| register.load(Relaxed)).collect();
        TallySheet { requests: self.requests.summary(), users }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TallySheet {
    pub requests: Summary,
    users: Vec<u8>,
}

impl TallySheet {
    pub fn merge(&mut self, other: &TallySheet) {
        self.requests.merge(&other.requests);
        self.users.resize(REGISTERS, 0);
        self.users.iter_mut().zip(&other.users).for_each(|(own, theirs)| *own = (*own).max(*theirs));
    }

    /// The estimate of Flajolet and others, with linear counting while registers are still empty.
    pub fn participants(&self) -> u64 {
        let registers = REGISTERS as f64;
        let empty = REGISTERS.saturating_sub(self.users.iter().filter(|rank| **rank > 0).count()) as f64;
        let harmonic: f64 = self.users.iter().map(|rank| 0.5_f64.powi((*rank).into())).sum();
        let raw = 0.7213 / (1.0 + 1.079 / registers) * registers * registers / harmonic;
        let is_small = self.users.is_empty() || (raw <= 3.0 * registers && empty > 0.0);
        (if is_small { registers * (registers / empty).ln() } else { raw }).round() as u64
    }
}
