//! The call to `auth.session.url`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{HeaderValue, StatusCode, header};

use crate::config::Config;
use crate::config::site::SECRET_HEADER;
use crate::gate::auth::claims::Claim;
use crate::gate::auth::sessions::{Session, SessionLogin, SessionQuery};
use crate::gate::request::cookies;
use crate::telemetry::counts::LoginFailure;
use crate::{clock, tasks};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 16 << 10;

pub struct SignInPage {
    pub login: SessionLogin,
    /// `Set-Cookie` lines that the browser must get.
    pub set_cookies: Vec<HeaderValue>,
    /// Where the shop redirected a visitor who is signed out.
    pub redirect: Option<reqwest::Url>,
}

pub fn client(config: &Config) -> Result<reqwest::Client> {
    // Like a POST to the origin, a call must not meet the shop closing an idle connection.
    let mut client = tasks::http_client(TIMEOUT).no_proxy().pool_idle_timeout(Duration::from_millis(900));
    if let Some(ca) = &config.site.ca {
        client = client.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&std::fs::read(ca)?)?);
    }
    Ok(client.build()?)
}

/// Only the session's credentials are sent. The client's `Host` is not, or it could name another shop on the same
/// origin, whose customers have the same ids.
pub async fn ask(client: &reqwest::Client, config: &Config, query: &SessionQuery) -> Result<SignInPage> {
    let settings = config.auth.session.as_ref().context("it is not set")?;
    let (site, url) = (&config.site, &settings.url);
    let origin = site.origin_at(url);
    let value = |bytes: Vec<u8>, source: &[u8]| HeaderValue::try_from(bytes).ok().filter(|_| !source.is_empty());
    let headers = [
        ("accept", Some(HeaderValue::from_static("application/json"))),
        ("x-forwarded-proto", Some(HeaderValue::from_static(if query.https { "https" } else { "http" }))),
        ("cookie", value(cookies::pairs(&query.cookies).collect::<Vec<_>>().join(&b"; "[..]), &query.cookies)),
        ("authorization", value([b"Bearer ", &*query.bearer].concat(), &query.bearer)),
        ("host", settings.host.clone().or(origin.and_then(|origin| origin.host.clone()))),
        (SECRET_HEADER, site.secret.clone().filter(|_| origin.is_some())),
    ];
    let present = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let request = present.fold(client.get(url.clone()), |request, (name, value)| request.header(name, value));
    let reply = request.send().await.map_err(reqwest::Error::without_url)?;
    let (status, redirect) = (reply.status(), redirect_of(&reply));
    let set_cookies = reply.headers().get_all(header::SET_COOKIE).iter().filter_map(with_path).collect();
    if let Some(target) = &redirect {
        let is_same_page = target.path().trim_end_matches('/').ends_with(url.path().trim_end_matches('/'));
        ensure!(
            !is_same_page || url.path() == "/",
            "it redirects to {target}; correct `url` or `host` in auth.session"
        );
    }
    let is_signed_out = status.is_redirection()
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    if is_signed_out {
        return Ok(SignInPage { login: Err(LoginFailure::SignedOut), set_cookies, redirect });
    }
    let hint = if settings.host.is_none() { "; if the shop needs its own Host, set auth.session.host" } else { "" };
    ensure!(
        status == StatusCode::OK,
        "the reply has status {status}{}",
        if status.is_client_error() { hint } else { "" }
    );
    let body = tasks::read_body(reply, MOST_BYTES).await?;
    // The parser's message could quote a customer's data.
    let claims: serde_json::Value = serde_json::from_slice(&body).ok().context("the reply is not JSON")?;
    let text: Box<[u8]> = serde_json::to_vec(&claims)?.into();
    let claim = Claim::find(&text, &config.auth.user_claim);
    let login = match claim.user() {
        // Frameworks that number their users from 1 answer 0 or -1 for nobody.
        _ if !claims.is_object() || claim.text().is_some_and(|id| id == "0" || id == "-1") => {
            Err(LoginFailure::SignedOut)
        }
        Some(user) => Ok(Session::new(user, text, clock::steady_ns())),
        None => Err(LoginFailure::NoUser),
    };
    Ok(SignInPage { login, set_cookies, redirect })
}

/// The redirect's target without its query, which may hold a secret.
fn redirect_of(reply: &reqwest::Response) -> Option<reqwest::Url> {
    let location = reply.headers().get(header::LOCATION).filter(|_| reply.status().is_redirection())?;
    let mut target = reply.url().join(location.to_str().ok()?.split(['?', '#']).next()?).ok()?;
    (target.set_username("").is_ok() && target.set_password(None).is_ok()).then_some(target)
}

/// A cookie that names no path would be kept for the folder of whichever address we answer (RFC 6265, section 5.1.4).
fn with_path(line: &HeaderValue) -> Option<HeaderValue> {
    let is_path = |part: &[u8]| part.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"path="));
    let path = if cookies::pairs(line.as_bytes()).skip(1).any(is_path) { "" } else { "; Path=/" };
    HeaderValue::try_from([line.as_bytes(), path.as_bytes()].concat()).ok()
}
