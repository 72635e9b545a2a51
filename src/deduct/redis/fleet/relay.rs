//! Lets a gateway, which has no ledger, ask a worker and wait for its reply.
//!
//! A request is signed with the fleet's `secret`, so access to Redis alone gives no operator's rights.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::config::values::Secret;
use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::ADD_FIELDS;
use crate::domain::ids::OrderId;
use crate::domain::store_error::StoreError;
use crate::domain::time::Millis;

const MOST_WAITING: usize = 256;
const POLL: Duration = Duration::from_millis(20);
/// A request that no worker has taken by then is withdrawn.
const PICK_UP_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(100);
/// A worker ignores an older request, whose sender has gone. This allows for clocks that differ.
const MOST_AGE: Millis = 15_000;
/// A worker renews its mark while it works, so the sender notices when it dies.
const RENEW_EVERY: Duration = Duration::from_secs(1);
const MARK_KEPT_MS: u64 = 5000;
/// Starts a reply that is the relay's own refusal.
const REFUSED: char = '!';

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// A change of the rules.
    Proposal,
    /// A call of the operator API.
    Call,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    id: String,
    pub topic: Topic,
    sent_at: Millis,
    /// One for each secret that the sender accepts, so a fleet works while its secret is being replaced.
    signatures: Vec<String>,
}

impl Request {
    fn sign(&self, secret: &Secret, body: &str) -> String {
        let mut signing = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref()));
        signing.update(format!("relay {} {:?} {}\n", self.id, self.topic, self.sent_at).as_bytes());
        signing.update(body.as_bytes());
        hex::encode(signing.sign())
    }

    fn is_signed_by(&self, secret: &Secret, body: &str) -> bool {
        let expected = self.sign(secret, body);
        let is_equal =
            |given: &String| aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), expected.as_bytes());
        self.signatures.iter().any(|given| is_equal(given).is_ok())
    }
}

fn outage(cause: &str) -> StoreError {
    StoreError::Outage(cause.into())
}

impl Link {
    /// `body` and the reply are JSON.
    pub async fn ask_worker(&self, topic: Topic, body: &str, secrets: &[Secret]) -> Result<String> {
        let id = OrderId::generate(clock::wall()).to_string();
        let (waiting, [body_key, mark_key, reply_key]) = ([self.keys.fleet("requests")], self.relay_keys(&id));
        self.write_blob(&body_key, body).await?;
        let mut request = Request { id: id.clone(), topic, sent_at: clock::wall(), signatures: Vec::new() };
        request.signatures = secrets.iter().map(|secret| request.sign(secret, body)).collect();
        let is_added: bool =
            self.run(&ADD_FIELDS, &waiting, (MOST_WAITING, &id, serde_json::to_string(&request)?)).await?;
        ensure!(is_added, StoreError::Overloaded);

        let (started, mut checked, mut had_mark) = (Instant::now(), Instant::now(), true);
        let reply = loop {
            tokio::time::sleep(POLL).await;
            if let Some(reply) = self.read_blob(&reply_key).await? {
                break Ok(reply);
            }
            if checked.elapsed() < PICK_UP_TIMEOUT {
                continue;
            }
            if self.query(redis::cmd("HDEL").arg(&waiting).arg(&id)).await? {
                break Err(outage("no worker answers, so nothing was done; is one running, and is its ledger up?"));
            }
            // A worker that has only just taken the request has not set its mark yet.
            let has_mark: bool = self.query(redis::cmd("EXISTS").arg(&mark_key)).await?;
            if !(has_mark || had_mark) || started.elapsed() > REPLY_TIMEOUT {
                break Err(outage("a worker took the request and gave no reply; it may have taken effect"));
            }
            (checked, had_mark) = (Instant::now(), has_mark);
        };
        // Both may hold user ids. If this fails, they expire.
        let _ = self.query::<()>(redis::cmd("DEL").arg(&[body_key, reply_key])).await;
        let reply = reply?;
        match reply.strip_prefix(REFUSED) {
            Some(why) => bail!("{why}"),
            None => Ok(reply),
        }
    }

    /// Takes up to `most` of the waiting requests, each of which goes to one worker only.
    pub async fn take_requests(&self, most: usize) -> Result<Vec<Request>> {
        let key = self.keys.fleet("requests");
        let waiting: Vec<(String, String)> = self.query(redis::cmd("HGETALL").arg(&key)).await?;
        let mut taken = Vec::new();
        for (id, text) in waiting.into_iter().take(most) {
            if self.query(redis::cmd("HDEL").arg(&key).arg(id)).await? {
                taken.extend(serde_json::from_str::<Request>(&text).ok());
            }
        }
        Ok(taken)
    }

    pub async fn answer<Reply: Future<Output = Result<String>>>(
        &self,
        request: &Request,
        secrets: &[Secret],
        work: impl FnOnce(String) -> Reply,
    ) -> Result<()> {
        let [body_key, mark_key, reply_key] = self.relay_keys(&request.id);
        // A request is added twice if Redis's reply to its sender was lost, and a second rollback would undo the first.
        let mut mark = redis::cmd("SET");
        mark.arg(&mark_key).arg(1).arg("PX").arg(MARK_KEPT_MS).arg("GET");
        if let Ok(Some(_)) = self.query::<Option<String>>(&mark).await {
            return Ok(());
        }
        let working = async {
            let body = self.read_blob(&body_key).await?.context("Redis lost the request")?;
            ensure!(
                secrets.iter().any(|secret| request.is_signed_by(secret, &body)),
                "the worker refuses this gateway's request, because their `secret` differs"
            );
            ensure!(
                clock::wall() - request.sent_at < MOST_AGE,
                "the worker finds the request too old; check the clocks"
            );
            work(body).await
        };
        let renewing = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                let _ = self.query::<()>(&mark).await;
            }
        };
        let reply = tokio::select! {
            reply = working => reply.unwrap_or_else(|error| format!("{REFUSED}{error:#}")),
            never = renewing => never,
        };
        self.write_blob(&reply_key, &reply).await
    }

    fn relay_keys(&self, id: &str) -> [String; 3] {
        ["request", "working", "reply"].map(|kind| self.keys.fleet(&format!("{kind}:{id}")))
    }
}
