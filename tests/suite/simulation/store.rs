//! Stands in for the service and the ledger. Every decision is the domain's.

use std::sync::Arc;

use dropgate::domain::book::Book;
use dropgate::domain::entries::Entry;
use dropgate::domain::entries::draw::Places;
use dropgate::domain::entries::line::Line;
use dropgate::domain::entries::offers::{Candidate, Decision, Stage, Supply};
use dropgate::domain::ids::{OrderId, UserId};
use dropgate::domain::layout::PARTITIONS;
use dropgate::domain::order::{Offer, Order, Outcome, Purchase, Status};
use dropgate::domain::stock::{Change, Stock};
use dropgate::domain::terms::{Mode, WHOLE};
use dropgate::domain::time::{Now, Stamp};
use dropgate::domain::view::LineView;
use dropgate::gate::StoreRequest;
use dropgate::gate::reply::{Refusal, Reply};
use dropgate::gate::store_request::Job;
use dropgate::ledger::sales::Products;
use dropgate::live_sale::LiveSale;

use super::SIZES;

pub struct MemoryStore {
    live: Arc<LiveSale>,
    products: Products,
    pub book: Book,
    pub line: Line,
    entries: Vec<Candidate>,
    places: Option<Arc<Places>>,
    /// The buyers, whose entries' numbers are one more than their own.
    pub by_place: Vec<usize>,
}

impl MemoryStore {
    pub fn new(live: Arc<LiveSale>, seed: u64) -> MemoryStore {
        let mut products = Products::default();
        for product in live.sale.catalogue.products() {
            let (id, stock, per_user) = (product.id.clone(), product.stock.into(), product.per_user.into());
            let mut stock = Stock { id, stock, released: 0, held: 0, paid: 0, per_user, price: 0 };
            stock.release(WHOLE);
            products.insert(product.id.clone(), stock);
        }
        let (book, line) = (Book::default(), Line::new(format!("{seed:064x}")));
        MemoryStore { live, products, book, line, entries: Vec::new(), places: None, by_place: Vec::new() }
    }

    pub fn run(&mut self, request: &StoreRequest, now: Now, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        match &request.job {
            Job::Buy { purchase, .. } => {
                let outcome = (self.recall(&purchase.user, purchase.id, now))
                    .or_else(|| self.book.refusal(&self.live.sale.terms, &self.products[&purchase.product], purchase));
                request.write_outcome(outcome.unwrap_or_else(|| self.hold(purchase, Offer::None, now)), now, body)
            }
            Job::Recall { user, order, otherwise, .. } => {
                request.write_outcome(self.recall(user, *order, now).ok_or(*otherwise)?, now, body)
            }
            Job::Enter { entrant, .. } => {
                self.line.entries += 1;
                let entry = Entry {
                    number: self.line.entries,
                    choices: entrant.choices.clone().unwrap_or_default(),
                    ..Entry::default()
                };
                self.entries.push(Candidate { entry, user: entrant.user.clone(), claims: String::new() });
                Ok(request.write_receipt(&entrant.user, self.line.entries, body))
            }
            Job::Token { product, user, order, place, .. } => {
                let offer = self.book.of(user).find(|order| order.offer != Offer::None && order.status == Status::Held);
                let (order, place) = offer.map_or(place.map(|place| (*order, place)), |offer| Ok((offer.order, 0)))?;
                Ok(request.write_token(product, user, order, place, now, body))
            }
            _ => unreachable!("the simulation makes no such request"),
        }
    }

    fn recall(&mut self, user: &UserId, id: OrderId, now: Now) -> Option<Outcome> {
        self.book.of(user).find(|order| order.order == id)?;
        let order = self.book.orders.iter_mut().rfind(|order| order.order == id)?;
        if order.brief().is_open_offer() {
            (order.offer, order.pay_by) = (Offer::Confirmed, Stamp(now.wall + self.live.sale.terms.pay_within));
        }
        Some(Outcome::Ordered { order: order.brief(), left: None })
    }

    fn hold(&mut self, purchase: &Purchase, offer: Offer, now: Now) -> Outcome {
        let (sale, Purchase { id, product, user, quantity, place, .. }) = (&self.live.sale, purchase.clone());
        self.products.get_mut(&product).unwrap().apply(Change::of(Status::Held, quantity));
        self.live.view.add_buyer(&product, &user);
        let pay_by = Stamp(now.wall + if offer == Offer::Open { sale.terms.turn } else { sale.terms.pay_within });
        let (created_at, updated_at, status) = (Stamp(now.wall), Stamp(now.wall), Status::Held);
        let sale = sale.id.clone();
        let order = Order {
            order: id,
            sale,
            product,
            user,
            quantity,
            price: 0,
            status,
            test: false,
            place,
            offer,
            created_at,
            pay_by,
            updated_at,
            bought: quantity,
            reference: None,
            paid_at: 0,
        };
        let outcome = Outcome::Ordered { order: order.brief(), left: None };
        self.book.add(order, "");
        outcome
    }

    pub fn pay(&mut self, id: &str) {
        self.settle(Status::Paid, |order| order.order.as_str() == id);
    }

    fn settle(&mut self, status: Status, applies: impl Fn(&Order) -> bool) {
        for order in self.book.orders.iter_mut().filter(|order| order.status == status.comes_from() && applies(order)) {
            order.status = status;
            self.products.get_mut(&order.product).unwrap().apply(Change::of(status, order.quantity));
        }
    }

    /// Does the worker's timers, and then the follower's work. So the gate's view is up to a tick old.
    pub fn tick(&mut self, now: Now) {
        self.settle(Status::Expired, |order| order.pay_by.0 <= now.wall);
        let live = self.live.clone();
        let (terms, view) = (&live.sale.terms, &live.view);
        self.line.step(terms, self.products.values().any(|product| product.available() > 0), now.wall);
        if let (Some(draw), None) = (self.line.draw(terms), &self.places) {
            let places = self.places.insert(Arc::new(draw.places(&live.sale.id)));
            self.by_place = vec![0; self.entries.len()];
            (0..self.entries.len()).for_each(|buyer| self.by_place[places.of(buyer as u64 + 1) as usize - 1] = buyer);
        }
        if terms.mode == Mode::Lottery {
            self.make_offers(now);
        }
        for product in self.products.values() {
            view.update(&product.id, 0, now.steady_ns, |_, _| (product.available(), product.held));
        }
        view.set_line(LineView { standing: self.line.standing(terms), places: self.places.clone() });
        (0..PARTITIONS).for_each(|partition| view.caught_up(partition, now.steady_ns));
    }

    fn make_offers(&mut self, now: Now) {
        let mut supply: Supply =
            self.products.values().map(|product| (product.id.clone(), product.available())).collect();
        for place in 1..=self.by_place.len() {
            let candidate = &self.entries[self.by_place[place - 1]];
            if supply.is_empty() {
                break;
            } else if let Decision::Offer(product, quantity) =
                candidate.decide(&self.live.sale.terms, &self.book, &self.products, &supply, false)
            {
                supply.take(&product, quantity);
                let (id, user) = (OrderId::generate(now.wall), candidate.user.clone());
                self.hold(
                    &Purchase { id, product, user, quantity, place: place as u64, claims: String::new() },
                    Offer::Open,
                    now,
                );
            }
        }
        (self.line.offers.stage, self.line.offers.has_spare) = (Stage::Settled, !supply.is_empty());
    }

    pub fn holds(&self, buyer: usize) -> bool {
        self.book.live(&UserId::new(&buyer.to_string()).unwrap()).next().is_some()
    }

    /// Counted from the orders, and not from the products' counters.
    pub fn units_by_size(&self, counts: impl Fn(Status) -> bool) -> [usize; SIZES.len()] {
        let counted = || self.book.orders.iter().filter(|order| counts(order.status));
        SIZES.map(|size| {
            counted().filter(|order| order.product.as_str() == size).map(|order| order.quantity as usize).sum()
        })
    }
}
