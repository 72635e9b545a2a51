//! One request on its way through the checks.

use std::cell::Cell;
use std::hash::Hasher;
use std::sync::Arc;

use super::auth::sessions::Session;
use super::checks::captcha::{self, Attempt};
use super::checks::challenge::{self, Scope};
use super::checks::limits::Charge;
use super::checks::login::Caller;
use super::checks::{eligibility, entry, product, token};
use super::limiter::Meter;
use super::reply::{Json, Kind, Refusal, Reply};
use super::request::facts::Facts;
use super::request::route::{self, Action, Destination};
use super::store_request::{Job, StoreRequest};
use super::{Gate, Rules, Verdict, sale_info};
use crate::config::Config;
use crate::config::file::{Before, Shadowed};
use crate::config::sale::Proof;
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{BuyerIds, OrderId, PRACTICE_SUFFIX};
use crate::domain::order::{Purchase, Spender};
use crate::domain::time::Now;
use crate::live_sale::LiveSale;
use crate::semaphore::Permit;
use crate::telemetry::counts::{LoginFailure, REQUESTS};

pub struct RequestContext<'a> {
    pub gate: &'a Gate,
    pub rules: &'a Arc<Rules>,
    pub config: &'a Config,
    pub facts: &'a Facts<'a>,
    pub now: Now,
    /// A hash of the client's address, or of the network that shares its limit. It is the same on every gateway.
    pub address: u64,
    pub live: Option<&'a Arc<LiveSale>>,
    pub product: Option<&'a Product>,
    /// The login is a rehearsal's, and verified.
    pub rehearsal: bool,
    pub tester: bool,
    /// The caller may be signed in, and acts as the guest that they were before.
    pub stays_guest: bool,
    pub charge: Cell<Option<Charge>>,
    /// The hash of the user, once their login is verified.
    pub user: Cell<Option<u64>>,
    pub session: Result<Arc<Session>, LoginFailure>,
}

const BODY_NOT_READ: Refusal = Refusal::bad_request("a purchase's body is not read; write the quantity as ?quantity=N");

pub(super) type Step<'a> = Result<Verdict<'a>, Refusal>;

impl<'a> RequestContext<'a> {
    pub fn new(gate: &'a Gate, rules: &'a Arc<Rules>, facts: &'a Facts<'a>, now: Now) -> RequestContext<'a> {
        let mut address = siphasher::sip::SipHasher13::new();
        address.write_u128(rules.config.policy.address_key(facts.client));
        RequestContext {
            gate,
            rules,
            config: &rules.config,
            facts,
            now,
            address: address.finish(),
            live: None,
            product: None,
            rehearsal: false,
            tester: false,
            stays_guest: false,
            charge: Cell::new(None),
            user: Cell::new(None),
            session: Err(LoginFailure::Missing),
        }
    }

    pub fn decide(&mut self, body: &mut Vec<u8>) -> Step<'a> {
        if self.facts.method == "POST" && self.config.policy.limits.ip.is_some() {
            self.gate.addresses.prefetch(self.address);
        }
        self.deny_client()?; // 1
        let call = match route::parse(self.facts.method, self.facts.target, &self.config.prefix)? {
            Destination::Site => return Ok(Verdict::Site),
            Destination::Asset(name) => return Ok(Verdict::Asset(name)),
            Destination::Preflight => {
                return Ok(Verdict::Reply(Reply { status: 204, kind: Kind::Preflight, ..Reply::of(Code::Ok) }));
            }
            Destination::Guest => return self.give_guest_id(body),
            Destination::Api(call) => call,
        };
        self.rehearsal =
            call.sale.ends_with(PRACTICE_SUFFIX) && self.jwts().any(|jwt| self.rules.secrets.is_rehearsal(&jwt));
        let unknown_session = if call.action == Action::Sale { None } else { self.recall_session() };
        self.flood_guard()?;
        if call.action == Action::Sale {
            // This reply is the same for everyone, so a test account is not led to the practice stock.
            let live = self.live.insert(self.rules.live_sales.get(&*call.sale).ok_or(route::NOT_FOUND)?);
            return Ok(Verdict::Reply(sale_info::sale(self.config, live, self.now, body)));
        }
        let live = self.find_sale(&call)?; // 2
        let product = call.product.as_deref().map(|id| product::find(live, id)).transpose()?;
        self.product = product;
        if let Some(query) = unknown_session
            .filter(|_| !matches!(call.action, Action::State | Action::Details | Action::Draw | Action::DrawEntries))
        {
            return Ok(Verdict::UnknownSession(Box::new(query)));
        }
        self.stays_guest = self.goes_on_as_guest(live, product, call.action);
        match (call.action, product) {
            (Action::Buy { quantity: None }, _) if self.facts.has_data => Err(BODY_NOT_READ),
            (Action::Buy { quantity }, Some(product)) => self.buy(live, product, quantity.unwrap_or(1)),
            (Action::Enter, _) => self.enter(live, call.query),
            (Action::DrawEntries, _) => self.draw_entries(live, call.query),
            (action, product) => self.other(action, live, product, body),
        }
    }

    fn buy(&self, live: &Arc<LiveSale>, product: &Product, quantity: u32) -> Step<'a> {
        if let Err(shut) = product::window(live, product, self.now) {
            return self.recall(live, product, shut); // 3
        }
        self.address_limit(Meter::Buy)?; // 4
        let caller = self.eligible_caller(live)?; // 5
        live.view.prefetch(&product.id, &caller.user);
        let limit_key = self.click_limit(live, product, &caller, Meter::Buy)?; // 6
        let ticket = self.ticket(live, product, &caller)?; // 7
        if let Err(over) = entry::turn_still_on(live, ticket.place) {
            return self.recall(live, product, over);
        }
        self.sold_out(live, product, &caller)?; // 8
        let lucky = self.random_drop(live, product, &caller); // 9
        if let Err(otherwise) = lucky {
            // A dropped holder may still read the order that this token made, but may not place a new one.
            if !live.view.may_hold(&product.id, &caller.user) {
                return Err(otherwise);
            }
            let job = Job::Recall { product: product.id.clone(), user: caller.user, order: ticket.order, otherwise };
            return Ok(self.request(live, job, None, self.in_flight_behind_purchases()?));
        }
        self.global_limit(&caller)?; // 10
        let permit = self.in_flight()?;

        let spender = (!caller.allowed)
            .then_some(Spender { user: limit_key, address: (!self.rehearsal).then_some(self.address) });
        let claims = self.claims(live, &caller)?;
        let purchase = Purchase {
            id: ticket.order,
            product: product.id.clone(),
            user: caller.user,
            quantity,
            place: ticket.place,
            claims,
        };
        Ok(self.request(live, Job::Buy { purchase, spender }, None, permit))
    }

    /// A token that can no longer buy still returns the order that it made, for a buyer whose reply was lost.
    fn recall(&self, live: &Arc<LiveSale>, product: &Product, otherwise: Refusal) -> Step<'a> {
        let may_hold = |user: &str| live.view.may_hold(&product.id, user);
        let has_opened = self.now.wall >= live.sale.terms.opens;
        if !(has_opened && self.facts.token.is_some() && self.claims_to_be(may_hold)) {
            return Err(otherwise);
        }
        let caller = self.login().map_err(|_| otherwise)?;
        let order = self.ticket(live, product, &caller).map_err(|_| otherwise)?.order;
        self.user_limit(&caller, Meter::Other)?;
        let job = Job::Recall { product: product.id.clone(), user: caller.user, order, otherwise };
        Ok(self.request(live, job, None, self.in_flight_behind_purchases()?))
    }

    fn other(&self, action: Action, live: &Arc<LiveSale>, product: Option<&Product>, body: &mut Vec<u8>) -> Step<'a> {
        match (action, product) {
            (Action::State, Some(product)) => Ok(Verdict::Reply(sale_info::state(live, product, self.now, body))),
            (Action::Details, Some(product)) => {
                Ok(Verdict::Reply(sale_info::details(self.config, live, product, body)))
            }
            (Action::Draw, _) => sale_info::draw(live, body).map(Verdict::Reply),
            (Action::Place, _) => self.own_entry(live, body),
            (Action::Token, Some(product)) => self.token(live, product, body),
            (Action::Orders | Action::Events, Some(product)) => {
                self.orders(live, product, action == Action::Events, body)
            }
            (Action::Orders, None) => self.for_own_ids(live, |ids| Job::SaleOrders { ids }),
            (Action::Release(order), _) => self.for_own_ids(live, |ids| Job::Release { ids, order }),
            (Action::Withdraw, _) => self.withdraw(live),
            (Action::Challenge, _) => self.work(live, product, body),
            _ => Err(route::NOT_FOUND),
        }
    }

    fn token(&self, live: &Arc<LiveSale>, product: &Product, body: &mut Vec<u8>) -> Step<'a> {
        // Neither a pause nor the sale's closing may cost a winner their offer, so for them a refusal waits for the store.
        let may_have_offer = self.may_have_offer(live, product);
        let window = product::window(live, product, self.now);
        if !may_have_offer {
            window?;
        }
        self.address_limit(Meter::Token)?;
        let caller = self.eligible_caller(live)?;
        // Asking too early, or without the solution, spends none of the user's allowance.
        let place = window.and_then(|()| self.turn(live, product, &caller));
        if !may_have_offer {
            place?;
        }
        let challenge = self.challenge(live, Before::Token)?;
        self.click_limit(live, product, &caller, Meter::Token)?;
        self.sold_out_for_good(live, product, &caller)?;
        let scope = Scope { sale: &live.sale.id, product: &product.id, user: &caller.user };
        let order = match challenge {
            Some((Proof::Work { .. }, solution)) => self.check_work(scope, solution)?,
            _ => OrderId::generate(self.now.wall),
        };
        let job =
            || Job::Token { product: product.id.clone(), user: caller.user.clone(), order, place, may_have_offer };
        match challenge {
            Some((Proof::Captcha(_), response)) => self.after_captcha(live, job(), response),
            _ if may_have_offer => Ok(self.request(live, job(), None, self.in_flight()?)),
            _ => Ok(Verdict::Reply(token::write(self.rules, scope, order, place?, self.now, body))),
        }
    }

    fn may_have_offer(&self, live: &LiveSale, product: &Product) -> bool {
        live.sale.terms.makes_offers() && self.claims_to_be(|user| live.view.may_hold(&product.id, user))
    }

    fn orders(&self, live: &Arc<LiveSale>, product: &Product, stream: bool, body: &mut Vec<u8>) -> Step<'a> {
        self.address_limit(Meter::Other)?;
        let caller = self.login()?;
        self.user_limit(&caller, Meter::Other)?;
        if !stream && live.view.sold_out_for(product, &caller.user, self.now).is_some() {
            return Ok(Verdict::Reply(Json::order_list(body, &[], live.sale.id.is_practice())));
        }
        let (permit, stream) = if stream {
            let (permit, own) = self.open_stream(&caller)?;
            (permit, Some(own))
        } else {
            (self.in_flight_behind_purchases()?, None)
        };
        Ok(self.request(live, Job::Orders { product: product.id.clone(), user: caller.user, stream }, None, permit))
    }

    pub(super) fn for_own_ids(&self, live: &Arc<LiveSale>, job: impl FnOnce(BuyerIds) -> Job) -> Step<'a> {
        self.address_limit(Meter::Other)?;
        let caller = self.login()?;
        self.user_limit(&caller, Meter::Other)?;
        Ok(self.request(live, job(self.ids(&caller)), None, self.in_flight_behind_purchases()?))
    }

    fn work(&self, live: &LiveSale, product: Option<&Product>, body: &mut Vec<u8>) -> Step<'a> {
        let before = if product.is_some() { Before::Token } else { Before::Entry };
        let Some(&Proof::Work { difficulty }) = live.sale.proof_before(before) else { return Err(route::NOT_FOUND) };
        if let Some(product) = product.filter(|product| !self.may_have_offer(live, product)) {
            // Otherwise a script could have its solution ready at the opening.
            product::window(live, product, self.now)?;
        }
        self.address_limit(Meter::Other)?;
        let caller = self.eligible_caller(live)?;
        self.user_limit(&caller, Meter::Other)?;
        let scope =
            Scope { sale: &live.sale.id, product: product.map_or("", |product| &product.id), user: &caller.user };
        Ok(Verdict::Reply(challenge::write_work(&self.rules.signer, scope, difficulty, self.now, body)))
    }

    pub(super) fn eligible_caller(&self, live: &LiveSale) -> Result<Caller<'_>, Refusal> {
        let caller = self.login()?;
        if live.sale.id.is_practice() && !self.tester {
            return Err(eligibility::NOT_ELIGIBLE);
        }
        eligibility::check(&live.sale, &caller, self.now).map(|()| caller)
    }

    /// The proof that the sale asks for at this step, and what the caller sent for it.
    pub(super) fn challenge<'s>(
        &self,
        live: &'s LiveSale,
        step: Before,
    ) -> Result<Option<(&'s Proof, &'a [u8])>, Refusal> {
        let with_solution = |proof| self.facts.solution.map(|solution| (proof, solution)).ok_or(challenge::REQUIRED);
        live.sale.proof_before(step).map(with_solution).transpose()
    }

    pub(super) fn check_work(&self, scope: Scope<'_>, solution: &[u8]) -> Result<OrderId, Refusal> {
        challenge::check_work(&self.rules.signer, scope, solution, self.now).ok_or(challenge::REQUIRED)
    }

    pub(super) fn after_captcha(&self, live: &Arc<LiveSale>, job: Job, response: &[u8]) -> Step<'a> {
        let attempt = Attempt::new(response, self.facts, self.config).ok_or(challenge::REQUIRED)?;
        let permit =
            self.gate.captchas.try_acquire(captcha::MOST_IN_FLIGHT).ok_or(Refusal::unavailable(Check::InFlight))?;
        Ok(self.request(live, job, Some(attempt), permit))
    }

    pub(super) fn request(
        &self,
        live: &Arc<LiveSale>,
        job: Job,
        captcha: Option<Attempt>,
        permit: Permit,
    ) -> Verdict<'a> {
        Verdict::StoreRequest(StoreRequest {
            rules: self.rules.clone(),
            live: live.clone(),
            job,
            captcha,
            charge: self.charge.get(),
            _permit: permit,
        })
    }

    /// A check in shadow only counts what it would have refused.
    pub fn enforce(&self, check: Shadowed, refusal: Refusal) -> Result<(), Refusal> {
        if !self.config.policy.in_shadow(check) {
            return Err(refusal);
        }
        REQUESTS.own().shadow[refusal.check() as usize].add(1);
        Ok(())
    }
}
