//! The call to `auth.session.url`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{StatusCode, header};

use crate::config::Config;
use crate::config::site::SECRET_HEADER;
use crate::domain::ids::UserId;
use crate::gate::auth::claims::Claim;
use crate::gate::auth::sessions::SessionQuery;
use crate::tasks;
use crate::telemetry::counts::LoginFailure;

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 16 << 10;

pub enum Answer {
    SignedIn { user: UserId, claims: Box<[u8]> },
    SignedOut(LoginFailure),
}

pub fn client(config: &Config) -> Result<reqwest::Client> {
    // Like a POST to the origin, a call must not meet the shop closing an idle connection.
    let mut client = tasks::http_client(TIMEOUT).no_proxy().pool_idle_timeout(Duration::from_millis(900));
    if let Some(ca) = &config.site.ca {
        client = client.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&std::fs::read(ca)?)?);
    }
    Ok(client.build()?)
}

/// Only the session's cookie is sent, so the answer depends on nothing else.
pub async fn ask(client: &reqwest::Client, config: &Config, query: &SessionQuery) -> Result<Answer> {
    let url = &config.auth.session.as_ref().context("it is not set")?.url;
    let mut request = client
        .get(url.clone())
        .header(header::COOKIE, &*query.cookie)
        .header(header::ACCEPT, "application/json")
        .header("x-forwarded-proto", if query.https { "https" } else { "http" });
    // An origin is called as the proxy would call it, or it may refuse the host or redirect to its own name.
    if config.site.origins.iter().any(|origin| origin.origin() == url.origin()) {
        let host = config.site.host.as_ref().map_or(&*query.host, |host| host.as_bytes());
        request = if host.is_empty() { request } else { request.header(header::HOST, host) };
        request = config.site.secret.iter().fold(request, |request, secret| request.header(SECRET_HEADER, secret));
    }
    let reply = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = reply.status();
    if status.is_redirection() || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return Ok(Answer::SignedOut(LoginFailure::SignedOut));
    }
    ensure!(status == StatusCode::OK, "the reply has status {status}");
    let body = tasks::read_body(reply, MOST_BYTES).await?;
    // The parser's message could quote a customer's data.
    let claims: serde_json::Map<_, _> = serde_json::from_slice(&body).ok().context("the reply is not a JSON object")?;
    let claims: Box<[u8]> = serde_json::to_vec(&claims)?.into();
    Ok(match Claim::find(&claims, &config.auth.user_claim).user() {
        Some(user) => Answer::SignedIn { user, claims },
        None => Answer::SignedOut(LoginFailure::NoUser),
    })
}
