//! The gate's checks, one by one and in their order.

mod drop;
mod keys;
mod limits;
mod lists;
mod login;
mod providers;
mod proxies;
mod requests;
mod session_kinds;
mod sessions;
mod steps;
mod token;

use crate::harness::*;

/// `config(patch)` behind a trusted proxy, so that `Buyer::address` counts.
fn proxied(patch: Value) -> Value {
    merged(config(json!({"trusted_proxies": ["127.0.0.1/32"]})), patch)
}

impl Buyer {
    fn address(&self, address: &str) -> Self {
        self.header("X-Forwarded-For", address)
    }

    fn login(&self, jwt: &str) -> Self {
        let mut buyer = self.clone();
        buyer.jwt = jwt.into();
        buyer
    }
}

impl Node {
    async fn refused_by(&self, check: &str) -> usize {
        self.metric("refusals_total", &[("check", check)]).await as usize
    }

    /// The status of a token request with this login.
    async fn status_with(&self, jwt: &str) -> u16 {
        self.buyer("").login(jwt).ask_token().await.status
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn retry_after(reply: &Reply) -> u64 {
    reply.header("Retry-After").unwrap().parse().unwrap()
}
