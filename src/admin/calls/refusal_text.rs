//! A user's last refusal, in words that support can pass on.

use serde_json::{Value, json};

use crate::config::Config;
use crate::domain::codes::{Check, Code};
use crate::domain::time::Stamp;
use crate::gate::last_refusals::{LastRefusal, subject};

pub fn describe(refusal: LastRefusal, config: &Config, is_banned: bool) -> Value {
    let LastRefusal { code, check, at, verified, .. } = refusal;
    let everything = config.sales.iter().flat_map(|sale| {
        let products = sale.catalogue.products().iter().map(Some);
        products.chain([None]).map(|product| (&sale.id, product))
    });
    let mut matches = everything.filter(|(sale, product)| subject(sale, product.map(|one| &one.id)) == refusal.subject);
    let (sale, product) = matches.next().filter(|_| matches.next().is_none()).unzip();
    let product = product.flatten();
    let attempt = match (sale, product) {
        (Some(sale), Some(product)) => {
            format!("They asked for {} in {sale}", product.name.as_deref().unwrap_or(&product.id))
        }
        (Some(sale), None) => format!("They tried to take part in {sale}"),
        _ => "They tried to buy or enter".into(),
    };
    let doubt = if verified { "" } else { " Their login had not been checked, so it may have been someone else." };
    let message = format!("{attempt}, but {}.{doubt}", cause(code, check, is_banned));
    json!({
        "code": code, "check": check, "at": Stamp(at), "verified": verified,
        "sale": sale, "product": product.map(|product| &product.id), "message": message,
    })
}

fn cause(code: Code, check: Check, is_banned: bool) -> String {
    let cause = match (code, check) {
        (Code::Denied, _) if is_banned => "they are banned",
        (Code::Denied, _) => "they were banned or on a deny list",
        (Code::SoldOut, _) => "it was sold out",
        (Code::NotOpen, _) => "it was not open yet",
        (Code::Closed, _) => "it had closed",
        (Code::Paused, _) => "it was paused",
        (Code::NotEligible, _) => "their account does not meet the sale's conditions",
        (Code::LimitReached, _) => "they had reached the limit for one buyer",
        (Code::EntryRequired, _) => "they had not entered",
        (Code::NotYourTurn, _) => "it was not their turn",
        (Code::ChallengeRequired, _) => "the captcha or proof of work was missing or wrong",
        (Code::BadToken, _) => "their purchase token was old or not theirs",
        (Code::BadRequest, _) => "the request was malformed",
        (Code::RateLimited, Check::UserLimit) => "they clicked again too soon",
        (Code::RateLimited, _) => "too many requests came from their address",
        (Code::TryAgain, Check::Drop) => "the random drop turned that click away",
        (Code::TryAgain, _) => "too many people clicked at once",
        (Code::Unavailable, _) => "Dropgate was overloaded or a store did not answer",
        _ => return format!("the check `{}` answered `{}`", check.name(), code.name()),
    };
    cause.into()
}
