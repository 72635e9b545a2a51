//! Makes a draw: takes its public value, and turns a lottery's places into waiting lists.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::waiting::{self, ANY_PRODUCT, WaitingRow};
use crate::domain::entries::beacon::Beacon;
use crate::domain::entries::draw::Draw;
use crate::domain::entries::offers::{DrawnProduct, MOST_PUBLISHED_PRODUCTS, Stage};
use crate::domain::stock::Stock;
use crate::ledger::Ledger;
use crate::ledger::db::{Int, Text};
use crate::ledger::sales::SaleRow;

/// The rows of all lists cover the same ranges of this many places, so that they can be read side by side.
const PLACES_PER_ROW: usize = 4096;
const ENTRIES_PER_READ: u64 = 32_768;
/// Other sales get the write lock between transactions of this many rows. At up to 75 kB each, they also fit in the
/// 16 MiB that MariaDB takes in one statement.
const ROWS_PER_WRITE: usize = 128;

impl Ledger {
    /// The inner error says why the value is refused. Giving the same value again is fine.
    pub async fn mix_public_value(&self, id: &str, value: &str) -> Result<Option<Result<(), &'static str>>> {
        let mix = |sale: &mut SaleRow, now| {
            let line = &mut sale.state.line;
            line.close_draw(&sale.terms, now);
            match line.draw(&sale.terms) {
                _ if sale.terms.beacon => return Err("the sale takes its public value from `draw.beacon`"),
                _ if sale.terms.public_source.is_none() => return Err("the sale has no `draw.public_source`"),
                _ if line.drawn.is_none() => return Err("entries are still open for the draw"),
                Some(draw) if draw.public_value.as_deref() != Some(value) => return Err("the draw is already made"),
                _ => line.public_value = Some(value.into()),
            }
            Ok(())
        };
        self.update_sale(id, mix).await
    }

    /// Takes a signed round, if it is genuine and the one that the draw is waiting for.
    pub async fn mix_beacon(&self, id: &str, signed: Beacon) -> Result<()> {
        let randomness = signed.randomness().context("the signature is not the chain's for that round")?;
        let mix = |sale: &mut SaleRow, _| {
            let line = &mut sale.state.line;
            if line.draw(&sale.terms).is_none() && line.beacon.as_ref().is_some_and(|own| own.round == signed.round) {
                (line.beacon, line.public_value) = (Some(signed), Some(randomness));
            }
        };
        self.update_sale(id, mix).await.map(drop)
    }

    /// Stores a drawn lottery's waiting lists. The work is done outside the write lock. After a crash it starts
    /// again, and two workers that do it at once write the same rows.
    pub(super) async fn list_places(&self, id: &str) -> Result<()> {
        let begin = |sale: &mut SaleRow, _| {
            let line = &mut sale.state.line;
            let draw =
                line.draw(&sale.terms).filter(|_| matches!(line.offers.stage, Stage::Undrawn | Stage::Listing))?;
            line.offers.stage = Stage::Listing;
            Some((draw, line.lapsed))
        };
        let Some(Some((draw, lapsed))) = self.update_sale(id, begin).await? else { return Ok(()) };
        let (choices, sale, drawn) = (self.read_choices(id, draw.entries).await?, id.to_owned(), draw.clone());
        let pages = tokio::task::spawn_blocking(move || pages(&drawn, &sale, &choices, lapsed)).await??;

        let mut pages = pages.chunks(ROWS_PER_WRITE);
        loop {
            let mut writer = self.write().await?;
            let is_listing = |sale: &SaleRow| {
                sale.state.line.offers.stage == Stage::Listing
                    && sale.state.line.draw(&sale.terms).as_ref() == Some(&draw)
            };
            let Some(mut sale) = SaleRow::find(&mut writer.db, id).await?.filter(is_listing) else {
                return writer.commit().await;
            };
            if let Some(some) = pages.next() {
                waiting::store(&mut writer.db, id, some).await?;
                writer.commit().await?;
                continue;
            }
            begin_offers(&mut sale, Stock::all(&mut writer.db, id).await?);
            writer.save(sale).await?;
            return writer.commit().await;
        }
    }

    /// Blocks of lines, each with an entry's number, a tab and its choices.
    async fn read_choices(&self, sale: &str, entries: u64) -> Result<Vec<String>> {
        let mut blocks = Vec::new();
        for after in (0..entries).step_by(ENTRIES_PER_READ as usize) {
            let mut db = self.read().await?;
            // SQLite's driver hands over each row between threads, so there the lines are joined first.
            let lines = db.dialect.pick(
                "COALESCE(group_concat(number || char(9) || choices, char(10)), '')",
                "number || chr(9) || choices",
                "CONCAT(number, CHAR(9), choices)",
            );
            let sql = format!("SELECT {lines} FROM entries WHERE sale = ? AND number > ? AND number <= ?");
            let params = [Text(sale), Int(after as i64), Int(entries.min(after + ENTRIES_PER_READ) as i64)];
            blocks.push(db.fetch_as(&sql, &params, |row| Ok(row.text(0)?.to_owned())).await?.join("\n"));
        }
        Ok(blocks)
    }
}

/// The lists of the places after `lapsed`. Those up to it have had their turn, as only in a lottery from schema 1.
fn pages(draw: &Draw, sale: &str, blocks: &[String], lapsed: u64) -> Result<Vec<WaitingRow>> {
    let (places, mut by_place) = (draw.places(sale), vec![(0, ""); draw.entries as usize]);
    for line in blocks.iter().flat_map(|block| block.split_terminator('\n')) {
        let (number, choices) = line.split_once('\t').context("an entry is unreadable")?;
        let number: u64 = number.parse()?;
        *by_place.get_mut(places.of(number) as usize - 1).context("an entry is not in the draw")? = (number, choices);
    }
    let mut pages = Vec::new();
    for (first, range) in (1..).step_by(PLACES_PER_ROW).zip(by_place.chunks(PLACES_PER_ROW)) {
        let mut lists: HashMap<&str, String> = HashMap::default();
        for (place, (number, choices)) in (first..).zip(range).filter(|(place, _)| *place > lapsed) {
            ensure!(*number > 0, "the ledger has lost the entry at place {place}");
            for product in choices.split_terminator('\t').chain(choices.is_empty().then_some(ANY_PRODUCT)) {
                waiting::write_waiter(lists.entry(product).or_default(), (place, *number));
            }
        }
        let up_to = first + PLACES_PER_ROW as u64 - 1;
        pages.extend(lists.into_iter().map(|(product, places)| WaitingRow { product: product.into(), up_to, places }));
    }
    Ok(pages)
}

fn begin_offers(sale: &mut SaleRow, products: Vec<Stock>) {
    let cap = sale.terms.per_user.map_or(i64::MAX, i64::from);
    let is_fresh = sale.state.first_order_at.is_none() && sale.state.line.lapsed == 0;
    let offers = &mut sale.state.line.offers;
    offers.stage = Stage::Offering;
    if is_fresh && products.len() <= MOST_PUBLISHED_PRODUCTS {
        offers.unoffered = Some(products.iter().map(|product| (product.id.clone(), product.available())).collect());
        let drawn = |product: Stock| DrawnProduct {
            units: product.available(),
            per_user: product.per_user.min(cap),
            id: product.id,
        };
        offers.products = Some(products.into_iter().filter(|product| !product.is_withdrawn()).map(drawn).collect());
    }
}
