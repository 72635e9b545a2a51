//! The commands that need no running process: `init`, `check` and `jwt`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{ConfigFile, say};
use crate::clock;
use crate::config::values::Span;
use crate::config::{Config, Sale, Secrets, money};
use crate::domain::ids::{self, UserId};
use crate::domain::time::Stamp;

const SECRET_FILES: [&str; 3] = ["secret.key", "jwt.key", "admin.token"];

pub fn fresh_secret() -> String {
    hex::encode(ids::random::<32>())
}

pub fn init(dir: &Path) -> Result<()> {
    let config = dir.join("dropgate.yaml");
    let mut files: Vec<_> = SECRET_FILES.iter().map(|name| (dir.join(name), fresh_secret() + "\n", 0o600)).collect();
    files.push((config.clone(), include_str!("../../conf/dropgate.yaml").into(), 0o644));
    for (path, ..) in files.iter().rev() {
        ensure!(!path.exists(), "{} is already there; nothing was written", path.display());
    }
    let site = dir.join("public");
    // A site that is already there is served as it is.
    if !site.exists() {
        std::fs::create_dir_all(&site).with_context(|| format!("cannot create {}", site.display()))?;
        files.push((site.join("index.html"), include_str!("../../conf/index.html").into(), 0o644));
    }
    for (path, content, mode) in files {
        let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(content.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format_args!("Wrote {} and its secrets. Its site is {}.", config.display(), site.display()))?;
    say(format_args!("Run `dropgate run -c {}`, and open http://127.0.0.1:8080/", config.display()))
}

pub fn check(path: &Path, secrets: Secrets) -> Result<()> {
    let is_only_rules = secrets == Secrets::None && Config::is_rules_file(path);
    let (config, rules) = if is_only_rules { Config::load_rules(path) } else { Config::load_with(path, secrets) }?;
    match secrets {
        Secrets::None => say(format_args!("{} is valid; its secrets were not read.", path.display()))?,
        _ => say(format_args!("{} is valid (rules {}).", path.display(), config.hash))?,
    }
    if rules.follows_fleet {
        say("  It has no `sales`, so its process follows the fleet's rules.")?;
    }
    for sale in config.sales.iter().filter(|sale| !sale.id.is_practice()) {
        let time = |at, unset: &str| Stamp(at).text().map_or(unset.into(), |_| Stamp(at).to_string());
        let (products, units) = (sale.catalogue.products().len(), sale.catalogue.total_stock);
        let (opens, closes) = (time(sale.terms.opens, "at once"), time(sale.terms.closes, "never"));
        let invited = sale.entry.invited.as_ref().map(|users| format!(", invited {}", users.len())).unwrap_or_default();
        say(format_args!(
            "  {}: products {products}, units {units}, opens {opens}, closes {closes}{invited}{}",
            sale.id,
            prices(sale)
        ))?;
    }
    if !config.auth.keys.is_empty() {
        // A key set may hold keys that are passed over, so say which count.
        let ids: Vec<_> = config.auth.keys.iter().map(|key| key.id.as_deref().unwrap_or("(no kid)")).collect();
        say(format_args!("  public keys: {}", ids.join(", ")))?;
    }
    let (users, ranges) = (config.policy.denied_users.len(), config.policy.denied_ips.ranges());
    if users + ranges > 0 {
        say(format_args!("  denied: users {users}, address ranges {ranges}"))?;
    }
    config.unused.iter().try_for_each(|line| say(format_args!("  {line}")))
}

/// As money, so that a price in the wrong unit stands out.
fn prices(sale: &Sale) -> String {
    let (products, currency) = (sale.catalogue.products(), sale.terms.currency.as_deref());
    let prices = || products.iter().filter(|product| product.has_price).map(|product| product.price);
    let Some((least, most)) = prices().min().zip(prices().max()) else { return ", no prices".into() };
    let mut text = format!(", price {}", money::show(least, currency));
    if most > least {
        text += &format!(" to {}", money::show(most, currency));
    }
    if currency.is_none() {
        text += " in the smallest unit";
    }
    match products.len() - prices().count() {
        0 => text,
        unpriced => format!("{text}, {unpriced} with no price"),
    }
}

#[derive(clap::Args)]
pub struct JwtArgs {
    #[command(flatten)]
    file: ConfigFile,
    user: String,
    /// How long the token lasts
    #[arg(long, default_value = "1h")]
    ttl: Span,
    /// A further claim; a value that is not JSON is taken as text
    #[arg(long, value_name = "NAME=JSON", value_parser = claim)]
    claim: Vec<(String, Value)>,
}

fn claim(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=JSON")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub fn jwt(args: JwtArgs) -> Result<()> {
    let auth = Config::load_with(&args.file.config, Secrets::OfGateway)?.0.auth;
    let secret =
        auth.secrets.first().context("`jwt` needs `auth.secret`; with public keys, only the shop can sign logins")?;
    let user = UserId::new(&args.user).context("a user id is 1 to 255 bytes of plain text")?;
    let mut claims = json!({auth.user_claim: user, "exp": (clock::wall() + args.ttl.millis()) / 1000});
    let expected = [("iss", auth.issuers.into_iter().next()), ("aud", auth.audience)]
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value?.into())));
    expected.chain(args.claim).for_each(|(name, value): (String, Value)| claims[name] = value);
    say(crate::gate::auth::jwt::hs256(secret.as_ref(), &claims)?)
}
