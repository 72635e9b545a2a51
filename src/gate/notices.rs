//! The replies that anyone may ask for: a product's state and details, and the record of the draw.

use serde_json::json;

use super::product;
use super::reply::{Json, Refusal, Reply, may_return};
use crate::clock::{Now, Stamp};
use crate::codes::{Check, Code};
use crate::config::file::ChallengeKind;
use crate::config::sale::Proof;
use crate::config::{Product, money};
use crate::deduct::Stall;

pub fn state(stall: &Stall, product: &Product, now: Now, body: &mut Vec<u8>) -> Reply {
    let (terms, level) = (&stall.sale.terms, stall.view.level(product));
    let next_wave = terms.next_wave(now.wall);
    Json::new(body, Code::Ok)
        .plain("state", product::state(stall, level, now).as_bytes())
        .number("left", level.map(|level| level.left))
        .flag("may_return", may_return(level.is_some_and(|level| level.unpaid), next_wave))
        .time("now", now.wall)
        .time("opens", terms.opens)
        .time("closes", terms.closes)
        .time("next_wave", next_wave)
        .end()
}

pub fn details(stall: &Stall, product: &Product, body: &mut Vec<u8>) -> Reply {
    let sale = &stall.sale;
    let challenge = sale.challenge.as_ref().map(|challenge| {
        let (kind, site_key) = match &challenge.proof {
            Proof::Work { .. } => (ChallengeKind::Pow, None),
            Proof::Captcha(captcha) => (ChallengeKind::Captcha, captcha.site_key.as_ref()),
        };
        json!({"kind": kind, "before": challenge.before, "site_key": site_key})
    });
    Json::new(body, Code::Ok)
        .value("name", &product.name)
        .value("price", product.price)
        .value("currency", &sale.terms.currency)
        .number("currency_exponent", sale.terms.currency.as_deref().and_then(money::exponent))
        .value("per_user", product.per_user)
        .value("mode", sale.terms.mode)
        .value("entry", json!({"required": sale.entry.required, "opens": Stamp(sale.entry.opens), "closes": Stamp(sale.entry.closes)}))
        .value("challenge", challenge)
        .value("checkout", &sale.checkout)
        .end()
}

pub fn draw(stall: &Stall, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
    let (sale, line) = (&stall.sale, stall.view.line());
    if !sale.terms.has_line() {
        return Err(super::route::NOT_FOUND);
    }
    let standing = &line.as_ref().ok_or(Refusal::unavailable(Check::Entry))?.standing;
    Ok(Json::new(body, Code::Ok)
        .value("sale", &sale.id)
        .value("mode", sale.terms.mode)
        .value("seed_hash", &standing.seed_hash)
        .value("public_source", &sale.terms.public_source)
        .value("entries", standing.drawn)
        .value("seed", standing.draw.as_ref().map(|draw| &draw.seed))
        .value("public_value", standing.draw.as_ref().and_then(|draw| draw.public_value.as_ref()))
        .end())
}
