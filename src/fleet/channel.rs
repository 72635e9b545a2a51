//! The one way in which a process asks another.
//!
//! Each process has an inbox, a list in Redis, and the workers share one more for the questions that need the ledger.
//! A process waits on them with one blocking read. Unlike a subscription, that needs no rights beyond our keys.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

use super::PROCESSES;
use super::message::{Body, Message, Request};
use crate::clock;
use crate::config::Config;
use crate::config::values::Secret;
use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::{ASK, DELIVER};
use crate::domain::ids::{self, ProcessId};
use crate::domain::store_error::StoreError;
use crate::domain::time::Millis;

/// The most messages in one list, and the most open questions of one process.
pub(super) const MOST_WAITING: usize = 10_000;
/// An older request is ignored, as its sender has gone. This allows for clocks that differ.
pub(super) const MOST_AGE: Millis = 15_000;
/// A request that no worker has taken by then is withdrawn.
const PICK_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// A process that works on a request says so each second, so a silence this long means that it has died.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(100);
/// The longest that expiry waits for an unanswered request.
const LONGEST_IN_TRANSIT: Millis = 3000;

/// A request to another process. It is sent as JSON, and the two may be one release apart.
pub trait Question: Serialize + DeserializeOwned + Sync {
    const TOPIC: &str;
    type Reply: Serialize + DeserializeOwned;
}

type Handler = Arc<dyn Fn(&str, Millis) -> BoxFuture<'static, Result<String>> + Send + Sync>;

pub struct Channel {
    pub id: ProcessId,
    has_ledger: bool,
    link: Option<Link>,
    pub(super) secrets: ArcSwap<Vec<Secret>>,
    handlers: RwLock<HashMap<&'static str, Handler>>,
    /// Where the messages about each open question go.
    pub(super) open: Mutex<HashMap<String, mpsc::Sender<Message>>>,
    pub(super) takes_requests: AtomicBool,
    /// Shows whether work is under way: each request being answered holds a receiver, and so does a read in progress.
    pub(super) busy: watch::Sender<()>,
}

impl Channel {
    /// The channel's I/O runs on the current runtime, for the life of the process.
    pub fn open(config: &Config, has_ledger: bool) -> Arc<Channel> {
        let channel = Arc::new(Channel {
            id: ProcessId::generate(),
            has_ledger,
            link: config.redis.as_ref().map(Link::new),
            secrets: ArcSwap::from_pointee(config.secrets.clone()),
            handlers: RwLock::default(),
            open: Mutex::default(),
            takes_requests: false.into(),
            busy: watch::Sender::new(()),
        });
        config.redis.iter().for_each(|redis| channel.listen(redis));
        channel
    }

    pub fn set_secrets(&self, secrets: &[Secret]) {
        self.secrets.store(Arc::new(secrets.to_vec()));
    }

    /// Says how this process answers such a question. `handler` also gets the asker's `arrived_at`.
    pub fn on<Q: Question, Work>(&self, handler: impl Fn(Q, Millis) -> Work + Send + Sync + 'static)
    where
        Work: Future<Output = Result<Q::Reply>> + Send + 'static,
    {
        let in_json = move |text: &str, arrived_at| {
            let work = serde_json::from_str(text).map(|question| handler(question, arrived_at));
            let work = work.context("the request is from another release; finish the upgrade");
            async move { Ok(serde_json::to_string(&work?.await?)?) }.boxed()
        };
        self.handlers.write().insert(Q::TOPIC, Arc::new(in_json));
    }

    /// A process that has the ledger answers by itself. `arrived_at` is when the call behind the question came in.
    /// After a transient error the question may have taken effect.
    pub async fn ask_worker<Q: Question>(&self, question: &Q, arrived_at: Millis) -> Result<Q::Reply> {
        let text = serde_json::to_string(question)?;
        if self.has_ledger {
            return Ok(serde_json::from_str(&self.handle(Q::TOPIC, &text, arrived_at).await?)?);
        }
        let (link, mut open) = (self.link()?, OpenQuestion::new(self)?);
        let request = self.request(&open.id, Q::TOPIC, &text, Some(self.id), arrived_at).await?;
        let keys = [work_key(link), unanswered_key(link), link.keys.fleet(&format!("sent:{}", open.id))];
        let is_added: bool = link.run(&ASK, &keys, (&request, MOST_WAITING, MOST_AGE, &open.id, arrived_at)).await?;
        ensure!(is_added, StoreError::Overloaded);
        let mut reply = std::pin::pin!(open.reply::<Q>());
        if let Ok(reply) = timeout(PICK_UP_TIMEOUT, &mut reply).await {
            return reply;
        }
        let is_withdrawn: bool = link.query(redis::cmd("LREM").arg(&keys[0]).arg(1).arg(request)).await?;
        ensure!(!is_withdrawn, outage("no worker answers, so nothing was done; is one running, and is its ledger up?"));
        reply.await
    }

    /// Asks one process of the fleet.
    pub async fn ask<Q: Question>(&self, process: ProcessId, question: &Q) -> Result<Q::Reply> {
        let (mut open, text) = (OpenQuestion::new(self)?, serde_json::to_string(question)?);
        let request = self.request(&open.id, Q::TOPIC, &text, Some(self.id), clock::wall()).await?;
        self.deliver(process, &request, "").await?;
        open.reply::<Q>().await
    }

    /// Tells every process that has posted its state, this one too. One that misses the news must find out by itself.
    pub async fn tell_all<Q: Question<Reply = ()>>(&self, news: &Q) -> Result<()> {
        let (link, text) = (self.link()?, serde_json::to_string(news)?);
        let processes: Vec<String> = link.query(redis::cmd("HKEYS").arg(link.keys.board(PROCESSES))).await?;
        let tell = async |process| {
            let request = self.request(&ids::unique(), Q::TOPIC, &text, None, clock::wall()).await?;
            self.deliver(process, &request, "").await
        };
        join_all(processes.iter().filter_map(|id| ProcessId::new(id)).map(tell)).await.into_iter().collect()
    }

    async fn request(
        &self,
        id: &str,
        topic: &str,
        text: &str,
        reply_to: Option<ProcessId>,
        arrived_at: Millis,
    ) -> Result<String> {
        let (id, topic, body) = (id.into(), topic.into(), Body::write(self.link()?, text).await?);
        let mut request =
            Request { id, topic, reply_to, arrived_at, sent_at: clock::wall(), body, signatures: Vec::new() };
        request.signatures = self.secrets.load().iter().map(|secret| request.signature(secret, text)).collect();
        Ok(serde_json::to_string(&Message::Request(request))?)
    }

    /// `finishes` is the id of the request that this is the reply to, or empty.
    pub(super) async fn deliver(&self, to: ProcessId, message: &str, finishes: &str) -> Result<()> {
        let link = self.link()?;
        let keys = [inbox_key(link, to), unanswered_key(link)];
        let is_added: bool = link.run(&DELIVER, &keys, (message, MOST_WAITING, MOST_AGE, finishes)).await?;
        ensure!(is_added, StoreError::Overloaded);
        Ok(())
    }

    pub(super) async fn handle(&self, topic: &str, text: &str, arrived_at: Millis) -> Result<String> {
        let handler = self.handlers.read().get(topic).cloned();
        let handler = handler.ok_or_else(|| outage("the process that was asked is starting, or of another release"))?;
        handler(text, arrived_at).await
    }

    pub(super) fn link(&self) -> Result<&Link> {
        self.link.as_ref().context("this process has no Redis")
    }
}

impl Link {
    /// The arrival time of the oldest call that is still on its way from a gateway to the ledger.
    pub async fn oldest_in_transit(&self, now: Millis) -> Result<Option<Millis>> {
        let mut range = redis::cmd("ZRANGE");
        range.arg(unanswered_key(self)).arg((now - LONGEST_IN_TRANSIT, now, "BYSCORE", "LIMIT", 0, 1, "WITHSCORES"));
        let oldest: Vec<(String, f64)> = self.query(&range).await?;
        Ok(oldest.first().map(|(_, at)| *at as Millis))
    }
}

/// Gets the messages about one question, until it is dropped.
struct OpenQuestion<'a> {
    channel: &'a Channel,
    id: String,
    messages: mpsc::Receiver<Message>,
}

impl<'a> OpenQuestion<'a> {
    fn new(channel: &'a Channel) -> Result<OpenQuestion<'a>> {
        let room = REPLY_TIMEOUT.as_secs() as usize * 2;
        let (id, (sender, messages), mut open) = (ids::unique(), mpsc::channel(room), channel.open.lock());
        ensure!(open.len() < MOST_WAITING, StoreError::Overloaded);
        open.insert(id.clone(), sender);
        Ok(OpenQuestion { channel, id, messages })
    }

    async fn reply<Q: Question>(&mut self) -> Result<Q::Reply> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        loop {
            match timeout(SILENCE_TIMEOUT, self.messages.recv()).await {
                Ok(Some(Message::Reply(_, body))) => {
                    return Ok(serde_json::from_str(&body?.take(self.channel.link()?).await?)?);
                }
                Ok(Some(_)) if Instant::now() < deadline => {}
                _ => {
                    return Err(
                        outage("the process that took the request gave no reply; it may have taken effect").into()
                    );
                }
            }
        }
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.channel.open.lock().remove(&self.id);
    }
}

fn outage(cause: &str) -> StoreError {
    StoreError::Outage(cause.into())
}

pub(super) fn inbox_key(link: &Link, process: ProcessId) -> String {
    link.keys.fleet(&format!("inbox:{process}"))
}

pub(super) fn work_key(link: &Link) -> String {
    link.keys.fleet("inbox:workers")
}

fn unanswered_key(link: &Link) -> String {
    link.keys.fleet("unanswered")
}
