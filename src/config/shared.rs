//! Splits the file into the rules that a fleet shares and the settings that stay on the machine, and joins them again.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_yaml::{Mapping, Value};

/// Every other setting is local. No setting here may hold a secret, except those in `LOCAL_IN_CAPTCHA`.
const SHARED: [&str; 12] = [
    "sales",
    "timezone",
    "retention",
    "limits",
    "shadow",
    "deny",
    "allow",
    "test_accounts",
    "ipv6_prefix",
    "site.routes",
    "site.room",
    "site.maintenance",
];
/// The URL stays with the secret, so no revision can make a process send its secret elsewhere.
const LOCAL_IN_CAPTCHA: [&str; 2] = ["secret", "verify_url"];
/// Stands in where a revision has a captcha that this process's file lacks. Nobody then passes it.
pub const NO_CAPTCHA_SECRET: &str = "(no secret)";
const NO_CAPTCHA_URL: &str = "https://captcha.invalid/";
const FORMAT: u32 = 1;
/// Of a revision's body.
pub const MOST_BYTES: usize = 256 << 20;

/// `key` is a setting's full name, such as `sales.launch.opens`.
pub fn is_shared(key: &str) -> bool {
    let is_captchas = |name: &&str| key.strip_suffix(name).is_some_and(|rest| rest.ends_with(".challenge."));
    super::is_under(&SHARED, key) && !LOCAL_IN_CAPTCHA.iter().any(is_captchas)
}

/// A revision's body.
#[derive(Serialize, Deserialize)]
pub(super) struct SharedPart {
    format: u32,
    /// By the names in `SHARED`.
    settings: BTreeMap<String, Value>,
    /// The text of each file that the settings name, by the setting's full name.
    pub files: BTreeMap<String, String>,
}

pub(super) struct LocalPart {
    settings: Value,
    /// Each captcha as written, with its sale's id. Those under `captchas` have none.
    captchas: Vec<(Value, Mapping)>,
}

pub(super) fn split(mut settings: Value) -> (LocalPart, SharedPart) {
    let mut captchas: Vec<_> = listed_captchas(&settings).into_iter().map(|listed| (Value::Null, listed)).collect();
    for (sale, captcha) in captchas_in(&mut settings) {
        captchas.push((sale, captcha.clone()));
        LOCAL_IN_CAPTCHA.iter().for_each(|name| _ = captcha.remove(name));
    }
    let mut take = |key: &str| match key.split_once('.') {
        Some((section, name)) => settings.get_mut(section)?.as_mapping_mut()?.remove(name),
        None => settings.as_mapping_mut()?.remove(key),
    };
    let shared = SHARED.iter().filter_map(|key| Some((key.to_string(), take(key)?))).collect();
    (LocalPart { settings, captchas }, SharedPart { format: FORMAT, settings: shared, files: BTreeMap::new() })
}

/// A sale's captcha may leave its local settings to the entry of `captchas` that has its `site_key`.
pub(super) fn complete_captchas(settings: &mut Value) {
    let listed = listed_captchas(settings);
    for (_, captcha) in captchas_in(settings) {
        let Some(own) = listed.iter().find(|own| own.get("site_key") == captcha.get("site_key")) else { continue };
        for (name, value) in LOCAL_IN_CAPTCHA.into_iter().filter_map(|name| Some((name, own.get(name)?))) {
            captcha.entry(name.into()).or_insert(value.clone());
        }
    }
}

fn listed_captchas(settings: &Value) -> Vec<Mapping> {
    settings["captchas"].as_sequence().into_iter().flatten().filter_map(Value::as_mapping).cloned().collect()
}

impl SharedPart {
    pub fn has_sales(&self) -> bool {
        self.settings.contains_key("sales")
    }

    pub fn parse(body: &str) -> Result<SharedPart> {
        let part: SharedPart = serde_json::from_str(body).context("the revision cannot be read")?;
        ensure!(part.format == FORMAT, "the revision is from a later release; upgrade Dropgate");
        Ok(part)
    }

    pub fn to_body(&self) -> Result<String> {
        let body = serde_json::to_string(self)?;
        ensure!(body.len() <= MOST_BYTES, "the catalogues and lists come to more than {} MiB", MOST_BYTES >> 20);
        Ok(body)
    }
}

impl LocalPart {
    pub fn is_empty(&self) -> bool {
        let is_empty = |section: &Value| section.as_mapping().is_some_and(Mapping::is_empty);
        self.settings.as_mapping().is_some_and(|sections| sections.values().all(is_empty))
    }

    /// The settings as if one file held both parts.
    pub fn join(&self, shared: &SharedPart) -> Result<Value> {
        let mut settings = self.settings.clone();
        for (key, value) in &shared.settings {
            ensure!(
                SHARED.contains(&key.as_str()),
                "{key}: this release does not share that setting; upgrade Dropgate"
            );
            *key.split('.').fold(&mut settings, |section, name| &mut section[name]) = value.clone();
        }
        for (sale, captcha) in captchas_in(&mut settings) {
            // A secret belongs to a site key, so another sale's will do if it has the same one.
            let fitting = self.captchas.iter().filter(|(_, own)| own.get("site_key") == captcha.get("site_key"));
            let own = fitting.max_by_key(|(id, _)| *id == sale).map(|(_, own)| own);
            for (name, stand_in) in LOCAL_IN_CAPTCHA.into_iter().zip([NO_CAPTCHA_SECRET, NO_CAPTCHA_URL]) {
                captcha.insert(name.into(), own.and_then(|own| own.get(name).cloned()).unwrap_or(stand_in.into()));
            }
        }
        Ok(settings)
    }
}

fn captchas_in(settings: &mut Value) -> impl Iterator<Item = (Value, &mut Mapping)> {
    settings.get_mut("sales").and_then(Value::as_sequence_mut).into_iter().flatten().filter_map(|sale| {
        let id = sale.get("id")?.clone();
        let challenge = sale.get_mut("challenge")?.as_mapping_mut()?;
        (challenge.get("kind")? == "captcha").then_some((id, challenge))
    })
}
