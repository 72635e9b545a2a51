//! HTTP replies, read whole.

use reqwest::{Client, RequestBuilder, header::HeaderMap};
use serde_json::Value;

use super::TIMEOUT;

/// A client that follows no redirect, uses no proxy and trusts no authority.
pub fn client() -> Client {
    let builder = Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    builder.timeout(TIMEOUT).build().unwrap()
}

/// Indexing a reply indexes its JSON body: `reply["order"]`.
#[derive(Clone, Debug)]
pub struct Reply {
    /// 0 when no whole reply came; `text` then holds the error.
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

pub async fn send(request: RequestBuilder) -> Reply {
    let exchange = async {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        reqwest::Result::Ok((status, headers, response.text().await?))
    };
    let (status, headers, text) = exchange.await.unwrap_or_else(|error| (0, HeaderMap::new(), format!("{error:?}")));
    Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
}

impl Reply {
    pub fn code(&self) -> &str {
        self.json["code"].as_str().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// A string field that must be there.
    #[track_caller]
    pub fn string(&self, field: &str) -> String {
        self.json[field].as_str().unwrap_or_else(|| panic!("no {field} in {} {}", self.status, self.text)).to_owned()
    }

    #[track_caller]
    pub fn expect(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, self.code()), (status, code), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.text);
        self
    }

    /// A 503 or a lost reply: the request may or may not have taken effect.
    pub fn is_unknown(&self) -> bool {
        matches!(self.status, 0 | 503)
    }
}

impl std::ops::Index<&str> for Reply {
    type Output = Value;
    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}

/// Sends the request again while its outcome is unknown, as a real client would.
pub async fn send_until_known(request: RequestBuilder) -> Reply {
    let start = std::time::Instant::now();
    loop {
        let reply = send(request.try_clone().unwrap()).await;
        if !reply.is_unknown() {
            return reply;
        }
        assert!(start.elapsed() < TIMEOUT, "no answer to {request:?}: {} {}", reply.status, reply.text);
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}
