//! Receipts and turns. All of it is answered from this gateway's memory.

use super::login::Caller;
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::terms::Mode;
use crate::gate::decide::RequestContext;
use crate::gate::reply::Refusal;
use crate::live_sale::LiveSale;

const NOT_YOUR_TURN: Refusal = Refusal::new(Code::NotYourTurn, Check::Entry);
const NOT_KNOWN_YET: Refusal = Refusal::unavailable(Check::Entry);

impl RequestContext<'_> {
    pub fn entry_number(&self, live: &LiveSale, caller: &Caller<'_>) -> Result<u64, Refusal> {
        let read = |receipt| self.rules.signer.read_receipt(&live.sale.id, &caller.user, receipt, self.now.wall);
        self.facts.receipt.and_then(read).ok_or(Refusal::new(Code::EntryRequired, Check::Entry))
    }

    /// The place of a caller who may buy without an offer, for the token; 0 where there is no line.
    pub fn turn(&self, live: &LiveSale, product: &Product, caller: &Caller<'_>) -> Result<u64, Refusal> {
        let number = if live.sale.entry.required { self.entry_number(live, caller)? } else { 0 };
        let terms = &live.sale.terms;
        if !terms.has_line() {
            return Ok(0);
        }
        let line = live.view.line();
        let line = line.as_ref().ok_or(NOT_KNOWN_YET)?;
        let may_buy = |place: &u64| match terms.mode {
            // Every entrant may buy the units that no waiting entry wants.
            Mode::Lottery => {
                let offers = &line.standing.offers;
                offers.has_spare
                    && offers.allow_purchases(terms)
                    && live.view.level(product).is_some_and(|level| level.left > 0)
            }
            _ => line.standing.has_turn(*place),
        };
        line.place_of(terms, number).filter(may_buy).ok_or(NOT_YOUR_TURN)
    }
}

/// A queue's token expires with its turn, and no token buys units that are about to be offered.
pub fn turn_still_on(live: &LiveSale, place: u64) -> Result<(), Refusal> {
    let terms = &live.sale.terms;
    if !terms.has_line() && !terms.waitlist {
        return Ok(());
    }
    match live.view.line().as_ref().map(|line| &line.standing) {
        Some(standing) if terms.mode == Mode::Queue && place <= standing.lapsed => Err(NOT_YOUR_TURN),
        Some(standing) if !standing.offers.allow_purchases(terms) => {
            Err(if terms.waitlist { NOT_KNOWN_YET } else { NOT_YOUR_TURN })
        }
        _ => Ok(()),
    }
}
