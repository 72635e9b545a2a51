//! Every call of the operator API, with the scopes that may make it. A new call gets a row here and an entry in
//! `conf/openapi.json`; a test holds the two together.

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{self, MethodRouter};

use super::{Admin, export, operations, status};
use crate::config::file::Scope::{self, Checkout, Operate, Read, Support};

pub fn table() -> Vec<Route> {
    vec![
        get("/status", &[Read], status::status),
        post("/orders/{id}/pay", &[Checkout], operations::pay),
        post("/orders/{id}/cancel", &[Checkout, Support], operations::cancel),
        post("/orders/{id}/refund", &[Support], operations::refund),
        post("/sales/{sale}/pause", &[Operate], operations::set_paused::<true>),
        post("/sales/{sale}/resume", &[Operate], operations::set_paused::<false>),
        get("/sales/{sale}/audit", &[Read], operations::audit),
        get("/sales/{sale}/orders", &[Read], export::orders).parameters(&["format"]),
        get("/sales/{sale}/report", &[Read], operations::report),
        post("/sales/{sale}/draw", &[Operate], operations::mix).fields(&["public_value"]),
        post("/sales/{sale}/practice/reset", &[Operate], operations::reset_practice),
        get("/users/{user}", &[Checkout, Support], operations::user),
        post("/reload", &[Operate], operations::reload).parameters(&["force"]),
        post("/upgrade", &[Operate], operations::upgrade),
        post("/cache/purge", &[Operate], operations::purge).parameters(&["prefix"]),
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
}

fn get<T: 'static>(path: &'static str, scopes: &'static [Scope], handler: impl Handler<T, Admin>) -> Route {
    Route::new(Method::GET, path, scopes, routing::get(handler))
}

fn post<T: 'static>(path: &'static str, scopes: &'static [Scope], handler: impl Handler<T, Admin>) -> Route {
    Route::new(Method::POST, path, scopes, routing::post(handler))
}

impl Route {
    fn new(method: Method, path: &'static str, scopes: &'static [Scope], handler: MethodRouter<Admin>) -> Route {
        Route { spec: Spec { method, path, scopes, parameters: &[], fields: &[] }, handler }
    }

    fn parameters(mut self, names: &'static [&'static str]) -> Route {
        self.spec.parameters = names;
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
