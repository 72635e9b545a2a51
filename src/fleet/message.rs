//! What travels between processes. A request is signed with the fleet's `secret`, so access to Redis alone gives no
//! operator's rights.

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};

use crate::config::values::Secret;
use crate::deduct::redis::link::Link;
use crate::domain::ids::{self, ProcessId};
use crate::domain::store_error::{StoreError, is_transient};
use crate::domain::time::Millis;

/// A longer body is stored under a key of its own, in pieces.
const MOST_INLINE_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Request(Request),
    /// The request of this id is still being worked on.
    Progress(String),
    Reply(String, Result<Body, Failure>),
    /// Has no content, and is sent to end a blocking read.
    Wake,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub topic: String,
    /// `None` if nobody waits for a reply.
    pub reply_to: Option<ProcessId>,
    /// When the call that caused this request reached the asking process.
    pub arrived_at: Millis,
    pub sent_at: Millis,
    pub body: Body,
    /// One for each secret that the sender accepts, so a fleet works while its secret is being replaced.
    pub signatures: Vec<String>,
}

impl Request {
    pub fn signature(&self, secret: &Secret, body: &str) -> String {
        let Request { id, topic, reply_to, arrived_at, sent_at, .. } = self;
        let reply_to = reply_to.as_ref().map_or("", ProcessId::as_str);
        let mut signing = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref()));
        signing.update(format!("request {id} {topic} {reply_to} {arrived_at} {sent_at}\n").as_bytes());
        signing.update(body.as_bytes());
        hex::encode(signing.sign())
    }

    pub fn is_signed_by(&self, secret: &Secret, body: &str) -> bool {
        let expected = self.signature(secret, body);
        let is_equal =
            |given: &String| aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), expected.as_bytes());
        self.signatures.iter().any(|given| is_equal(given).is_ok())
    }
}

/// JSON text.
#[derive(Serialize, Deserialize)]
pub enum Body {
    Inline(String),
    /// The name under which the body is stored in Redis.
    Stored(String),
}

impl Body {
    pub async fn write(link: &Link, text: &str) -> Result<Body> {
        if text.len() <= MOST_INLINE_BYTES {
            return Ok(Body::Inline(text.into()));
        }
        let name = ids::unique();
        link.write_blob(&stored_key(link, &name), text).await?;
        Ok(Body::Stored(name))
    }

    /// Returns the body. One that is stored in Redis is deleted, as it may hold user ids.
    pub async fn take(&mut self, link: &Link) -> Result<String> {
        let key = match self {
            Body::Inline(text) => return Ok(std::mem::take(text)),
            Body::Stored(name) => stored_key(link, name),
        };
        let text = link.read_blob(&key).await?.context(StoreError::Outage("Redis lost the message".into()))?;
        // A failure is ignored, as the key expires anyway.
        let _ = link.query::<()>(redis::cmd("UNLINK").arg(key)).await;
        Ok(text)
    }
}

fn stored_key(link: &Link, name: &str) -> String {
    link.keys.fleet(&format!("body:{name}"))
}

/// An error that keeps, across processes, whether the call is worth repeating.
#[derive(Serialize, Deserialize)]
pub enum Failure {
    Unavailable(String),
    Refused(String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        (if is_transient(&error) { Failure::Unavailable } else { Failure::Refused })(format!("{error:#}"))
    }
}

impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> anyhow::Error {
        match failure {
            Failure::Unavailable(why) => StoreError::Outage(why).into(),
            Failure::Refused(why) => anyhow!(why),
        }
    }
}
