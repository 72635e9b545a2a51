//! The requests about entries: making, reading and withdrawing one's own, and reading a lottery's published choices.

use std::sync::Arc;

use super::Verdict;
use super::checks::challenge::Scope;
use super::checks::product;
use super::decide::{RequestContext, Step};
use super::entry_reply::OwnEntry;
use super::limiter::Meter;
use super::reply::Refusal;
use super::request::{query, route};
use super::store_request::Job;
use crate::config::file::Before;
use crate::config::sale::Proof;
use crate::domain::codes::{Check, Code};
use crate::domain::entries::{Choices, Entrant, Entry};
use crate::domain::ids::PRACTICE_SUFFIX;
use crate::domain::terms::Mode;
use crate::live_sale::LiveSale;

const ENTRIES_PER_PAGE: u64 = 2000;
/// Anyone may ask for a page, so only this many are read from the store at once.
const MOST_PAGES_IN_FLIGHT: usize = 4;
const BODY_NOT_READ: Refusal = Refusal::bad_request("an entry's body is not read; write its choices as ?product=ID");
const TOO_MANY: Refusal = Refusal::bad_request("quantity is above the sale's per_user");

impl<'a> RequestContext<'a> {
    pub(super) fn enter(&self, live: &Arc<LiveSale>, query: &[u8]) -> Step<'a> {
        let (sale, choices) = (&live.sale, self.choices(live, query)?);
        if !(sale.entry.opens..sale.terms.closes).contains(&self.now.wall) {
            let code = if self.now.wall < sale.entry.opens { Code::NotOpen } else { Code::Closed };
            return Err(Refusal::new(code, Check::Window));
        }
        self.address_limit(Meter::Other)?;
        let caller = self.eligible_caller(live)?;
        // Once entries have closed this only finds an earlier one, which needs no second proof.
        let may_join = self.now.wall < sale.entry.closes;
        let challenge = if may_join { self.challenge(live, Before::Entry)? } else { None };
        self.user_limit(&caller, Meter::Other)?;
        let claims = if sale.terms.makes_offers() { self.claims(live, &caller)? } else { String::new() };
        let entrant = Entrant { choices, claims, ..Entrant::new(&sale.id, &caller.user) };
        let job = Job::Enter { entrant, ids: self.ids(&caller), may_join };
        match challenge {
            None => {}
            Some((Proof::Work { .. }, solution)) => {
                self.check_work(Scope { sale: &sale.id, product: "", user: &caller.user }, solution)?;
            }
            Some((Proof::Captcha(_), response)) => return self.after_captcha(live, job, response),
        }
        Ok(self.request(live, job, None, self.in_flight_behind_purchases()?))
    }

    pub(super) fn withdraw(&self, live: &Arc<LiveSale>) -> Step<'a> {
        // A tester's page sends what the real sale takes.
        let real = self.rules.live_sales.get(live.sale.id.trim_end_matches(PRACTICE_SUFFIX)).unwrap_or(live);
        if !real.sale.terms.makes_offers() {
            return Err(route::NOT_FOUND);
        }
        if live.sale.terms.mode == Mode::Lottery && self.now.wall >= live.sale.entry.closes {
            return Err(Refusal::new(Code::Closed, Check::Window));
        }
        self.for_own_ids(live, |ids| Job::Withdraw { ids })
    }

    fn choices(&self, live: &LiveSale, query: &[u8]) -> Result<Option<Choices>, Refusal> {
        let terms = &live.sale.terms;
        if live.sale.id.is_practice() {
            // A tester's page sends what the real sale takes, and the practice sale makes no offers.
            return query::choices(query).map(|_| None);
        } else if !terms.makes_offers() {
            return query::none(query).map(|()| None);
        }
        let Some(choices) = query::choices(query)? else {
            return if self.facts.has_data { Err(BODY_NOT_READ) } else { Ok(None) };
        };
        choices.products.iter().try_for_each(|id| product::find(live, id).map(drop))?;
        if choices.quantity > terms.units_per_turn { Err(TOO_MANY) } else { Ok(Some(choices)) }
    }

    /// With a receipt, a sale that makes no offers is answered from memory.
    pub(super) fn own_entry(&self, live: &Arc<LiveSale>, body: &mut Vec<u8>) -> Step<'a> {
        let caller = self.login()?;
        let number = self.facts.receipt.map(|_| self.entry_number(live, &caller)).transpose()?;
        let ids = self.ids(&caller);
        match number {
            Some(number) if !live.sale.terms.makes_offers() => {
                let (entry, line) = (Entry { number, ..Entry::default() }, live.view.line());
                let own = OwnEntry {
                    user: &caller.user,
                    account: ids.account(),
                    entry,
                    order: None,
                    line: line.as_deref(),
                    waiting_place: None,
                };
                return Ok(Verdict::Reply(own.write(self.rules, live, false, self.now, body)));
            }
            Some(_) => {}
            None => self.address_limit(Meter::Other)?,
        }
        self.user_limit(&caller, Meter::Other)?;
        let job = Job::FindEntry { ids, shown: number.map(|_| caller.user) };
        Ok(self.request(live, job, None, self.in_flight_behind_purchases()?))
    }

    pub(super) fn draw_entries(&self, live: &Arc<LiveSale>, query: &[u8]) -> Step<'a> {
        if live.sale.terms.mode != Mode::Lottery {
            return Err(route::NOT_FOUND);
        }
        let (from, line) = (query::from(query)?, live.view.line());
        let standing = &line.as_ref().ok_or(Refusal::unavailable(Check::Entry))?.standing;
        let drawn = standing.drawn.filter(|_| standing.offers.is_allocated);
        let drawn = drawn.ok_or(Refusal::new(Code::NotOpen, Check::Window))?;
        self.address_limit(Meter::Other)?;
        let last = drawn.min(from.saturating_add(ENTRIES_PER_PAGE - 1));
        let permit =
            self.gate.entry_pages.try_acquire(MOST_PAGES_IN_FLIGHT).ok_or(Refusal::unavailable(Check::InFlight))?;
        Ok(self.request(
            live,
            Job::DrawEntries { numbers: from..=last, next: (last < drawn).then(|| last + 1) },
            None,
            permit,
        ))
    }
}
