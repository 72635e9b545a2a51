//! What makes this process unfit for traffic. Any part may report a problem, and `/readyz` lists them.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock;
use crate::domain::time;

/// The one part whose problem only a restart can fix, so that `/healthz` fails too.
pub const SERVING_THREADS: &str = "serving threads";

/// For each part, its problem and when that is forgotten.
static PROBLEMS: Mutex<BTreeMap<&'static str, (String, u64)>> = Mutex::new(BTreeMap::new());

/// The problem stands until [`clear`]. Its text is public, so it must hold no secret.
pub fn report(part: &'static str, problem: impl Into<String>) {
    PROBLEMS.lock().insert(part, (problem.into(), u64::MAX));
}

/// Reports a problem that clears itself after `span`. It is for those whose end nobody observes.
pub fn report_for(span: Duration, part: &'static str, problem: impl Into<String>) {
    PROBLEMS.lock().insert(part, (problem.into(), clock::steady_ns() + time::nanos(span)));
}

pub fn clear(part: &'static str) {
    PROBLEMS.lock().remove(part);
}

/// One line for each part that has a problem.
pub fn problems() -> Vec<String> {
    let now_ns = clock::steady_ns();
    let problems = PROBLEMS.lock();
    let current = problems.iter().filter(|(_, (_, until_ns))| *until_ns > now_ns);
    current.map(|(part, (problem, _))| format!("{part}: {problem}")).collect()
}
