//! Every call of the operator API, with the scopes that may make it. A new call gets a row here and an entry in
//! `conf/openapi.json`; a test holds the two together. Every call but a GET is recorded in the history,
//! unless its row says otherwise.

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{self, MethodRouter};

use super::Admin;
use super::calls::{bans, checkouts, export, orders, process, rules, sales, status, users};
use crate::config::file::Scope::{self, Checkout, Operate, Read, Support};
use crate::gate::Rules;

pub fn table() -> Vec<Route> {
    vec![
        get("/status", &[Read], status::status),
        get("/history", &[Read], rules::history).parameters(&["target", "before", "limit"]).on_ledger(),
        get("/queue", &[Checkout, Support], orders::queued).parameters(&["user", "order"]),
        get("/orders/{id}", &[Checkout, Support], orders::order).on_ledger(),
        post("/orders/{id}/pay", &[Checkout], orders::pay).parameters(&["reference"]).on_ledger(),
        post("/orders/{id}/extend", &[Checkout, Support], orders::extend).parameters(&["by", "reference"]).on_ledger(),
        post("/orders/{id}/cancel", &[Checkout, Support], orders::cancel).on_ledger(),
        post("/orders/{id}/refund", &[Support], orders::refund).parameters(&["quantity", "reference"]).on_ledger(),
        // The ledger keeps each checkout itself. The history would keep its `key` as it was sent.
        post("/checkouts", &[Checkout], checkouts::check_out)
            .fields(&["reference", "user", "buyer", "key", "lines", "dry_run"])
            .on_ledger_if(checkouts::has_sale_lines)
            .unrecorded(),
        post("/checkouts/{reference}/refund", &[Checkout], checkouts::refund)
            .fields(&["reference", "lines"])
            .on_ledger(),
        // A sale can be paused through Redis alone, but a product only in the ledger.
        post("/sales/{sale}/pause", &[Operate], sales::set_paused::<true>).parameters(&["product"]).on_ledger_if_any(),
        post("/sales/{sale}/resume", &[Operate], sales::set_paused::<false>)
            .parameters(&["product"])
            .on_ledger_if_any(),
        get("/sales/{sale}/audit", &[Read], sales::audit).on_ledger(),
        // An export has no bound on its size, so it is fetched in parts and not relayed whole.
        get("/sales/{sale}/orders", &[Read], export::orders).parameters(&["format"]),
        get("/sales/{sale}/entries", &[Read], export::entries).parameters(&["format"]),
        get("/sales/{sale}/report", &[Read], sales::report).on_ledger(),
        post("/sales/{sale}/draw", &[Operate], sales::mix).fields(&["public_value"]).on_ledger(),
        post("/sales/{sale}/practice/reset", &[Operate], sales::reset_practice).on_ledger(),
        get("/users/{user}", &[Checkout, Support], users::user).on_ledger(),
        delete("/users/{user}", &[Support], users::erase).on_ledger(),
        post("/users/{user}/ban", &[Support], bans::set_banned::<true>).on_ledger(),
        post("/users/{user}/unban", &[Support], bans::set_banned::<false>).on_ledger(),
        post("/reload", &[Operate], rules::reload).parameters(&["force", "dry_run"]),
        post("/apply", &[Operate], rules::apply).parameters(&["force", "dry_run"]).taking_rules(),
        post("/rollback", &[Operate], rules::rollback).parameters(&["to", "force", "dry_run"]),
        post("/upgrade", &[Operate], process::upgrade),
        post("/processes/{name}/dismiss", &[Operate], process::dismiss),
        post("/cache/purge", &[Operate], process::purge).parameters(&["prefix"]),
    ]
}

pub struct Route {
    pub spec: Spec,
    pub handler: MethodRouter<Admin>,
}

#[derive(Clone)]
pub struct Spec {
    pub method: Method,
    pub path: &'static str,
    /// A token needs any one of these.
    pub scopes: &'static [Scope],
    /// The query parameters and the fields of a JSON body that the call takes. Any other is refused.
    pub parameters: &'static [&'static str],
    pub fields: &'static [&'static str],
    pub needs_ledger: NeedsLedger,
    pub is_recorded: bool,
    /// Its body is a revision's. That may be large, and the history has it as a revision and not with the call.
    pub takes_rules: bool,
}

#[derive(Clone, Copy)]
pub enum NeedsLedger {
    Never,
    WithParameters,
    /// Decided by the call's body.
    If(fn(&Rules, &[u8]) -> bool),
    Always,
}

fn get<T: 'static>(path: &'static str, scopes: &'static [Scope], handler: impl Handler<T, Admin>) -> Route {
    Route::new(Method::GET, path, scopes, routing::get(handler))
}

fn post<T: 'static>(path: &'static str, scopes: &'static [Scope], handler: impl Handler<T, Admin>) -> Route {
    Route::new(Method::POST, path, scopes, routing::post(handler))
}

/// The history does not name what such a call removes.
fn delete<T: 'static>(path: &'static str, scopes: &'static [Scope], handler: impl Handler<T, Admin>) -> Route {
    Route::new(Method::DELETE, path, scopes, routing::delete(handler))
}

impl Route {
    fn new(method: Method, path: &'static str, scopes: &'static [Scope], handler: MethodRouter<Admin>) -> Route {
        let is_recorded = method != Method::GET;
        Route {
            spec: Spec {
                method,
                path,
                scopes,
                parameters: &[],
                fields: &[],
                is_recorded,
                takes_rules: false,
                needs_ledger: NeedsLedger::Never,
            },
            handler,
        }
    }

    fn parameters(mut self, names: &'static [&'static str]) -> Route {
        self.spec.parameters = names;
        self
    }

    /// A gateway relays the call to a worker.
    fn on_ledger(mut self) -> Route {
        self.spec.needs_ledger = NeedsLedger::Always;
        self
    }

    /// The same, if the call has any parameter.
    fn on_ledger_if_any(mut self) -> Route {
        self.spec.needs_ledger = NeedsLedger::WithParameters;
        self
    }

    /// The same, if `is_needed` says so of the call's body.
    fn on_ledger_if(mut self, is_needed: fn(&Rules, &[u8]) -> bool) -> Route {
        self.spec.needs_ledger = NeedsLedger::If(is_needed);
        self
    }

    fn taking_rules(mut self) -> Route {
        self.spec.takes_rules = true;
        self.fields(&["format", "settings", "files"])
    }

    fn unrecorded(mut self) -> Route {
        self.spec.is_recorded = false;
        self
    }

    fn fields(mut self, names: &'static [&'static str]) -> Route {
        self.spec.fields = names;
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The suite walks the description with every scope, so this puts each route under that test.
    #[test]
    fn every_route_has_a_scope_and_is_described_with_it() {
        let description: Value = serde_json::from_str(super::super::OPENAPI).unwrap();
        for Route { spec: Spec { method, path, scopes, .. }, .. } in table() {
            assert!(!scopes.is_empty(), "{method} {path} has no scope");
            let security: Vec<_> = scopes.iter().map(|scope| json!({"adminToken": [scope]})).collect();
            let described = &description["paths"][path][method.as_str().to_lowercase()];
            assert_eq!(described["security"], json!(security), "{method} {path} in conf/openapi.json");
        }
    }
}
