//! Step 5, for guests. A guest's id is signed, so it costs no store and works on every gateway.
//!
//! A guest who signs in has two ids. Nothing is moved from one to the other: each request acts as the one that it is
//! about, and reads cover both.

use std::hash::{Hash, Hasher};

use super::login::{Caller, Login};
use crate::config::cache::BUYER_COOKIE;
use crate::domain::book::ADDRESS_MARK;
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{BuyerIds, GUEST_PREFIX, UserId, stable_hash};
use crate::domain::time::Millis;
use crate::gate::decide::{RequestContext, Step};
use crate::gate::limiter::Meter;
use crate::gate::reply::{Json, Refusal};
use crate::gate::request::route::{Action, NOT_FOUND};
use crate::gate::{Rules, Verdict};
use crate::live_sale::LiveSale;

/// A lottery may take entries for months.
const COOKIE_LIFE_SECONDS: i64 = 180 * 86_400;

impl Rules {
    /// The guest whose cookie this is.
    pub fn read_guest(&self, buyer: &[u8], now: Millis) -> Option<UserId> {
        self.signer.read_guest(buyer, now)
    }
}

impl<'a> RequestContext<'a> {
    /// Gives the caller an id, or their own again with a new signature.
    pub fn give_guest_id(&self, body: &mut Vec<u8>) -> Step<'a> {
        if !self.config.has_guests {
            return Err(NOT_FOUND);
        }
        // Another site's form is sent without the cookie, so its reply would replace the id that holds an order.
        if self.is_cross_site() {
            return Err(Refusal::new(Code::Denied, Check::Login));
        }
        self.flood_guard()?;
        self.address_limit(Meter::Other)?;
        let (guest, mut buffer) = (self.verified_guest().unwrap_or_else(UserId::new_guest), [0; _]);
        let buyer = self.rules.signer.write_guest(&guest, &mut buffer);
        let secure = if self.facts.https { "; Secure" } else { "" };
        let attributes = format!("; Path=/; Max-Age={COOKIE_LIFE_SECONDS}; HttpOnly; SameSite=Lax{secure}");
        let cookie = [BUYER_COOKIE.as_bytes(), b"=", buyer, attributes.as_bytes()].concat();
        Ok(Verdict::ReplyWithCookie(Json::new(body, Code::Ok).plain("buyer", buyer).end(), cookie))
    }

    /// The guest id that the caller claims, without a check of its signature. `None` in a sale that takes no guests.
    pub(super) fn claimed_guest(&self) -> Option<&'a str> {
        let buyer = self.facts.buyer.filter(|_| self.live.map_or(self.config.has_guests, |live| live.sale.guests))?;
        std::str::from_utf8(&buyer[..memchr::memchr(b'.', buyer)?]).ok().filter(|id| id.starts_with(GUEST_PREFIX))
    }

    pub(super) fn verified_guest(&self) -> Option<UserId> {
        self.claimed_guest().and_then(|_| self.rules.read_guest(self.facts.buyer?, self.now.wall))
    }

    pub(super) fn as_guest(&self) -> Option<(Login<'a>, UserId, u64)> {
        // The guest's counters are fetched from memory while the signature is checked.
        let hash = stable_hash(self.claimed_guest()?);
        self.gate.users.prefetch(hash);
        self.gate.last_refusals.prefetch(hash);
        Some((Login::Guest, self.verified_guest()?, hash))
    }

    /// Whether a guest who has signed in makes this request as the guest: it shows the guest's token or receipt, or the
    /// orders that they have in the sale are the guest's.
    pub fn goes_on_as_guest(&self, live: &LiveSale, product: Option<&Product>, action: Action) -> bool {
        let may_be_signed_in = || self.session.is_ok() || self.facts.logins().next().is_some();
        let Some(guest) = self.claimed_guest().filter(|_| may_be_signed_in() && !self.tester) else { return false };
        let (signer, sale, view, now) = (&self.rules.signer, &live.sale.id, &live.view, self.now.wall);
        let receipt = self.facts.receipt.filter(|_| !matches!(action, Action::Orders | Action::Events));
        match (self.facts.token.zip(product), receipt) {
            (Some((token, product)), _) => signer.read_token(sale, &product.id, guest, token, now).is_some(),
            (None, Some(receipt)) => signer.read_receipt(sale, guest, receipt, now).is_some(),
            (None, None) => {
                product.is_some_and(|product| view.may_hold(&product.id, guest))
                    || (view.may_hold_any(guest) && !self.login_claims_to_be(|user| view.may_hold_any(user)))
            }
        }
    }

    /// `None` for a caller who is neither signed in nor a guest.
    pub fn verified_ids(&self) -> Option<BuyerIds> {
        let ids = BuyerIds { guest: self.verified_guest(), login: self.verified_login().ok().map(|(_, user, _)| user) };
        (ids.guest.is_some() || ids.login.is_some()).then_some(ids)
    }

    /// Like `verified_ids`, for a caller whose own id is already verified.
    pub fn ids(&self, caller: &Caller<'_>) -> BuyerIds {
        let own = Some(caller.user.clone());
        match caller.login {
            Login::Guest => BuyerIds { guest: own, login: self.verified_login().ok().map(|(_, user, _)| user) },
            _ => BuyerIds { guest: self.verified_guest(), login: own },
        }
    }

    /// What the limits across users go by: the digests of the `one_per` claims, or for a guest that of their address.
    pub fn claims(&self, live: &LiveSale, caller: &Caller<'_>) -> Result<String, Refusal> {
        if !matches!(caller.login, Login::Guest) {
            return super::eligibility::digests(&live.sale, caller);
        }
        // The hash is keyed. There are few enough addresses to reverse a plain one by trying them all.
        let mut hasher = self.rules.dice;
        ("address", &live.sale.id, self.address).hash(&mut hasher);
        Ok(format!("{ADDRESS_MARK}{:016x}", hasher.finish()))
    }
}
