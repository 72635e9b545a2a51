//! An entry's place among those that still wait for the same product.

use std::ops::Range;

use super::Entry;
use super::line::Standing;
use crate::domain::ids::ProductId;

/// Counting reads every entry in between, so it is done only this near to the last place that was offered a unit.
const MOST_COUNTED: u64 = 500;

/// The products for which one entry is near enough to the front to count those ahead of it.
pub struct Count<'a> {
    standing: &'a Standing,
    place: u64,
    products: Vec<&'a ProductId>,
}

impl<'a> Count<'a> {
    pub fn new(standing: &'a Standing, place: u64, wanted: impl Iterator<Item = &'a ProductId>) -> Count<'a> {
        let products = wanted.filter(|product| place <= standing.offered(product) + MOST_COUNTED).collect();
        Count { standing, place, products }
    }

    /// The places whose entries [`Count::best`] needs.
    pub fn places_ahead(&self) -> Range<u64> {
        self.products.iter().map(|product| self.standing.offered(product) + 1).min().unwrap_or(self.place)..self.place
    }

    /// The best place over the products, from 1. `ahead` has each entry with its place.
    pub fn best(&self, ahead: &[(u64, Entry)]) -> Option<u64> {
        // Offers go in order of place, so an entry has had its answer once those of any of its choices have reached it.
        let still_waits = |(place, entry): &&(u64, Entry)| match &entry.choices.products[..] {
            _ if entry.passed => false,
            [] => *place > self.standing.frontier,
            named => named.iter().all(|product| *place > self.standing.offered(product)),
        };
        let waiting: Vec<_> = ahead.iter().filter(still_waits).map(|(_, entry)| &entry.choices.products).collect();
        let rivals = |product| waiting.iter().filter(|named| named.is_empty() || named.contains(product)).count();
        self.products.iter().map(|product| rivals(product) as u64 + 1).min()
    }
}
