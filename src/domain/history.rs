//! What the history holds: revisions of the fleet's rules, and the actions of its operators.

use serde::{Deserialize, Serialize};

use super::time::Millis;

/// One numbered version of the shared rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    /// Equal for rules that mean the same, however their files were written.
    pub digest: String,
    pub at: Millis,
}

/// Who did something, and on which process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Author {
    /// The name of an admin token or of a signal, or `start`.
    pub who: String,
    pub process: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    /// A unique id, so that an action that is stored twice appears once.
    pub id: String,
    pub at: Millis,
    pub author: Author,
    /// The call, such as `POST /orders/{id}/pay`.
    pub call: String,
    /// The order, sale or user that the call names, if any.
    pub target: String,
    /// The call's query and body.
    pub detail: String,
    /// The HTTP status of the reply.
    pub status: u16,
    /// The shop's checkout makes such calls in bulk, so lists leave them out unless asked for one target.
    pub is_routine: bool,
}
