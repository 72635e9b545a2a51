//! nginx and HAProxy, started from the files in benches/peers.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{IDENTITY, Role, Subject};
use crate::machine::Core;
use crate::servers::{Redis, free_address};
use crate::shop::{self, Shop};

/// How every page of the origin starts.
pub const PAGE_MARK: &str = "<!doctype html><title>Shop</title>";
/// The `ETag` that plain.conf gives the cached pages.
pub const PAGE_TAG: &str = "\"v1\"";

macro_rules! peer_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../peers/", $name)))),*] };
}

const FILES: [(&str, &str); 7] =
    peer_files!("nginx.conf", "plain.conf", "init.lua", "serve.lua", "gate.lua", "crypto.lua", "haproxy.cfg");

/// Writes the peers' files with each `{{name}}` filled in; Lua reads the same values from settings.json.
fn prepare(name: &'static str, role: Role, shop: &Shop, mut values: Value) -> Result<Subject> {
    let subject = Subject::new(name, role)?;
    let common = json!({
        "http": subject.http.address, "https": subject.https, "origin": shop.origin.unwrap_or_else(free_address),
        "sale": shop::SALE, "opens": shop::opens_s(), "closes": shop::closes_s(), "burst": shop.burst,
        "secret": shop::SECRET, "secret_base64": STANDARD.encode(shop::SECRET), "login_secret": shop::LOGIN_SECRET,
        "rs256": u8::from(shop.rsa_key.is_some()), "remember": shop.peers_remember as u8,
        "denied_user": shop::DENIED_USER,
    });
    let mut files = FILES.map(|(name, text)| (name, text.to_owned()));
    for (key, value) in common.as_object().into_iter().flatten() {
        let filling = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        files.iter_mut().for_each(|(_, text)| *text = text.replace(&format!("{{{{{key}}}}}"), &filling));
        values[key] = value.clone();
    }
    files.iter().try_for_each(|(name, text)| subject.write(name, text))?;
    subject.write("settings.json", &values.to_string())?;
    subject.write("products.map", &shop.catalogue(' '))?;
    subject.write("login.pem", shop.rsa_key.as_deref().unwrap_or_default())?;
    Ok(subject)
}

/// Debian keeps both peers off a normal user's `PATH`.
fn command(program: &str) -> Command {
    let in_sbin = Path::new("/usr/sbin").join(program);
    if in_sbin.exists() { Command::new(in_sbin) } else { Command::new(program) }
}

fn launch_nginx(subject: Subject, core: Core, file: &str) -> Subject {
    let mut nginx = command("nginx");
    nginx.arg("-p").arg(subject.dir.path()).args(["-c", file]);
    subject.launch(core, nginx)
}

pub fn nginx(shop: &Shop) -> Result<Subject> {
    Ok(launch_nginx(prepare("nginx + Lua", Role::Peer, shop, json!({}))?, Core::Server, "nginx.conf"))
}

pub fn nginx_with_redis(shop: &Shop, redis: &Redis) -> Result<Subject> {
    let stock: Vec<_> = shop.stock.iter().enumerate().map(|(n, units)| (shop::product_id(n), *units)).collect();
    redis::cmd("HSET").arg("stock").arg(stock).exec(&mut redis.connect()?)?;
    let script: String = redis.try_query(&["SCRIPT", "LOAD", include_str!("../../peers/deduct.lua")])?;
    let values = json!({ "redis_port": redis.port(), "script": script });
    Ok(launch_nginx(prepare("nginx + Lua + Redis", Role::Peer, shop, values)?, Core::Server, "nginx.conf"))
}

pub fn nginx_return() -> Result<Subject> {
    let subject = prepare("nginx `return`, no checks", Role::Aside, &Shop::new(0, 0), json!({}))?;
    Ok(launch_nginx(subject, Core::Server, "plain.conf"))
}

/// Serves `/cached/N.html` and `/proxied/N.html` for each size `N`, from the load's core.
pub fn origin(page_sizes: &[usize]) -> Result<Subject> {
    let subject = prepare("origin", Role::Aside, &Shop::new(0, 0), json!({}))?;
    for size in page_sizes {
        subject.write(&format!("{size}.html"), &(PAGE_MARK.to_owned() + &"x".repeat(size - PAGE_MARK.len())))?;
    }
    Ok(launch_nginx(subject, Core::Load, "plain.conf"))
}

pub fn haproxy(shop: &Shop) -> Result<Subject> {
    let subject = prepare("HAProxy", Role::Peer, shop, json!({}))?;
    subject.write("both.pem", &format!("{}{}", IDENTITY.0, IDENTITY.1))?;
    let mut haproxy = command("haproxy");
    haproxy.args(["-db", "-f", "haproxy.cfg"]);
    Ok(subject.launch(Core::Server, haproxy))
}
