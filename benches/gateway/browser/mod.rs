//! A browser that replays Chromium's recorded requests with one user's own values.

mod connection;
pub mod hpack;
mod recording;
mod widget;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use dropgate::loadgen::{Target, Traffic};
use rustls::NamedGroup;

use crate::shop::{LOGIN_COOKIE, LOGINS, User};
use connection::Connection;
pub use connection::Reply;
pub use recording::{Kind, RECORDING};
pub use widget::{PAGE_PATH, SCRIPT_PATH, Visit};

const REPLY_TIMEOUT: Duration = Duration::from_secs(40);
/// The part of each recorded analytics cookie that differs from user to user.
const RECORDED_TIME: &str = "1798761600";

pub struct Browser {
    pub user: User,
    /// Each with its own TLS sessions: one for requests with cookies, and one for those without.
    targets: [Target; 2],
    connections: [Option<Connection>; 2],
    traffic: Arc<Traffic>,
    cookies: Vec<String>,
    /// The receipt or token that the next request carries.
    carried: String,
    pub handshakes: u32,
    pub requests: u32,
    pub key_exchange: Option<NamedGroup>,
    /// If set, it gets all the bytes that came after each request.
    pub transcript: Option<Vec<Vec<u8>>>,
}

impl Browser {
    /// Over TLS it connects from a loopback address of its own. Over plain HTTP it is behind a trusted proxy.
    pub fn new(target: &Target, user: User, traffic: &Arc<Traffic>) -> Self {
        let own_time = (1_700_000_000 + user.number).to_string();
        let recorded = RECORDING.request(Kind::Page).fields.iter().filter(|field| field.0 == "cookie");
        let analytics = recorded.filter(|field| field.1.starts_with('_'));
        let mut cookies: Vec<_> = analytics.map(|field| field.1.replace(RECORDED_TIME, &own_time)).collect();
        cookies.push(format!("{LOGIN_COOKIE}={}", LOGINS.sign(&user.claims())));
        Self {
            user,
            targets: [(); 2].map(|()| target.for_one_browser()),
            connections: [None, None],
            traffic: traffic.clone(),
            cookies,
            carried: String::new(),
            handshakes: 0,
            requests: 0,
            key_exchange: None,
            transcript: None,
        }
    }

    /// As in Chromium, a request that fails on a connection that was used before is repeated on a new one.
    pub async fn fetch(&mut self, kind: Kind, path: &str) -> Result<Reply> {
        let attempts = async {
            let was_connected = self.connections[RECORDING.request(kind).connection].is_some();
            match self.attempt(kind, path).await {
                Err(_) if was_connected => self.attempt(kind, path).await,
                reply => reply,
            }
        };
        let reply = tokio::time::timeout(REPLY_TIMEOUT, attempts).await.context("no reply").flatten();
        let reply = reply.with_context(|| path.to_owned())?;
        if let Some(cookie) = reply.header("set-cookie").and_then(|value| value.split(';').next()) {
            self.cookies.retain(|kept| kept.split('=').next() != cookie.split('=').next());
            self.cookies.push(cookie.into());
        }
        self.requests += 1;
        Ok(reply)
    }

    async fn attempt(&mut self, kind: Kind, path: &str) -> Result<Reply> {
        let recorded = RECORDING.request(kind);
        let target = &self.targets[recorded.connection];
        let mut connection = match self.connections[recorded.connection].take() {
            Some(connection) => connection,
            None => {
                let from = if target.tls.is_some() { self.user.loopback_address() } else { Ipv4Addr::LOCALHOST };
                self.handshakes += 1;
                Connection::open(target, from, &self.traffic).await?
            }
        };
        self.key_exchange = connection.key_exchange;
        let (forwarded, mut cookies) = (self.user.address().to_string(), &self.cookies[..]);
        let mut fields = Vec::new();
        for (name, value) in &recorded.fields {
            match name.as_str() {
                ":path" => fields.push((":path", path)),
                "cookie" => fields.extend(std::mem::take(&mut cookies).iter().map(|cookie| ("cookie", &**cookie))),
                name @ ("x-drop-entry" | "x-drop-token") => fields.push((name, &self.carried)),
                name => fields.push((name, value)),
            }
        }
        fields.extend(target.tls.is_none().then_some(("x-forwarded-for", &*forwarded)));
        connection.copy = self.transcript.is_some().then(Vec::new);
        let reply = connection.exchange(&fields, recorded.weight()).await?;
        self.transcript.iter_mut().for_each(|transcript| transcript.extend(connection.copy.take()));
        self.connections[recorded.connection] = Some(connection).filter(|connection| !connection.is_closing());
        Ok(reply)
    }

    /// Meanwhile it closes each connection that the server ends.
    pub async fn wait(&mut self, time: Duration) {
        async fn watch(slot: &mut Option<Connection>) {
            if let Some(connection) = slot {
                connection.until_closed().await;
            }
            *slot = None;
        }
        let [first, second] = &mut self.connections;
        let watching = async {
            tokio::join!(watch(first), watch(second));
            std::future::pending::<()>().await;
        };
        let _ = tokio::time::timeout(time, watching).await;
    }

    pub fn disconnect(&mut self) {
        self.connections = [None, None];
    }

    pub fn is_on_http2(&self) -> bool {
        self.connections.iter().flatten().any(Connection::is_http2)
    }

    pub fn set_cookies(&mut self, header: &str) {
        self.cookies = header.split("; ").map(String::from).collect();
    }

    pub fn cookie_header(&self) -> String {
        self.cookies.join("; ")
    }
}
