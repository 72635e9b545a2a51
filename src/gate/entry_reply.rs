//! The reply that tells an entrant their place, turn and outcome.

use super::Rules;
use super::checks::product::{self, State};
use super::reply::Priority;
use super::reply::{Json, Refusal, Reply, may_return};
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::entries::line::Standing;
use crate::domain::entries::{Entry, EntryOutcome};
use crate::domain::order::{Brief, Status};
use crate::domain::terms::Mode;
use crate::domain::time::{Millis, NEVER, Now};
use crate::domain::view::{Level, LineView};
use crate::live_sale::LiveSale;

/// Everyone waiting learns of the end within this many seconds.
const LONGEST_POLL: u64 = 5;

pub struct OwnEntry<'a> {
    pub user: &'a str,
    /// Another id than `user` for a guest who has signed in.
    pub account: &'a str,
    pub entry: Entry,
    /// The order that the entry led to.
    pub order: Option<(&'a Product, Brief)>,
    pub line: Option<&'a LineView>,
    pub waiting_place: Option<u64>,
}

#[derive(Default)]
struct Turn {
    is_on: bool,
    ends: Option<Millis>,
    /// Seconds until it begins, where that can be told.
    wait: Option<u64>,
}

impl OwnEntry<'_> {
    pub fn write(&self, rules: &Rules, live: &LiveSale, with_receipt: bool, now: Now, body: &mut Vec<u8>) -> Reply {
        let (terms, line, level) = (&live.sale.terms, self.line, live.view.total());
        let (state, unknown) = (product::state(live, None, level, now), Standing::default());
        let standing = line.map_or(&unknown, |line| &line.standing);
        let place = match terms.has_line() {
            true => line.and_then(|line| line.place_of(terms, self.entry.number)),
            false => Some(self.entry.number),
        };
        let turn = self.turn(live, standing, place, state, now);
        let order = self.order.as_ref().map(|(_, order)| order);
        let outcome = match self.entry.outcome(terms, standing, place, order, self.is_over(live, state, now)) {
            EntryOutcome::Waiting if turn.is_on && !terms.makes_offers() => EntryOutcome::Won,
            outcome => outcome,
        };
        let usual_poll = if outcome == EntryOutcome::Pending { 1 } else { LONGEST_POLL };
        let mut json = Json::new(body, Code::Ok)
            .number("number", Some(self.entry.number))
            .number("place", place)
            .number("waiting_place", self.waiting_place.filter(|_| outcome == EntryOutcome::Waiting))
            .flag("passed", self.entry.passed)
            .flag("turn", turn.is_on)
            .flag("lapsed", outcome == EntryOutcome::Lapsed && !turn.is_on)
            .number("wait", turn.wait)
            .number("poll_after", Some(turn.wait.map_or(usual_poll, |wait| (wait / 2).clamp(1, LONGEST_POLL))))
            .plain("state", state.name().as_bytes())
            .flag("may_return", may_return(level.is_none_or(|level| level.unpaid), terms.next_wave(now.wall)))
            .value("choices", &self.entry.choices.products)
            .number("quantity", Some(self.entry.choices.quantity))
            .plain("outcome", outcome.name().as_bytes())
            .value("order", order.map(|order| order.id))
            .value("product", self.order.map(|(product, _)| &product.id))
            .time("turn_ends", turn.ends.unwrap_or(NEVER));
        if with_receipt {
            json = json
                .plain("receipt", rules.signer.write_receipt(&live.sale.id, self.user, self.entry.number, &mut [0; _]));
        }
        let priority = match order {
            Some(order) if order.status.is_unsettled() => Some(Priority::Holder),
            _ => (turn.is_on && terms.has_line())
                .then(|| Priority::Turn(crate::domain::ids::stable_hash(self.user) as u32)),
        };
        Reply { priority, ..end_with_account(json, rules, live, self.account) }
    }

    fn turn(&self, live: &LiveSale, standing: &Standing, place: Option<u64>, state: State, now: Now) -> Turn {
        let terms = &live.sale.terms;
        let until_opening = (terms.opens - now.wall).max(0).unsigned_abs().div_ceil(1000);
        let on = |ends| Turn { is_on: true, ends, wait: Some(0) };
        let off = Turn { wait: (until_opening > 0).then_some(until_opening), ..Turn::default() };
        // The turn is told only once this gateway would give the token for it.
        if let Some((product, order)) = self.order.filter(|(_, order)| order.status == Status::Held) {
            let ends = order.is_open_offer().then_some(order.pay_by);
            return if live.view.may_hold(&product.id, self.user) {
                on(ends)
            } else {
                Turn { ends, wait: Some(1), is_on: false }
            };
        }
        match (terms.mode, place) {
            _ if terms.makes_offers() => {
                let has_spare = standing.offers.has_spare && standing.offers.allow_purchases(terms);
                if has_spare && state == State::Open { on(None) } else { off }
            }
            (Mode::Queue, Some(place)) if standing.has_turn(place) => {
                let ends = standing.turn_ends.iter().find(|(last, _)| place <= *last).map(|(_, ends)| *ends);
                on(ends.filter(|ends| state == State::Open && *ends > now.wall))
            }
            (Mode::Queue, Some(place)) => {
                let ahead = place.saturating_sub(standing.frontier);
                let wait = (ahead as f64 / terms.admit_per_second).ceil() as u64;
                Turn { wait: (state == State::Open && ahead > 0).then_some(wait), ..Turn::default() }
            }
            (Mode::FirstCome, _) if until_opening == 0 => on(None),
            _ => off,
        }
    }

    /// Whether no unit that the entry wants can still come.
    fn is_over(&self, live: &LiveSale, state: State, now: Now) -> bool {
        let is_gone = |level| is_gone(live, level, now);
        state == State::Closed
            || match &self.entry.choices.products[..] {
                [] => is_gone(live.view.total()),
                named => {
                    named.iter().filter_map(|id| live.sale.catalogue.find(id)).all(|one| is_gone(live.view.level(one)))
                }
            }
    }
}

/// Whether the stock has been sold for good.
pub fn is_gone(live: &LiveSale, level: Option<Level>, now: Now) -> bool {
    level.is_some_and(|level| level.left == 0 && !may_return(level.unpaid, live.sale.terms.next_wave(now.wall)))
}

pub fn write_no_entry(rules: &Rules, live: &LiveSale, user: &str, body: &mut Vec<u8>) -> Reply {
    end_with_account(Refusal::new(Code::NotFound, Check::Store).start(body), rules, live, user)
}

pub fn end_with_account(json: Json<'_>, rules: &Rules, live: &LiveSale, user: &str) -> Reply {
    json.plain("account", &rules.account(user)).end_with_test(live.sale.id.is_practice())
}
