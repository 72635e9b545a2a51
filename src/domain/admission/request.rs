//! What the admission is told, and what it gives a visitor.

use super::{Class, Place};
use crate::domain::time::Millis;

/// A pass ends after this many sessions, however busy it is.
const SESSIONS_PER_PASS: Millis = 6;

#[derive(Clone, Copy)]
pub struct Settings {
    pub concurrency: Concurrency,
    pub admit: Admit,
    /// How long a visitor stays in after their last request.
    pub session: Millis,
}

/// The bound on requests at an origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    Auto,
    Fixed(usize),
    Off,
}

/// How fast the waiting room lets visitors in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admit {
    Auto,
    PerSecond(f64),
    Off,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub origin: u64,
    /// A hash of the method and the path, without its ids.
    pub path: u64,
    /// A hash of the client's address.
    pub address: u64,
    pub sender: Sender,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    /// With the hash of the user, who has an unpaid order or has just paid.
    Holder(u64),
    Browser(Option<Pass>),
    /// With the hash of a page that the cache will give to everyone.
    Cache(u64),
    Exempt,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    /// Stays the same from waiting to being let in, so that copies of one pass get one visitor's part.
    pub id: u64,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Waiting(Place),
    /// Use moves `until` on, as far as `ends`.
    LetIn {
        until: Millis,
        ends: Millis,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// 1 for the next in line.
    pub number: u64,
    pub seconds: u64,
    /// Set for a new place.
    pub pass: Option<Pass>,
}

impl Request {
    pub fn class(&self) -> Class {
        match self.sender {
            Sender::Holder(_) => Class::Holder,
            Sender::Browser(Some(Pass { standing: Standing::LetIn { .. }, .. })) | Sender::Cache(_) => Class::Admitted,
            Sender::Browser(_) => Class::Entering,
            Sender::Exempt => Class::Exempt,
            Sender::Other => Class::Other,
        }
    }

    /// Whose part of the queue it uses. An address has a part in each class, but its newcomers are bounded by the line.
    pub(super) fn owner(&self) -> Option<u64> {
        match self.sender {
            Sender::Holder(id) | Sender::Cache(id) | Sender::Browser(Some(Pass { id, .. })) => Some(id),
            Sender::Browser(None) => None,
            Sender::Exempt | Sender::Other => Some(self.address.wrapping_add(self.class() as u64)),
        }
    }
}

impl Pass {
    pub fn let_in(id: u64, session: Millis, now: Millis) -> Pass {
        Pass { id, standing: Standing::LetIn { until: now + session, ends: now + SESSIONS_PER_PASS * session } }
    }

    /// For someone who was shopping before the crowd came. It is due for renewal, so their next reply carries it.
    pub fn of_shopper(id: u64, session: Millis, now: Millis) -> Pass {
        Pass { id, standing: Standing::LetIn { until: now, ends: now + SESSIONS_PER_PASS * session } }
    }

    /// `None` while it would gain less than a tenth of a session.
    pub fn renewed(self, session: Millis, now: Millis) -> Option<Pass> {
        let Standing::LetIn { until, ends } = self.standing else { return None };
        let later = ends.min(now + session);
        (later - until > session / 10).then_some(Pass { standing: Standing::LetIn { until: later, ends }, ..self })
    }
}

impl Wait {
    /// An eighth of the wait, since the line may speed up. Those near its front come back soon even while it stands still.
    pub fn reload_seconds(&self) -> u32 {
        (self.seconds / 8).min(self.number / 100).clamp(1, 30) as u32
    }
}
