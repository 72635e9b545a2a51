//! Turns purchases into held orders, guarded by the stock and the per-user limits.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::db::{Db, Text};
use super::sales::{ProductRow, SaleRow};
use super::writer::{Ledger, Writer};
use crate::domain::ids::{OrderId, SaleId, UserId};
use crate::domain::order::{Brief, MOST_ORDERS_PER_BUYER, Order, Outcome, Purchase, Status};
use crate::domain::time::Stamp;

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
    let mut products = ProductRow::some(&mut writer.db, &sale.id, ids).await?;
    let mut book = Book::load(&mut writer.db, &sale.id, &purchases).await?;
    let known = book.orders.len();
    // Redis has its own delay for those that it queued.
    let restocked =
        if asks.iter().all(|ask| ask.queued) { HashMap::default() } else { writer.recent_restocks(&sale).await? };

    let mut outcomes = Vec::with_capacity(asks.len());
    for &Ask { purchase, queued, .. } in asks {
        if let Some(order) = book.of(&purchase.user).find(|order| order.order == purchase.id) {
            outcomes.push(Outcome::Ordered { order: order.brief(), left: None });
            continue;
        }
        let Some(product) = products.get_mut(&purchase.product).filter(|_| !book.ids.contains(&purchase.id)) else {
            outcomes.push(Outcome::Unavailable);
            continue;
        };
        let status = match book.refusal(&sale, product, purchase, queued) {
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
        let order = Order {
            order: purchase.id,
            sale: sale.id.clone(),
            product: purchase.product.clone(),
            user: purchase.user.clone(),
            quantity: purchase.quantity,
            price: product.price,
            status,
            test: sale.id.is_practice(),
            place: purchase.place,
            created_at: Stamp(writer.now),
            pay_by: Stamp(if status == Status::Held { writer.now + sale.terms.pay_within } else { 0 }),
            updated_at: Stamp(writer.now),
        };
        let claims = if status == Status::Held { &purchase.claims[..] } else { "" };
        writer.record(&mut sale, product, &order, claims);
        outcomes.push(Outcome::Ordered { order: order.brief(), left: Some(product.available()) });
        book.owners.extend(digests(claims).map(|digest| (digest.to_owned(), purchase.user.clone())));
        book.add(order);
    }

    if book.orders.len() > known {
        let rows: Vec<_> = book.orders[known..].iter().map(Order::params).collect();
        writer.db.insert(&format!("orders ({})", Order::COLUMNS), &rows, "").await?;
        let claims: Vec<_> =
            book.owners.iter().map(|(digest, user)| [Text(&sale.id), Text(digest), Text(user)]).collect();
        let ending = writer.db.dialect.or_update("sale, digest", &["user_id"]);
        writer.db.insert("claims (sale, digest, user_id)", &claims, &ending).await?;
        ProductRow::store(&mut writer.db, &sale.id, products.values().collect()).await?;
        writer.save(sale).await?;
    }
    Ok(outcomes)
}

fn digests(claims: &str) -> impl Iterator<Item = &str> {
    claims.split(',').filter(|digest| !digest.is_empty())
}

/// What one sale's ledger says of the people in a batch.
#[derive(Default)]
struct Book {
    orders: Vec<Order>,
    by_user: HashMap<UserId, Vec<usize>>,
    /// Ids in use, by anyone: one clash would fail the whole batch, each time it was tried.
    ids: HashSet<OrderId>,
    owners: HashMap<String, UserId>,
}

impl Book {
    async fn load(db: &mut Db, sale: &str, purchases: &[&Purchase]) -> Result<Book> {
        let mut book = Book::default();
        let claimed = purchases.iter().flat_map(|purchase| digests(&purchase.claims)).collect();
        for row in db
            .fetch_in("SELECT digest, user_id FROM claims WHERE sale = ? AND digest IN", &[Text(sale)], claimed)
            .await?
        {
            book.owners.insert(row.text(0)?.into(), row.parsed(1, UserId::new)?);
        }
        let users =
            purchases.iter().map(|purchase| &purchase.user).chain(book.owners.values()).map(UserId::as_str).collect();
        for order in Order::of_users(db, sale, users).await? {
            book.add(order);
        }
        let ids = purchases.iter().map(|purchase| purchase.id.as_str()).collect();
        for row in db.fetch_in("SELECT id FROM orders WHERE id IN", &[], ids).await? {
            book.ids.insert(row.parsed(0, |text| OrderId::parse(text))?);
        }
        Ok(book)
    }

    fn add(&mut self, order: Order) {
        self.by_user.entry(order.user.clone()).or_default().push(self.orders.len());
        self.ids.insert(order.order);
        self.orders.push(order);
    }

    fn of(&self, user: &UserId) -> impl Iterator<Item = &Order> + use<'_> {
        self.by_user.get(user).into_iter().flatten().map(|at| &self.orders[*at])
    }

    fn refusal(&self, sale: &SaleRow, product: &ProductRow, purchase: &Purchase, queued: bool) -> Option<Outcome> {
        let quantity = i64::from(purchase.quantity);
        let live = |user| self.of(user).filter(|order| order.status.is_live());
        let of_product = |order: &&Order| order.product == product.id;
        let units = |order: &Order| i64::from(order.quantity);
        let orders = || -> Vec<Brief> { live(&purchase.user).filter(of_product).map(Order::brief).collect() };

        let over_product =
            live(&purchase.user).filter(of_product).map(units).sum::<i64>() + quantity > product.per_user;
        let over_sale =
            sale.terms.per_user.is_some_and(|cap| live(&purchase.user).map(units).sum::<i64>() + quantity > cap.into());
        let too_many = self.of(&purchase.user).filter(of_product).count() >= MOST_ORDERS_PER_BUYER;
        let mut owners = digests(&purchase.claims).filter_map(|digest| self.owners.get(digest));
        let claim_taken = owners.any(|owner| *owner != purchase.user && live(owner).next().is_some());
        if sale.state.pause.is_on() && !queued {
            Some(Outcome::Paused)
        } else if over_product || over_sale || too_many || claim_taken {
            Some(Outcome::LimitReached { orders: orders() })
        } else if product.available() < quantity {
            Some(Outcome::SoldOut { left: product.available(), may_return: product.held > 0, orders: orders() })
        } else {
            None
        }
    }
}
