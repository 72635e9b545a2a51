//! One request and its reply: the request id, the reply's headers, the counters and the access log.

use std::net::IpAddr;

use crate::clock;
use crate::config::Config;
use crate::domain::admission::{Admit, Concurrency, Pass};
use crate::domain::codes::Code;
use crate::domain::ids::hex_digits;
use crate::domain::time::Now;
use crate::edge::Gateway;
use crate::gate::reply::{Kind, Priority, Refusal, Reply};
use crate::gate::request::facts::Facts;
use crate::gate::site::PASS_HEADER;
use crate::gate::site::pass::{self, HolderPass};
use crate::gate::{Rules, StoreRequest};
use crate::live_sale::LiveSale;
use crate::telemetry::counts::{CacheResult, LAG_NS, Path, REQUESTS};

pub const HEADER_TOO_LARGE: Refusal = Refusal::malformed(431, "the header is too large");
pub const BODY_TOO_LARGE: Refusal = Refusal::malformed(413, "the body is too large");
pub const BODY_TOO_SLOW: Refusal = Refusal::malformed(408, "the body arrives too slowly");

#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    /// A header map can hold it without a copy.
    Fixed(&'static str),
    Made(&'a [u8]),
}

impl<'a> FieldValue<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            FieldValue::Fixed(text) => text.as_bytes(),
            FieldValue::Made(bytes) => bytes,
        }
    }
}

pub struct Exchange {
    pub started: Now,
    pub id: [u8; 16],
    /// The index in `cors.origins` of the origin that asked.
    cors: Option<usize>,
    https: bool,
    /// The reply has shown the caller a held order.
    pub is_for_holder: bool,
    /// The value of `X-Drop-Pass`.
    pub pass: Option<http::HeaderValue>,
    /// The values of `Set-Cookie`.
    pub cookies: Vec<http::HeaderValue>,
    /// The client and its request line, if the access log picked this request.
    sampled: Option<Box<(IpAddr, String, String)>>,
}

impl Exchange {
    pub fn start(now: Now) -> Exchange {
        Exchange {
            started: now,
            id: hex_digits(fastrand::u64(..).into()),
            cors: None,
            https: false,
            is_for_holder: false,
            pass: None,
            cookies: Vec::new(),
            sampled: None,
        }
    }

    /// Keeps what the reply's headers and the access log will need.
    pub fn note_request(&mut self, config: &Config, facts: &Facts<'_>) {
        (self.cors, self.https) = (facts.allowed_origin(config), facts.https);
        if facts.has_unlisted_proxy {
            REQUESTS.own().by_unlisted_proxies.add(1);
        }
        if config.log.access > 0.0 && fastrand::f64() < config.log.access {
            // The query is left out: it may hold anything.
            let path = facts.target.split(|byte| *byte == b'?').next().unwrap_or_default();
            self.sampled = Some(Box::new((
                facts.client,
                facts.method.into(),
                path.escape_ascii().take(512).map(char::from).collect(),
            )));
        }
    }

    /// `host` widens the cookie to the site's other name. A pass that the buyer API gives needs none.
    pub fn set_pass(&mut self, text: String, host: &[u8]) {
        self.cookies.extend(pass::cookie(&text, host, self.https).try_into().ok());
        self.pass = text.try_into().ok();
    }

    /// Counts a reply of the buyer API. One that shows a turn in a sale's queue lets the buyer into a crowded site.
    #[inline]
    pub fn end_at_api(&mut self, gateway: &Gateway, rules: &Rules, reply: Reply, path: Path, live: Option<&LiveSale>) {
        if let Some(Priority::Turn(user)) = reply.priority.filter(|_| gateway.service.room.is_crowded()) {
            let pass = Pass::let_in(user.into(), rules.config.site.admission.session, self.started.wall);
            self.set_pass(pass::text(rules, pass), b"");
        }
        self.end(reply, path, live);
    }

    pub async fn run(&mut self, gateway: &Gateway, request: &StoreRequest, body: &mut Vec<u8>) -> Reply {
        let (reply, config, sale) =
            (gateway.service.run(request, body).await, &request.rules.config, &request.live.sale);
        self.is_for_holder = reply.priority == Some(Priority::Holder);
        let settings = config.site.admission;
        let may_wait = !config.site.origins.is_empty()
            && (settings.concurrency != Concurrency::Off || settings.admit != Admit::Off);
        // A page view may not show the login, so a holder gets a pass even before a crowd. One may come while they pay.
        if self.is_for_holder && may_wait && (config.auth.cookie.is_none() || gateway.service.room.is_crowded()) {
            let holder = HolderPass { sale: sale.id.clone(), ids: request.job.buyer() };
            let until = self.started.wall + 2 * sale.terms.pay_within + settings.session;
            self.set_pass(pass::holder_text(&request.rules, &holder, until), b"");
        }
        self.end_at_api(gateway, &request.rules, reply, Path::Store, Some(&request.live));
        reply
    }

    /// Counts and writes a refusal that the gate did not make.
    pub fn refuse(&self, refusal: Refusal, body: &mut Vec<u8>) -> Reply {
        let reply = refusal.write(body);
        self.end(reply, Path::Gate, None);
        reply
    }

    pub fn end_at_site(&self, status: u16, cache: CacheResult) {
        let counts = REQUESTS.own();
        counts.site_classes[usize::from(status / 100).min(5)].add(1);
        counts.cache[cache as usize].add(1);
        self.end(Reply { status, ..Reply::of(Code::Site) }, Path::Site, None);
    }

    pub fn end(&self, Reply { status, code, check, .. }: Reply, path: Path, live: Option<&LiveSale>) {
        let took_ns = clock::steady_ns().saturating_sub(self.started.steady_ns) + LAG_NS.get();
        REQUESTS.own().record(code, check, path, took_ns);
        live.iter().for_each(|live| live.tally.requests.own().record(code, check, path, took_ns));
        if let Some((client, method, path)) = self.sampled.as_deref() {
            let (request_id, check) = (self.id.escape_ascii(), check.map(|check| check.name()));
            tracing::info!(target: "access", %request_id, %client, method, path, status, code = code.name(), check, micros = took_ns / 1000, "request");
        }
    }

    /// Every header of a reply but its date and its framing.
    #[inline(always)]
    pub fn headers(&self, reply: Reply, config: &Config, mut put: impl FnMut(&'static str, FieldValue<'_>)) {
        use FieldValue::{Fixed, Made};
        // Separate calls, so that the usual reply is written from constants.
        match reply.kind {
            Kind::EventStream => put("content-type", Fixed("text/event-stream")),
            Kind::Html { refreshes } => {
                put("content-type", Fixed("text/html; charset=utf-8"));
                if refreshes {
                    put("refresh", Made(itoa::Buffer::new().format(reply.retry_after).as_bytes()));
                }
                put("x-robots-tag", Fixed("noindex"));
            }
            _ => put("content-type", Fixed("application/json")),
        }
        put("x-request-id", Made(&self.id));
        if reply.kind == Kind::SharedJson {
            put("cache-control", Fixed("public, max-age=1"));
            return put("access-control-allow-origin", Fixed("*"));
        }
        put("cache-control", Fixed("no-store"));
        self.cookies.iter().for_each(|cookie| put("set-cookie", Made(cookie.as_bytes())));
        self.pass.iter().for_each(|pass| put(PASS_HEADER, Made(pass.as_bytes())));
        if reply.retry_after > 0 {
            put("retry-after", Made(itoa::Buffer::new().format(reply.retry_after).as_bytes()));
        }
        if reply.code == Code::Unauthenticated {
            put("www-authenticate", Fixed("Bearer"));
        }
        let Some(origin) = self.cors.and_then(|at| config.policy.cors_origins.get(at)) else { return };
        put("access-control-allow-origin", Made(origin.as_bytes()));
        put("access-control-allow-credentials", Fixed("true"));
        put("vary", Fixed("Origin"));
        if reply.kind == Kind::Preflight {
            put("access-control-allow-methods", Fixed("GET, POST, DELETE"));
            put(
                "access-control-allow-headers",
                Fixed(
                    "Authorization, Content-Type, X-Drop-Token, X-Drop-Entry, X-Drop-Challenge, X-Drop-Buyer, X-Drop-Pass",
                ),
            );
            put("access-control-max-age", Fixed("7200"));
        } else {
            put("access-control-expose-headers", Fixed("Retry-After, X-Request-Id, X-Drop-Pass"));
        }
    }
}
