//! Reads the time. A request reads it once, and passes it on.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use crate::domain::time::{Millis, Now, millis, nanos};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Now {
    Now { wall: wall(), steady_ns: steady_ns() }
}

pub fn wall() -> Millis {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, millis)
}

pub fn steady_ns() -> u64 {
    nanos(START.elapsed())
}

pub fn instant(steady_ns: u64) -> Instant {
    *START + Duration::from_nanos(steady_ns)
}
