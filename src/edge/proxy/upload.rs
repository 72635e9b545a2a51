//! Bounds a request's body by its size and its progress. A steady upload may take as long as it needs.

use pingora::{Error, ErrorType, Result};

use super::scope;
use crate::clock;
use crate::config::Config;

pub const TOO_LARGE: ErrorType = ErrorType::HTTPStatus(413);
pub const TOO_SLOW: ErrorType = ErrorType::HTTPStatus(408);
/// Each byte earns this much time, so an upload must average 1 kB/s.
const NS_PER_BYTE: u64 = 1_000_000;

#[derive(Default)]
pub struct Upload {
    bytes: usize,
    /// `None` until the body is first asked for: a wait for the origin is not the client's doing.
    due_ns: Option<u64>,
    is_done: bool,
}

impl Upload {
    pub fn start(&mut self, config: &Config, is_empty: bool) {
        self.is_done |= is_empty;
        if !self.is_done {
            self.set_due(Some(clock::steady_ns() + config.timeouts.body.nanos()));
        }
    }

    pub fn count(&mut self, config: &Config, length: usize, is_last: bool) -> Result<()> {
        self.bytes += length;
        if self.bytes > config.bounds.body.0 {
            return Err(Error::new_down(TOO_LARGE));
        }
        self.is_done |= is_last;
        let Some(due_ns) = self.due_ns else { return Ok(()) };
        let now_ns = clock::steady_ns();
        if now_ns > due_ns && !is_last {
            return Err(Error::new_down(TOO_SLOW));
        }
        let earned = (due_ns + length as u64 * NS_PER_BYTE).min(now_ns + config.timeouts.body.nanos());
        self.set_due((!is_last).then_some(earned));
        Ok(())
    }

    /// Whether the client has stopped sending, or nearly so.
    pub fn is_stalled(&self, config: &Config) -> bool {
        self.due_ns.is_some_and(|due_ns| due_ns < clock::steady_ns() + config.timeouts.body.nanos() / 2)
    }

    fn set_due(&mut self, due_ns: Option<u64>) {
        self.due_ns = due_ns;
        scope::set_deadline(due_ns);
    }
}
