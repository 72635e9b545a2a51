//! Configurations as JSON, which is also YAML.

use serde_json::{Value, json};

use super::Redis;

pub const ADMIN_TOKEN: &str = "admin-token-for-the-tests";
pub const JWT_SECRET: &str = "jwt-secret-for-the-tests-0123456789abcdef";
pub const TOKEN_SECRET: &str = "token-secret-for-the-tests-0123456789abcdef";
pub const WEBHOOK_SECRET: &str = "whsec_c2VjcmV0LWZvci10aGUtd2ViaG9vay10ZXN0cw==";
pub const SALE: &str = "launch";
pub const PRODUCT: &str = "phone";

/// An open sale `launch` of one product, `phone`.
pub fn sale(stock: u64) -> Value {
    json!({"id": SALE, "products": [{"id": PRODUCT, "stock": stock}]})
}

/// Ten phones, no limits and no Redis, with `patch` merged in. `Node` adds the addresses.
pub fn config(patch: Value) -> Value {
    let base = json!({
        "threads": 1,
        "admin": {"token": ADMIN_TOKEN},
        "secret": TOKEN_SECRET,
        "token_ttl": "10m",
        "auth": {"secret": JWT_SECRET},
        "limits": {"ip": "off", "user": "off", "global": "off"},
        "sales": [sale(10)],
    });
    merged(base, patch)
}

/// A JSON merge patch (RFC 7396): objects merge, `null` removes a key, anything else replaces.
pub fn merged(base: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    let mut base = if let Value::Object(base) = base { base } else { serde_json::Map::new() };
    for (key, value) in patch {
        let old = base.remove(&key).unwrap_or_default();
        if !value.is_null() {
            base.insert(key, merged(old, value));
        }
    }
    Value::Object(base)
}

/// The time `seconds` from now, for `opens` and `closes`.
pub fn time_in(seconds: f64) -> String {
    format!("{:.3}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs_f64(seconds))
}

/// Where stock is deducted: straight in the ledger, or in a Redis of the test's own.
pub struct Store {
    pub redis: Option<Redis>,
}

impl Store {
    pub fn ledger() -> Self {
        Self { redis: None }
    }

    pub fn redis() -> Self {
        Self { redis: Some(Redis::start()) }
    }

    /// `config(patch)` on this store.
    pub fn config(&self, patch: Value) -> Value {
        merged(config(json!({"redis": self.redis.as_ref().map(Redis::url)})), patch)
    }
}
