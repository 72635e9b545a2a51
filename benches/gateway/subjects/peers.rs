//! nginx and HAProxy, started from the files in benches/peers.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Role, Subject};
use crate::machine::Core;
use crate::servers::{Redis, free_address};
use crate::shop::{self, Shop};

/// How every page of the origin starts.
pub const PAGE_MARK: &str = "<!doctype html><title>Shop</title>";
/// The `ETag` that plain.conf gives the cached pages.
pub const PAGE_TAG: &str = "\"v1\"";

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");

/// The best coding that nginx has its files in.
#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Brotli,
}

/// Writes the peers' files with each `{{name}}` filled in; Lua reads the same values from settings.json.
fn prepare(name: &'static str, role: Role, shop: &Shop, extra: Value) -> Result<Subject> {
    let subject = Subject::new(name, role)?.with_certificate(shop.certificate)?;
    let mut values = json!({
        "http": subject.http.address, "https": subject.https, "origin": shop.origin.unwrap_or_else(free_address),
        "sale": shop::SALE, "opens": shop::opens_s(), "closes": shop::closes_s(), "burst": shop.burst,
        "secret": shop::SECRET, "secret_base64": STANDARD.encode(shop::SECRET), "login_secret": shop::LOGIN_SECRET,
        "rs256": u8::from(shop.rsa_key.is_some()), "remember": shop.peers_remember as u8,
        "denied_user": shop::DENIED_USER, "login_cookie": shop::LOGIN_COOKIE,
    });
    extra.as_object().into_iter().flatten().for_each(|(key, value)| values[key] = value.clone());
    for file in std::fs::read_dir(FILES)? {
        let file = file?;
        let mut text = std::fs::read_to_string(file.path())?;
        for (key, value) in values.as_object().into_iter().flatten() {
            let filling = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            text = text.replace(&format!("{{{{{key}}}}}"), &filling);
        }
        subject.write(&file.file_name().to_string_lossy(), &text)?;
    }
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

/// nginx + Lua with files to serve, each compressed beforehand at the highest level.
pub fn nginx_with_files(shop: &Shop, files: &[(&str, &str)], compression: Compression) -> Result<Subject> {
    let (name, role, programs) = match compression {
        Compression::Brotli => ("nginx + Lua, `brotli_static`", Role::Peer, &["gzip", "brotli"][..]),
        Compression::Gzip => ("nginx + Lua, `gzip_static`", Role::Aside, &["gzip"][..]),
    };
    let subject = prepare(name, role, shop, json!({}))?;
    for (file, text) in files {
        subject.write(file, text)?;
        for program in programs {
            let status = Command::new(program).args(["--best", "--keep", file]).current_dir(&subject.dir).status();
            ensure!(status.is_ok_and(|status| status.success()), "`{program}` failed; scripts/setup.sh installs it");
        }
    }
    Ok(launch_nginx(subject, Core::Server, "nginx.conf"))
}

/// nginx that lets `capacity` requests at the origin and refuses the rest.
pub fn nginx_with_limit(shop: &Shop, capacity: usize) -> Result<Subject> {
    Ok(launch_nginx(prepare("nginx", Role::Peer, shop, json!({ "capacity": capacity }))?, Core::Server, "limit.conf"))
}

pub fn cdn(gateway: SocketAddr) -> Result<Subject> {
    let subject = prepare("CDN", Role::Aside, &Shop { origin: Some(gateway), ..Shop::new(0, 0) }, json!({}))?;
    Ok(launch_nginx(subject, Core::Server, "cdn.conf"))
}

pub fn page(size: usize) -> String {
    PAGE_MARK.to_owned() + &"x".repeat(size - PAGE_MARK.len())
}

/// Serves `/cached/N.html` and `/proxied/N.html` for each size `N`.
pub fn file_server(core: Core, page_sizes: &[usize]) -> Result<Subject> {
    let subject = prepare("nginx", Role::Peer, &Shop::new(0, 0), json!({}))?;
    page_sizes.iter().try_for_each(|size| subject.write(&format!("{size}.html"), &page(*size)))?;
    Ok(launch_nginx(subject, core, "plain.conf"))
}

/// The shop shares the load's core.
pub fn origin(page_sizes: &[usize]) -> Result<Subject> {
    file_server(Core::Load, page_sizes)
}

fn launch_haproxy(subject: Subject, file: &str) -> Subject {
    let mut haproxy = command("haproxy");
    haproxy.args(["-db", "-f", file]);
    subject.launch(Core::Server, haproxy)
}

pub fn haproxy(shop: &Shop) -> Result<Subject> {
    Ok(launch_haproxy(prepare("HAProxy", Role::Peer, shop, json!({}))?, "haproxy.cfg"))
}

/// HAProxy that lets `capacity` requests at the origin and queues the rest.
pub fn haproxy_with_limit(shop: &Shop, capacity: usize) -> Result<Subject> {
    Ok(launch_haproxy(prepare("HAProxy", Role::Peer, shop, json!({ "capacity": capacity }))?, "limit.cfg"))
}
