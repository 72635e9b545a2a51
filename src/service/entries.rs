//! Entries and offers: entering, withdrawing, reading an entry's outcome, and taking up an offer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{DEADLINE, LEDGER_DEADLINE, LEDGER_POLL, Service, within};
use crate::clock;
use crate::domain::codes::{Check, Code};
use crate::domain::entries::waiting_place::Count;
use crate::domain::entries::{Entrant, Entry, order_of_entry};
use crate::domain::ids::{BuyerIds, OrderId, ProductId, UserId};
use crate::domain::order::{Brief, Outcome, Status};
use crate::domain::view::LineView;
use crate::gate::StoreRequest;
use crate::gate::entry_reply::{OwnEntry, is_gone, write_no_entry};
use crate::gate::reply::{Json, Refusal, Reply};
use crate::live_sale::LiveSale;

const TOO_LATE: Refusal = Refusal::new(Code::Closed, Check::Store);
/// An entry that names no product is counted for this many.
const MOST_PRODUCTS_COUNTED: usize = 100;

impl Service {
    /// Choices that came too late to be stored are refused.
    pub(super) async fn enter(
        &self,
        request: &StoreRequest,
        entrant: &Entrant,
        ids: &BuyerIds,
        may_join: bool,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let (live, mut entrant) = (&request.live, entrant.clone());
        if ids.iter().count() > 1
            && let Some((user, _)) = self.first_entry(live, ids.iter()).await?
        {
            entrant.user = user.clone();
        }
        let entry = match may_join {
            true => within(LEDGER_DEADLINE, self.store.enter(&request.rules.config, live, &entrant)).await,
            false => within(LEDGER_DEADLINE, self.store.find_entry(live, &entrant.user, clock::now())).await,
        };
        let entry = entry?.filter(|entry| entrant.is_met_by(entry)).ok_or(TOO_LATE)?;
        Ok(request.write_receipt(&entrant.user, entry.number, body))
    }

    pub(super) async fn withdraw(
        &self,
        request: &StoreRequest,
        ids: &BuyerIds,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let live = &request.live;
        for user in ids.iter().filter(|_| live.sale.terms.makes_offers()) {
            if self.first_entry(live, [user]).await?.is_some() {
                let entrant = Entrant { withdraws: true, ..Entrant::new(&live.sale.id, user) };
                let entry = within(LEDGER_DEADLINE, self.store.enter(&request.rules.config, live, &entrant)).await?;
                entry.filter(|entry| entry.is_withdrawn).ok_or(TOO_LATE)?;
            }
        }
        Ok(Json::new(body, Code::Ok).end())
    }

    /// The first of these users who has an entry that stands.
    async fn first_entry<'u>(
        &self,
        live: &Arc<LiveSale>,
        users: impl IntoIterator<Item = &'u UserId>,
    ) -> Result<Option<(&'u UserId, Entry)>, Refusal> {
        for user in users {
            let entry = self.read(live, self.store.find_entry(live, user, clock::now())).await?;
            if let Some(entry) = entry.filter(|entry| !entry.is_withdrawn) {
                return Ok(Some((user, entry)));
            }
        }
        Ok(None)
    }

    pub(super) async fn write_entry(
        &self,
        request: &StoreRequest,
        ids: &BuyerIds,
        shown: Option<&UserId>,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let (rules, live, terms) = (&request.rules, &request.live, &request.live.sale.terms);
        // Taken before the orders are read, so that every offer that it counts is among them.
        let line = live.view.line().clone();
        let users: Vec<&UserId> = ids.iter().filter(|user| shown.is_none_or(|shown| shown == *user)).collect();
        let Some((user, entry)) = self.first_entry(live, users).await? else {
            return Ok(write_no_entry(rules, live, ids.account(), body));
        };
        let is_reached = line
            .as_ref()
            .is_none_or(|line| line.place_of(terms, entry.number).is_some_and(|place| place <= line.standing.frontier));
        let mut order = None;
        if terms.makes_offers() && (is_reached || live.view.may_hold_any(user)) {
            order = order_of_entry(terms, self.sale_orders(live, user).await?.into_iter());
        }
        let waiting_place = match line.as_deref() {
            Some(line) if terms.makes_offers() && order.is_none() => self.waiting_place(live, line, &entry).await,
            _ => None,
        };
        let own = OwnEntry { user, account: ids.account(), entry, order, line: line.as_deref(), waiting_place };
        Ok(own.write(rules, live, shown.is_none(), clock::now(), body))
    }

    /// `None` far from the front, and when the store cannot say: the outcome is worth telling without it.
    async fn waiting_place(&self, live: &LiveSale, line: &LineView, entry: &Entry) -> Option<u64> {
        let (terms, catalogue, now) = (&live.sale.terms, &live.sale.catalogue, clock::now());
        let place = line.place_of(terms, entry.number)?;
        let wanted: Vec<_> = match &entry.choices.products[..] {
            [] => catalogue.products().iter().take(MOST_PRODUCTS_COUNTED).collect(),
            named => named.iter().filter_map(|id| catalogue.find(id)).collect(),
        };
        let to_come = wanted.into_iter().filter(|product| !is_gone(live, live.view.level(product), now));
        let count = Count::new(&line.standing, place, to_come.map(|product| &product.id));
        let numbers = match (count.places_ahead(), &line.places) {
            (ahead, Some(places)) if terms.has_line() && !ahead.is_empty() => places.numbers_at(ahead),
            (ahead, _) => ahead.collect(),
        };
        let entries = within(DEADLINE, self.store.entries(live, &numbers, now)).await.ok()?;
        let with_place = |entry: Entry| Some((line.place_of(terms, entry.number)?, entry));
        count.best(&entries.into_iter().filter_map(with_place).collect::<Vec<_>>())
    }

    pub(super) async fn write_draw_entries(
        &self,
        request: &StoreRequest,
        numbers: &RangeInclusive<u64>,
        next: Option<u64>,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let numbers: Vec<_> = numbers.clone().collect();
        let entries = self.read(&request.live, self.store.entries(&request.live, &numbers, clock::now())).await?;
        Ok(Json::new(body, Code::Ok).value("entries", entries).number("next", next).end())
    }

    pub(super) async fn held_offer(
        &self,
        live: &Arc<LiveSale>,
        product: &ProductId,
        user: &UserId,
    ) -> Result<Option<OrderId>, Refusal> {
        let mut orders = self.orders(live, product, user).await?.into_iter();
        Ok(orders.find(Brief::is_held_offer).map(|order| order.id))
    }

    /// A purchase that names an open offer takes it up, and returns it once the ledger has its new deadline.
    pub(super) async fn confirm_if_offer(
        &self,
        request: &StoreRequest,
        product: &ProductId,
        user: &UserId,
        outcome: Outcome,
    ) -> Result<Outcome, Refusal> {
        // A token that was given before this gateway knew of the offer names another order, which the offer rules out.
        let offer = match &outcome {
            Outcome::LimitReached { orders } | Outcome::SoldOut { orders, .. } => {
                orders.iter().copied().find(Brief::is_held_offer)
            }
            _ => None,
        };
        let id = match offer.map_or(outcome, |order| Outcome::Ordered { order, left: None }) {
            Outcome::Ordered { order, .. } if order.is_open_offer() => order.id,
            other => return Ok(other),
        };
        let confirming = async {
            self.store.step(&request.rules.config, &request.live, id, Status::Held).await?;
            loop {
                let orders = self.store.orders(&request.live, product, user, clock::now()).await?;
                if let Some(order) = orders.into_iter().find(|order| order.id == id && !order.is_open_offer()) {
                    return Ok(Outcome::Ordered { order, left: None });
                }
                tokio::time::sleep(LEDGER_POLL).await;
            }
        };
        Box::pin(within(DEADLINE, confirming)).await
    }
}
