//! Step 8: sold out, from memory. Whoever may hold an order goes on to the store instead.

use super::login::Caller;
use crate::codes::Check;
use crate::config::Product;
use crate::deduct::Stall;
use crate::gate::decide::Visit;
use crate::gate::reply::{Refusal, may_return};

impl Visit<'_> {
    pub fn sold_out(&self, stall: &Stall, product: &Product, caller: &Caller<'_>) -> Result<(), Refusal> {
        let Some(level) = stall.view.sold_out_for(product, &caller.user, self.now) else { return Ok(()) };
        Err(Refusal::sold_out(Check::SoldOut, level.unpaid, stall.sale.terms.next_wave(self.now.wall)))
    }

    /// While a unit may return, a token is still worth having.
    pub fn sold_out_for_good(&self, stall: &Stall, product: &Product, caller: &Caller<'_>) -> Result<(), Refusal> {
        let next_wave = stall.sale.terms.next_wave(self.now.wall);
        let is_over =
            stall.view.level(product).is_some_and(|level| level.left == 0 && !may_return(level.unpaid, next_wave));
        if is_over { self.sold_out(stall, product, caller) } else { Ok(()) }
    }
}
