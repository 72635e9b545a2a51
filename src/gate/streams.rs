//! Bounds the open event streams, in all and for each user, so that a few holders cannot take them all.

use std::sync::Arc;

use parking_lot::Mutex;

use super::reply::Refusal;
use crate::codes::Check;
use crate::tasks::{Gauge, Permit};

const MOST_PER_USER: u8 = 4;
const RETRY_AFTER_NS: u64 = 5_000_000_000;

/// By the user's hash. A user with no stream has no entry, so `bounds.event_streams` bounds the table.
type Counts = Arc<Mutex<foldhash::HashMap<u64, u8>>>;

#[derive(Default)]
pub struct Streams {
    all: Gauge,
    by_user: Counts,
}

/// Counts against its user until it is dropped.
pub struct UserPermit {
    by_user: Counts,
    user: u64,
}

impl Streams {
    pub fn try_open(&self, user: u64, bound: usize) -> Result<(Permit, UserPermit), Refusal> {
        let permit = self.all.try_enter(bound).ok_or(Refusal::unavailable(Check::InFlight))?;
        let mut by_user = self.by_user.lock();
        let open = by_user.entry(user).or_default();
        if *open >= MOST_PER_USER {
            return Err(Refusal::wait(Check::UserLimit, RETRY_AFTER_NS));
        }
        *open += 1;
        Ok((permit, UserPermit { by_user: self.by_user.clone(), user }))
    }
}

impl Drop for UserPermit {
    fn drop(&mut self) {
        let mut by_user = self.by_user.lock();
        match by_user.get_mut(&self.user) {
            Some(open) if *open > 1 => *open -= 1,
            _ => _ = by_user.remove(&self.user),
        }
    }
}
