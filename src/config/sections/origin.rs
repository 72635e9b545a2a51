//! The servers behind the gateway, and the headers that are set on their replies.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::values::Text;
use crate::domain::ids::stable_hash;

/// A route may not set these headers, which describe one reply's bytes or one client.
const NOT_SETTABLE: [&str; 8] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "date",
    "set-cookie",
    "transfer-encoding",
    "upgrade",
];

/// Servers that run one application, and so share its capacity.
pub struct Origin {
    /// The same on every gateway, and across reloads.
    pub id: u64,
    pub urls: Vec<reqwest::Url>,
    /// Replaces the client's `Host`.
    pub host: Option<HeaderValue>,
    pub health_path: Option<String>,
}

impl Origin {
    /// The id of the file's own `origin`. It is the same application whichever addresses a gateway has for it.
    pub const MAIN: u64 = 0;

    pub(in crate::config) fn of_route(written: &[String]) -> Result<Origin> {
        let urls = urls(written, "")?;
        let id = stable_hash(&urls.iter().map(reqwest::Url::as_str).collect::<String>());
        Ok(Origin { id, urls, host: None, health_path: None })
    }
}

pub(in crate::config) fn urls(written: &[String], hint: &str) -> Result<Vec<reqwest::Url>> {
    let one = |text: &String| {
        let url = crate::config::http_url(text).map_err(|error| anyhow!("{error}{hint}"))?;
        let is_bare =
            url.path() == "/" && url.query().is_none() && url.username().is_empty() && url.password().is_none();
        ensure!(is_bare, "give only the scheme, host and port");
        Ok(url)
    };
    written.iter().map(one).collect()
}

pub(in crate::config) fn headers(written: &BTreeMap<String, Text>) -> Result<HeaderMap> {
    let one = |(name, value): (&String, &Text)| {
        let parsed = HeaderName::try_from(name).ok().with_context(|| format!("`{name}` is not a header's name"))?;
        ensure!(!NOT_SETTABLE.contains(&parsed.as_str()), "`{name}` differs from reply to reply, and cannot be set");
        Ok((
            parsed,
            HeaderValue::try_from(&value.0).ok().with_context(|| format!("`{name}` must be one line of text"))?,
        ))
    };
    written.iter().map(one).collect()
}
