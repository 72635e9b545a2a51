//! A sale as this process runs it: its rules, and what is known of its stock. The gate reads it, and `deduct` keeps it
//! current.

use std::any::Any;
use std::sync::Arc;

use crate::config::Sale;
use crate::domain::view::View;
use crate::telemetry::tally::Tally;

pub struct LiveSale {
    pub sale: Arc<Sale>,
    pub view: Arc<View>,
    pub tally: Arc<Tally>,
    /// The tasks that keep the view current, for as long as this is held.
    pub followers: Arc<dyn Any + Send + Sync>,
}
