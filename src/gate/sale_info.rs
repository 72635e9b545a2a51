//! The replies that anyone may ask for: the sale, a product's state and details, and the record of the draw.

use serde_json::json;

use super::checks::product;
use super::reply::{Json, Kind, Refusal, Reply, may_return};
use crate::config::Config;
use crate::config::file::ChallengeKind;
use crate::config::money;
use crate::config::sale::Proof;
use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::entries::beacon;
use crate::domain::entries::line::Standing;
use crate::domain::entries::offers::MOST_PUBLISHED_PRODUCTS;
use crate::domain::terms::Mode;
use crate::domain::time::{Now, Stamp};
use crate::live_sale::LiveSale;

const MOST_PRODUCTS: usize = 100;

/// All that a waiting buyer needs, in one reply that a CDN may keep for a second.
pub fn sale(config: &Config, live: &LiveSale, now: Now, body: &mut Vec<u8>) -> Reply {
    let (terms, products, line) = (&live.sale.terms, live.sale.catalogue.products(), live.view.line());
    let (standing, next_wave) = (line.as_ref().map(|line| &line.standing), terms.next_wave(now.wall));
    let is_drawn = |standing: &Standing| match terms.mode {
        Mode::Lottery => standing.offers.is_allocated,
        _ => standing.draw.is_some(),
    };
    // A sale with too many products for a figure each gives the highest over all.
    let offered = |product: &Product| match standing.filter(|_| terms.makes_offers()) {
        Some(standing) if products.len() > MOST_PUBLISHED_PRODUCTS => standing.frontier,
        standing => standing.map_or(0, |standing| standing.offered(&product.id)),
    };
    let json = Json::new(body, Code::Ok).value("sale", &live.sale.id);
    let reply = write_terms(write_state(json, live, None, now), config, live)
        .number("per_user", terms.per_user)
        .flag("waitlist", terms.waitlist)
        .number("turn", Some(terms.turn / 1000))
        .value("admit", (terms.mode == Mode::Queue).then_some(terms.admit_per_second))
        .number("entries", Some(standing.map_or(0, |standing| standing.entries)))
        .number("frontier", Some(standing.map_or(0, |standing| standing.frontier)))
        .number("lapsed", Some(standing.map_or(0, |standing| standing.lapsed)))
        .flag("second_round", standing.is_some_and(|standing| standing.second_round))
        .number("entry_changes", Some(standing.map_or(0, |standing| standing.offers.revision)))
        .flag("drawn", standing.is_some_and(is_drawn))
        .value("seed_hash", standing.filter(|_| terms.has_line()).map(|standing| &standing.seed_hash))
        .number("product_count", Some(products.len()))
        .list("products", products.iter().take(MOST_PRODUCTS), |json, product| {
            let level = live.view.level(product);
            write_product(json.value("id", &product.id), product)
                .number("offered", Some(offered(product)))
                .flag("paused", live.view.is_paused(product))
                .number("left", level.map(|level| level.left))
                .flag("may_return", may_return(level.is_some_and(|level| level.unpaid), next_wave))
        })
        .end();
    Reply { kind: Kind::SharedJson, ..reply }
}

pub fn state(live: &LiveSale, product: &Product, now: Now, body: &mut Vec<u8>) -> Reply {
    write_state(Json::new(body, Code::Ok), live, Some(product), now).end()
}

pub fn details(config: &Config, live: &LiveSale, product: &Product, body: &mut Vec<u8>) -> Reply {
    write_terms(write_product(Json::new(body, Code::Ok), product), config, live).end()
}

fn write_product<'b>(json: Json<'b>, product: &Product) -> Json<'b> {
    json.value("name", &product.name).value("price", product.price).value("per_user", product.per_user)
}

fn write_state<'b>(json: Json<'b>, live: &LiveSale, product: Option<&Product>, now: Now) -> Json<'b> {
    let (terms, level) = (&live.sale.terms, product.map_or(live.view.total(), |product| live.view.level(product)));
    let next_wave = terms.next_wave(now.wall);
    json.plain("state", product::state(live, product, level, now).name().as_bytes())
        .number("left", level.map(|level| level.left))
        .flag("may_return", may_return(level.is_some_and(|level| level.unpaid), next_wave))
        .time("now", now.wall)
        .time("opens", terms.opens)
        .time("closes", terms.closes)
        .time("next_wave", next_wave)
}

fn write_terms<'b>(json: Json<'b>, config: &Config, live: &LiveSale) -> Json<'b> {
    let sale = &live.sale;
    let json = json
        .value("currency", &sale.terms.currency)
        .number("currency_exponent", sale.terms.currency.as_deref().and_then(money::exponent))
        .flag("guests", sale.guests)
        .flag("logins", config.auth.checks_logins())
        .value("mode", sale.terms.mode);
    json.object("entry", Some(&sale.entry), |json, entry| {
        json.flag("required", entry.required).time("opens", entry.opens).time("closes", entry.closes)
    })
    .object("challenge", sale.challenge.as_ref(), |json, challenge| {
        let (kind, site_key) = match &challenge.proof {
            Proof::Work { .. } => (ChallengeKind::Pow, None),
            Proof::Captcha(captcha) => (ChallengeKind::Captcha, captcha.site_key.as_ref()),
        };
        json.value("kind", kind).value("before", challenge.before).value("site_key", site_key)
    })
    .value("checkout", &sale.checkout)
}

pub fn draw(live: &LiveSale, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
    let (sale, line) = (&live.sale, live.view.line());
    if !sale.terms.has_line() {
        return Err(super::request::route::NOT_FOUND);
    }
    let standing = &line.as_ref().ok_or(Refusal::unavailable(Check::Entry))?.standing;
    let guarantee = match (&standing.beacon, &sale.terms.public_source) {
        (Some(_), _) => "beacon",
        (None, Some(_)) => "public_source",
        (None, None) => "operator",
    };
    let beacon = standing.beacon.as_ref().map(|beacon| {
        json!({"chain": beacon::CHAIN, "round": beacon.round, "time": Stamp(beacon.time()), "signature": beacon.signature})
    });
    Ok(Json::new(body, Code::Ok)
        .value("sale", &sale.id)
        .value("mode", sale.terms.mode)
        .value("seed_hash", &standing.seed_hash)
        .value("public_source", &sale.terms.public_source)
        .value("entries", standing.drawn)
        .value("seed", standing.draw.as_ref().map(|draw| &draw.seed))
        .value("public_value", standing.draw.as_ref().and_then(|draw| draw.public_value.as_ref()))
        .value("entered", standing.entries)
        .value("guarantee", guarantee)
        .value("beacon", beacon)
        .value("products", standing.offers.products.as_ref().filter(|_| standing.offers.is_allocated))
        .end())
}
