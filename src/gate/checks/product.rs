//! Steps 2 and 3: which sale and product, and whether it is on.

use std::sync::Arc;

use crate::clock::Now;
use crate::codes::{Check, Code};
use crate::config::Product;
use crate::deduct::Stall;
use crate::deduct::view::Level;
use crate::gate::decide::Visit;
use crate::gate::reply::Refusal;
use crate::gate::request::route::Call;

const UNKNOWN_PRODUCT: Refusal = Refusal::new(Code::UnknownProduct, Check::Product);

impl<'a> Visit<'a> {
    /// A test account is led to the sale's practice stock.
    pub fn find_sale(&mut self, call: &Call<'_>) -> Result<&'a Arc<Stall>, Refusal> {
        let unknown =
            if call.product.is_some() { UNKNOWN_PRODUCT } else { Refusal::new(Code::NotFound, Check::Product) };
        let mut stall = self.rules.stalls.get(&*call.sale).ok_or(unknown)?;
        self.tester = self.rehearsal || self.is_listed_in(&self.config.policy.test_accounts);
        if self.tester && !stall.sale.id.is_practice() {
            stall = self.rules.stalls.get(&stall.sale.id.practice()).ok_or(unknown)?;
        }
        self.stall = Some(stall);
        Ok(stall)
    }
}

pub fn find<'a>(stall: &'a Stall, id: &str) -> Result<&'a Product, Refusal> {
    let catalogue = &stall.sale.catalogue;
    catalogue.may_contain(id).then(|| catalogue.find(id)).flatten().ok_or(UNKNOWN_PRODUCT)
}

fn shut(stall: &Stall, now: Now) -> Option<Code> {
    let terms = &stall.sale.terms;
    if now.wall < terms.opens {
        Some(Code::NotOpen)
    } else if now.wall >= terms.closes {
        Some(Code::Closed)
    } else {
        stall.view.pause().is_on().then_some(Code::Paused)
    }
}

pub fn window(stall: &Stall, now: Now) -> Result<(), Refusal> {
    shut(stall, now).map_or(Ok(()), |code| Err(Refusal::new(code, Check::Window)))
}

pub fn state(stall: &Stall, level: Option<Level>, now: Now) -> &'static str {
    match shut(stall, now) {
        Some(Code::NotOpen) => "upcoming",
        Some(code) => code.name(),
        None if level.is_some_and(|level| level.left == 0) => "sold_out",
        None => "open",
    }
}
