//! Which secrets each role reads. A gateway faces the public, so it must not need the ledger's password.

use super::values::Secret;
use crate::domain::ids;

const WORKERS_ONLY: [&str; 2] = ["ledger", "events"];
const GATEWAYS_ONLY: [&str; 5] = ["listen", "auth", "site.secret", "captchas", "sales"];

/// Those in files and variables. One that is written in the configuration itself is always checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    All,
    OfGateway,
    OfWorker,
    None,
}

impl Secrets {
    /// `key` is a setting's full name.
    pub(super) fn include(self, key: &str) -> bool {
        match self {
            Secrets::All => true,
            Secrets::OfGateway => !super::is_under(&WORKERS_ONLY, key),
            Secrets::OfWorker => !super::is_under(&GATEWAYS_ONLY, key),
            Secrets::None => false,
        }
    }
}

/// Has the form of the secret that was not read, so that the settings around it can be checked. It opens nothing.
pub(super) fn stand_in(key: &str) -> Secret {
    Secret(match key {
        "ledger" => "postgres://unread.invalid/".into(),
        "redis" => "rediss://unread.invalid/".into(),
        "events.webhook.url" => "https://unread.invalid/".into(),
        _ => ids::unique(),
    })
}
