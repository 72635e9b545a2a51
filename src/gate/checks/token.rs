//! Step 7: the purchase token. It names the order, so spending it twice gives one order.

use super::challenge::Scope;
use super::login::Caller;
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::OrderId;
use crate::domain::time::Now;
use crate::gate::Rules;
use crate::gate::auth::signer::Ticket;
use crate::gate::decide::RequestContext;
use crate::gate::reply::{Json, Refusal, Reply};
use crate::live_sale::LiveSale;

impl RequestContext<'_> {
    pub fn ticket(&self, live: &LiveSale, product: &Product, caller: &Caller<'_>) -> Result<Ticket, Refusal> {
        let read = |token| self.rules.signer.read_token(&live.sale.id, &product.id, &caller.user, token, self.now.wall);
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
