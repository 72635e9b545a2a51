//! Finds a user's last refusal, whichever gateway gave it.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Fleet;
use super::board::Posting;
use crate::clock;
use crate::domain::ids::ProcessId;
use crate::edge::Gateway;
use crate::fleet::Question;
use crate::gate::last_refusals::LastRefusal;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Holds the hash of the user's id.
#[derive(Serialize, Deserialize)]
struct LastRefusalOf(u64);

impl Question for LastRefusalOf {
    const TOPIC: &str = "last refusal";
    type Reply = Option<LastRefusal>;
}

impl Fleet {
    pub(super) fn tell_of_refusals(&self, gateway: &'static Gateway) {
        let refusals = &gateway.service.gate.last_refusals;
        self.channel.on(move |LastRefusalOf(user), _| async move { Ok(refusals.of(user, clock::wall())) });
    }

    /// Also returns whether every process has answered.
    pub async fn last_refusal(&self, gateway: &Gateway, user: u64) -> (Option<LastRefusal>, bool) {
        let (own, overview) =
            (gateway.service.gate.last_refusals.of(user, clock::wall()), self.exchange(gateway).await);
        let ask = async |other: &Posting| {
            timeout(TIMEOUT, self.channel.ask(ProcessId::new(&other.process.id)?, &LastRefusalOf(user)))
                .await
                .ok()?
                .ok()
        };
        let answers = join_all(overview.others().map(ask)).await;
        let is_complete = answers.iter().all(Option::is_some) && overview.has_heard_all();
        (answers.into_iter().flatten().flatten().chain(own).max_by_key(|refusal| refusal.at), is_complete)
    }
}
