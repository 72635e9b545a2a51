//! `/metrics`: the threads' counters and the current stock, read at each scrape, beside the standing metrics.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use super::Admin;
use super::error::ApiError;
use crate::domain::admission::Class;
use crate::domain::codes::{Check, Code};
use crate::edge::Gateway;
use crate::telemetry::counts::{BOUNDS_US, CacheResult, Counts, LoginFailure, Path, REQUESTS};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::misses::NotStored;

/// For each sale, so that a large catalogue adds no series.
const MOST_PRODUCTS: usize = 20;

pub async fn scrape(State(admin): State<Admin>) -> Result<impl IntoResponse, ApiError> {
    let mut page = Page(METRICS.registry.gather());
    page.requests();
    page.site(admin.gateway);
    page.latency();
    page.tasks();
    page.rules(&admin);
    page.gateway(admin.gateway);
    let text = prometheus::TextEncoder::new().encode_to_string(&page.0).map_err(anyhow::Error::from)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

fn total(counter: impl Fn(&Counts) -> &crate::telemetry::counts::Counter) -> f64 {
    REQUESTS.total(counter) as f64
}

struct Page(Vec<MetricFamily>);

impl Page {
    fn requests(&mut self) {
        for &code in Code::ALL {
            let count = total(|counts| &counts.codes[code as usize]);
            self.add("requests_total", "Requests by the reply's code.", &[("code", code.name())], count);
        }
        for &check in Check::ALL {
            let labels = [("check", check.name())];
            let refused = total(|counts| &counts.checks[check as usize]);
            self.add("refusals_total", "Refusals by the check that made them.", &labels, refused);
            let spared = total(|counts| &counts.shadow[check as usize]);
            self.add("shadow_refusals_total", "What checks in shadow would have refused.", &labels, spared);
        }
        for &reason in LoginFailure::ALL {
            let (labels, count) =
                ([("reason", reason.name())], total(|counts| &counts.login_failures[reason as usize]));
            self.add("login_failures_total", "Logins that got 401, by the reason.", &labels, count);
        }
        for class in 2..=5 {
            let (name, count) = (format!("{class}xx"), total(|counts| &counts.site_classes[class]));
            self.add("site_responses_total", "Replies for the site, by status.", &[("class", &name)], count);
        }
        for &result in CacheResult::ALL {
            let (labels, count) = ([("result", result.name())], total(|counts| &counts.cache[result as usize]));
            self.add("cache_requests_total", "Requests for the site, by what the cache did.", &labels, count);
        }
    }

    fn site(&mut self, gateway: &Gateway) {
        for &reason in NotStored::ALL {
            let (labels, count) = ([("reason", reason.name())], total(|counts| &counts.not_stored[reason as usize]));
            self.add("cache_not_stored_total", "Replies to a GET that were not stored, by the reason.", &labels, count);
        }
        let queue = gateway.service.room.with(|admission| admission.status());
        self.add("origin_limit", "The bound on requests at the origins.", &[], queue.limit as f64);
        self.add("origin_requests", "Requests at the origins.", &[], queue.at_origin as f64);
        self.add(
            "origin_saturated",
            "Whether more requests would only slow the origins.",
            &[],
            u8::from(queue.is_crowded).into(),
        );
        for &priority in Class::ALL {
            let (labels, waiting) = ([("priority", priority.name())], queue.queued[priority as usize]);
            self.add("origin_queue", "Requests that wait for the origins.", &labels, waiting as f64);
        }
        self.add("room_waiting", "Places in the waiting room, on the whole fleet.", &[], queue.in_line as f64);
        self.add("room_pages_total", "Waiting pages served.", &[], total(|counts| &counts.waiting_pages));
        self.add(
            "room_admitted_total",
            "Visitors let in during a crowd.",
            &[],
            total(|counts| &counts.visitors_let_in),
        );
    }

    fn tasks(&mut self) {
        for (doing, failure) in crate::tasks::failures() {
            let is_failing = u8::from(failure.is_some()).into();
            self.add("task_failing", "Whether a background task keeps failing.", &[("task", doing)], is_failing);
        }
    }

    fn latency(&mut self) {
        for &path in Path::ALL {
            let (mut histogram, mut buckets, mut count) = (Histogram::default(), Vec::new(), 0);
            for at in 0..=BOUNDS_US.len() {
                count += REQUESTS.total(|counts| &counts.latency[path as usize][at]);
                buckets.extend(BOUNDS_US.get(at).map(|bound| {
                    let mut bucket = Bucket::default();
                    bucket.set_upper_bound(*bound as f64 / 1e6);
                    bucket.set_cumulative_count(count);
                    bucket
                }));
            }
            histogram.set_bucket(buckets);
            histogram.set_sample_count(count);
            histogram.set_sample_sum(total(|counts| &counts.latency_ns[path as usize]) / 1e9);
            let help = "Time from a request's header to its reply.";
            self.series("request_duration_seconds", help, MetricType::HISTOGRAM, &[("path", path.name())])
                .set_histogram(histogram);
        }
    }

    fn rules(&mut self, Admin { gateway, fleet, .. }: &Admin) {
        // Workers read other secrets, so their hashes compare only with each other.
        let (config, group) =
            (&gateway.rules.load().config, if fleet.role == "worker" { "workers" } else { "gateways" });
        self.add("config_info", "Carries the hash of the rules.", &[("hash", &config.hash), ("group", group)], 1.0);
        let (revision, is_file_current) = fleet.rules();
        self.add("revision", "The revision of the rules that this process runs.", &[], revision.unwrap_or(0) as f64);
        self.add("file_is_current", "Whether its file has those rules.", &[], u8::from(is_file_current).into());
    }

    fn gateway(&mut self, gateway: &Gateway) {
        let rules = gateway.rules.load();
        self.add(
            "sessions",
            "Signed-in sessions that are remembered.",
            &[],
            gateway.service.gate.sessions.count() as f64,
        );
        let mut validities = gateway.certificates.validities(&rules.config);
        // Two certificates may have one name, and a series may appear only once.
        validities.sort_by(|a, b| (&a.name, a.expires).cmp(&(&b.name, b.expires)));
        validities.dedup_by(|a, b| a.name == b.name);
        for validity in validities {
            let (labels, starts, expires) = ([("name", validity.name.as_str())], validity.starts, validity.expires);
            self.add("certificate_expiry_timestamp_seconds", "When a certificate expires.", &labels, expires as f64);
            self.add("certificate_lifetime_seconds", "A certificate's whole life.", &labels, (expires - starts) as f64);
        }
        let reserved = gateway.connections.reserved_bytes() as f64;
        self.add("memory_reserved_bytes", "Memory that requests in progress have reserved.", &[], reserved);
        self.add("memory_budget_bytes", "The value of bounds.memory.", &[], rules.config.memory as f64);
        self.add("connections", "Open connections from buyers.", &[], gateway.connections.count() as f64);
        for (table, limiter) in [("user", &gateway.service.gate.users), ("ip", &gateway.service.gate.addresses)] {
            let labels = [("table", table)];
            self.add("limiter_keys", "Keys in a limiter's table.", &labels, limiter.keys() as f64);
            self.add("limiter_bytes", "Memory of a limiter's table.", &labels, limiter.bytes() as f64);
            self.add(
                "limiter_evictions_total",
                "Live keys forgotten because a table was full.",
                &labels,
                limiter.evictions() as f64,
            );
        }
        for live in rules.real_sales() {
            let (sale, view) = (("sale", live.sale.id.as_str()), &live.view);
            self.add("stock_units", "A sale's total stock.", &[sale], live.sale.catalogue.total_stock as f64);
            view.total()
                .iter()
                .for_each(|level| self.add("stock_left", "Units on sale now.", &[sale], level.left as f64));
            view.line()
                .iter()
                .for_each(|line| self.add("entries", "Entries to a sale.", &[sale], line.standing.entries as f64));
            for product in live.sale.catalogue.products().iter().take(MOST_PRODUCTS) {
                let labels = [sale, ("product", product.id.as_str())];
                view.level(product).iter().for_each(|level| {
                    self.add("product_stock_left", "Units of a product on sale now.", &labels, level.left as f64)
                });
            }
        }
    }

    /// A counter if the name says so, else a gauge.
    fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            self.series(name, help, MetricType::COUNTER, labels).set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            self.series(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
        }
    }

    fn series(&mut self, name: &str, help: &str, kind: MetricType, labels: &[(&str, &str)]) -> &mut Metric {
        let name = format!("dropgate_{name}");
        let at = self.0.iter().position(|family| family.name() == name).unwrap_or_else(|| {
            let mut family = MetricFamily::default();
            family.set_name(name);
            family.set_help(help.into());
            family.set_field_type(kind);
            self.0.push(family);
            self.0.len() - 1
        });
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        self.0[at].mut_metric().push_mut(metric)
    }
}
