//! The origins' addresses and their health. Names are resolved here, never on a request's path.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use futures_util::future::join_all;
use reqwest::Url;
use tokio::time::timeout;

use super::Gateway;
use crate::config::Config;
use crate::config::origin::Origin;
use crate::config::site::SECRET_HEADER;
use crate::tasks;
use crate::telemetry::metrics::METRICS;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECKS_PER_RESOLUTION: u32 = 10;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Backend {
    origin_id: u64,
    pub url: Url,
    pub address: SocketAddr,
    healthy: AtomicBool,
    prober: tokio::sync::OnceCell<reqwest::Client>,
}

#[derive(Default)]
pub struct Origins(ArcSwap<Vec<Arc<Backend>>>);

impl Origins {
    /// A healthy one at random. With none healthy any is tried, as the checks may be a second behind.
    pub fn pick(&self, origin: &Origin) -> Option<Arc<Backend>> {
        let all = self.0.load();
        let own = of_origin(&all, origin);
        let start = fastrand::usize(..own.len().max(1));
        let mut from_start = own.iter().cycle().skip(start).take(own.len());
        from_start.find(|backend| backend.healthy.load(Relaxed)).or(own.get(start)).cloned()
    }

    pub fn any_healthy(&self, origin: &Origin) -> bool {
        of_origin(&self.0.load(), origin).iter().any(|backend| backend.healthy.load(Relaxed))
    }

    /// False while a name has no address, and after a slow look-up has outlived a reload.
    fn covers(&self, config: &Config) -> bool {
        let backends = self.0.load();
        let mut known: Vec<_> = backends.iter().map(|backend| (backend.origin_id, &backend.url)).collect();
        known.dedup();
        known.into_iter().eq(urls(config))
    }

    /// A name that does not resolve keeps the addresses that it had.
    pub async fn resolve(&self, config: &Config) {
        let known = self.0.load_full();
        let resolve = async |(origin_id, url): (u64, &Url)| {
            let own = || known.iter().filter(|backend| (backend.origin_id, &backend.url) == (origin_id, url));
            let lookup = tokio::net::lookup_host((host(url), url.port_or_known_default().unwrap_or(80)));
            let found = timeout(RESOLVE_TIMEOUT, lookup).await.ok().and_then(Result::ok);
            let found = found.with_context(|| format!("cannot resolve {}", host(url)));
            let Some(addresses) = tasks::report("resolving the origins", found) else {
                return own().cloned().collect();
            };
            let new = |address| {
                Arc::new(Backend {
                    origin_id,
                    url: url.clone(),
                    address,
                    healthy: true.into(),
                    prober: Default::default(),
                })
            };
            addresses
                .map(|address| {
                    own().find(|backend| backend.address == address).cloned().unwrap_or_else(|| new(address))
                })
                .collect()
        };
        let resolved: Vec<Vec<_>> = join_all(urls(config).map(resolve).collect::<Vec<_>>()).await;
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
            let mut healthy: Vec<_> = (config.site.origins.iter())
                .map(|origin| of_origin(&backends, origin).iter().filter(|own| own.healthy.load(Relaxed)).count())
                .collect();
            if let Some(folder) = &config.site.folder {
                healthy.push(tokio::fs::metadata(&folder.path).await.is_ok().into());
            }
            // The gauge shows the origin with the fewest healthy addresses, so that one origin cannot hide another's
            // outage.
            METRICS.origins_healthy.set(healthy.into_iter().min().unwrap_or(0) as i64);
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}

/// In the order of the origins' ids.
fn urls(config: &Config) -> impl Iterator<Item = (u64, &Url)> {
    config.site.origins.iter().flat_map(|origin| origin.urls.iter().map(|url| (origin.id, url)))
}

fn of_origin<'a>(all: &'a [Arc<Backend>], origin: &Origin) -> &'a [Arc<Backend>] {
    let rest = &all[all.partition_point(|backend| backend.origin_id < origin.id)..];
    &rest[..rest.partition_point(|backend| backend.origin_id == origin.id)]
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
        let origin = config.site.origins.iter().find(|origin| origin.id == self.origin_id);
        let Some(Origin { health_path: Some(path), host, .. }) = origin.map(Arc::as_ref) else {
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
        for (name, value) in [("host", host), (SECRET_HEADER, &config.site.secret)] {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        let status = request.send().await?.status();
        anyhow::ensure!(!status.is_server_error(), "{path} has status {status}");
        Ok(())
    }
}
