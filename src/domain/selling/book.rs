//! Some buyers' orders in one sale, and the limits that follow from them.

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use crate::domain::ids::{OrderId, UserId};
use crate::domain::order::{Brief, MOST_ORDERS_PER_BUYER, Offer, Order, Outcome, Purchase, Status};
use crate::domain::stock::Stock;
use crate::domain::terms::Terms;
use crate::domain::time::Millis;

#[derive(Default)]
pub struct Book {
    pub orders: Vec<Order>,
    by_user: HashMap<UserId, Vec<usize>>,
    /// For each digest of a `one_per` claim, the user who last ordered with it.
    pub owners: HashMap<String, UserId>,
    /// For each digest of an address, the unpaid orders of its guests.
    pub guest_holds: HashMap<String, Vec<OrderId>>,
    pub most_guest_holds: Option<usize>,
}

/// A guest's claims are this mark and the digest of their address.
pub const ADDRESS_MARK: char = '@';

pub fn guest_address(claims: &str) -> Option<&str> {
    claims.strip_prefix(ADDRESS_MARK)
}

/// What is stored in place of a value that names a person. It differs from sale to sale.
pub fn digest(sale: &str, kind: &str, value: &str) -> String {
    hex::encode(&Sha256::digest(format!("{sale}\n{kind}\n{value}"))[..16])
}

pub fn digests(claims: &str) -> impl Iterator<Item = &str> {
    claims.split(',').filter(|digest| !digest.is_empty() && guest_address(digest).is_none())
}

impl Book {
    pub fn add(&mut self, order: Order, claims: &str) {
        self.owners.extend(digests(claims).map(|digest| (digest.to_owned(), order.user.clone())));
        if let Some(address) = guest_address(claims) {
            self.guest_holds.entry(address.into()).or_default().push(order.order);
        }
        self.by_user.entry(order.user.clone()).or_default().push(self.orders.len());
        self.orders.push(order);
    }

    /// Adds an order, or replaces the one with its id.
    pub fn put(&mut self, order: Order) {
        let mut own = self.by_user.get(&order.user).into_iter().flatten().copied();
        match own.find(|at| self.orders[*at].order == order.order) {
            Some(at) => self.orders[at] = order,
            None => self.add(order, ""),
        }
    }

    pub fn of(&self, user: &UserId) -> impl Iterator<Item = &Order> + use<'_> {
        self.by_user.get(user).into_iter().flatten().map(|at| &self.orders[*at])
    }

    pub fn live(&self, user: &UserId) -> impl Iterator<Item = &Order> + use<'_> {
        self.of(user).filter(|order| order.status.is_live())
    }

    /// How many more units `one_per` and the sale's `per_user` allow the user, over all products.
    pub fn room_in_sale(&self, terms: &Terms, user: &UserId, claims: &str) -> i64 {
        let mut owners = digests(claims).filter_map(|digest| self.owners.get(digest));
        if owners.any(|owner| owner != user && self.live(owner).next().is_some()) {
            return 0;
        }
        terms.per_user.map_or(i64::MAX, |cap| i64::from(cap) - units(self.live(user)))
    }

    pub fn is_at_guest_limit(&self, claims: &str) -> bool {
        let holds = guest_address(claims).and_then(|address| self.guest_holds.get(address));
        holds.zip(self.most_guest_holds).is_some_and(|(holds, most)| holds.len() >= most)
    }

    /// How many more units the product's own limits allow the user.
    pub fn room_in_product(&self, product: &Stock, user: &UserId) -> i64 {
        let of_product = |order: &&Order| order.product == product.id;
        if self.of(user).filter(of_product).count() >= MOST_ORDERS_PER_BUYER {
            return 0;
        }
        product.per_user - units(self.live(user).filter(of_product))
    }

    /// The user's holds that share a deadline. An offer keeps its own until it is taken up.
    pub fn sharing_deadline(&self, user: &UserId, now: Millis) -> impl Iterator<Item = &Order> + use<'_> {
        let is_running = move |order: &&Order| order.status == Status::Held && !order.is_overdue(now);
        self.of(user).filter(is_running).filter(|order| order.offer != Offer::Open)
    }

    /// When an order that the user gets now is due. Adding to a basket can at most double the time of its first hold.
    pub fn deadline(&self, terms: &Terms, user: &UserId, now: Millis) -> Millis {
        let first = self.sharing_deadline(user, now).map(|order| order.created_at.0).min().unwrap_or(now);
        let latest = self.sharing_deadline(user, now).map(|order| order.pay_by.0).max().unwrap_or(0);
        (now + terms.pay_within).min(latest.max(first + 2 * terms.pay_within))
    }

    /// Why a purchase cannot be held, if it cannot.
    pub fn refusal(&self, terms: &Terms, product: &Stock, purchase: &Purchase) -> Option<Outcome> {
        let (user, quantity) = (&purchase.user, i64::from(purchase.quantity));
        let orders = || -> Vec<Brief> {
            self.live(user).filter(|order| order.product == product.id).map(Order::brief).collect()
        };
        if quantity > self.room_in_product(product, user).min(self.room_in_sale(terms, user, &purchase.claims)) {
            Some(Outcome::LimitReached { orders: orders() })
        } else if product.available() < quantity {
            Some(Outcome::SoldOut { left: product.available(), may_return: product.held > 0, orders: orders() })
        } else {
            self.is_at_guest_limit(&purchase.claims).then_some(Outcome::GuestLimit)
        }
    }
}

fn units<'a>(orders: impl Iterator<Item = &'a Order>) -> i64 {
    orders.map(|order| i64::from(order.quantity)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::{ProductId, SaleId};
    use crate::domain::layout::Layout;
    use crate::domain::terms::Mode;

    #[test]
    fn no_order_of_adding_and_releasing_keeps_a_hold_beyond_twice_its_time() {
        let (sale, user) = (SaleId::new("launch").unwrap(), UserId::new("ann").unwrap());
        let stock = Stock {
            id: ProductId::new("phone").unwrap(),
            stock: 0,
            released: 0,
            held: 0,
            paid: 0,
            per_user: 1,
            price: 0,
        };
        let terms = Terms {
            opens: 0,
            closes: 0,
            pay_within: 100,
            mode: Mode::FirstCome,
            admit_per_second: 0.0,
            turn: 0,
            units_per_turn: 1,
            public_source: None,
            beacon: false,
            waitlist: false,
            per_user: None,
            waves: None,
            currency: None,
            layout: Layout::new(&sale, false, [].into_iter()),
        };
        let (mut random, mut book, mut now, mut capped) = (fastrand::Rng::with_seed(1), Book::default(), 1, 0);
        for _ in 0..500 {
            now += random.i64(0..90);
            let due = book.deadline(&terms, &user, now);
            assert!((now + 1..=now + 100).contains(&due));
            capped += usize::from(due < now + 100);
            book.add(Order::held(OrderId::generate(now), &sale, &stock, &user, 1, now, due), "");
            for order in book.orders.iter_mut().filter(|order| order.status == Status::Held && order.pay_by.0 > now) {
                assert!(order.pay_by.0 <= due && due <= order.created_at.0 + 200);
                order.pay_by.0 = due;
                order.status = if random.u8(..5) == 0 { Status::Cancelled } else { Status::Held };
            }
        }
        assert!(capped > 50);
    }
}
