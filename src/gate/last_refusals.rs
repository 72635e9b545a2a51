//! Each user's last refusal, for support. It takes twelve bytes for a user, and the oldest make room for the newest.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::domain::codes::{Check, Code};
use crate::domain::ids::{ProductId, SaleId};
use crate::domain::time::Millis;

/// 8 MiB, for about 650,000 users.
const MOST_GROUPS: usize = 1 << 17;
/// From the top, a word has 24 bits of the user's hash, 6 of the code, 5 of the check and 29 of the time in seconds.
const TAG_SHIFT: u32 = 40;
const CODE_SHIFT: u32 = 34;
const CHECK_SHIFT: u32 = 29;
const TIME_MASK: u64 = (1 << CHECK_SHIFT) - 1;
/// A forged login must not hide what happened to the real user, so such refusals are kept under another tag.
const UNVERIFIED: u64 = 1 << 63;

const _: () = assert!(Code::COUNT <= 64 && Check::COUNT <= 32);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRefusal {
    pub code: Code,
    pub check: Check,
    pub at: Millis,
    /// False if the request was refused before its login was checked.
    pub verified: bool,
    /// See [`subject`].
    #[serde(default)]
    pub subject: u32,
}

/// Stands for what the user asked for. Unlike a position in the catalogue, it outlasts a reload.
pub fn subject(sale: &SaleId, product: Option<&ProductId>) -> u32 {
    foldhash::fast::FixedState::default().hash_one((sale.as_str(), product.map_or("", ProductId::as_str))) as u32
}

#[derive(Default)]
#[repr(align(64))]
struct Group {
    words: [AtomicU64; 5],
    subjects: [AtomicU32; 5],
}

pub struct LastRefusals {
    groups: OnceLock<Box<[Group]>>,
    size: usize,
}

impl LastRefusals {
    pub fn within(bytes: usize) -> LastRefusals {
        LastRefusals {
            groups: OnceLock::new(),
            size: MOST_GROUPS.min(1 << (bytes / size_of::<Group>()).max(1).ilog2()),
        }
    }

    pub fn prefetch(&self, user: u64) {
        self.groups.get().iter().for_each(|groups| prefetch_index::prefetch_index(groups, self.place(user)));
    }

    fn place(&self, user: u64) -> usize {
        user as usize & (self.size - 1)
    }

    /// Two threads may pick one word for two users. One of the refusals is then forgotten.
    pub fn note(&self, user: u64, refusal: LastRefusal) {
        let groups = self.groups.get_or_init(|| (0..self.size).map(|_| Group::default()).collect());
        let (tag, seconds) = (tag(user, refusal.verified), refusal.at as u64 / 1000);
        let reason = (refusal.code as u64) << CODE_SHIFT | (refusal.check as u64) << CHECK_SHIFT;
        let expendable = |(word, _): &(&AtomicU64, _)| match word.load(Relaxed) {
            word if word >> TAG_SHIFT == tag => u64::MAX,
            0 => u64::MAX - 1,
            word => age(word, seconds + 1),
        };
        let group = &groups[self.place(user)];
        if let Some((word, subject)) = group.words.iter().zip(&group.subjects).max_by_key(expendable) {
            subject.store(refusal.subject, Relaxed);
            word.store(tag << TAG_SHIFT | reason | seconds & TIME_MASK, Relaxed);
        }
    }

    pub fn of(&self, user: u64, now: Millis) -> Option<LastRefusal> {
        let (group, seconds) = (&self.groups.get()?[self.place(user)], now as u64 / 1000 + 1);
        let find = |verified| {
            let mut words = group.words.iter().map(|word| word.load(Relaxed)).zip(&group.subjects);
            let (word, subject) = words.find(|(word, _)| *word != 0 && word >> TAG_SHIFT == tag(user, verified))?;
            Some(LastRefusal {
                code: *Code::ALL.get((word >> CODE_SHIFT) as usize & 63)?,
                check: *Check::ALL.get((word >> CHECK_SHIFT) as usize & 31)?,
                at: (seconds - age(word, seconds)) as Millis * 1000,
                verified,
                subject: subject.load(Relaxed),
            })
        };
        [false, true].into_iter().filter_map(find).max_by_key(|refusal| refusal.at)
    }
}

fn tag(user: u64, verified: bool) -> u64 {
    (user ^ if verified { 0 } else { UNVERIFIED }) >> TAG_SHIFT
}

fn age(word: u64, seconds: u64) -> u64 {
    seconds.wrapping_sub(word) & TIME_MASK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_keeps_the_latest_refusals_and_invents_none() {
        let (table, mut rng) = (LastRefusals::within(64 << 10), fastrand::Rng::with_seed(1));
        let refuse = |n: i64| {
            let (code, check) = (Code::ALL[rng.usize(..Code::COUNT)], Check::ALL[rng.usize(..Check::COUNT)]);
            (
                rng.u64(..),
                LastRefusal {
                    code,
                    check,
                    at: 1_800_000_000_000 + n * 1000,
                    verified: rng.bool(),
                    subject: rng.u32(..),
                },
            )
        };
        let all: Vec<_> = (0..30_000).map(refuse).collect();
        all.iter().for_each(|(user, refusal)| table.note(*user, *refusal));
        for (n, (user, refusal)) in all.iter().enumerate() {
            let found = table.of(*user, 1_800_030_000_000);
            assert!(found == Some(*refusal) || (found.is_none() && n < 29_500), "{n}: {found:?}");
        }
    }
}
