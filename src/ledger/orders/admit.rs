//! Turns purchases into held orders, guarded by the stock and the per-user limits.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::guest_holds;
use crate::domain::book::{Book, digests, guest_address};
use crate::domain::ids::{OrderId, SaleId, UserId};
use crate::domain::order::{Order, Outcome, Purchase, Status};
use crate::domain::stock::Stock;
use crate::ledger::db::{Db, Text};
use crate::ledger::entries::QUIET_BEFORE_OFFERS;
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::{Ledger, Writer};

pub struct Submission {
    pub sale: SaleId,
    pub purchases: Vec<Purchase>,
    /// Redis has told these buyers `queued`, so a refusal must be recorded, as a rejected order.
    pub queued: bool,
}

impl Ledger {
    /// One transaction. A purchase whose id is already an order changes nothing and returns that order.
    pub async fn admit(&self, submissions: &[Submission]) -> Result<Vec<Vec<Outcome>>> {
        let mut outcomes = vec![Vec::new(); submissions.len()];
        let sales: HashSet<&SaleId> = submissions.iter().map(|submission| &submission.sale).collect();
        let mut writer = self.write_for_buyers().await?;
        for id in sales {
            let own = submissions.iter().enumerate().filter(|(_, submission)| submission.sale == *id);
            let asks: Vec<Ask<'_>> = own
                .flat_map(|(from, all)| {
                    all.purchases.iter().map(move |purchase| Ask { purchase, queued: all.queued, from })
                })
                .collect();
            let decided = match SaleRow::find(&mut writer.db, id).await? {
                Some(sale) => admit_to_sale(&mut writer, sale, &asks).await?,
                None => vec![Outcome::Unavailable; asks.len()],
            };
            asks.iter().zip(decided).for_each(|(ask, outcome)| outcomes[ask.from].push(outcome));
        }
        writer.commit().await?;
        Ok(outcomes)
    }
}

struct Ask<'a> {
    purchase: &'a Purchase,
    queued: bool,
    from: usize,
}

async fn admit_to_sale(writer: &mut Writer<'_>, mut sale: SaleRow, asks: &[Ask<'_>]) -> Result<Vec<Outcome>> {
    let purchases: Vec<&Purchase> = asks.iter().map(|ask| ask.purchase).collect();
    let ids = purchases.iter().map(|purchase| purchase.product.as_str()).collect();
    let mut products = Stock::some(&mut writer.db, &sale.id, ids).await?;
    let buyers: Vec<_> = purchases.iter().map(|purchase| (&purchase.user, purchase.claims.as_str())).collect();
    let mut book = writer.load_book(&sale, &buyers).await?;
    let mut used = used_ids(&mut writer.db, &purchases).await?;
    let banned = super::bans::banned(&mut writer.db, &buyers.iter().map(|(user, _)| *user).collect::<Vec<_>>()).await?;
    let known = book.orders.len();
    // Redis has already applied the restock delay to the purchases that it queued.
    let restocked =
        if asks.iter().all(|ask| ask.queued) { HashMap::default() } else { writer.recent_restocks(&sale).await? };

    let mut outcomes = Vec::with_capacity(asks.len());
    for &Ask { purchase, queued, .. } in asks {
        if let Some(order) = book.of(&purchase.user).find(|order| order.order == purchase.id) {
            outcomes.push(Outcome::Ordered { order: order.brief(), left: None });
            continue;
        }
        let Some(product) = products.get_mut(&purchase.product).filter(|_| !used.contains(&purchase.id)) else {
            outcomes.push(Outcome::Unavailable);
            continue;
        };
        let is_paused = sale.state.pause.is_on() || sale.state.paused_products.contains(&product.id);
        let paused = (is_paused && !queued).then_some(Outcome::Paused);
        // What Redis has queued in a first-come sale was bought before the units were wanted for the waiting list.
        let is_free = sale.state.line.offers.allow_purchases(&sale.terms) || (queued && sale.terms.waitlist);
        let reserved = (!is_free || banned.contains(&purchase.user)).then_some(Outcome::Unavailable);
        let status = match paused.or(reserved).or_else(|| book.refusal(&sale.terms, product, purchase)) {
            None if !queued && restocked.get(&product.id).is_some_and(|units| *units >= product.available()) => {
                outcomes.push(Outcome::Unavailable);
                continue;
            }
            None => Status::Held,
            Some(_) if queued => Status::Rejected,
            Some(refusal) => {
                outcomes.push(refusal);
                continue;
            }
        };
        let Purchase { id, user, quantity, place, .. } = purchase;
        let pay_by = if status == Status::Held { book.deadline(&sale.terms, user, writer.now) } else { 0 };
        let order = Order::held(*id, &sale.id, product, user, *quantity, writer.now, pay_by);
        let order = Order { status, place: *place, ..order };
        let claims = if status == Status::Held { &purchase.claims[..] } else { "" };
        writer.record(&mut sale, product, &order, claims);
        outcomes.push(Outcome::Ordered { order: order.brief(), left: Some(product.available()) });
        used.insert(order.order);
        book.add(order, claims);
    }

    if book.orders.len() > known {
        book.store(&mut writer.db, &sale.id, known).await?;
        let new_holds = book.orders[known..].iter().filter(|order| order.status == Status::Held);
        writer.share_deadlines(&mut sale, &book, new_holds.map(|order| &order.user).collect()).await?;
        Stock::store(&mut writer.db, &sale.id, products.values().collect()).await?;
        if let Some(due_at) = &mut sale.state.line.offers.due_at {
            *due_at = writer.now + QUIET_BEFORE_OFFERS;
        }
        writer.save(sale).await?;
    }
    Ok(outcomes)
}

impl Writer<'_> {
    /// All that the limits of these buyers depend on. Each comes with their claims.
    pub(crate) async fn load_book(&mut self, sale: &SaleRow, buyers: &[(&UserId, &str)]) -> Result<Book> {
        let mut book = Book::load(&mut self.db, &sale.id, buyers).await?;
        book.add_erased(&mut self.db, sale, buyers).await?;
        book.most_guest_holds = self.ledger.config.load().as_ref().and_then(|config| config.policy.limits.guest_holds);
        if book.most_guest_holds.is_some() {
            let addresses = buyers.iter().filter_map(|(_, claims)| guest_address(claims)).collect();
            book.guest_holds = guest_holds::load(&mut self.db, addresses).await?;
        }
        Ok(book)
    }
}

impl Book {
    /// Reads the orders of these users, and of whoever last used one of their claims.
    pub(crate) async fn load(db: &mut Db, sale: &str, buyers: &[(&UserId, &str)]) -> Result<Book> {
        let mut book = Book::default();
        let claimed = buyers.iter().flat_map(|(_, claims)| digests(claims)).collect();
        let sql = "SELECT digest, user_id FROM claims WHERE sale = ? AND digest IN";
        for row in db.fetch_in(sql, &[Text(sale)], claimed).await? {
            book.owners.insert(row.text(0)?.into(), row.parsed(1, UserId::new)?);
        }
        let users = buyers.iter().map(|(user, _)| *user).chain(book.owners.values()).map(UserId::as_str).collect();
        for order in Order::of_users(db, sale, users).await? {
            book.add(order, "");
        }
        Ok(book)
    }

    /// Stores the claims, the guests' holds, and the orders after the first `known`.
    pub(crate) async fn store(&self, db: &mut Db, sale: &str, known: usize) -> Result<()> {
        let rows: Vec<_> = self.orders[known..].iter().map(Order::params).collect();
        db.insert(&format!("orders ({})", Order::COLUMNS), &rows, "").await?;
        if self.most_guest_holds.is_some() {
            guest_holds::store(db, sale, &self.guest_holds).await?;
        }
        let claims: Vec<_> = self.owners.iter().map(|(digest, user)| [Text(sale), Text(digest), Text(user)]).collect();
        db.insert("claims (sale, digest, user_id)", &claims, &db.dialect.or_update("sale, digest", &["user_id"])).await
    }
}

/// The purchases' ids that are in use, by anyone. One duplicate key would fail the whole batch at every try.
async fn used_ids(db: &mut Db, purchases: &[&Purchase]) -> Result<HashSet<OrderId>> {
    let ids = purchases.iter().map(|purchase| purchase.id.as_str()).collect();
    let rows = db.fetch_in("SELECT id FROM orders WHERE id IN", &[], ids).await?;
    rows.iter().map(|row| row.parsed(0, |text| OrderId::parse(text))).collect()
}
