//! Dropgate itself, with its defaults except where the shop needs a setting.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use dropgate::loadgen::Target;
use serde_json::{Value, json};

use super::{Role, Subject, ask};
use crate::load::{Expect, Load, Request, Script};
use crate::machine::Core;
use crate::servers::{Signal, TIMEOUT, block_until, free_address};
use crate::shop::{self, Shop, User};

const ADMIN_TOKEN: &str = "the-benchmark-is-the-operator";
/// The users who bought the stock come after every user of a script.
const FIRST_WINNER: usize = 8_000_000;

/// A sale of the shop's catalogue.
pub fn sale(id: &str) -> Value {
    let time = |seconds: u64| jiff::Timestamp::from_second(seconds as i64).unwrap_or_default();
    let (opens, closes) = (time(shop::opens_s()), time(shop::closes_s()));
    json!({ "id": id, "opens": opens, "closes": closes, "pay_within": "2h", "products_file": "products.csv" })
}

/// The configuration, without addresses.
pub fn settings(shop: &Shop) -> Value {
    // A slow refill keeps every user and address in the limiter's tables.
    let limit = json!({ "rate": "1/min", "burst": shop.burst });
    let auth =
        if shop.rsa_key.is_some() { json!({ "keys": ["login.pem"] }) } else { json!({ "secret": shop::LOGIN_SECRET }) };
    let mut settings = json!({
        "threads": 1, "secret": shop::SECRET, "token_ttl": "2h", "auth": auth,
        "trusted_proxies": ["127.0.0.1/32"],
        "deny": { "ips": ["192.0.2.0/24"], "users": [shop::DENIED_USER] },
        "limits": { "ip": limit, "user": limit, "global": "1000000/s" },
        "bounds": { "backlog": 2_000_000 },
        "sales": [sale(shop::SALE)],
    });
    if let Some(origin) = shop.origin {
        settings["origin"] = format!("http://{origin}").into();
    }
    settings
}

pub struct Gateway {
    pub subject: Subject,
    admin: Target,
    binary: PathBuf,
}

/// A binary that counts for profile-guided optimisation writes its counts only if it ends by itself.
impl Drop for Gateway {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.stop();
        }
    }
}

impl Gateway {
    /// Writes the files and starts nothing.
    pub fn prepare(binary: &Path, shop: &Shop, settings: &Value) -> Result<Self> {
        let subject = Subject::new("Dropgate", Role::Ours)?.with_certificate(shop.certificate)?;
        let gateway = Self { subject, admin: Target::plain(free_address()), binary: binary.canonicalize()? };
        gateway.configure(shop, settings)?;
        Ok(gateway)
    }

    pub fn configure(&self, shop: &Shop, settings: &Value) -> Result<()> {
        let (subject, mut settings) = (&self.subject, settings.clone());
        let https = json!({ "address": subject.https, "cert": "cert.pem", "key": "key.pem" });
        settings["listen"] = json!({ "http": subject.http.address, "https": https });
        settings["admin"] = json!({ "listen": self.admin.address, "token": ADMIN_TOKEN });
        subject.write("dropgate.yaml", &serde_yaml::to_string(&settings)?)?;
        subject.write("login.pem", shop.rsa_key.as_deref().unwrap_or_default())?;
        subject.write("products.csv", &format!("id,stock\n{}", shop.catalogue(',')))
    }

    /// One process in the `all` role, selling the shop's stock.
    pub fn open(binary: &Path, shop: &Shop, settings: &Value) -> Result<Self> {
        let mut gateway = Self::prepare(binary, shop, settings)?;
        gateway.start("all")?;
        gateway.await_left(shop.units())?;
        Ok(gateway)
    }

    /// The same after other users have ordered every unit.
    pub fn sold_out(binary: &Path, shop: &Shop, settings: &Value) -> Result<Self> {
        let gateway = Self::open(binary, shop, settings)?;
        let units = shop.stock.iter().enumerate().flat_map(|(product, units)| (0..*units).map(move |_| product));
        let winners = units.zip(FIRST_WINNER..).map(|(product, number)| User { product, ..User::new(number) });
        Load::new(&gateway.subject.http, &Script::http1(shop::ordered(), winners.map(User::buy))).fill()?;
        gateway.await_left(0)?;
        Ok(gateway)
    }

    /// Marks this as the Dropgate that `--before` names.
    pub fn earlier(mut self) -> Self {
        (self.subject.name, self.subject.role) = ("The earlier Dropgate", Role::Before);
        self
    }

    /// Returns the time until it was ready.
    pub fn start(&mut self, role: &str) -> Result<Duration> {
        let mut command = Command::new(&self.binary);
        command.args(["run", "-c", "dropgate.yaml", "--role", role]);
        let started = Instant::now();
        self.subject.spawn(Core::Server, command);
        while self.call("GET", "/readyz").is_err() {
            let ended = self.subject.process.as_mut().and_then(|process| process.exit_status());
            ensure!(ended.is_none() && started.elapsed() < TIMEOUT, "dropgate did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(started.elapsed())
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.subject.process.take()
            && process.exit_status().is_none()
        {
            process.signal(Signal::TERM);
            block_until("dropgate ends", || process.exit_status());
        }
    }

    fn log(&self) -> String {
        let log = std::fs::read_to_string(self.subject.dir.path().join("log")).unwrap_or_default();
        log[log.floor_char_boundary(log.len().saturating_sub(1500))..].to_owned()
    }

    /// A request of the operator API that must succeed.
    pub fn call(&self, method: &'static str, path: &str) -> Result<String> {
        let reply = ask(&self.admin, &Request { method, path: path.into(), headers: Vec::new() }.login(ADMIN_TOKEN))?;
        let body = String::from_utf8(reply.body)?;
        ensure!(reply.status == 200, "{method} {path}: {} {body}", reply.status);
        Ok(body)
    }

    /// A call of the operator API for each of `bodies`.
    pub fn posts(&self, expect: Expect, path: &str, bodies: impl Iterator<Item = Value>) -> Load {
        Load::new(&self.admin, &Script::posts(expect, ADMIN_TOKEN, bodies.map(|body| (path.into(), body.to_string()))))
    }

    /// A call of the operator API, with no body, to each of `paths`.
    pub fn calls(&self, expect: Expect, paths: impl Iterator<Item = String>) -> Load {
        Load::new(&self.admin, &Script::posts(expect, ADMIN_TOKEN, paths.map(|path| (path, String::new()))))
    }

    /// What a command printed, which must succeed.
    pub fn command(&self, args: &[&str]) -> Result<String> {
        let output = Command::new(&self.binary).args(args).current_dir(&self.subject.dir).output()?;
        ensure!(output.status.success(), "dropgate {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.call("GET", path)?)?)
    }

    /// The sum of the series that start with `dropgate_` and `name`.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let (text, name) = (self.call("GET", "/metrics")?, format!("dropgate_{name}"));
        let series = text.lines().filter(|line| line.starts_with(&name));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    /// Asks every 10 ms until `probe` gives a value.
    pub fn until<T>(&self, what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            if let Some(value) = probe()? {
                return Ok(value);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("waited {TIMEOUT:?} until {what}:\n{}", self.log())
    }

    pub fn await_left(&self, units: u64) -> Result<()> {
        self.until("the stock is known", || Ok((self.get("/status")?["sales"][0]["left"] == units).then_some(())))
    }

    /// Orders that this process has moved to `status`.
    pub fn orders(&self, status: &str) -> Result<usize> {
        Ok(self.metric(&format!(r#"orders_total{{status="{status}"}}"#))? as usize)
    }

    pub fn audit(&self, sale: &str) -> Result<()> {
        let audit = self.get(&format!("/sales/{sale}/audit"))?;
        ensure!(audit["ok"] == true, "the audit failed: {}", audit["problems"]);
        Ok(())
    }
}
