//! YAML and CSV in, one validated and immutable [`Config`] out. A reload swaps it whole.

mod changes;
pub mod file;
mod formats;
mod roles;
mod rules_file;
mod safeguards;
mod sections;
pub mod shared;
mod source;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

pub use self::admin::Admin;
use self::formats::{catalogue, pem, table, yaml};
pub use self::formats::{keys, lists, money, template, values};
pub use self::roles::Secrets;
pub use self::rules_file::FileRules;
pub use self::sale::Sale;
use self::sections::memory;
pub use self::sections::{admin, auth, cache, database, folder, https, origin, policy, routes, sale, services, site};
use self::shared::{LocalPart, SharedPart};
pub use self::source::read_text;
use self::source::{Contents, Settings, Source};
use self::values::{Secret, Span};

const MOST_SALES: usize = 100;
/// A larger sale gets practice stock only when there are test accounts, as it doubles the rows.
const MOST_PRODUCTS_WITH_FREE_PRACTICE: usize = 1000;

pub struct Config {
    pub path: PathBuf,
    pub listen: Listen,
    pub admin: Admin,
    pub threads: usize,
    pub data_dir: PathBuf,
    pub database: database::Database,
    pub redis: Option<services::Redis>,
    /// With SQLite and no Redis there is no fleet: one process serves, and its file decides.
    pub is_sole: bool,
    /// The secret that signs, and then those that are still accepted.
    pub secrets: Vec<Secret>,
    pub token_ttl: Span,
    pub retention: Option<Span>,
    pub prefix: String,
    pub log: file::Log,
    pub site: site::Site,
    pub cache: cache::Cache,
    pub auth: auth::Auth,
    pub policy: policy::Policy,
    pub timeouts: file::Timeouts,
    pub bounds: file::Bounds,
    /// `bounds.memory` or its default, in bytes.
    pub memory: usize,
    pub webhook: Option<services::Webhook>,
    pub kafka: Option<services::Kafka>,
    /// The file's sales, then their practice twins.
    pub sales: Vec<Arc<Sale>>,
    /// Some sale takes guests.
    pub has_guests: bool,
    /// The digest of the shared rules.
    pub digest: String,
    pub hash: String,
    /// A line for each column, key or setting that was read and has no effect.
    pub unused: Vec<String>,
    settings: Settings,
    local: Arc<Local>,
}

/// The local settings and their files, as they were when the file was read.
struct Local {
    part: LocalPart,
    files: BTreeMap<PathBuf, Vec<u8>>,
    secrets: Secrets,
}

impl Local {
    fn new(part: LocalPart, files: BTreeMap<PathBuf, Vec<u8>>, secrets: Secrets) -> Arc<Local> {
        Arc::new(Local { part, files, secrets })
    }
}

pub struct Listen {
    pub http: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
    /// The port that the redirect to HTTPS names.
    pub https_public_port: Option<u16>,
    pub certificates: Vec<Arc<rustls::sign::CertifiedKey>>,
    pub acme: Option<https::Acme>,
    pub redirect: bool,
    pub proxy_protocol: bool,
}

impl Config {
    /// Shown with `{:#}`, an error names the file, the key and the cause.
    pub fn load(path: &Path) -> Result<Config> {
        Config::load_with(path, Secrets::All).map(|(config, _)| config)
    }

    pub fn load_with(path: &Path, secrets: Secrets) -> Result<(Config, FileRules)> {
        let read = || {
            let mut yaml = yaml::read(path)?.complete()?;
            shared::complete_captchas(&mut yaml);
            let (mut source, (part, mut shared)) = (Source::new(path, &yaml, secrets)?, shared::split(yaml.clone()));
            let config = Config::build(path, yaml, &mut source, |files| Local::new(part, files, secrets))?;
            shared.files = std::mem::take(&mut source.contents.shared);
            let rules = FileRules::new(&config, &shared, &source)?;
            anyhow::Ok((config, rules))
        };
        read().with_context(|| path.display().to_string())
    }

    /// These local settings with a revision's rules. The file is not read again, as it may be in the middle of an edit.
    pub fn with_rules(&self, body: &str) -> Result<Config> {
        let shared = SharedPart::parse(body)?;
        let yaml = self.local.part.join(&shared)?;
        let mut source = Source::new(&self.path, &yaml, self.local.secrets)?;
        source.contents = Contents { local: self.local.files.clone(), shared: shared.files, is_from_revision: true };
        Config::build(&self.path, yaml, &mut source, |_| self.local.clone())
    }

    /// The sales without their practice twins.
    pub fn real_sales(&self) -> impl Iterator<Item = &Sale> {
        self.sales.iter().map(Arc::as_ref).filter(|sale| !sale.id.is_practice())
    }

    pub fn sale(&self, id: &str) -> Option<&Arc<Sale>> {
        self.sales.iter().find(|sale| sale.id.as_str() == id)
    }

    /// This must run last, when `source` knows every file that was read.
    fn check_folder(&mut self, source: &Source) -> Result<()> {
        let Some(folder) = self.site.folder.as_mut().and_then(Arc::get_mut) else { return Ok(()) };
        let ledger = if let database::Database::Sqlite(path) = &self.database { Some(&**path) } else { None };
        let own = [
            ("the configuration", Some(&*self.path)),
            ("`data_dir`", Some(&*self.data_dir)),
            ("the ledger", ledger),
            ("the certificate's key", self.listen.acme.as_ref().map(|acme| &*acme.folder)),
        ];
        folder.keep_out(&own, source)
    }

    fn build(
        path: &Path,
        yaml: serde_yaml::Value,
        source: &mut Source,
        local: impl FnOnce(BTreeMap<PathBuf, Vec<u8>>) -> Arc<Local>,
    ) -> Result<Config> {
        let file: file::File = yaml::typed(yaml)?;
        check_ranges(&file)?;

        let mut secrets = vec![source.secret("secret", file.secret.as_ref().context("secret: required")?, 32)?];
        secrets.extend(source.secrets("previous_secrets", &file.previous_secrets.0, 32)?);
        let database = database::Database::build(file.ledger.as_ref(), &file.data_dir, source)?;
        let is_sole = file.redis.is_none() && matches!(database, database::Database::Sqlite(_));
        for captcha in &file.captchas {
            http_url(&captcha.verify_url).context("captchas.verify_url")?;
            source.secret("captchas", &captcha.secret, 1)?;
            source.hide("captchas", format!("{} {}", captcha.site_key, captcha.verify_url).as_bytes());
        }
        let https = file.listen.https.as_ref();
        let listen = Listen {
            http: file.listen.http.or(https.is_none().then(|| ([127, 0, 0, 1], 8080).into())),
            https: https.map(|https| https.address),
            https_public_port: https.and_then(|https| https.public_port).map(u16::from),
            certificates: https.map(|https| https::certificates(https, source)).transpose()?.unwrap_or_default(),
            acme: https::Acme::build(&file, is_sole, source)?,
            redirect: file.listen.redirect,
            proxy_protocol: file.listen.proxy_protocol,
        };
        let policy = policy::Policy::build(&file, source)?;
        let redis = file.redis.as_ref().map(|redis| services::Redis::build(redis, &file, source));
        let memory = file.bounds.memory.map_or_else(memory::default_budget, |size| size.0);
        let auth = auth::Auth::build(file.auth, &file.sales, source)?;
        let mut config = Config {
            path: std::path::absolute(path)?,
            listen,
            redis: redis.transpose()?,
            admin: Admin::build(&file.admin, source)?,
            threads: file.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from),
            data_dir: source.path(&file.data_dir),
            database,
            is_sole,
            secrets,
            token_ttl: file.token_ttl,
            retention: file.retention,
            prefix: file.prefix.trim_end_matches('/').into(),
            log: file.log,
            site: site::Site::build(&file.origin.0, file.site, &file.sales, source)?,
            cache: cache::Cache::build(file.cache, memory, auth.cookie_names())?,
            auth,
            timeouts: file.timeouts,
            bounds: file.bounds,
            memory,
            webhook: file.events.webhook.map(|webhook| services::Webhook::build(webhook, source)).transpose()?,
            kafka: file.events.kafka.map(|kafka| services::Kafka::build(kafka, source)).transpose()?,
            has_guests: file.sales.iter().any(|sale| sale.guests),
            sales: build_sales(file.sales, file.timezone, !policy.test_accounts.is_empty(), source)?,
            policy,
            digest: String::new(),
            hash: String::new(),
            unused: std::mem::take(&mut source.unused),
            settings: std::mem::take(&mut source.settings),
            local: local(std::mem::take(&mut source.contents.local)),
        };
        config.check_folder(source)?;
        config.digest = config.shared_digest();
        config.hash = config.rules_hash();
        Ok(config)
    }
}

fn check_ranges(file: &file::File) -> Result<()> {
    let segment =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let segments = file.prefix.trim_end_matches('/').strip_prefix('/');
    ensure!(segments.is_some_and(|path| path.split('/').all(segment)), "prefix: expected a plain path such as /drop");
    ensure!((0.0..=1.0).contains(&file.log.access), "log.access: must be from 0 to 1");
    ensure!(file.token_ttl.millis() >= 1000, "token_ttl: must be at least 1s");
    let is_long_enough = file.retention.is_none_or(|span| span.millis() >= 1000);
    ensure!(is_long_enough, "retention: must be at least 1s; leave it out to keep user ids for ever");
    ensure!(file.threads.is_none_or(|threads| threads.get() <= 1024), "threads: must be at most 1024");
    ensure!(!file.listen.redirect || file.listen.https.is_some(), "listen.redirect: needs `listen.https`");
    let has_proxies = !file.trusted_proxies.0.is_empty();
    ensure!(!file.listen.proxy_protocol || has_proxies, "listen.proxy_protocol: needs `trusted_proxies`");
    ensure!((1 << 10..=1 << 20).contains(&file.bounds.header.0), "bounds.header: must be from 1KiB to 1MiB");
    ensure!(file.bounds.memory.is_none_or(|size| size.0 >= 64 << 20), "bounds.memory: must be at least 64MiB");
    let file::Timeouts { header, body, idle, write, origin_connect, origin, .. } = file.timeouts;
    let names = ["header", "body", "idle", "write", "origin_connect", "origin"];
    for (name, span) in names.into_iter().zip([header, body, idle, write, origin_connect, origin]) {
        ensure!(span.millis() > 0, "timeouts.{name}: must be longer than zero");
    }
    let file::Bounds { connections, connections_per_address, in_flight, backlog, .. } = file.bounds;
    let names = ["connections", "connections_per_address", "in_flight", "backlog"];
    for (name, bound) in names.into_iter().zip([connections, connections_per_address, in_flight, backlog]) {
        ensure!(bound > 0, "bounds.{name}: must be at least 1");
    }
    Ok(())
}

fn build_sales(
    written: Vec<file::Sale>,
    zone: Option<String>,
    has_testers: bool,
    source: &mut Source,
) -> Result<Vec<Arc<Sale>>> {
    ensure!(written.len() <= MOST_SALES, "sales: at most {MOST_SALES} are allowed");
    let zone = zone.map(|name| {
        jiff::tz::TimeZone::get(&name).map_err(|_| anyhow!("timezone: `{name}` is not a name such as Asia/Shanghai"))
    });
    let zone = zone.transpose()?;
    let mut sales: Vec<Sale> = Vec::new();
    for sale in written {
        let sale = Sale::build(sale, zone.as_ref(), source)?;
        ensure!(sales.iter().all(|other| other.id != sale.id), "sales: the id `{}` is used twice", sale.id);
        sales.push(sale);
    }
    let practised = |sale: &&Sale| has_testers || sale.catalogue.products().len() <= MOST_PRODUCTS_WITH_FREE_PRACTICE;
    let twins: Vec<Sale> = sales.iter().filter(practised).map(Sale::practice).collect();
    Ok(sales.into_iter().chain(twins).map(Arc::new).collect())
}

/// Whether the setting `key` is one of `sections`, or lies within one.
fn is_under(sections: &[&str], key: &str) -> bool {
    sections.iter().filter_map(|section| key.strip_prefix(section)).any(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The error does not quote the URL, which may hold a password.
fn http_url(text: &str) -> Result<reqwest::Url> {
    let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("expected a URL that starts with http:// or https://")
}
