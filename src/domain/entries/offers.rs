//! Who is offered what, exactly as `docs/fairness.md` specifies it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Choices, Entry};
use crate::domain::book::Book;
use crate::domain::ids::{ProductId, UserId};
use crate::domain::order::Offer;
use crate::domain::stock::Stock;
use crate::domain::terms::{Mode, Terms};
use crate::domain::time::Millis;

/// A sale with more products publishes no figures for each, since they are rewritten with every commit.
pub const MOST_PUBLISHED_PRODUCTS: usize = 1000;

/// How far a sale has got with its offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offers {
    pub stage: Stage,
    /// The units that were on sale at the draw have all been offered, as far as anyone wanted them.
    pub is_allocated: bool,
    /// The stock at the draw, for those who check it.
    pub products: Option<Vec<DrawnProduct>>,
    /// What the draw has yet to offer of that stock. Units that come later wait, so that the result can be recomputed.
    pub unoffered: Option<Supply>,
    /// For each product, the highest place that has been offered a unit.
    pub offered: BTreeMap<ProductId, u64>,
    /// Some units are on sale.
    pub has_spare: bool,
    /// When to offer units that were already on sale as someone joined the waiting list.
    pub due_at: Option<Millis>,
    /// Counts the changes to entries, so that copies can follow them.
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Undrawn,
    /// The places are fixed, and each product's waiting list is being stored.
    Listing,
    /// Units on sale may be wanted by waiting entries, so nobody may buy them.
    Offering,
    /// No waiting entry wants a unit that is on sale.
    Settled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DrawnProduct {
    pub id: ProductId,
    pub units: i64,
    /// The most units in one offer.
    pub per_user: i64,
}

impl Offers {
    /// Whether the units on sale may be bought without an offer.
    pub fn allow_purchases(&self, terms: &Terms) -> bool {
        match terms.mode {
            Mode::Lottery => self.stage == Stage::Settled,
            _ => !terms.waitlist || self.stage != Stage::Offering,
        }
    }

    pub fn note_offer(&mut self, product: &ProductId, place: u64) {
        if self.offered.len() < MOST_PUBLISHED_PRODUCTS || self.offered.contains_key(product) {
            let highest = self.offered.entry(product.clone()).or_default();
            *highest = place.max(*highest);
        }
    }
}

/// The units to be offered. It lists only products that have some.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Supply(BTreeMap<ProductId, i64>);

impl FromIterator<(ProductId, i64)> for Supply {
    fn from_iter<I: IntoIterator<Item = (ProductId, i64)>>(units: I) -> Supply {
        Supply(units.into_iter().filter(|(_, units)| *units > 0).collect())
    }
}

impl Supply {
    pub fn of(&self, product: &str) -> i64 {
        self.0.get(product).copied().unwrap_or(0)
    }

    pub fn products(&self) -> impl Iterator<Item = &ProductId> {
        self.0.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn total(&self) -> i64 {
        self.0.values().sum()
    }

    /// The first choice that has units, and as many of them as the entry wants and `room` allows. An entry with no
    /// choices gets the product that has most, so that it takes no scarce one from a later entry that named it.
    pub fn choose(&self, choices: &Choices, room: impl Fn(&ProductId) -> i64) -> Option<(ProductId, u32)> {
        let fits = |(product, _): &(&ProductId, &i64)| room(product) > 0;
        let (product, units) = match &choices.products[..] {
            [] => self.0.iter().filter(fits).min_by_key(|(_, units)| Reverse(**units)),
            ranked => ranked.iter().filter_map(|product| self.0.get_key_value(product)).find(fits),
        }?;
        Some((product.clone(), i64::from(choices.quantity).min(*units).min(room(product)) as u32))
    }

    pub fn take(&mut self, product: &ProductId, quantity: u32) {
        match self.0.get_mut(product) {
            Some(units) if *units > i64::from(quantity) => *units -= i64::from(quantity),
            _ => _ = self.0.remove(product),
        }
    }
}

/// An entry, with its user and the other parts that are not published.
pub struct Candidate {
    pub entry: Entry,
    pub user: UserId,
    pub claims: String,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Offer(ProductId, u32),
    /// A ban or a limit ends the entry's wait.
    PassOver,
    /// The entry has already been offered a unit or passed over, or wants none of these units.
    Skip,
}

impl Candidate {
    /// `book` has the user's orders, and `products` has every product of `supply`.
    pub fn decide(
        &self,
        terms: &Terms,
        book: &Book,
        products: &HashMap<ProductId, Stock>,
        supply: &Supply,
        is_banned: bool,
    ) -> Decision {
        let (user, choices) = (&self.user, &self.entry.choices);
        let had_offer = book.of(user).any(|order| order.offer != Offer::None);
        let wants_one = choices.products.is_empty() || choices.products.iter().any(|product| supply.of(product) > 0);
        if self.entry.passed || had_offer || supply.is_empty() || !wants_one {
            return Decision::Skip;
        }
        // A lottery gives each entrant one product, and they may have bought one that nobody was waiting for.
        let has_one = terms.mode == Mode::Lottery && book.live(user).next().is_some();
        if is_banned || has_one || book.is_at_guest_limit(&self.claims) {
            return Decision::PassOver;
        }
        let in_sale = book.room_in_sale(terms, user, &self.claims);
        let room =
            |id: &ProductId| products.get(id).map_or(0, |product| book.room_in_product(product, user).min(in_sale));
        supply
            .choose(choices, room)
            .map_or(Decision::PassOver, |(product, quantity)| Decision::Offer(product, quantity))
    }
}

/// Recomputes a draw's offers from its public record. The entries are in order of place.
pub fn recompute<'a>(
    products: &'a [DrawnProduct],
    entries: impl Iterator<Item = &'a Entry>,
) -> impl Iterator<Item = (u64, ProductId, u32)> {
    let mut supply: Supply = products.iter().map(|product| (product.id.clone(), product.units)).collect();
    let limits: HashMap<_, _> = products.iter().map(|product| (product.id.clone(), product.per_user)).collect();
    entries.filter(|entry| !entry.passed).filter_map(move |entry| {
        let (product, quantity) = supply.choose(&entry.choices, |id| limits.get(id).copied().unwrap_or(0))?;
        supply.take(&product, quantity);
        Some((entry.number, product, quantity))
    })
}
