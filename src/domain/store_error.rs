//! Why a store gave no answer. After any of these the call may or may not have taken effect.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum StoreError {
    /// Too many calls are waiting already.
    Overloaded,
    Timeout,
    /// The store is down, failing over or being rebuilt.
    Outage(String),
    /// The stored data is damaged.
    Corrupt(String),
    /// Anything else, such as a missing right or a bug.
    Failed(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

impl StoreError {
    pub const CAUSES: [&str; 5] = ["overload", "timeout", "outage", "corruption", "other"];

    /// A shelf is closed until it has caught up with the ledger.
    pub fn shelf_closed() -> StoreError {
        StoreError::Outage("Redis is catching up with the ledger".into())
    }

    /// The typed cause of an error that has gathered context on its way up.
    pub fn of(error: &anyhow::Error) -> StoreError {
        error.downcast_ref().cloned().unwrap_or_else(|| StoreError::Failed(format!("{error:#}")))
    }

    /// A label for metrics: one of [`StoreError::CAUSES`].
    pub fn cause(&self) -> &'static str {
        match self {
            StoreError::Overloaded => "overload",
            StoreError::Timeout => "timeout",
            StoreError::Outage(_) => "outage",
            StoreError::Corrupt(_) => "corruption",
            StoreError::Failed(_) => "other",
        }
    }
}

/// Whether the failure passes without an operator's help.
pub fn is_transient(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(StoreError::Overloaded | StoreError::Timeout | StoreError::Outage(_)))
}

impl fmt::Display for StoreError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StoreError::Overloaded => out.write_str("too many calls are waiting for the store"),
            StoreError::Timeout => out.write_str("no answer in time"),
            StoreError::Outage(cause) | StoreError::Failed(cause) => out.write_str(cause),
            StoreError::Corrupt(finding) => {
                write!(out, "the database is corrupt ({finding}); put a backup in its place with `dropgate restore`")
            }
        }
    }
}

impl std::error::Error for StoreError {}
