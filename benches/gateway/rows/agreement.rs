//! Shows that each server really makes each check, so that none is fast for leaving one out.

use anyhow::{Context, Result};
use dropgate::loadgen::Logins;
use serde_json::json;

use super::front::Front;
use crate::Bench;
use crate::load::{Expect, Request};
use crate::shop::{self, LOGINS, NOW_S, Shop, User};
use crate::subjects::{Subject, ask};

const BURST: usize = 3;

pub fn row(bench: &mut Bench) -> Result<()> {
    let front = Front::sold_out(bench.options, &Shop { burst: BURST as u32, ..Shop::new(1, 10) })?;
    let cases = cases();
    for subject in front.subjects() {
        for (what, request, expect) in &cases {
            let reply = ask(&subject.http, request)?;
            expect.check(reply.status, &reply.body).with_context(|| format!("{}, {what}", subject.name))?;
        }
        front.subjects().try_for_each(|other| token_carries_over(subject, other))?;
    }
    bench.report.figure("Good and bad requests that all servers answer alike", cases.len() as f64, "");
    Ok(())
}

fn cases() -> Vec<(&'static str, Request, Expect)> {
    let (user, past, future) = (User::new, *NOW_S - 600, shop::closes_s());
    let claiming = |number, claims: serde_json::Value| user(number).buy().login(&LOGINS.sign(&claims.to_string()));
    let from = |number, address: &str| user(number).buy().with("x-forwarded-for", address);
    let (unauthenticated, bad_token) = (Expect::code(401, "unauthenticated"), Expect::code(403, "bad_token"));
    let forged = Logins::new(b"another key").sign(&user(3).claims());
    let mut cases = vec![
        ("a denied address", from(1, "192.0.2.7"), Expect::text(403, "", 0)),
        ("an unknown product", User { product: 1, ..user(2) }.buy(), Expect::code(404, "unknown_product")),
        ("a forged login", user(3).buy().login(&forged), unauthenticated.clone()),
        ("an expired login", claiming(4, json!({ "sub": "a", "exp": past })), unauthenticated.clone()),
        ("a login without expiry", claiming(5, json!({ "sub": "a" })), unauthenticated.clone()),
        ("an early login", claiming(6, json!({ "sub": "a", "exp": future, "nbf": future })), unauthenticated),
        ("a denied user", claiming(7, json!({ "sub": shop::DENIED_USER, "exp": future })), Expect::code(403, "denied")),
        ("another's token", user(8).buy().with("x-drop-token", user(9).purchase_token(future)), bad_token.clone()),
        ("an expired token", user(10).buy().with("x-drop-token", user(10).purchase_token(past)), bad_token),
    ];
    for nth in 0..=BURST {
        let expect = if nth < BURST { shop::sold_out() } else { Expect::code(429, "rate_limited") };
        cases.push(("one user from several addresses", from(11, &format!("10.9.9.{nth}")), expect.clone()));
        cases.push(("several users from one address", from(20 + nth, "10.8.8.8"), expect));
    }
    cases
}

fn token_carries_over(issuer: &Subject, other: &Subject) -> Result<()> {
    let user = User::new(1000 + usize::from(issuer.http.address.port()));
    let token = ask(&issuer.http, &user.token())?.json()["token"].as_str().context("no token was issued")?.to_owned();
    let reply = ask(&other.http, &user.buy().with("x-drop-token", token))?;
    shop::sold_out()
        .check(reply.status, &reply.body)
        .with_context(|| format!("{}'s token at {}", issuer.name, other.name))
}
