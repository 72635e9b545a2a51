//! Calls to the authority. The library's own client does not tell of a `Retry-After` on a refusal.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};

use crate::config::https::Acme;
use crate::domain::time::Millis;
use crate::{clock, tasks};

const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_REPLY_BYTES: usize = 1 << 20;
/// Let's Encrypt's longest limits are for a week.
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    not_before: Arc<AtomicI64>,
}

impl Client {
    pub async fn new(acme: &Acme) -> Result<Client> {
        let mut http = tasks::http_client(TIMEOUT).no_proxy().https_only(true);
        if let Some(ca) = &acme.ca {
            http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&tokio::fs::read(ca).await?)?);
        }
        Ok(Client { http: http.build()?, not_before: Arc::default() })
    }

    /// The time before which the authority has asked for no further request (RFC 8555, section 6.6).
    pub fn not_before(&self) -> Millis {
        self.not_before.load(Relaxed)
    }

    async fn call(self, request: http::Request<BodyWrapper<Bytes>>) -> Result<BytesResponse> {
        let (head, body) = request.into_parts();
        let request = self.http.request(head.method, head.uri.to_string()).headers(head.headers);
        let reply = request.body(body.collect().await?.to_bytes()).send().await?;
        let mut parts = http::Response::new(()).into_parts().0;
        (parts.status, parts.headers) = (reply.status(), reply.headers().clone());
        let body = Bytes::from(tasks::read_body(reply, MOST_REPLY_BYTES).await?);
        if let StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE = parts.status
            && let Some(wait) = parts.headers.get(header::RETRY_AFTER).and_then(|value| wait(value.to_str().ok()?))
        {
            self.not_before.fetch_max(clock::wall() + wait.min(LONGEST_WAIT).as_millis() as Millis, Relaxed);
            anyhow::bail!(
                "the authority answered {}: {:?}",
                parts.status,
                String::from_utf8_lossy(&body[..body.len().min(500)])
            );
        }
        Ok(BytesResponse { parts, body: Box::new(body) })
    }
}

fn wait(retry_after: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.parse().ok().map(Duration::from_secs).or_else(until_date)
}

impl HttpClient for Client {
    fn request(&self, request: http::Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let call = self.clone().call(request);
        Box::pin(async { call.await.map_err(|error| Error::Other(error.into())) })
    }
}
