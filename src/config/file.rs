//! The YAML file as written. `docs/configuration.md` says what each key means.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{
    AdmitSetting, ConcurrencySetting, DropRule, GuestHolds, Limit, List, Names, Off, Rate, SecretRef, Size, Span, Text,
    UrlOr,
};
use crate::domain::terms::Mode;

/// A mapping that refuses unknown keys. Either every field has a default, after `=`, or none has.
macro_rules! section {
    ($(#[$meta:meta])* $type:ident { $($field:ident: $kind:ty = $default:expr),+ $(,)? }) => {
        #[derive(Deserialize, JsonSchema)]
        $(#[$meta])*
        #[serde(default, deny_unknown_fields, expecting = "a mapping of settings")]
        pub struct $type { $(pub $field: $kind),+ }

        impl Default for $type {
            fn default() -> Self {
                Self { $($field: $default),+ }
            }
        }
    };
    ($(#[$meta:meta])* $type:ident { $($(#[$field_meta:meta])* $field:ident: $kind:ty),+ $(,)? }) => {
        #[derive(Deserialize, JsonSchema)]
        $(#[$meta])*
        #[serde(deny_unknown_fields, expecting = "a mapping of settings")]
        pub struct $type { $($(#[$field_meta])* pub $field: $kind),+ }
    };
}

section!(
    #[schemars(title = "Dropgate configuration", extend("patternProperties" = {"^x-": {}}))]
    File {
        listen: Listen = Listen::default(),
        admin: Admin = Admin::default(),
        threads: Option<NonZeroUsize> = None,
        data_dir: PathBuf = "data".into(),
        ledger: Option<SecretRef> = None,
        redis: Option<UrlOr<RedisGroup>> = None,
        redis_ca: Option<PathBuf> = None,
        redis_client: Option<CertPair> = None,
        redis_prefix: String = "dropgate".into(),
        secret: Option<SecretRef> = None,
        previous_secrets: List<SecretRef> = List::default(),
        token_ttl: Span = Span::seconds(120),
        prefix: String = "/drop".into(),
        timezone: Option<String> = None,
        retention: Option<Span> = None,
        log: Log = Log::default(),
        origin: List<String> = List::default(),
        site: Site = Site::default(),
        cache: Cache = Cache::default(),
        auth: Auth = Auth::default(),
        captchas: Vec<CaptchaSecret> = Vec::new(),
        cors: Cors = Cors::default(),
        test_accounts: List<Text> = List::default(),
        trusted_proxies: List<String> = List::default(),
        client_ip_header: String = "X-Forwarded-For".into(),
        ipv6_prefix: u8 = 64,
        deny: Deny = Deny::default(),
        allow: Allow = Allow::default(),
        limits: Limits = Limits::default(),
        shadow: List<Shadowed> = List::default(),
        timeouts: Timeouts = Timeouts::default(),
        bounds: Bounds = Bounds::default(),
        events: Events = Events::default(),
        sales: Vec<Sale> = Vec::new(),
    }
);

section!(Listen {
    http: Option<SocketAddr> = None,
    https: Option<Https> = None,
    redirect: bool = false,
    proxy_protocol: bool = false,
});
section!(Https {
    address: SocketAddr,
    public_port: Option<NonZeroU16>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    acme: Option<Acme>,
    #[serde(default)] more: Vec<CertPair>,
});
section!(Acme {
    domains: List<String>,
    email: Option<String>,
    directory: Option<String>,
    ca: Option<PathBuf>,
    storage: Option<PathBuf>,
});
section!(CertPair { cert: PathBuf, key: PathBuf });
section!(Admin {
    listen: SocketAddr = ([127, 0, 0, 1], 9090).into(),
    token: Option<SecretRef> = None,
    tokens: Vec<Token> = Vec::new(),
    tls: Option<CertPair> = None,
});
section!(Token { name: String, secret: SecretRef, scopes: List<Scope> });
section!(RedisGroup {
    cluster: List<SecretRef> = List::default(),
    sentinel: List<SecretRef> = List::default(),
    master: Option<String> = None,
    username: Option<String> = None,
    password: Option<SecretRef> = None,
});
section!(
    #[derive(Clone, Copy)]
    Log { format: LogFormat = LogFormat::Text, access: f64 = 0.0 }
);
section!(Site {
    host: Option<String> = None,
    ca: Option<PathBuf> = None,
    health_path: Option<String> = None,
    secret: Option<SecretRef> = None,
    fallback: Option<PathBuf> = None,
    maintenance: bool = false,
    concurrency: ConcurrencySetting = ConcurrencySetting::Auto,
    room: Room = Room::default(),
    headers: BTreeMap<String, Text> = BTreeMap::new(),
    routes: Vec<Route> = Vec::new(),
});
section!(Room { admit: AdmitSetting = AdmitSetting::Auto, session: Span = Span::seconds(600), page: Option<PathBuf> = None });
section!(Route {
    path: String,
    cache: Option<RouteCache>,
    orders: Option<Text>,
    #[serde(default)] holders_only: bool,
    room: Option<Off>,
    #[serde(default)] origin: List<String>,
    #[serde(default)] headers: BTreeMap<String, Text>,
    missing: Option<String>,
});
section!(Cache {
    size: Option<Size> = None,
    max_object: Size = Size(8 << 20),
    ttl: Span = Span::seconds(5),
    stale_if_error: Span = Span::seconds(3600),
    ignore_query: Names = Names::default(),
    ignore_cookies: Names = Names::default(),
    keep: Names = Names::default(),
});
section!(Auth {
    secret: List<SecretRef> = List::default(),
    keys: List<PathBuf> = List::default(),
    jwks: Option<String> = None,
    jwks_refresh: Span = Span::seconds(300),
    issuer: List<Text> = List::default(),
    audience: Option<Text> = None,
    cookie: Option<String> = None,
    session: Option<Session> = None,
    user_claim: String = "sub".into(),
    leeway: Span = Span::seconds(5),
});
section!(Session { url: String, #[serde(default)] cookie: List<String>, host: Option<String>, ttl: Option<Span> });
section!(CaptchaSecret { site_key: String, verify_url: String, secret: SecretRef });
section!(Cors { origins: List<String> = List::default() });
section!(Deny {
    ips: List<String> = List::default(),
    users: List<Text> = List::default(),
    user_agents: List<Text> = List::default(),
    ips_file: Option<PathBuf> = None,
    users_file: Option<PathBuf> = None,
});
section!(Allow { users: List<Text> = List::default() });
section!(Limits {
    ip: Limit = Limit(Some(Rate { interval_ns: 100_000_000, burst: 600 })),
    user: Limit = Limit(Some(Rate { interval_ns: 5_000_000_000, burst: 1 })),
    global: Limit = Limit(Some(Rate { interval_ns: 20_000, burst: 50_000 })),
    flood: Option<Limit> = None,
    ban: Span = Span::seconds(30),
    guest_holds: GuestHolds = GuestHolds(Some(10)),
});
section!(
    #[derive(Clone, Copy)]
    Timeouts {
        header: Span = Span::seconds(10),
        body: Span = Span::seconds(30),
        idle: Span = Span::seconds(60),
        write: Span = Span::seconds(30),
        origin_connect: Span = Span::seconds(2),
        origin: Span = Span::seconds(30),
        drain: Span = Span::seconds(5),
        shutdown_delay: Span = Span::seconds(0),
    }
);
section!(
    #[derive(Clone, Copy)]
    Bounds {
        header: Size = Size(32 << 10),
        body: Size = Size(10 << 20),
        connections: usize = 1_000_000,
        connections_per_address: usize = 16_384,
        in_flight: usize = 20_000,
        backlog: usize = 500_000,
        event_streams: usize = 10_000,
        memory: Option<Size> = None,
    }
);
section!(Events { webhook: Option<Webhook> = None, kafka: Option<Kafka> = None });
section!(Webhook { url: SecretRef, secret: SecretRef });
section!(Kafka {
    brokers: List<String>,
    topic: Option<String>,
    #[serde(default)] options: BTreeMap<String, SecretRef>,
});

section!(Sale {
    id: Text,
    opens: Option<String>,
    closes: Option<String>,
    pay_within: Option<Span>,
    drop: Option<DropRule>,
    mode: Option<Mode>,
    admit: Option<Limit>,
    turn: Option<Span>,
    #[serde(default)] entry: Entry,
    #[serde(default)] waitlist: bool,
    #[serde(default)] guests: bool,
    draw: Option<Draw>,
    challenge: Option<Challenge>,
    #[serde(default)] eligibility: Eligibility,
    #[serde(default)] one_per: List<String>,
    per_user: Option<NonZeroU32>,
    release: Option<Release>,
    checkout: Option<String>,
    currency: Option<String>,
    #[serde(default)] products: Vec<Product>,
    products_file: Option<PathBuf>,
    encoding: Option<String>,
});
section!(Entry {
    required: bool = false,
    opens: Option<String> = None,
    closes: Option<String> = None,
    file: Option<PathBuf> = None,
});
section!(Draw { public_source: Option<String>, beacon: Option<BeaconKind>, #[serde(default)] relays: List<String> });

#[derive(Clone, Copy, PartialEq, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BeaconKind {
    Drand,
}

section!(Challenge {
    kind: ChallengeKind,
    before: Option<Before>,
    difficulty: Option<NonZeroU32>,
    verify_url: Option<String>,
    secret: Option<SecretRef>,
    site_key: Option<String>,
    min_score: Option<f64>,
    #[serde(default)] hostnames: List<String>,
});
section!(Eligibility {
    account_age: Option<AccountAge> = None,
    verified: List<String> = List::default(),
    not: List<String> = List::default(),
    score: Option<Score> = None,
});
section!(AccountAge { claim: String, min: Span });
section!(Score { claim: String, min: f64 });
section!(Release { share: f64, every: Span });
section!(Product {
    id: Text,
    stock: u64,
    per_user: Option<u64>,
    price: Option<u64>,
    buckets: Option<u64>,
    name: Option<Text>,
    #[serde(default)] skus: List<Text>,
});

macro_rules! choice {
    ($type:ident: $($variant:ident),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $type { $($variant),+ }
    };
}

choice!(LogFormat: Text, Json);
choice!(Scope: Read, Checkout, Support, Operate);
choice!(Shadowed: Deny, Flood, Ip, User, Global);
choice!(ChallengeKind: Pow, Captcha);
choice!(RouteCache: Shared);
choice!(Before: Token, Entry);
