//! The replies that anyone may ask for: the sale, a product's state and details, and the record of the draw.

use serde_json::json;

use super::checks::product;
use super::reply::{Json, Kind, Refusal, Reply, may_return};
use crate::clock::{Now, Stamp};
use crate::codes::{Check, Code};
use crate::config::file::{ChallengeKind, Mode};
use crate::config::sale::Proof;
use crate::config::{Product, money};
use crate::deduct::Stall;
use crate::deduct::view::Level;

const MOST_PRODUCTS: usize = 100;

/// All that a waiting buyer needs, in one reply that a CDN may keep for a second.
pub fn sale(stall: &Stall, now: Now, body: &mut Vec<u8>) -> Reply {
    let (terms, products, line) = (&stall.sale.terms, stall.sale.catalogue.products(), stall.view.line());
    let (standing, next_wave) = (line.as_ref().map(|line| &line.standing), terms.next_wave(now.wall));
    let json = Json::new(body, Code::Ok).value("sale", &stall.sale.id);
    let reply = write_terms(write_state(json, stall, stall.view.total(), now), stall)
        .number("per_user", terms.per_user)
        .flag("waitlist", false)
        .number("turn", Some(terms.turn / 1000))
        .value("admit", (terms.mode == Mode::Queue).then_some(terms.admit_per_second))
        .number("entries", Some(standing.map_or(0, |standing| standing.entries)))
        .number("frontier", Some(standing.map_or(0, |standing| standing.frontier)))
        .number("lapsed", Some(standing.map_or(0, |standing| standing.lapsed)))
        .flag("drawn", standing.is_some_and(|standing| standing.draw.is_some()))
        .value("seed_hash", standing.filter(|_| terms.has_line()).map(|standing| &standing.seed_hash))
        .number("product_count", Some(products.len()))
        .list("products", products.iter().take(MOST_PRODUCTS), |json, product| {
            let level = stall.view.level(product);
            write_product(json.value("id", &product.id), product)
                .number("left", level.map(|level| level.left))
                .flag("may_return", may_return(level.is_some_and(|level| level.unpaid), next_wave))
        })
        .end();
    Reply { kind: Kind::SharedJson, ..reply }
}

pub fn state(stall: &Stall, product: &Product, now: Now, body: &mut Vec<u8>) -> Reply {
    write_state(Json::new(body, Code::Ok), stall, stall.view.level(product), now).end()
}

pub fn details(stall: &Stall, product: &Product, body: &mut Vec<u8>) -> Reply {
    write_terms(write_product(Json::new(body, Code::Ok), product), stall).end()
}

fn write_product<'b>(json: Json<'b>, product: &Product) -> Json<'b> {
    json.value("name", &product.name).value("price", product.price).value("per_user", product.per_user)
}

fn write_state<'b>(json: Json<'b>, stall: &Stall, level: Option<Level>, now: Now) -> Json<'b> {
    let terms = &stall.sale.terms;
    let next_wave = terms.next_wave(now.wall);
    json.plain("state", product::state(stall, level, now).as_bytes())
        .number("left", level.map(|level| level.left))
        .flag("may_return", may_return(level.is_some_and(|level| level.unpaid), next_wave))
        .time("now", now.wall)
        .time("opens", terms.opens)
        .time("closes", terms.closes)
        .time("next_wave", next_wave)
}

fn write_terms<'b>(json: Json<'b>, stall: &Stall) -> Json<'b> {
    let sale = &stall.sale;
    let challenge = sale.challenge.as_ref().map(|challenge| {
        let (kind, site_key) = match &challenge.proof {
            Proof::Work { .. } => (ChallengeKind::Pow, None),
            Proof::Captcha(captcha) => (ChallengeKind::Captcha, captcha.site_key.as_ref()),
        };
        json!({"kind": kind, "before": challenge.before, "site_key": site_key})
    });
    json.value("currency", &sale.terms.currency)
        .number("currency_exponent", sale.terms.currency.as_deref().and_then(money::exponent))
        .value("mode", sale.terms.mode)
        .value("entry", json!({"required": sale.entry.required, "opens": Stamp(sale.entry.opens), "closes": Stamp(sale.entry.closes)}))
        .value("challenge", challenge)
        .value("checkout", &sale.checkout)
}

pub fn draw(stall: &Stall, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
    let (sale, line) = (&stall.sale, stall.view.line());
    if !sale.terms.has_line() {
        return Err(super::request::route::NOT_FOUND);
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
