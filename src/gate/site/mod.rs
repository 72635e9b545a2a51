//! Decisions for requests to the site: who is asking, and whether they must wait.

pub mod pass;
pub mod room;
mod waiting_page;

use std::sync::Arc;

use self::pass::{Pass, Standing};
use super::decide::RequestContext;
use super::limiter::Meter;
use super::reply::{Refusal, Reply};
use super::request::cookies;
use super::request::facts::{Facts, is_named};
use super::{Gate, Rules};
use crate::config::cache::PASS_COOKIE;
use crate::config::routes::Route;
use crate::config::values::Admit;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{BuyerIds, SaleId, stable_hash};
use crate::domain::time::Now;
use crate::live_sale::LiveSale;
use crate::named_enum;
use crate::semaphore::Permit;

pub const NOT_HOLDER: Refusal = Refusal::new(Code::NotHolder, Check::Route);

named_enum! {
    /// The order in which requests get to the origin. `Entering` is a page view by a newcomer or a visitor who has
    /// waited, and `Other` any other request without a pass.
    Priority {
        Holder = "holder",
        Turn = "turn",
        Admitted = "admitted",
        Entering = "entering",
        Other = "other",
    }
}

/// What a request to the site says of its visitor, beyond [`Facts`].
#[derive(Clone, Copy, Default)]
pub struct Visitor {
    /// A browser is loading a page, and will show whatever it gets.
    pub is_page_view: bool,
    reads_chinese: bool,
    pub pass: Option<Pass>,
}

impl Visitor {
    pub fn of<'h>(rules: &Rules, method: &str, fields: impl Iterator<Item = (&'h str, &'h [u8])>, now: Now) -> Visitor {
        let (mut visitor, mut destination, mut accepts_html) = (Visitor::default(), None, false);
        for (name, value) in fields {
            match name.len() {
                6 if is_named(name, "accept") => accepts_html = value.starts_with(b"text/html"),
                6 if is_named(name, "cookie") && visitor.pass.is_none() => {
                    visitor.pass = cookies::cookie(value, PASS_COOKIE).and_then(|text| Pass::read(rules, text, now));
                }
                14 if is_named(name, "sec-fetch-dest") => destination = Some(value),
                15 if is_named(name, "accept-language") => visitor.reads_chinese = value.starts_with(b"zh"),
                _ => {}
            }
        }
        // Browsers name the destination only to HTTPS sites.
        visitor.is_page_view = method == "GET" && destination.map_or(accepts_html, |name| name == b"document");
        visitor
    }

    pub fn is_let_in(&self) -> bool {
        self.pass.is_some_and(|pass| matches!(pass.standing, Standing::LetIn { .. }))
    }
}

/// A request's rank in the queue for the origin.
#[derive(Clone, Copy)]
pub struct Rank {
    pub priority: Priority,
    /// Orders requests of one priority. A waiting visitor keeps the position of their first arrival.
    pub position_us: u64,
    /// Whose share of the queue it uses: the user, the pass, or else the address.
    pub owner: u64,
}

/// The waiting page, whose body is in the buffer, and the pass to set with it.
pub struct Wait {
    pub reply: Reply,
    pub pass: Option<Pass>,
}

impl Gate {
    pub fn rank(&self, rules: &Arc<Rules>, facts: &Facts<'_>, visitor: &Visitor, route: &Route, now: Now) -> Rank {
        let mut request = RequestContext::new(self, rules, facts, now);
        request.recall_session();
        let is_holder = |user: &str| {
            let mut views = rules.live_sales.values().map(|live| &live.view);
            views.any(|view| view.may_hold_any(user) && view.may_have_unpaid())
        };
        let now_us = now.wall.unsigned_abs() * 1000;
        if let Some(user) = request.verified_user_if(is_holder) {
            return Rank { priority: Priority::Holder, position_us: now_us, owner: stable_hash(&user) };
        }
        let (priority, position_us) = match visitor.pass.map(|pass| pass.standing) {
            Some(Standing::LetIn { priority, .. }) => (priority, now_us),
            // A payment provider's callback may be what a winner is waiting for.
            _ if route.skips_room => (Priority::Turn, now_us),
            _ if !visitor.is_page_view => (Priority::Other, now_us),
            _ => (Priority::Entering, self.room.position_of(visitor).unwrap_or(now_us)),
        };
        Rank { priority, position_us, owner: visitor.pass.map_or(request.address, |pass| pass.id) }
    }

    /// Whether a request may join the queue for the origin now.
    pub fn may_enter(&self, rules: &Rules, visitor: &Visitor, rank: Rank, now: Now) -> bool {
        let admit = rules.config.site.room.admit;
        rank.priority != Priority::Entering || admit == Admit::Off || self.room.may_enter(admit, visitor, now)
    }

    /// Gives the visitor a place if they have none, as of `now`.
    pub fn make_wait(
        &self,
        rules: &Arc<Rules>,
        facts: &Facts<'_>,
        visitor: &Visitor,
        now: Now,
        body: &mut Vec<u8>,
    ) -> Wait {
        let kept = self.room.position_of(visitor);
        // An address may take places only as fast as it may buy.
        let may_take_place = || {
            let (rate, address) = (rules.config.policy.limits.ip, RequestContext::new(self, rules, facts, now).address);
            rate.is_none_or(|rate| self.room.places_taken.charge(address, Meter::Other, rate, now.steady_ns).is_ok())
        };
        let taken = (kept.is_none() && may_take_place()).then(|| self.room.take_place(now));
        let estimate = self.room.estimate(kept.or(taken).unwrap_or(u64::MAX));
        Wait {
            reply: waiting_page::write(&rules.config, visitor.reads_chinese, estimate, body),
            pass: taken.map(|position_us| Pass { standing: Standing::Waiting { position_us }, id: fastrand::u64(..) }),
        }
    }

    /// For a route that tells the origin a buyer's orders: whose to look up, and where. `None` for a caller who is not
    /// signed in.
    pub fn order_look_up<'a>(
        &'a self,
        rules: &'a Arc<Rules>,
        facts: &'a Facts<'a>,
        sale: &SaleId,
        now: Now,
    ) -> Result<Option<(Arc<LiveSale>, BuyerIds, Permit)>, Refusal> {
        let mut request = RequestContext::new(self, rules, facts, now);
        request.recall_session();
        let Some(ids) = request.verified_ids() else { return Ok(None) };
        let is_tester = ids.iter().any(|user| rules.config.policy.test_accounts.contains(user));
        let live = if is_tester { rules.live_sales.get(&sale.practice()) } else { rules.live_sales.get(sale) };
        Ok(Some((live.ok_or(NOT_HOLDER)?.clone(), ids, request.in_flight_behind_purchases()?)))
    }
}
