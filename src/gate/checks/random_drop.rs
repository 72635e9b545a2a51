//! Step 9: thins the crowd. A user's roll is fixed for a slot of time, so asking again within it is useless.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::login::Caller;
use crate::config::file::Shadowed;
use crate::config::values::DropRule;
use crate::domain::catalogue::Product;
use crate::domain::codes::Check;
use crate::domain::time::Millis;
use crate::gate::decide::RequestContext;
use crate::gate::limiter::Limiter;
use crate::gate::reply::Refusal;
use crate::live_sale::LiveSale;

const SLOT: Millis = 5000;
/// `auto` passes this many purchases a second for each unit left, and never fewer than the least.
const PER_UNIT: f64 = 3.0;
const LEAST_PER_SECOND: f64 = 50.0;
/// Past this many a second, one purchase in [`SAMPLE`] is counted, as the counter is shared by all threads.
const SAMPLED_FROM: u64 = 1024;
const SAMPLE: u64 = 16;
const COUNT_MASK: u64 = (1 << 24) - 1;

/// Who `auto` has dropped, until their slot ends. Its share moves with demand, so the same roll could pass later.
pub struct Dropped {
    users: Limiter,
    /// When the last entry ends. After that, requests skip the look-up in the table.
    last_ends_ns: AtomicU64,
}

impl Dropped {
    pub fn within(bytes: usize) -> Dropped {
        Dropped { users: Limiter::within(bytes), last_ends_ns: 0.into() }
    }
}

impl RequestContext<'_> {
    pub fn random_drop(&self, live: &LiveSale, product: &Product, caller: &Caller<'_>) -> Result<(), Refusal> {
        let (dropped, now_ns, rule) = (&self.gate.dropped, self.now.steady_ns, live.sale.drop);
        let passing = match rule {
            DropRule::Share(share) => 1.0 - share,
            DropRule::Auto => self.passing_share(live, product),
        };
        let may_be_listed = rule == DropRule::Auto && dropped.last_ends_ns.load(Relaxed) > now_ns;
        if (passing >= 1.0 && !may_be_listed) || caller.allowed {
            return Ok(());
        }
        // Each user's slots start at a time of their own, so the dropped do not return together.
        let own_time = self.now.wall + (caller.hash % SLOT as u64) as Millis;
        let mut dice = self.rules.dice;
        (&live.sale.id, &product.id, &caller.user, own_time / SLOT).hash(&mut dice);
        // The roll stands for this user, product and slot, so it is also their key in the table.
        let roll = dice.finish();
        let is_listed = may_be_listed && dropped.users.blocked(roll, now_ns).is_some();
        if !is_listed && (passing >= 1.0 || (roll as f64) < passing * u64::MAX as f64) {
            return Ok(());
        }
        let slot_left_ns = (SLOT - own_time % SLOT) as u64 * 1_000_000;
        // With the default limit per user, nobody can return within a slot, and the table stays empty.
        if rule == DropRule::Auto && !is_listed && self.next_wait_ns() < slot_left_ns {
            dropped.users.block(roll, now_ns, now_ns + slot_left_ns);
            if dropped.last_ends_ns.load(Relaxed) < now_ns + slot_left_ns {
                dropped.last_ends_ns.fetch_max(now_ns + slot_left_ns, Relaxed);
            }
        }
        Err(Refusal::wait(Check::Drop, slot_left_ns.max(self.next_wait_ns())))
    }

    fn passing_share(&self, live: &LiveSale, product: &Product) -> f64 {
        let (last_second, this_second) = count(live.view.demand(product), self.now.steady_ns / 1_000_000_000);
        let for_stock =
            live.view.level(product).map_or(f64::MAX, |level| (level.left as f64 * PER_UNIT).max(LEAST_PER_SECOND));
        let budget = self
            .config
            .policy
            .enforced(Shadowed::Global)
            .map_or(for_stock, |global| for_stock.min(global.per_second().max(global.burst as f64)));
        let share = (budget / last_second.max(this_second)).min(1.0);
        // In a surge's first second there is no earlier count. Squaring the share limits that second to twice the budget.
        let share = if this_second > 2.0 * last_second { share * share } else { share };
        let room = 1.0 - self.gate.in_flight.count() as f64 / self.config.bounds.in_flight as f64;
        share * (2.0 * room).min(1.0)
    }
}

/// Counts a purchase. From the top, the word holds the second, the count before it and the count in it.
fn count(demand: &AtomicU64, second: u64) -> (f64, f64) {
    let (word, second) = (demand.load(Relaxed), second & 0xffff);
    let (last, this) = match second.wrapping_sub(word >> 48) & 0xffff {
        0 | 0xffff => (word >> 24 & COUNT_MASK, word & COUNT_MASK),
        1 => (word & COUNT_MASK, 0),
        _ => (0, 0),
    };
    let weight = if this < SAMPLED_FROM { 1 } else { SAMPLE };
    if fastrand::u64(..weight) == 0 {
        // A thread that loses a race loses one sample, which hardly changes the estimate.
        let second = if this == 0 { second } else { word >> 48 };
        let _ = demand.compare_exchange(
            word,
            second << 48 | last << 24 | (this + weight).min(COUNT_MASK),
            Relaxed,
            Relaxed,
        );
    }
    (last as f64, (this + 1) as f64)
}
