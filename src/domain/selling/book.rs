//! Some buyers' orders in one sale, and the limits that follow from them.

use foldhash::HashMap;

use crate::domain::ids::UserId;
use crate::domain::order::{Brief, MOST_ORDERS_PER_BUYER, Order, Outcome, Purchase};
use crate::domain::stock::Stock;
use crate::domain::terms::Terms;

#[derive(Default)]
pub struct Book {
    pub orders: Vec<Order>,
    by_user: HashMap<UserId, Vec<usize>>,
    /// For each digest of a `one_per` claim, the user who last ordered with it.
    pub owners: HashMap<String, UserId>,
}

pub fn digests(claims: &str) -> impl Iterator<Item = &str> {
    claims.split(',').filter(|digest| !digest.is_empty())
}

impl Book {
    pub fn add(&mut self, order: Order, claims: &str) {
        self.owners.extend(digests(claims).map(|digest| (digest.to_owned(), order.user.clone())));
        self.by_user.entry(order.user.clone()).or_default().push(self.orders.len());
        self.orders.push(order);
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

    /// How many more units the product's own limits allow the user.
    pub fn room_in_product(&self, product: &Stock, user: &UserId) -> i64 {
        let of_product = |order: &&Order| order.product == product.id;
        if self.of(user).filter(of_product).count() >= MOST_ORDERS_PER_BUYER {
            return 0;
        }
        product.per_user - units(self.live(user).filter(of_product))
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
            None
        }
    }
}

fn units<'a>(orders: impl Iterator<Item = &'a Order>) -> i64 {
    orders.map(|order| i64::from(order.quantity)).sum()
}
