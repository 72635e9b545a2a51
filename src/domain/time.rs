//! Times and spans. `clock` reads them, and everything else is given them.

use std::time::Duration;

/// Milliseconds since the Unix epoch, or a span of them.
pub type Millis = i64;

/// Stands for a start that is not set.
pub const ALWAYS: Millis = 0;
/// Stands for an end that is not set.
pub const NEVER: Millis = i64::MAX;
/// A little less than a 503's `Retry-After`, as timers may fire early.
pub const RETRY_NS: u64 = 900_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Millis,
    /// Nanoseconds on a clock that never jumps.
    pub steady_ns: u64,
}

impl Now {
    pub fn unix_seconds(self) -> i64 {
        self.wall / 1000
    }
}

pub const fn millis(span: Duration) -> Millis {
    span.as_secs() as Millis * 1000 + span.subsec_millis() as Millis
}

pub const fn nanos(span: Duration) -> u64 {
    span.as_secs() * 1_000_000_000 + span.subsec_nanos() as u64
}

/// A time as JSON shows it: RFC 3339, or null for [`ALWAYS`] and [`NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub Millis);

impl Stamp {
    pub fn text(self) -> Option<[u8; 24]> {
        if self.0 <= ALWAYS || self.0 == NEVER {
            return None;
        }
        let at = jiff::Timestamp::from_millisecond(self.0).ok()?;
        let mut text = [0; 24];
        let printer = jiff::fmt::temporal::DateTimePrinter::new().precision(Some(3));
        printer.print_timestamp(&at, jiff::fmt::StdIoWrite(&mut text[..])).ok()?;
        Some(text)
    }
}

impl serde::Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text().as_ref().and_then(|text| std::str::from_utf8(text).ok()).serialize(serializer)
    }
}

impl std::fmt::Display for Stamp {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(self.text().as_ref().and_then(|text| std::str::from_utf8(text).ok()).unwrap_or("-"))
    }
}
