//! What a time in which nobody could pay does to a hold's deadline.

use crate::domain::time::Millis;

/// A longer time between two writes to the ledger is an outage.
pub const LONGEST_GAP: Millis = 1000;
/// So much of any gap is the wait for the next heartbeat. Since it is never given back, a hold's clock moves on even
/// if every write takes long enough to count as an outage.
const USUAL_GAP: Millis = 500;
/// Time to repeat a payment that got 503, however near its deadline the order was. A hold gets it once.
const ALLOWANCE: Millis = 5000;

#[derive(Clone, Copy)]
pub struct Outage {
    pub began: Millis,
    pub ended: Millis,
}

#[derive(Clone, Copy)]
pub struct Deadline {
    pub pay_by: Millis,
    pub had_allowance: bool,
}

impl Outage {
    pub fn between(last_write: Millis, now: Millis) -> Option<Outage> {
        (now - last_write > LONGEST_GAP).then_some(Outage { began: last_write + USUAL_GAP, ended: now })
    }

    /// `set_at` is when the deadline was last set, which may be during the outage.
    pub fn extend(self, deadline: Deadline, set_at: Millis, pay_within: Millis) -> Deadline {
        let pay_by = deadline.pay_by + (self.ended - self.began.max(set_at)).max(0);
        match self.ended + ALLOWANCE.min(pay_within) {
            least if pay_by < least && !deadline.had_allowance => Deadline { pay_by: least, had_allowance: true },
            _ => Deadline { pay_by, ..deadline },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_gains_at_most_the_time_lost_and_one_allowance_and_always_expires() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (pay_within, stall_chance, longest) = (rng.i64(1..60_000), rng.f64(), rng.i64(1001..20_000));
            let mut deadline = Deadline { pay_by: pay_within, had_allowance: false };
            let (mut now, mut set_at, mut lost, mut outages) = (0, 0, 0, 0);
            while now < deadline.pay_by {
                // A heartbeat is due, and then the ledger may stand still.
                let stall = if rng.f64() < stall_chance { rng.i64(800..longest) } else { 0 };
                let (last_write, left) = (now, deadline.pay_by - now);
                (now, lost) = (now + rng.i64(1..350) + stall, lost + stall);
                if let Some(outage) = Outage::between(last_write, now) {
                    let had_allowance = deadline.had_allowance;
                    (deadline, set_at, outages) = (outage.extend(deadline, set_at, pay_within), now, outages + 1);
                    let least_left = if had_allowance { 0 } else { ALLOWANCE.min(pay_within) };
                    assert!(deadline.pay_by - now >= left - USUAL_GAP, "seed {seed}: time was lost");
                    assert!(had_allowance || deadline.pay_by - now >= least_left, "seed {seed}: no time to retry");
                }
                assert!(deadline.pay_by - pay_within <= lost + ALLOWANCE, "seed {seed}: it gained too much");
                assert!(outages <= (pay_within + ALLOWANCE) / USUAL_GAP + 2, "seed {seed}: it does not expire");
            }
        }
    }
}
