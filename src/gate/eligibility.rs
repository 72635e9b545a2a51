//! Step 5, continued: what a sale demands of the caller's claims.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::login::Caller;
use super::reply::Refusal;
use crate::clock::{Millis, Now};
use crate::codes::{Check, Code};
use crate::config::Sale;

pub const NOT_ELIGIBLE: Refusal = Refusal::new(Code::NotEligible, Check::Eligibility);

/// Returns the digests of the caller's `one_per` claims, so that no phone number is stored.
pub fn check(sale: &Sale, caller: &Caller<'_>, now: Now) -> Result<String, Refusal> {
    let rules = &sale.eligibility;
    if sale.entry.invited.as_ref().is_some_and(|invited| !invited.contains(&caller.user)) {
        return Err(NOT_ELIGIBLE);
    }
    if rules.account_age.is_none() && rules.score.is_none() && rules.verified.0.is_empty() && sale.one_per.is_empty() {
        return Ok(String::new());
    }
    let claims: Map<String, Value> =
        caller.jwt.with_claims(|json| serde_json::from_slice(json).ok()).ok_or(NOT_ELIGIBLE)?;
    let claim = |name: &String| claims.get(name).unwrap_or(&Value::Null);
    let eligible = rules.account_age.iter().all(|age| time(claim(&age.claim)).is_some_and(|at| at <= now.wall - age.min.millis()))
        && rules.score.iter().all(|score| claim(&score.claim).as_f64().is_some_and(|value| value >= score.min))
        // Some providers send the flag as text.
        && rules.verified.0.iter().all(|name| *claim(name) == true || *claim(name) == "true");
    let digest = |name: &String| {
        let value = match claim(name) {
            Value::String(text) if !text.trim().is_empty() => text.trim().to_owned(),
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        Some(hex::encode(&Sha256::digest(format!("{}\n{name}\n{value}", sale.id))[..16]))
    };
    let digests: Option<Vec<String>> = sale.one_per.iter().map(digest).collect();
    digests.filter(|_| eligible).map(|digests| digests.join(",")).ok_or(NOT_ELIGIBLE)
}

fn time(claim: &Value) -> Option<Millis> {
    let written = || Some(claim.as_str()?.parse::<jiff::Timestamp>().ok()?.as_millisecond());
    claim.as_f64().map(|seconds| (seconds * 1000.0) as Millis).or_else(written)
}
