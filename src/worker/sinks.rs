//! The two ways out to the shop: a signed webhook and Kafka.

use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::config::Config;
use crate::config::services::Webhook;
use crate::{clock, tasks};

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Event {
    pub id: String,
    /// The order's user, or the sale's id.
    pub key: String,
    pub body: String,
}

pub enum Sink {
    Webhook(reqwest::Client, Webhook),
    #[cfg(feature = "kafka")]
    Kafka(super::kafka::Producer),
}

impl Sink {
    pub fn all(config: &Config) -> Result<Vec<Sink>> {
        let mut sinks = Vec::new();
        if let Some(webhook) = &config.webhook {
            sinks.push(Sink::Webhook(tasks::http_client(TIMEOUT).build()?, webhook.clone()));
        }
        #[cfg(feature = "kafka")]
        if let Some(kafka) = &config.kafka {
            sinks.push(Sink::Kafka(super::kafka::Producer::new(kafka)?));
        }
        Ok(sinks)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Sink::Webhook(..) => "webhook",
            #[cfg(feature = "kafka")]
            Sink::Kafka(..) => "kafka",
        }
    }

    /// How many orders' events may be under way at once.
    pub fn concurrency(&self) -> usize {
        match self {
            Sink::Webhook(..) => 32,
            #[cfg(feature = "kafka")]
            Sink::Kafka(..) => 2048,
        }
    }

    pub async fn deliver(&self, event: &Event) -> Result<()> {
        match self {
            Sink::Webhook(client, webhook) => post(client, webhook, event).await,
            #[cfg(feature = "kafka")]
            Sink::Kafka(producer) => producer.send(event).await,
        }
    }
}

/// Posts the event, signed as the Standard Webhooks specification says.
async fn post(client: &reqwest::Client, webhook: &Webhook, event: &Event) -> Result<()> {
    let timestamp = clock::wall() / 1000;
    let mac =
        Hmac::<Sha256>::new_from_slice(&webhook.key)?.chain_update(format!("{}.{timestamp}.{}", event.id, event.body));
    let signature = base64::prelude::BASE64_STANDARD.encode(mac.finalize().into_bytes());
    let request = (client.post(webhook.url.reveal()))
        .header("content-type", "application/json")
        .header("webhook-id", &event.id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", format!("v1,{signature}"));
    tasks::fetch(request.body(event.body.clone()), 1 << 20).await.map(drop)
}
