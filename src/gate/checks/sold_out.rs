//! Step 8: sold out, from memory. Whoever may hold an order goes on to the store instead.

use super::login::Caller;
use crate::domain::catalogue::Product;
use crate::domain::codes::Check;
use crate::gate::decide::RequestContext;
use crate::gate::reply::{Refusal, may_return};
use crate::live_sale::LiveSale;

impl RequestContext<'_> {
    pub fn sold_out(&self, live: &LiveSale, product: &Product, caller: &Caller<'_>) -> Result<(), Refusal> {
        let Some(level) = live.view.sold_out_for(product, &caller.user, self.now) else { return Ok(()) };
        Err(Refusal::sold_out(Check::SoldOut, level.unpaid, live.sale.terms.next_wave(self.now.wall)))
    }

    /// While a unit may return, a token is still worth having.
    pub fn sold_out_for_good(&self, live: &LiveSale, product: &Product, caller: &Caller<'_>) -> Result<(), Refusal> {
        let next_wave = live.sale.terms.next_wave(self.now.wall);
        let is_over =
            live.view.level(product).is_some_and(|level| level.left == 0 && !may_return(level.unpaid, next_wave));
        if is_over { self.sold_out(live, product, caller) } else { Ok(()) }
    }
}
