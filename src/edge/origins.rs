//! The origins' addresses and their health. Names are resolved here, never on a request's path.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use arc_swap::ArcSwap;
use futures_util::future::join_all;
use reqwest::Url;
use tokio::time::timeout;

use super::Gateway;
use crate::config::Config;
use crate::config::site::SECRET_HEADER;
use crate::tasks;
use crate::telemetry::metrics::METRICS;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECKS_PER_RESOLUTION: u32 = 10;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Backend {
    pub url: Url,
    pub address: SocketAddr,
    healthy: AtomicBool,
    prober: tokio::sync::OnceCell<reqwest::Client>,
}

#[derive(Default)]
pub struct Origins(ArcSwap<Vec<Arc<Backend>>>);

impl Origins {
    /// A healthy one at random. With none healthy any is tried, as the checks may be a second behind.
    pub fn pick(&self) -> Option<Arc<Backend>> {
        let all = self.0.load();
        let start = fastrand::usize(..all.len().max(1));
        let mut from_start = all.iter().cycle().skip(start).take(all.len());
        from_start.find(|backend| backend.healthy.load(Relaxed)).or(all.get(start)).cloned()
    }

    pub fn any_healthy(&self) -> bool {
        self.0.load().iter().any(|backend| backend.healthy.load(Relaxed))
    }

    /// False while a name has no address, and after a slow look-up has outlived a reload.
    fn covers(&self, config: &Config) -> bool {
        let mut urls: Vec<Url> = self.0.load().iter().map(|backend| backend.url.clone()).collect();
        urls.dedup();
        urls == config.site.origins
    }

    /// A name that does not resolve keeps the addresses that it had.
    pub async fn resolve(&self, config: &Config) {
        let known = self.0.load_full();
        let resolve = async |url: &Url| {
            let own = || known.iter().filter(|backend| backend.url == *url);
            let lookup = tokio::net::lookup_host((host(url), url.port_or_known_default().unwrap_or(80)));
            let Ok(Ok(addresses)) = timeout(RESOLVE_TIMEOUT, lookup).await else {
                tracing::warn!("origin: cannot resolve {}", host(url));
                return own().cloned().collect();
            };
            let new = |address| {
                Arc::new(Backend { url: url.clone(), address, healthy: true.into(), prober: Default::default() })
            };
            addresses
                .map(|address| {
                    own().find(|backend| backend.address == address).cloned().unwrap_or_else(|| new(address))
                })
                .collect()
        };
        let resolved: Vec<Vec<_>> = join_all(config.site.origins.iter().map(resolve)).await;
        self.0.store(Arc::new(resolved.concat()));
    }

    pub async fn watch(gateway: &'static Gateway) {
        for round in (0..CHECKS_PER_RESOLUTION).cycle().skip(1) {
            let config = gateway.rules.load().config.clone();
            if round == 0 || !gateway.origins.covers(&config) {
                gateway.origins.resolve(&config).await;
            }
            let backends = gateway.origins.0.load_full();
            join_all(backends.iter().map(async |backend| backend.mark(backend.probe(&config).await))).await;
            let healthy = match &config.site.folder {
                Some(folder) => tokio::fs::metadata(&folder.path).await.is_ok().into(),
                None => backends.iter().filter(|backend| backend.healthy.load(Relaxed)).count(),
            };
            METRICS.origins_healthy.set(healthy as i64);
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

impl Backend {
    pub fn host(&self) -> &str {
        host(&self.url)
    }

    pub fn mark(&self, health: Result<()>) {
        match (self.healthy.swap(health.is_ok(), Relaxed), health) {
            (true, Err(error)) => tracing::warn!("origin {} at {} is down: {error:#}", self.url, self.address),
            (false, Ok(())) => tracing::info!("origin {} at {} is back", self.url, self.address),
            _ => {}
        }
    }

    async fn probe(&self, config: &Config) -> Result<()> {
        let connect_timeout = config.timeouts.origin_connect.0;
        let Some(path) = &config.site.health_path else {
            timeout(connect_timeout, tokio::net::TcpStream::connect(self.address)).await??;
            return Ok(());
        };
        let build = async || {
            let mut client = tasks::http_client(connect_timeout * 2).no_proxy().resolve(self.host(), self.address);
            if let Some(ca) = &config.site.ca {
                client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&tokio::fs::read(ca).await?)?);
            }
            anyhow::Ok(client.build()?)
        };
        let mut request =
            self.prober.get_or_try_init(build).await?.get(format!("{}{path}", self.url.origin().ascii_serialization()));
        for (name, value) in [("host", &config.site.host), (SECRET_HEADER, &config.site.secret)] {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        let status = request.send().await?.status();
        anyhow::ensure!(!status.is_server_error(), "{path} has status {status}");
        Ok(())
    }
}
