//! Entries, and how they become turns and offers. An offer is a held order that the ledger makes for an entry.

pub mod beacon;
pub mod draw;
pub mod line;
pub mod offers;
pub mod waiting_place;

use serde::{Deserialize, Serialize};

use self::line::Standing;
use super::catalogue::MOST_QUANTITY;
use super::ids::{ProductId, SaleId, UserId};
use super::order::{Brief, Offer};
use super::terms::{Mode, Terms};

pub const MOST_CHOICES: usize = 5;

/// What an entry asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    /// In order of preference. If it is empty, any product will do.
    #[serde(rename = "choices")]
    pub products: Vec<ProductId>,
    pub quantity: u32,
}

impl Default for Choices {
    fn default() -> Choices {
        Choices { products: Vec::new(), quantity: 1 }
    }
}

impl Choices {
    /// The products, separated by tabs.
    pub fn products_text(&self) -> String {
        self.products.join("\t")
    }

    pub fn parse(quantity: u32, products: &str) -> Option<Choices> {
        let products: Vec<_> = products.split_terminator('\t').map(ProductId::new).collect::<Option<_>>()?;
        (products.len() <= MOST_CHOICES && (1..=MOST_QUANTITY).contains(&quantity))
            .then_some(Choices { products, quantity })
    }
}

/// The part of an entry that is published.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    #[serde(flatten)]
    pub choices: Choices,
    /// A unit was available, but a ban or a limit prevented the offer. The entry gets no later one.
    #[serde(default)]
    pub passed: bool,
    /// Its entrant has withdrawn it. It is then `passed` too, and keeps its number, so that a draw can be recomputed.
    #[serde(skip)]
    pub is_withdrawn: bool,
}

/// A request to enter a sale.
#[derive(Clone)]
pub struct Entrant {
    pub sale: SaleId,
    pub user: UserId,
    /// With `None`, an existing entry keeps its choices.
    pub choices: Option<Choices>,
    /// Digests of the `one_per` claims, as in a purchase.
    pub claims: String,
    /// Asks to withdraw the entry instead.
    pub withdraws: bool,
}

impl Entrant {
    /// An entrant who names no choices.
    pub fn new(sale: &SaleId, user: &UserId) -> Entrant {
        Entrant { sale: sale.clone(), user: user.clone(), choices: None, claims: String::new(), withdraws: false }
    }

    /// Whether the entry is as this request wants it.
    pub fn is_met_by(&self, entry: &Entry) -> bool {
        entry.is_withdrawn == self.withdraws && self.choices.iter().all(|wanted| *wanted == entry.choices)
    }
}

crate::named_enum! {
    EntryOutcome { Pending = "pending", Won = "won", Waiting = "waiting", Lost = "lost", Lapsed = "lapsed" }
}

/// The order, among the entrant's, that their entry led to. A live one is preferred.
pub fn order_of_entry<T>(terms: &Terms, orders: impl Iterator<Item = (T, Brief)>) -> Option<(T, Brief)> {
    let counts = |order: &Brief| order.offer != Offer::None || (order.status.is_live() && !terms.waitlist);
    orders.filter(|(_, order)| counts(order)).max_by_key(|(_, order)| (order.status.is_live(), order.offer))
}

impl Entry {
    /// `place` is `None` before the draw. `is_over` says that no unit that the entry wants can still come.
    pub fn outcome(
        &self,
        terms: &Terms,
        standing: &Standing,
        place: Option<u64>,
        order: Option<&Brief>,
        is_over: bool,
    ) -> EntryOutcome {
        let is_drawn = terms.mode != Mode::Lottery || standing.offers.is_allocated;
        match (order, place.filter(|_| is_drawn || is_over)) {
            (Some(order), _) if order.status.is_live() => EntryOutcome::Won,
            (Some(_), _) => EntryOutcome::Lapsed,
            (None, None) => EntryOutcome::Pending,
            (None, Some(place)) if place <= standing.lapsed => EntryOutcome::Lapsed,
            _ if self.passed || is_over => EntryOutcome::Lost,
            _ => EntryOutcome::Waiting,
        }
    }
}
