//! Finds out who is calling, and whether their token has the call's scope.

use axum::http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use crate::config::Admin;
use crate::config::file::Scope;
use crate::gate::request::facts::bearer;

/// A handler gets this as an `Extension`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub scopes: Vec<Scope>,
}

impl Caller {
    pub fn identify(settings: &Admin, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| bearer(value.as_bytes()));
        let token = given.and_then(|given| settings.find_token(given)).ok_or_else(|| {
            ApiError::new(StatusCode::UNAUTHORIZED, "unauthenticated", "send `Authorization: Bearer` and a token")
        })?;
        Ok(Caller { name: token.name.clone(), scopes: token.scopes.clone() })
    }

    pub fn require_one_of(&self, scopes: &[Scope]) -> Result<(), ApiError> {
        if scopes.iter().any(|scope| self.scopes.contains(scope)) {
            return Ok(());
        }
        let names: Vec<_> = scopes.iter().map(|scope| format!("`{scope:?}`").to_lowercase()).collect();
        let message = format!("this call needs the scope {}, which `{}` lacks", names.join(" or "), self.name);
        let mut refusal = ApiError::new(StatusCode::FORBIDDEN, "forbidden", message);
        // The dashboard offers what the token may do, also to one that may not read the status.
        refusal.body["caller"] = serde_json::json!(self);
        Err(refusal)
    }
}
