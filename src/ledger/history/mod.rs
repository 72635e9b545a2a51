//! Who changed the rules or acted on a sale, and when.

mod actions;
mod revisions;

pub use self::revisions::{KEPT_BODIES, NewRevision, RevisionRow};
