//! A Kafka producer that outlives its fatal errors.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use super::sinks::{Event, TIMEOUT};
use crate::config::services::Kafka;

pub struct Producer {
    settings: ClientConfig,
    topic: String,
    current: Mutex<Arc<FutureProducer>>,
}

impl Producer {
    pub fn new(kafka: &Kafka) -> Result<Producer> {
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", &kafka.brokers).set("enable.idempotence", "true");
        settings.set("message.timeout.ms", TIMEOUT.as_millis().to_string()).set("reconnect.backoff.max.ms", "2000");
        // The partitioner of Kafka's own clients, so that a user's events land where theirs would.
        settings.set("partitioner", "murmur2_random");
        kafka.options.iter().for_each(|(name, value)| _ = settings.set(name, value.reveal()));
        Ok(Producer { current: Mutex::new(create(&settings)?), settings, topic: kafka.topic.clone() })
    }

    pub async fn send(&self, event: &Event) -> Result<()> {
        let producer = self.current.lock().clone();
        let record = FutureRecord::to(&self.topic).key(event.key.as_str()).payload(&event.body);
        let Err((error, _)) = producer.send(record, TIMEOUT).await else { return Ok(()) };
        // After a fatal error a producer refuses every message. The first sender to see that replaces it.
        if let Some((_, cause)) = producer.client().fatal_error() {
            let mut current = self.current.lock();
            if Arc::ptr_eq(&current, &producer) {
                tracing::warn!("the Kafka producer had a fatal error, and is replaced: {cause}");
                *current = create(&self.settings)?;
            }
        }
        Err(error.into())
    }
}

fn create(settings: &ClientConfig) -> Result<Arc<FutureProducer>> {
    settings.create().map(Arc::new).map_err(|error| match error {
        // Only the option's name is given. The library's message would quote the value, which may be a secret.
        KafkaError::ClientConfig(_, _, name, _) => {
            anyhow!("events.kafka.options.{name}: not a setting or value that librdkafka takes")
        }
        other => anyhow!("events.kafka: {other}"),
    })
}
