//! Matches a shop's basket to its buyer's holds. All of it is paid, or none.

use foldhash::HashMap;

use crate::domain::book::{Book, digest};
use crate::domain::ids::{BuyerIds, OrderId, ProductId, Reference, SaleId};
use crate::domain::order::{Order, Status};
use crate::domain::stock::Stock;
use crate::domain::time::Millis;

/// For how long after its deadline an expired hold may still be replaced.
pub const LATE_FOR: Millis = 3_600_000;

/// A line of a basket whose SKU is in a sale.
#[derive(Clone)]
pub struct BasketLine {
    pub sku: String,
    pub quantity: u32,
    /// A SKU may be in several sales.
    pub products: Vec<(SaleId, ProductId)>,
}

impl BasketLine {
    pub fn covers(&self, order: &Order) -> bool {
        self.products.iter().any(|(sale, product)| *sale == order.sale && *product == order.product)
    }
}

#[derive(Clone)]
pub struct Basket {
    pub reference: Reference,
    pub ids: BuyerIds,
    /// The shop's name for the person, in lower case.
    pub key: Option<String>,
    /// One for each SKU.
    pub lines: Vec<BasketLine>,
    pub dry_run: bool,
}

/// What a batch of checkouts needs to know of one sale.
pub struct SaleBook {
    /// The cap across all products.
    pub per_user: Option<u32>,
    pub book: Book,
    pub products: HashMap<ProductId, Stock>,
    /// Units that are on sale and that nobody waits for.
    pub spare: HashMap<ProductId, i64>,
    /// The ids that late orders may have: each replaces an expired one, with spare units.
    pub late: foldhash::HashSet<OrderId>,
    /// The orders that were paid under each key or login.
    pub payers: HashMap<String, Vec<Order>>,
}

pub type SaleBooks = HashMap<SaleId, SaleBook>;

/// The units that a basket takes of an order. It takes none of a hold that it releases.
pub type Take = (Order, u32);

#[derive(Clone, Debug, PartialEq)]
pub enum CheckoutRefusal {
    /// Each SKU at fault, with the units that the buyer has for it.
    NotHeld(Vec<(String, u32)>),
    LimitReached(Vec<(String, u32)>),
    /// The reference has paid for other lines.
    ReferenceUsed,
}

/// What stands for a key or a login in one sale.
fn payer(sale: &str, kind: &str, value: &str) -> String {
    format!("{sale} {}", digest(sale, kind, value))
}

/// By which a login is known to have paid for an order that it made as a guest.
pub fn login_payer(sale: &str, user: &str) -> String {
    payer(sale, "user", user)
}

impl Basket {
    /// Tells a repeat from another basket under the same reference. It says nothing of the buyer.
    pub fn digest(&self) -> String {
        let mut lines: Vec<_> = self.lines.iter().map(|line| format!("{} {}", line.quantity, line.sku)).collect();
        lines.sort_unstable();
        digest("", "basket", &lines.join("\n"))
    }

    pub fn key_payer(&self, sale: &str) -> Option<String> {
        self.key.as_ref().map(|key| payer(sale, "key", key))
    }

    pub fn payers(&self, sale: &str) -> impl Iterator<Item = String> + use<> {
        self.key_payer(sale).into_iter().chain(self.ids.login.as_ref().map(|user| login_payer(sale, user)))
    }

    pub fn holding_nothing(&self) -> CheckoutRefusal {
        CheckoutRefusal::NotHeld(self.lines.iter().map(|line| (line.sku.clone(), 0)).collect())
    }

    fn orders<'a>(&'a self, sale: &'a SaleBook) -> impl Iterator<Item = &'a Order> {
        self.ids.iter().flat_map(|user| sale.book.of(user))
    }

    pub fn decide(&self, sales: &SaleBooks) -> Result<Vec<Take>, CheckoutRefusal> {
        let (mut takes, mut held) = (self.usable_orders(sales), Vec::new());
        for line in &self.lines {
            held.push(line.quantity - take(line, &mut takes, sales));
        }
        let lines = || self.lines.iter().zip(held.iter().copied());
        let named = |(line, held): (&BasketLine, u32)| (line.sku.clone(), held);
        let short: Vec<_> = lines().filter(|(line, held)| *held < line.quantity).map(named).collect();
        if !short.is_empty() {
            return Err(CheckoutRefusal::NotHeld(short));
        }
        takes.retain(|(order, units)| *units > 0 || order.status == Status::Held);
        let is_over = |(order, units): &&Take| *units > 0 && self.passes_limit(order, &takes, &sales[&order.sale]);
        let over: Vec<&Take> = takes.iter().filter(is_over).collect();
        match lines()
            .filter(|(line, _)| over.iter().any(|(order, _)| line.covers(order)))
            .map(named)
            .collect::<Vec<_>>()
        {
            over if over.is_empty() => Ok(takes),
            over => Err(CheckoutRefusal::LimitReached(over)),
        }
    }

    /// The buyer's holds of the basket's products, and then those that have just expired.
    fn usable_orders(&self, sales: &SaleBooks) -> Vec<Take> {
        let mut usable: Vec<Take> = Vec::new();
        for sale in sales.values() {
            let is_late =
                |order: &Order| order.status == Status::Expired && sale.late.contains(&order.order.replacement());
            let orders = self.orders(sale).filter(|order| order.status == Status::Held || is_late(order));
            let wanted = orders.filter(|order| self.lines.iter().any(|line| line.covers(order)));
            usable.extend(wanted.map(|order| (order.clone(), 0)));
        }
        usable.sort_by_key(|(order, _)| (order.status != Status::Held, order.created_at.0, order.order));
        usable
    }

    /// Whether the person would have more of this order's product, or of its sale, than one user may.
    fn passes_limit(&self, order: &Order, takes: &[Take], sale: &SaleBook) -> bool {
        let takes = || takes.iter().filter(|(other, _)| other.sale == order.sale);
        // A late order is new, so it must also fit beside the holds that the basket leaves.
        let has_late = takes().any(|(other, _)| other.status == Status::Expired);
        let stays = |other: &&Order| match other.status {
            Status::Held => has_late && takes().all(|(taken, _)| taken.order != other.order),
            status => status == Status::Paid,
        };
        let paid_as = self.payers(&order.sale).filter_map(|payer| sale.payers.get(&payer)).flatten();
        let kept: HashMap<_, _> = self.orders(sale).chain(paid_as).filter(stays).map(|one| (one.order, one)).collect();
        let passes = |limit: i64, counts: &dyn Fn(&Order) -> bool| {
            let units = |(one, units): (&Order, u32)| if counts(one) { i64::from(units) } else { 0 };
            let total = kept.values().map(|one| (*one, one.quantity)).chain(takes().map(|(one, units)| (one, *units)));
            // What one id holds was within the limit then, even if that has been lowered since.
            let of_id = |user| sale.book.live(user).map(|one| units((one, one.quantity))).sum();
            total.map(units).sum::<i64>() > self.ids.iter().map(of_id).fold(limit, i64::max)
        };
        let per_product = sale.products.get(&order.product).map_or(0, |product| product.per_user);
        passes(per_product, &|other| other.product == order.product)
            || sale.per_user.is_some_and(|cap| passes(cap.into(), &|_| true))
    }
}

/// Takes a line's units from the orders, and returns how many are missing.
fn take(line: &BasketLine, takes: &mut [Take], sales: &SaleBooks) -> u32 {
    let mut missing = line.quantity;
    // A hold that fits exactly goes first, so that none is split without need.
    let fits =
        |(order, units): &Take| line.covers(order) && order.status == Status::Held && order.quantity - units == missing;
    for at in takes.iter().position(fits).into_iter().chain(0..takes.len()) {
        let (order, taken) = &takes[at];
        let mut units = if line.covers(order) { missing.min(order.quantity - taken) } else { 0 };
        if order.status == Status::Expired {
            let is_alike = |(other, _): &&Take| {
                other.status == Status::Expired && other.sale == order.sale && other.product == order.product
            };
            let used: u32 = takes.iter().filter(is_alike).map(|(_, units)| units).sum();
            let spare = sales[&order.sale].spare.get(&order.product).map_or(0, |spare| spare - i64::from(used));
            units = i64::from(units).min(spare.max(0)) as u32;
        }
        takes[at].1 += units;
        missing -= units;
    }
    missing
}
