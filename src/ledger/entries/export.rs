//! A sale's entries with their outcomes, for the operator.

use anyhow::Result;
use serde::Serialize;

use crate::domain::book::Book;
use crate::domain::entries::draw::Places;
use crate::domain::entries::{Choices, EntryOutcome, order_of_entry};
use crate::domain::ids::{OrderId, ProductId, UserId};
use crate::domain::stock::Stock;
use crate::domain::time::{Millis, NEVER};
use crate::ledger::Ledger;
use crate::ledger::sales::SaleRow;

const PAGE: u64 = 2048;

#[derive(Serialize)]
pub struct EntryRow {
    pub number: u64,
    pub user: UserId,
    pub place: Option<u64>,
    #[serde(flatten)]
    pub choices: Choices,
    pub outcome: EntryOutcome,
    pub order: Option<OrderId>,
    pub product: Option<ProductId>,
}

/// An export of a sale's entries. It reads page by page, so entries may change between pages.
pub struct EntryExport {
    sale: SaleRow,
    places: Option<Places>,
    /// The products of which a unit is on sale or may still come.
    still_to_come: foldhash::HashSet<ProductId>,
    after: u64,
}

impl EntryExport {
    /// Starts with the entry after number `after`. `None` if there is no such sale.
    pub async fn open(ledger: &Ledger, id: &str, after: u64, now: Millis) -> Result<Option<EntryExport>> {
        let Some(sale) = ledger.sale(id).await? else { return Ok(None) };
        let (draw, name) = (sale.state.line.draw(&sale.terms), sale.id.clone());
        let places = tokio::task::spawn_blocking(move || draw.map(|draw| draw.places(&name))).await?;
        let (is_open, has_wave) = (now < sale.terms.closes, sale.terms.next_wave(now) != NEVER);
        let products = Stock::all(&mut ledger.read().await?, id).await?.into_iter();
        let may_come = |product: &Stock| is_open && (has_wave || product.available() > 0 || product.held > 0);
        let still_to_come = products.filter(may_come).map(|product| product.id).collect();
        Ok(Some(EntryExport { sale, places, still_to_come, after }))
    }

    /// The next rows, or none once all have been read.
    pub async fn next_page(&mut self, ledger: &Ledger) -> Result<Vec<EntryRow>> {
        let SaleRow { id, terms, state, .. } = &self.sale;
        let entries = ledger.entries_after(id, self.after, PAGE).await?;
        self.after += entries.len() as u64;
        let buyers: Vec<_> = entries.iter().map(|one| (&one.user, "")).collect();
        let (book, standing) = (Book::load(&mut ledger.read().await?, id, &buyers).await?, state.line.standing(terms));
        let mut rows = Vec::with_capacity(entries.len());
        for candidate in entries {
            let (entry, user) = (candidate.entry, candidate.user);
            let place = match terms.has_line() {
                true => self.places.as_ref().map(|places| places.of(entry.number)),
                false => Some(entry.number),
            };
            let won = order_of_entry(terms, book.of(&user).map(|order| (order.product.clone(), order.brief())));
            let is_over = match &entry.choices.products[..] {
                [] => self.still_to_come.is_empty(),
                named => !named.iter().any(|product| self.still_to_come.contains(product)),
            };
            let outcome = entry.outcome(terms, &standing, place, won.as_ref().map(|(_, order)| order), is_over);
            let (product, order) = won.map(|(product, order)| (product, order.id)).unzip();
            rows.push(EntryRow { number: entry.number, user, place, choices: entry.choices, outcome, order, product });
        }
        Ok(rows)
    }
}
