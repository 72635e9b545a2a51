//! Steps 4, 6 and 10: the rate limits, and the bound on requests in flight.

use super::limiter::Meter;
use super::login::Caller;
use super::reply::Refusal;
use super::visit::Visit;
use crate::codes::Check;
use crate::config::file::Shadowed;
use crate::tasks::Permit;

impl Visit<'_> {
    pub fn address_limit(&self, meter: Meter) -> Result<(), Refusal> {
        let policy = &self.config.policy;
        let rate = if matches!(meter, Meter::Other) { policy.limits.ip_other } else { policy.limits.ip };
        // A rehearsal's crowd comes from one machine.
        let Some(rate) = rate.filter(|_| !self.rehearsal) else { return Ok(()) };
        match self.gate.addresses.charge(self.address, meter, rate, self.now.steady_ns) {
            Err(wait_ns) if !self.is_listed_in(&policy.allowed_users) => {
                self.enforce(Shadowed::Ip, Refusal::wait(Check::IpLimit, wait_ns))
            }
            _ => Ok(()),
        }
    }

    pub fn user_limit(&self, caller: &Caller<'_>, meter: Meter) -> Result<(), Refusal> {
        let limits = &self.config.policy.limits;
        let rate = if matches!(meter, Meter::Other) { limits.user_other } else { limits.user };
        let Some(rate) = rate.filter(|_| !caller.allowed) else { return Ok(()) };
        let charged = self.gate.users.charge(caller.hash, meter, rate, self.now.steady_ns);
        charged.or_else(|wait_ns| self.enforce(Shadowed::User, Refusal::wait(Check::UserLimit, wait_ns)))
    }

    pub fn global_limit(&self, caller: &Caller<'_>) -> Result<(), Refusal> {
        let Some(rate) = self.config.policy.limits.global.filter(|_| !caller.allowed) else { return Ok(()) };
        let charged = self.gate.global.charge(rate, self.now.steady_ns);
        charged.or_else(|wait_ns| self.enforce(Shadowed::Global, Refusal::wait(Check::GlobalLimit, wait_ns)))
    }

    pub fn in_flight(&self) -> Result<Permit, Refusal> {
        self.gate.in_flight.try_enter(self.config.bounds.in_flight).ok_or(Refusal::unavailable(Check::InFlight))
    }

    /// Other calls to the store leave half the room to purchases.
    pub fn in_flight_behind_purchases(&self) -> Result<Permit, Refusal> {
        self.gate
            .in_flight
            .try_enter(self.config.bounds.in_flight.div_ceil(2))
            .ok_or(Refusal::unavailable(Check::InFlight))
    }
}
