//! Tells the ledger whether buyers are being served, so that holds can stop while they are not.

use anyhow::Result;
use tokio::time::timeout;

use super::board::TIMEOUT;
use super::{Fleet, POST_EVERY};
use crate::clock;
use crate::deduct::Store;
use crate::domain::store_error::StoreError;
use crate::domain::time::{self, Millis};

const BOARD: &str = "serving";
/// Gateways that stay down for longer are not coming back, and the sale must still end.
const LONGEST_WITHOUT_GATEWAYS: Millis = 3_600_000;
const SERVING: &str = "serving";
/// Holds do not wait for a gateway that an operator has stopped.
const STOPPED: &str = "stopped";

impl Fleet {
    /// All gateways post under one name, so the board has the word of whichever spoke last.
    pub(super) async fn report_serving(&self, store: &Store) -> Result<()> {
        if !store.has_redis() {
            return Ok(());
        }
        let (name, message) = match self.role {
            "worker" => ("workers", ""),
            _ => ("gateways", if self.state.lock().is_stopping { STOPPED } else { SERVING }),
        };
        let heard = timeout(TIMEOUT, store.post_for(LONGEST_WITHOUT_GATEWAYS, BOARD, name, message)).await;
        let heard = heard.unwrap_or_else(|_| Err(StoreError::Timeout.into()));
        let (Some(ledger), now) = (store.ledger(), clock::wall()) else { return heard.map(drop) };
        if let Ok(others) = &heard {
            let gateways = others.iter().find(|(_, message)| message == SERVING);
            ledger.note_buyers_reached(gateways.map_or(now, |(at, _)| now.min(at + time::millis(POST_EVERY))));
        }
        let notice = "holds and turns are stopped, as it hears no gateway through Redis";
        self.set_notice("holds", ledger.is_cut_off(now).then(|| notice.into()));
        heard.map(drop)
    }
}
