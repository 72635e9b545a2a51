//! Holds units for the entries that wait for them, in order of place.
//!
//! One transaction looks at a bounded number of entries. If units are left over then, the sale stays in
//! [`Stage::Offering`], where nobody can buy them, and a worker goes on with the next transaction.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::waiting::{self, ANY_PRODUCT, List, Waiter};
use crate::config::file::Shadowed;
use crate::domain::entries::offers::{Candidate, Decision, Stage, Supply};
use crate::domain::ids::{OrderId, ProductId, UserId};
use crate::domain::order::{Offer, Order};
use crate::domain::stock::Stock;
use crate::domain::terms::Mode;
use crate::domain::time::Millis;
use crate::ledger::db::{Int, Text};
use crate::ledger::log::DRAWN;
use crate::ledger::orders::bans;
use crate::ledger::sales::{Products, SaleRow};
use crate::ledger::writer::{Ledger, Writer};

const MOST_PER_TRANSACTION: usize = 4096;
/// Entries are read in steps of at least this many, since some will have had their offer already.
const LEAST_PER_STEP: usize = 16;
/// Each row of a first-come sale's waiting list holds one entry, so many rows are read at once.
const WAITLIST_ROWS_PER_READ: usize = 128;

impl SaleRow {
    fn may_offer(&self, now: Millis) -> bool {
        // A draw waits while a product is paused. If it left the product out, nobody could recompute it.
        let is_drawing = self.terms.mode == Mode::Lottery && !self.state.line.offers.is_allocated;
        let is_paused = self.state.pause.is_on() || (is_drawing && !self.state.paused_products.is_empty());
        self.terms.makes_offers() && (self.terms.opens..self.terms.closes).contains(&now) && !is_paused
    }

    fn units_to_offer(&self, product: &Stock) -> i64 {
        if self.state.paused_products.contains(&product.id) { 0 } else { product.available() }
    }

    /// Whether [`Ledger::make_offers`] has work to do.
    pub fn owes_offers(&self, now: Millis) -> bool {
        let line = &self.state.line;
        let is_due = match line.offers.stage {
            Stage::Offering => true,
            Stage::Undrawn | Stage::Listing if self.terms.mode == Mode::Lottery => line.draw(&self.terms).is_some(),
            _ => line.offers.due_at.is_some_and(|at| at <= now),
        };
        is_due && self.may_offer(now)
    }

    fn needs_lists(&self) -> bool {
        self.terms.mode == Mode::Lottery && matches!(self.state.line.offers.stage, Stage::Undrawn | Stage::Listing)
    }
}

impl Ledger {
    /// Does the next piece of a draw, or of offers that did not fit in the transaction that brought their units.
    pub async fn make_offers(&self, id: &str) -> Result<()> {
        let mut writer = self.write().await?;
        let found = SaleRow::find(&mut writer.db, id).await?;
        let Some(mut sale) = found.filter(|sale| sale.owes_offers(writer.now)) else { return writer.commit().await };
        if sale.needs_lists() {
            writer.commit().await?;
            return self.list_places(id).await;
        }
        let all = Stock::all(&mut writer.db, id).await?;
        let of_draw = sale.state.line.offers.unoffered.take();
        let most = |product: &Stock| of_draw.as_ref().map_or(i64::MAX, |units| units.of(&product.id));
        let mut supply =
            all.iter().map(|product| (product.id.clone(), sale.units_to_offer(product).min(most(product)))).collect();
        let products = all.into_iter().map(|product| (product.id.clone(), product)).collect();
        let lists = waiting::products(&mut writer.db, id).await?;
        let is_done = writer.offer(&mut sale, products, &mut supply, lists).await?;

        let offers = &mut sale.state.line.offers;
        offers.due_at = None;
        // Units that came during the draw are offered in a further round.
        let may_have_more = of_draw.is_some() && sale.state.available > supply.total();
        offers.stage = if is_done && !may_have_more { Stage::Settled } else { Stage::Offering };
        if !is_done {
            offers.unoffered = of_draw.map(|_| supply);
        } else if sale.terms.mode == Mode::Lottery && !std::mem::replace(&mut offers.is_allocated, true) {
            writer.announce(&sale.id, DRAWN);
        }
        writer.save(sale).await?;
        writer.commit().await
    }
}

impl Writer<'_> {
    /// Offers the units that this transaction has put on sale.
    pub(crate) async fn offer_restocks(&mut self, sale: &mut SaleRow, restocks: HashMap<ProductId, i64>) -> Result<()> {
        // A worker already has offers to make, and will offer these units too.
        if !sale.state.line.offers.allow_purchases(&sale.terms) {
            return Ok(());
        }
        let mut is_done = false;
        if sale.may_offer(self.now) {
            let products =
                Stock::some(&mut self.db, &sale.id, restocks.keys().map(ProductId::as_str).collect()).await?;
            let on_sale = |id: &ProductId| products.get(id).map_or(0, |product| sale.units_to_offer(product));
            let mut supply: Supply = restocks.iter().map(|(id, units)| (id.clone(), on_sale(id).min(*units))).collect();
            let lists = match restocks.len() {
                ..=LEAST_PER_STEP => supply.products().map(ProductId::to_string).chain([ANY_PRODUCT.into()]).collect(),
                _ => waiting::products(&mut self.db, &sale.id).await?,
            };
            is_done = self.offer(sale, products, &mut supply, lists).await?;
        }
        if !is_done {
            sale.state.line.offers.stage = Stage::Offering;
        }
        Ok(())
    }

    /// Returns whether no waiting entry wants what is left of `supply`.
    async fn offer(
        &mut self,
        sale: &mut SaleRow,
        mut products: Products,
        supply: &mut Supply,
        lists: Vec<String>,
    ) -> Result<bool> {
        let mut lists: Vec<List> = lists.into_iter().map(List::new).collect();
        let (supply_before, mut seen) = (supply.clone(), 0);
        let is_done = loop {
            let most = (supply.total() as usize + seen).clamp(LEAST_PER_STEP, MOST_PER_TRANSACTION);
            let mut next = self.next_in_line(sale, &mut lists, supply).await?;
            if next.is_empty() || seen >= MOST_PER_TRANSACTION {
                break next.is_empty();
            }
            next.truncate(most.min(MOST_PER_TRANSACTION - seen));
            seen += next.len();
            self.offer_to(sale, &next, &mut products, supply, &mut lists).await?;
        };
        for list in lists {
            list.save(&mut self.db, &sale.id).await?;
        }
        let changed = products.values().filter(|product| supply.of(&product.id) != supply_before.of(&product.id));
        Stock::store(&mut self.db, &sale.id, changed.collect()).await?;
        Ok(is_done)
    }

    /// The earliest places that wait for any product of `supply`. No waiting place before the last of them is skipped.
    async fn next_in_line(&mut self, sale: &SaleRow, lists: &mut [List], supply: &Supply) -> Result<Vec<Waiter>> {
        let rows = if sale.terms.waitlist { WAITLIST_ROWS_PER_READ } else { 1 };
        for list in lists.iter_mut().filter(|list| is_served(list, supply)) {
            list.fill(&mut self.db, &sale.id, rows).await?;
        }
        let served = || lists.iter().filter(|list| is_served(list, supply));
        let read_to = served().map(|list| list.read_to).min().unwrap_or(0);
        let mut next: Vec<_> =
            served().flat_map(|list| list.waiters().take_while(move |(place, _)| *place <= read_to)).collect();
        next.sort_unstable();
        next.dedup();
        Ok(next)
    }

    async fn offer_to(
        &mut self,
        sale: &mut SaleRow,
        waiters: &[Waiter],
        products: &mut Products,
        supply: &mut Supply,
        lists: &mut [List],
    ) -> Result<()> {
        let numbers = waiters.iter().map(|(_, number)| Int(*number as i64)).collect();
        let sql = format!("{} WHERE sale = ? AND number IN", super::SELECT);
        let mut candidates = HashMap::default();
        for row in self.db.fetch_by(&sql, &[Text(&sale.id)], numbers).await? {
            let candidate = super::read(&row)?;
            candidates.insert(candidate.entry.number, candidate);
        }
        let buyers: Vec<_> = candidates.values().map(|one| (&one.user, one.claims.as_str())).collect();
        let mut book = self.load_book(sale, &buyers).await?;
        let banned = self.banned(buyers.iter().map(|(user, _)| *user).collect()).await?;

        let (known, mut passed) = (book.orders.len(), Vec::new());
        for &(place, number) in waiters {
            let mut candidate = candidates.remove(&number).context("the ledger has lost an entry")?;
            // The entry stays on the lists of products that have no units now.
            for list in lists.iter_mut().filter(|list| list.starts_with(place) && is_served(list, supply)) {
                list.remove_first();
            }
            // Nobody could be told of an offer to an erased user.
            let is_excluded = banned.contains(&candidate.user) || candidate.user.is_alias();
            match candidate.decide(&sale.terms, &book, products, supply, is_excluded) {
                Decision::Skip => {}
                Decision::PassOver => {
                    candidate.entry.passed = true;
                    passed.push(candidate);
                }
                Decision::Offer(id, quantity) => {
                    let product = products.get_mut(&id).context("the ledger has lost a product")?;
                    let order = new_offer(sale, product, &candidate, quantity, place, self.now);
                    self.record(sale, product, &order, &candidate.claims);
                    book.add(order, &candidate.claims);
                    supply.take(&id, quantity);
                    sale.state.line.frontier = sale.state.line.frontier.max(place);
                    sale.state.line.offers.note_offer(&id, place);
                }
            }
        }
        book.store(&mut self.db, &sale.id, known).await?;
        let passed: Vec<_> = passed.iter().collect();
        super::store(&mut self.db, &sale.id, &passed, Some(&mut sale.state.line.offers.revision), self.now).await
    }

    /// Those of these users who are banned, or on the deny list.
    async fn banned(&mut self, users: Vec<&UserId>) -> Result<HashSet<UserId>> {
        let (mut banned, config) = (bans::banned(&mut self.db, &users).await?, self.ledger.config.load_full());
        let policy = self.policy.or(config.as_ref().map(|config| &config.policy));
        if let Some(policy) = policy.filter(|policy| !policy.in_shadow(Shadowed::Deny)) {
            banned.extend(users.into_iter().filter(|user| policy.denied_users.contains(user.as_str())).cloned());
        }
        Ok(banned)
    }
}

fn is_served(list: &List, supply: &Supply) -> bool {
    if list.product == ANY_PRODUCT { !supply.is_empty() } else { supply.of(&list.product) > 0 }
}

fn new_offer(sale: &SaleRow, product: &Stock, to: &Candidate, quantity: u32, place: u64, now: Millis) -> Order {
    let order = Order::held(OrderId::generate(now), &sale.id, product, &to.user, quantity, now, now + sale.terms.turn);
    Order { place, offer: Offer::Open, ..order }
}
