//! Step 7: the purchase token. It names the order, so spending it twice gives one order.

use super::challenge::Scope;
use super::login::Caller;
use crate::clock::Now;
use crate::codes::{Check, Code};
use crate::config::Product;
use crate::deduct::Stall;
use crate::gate::Rules;
use crate::gate::auth::signer::Ticket;
use crate::gate::decide::Visit;
use crate::gate::reply::{Json, Refusal, Reply};
use crate::ids::OrderId;

impl Visit<'_> {
    pub fn ticket(&self, stall: &Stall, product: &Product, caller: &Caller<'_>) -> Result<Ticket, Refusal> {
        let read =
            |token| self.rules.signer.read_token(&stall.sale.id, &product.id, &caller.user, token, self.now.wall);
        self.facts.token.and_then(read).ok_or(Refusal::new(Code::BadToken, Check::Token))
    }
}

pub fn write(rules: &Rules, scope: Scope<'_>, order: OrderId, place: u64, now: Now, body: &mut Vec<u8>) -> Reply {
    let ticket = Ticket { order, place, expires: (now.wall + rules.config.token_ttl.millis() + 999) / 1000 };
    Json::new(body, Code::Ok)
        .plain("token", rules.signer.write_token(scope.sale, scope.product, scope.user, &ticket, &mut [0; _]))
        .time("expires", ticket.expires * 1000)
        .end()
}
