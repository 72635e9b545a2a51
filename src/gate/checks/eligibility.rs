//! Step 5, continued: what a sale demands of the caller's claims.

use super::login::Caller;
use crate::config::Sale;
use crate::domain::book;
use crate::domain::codes::{Check, Code};
use crate::domain::time::{Millis, Now};
use crate::gate::auth::claims::Claim;
use crate::gate::reply::Refusal;

pub const NOT_ELIGIBLE: Refusal = Refusal::new(Code::NotEligible, Check::Eligibility);
/// As milliseconds this is in 1973, and as seconds in the year 5138, so the two cannot be confused.
const LEAST_MILLIS: f64 = 1e11;

pub fn check(sale: &Sale, caller: &Caller<'_>, now: Now) -> Result<(), Refusal> {
    let rules = &sale.eligibility;
    if sale.entry.invited.as_ref().is_some_and(|invited| !invited.contains(&caller.user)) {
        return Err(NOT_ELIGIBLE);
    }
    let names_no_claim = rules.verified.0.is_empty() && rules.not.0.is_empty() && sale.one_per.is_empty();
    if rules.account_age.is_none() && rules.score.is_none() && names_no_claim {
        return Ok(());
    }
    let eligible = |json: &[u8]| {
        let claim = |name: &String| Claim::find(json, name);
        rules.account_age.iter().all(|age| time(claim(&age.claim)).is_some_and(|at| at <= now.wall - age.min.millis()))
            && rules.score.iter().all(|score| claim(&score.claim).number().is_some_and(|value| value >= score.min))
            && rules.verified.0.iter().all(|name| claim(name).is_true())
            && rules.not.0.iter().all(|name| claim(name).is_false())
            && sale.one_per.iter().all(|name| claim(name).text().is_some_and(|text| !text.trim().is_empty()))
    };
    caller.login.with_claims(|json| eligible(json).then_some(())).ok_or(NOT_ELIGIBLE)
}

/// The digests of the caller's `one_per` claims, so that no phone number is stored.
pub fn digests(sale: &Sale, caller: &Caller<'_>) -> Result<String, Refusal> {
    let digest = |name: &String| {
        caller.login.with_claims(|json| Some(book::digest(&sale.id, name, Claim::find(json, name).text()?.trim())))
    };
    sale.one_per.iter().map(digest).collect::<Option<Vec<_>>>().map(|digests| digests.join(",")).ok_or(NOT_ELIGIBLE)
}

fn time(claim: Claim<'_>) -> Option<Millis> {
    let written = || Some(claim.text()?.parse::<jiff::Timestamp>().ok()?.as_millisecond());
    claim.number().map(|count| (if count < LEAST_MILLIS { count * 1000.0 } else { count }) as Millis).or_else(written)
}
