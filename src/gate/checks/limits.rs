//! Steps 4, 6 and 10: the rate limits, and the bound on requests in flight.

use super::login::Caller;
use crate::config::file::Shadowed;
use crate::config::policy::Limits;
use crate::config::values::Rate;
use crate::domain::catalogue::Product;
use crate::domain::codes::Check;
use crate::domain::ids::stable_hash;
use crate::domain::time::RETRY_NS;
use crate::gate::Gate;
use crate::gate::decide::RequestContext;
use crate::gate::limiter::Meter;
use crate::gate::reply::Refusal;
use crate::live_sale::LiveSale;
use crate::semaphore::{KeyedPermit, Permit};

const MOST_STREAMS_PER_USER: usize = 4;
const STREAM_RETRY_NS: u64 = 5_000_000_000;

/// Whose allowance a request has spent.
#[derive(Clone, Copy)]
pub struct Charge {
    user: u64,
    address: u64,
    meter: Meter,
    /// How long the user's next request must wait.
    pub next_wait_ns: u64,
}

fn address_rate(limits: &Limits, meter: Meter) -> Option<Rate> {
    if matches!(meter, Meter::Other) { limits.ip_other } else { limits.ip }
}

fn user_rate(limits: &Limits, meter: Meter) -> Option<Rate> {
    if matches!(meter, Meter::Other) { limits.user_other } else { limits.user }
}

impl Charge {
    /// After a 503, lets in the retry that it asks for. A full refund would reward clicking during overload.
    #[cold]
    pub fn allow_retry(self, gate: &Gate, limits: &Limits, now_ns: u64) {
        let Charge { user, address, meter, .. } = self;
        let spent =
            [(&gate.users, user, user_rate(limits, meter)), (&gate.addresses, address, address_rate(limits, meter))];
        for (limiter, key, rate) in spent {
            if let Some(rate) = rate {
                limiter.allow_one_at(key, meter, rate, now_ns, now_ns + RETRY_NS);
            }
        }
    }
}

impl RequestContext<'_> {
    pub fn address_limit(&self, meter: Meter) -> Result<(), Refusal> {
        let policy = &self.config.policy;
        // A rehearsal's crowd comes from one machine.
        let Some(rate) = address_rate(&policy.limits, meter).filter(|_| !self.rehearsal) else { return Ok(()) };
        match self.gate.addresses.charge(self.address, meter, rate, self.now.steady_ns) {
            Err(wait_ns) if !self.is_listed_in(&policy.allowed_users) => {
                self.enforce(Shadowed::Ip, Refusal::wait(Check::IpLimit, wait_ns))
            }
            _ => Ok(()),
        }
    }

    pub fn user_limit(&self, caller: &Caller<'_>, meter: Meter) -> Result<(), Refusal> {
        self.charge_user(caller, caller.hash, meter)
    }

    /// A winner has an allowance of its own for each other product, so that filling a basket is not held up. Every
    /// gateway knows the winners, so none needs to be told. Returns the key of the allowance.
    pub fn click_limit(
        &self,
        live: &LiveSale,
        product: &Product,
        caller: &Caller<'_>,
        meter: Meter,
    ) -> Result<u64, Refusal> {
        let has_won_another = live.sale.catalogue.products().len() > 1
            && live.view.may_hold_any(&caller.user)
            && !live.view.may_hold(&product.id, &caller.user);
        let key = if has_won_another { caller.hash ^ stable_hash(&product.id).rotate_left(1) } else { caller.hash };
        self.charge_user(caller, key, meter).map(|()| key)
    }

    fn charge_user(&self, caller: &Caller<'_>, key: u64, meter: Meter) -> Result<(), Refusal> {
        let policy = &self.config.policy;
        let rate = user_rate(&policy.limits, meter).filter(|_| !caller.allowed);
        let charged = rate.map(|rate| self.gate.users.charge_for_wait(key, meter, rate, self.now.steady_ns));
        let next_wait_ns = match charged {
            Some(Ok(wait_ns)) if !policy.in_shadow(Shadowed::User) => wait_ns,
            Some(Err(wait_ns)) => self.enforce(Shadowed::User, Refusal::wait(Check::UserLimit, wait_ns)).map(|()| 0)?,
            _ => 0,
        };
        self.charge.set(Some(Charge { user: key, address: self.address, meter, next_wait_ns }));
        Ok(())
    }

    /// How long the caller's own limit will keep out their next request.
    pub fn next_wait_ns(&self) -> u64 {
        self.charge.get().map_or(0, |charge| charge.next_wait_ns)
    }

    pub fn global_limit(&self, caller: &Caller<'_>) -> Result<(), Refusal> {
        let Some(rate) = self.config.policy.limits.global.filter(|_| !caller.allowed) else { return Ok(()) };
        let charged = self.gate.global.charge(rate, self.now.steady_ns);
        let refusal = |wait_ns: u64| Refusal::wait(Check::GlobalLimit, wait_ns.max(self.next_wait_ns()));
        charged.or_else(|wait_ns| self.enforce(Shadowed::Global, refusal(wait_ns)))
    }

    /// Each user may open only a few event streams, so that a few holders cannot take them all.
    pub fn open_stream(&self, caller: &Caller<'_>) -> Result<(Permit, KeyedPermit), Refusal> {
        let in_all = self.gate.streams.try_acquire(self.config.bounds.event_streams);
        let in_all = in_all.ok_or(Refusal::unavailable(Check::InFlight))?;
        let own = self.gate.streams_by_user.try_acquire(caller.hash.into(), MOST_STREAMS_PER_USER);
        Ok((in_all, own.ok_or(Refusal::wait(Check::UserLimit, STREAM_RETRY_NS))?))
    }

    pub fn in_flight(&self) -> Result<Permit, Refusal> {
        self.gate.in_flight.try_acquire(self.config.bounds.in_flight).ok_or(Refusal::unavailable(Check::InFlight))
    }

    /// A permit for a call to the store that is not a purchase. Such calls may use only half of the permits.
    pub fn in_flight_behind_purchases(&self) -> Result<Permit, Refusal> {
        self.gate
            .in_flight
            .try_acquire(self.config.bounds.in_flight.div_ceil(2))
            .ok_or(Refusal::unavailable(Check::InFlight))
    }
}
