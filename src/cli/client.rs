//! Calls the operator API of the running process.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;

use crate::config::admin::{Access, TOKEN_VARIABLE};
use crate::loadgen::tls;

/// For each wait on the process, which may be loading a large catalogue or starting its successor.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Operator {
    http: reqwest::Client,
    access: Access,
}

/// Where to reach a listener from its own machine.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

impl Operator {
    pub fn new(config: &Path) -> Result<Operator> {
        let access = Access::load(config)?;
        let http = reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(5)).read_timeout(TIMEOUT);
        // The certificate need not name the listener's address, so the one in the file is pinned.
        let http = match access.certificate.clone() {
            Some(certificate) => http.tls_backend_preconfigured(tls::pinned(certificate)?),
            None if access.url.as_ref().is_some_and(|url| url.scheme() == "https") => http,
            None => http.tls_certs_only([]),
        };
        Ok(Operator { http: http.build()?, access })
    }

    /// The same calls, to another process of the deployment.
    pub fn at(mut self, address: Option<SocketAddr>) -> Operator {
        if let Some(address) = address {
            (self.access.address, self.access.url) = (address, None);
        }
        self
    }

    /// It ends with no slash, and holds no password.
    fn base_url(&self) -> String {
        let scheme = if self.access.certificate.is_some() { "https" } else { "http" };
        match &self.access.url {
            Some(url) => url.origin().ascii_serialization() + url.path().trim_end_matches('/'),
            None => format!("{scheme}://{}", reachable(self.access.address)),
        }
    }

    /// Each part of `path` is one segment, whatever it holds.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let segments = path.iter().map(|part| percent_encoding::utf8_percent_encode(part, SEGMENT).to_string());
        let url = format!("{}/{}", self.base_url(), segments.collect::<Vec<_>>().join("/"));
        self.http.request(method, url).bearer_auth(self.access.token.reveal())
    }

    /// Returns the reply whatever its status.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let reply =
            request.send().await.map_err(|error| anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause()));
        reply.with_context(|| {
            format!(
                "cannot reach the operator API at {}; is Dropgate running, and on this `admin.listen`? \
                 After a change to `admin.tls`, send it SIGHUP",
                self.base_url()
            )
        })
    }

    pub async fn get(&self, path: &[&str]) -> Result<Value> {
        Ok(accepted(self.send(self.request(Method::GET, path)).await?, false).await?.json().await?)
    }

    pub async fn post(&self, path: &[&str]) -> Result<Value> {
        Ok(accepted(self.send(self.request(Method::POST, path)).await?, false).await?.json().await?)
    }
}

const SEGMENT: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Turns a refusal into an error with its message. With `echo`, its JSON is printed first.
pub async fn accepted(reply: Response, echo: bool) -> Result<Response> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let body: Value = reply.json().await.with_context(|| format!("the operator API answered {status}"))?;
    if echo {
        super::say(&body)?;
    }
    ensure!(
        status != StatusCode::UNAUTHORIZED,
        "the running process does not know this token, which is {TOKEN_VARIABLE} or else the file's `admin.token`; \
         to make it take a new one, send it SIGHUP"
    );
    bail!("{}", body["message"].as_str().unwrap_or(status.as_str()))
}
