//! The receiving end of the [`Channel`]: the blocking read, and the answers to what it brings.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::channel::{Channel, MOST_AGE, MOST_WAITING, inbox_key, work_key};
use super::message::{Body, Failure, Message, Request};
use crate::clock;
use crate::config::services::Redis;
use crate::deduct::redis::link::Link;
use crate::domain::ids::ProcessId;
use crate::tasks::{AFTER_FAILURE, catch_panic, report, supervise};

const READING: &str = "waiting for the fleet's messages";
const ANSWERING: &str = "answering another process";
/// One read waits this long, so a dead connection is noticed soon after.
const BLOCK: Duration = Duration::from_secs(1);
const MOST_PER_READ: usize = 256;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

impl Channel {
    pub(super) fn listen(self: &Arc<Self>, settings: &Redis) {
        let (channel, link) = (self.clone(), Arc::new(Link::for_blocking_reads(settings, BLOCK)));
        tokio::spawn(supervise(READING, move || {
            let (channel, link) = (channel.clone(), link.clone());
            async move {
                loop {
                    if report(READING, channel.read(&link).await).is_none() {
                        tokio::time::sleep(AFTER_FAILURE).await;
                    }
                }
            }
        }));
    }

    /// A worker that cannot reach the ledger leaves the gateways' requests to those that can.
    pub async fn set_takes_requests(&self, takes: bool) {
        if self.takes_requests.swap(takes, SeqCst) != takes {
            // The message ends the blocking read. If it is lost, the change takes effect at the next read.
            let _ = self.send(self.id, &Message::Wake, "").await;
        }
    }

    /// Takes no more of the gateways' requests, and returns once those that it has are answered.
    pub async fn drain(&self) {
        self.set_takes_requests(false).await;
        self.busy.closed().await;
    }

    /// This must not be cancelled, as Redis may already have handed over messages.
    async fn read(self: &Arc<Self>, link: &Link) -> Result<()> {
        let has_room = self.busy.receiver_count() < MOST_WAITING;
        let taking = Some(self.busy.subscribe()).filter(|_| has_room && self.takes_requests.load(SeqCst));
        let lists: Vec<_> =
            [inbox_key(link, self.id)].into_iter().chain(taking.iter().map(|_| work_key(link))).collect();
        let mut pop = redis::cmd("BLMPOP");
        pop.arg(BLOCK.as_secs()).arg(lists.len()).arg(lists).arg(("LEFT", "COUNT", MOST_PER_READ));
        let popped: Option<(String, Vec<Vec<u8>>)> = link.query(&pop).await?;
        for message in popped.iter().flat_map(|(_, texts)| texts).filter_map(|text| serde_json::from_slice(text).ok()) {
            match message {
                Message::Request(request) => {
                    let (channel, busy) = (self.clone(), self.busy.subscribe());
                    tokio::spawn(catch_panic(ANSWERING, async move {
                        report(ANSWERING, channel.answer(request).await);
                        drop(busy);
                    }));
                }
                Message::Progress(ref id) | Message::Reply(ref id, _) => {
                    let asker = self.open.lock().get(id).cloned();
                    if let Some(asker) = asker {
                        let _ = asker.try_send(message);
                    }
                }
                Message::Wake => {}
            }
        }
        Ok(())
    }

    async fn answer(&self, request: Request) -> Result<()> {
        let (id, Some(asker)) = (request.id.clone(), request.reply_to) else {
            return self.work(request).await.map(drop);
        };
        let working = async { Body::write(self.link()?, &self.work(request).await?).await };
        let showing_progress = async {
            loop {
                tokio::time::sleep(PROGRESS_EVERY).await;
                let _ = self.send(asker, &Message::Progress(id.clone()), "").await;
            }
        };
        let reply = tokio::select! {
            reply = working => reply.map_err(Failure::from),
            never = showing_progress => never,
        };
        self.send(asker, &Message::Reply(id.clone(), reply), &id).await
    }

    async fn work(&self, mut request: Request) -> Result<String> {
        let (now, text) = (clock::wall(), request.body.take(self.link()?).await?);
        ensure!(
            self.secrets.load().iter().any(|secret| request.is_signed_by(secret, &text)),
            "one process refuses another's request, because their `secret` differs"
        );
        ensure!(now - request.sent_at < MOST_AGE, "a request from another process is too old; check the clocks");
        self.handle(&request.topic, &text, request.arrived_at.min(now)).await
    }

    async fn send(&self, to: ProcessId, message: &Message, finishes: &str) -> Result<()> {
        self.deliver(to, &serde_json::to_string(message)?, finishes).await
    }
}
