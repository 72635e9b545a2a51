//! The metrics that background work updates. Those of requests are in `counts`, and those that are
//! read at each scrape in `admin::scrape`.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{Gauge, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

use crate::domain::order::Status;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the metrics' names are valid"));

pub struct Metrics {
    pub registry: Registry,
    pub redis_errors: IntCounter,
    pub ledger_errors: IntCounter,
    /// One counter for each [`Status`].
    pub orders: Vec<IntCounter>,
    pub queue_depth: IntGauge,
    pub queue_age: Gauge,
    pub set_aside: IntCounter,
    pub store_failures: IntCounterVec,
    pub rebuilds: IntCounter,
    pub audit_ok: IntGaugeVec,
    pub events: IntCounterVec,
    pub events_backlog: IntGaugeVec,
    pub reloads_ok: IntCounter,
    pub reloads_failed: IntCounter,
    pub origins_healthy: IntGauge,
    pub connections_refused: IntCounter,
    pub connections_evicted: IntCounter,
    pub memory_pressure: IntGauge,
    /// Full handshakes, and resumed ones.
    pub handshakes: [IntCounter; 2],
    pub handshakes_refused: IntCounter,
    pub thread_lag: Gauge,
    pub session_calls: IntCounterVec,
    pub log_dropped: IntCounter,
}

impl Metrics {
    fn new() -> prometheus::Result<Metrics> {
        let registry = Registry::new_custom(Some("dropgate".into()), None)?;
        fn add<M: Collector + Clone + 'static>(
            registry: &Registry,
            metric: prometheus::Result<M>,
        ) -> prometheus::Result<M> {
            metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        }
        let counter = |name: &str, help: &str| add(&registry, IntCounter::new(name, help));
        let gauge = |name: &str, help: &str| add(&registry, IntGauge::new(name, help));
        let counters =
            |name: &str, help: &str, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges =
            |name: &str, help: &str, labels: &[&str]| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));

        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let errors = counters("store_errors_total", "Calls to a store that failed.", &["store"])?;
        let orders = counters("orders_total", "Order transitions that this process committed.", &["status"])?;
        let session_calls = counters("session_calls_total", "Calls to ask the shop about a session.", &["result"])?;
        ["ok", "failed"].iter().for_each(|result| session_calls.with_label_values(&[result]).reset());
        let handshakes = counters("handshakes_total", "TLS handshakes completed.", &["kind"])?;
        let reloads = counters("reloads_total", "Reloads of the configuration.", &["result"])?;
        Ok(Metrics {
            redis_errors: errors.with_label_values(&["redis"]),
            ledger_errors: errors.with_label_values(&["ledger"]),
            orders: Status::ALL.iter().map(|status| orders.with_label_values(&[status.name()])).collect(),
            queue_depth: gauge("queue_depth", "Orders that wait for the ledger.")?,
            queue_age: add(&registry, Gauge::new("queue_age_seconds", "Age of the oldest queued message."))?,
            store_failures: counters(
                "store_failures_total",
                "Buyers' calls that the store did not answer.",
                &["cause"],
            )?,
            set_aside: counter("queue_set_aside_total", "Queued messages that could not be read.")?,
            rebuilds: counter("rebuilds_total", "Redis keys rebuilt from the ledger.")?,
            audit_ok: gauges("audit_ok", "Whether the last audit found the counts in agreement.", &["sale"])?,
            events: counters("events_total", "Attempts to deliver an order event.", &["sink", "result"])?,
            events_backlog: gauges("events_backlog", "Log entries that a sink has still to take.", &["sink"])?,
            reloads_ok: reloads.with_label_values(&["ok"]),
            reloads_failed: reloads.with_label_values(&["failed"]),
            origins_healthy: gauge("origins_healthy", "Origin addresses that pass their health check.")?,
            connections_refused: counter("connections_refused_total", "Connections refused at a bound.")?,
            connections_evicted: counter("connections_evicted_total", "Connections closed to free memory.")?,
            memory_pressure: gauge(
                "memory_pressure",
                "How far the process gives way to stay within its memory, from 0 to 3.",
            )?,
            handshakes: ["full", "resumed"].map(|kind| handshakes.with_label_values(&[kind])),
            handshakes_refused: counter("handshakes_refused_total", "TLS handshakes refused because too many waited.")?,
            thread_lag: add(
                &registry,
                Gauge::new("thread_lag_seconds", "How long work waits for the busiest thread."),
            )?,
            session_calls,
            log_dropped: counter("log_dropped_total", "Log lines dropped to keep requests moving.")?,
            registry,
        })
    }
}
