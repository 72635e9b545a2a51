//! Steps 2 and 3: which sale and product, and whether it is on.

use std::sync::Arc;

use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::time::Now;
use crate::domain::view::Level;
use crate::gate::decide::RequestContext;
use crate::gate::reply::Refusal;
use crate::gate::request::route::Call;
use crate::live_sale::LiveSale;

const UNKNOWN_PRODUCT: Refusal = Refusal::new(Code::UnknownProduct, Check::Product);

impl<'a> RequestContext<'a> {
    /// A test account is led to the sale's practice stock.
    pub fn find_sale(&mut self, call: &Call<'_>) -> Result<&'a Arc<LiveSale>, Refusal> {
        let unknown =
            if call.product.is_some() { UNKNOWN_PRODUCT } else { Refusal::new(Code::NotFound, Check::Product) };
        let mut live = self.rules.live_sales.get(&*call.sale).ok_or(unknown)?;
        self.tester = self.rehearsal || self.is_listed_in(&self.config.policy.test_accounts);
        if self.tester && !live.sale.id.is_practice() {
            live = self.rules.live_sales.get(&live.sale.id.practice()).ok_or(unknown)?;
        }
        self.live = Some(live);
        Ok(live)
    }
}

pub fn find<'a>(live: &'a LiveSale, id: &str) -> Result<&'a Product, Refusal> {
    let catalogue = &live.sale.catalogue;
    catalogue.may_contain(id).then(|| catalogue.find(id)).flatten().ok_or(UNKNOWN_PRODUCT)
}

fn shut(live: &LiveSale, product: Option<&Product>, now: Now) -> Option<Code> {
    let terms = &live.sale.terms;
    if now.wall < terms.opens {
        Some(Code::NotOpen)
    } else if now.wall >= terms.closes {
        Some(Code::Closed)
    } else {
        (live.view.pause().is_on() || product.is_some_and(|product| live.view.is_paused(product)))
            .then_some(Code::Paused)
    }
}

pub fn window(live: &LiveSale, product: &Product, now: Now) -> Result<(), Refusal> {
    shut(live, Some(product), now).map_or(Ok(()), |code| Err(Refusal::new(code, Check::Window)))
}

crate::named_enum! {
    /// What buyers are told of a sale or a product.
    State { Upcoming = "upcoming", Open = "open", Paused = "paused", SoldOut = "sold_out", Closed = "closed" }
}

pub fn state(live: &LiveSale, product: Option<&Product>, level: Option<Level>, now: Now) -> State {
    match shut(live, product, now) {
        Some(Code::NotOpen) => State::Upcoming,
        Some(Code::Paused) => State::Paused,
        Some(_) => State::Closed,
        None if level.is_some_and(|level| level.left == 0) => State::SoldOut,
        None => State::Open,
    }
}
