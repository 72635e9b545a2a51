//! Step 1: the deny lists and the flood guard.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::config::file::Shadowed;
use crate::domain::codes::{Check, Code};
use crate::gate::decide::RequestContext;
use crate::gate::limiter::Limiter;
use crate::gate::reply::Refusal;

const DENIED: Refusal = Refusal::new(Code::Denied, Check::Deny);
/// Above this threshold only one request in [`SAMPLE`] is counted, as the counters are shared by all threads.
const SAMPLED_FROM: u64 = 2000;
const SAMPLE: u32 = 32;

/// How it fails: the sketch can overcount an address by about 1/16,384 of all requests in that second.
pub struct FloodGuard {
    sketch: pingora_limits::rate::Rate,
    bans: Limiter,
    /// When the last ban ends. After that, requests skip the look-up in the table.
    last_ban_ends_ns: AtomicU64,
}

impl FloodGuard {
    pub fn within(bytes: usize) -> FloodGuard {
        let sketch = pingora_limits::rate::Rate::new_with_estimator_config(Duration::from_secs(1), 4, 16_384);
        FloodGuard { sketch, bans: Limiter::within(bytes), last_ban_ends_ns: 0.into() }
    }
}

impl RequestContext<'_> {
    pub fn deny_client(&self) -> Result<(), Refusal> {
        let policy = &self.config.policy;
        let denied = policy.denied_ips.contains(self.facts.client)
            || policy.denied_agents.as_ref().is_some_and(|agents| agents.is_match(self.facts.agent));
        if denied { self.enforce(Shadowed::Deny, DENIED) } else { Ok(()) }
    }

    /// An operator's ban is always enforced, whatever `shadow` lists.
    pub fn deny_user(&self, user: &str, hash: u64) -> Result<(), Refusal> {
        if self.gate.bans.contains(hash) {
            return Err(DENIED);
        }
        if self.config.policy.denied_users.contains(user) { self.enforce(Shadowed::Deny, DENIED) } else { Ok(()) }
    }

    pub fn flood_guard(&self) -> Result<(), Refusal> {
        let (policy, guard, now_ns) = (&self.config.policy, &self.gate.flood, self.now.steady_ns);
        let Some(rate) = policy.limits.flood.filter(|_| !self.rehearsal) else { return Ok(()) };
        let anyone_banned = guard.last_ban_ends_ns.load(Relaxed) > now_ns;
        let mut banned_ns = if anyone_banned { guard.bans.blocked(self.address, now_ns) } else { None };
        let weight = if rate.burst >= SAMPLED_FROM { SAMPLE } else { 1 };
        if banned_ns.is_none() && fastrand::u32(..weight) == 0 {
            let seen = guard.sketch.observe(&self.address, weight as isize);
            if seen as f64 > rate.per_second().max(rate.burst as f64) {
                let until_ns = now_ns + policy.limits.ban.nanos();
                guard.bans.block(self.address, now_ns, until_ns);
                guard.last_ban_ends_ns.fetch_max(until_ns, Relaxed);
                banned_ns = Some(until_ns - now_ns);
            }
        }
        match banned_ns {
            Some(wait_ns) if !self.is_listed_in(&policy.allowed_users) => {
                self.enforce(Shadowed::Flood, Refusal::wait(Check::Flood, wait_ns))
            }
            _ => Ok(()),
        }
    }
}
