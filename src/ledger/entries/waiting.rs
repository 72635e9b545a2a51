//! For each product, the entries that wait for it, in order of place. The next in line is at the front of a list, so
//! finding it costs the same however many entries there are.
//!
//! A row holds the places up to `up_to` that follow the row before, as `place:number` with spaces between. A list may
//! still name an entry that has since been offered another product; it is dropped when it reaches the front.

use std::collections::VecDeque;
use std::fmt::Write;

use anyhow::{Context, Result};

use crate::domain::entries::offers::Candidate;
use crate::ledger::db::{Db, Int, Text};

/// The list of the entries that name no product.
pub const ANY_PRODUCT: &str = "";

/// An entry's place and number.
pub type Waiter = (u64, u64);

pub struct WaitingRow {
    pub product: String,
    pub up_to: u64,
    pub places: String,
}

pub fn write_waiter(places: &mut String, (place, number): Waiter) {
    let _ = write!(places, "{place}:{number} ");
}

pub async fn store(db: &mut Db, sale: &str, pages: &[WaitingRow]) -> Result<()> {
    let rows: Vec<_> = pages
        .iter()
        .map(|page| [Text(sale), Text(&page.product), Int(page.up_to as i64), Text(&page.places)])
        .collect();
    let ending = db.dialect.or_update("sale, product, up_to", &["places"]);
    db.insert("waiting (sale, product, up_to, places)", &rows, &ending).await
}

/// For a first-come sale, where a place is the entry's number. Each has rows of its own, so that an entry which
/// changes its choices keeps its place.
pub async fn join(db: &mut Db, sale: &str, entries: &[&Candidate]) -> Result<()> {
    let mut pages = Vec::new();
    for Candidate { entry, .. } in entries {
        let mut places = String::new();
        write_waiter(&mut places, (entry.number, entry.number));
        let named = entry.choices.products.iter().map(|product| product.as_str());
        for product in named.chain(entry.choices.products.is_empty().then_some(ANY_PRODUCT)) {
            pages.push(WaitingRow { product: product.into(), up_to: entry.number, places: places.clone() });
        }
    }
    store(db, sale, &pages).await
}

/// The products that have a list.
pub async fn products(db: &mut Db, sale: &str) -> Result<Vec<String>> {
    db.fetch_as("SELECT DISTINCT product FROM waiting WHERE sale = ?", &[Text(sale)], |row| Ok(row.text(0)?.into()))
        .await
}

/// The front of one list, within one transaction.
pub struct List {
    pub product: String,
    /// The first waiters, each with the `up_to` of the row that stores it.
    front: VecDeque<(Waiter, u64)>,
    /// Every place up to here has been read.
    pub read_to: u64,
    /// The `up_to` of the row from which a place was last removed.
    removed_to: Option<u64>,
}

impl List {
    pub fn new(product: String) -> List {
        List { product, front: VecDeque::new(), read_to: 0, removed_to: None }
    }

    pub fn waiters(&self) -> impl Iterator<Item = Waiter> {
        self.front.iter().map(|(waiter, _)| *waiter)
    }

    /// Reads more rows if all that were read are used up.
    pub async fn fill(&mut self, db: &mut Db, sale: &str, rows: usize) -> Result<()> {
        if !self.front.is_empty() || self.read_to == u64::MAX {
            return Ok(());
        }
        let sql = format!(
            "SELECT up_to, places FROM waiting WHERE sale = ? AND product = ? AND up_to > ? ORDER BY up_to LIMIT {rows}"
        );
        let found = db.fetch(&sql, &[Text(sale), Text(&self.product), Int(self.read_to as i64)]).await?;
        for row in &found {
            self.read_to = row.int(0)? as u64;
            for waiter in row.text(1)?.split_terminator(' ') {
                let parsed =
                    waiter.split_once(':').and_then(|(place, number)| place.parse().ok().zip(number.parse().ok()));
                self.front.push_back((parsed.context("the ledger holds an unreadable waiting list")?, self.read_to));
            }
        }
        if found.len() < rows {
            self.read_to = u64::MAX;
        }
        Ok(())
    }

    pub fn starts_with(&self, place: u64) -> bool {
        self.front.front().is_some_and(|((first, _), _)| *first == place)
    }

    pub fn remove_first(&mut self) {
        self.removed_to = self.front.pop_front().map(|(_, up_to)| up_to).or(self.removed_to);
    }

    /// Stores the list without the places that were removed from it.
    pub async fn save(self, db: &mut Db, sale: &str) -> Result<()> {
        let Some(up_to) = self.removed_to else { return Ok(()) };
        let sql = "DELETE FROM waiting WHERE sale = ? AND product = ? AND up_to <= ?";
        db.execute(sql, &[Text(sale), Text(&self.product), Int(up_to as i64)]).await?;
        let mut places = String::new();
        self.front
            .iter()
            .take_while(|(_, row)| *row == up_to)
            .for_each(|(waiter, _)| write_waiter(&mut places, *waiter));
        if places.is_empty() {
            Ok(())
        } else {
            store(db, sale, &[WaitingRow { product: self.product, up_to, places }]).await
        }
    }
}
