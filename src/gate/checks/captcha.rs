//! A captcha's response, as the gate takes it from a request. `service::captcha` asks the provider.

use std::net::IpAddr;

use crate::config::Config;
use crate::gate::request::facts::Facts;

pub const MOST_IN_FLIGHT: usize = 2000;
const MOST_RESPONSE_BYTES: usize = 8192;

/// A response to verify, and where it came from.
pub struct Attempt {
    pub response: String,
    pub client: IpAddr,
    /// The host of the page that made the request.
    pub page_host: Option<String>,
}

impl Attempt {
    pub fn new(response: &[u8], facts: &Facts<'_>, config: &Config) -> Option<Attempt> {
        let response =
            std::str::from_utf8(response).ok().filter(|text| (1..=MOST_RESPONSE_BYTES).contains(&text.len()));
        // A proxy in front may have replaced `Host`, so for a request from our own page the browser's header is used.
        let is_ours = facts.fetch_site == Some(b"same-origin") || facts.allowed_origin(config).is_some();
        let page = match facts.origin.filter(|_| is_ours) {
            Some(origin) => String::from_utf8_lossy(origin).into_owned(),
            None => format!("http://{}", String::from_utf8_lossy(facts.host)),
        };
        let page_host = page.parse::<http::Uri>().ok().and_then(|uri| uri.host().map(str::to_owned));
        Some(Attempt { response: response?.into(), client: facts.client, page_host })
    }
}
