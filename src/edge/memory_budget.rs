//! Bounds the bytes that requests in progress can hold. Each reserves its worst case before it takes the memory.
//!
//! One client may reserve only while it holds less than is free, and the last part is kept for holders. When the
//! budget runs short, the connections whose reservations are overdue are closed, so stalled clients cannot keep it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock;
use crate::config::Config;
use crate::domain::time::nanos;

/// How long a reservation is safe while it waits for the client to read.
pub const FOR_CLIENT: Duration = Duration::from_secs(3);
/// The same while it waits for the origin or the store.
pub const FOR_SERVER: Duration = Duration::from_secs(10);
const RECLAIM_EVERY_NS: u64 = 100_000_000;

/// Eighths of the budget that may be in use after a reservation. Work that has begun may take more than new work, so
/// it can always finish.
const NEW_WORK: usize = 5;
const BEGUN_WORK: usize = 7;
const HOLDERS: usize = 8;
/// Overdue reservations are reclaimed from this many eighths down to that many.
const RECLAIM_FROM: usize = 4;
const RECLAIM_TO: usize = 3;

/// A holder has a share apart from that of the others at the same address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClientKey {
    address: u128,
    is_holder: bool,
}

impl ClientKey {
    pub fn new(config: &Config, client: IpAddr, is_holder: bool) -> ClientKey {
        ClientKey { address: config.policy.address_key(client), is_holder }
    }
}

/// Tells a connection's task to close it.
pub type CloseSignal = Arc<Notify>;

pub struct MemoryBudget {
    eighth: usize,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    used: usize,
    by_client: foldhash::HashMap<ClientKey, usize>,
    by_id: foldhash::HashMap<u64, Account>,
    last_id: u64,
    next_reclaim_ns: u64,
}

struct Account {
    bytes: usize,
    client: ClientKey,
    due_ns: u64,
    close: CloseSignal,
}

/// Gives its bytes back when it is dropped.
pub struct Reservation {
    budget: &'static MemoryBudget,
    id: u64,
}

impl MemoryBudget {
    pub fn new(bytes: usize) -> MemoryBudget {
        MemoryBudget { eighth: bytes / 8, accounts: Mutex::default() }
    }

    /// The reservation is overdue after `safe_for`.
    pub fn reserve(
        &'static self,
        client: ClientKey,
        close: &CloseSignal,
        bytes: usize,
        safe_for: Duration,
    ) -> Option<Reservation> {
        let (now_ns, mut accounts) = (clock::steady_ns(), self.accounts.lock());
        accounts.reclaim(self.eighth, now_ns);
        let limit = self.eighth * if client.is_holder { HOLDERS } else { NEW_WORK };
        let free = limit.saturating_sub(accounts.used);
        if bytes > free || accounts.by_client.get(&client).is_some_and(|held| *held >= free) {
            return None;
        }
        accounts.last_id += 1;
        let id = accounts.last_id;
        accounts.by_id.insert(id, Account { bytes: 0, client, due_ns: now_ns + nanos(safe_for), close: close.clone() });
        accounts.resize(id, bytes);
        Some(Reservation { budget: self, id })
    }

    pub fn used(&self) -> usize {
        self.accounts.lock().used
    }
}

impl Accounts {
    fn resize(&mut self, id: u64, bytes: usize) {
        let Some(account) = self.by_id.get_mut(&id) else { return };
        let before = std::mem::replace(&mut account.bytes, bytes);
        self.used = self.used - before + bytes;
        let held = self.by_client.entry(account.client).or_default();
        *held = *held - before + bytes;
        if *held == 0 {
            self.by_client.remove(&account.client);
        }
    }

    /// Closes connections, the longest overdue first.
    fn reclaim(&mut self, eighth: usize, now_ns: u64) {
        if self.used < eighth * RECLAIM_FROM || now_ns < self.next_reclaim_ns {
            return;
        }
        self.next_reclaim_ns = now_ns + RECLAIM_EVERY_NS;
        let is_overdue = |account: &&mut Account| account.due_ns < now_ns && !account.client.is_holder;
        let mut overdue: Vec<_> = self.by_id.values_mut().filter(is_overdue).collect();
        overdue.sort_unstable_by_key(|account| account.due_ns);
        let mut left = self.used;
        for account in overdue {
            if left <= eighth * RECLAIM_TO {
                break;
            }
            left -= account.bytes;
            // A holder's connection ignores the signal, and must not be chosen each time in place of another.
            account.due_ns = u64::MAX;
            account.close.notify_one();
        }
    }
}

impl Reservation {
    /// For work that has begun. Shrinking always succeeds.
    pub fn try_resize(&self, bytes: usize) -> bool {
        let (eighth, mut accounts) = (self.budget.eighth, self.budget.accounts.lock());
        let Some(&Account { bytes: before, client, .. }) = accounts.by_id.get(&self.id) else { return false };
        let limit = eighth * if client.is_holder { HOLDERS } else { BEGUN_WORK };
        let fits = bytes <= before || accounts.used - before + bytes <= limit;
        if fits {
            accounts.resize(self.id, bytes);
        } else {
            accounts.reclaim(eighth, clock::steady_ns());
        }
        fits
    }

    /// Call it when the request has made progress.
    pub fn renew(&self, safe_for: Duration) {
        if let Some(account) = self.budget.accounts.lock().by_id.get_mut(&self.id) {
            account.due_ns = clock::steady_ns() + nanos(safe_for);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut accounts = self.budget.accounts.lock();
        accounts.resize(self.id, 0);
        accounts.by_id.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn client(address: u128, is_holder: bool) -> ClientKey {
        ClientKey { address, is_holder }
    }

    #[test]
    fn one_client_leaves_room_for_others_and_all_others_leave_room_for_holders() {
        let (budget, close) = (&*Box::leak(Box::new(MemoryBudget::new(8000))), CloseSignal::default());
        let reserve = |client| budget.reserve(client, &close, 100, FOR_SERVER);
        let of_one: Vec<_> = std::iter::from_fn(|| reserve(client(0, false))).collect();
        let of_others: Vec<_> = (1..100).filter_map(|address| reserve(client(address, false))).collect();
        assert_eq!((of_one.len(), of_others.len()), (25, 25));
        assert!(of_one[0].try_resize(2100) && !of_one[1].try_resize(101));
        assert!(reserve(client(0, true)).is_some_and(|held| held.try_resize(1000) && !held.try_resize(1001)));
        drop((of_one, of_others));
        let accounts = budget.accounts.lock();
        assert_eq!((accounts.used, accounts.by_client.len(), accounts.by_id.len()), (0, 0, 0));
    }

    #[test]
    fn shortage_closes_the_longest_overdue_and_no_more_than_it_needs() {
        let budget = &*Box::leak(Box::new(MemoryBudget::new(8000)));
        let signals = [(); 4].map(|()| CloseSignal::default());
        let safe_seconds = [(1, true), (3, false), (2, false), (60, false)];
        let reserve = |(at, (seconds, is_holder)): (usize, (u64, bool))| {
            budget.reserve(client(at as u128, is_holder), &signals[at], 1000, Duration::from_secs(seconds)).unwrap()
        };
        let _held: Vec<_> = safe_seconds.into_iter().enumerate().map(reserve).collect();
        budget.accounts.lock().reclaim(1000, clock::steady_ns() + 10_000_000_000);
        assert_eq!(signals.map(|signal| signal.notified().now_or_never().is_some()), [false, false, true, false]);
    }
}
