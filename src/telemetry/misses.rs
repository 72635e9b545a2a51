//! The paths that miss the cache most, in a table of fixed size.

use parking_lot::Mutex;
use serde::Serialize;

use crate::named_enum;

const MOST_PATHS: usize = 64;
const LONGEST_PATH: usize = 200;
/// A path is shown only after this many misses. A rare one may be a secret, such as a link to reset a password.
const LEAST_SHOWN: u64 = 10;

named_enum! {
    /// Why a reply to a GET was not stored. `Probe` is a first request, sent as it came to see if the page is storable.
    NotStored {
        SetCookie = "set-cookie",
        Private = "private",
        Vary = "vary",
        Credentials = "credentials",
        Status = "status",
        NoLifetime = "no-lifetime",
        TooLarge = "too-large",
        Probe = "probe",
        Request = "request",
    }
}

#[derive(Clone, Serialize)]
pub struct MissedPath {
    path: String,
    reason: NotStored,
    count: u64,
}

pub static MISSES: Misses = Misses(Mutex::new(Vec::new()));

pub struct Misses(Mutex<Vec<MissedPath>>);

impl Misses {
    /// Misra and Gries's count: when the table is full, a new path takes one off every count instead of a row. So any
    /// path with over a 64th of the misses stays.
    pub fn record(&self, path: &str, reason: NotStored) {
        let (path, mut rows) = (&path[..path.floor_char_boundary(LONGEST_PATH)], self.0.lock());
        if let Some(row) = rows.iter_mut().find(|row| row.reason == reason && row.path == path) {
            row.count += 1;
        } else if rows.len() < MOST_PATHS {
            rows.push(MissedPath { path: path.into(), reason, count: 1 });
        } else {
            rows.iter_mut().for_each(|row| row.count -= 1);
            rows.retain(|row| row.count > 0);
        }
    }

    pub fn most_frequent(&self, count: usize) -> Vec<MissedPath> {
        let mut rows = self.0.lock().clone();
        rows.retain(|row| row.count >= LEAST_SHOWN);
        rows.sort_by_key(|row| std::cmp::Reverse(row.count));
        rows.truncate(count);
        rows
    }
}
