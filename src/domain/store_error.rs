//! Why a store gave no answer. After any of these the call may or may not have taken effect.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum StoreError {
    /// Too many calls are waiting already.
    Overloaded,
    Timeout,
    /// The store is down, failing over or being rebuilt.
    Outage(String),
    /// Redis answers, but the shelf is catching up with the ledger, or its sale has finished.
    ShelfClosed,
    /// The disk is full, or fails.
    Unwritable(String),
    /// The stored data is damaged.
    Corrupt(String),
    /// Anything else, such as a missing right or a bug.
    Failed(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

impl StoreError {
    pub const CAUSES: [&str; 5] = ["overload", "timeout", "outage", "corruption", "other"];

    /// The typed cause of an error that has gathered context on its way up.
    pub fn of(error: &anyhow::Error) -> StoreError {
        error.downcast_ref().cloned().unwrap_or_else(|| StoreError::Failed(format!("{error:#}")))
    }

    /// A label for metrics: one of [`StoreError::CAUSES`].
    pub fn cause(&self) -> &'static str {
        match self {
            StoreError::Overloaded => "overload",
            StoreError::Timeout => "timeout",
            StoreError::Outage(_) | StoreError::ShelfClosed | StoreError::Unwritable(_) => "outage",
            StoreError::Corrupt(_) => "corruption",
            StoreError::Failed(_) => "other",
        }
    }
}

/// Whether the failure may pass, so that the call is worth repeating.
pub fn is_transient(error: &anyhow::Error) -> bool {
    use StoreError::{Outage, Overloaded, ShelfClosed, Timeout, Unwritable};
    matches!(error.downcast_ref(), Some(Overloaded | Timeout | Outage(_) | ShelfClosed | Unwritable(_)))
}

impl fmt::Display for StoreError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StoreError::Overloaded => out.write_str("too many calls are waiting for the store"),
            StoreError::Timeout => out.write_str("no answer in time"),
            StoreError::ShelfClosed => out.write_str("Redis is catching up with the ledger"),
            StoreError::Outage(cause) | StoreError::Failed(cause) => out.write_str(cause),
            StoreError::Unwritable(cause) => write!(out, "the disk is full or failing ({cause})"),
            StoreError::Corrupt(finding) => {
                write!(out, "the database is corrupt ({finding}); put a backup in its place with `dropgate restore`")
            }
        }
    }
}

impl std::error::Error for StoreError {}
