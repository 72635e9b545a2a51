//! The cores, memory and bandwidth that a crowd needs, worked out from what its rehearsal used.

use std::fmt;
use std::time::Duration;

use reqwest::Method;
use serde::Serialize;

use crate::cli::client::Operator;
use crate::loadgen::{Crowd, Traffic};

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);
const MIB: f64 = (1 << 20) as f64;

/// What the gateway's process used, by its own metrics.
#[derive(Clone, Copy)]
pub struct Usage {
    cpu_seconds: f64,
    first_bytes: f64,
    most_bytes: f64,
}

impl Usage {
    /// Runs `job`. The usage is unknown if the gateway gave no figures for its process, as outside Linux.
    pub async fn during<T>(gateway: &Operator, job: impl Future<Output = T>) -> (T, Option<Self>) {
        let first = sample(gateway).await;
        let mut most_bytes = 0_f64;
        let watch = async {
            loop {
                tokio::time::sleep(SAMPLE_EVERY).await;
                most_bytes = most_bytes.max(sample(gateway).await.unwrap_or_default().1);
            }
        };
        let result = tokio::select! {
            result = job => result,
            never = watch => never,
        };
        let usage = first.zip(sample(gateway).await).map(|((first_cpu, first_bytes), (last_cpu, last_bytes))| Self {
            // The metric counts whole seconds, so this is rounded up.
            cpu_seconds: (last_cpu - first_cpu).max(0.0) + 1.0,
            first_bytes,
            most_bytes: most_bytes.max(first_bytes).max(last_bytes),
        });
        (result, usage)
    }
}

/// The process's CPU seconds and resident bytes.
async fn sample(gateway: &Operator) -> Option<(f64, f64)> {
    let reply = gateway.send(gateway.request(Method::GET, &["metrics"]).timeout(SAMPLE_TIMEOUT)).await.ok()?;
    let text = reply.text().await.ok()?;
    let value = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    value("dropgate_process_cpu_seconds_total").zip(value("dropgate_process_resident_memory_bytes"))
}

#[derive(Serialize)]
pub struct Needs {
    /// The most browsers that were connected at once.
    connections: u64,
    cores: Option<f64>,
    memory_mib: Option<f64>,
    megabits_a_second: f64,
    kilobytes_a_buyer: f64,
}

impl Needs {
    pub fn new(crowd: &Crowd, traffic: &Traffic, usage: Option<Usage>) -> Self {
        let (buyers, connections) = (f64::from(crowd.people + crowd.bots), traffic.most_open());
        // Half of the crowd arrives in the first eighth of `within`. That is the peak to keep up with.
        let at_peak = |total: f64| total / 2.0 / (crowd.within.as_secs_f64() / 8.0).max(1.0);
        let rounded_up = |value: f64| (value * 10.0).ceil() / 10.0;
        let all_at_once = |usage: Usage| {
            usage.first_bytes + (usage.most_bytes - usage.first_bytes) * (buyers / connections.max(1) as f64).max(1.0)
        };
        let bytes = traffic.bytes_received() as f64;
        Self {
            connections,
            cores: usage.map(|usage| rounded_up(at_peak(usage.cpu_seconds))),
            memory_mib: usage.map(|usage| (all_at_once(usage) / MIB).ceil()),
            megabits_a_second: rounded_up(at_peak(bytes) * 8.0 / 1e6),
            kilobytes_a_buyer: rounded_up(bytes / buyers / 1e3),
        }
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, megabits_a_second, kilobytes_a_buyer, .. } = self;
        writeln!(out, "This crowd needs, without your own pages and with no margin:")?;
        match self.cores.zip(self.memory_mib) {
            Some((cores, mib)) => {
                writeln!(out, "  Cores      {cores} at the peak of arrivals")?;
                writeln!(out, "  Memory     {mib} MiB with everyone connected; {connections} were at once")?;
            }
            None => writeln!(out, "  Cores and memory are unknown: the gateway gave no metrics of its process")?,
        }
        write!(out, "  Bandwidth  {megabits_a_second} Mbit/s at that peak; {kilobytes_a_buyer} kB for each buyer")
    }
}
