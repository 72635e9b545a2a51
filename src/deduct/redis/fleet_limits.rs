//! Enforces the rate limits across gateways, for the purchases that passed this gateway's own.
//!
//! One call covers a batch. The global limit's tokens are leased in blocks, and while there are none to
//! be had, purchases are refused without a call. If Redis does not answer, only the local limits apply.
//! A gateway that is alone in the fleet skips Redis too, since its own limits are then exact.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::link::Link;
use super::scripts::{ALLOW_RETRY, HEARTBEAT, LIMITS};
use crate::clock;
use crate::config::Config;
use crate::config::file::Shadowed;
use crate::config::values::Rate;
use crate::domain::codes::Check;
use crate::domain::ids::hex_digits;
use crate::domain::order::Spender;
use crate::domain::time;

const TIMEOUT: Duration = Duration::from_millis(300);
const SKIP_AFTER_FAILURE_NS: u64 = 1_000_000_000;
const LEASE_NS: u64 = 1_000_000_000;
/// A gateway leases the global limit's tokens in blocks, each worth this much time at the global rate.
const BLOCK_NS: u64 = 20_000_000;

pub const HEARTBEAT_EVERY: Duration = Duration::from_millis(200);
/// A gateway believes that it is alone for this long, so a newcomer waits as long before it serves.
pub const ALONE_FOR: Duration = Duration::from_millis(300);
const FORGOTTEN_AFTER_MS: u64 = 2000;

/// A field of the limits' tables: its kind and a hash in hex, or nothing for one who is exempt.
struct Key(u8, Option<u64>);

impl redis::ToRedisArgs for Key {
    fn write_redis_args<W: ?Sized + redis::RedisWrite>(&self, out: &mut W) {
        let Some(hash) = self.1 else { return out.write_arg(b"") };
        let mut text: [u8; 17] = hex_digits(hash.into());
        let start = (hash.leading_zeros() / 4).min(15) as usize;
        text[start] = self.0;
        out.write_arg(&text[start..]);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Throttled {
    pub check: Check,
    pub wait_ns: u64,
}

#[derive(Default)]
pub struct FleetLimits {
    /// The global tokens that this gateway has leased, and when they expire.
    lease: Mutex<(u64, u64)>,
    exhausted_until_ns: AtomicU64,
    skip_until_ns: AtomicU64,
    alone_until_ns: AtomicU64,
}

/// Whether any rate limit must be shared with other gateways.
pub fn any_enforced(config: &Config) -> bool {
    [Shadowed::User, Shadowed::Ip, Shadowed::Global].into_iter().any(|check| config.policy.enforced(check).is_some())
}

/// A limit's interval and window, as the scripts take them.
fn micros(rate: Option<Rate>) -> [f64; 2] {
    rate.map_or([0.0; 2], |rate| [rate.interval_ns, rate.window_ns()].map(|ns| ns as f64 / 1e3))
}

fn keys(asks: &[(Arc<Config>, Spender)], user: Option<Rate>, ip: Option<Rate>) -> Vec<(Key, Key)> {
    asks.iter().map(|(_, by)| (Key(b'u', user.and(Some(by.user))), Key(b'a', ip.and(by.address)))).collect()
}

/// For purchases that got a 503: lets one retry of each pass the fleet's limits per user and per address.
pub async fn allow_retries(link: &Link, asks: &[(Arc<Config>, Spender)]) -> anyhow::Result<()> {
    let Some((config, _)) = asks.last() else { return Ok(()) };
    let [user, ip] = [Shadowed::User, Shadowed::Ip].map(|check| config.policy.enforced(check));
    let args = (time::RETRY_NS / 1000, &micros(user), &micros(ip), keys(asks, user, ip));
    link.run(&ALLOW_RETRY, &link.keys.limits(), args).await
}

impl FleetLimits {
    /// `Ok(false)` if there is nothing to ask Redis.
    pub fn applies(&self, config: &Config, now_ns: u64) -> Result<bool, Throttled> {
        match self.exhausted_until_ns.load(Relaxed).checked_sub(now_ns) {
            Some(wait_ns) if config.policy.enforced(Shadowed::Global).is_some() => {
                Err(Throttled { check: Check::GlobalLimit, wait_ns })
            }
            _ => Ok(now_ns >= self.skip_until_ns.load(Relaxed).max(self.alone_until_ns.load(Relaxed))
                && any_enforced(config)),
        }
    }

    /// Returns whether other gateways are serving.
    pub async fn heartbeat(&self, link: &Link, name: &str) -> anyhow::Result<bool> {
        let asked_ns = clock::steady_ns();
        let gateways: u64 = link.run(&HEARTBEAT, &[link.keys.gateways()], (name, FORGOTTEN_AFTER_MS)).await?;
        self.alone_until_ns.store(if gateways == 1 { asked_ns + time::nanos(ALONE_FOR) } else { 0 }, Relaxed);
        Ok(gateways > 1)
    }

    pub async fn charge(&self, link: &Link, asks: &[(Arc<Config>, Spender)]) -> Vec<Result<(), Throttled>> {
        let Some((config, _)) = asks.last() else { return Vec::new() };
        let [global, user, ip] =
            [Shadowed::Global, Shadowed::User, Shadowed::Ip].map(|check| config.policy.enforced(check));
        let mut tokens = self.take(asks.len() as u64);
        let (mut waits, mut next_token_ns) = (vec![0; asks.len()], 0);
        if user.is_some() || ip.is_some() || tokens < asks.len() as u64 {
            let span_us =
                [global, user, ip].iter().flatten().map(|rate| rate.window_ns() / 1000).fold(1_000_000, u64::max);
            let spare = global.map_or(0, |rate| (BLOCK_NS / rate.interval_ns).min(rate.burst / 8));
            let args = (span_us, &micros(global), &micros(user), &micros(ip), tokens, spare, keys(asks, user, ip));
            let tables = link.keys.limits();
            let call = link.run::<(u64, i64, Vec<Vec<i64>>)>(&LIMITS, &tables, args);
            let Ok(Ok((leased, next_token_us, refused))) = tokio::time::timeout(TIMEOUT, call).await else {
                tracing::warn!("Redis does not answer for the fleet's limits, so only this gateway's apply");
                self.skip_until_ns.store(clock::steady_ns() + SKIP_AFTER_FAILURE_NS, Relaxed);
                return vec![Ok(()); asks.len()];
            };
            tokens += leased;
            for refusal in refused {
                if let [at, wait_us] = refusal[..]
                    && let Some(wait) = waits.get_mut(at as usize)
                {
                    *wait = wait_us;
                }
            }
            next_token_ns = next_token_us.max(0) as u64 * 1000 + global.map_or(0, |rate| spare * rate.interval_ns);
        }

        let verdict = |wait_us: i64| match wait_us {
            1.. => Err(Throttled { check: Check::UserLimit, wait_ns: wait_us.unsigned_abs() * 1000 }),
            ..0 => Err(Throttled { check: Check::IpLimit, wait_ns: wait_us.unsigned_abs() * 1000 }),
            0 if global.is_some() && tokens == 0 => {
                self.exhausted_until_ns.store(clock::steady_ns() + next_token_ns, Relaxed);
                Err(Throttled { check: Check::GlobalLimit, wait_ns: next_token_ns })
            }
            0 => {
                tokens = tokens.saturating_sub(1);
                Ok(())
            }
        };
        let verdicts = waits.into_iter().map(verdict).collect();
        if tokens > 0 {
            let mut lease = self.lease.lock();
            *lease = (lease.0 + tokens, clock::steady_ns() + LEASE_NS);
        }
        verdicts
    }

    fn take(&self, most: u64) -> u64 {
        let mut lease = self.lease.lock();
        let leased_now = if lease.1 > clock::steady_ns() { lease.0 } else { 0 };
        lease.0 = leased_now.saturating_sub(most);
        leased_now.min(most)
    }
}
