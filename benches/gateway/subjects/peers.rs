//! nginx and HAProxy, started from the files in benches/peers.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Role, Subject};
use crate::machine::Core;
use crate::servers::{Redis, free_address};
use crate::shop::{self, Shop, User};

/// How every page of the origin starts.
pub const PAGE_MARK: &str = "<!doctype html><title>Shop</title>";
/// The `ETag` that plain.conf gives the cached pages.
pub const PAGE_TAG: &str = "\"v1\"";

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");

/// HAProxy's default. A file that it returns must fit in one buffer, with the room that it keeps for headers.
const HAPROXY_BUFFER: usize = 16 << 10;
const HAPROXY_HEADER_ROOM: usize = 1536;

static HAPROXY: OnceLock<PathBuf> = OnceLock::new();

/// A file that a peer serves by itself.
pub struct StaticFile<'a> {
    /// The path that browsers ask for.
    pub path: &'a str,
    pub content_type: &'a str,
    pub text: &'a str,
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

/// Writes it, and a copy that is compressed at the highest level. Returns the copy's name and size.
fn write_compressed(subject: &Subject, file: &StaticFile) -> Result<(String, usize)> {
    let name = format!(".{}{}", file.path, if file.path.ends_with('/') { "index.html" } else { "" });
    subject.write(&name, file.text)?;
    let status = Command::new("brotli").args(["--best", "--keep", &name]).current_dir(&subject.dir).status();
    ensure!(status.is_ok_and(|status| status.success()), "`brotli` failed; scripts/setup.sh installs it");
    let copy = name + ".br";
    let size = subject.dir.path().join(&copy).metadata()?.len();
    Ok((copy, size as usize))
}

pub fn nginx_with_files(shop: &Shop, files: &[StaticFile]) -> Result<Subject> {
    let subject = prepare("nginx + Lua, `brotli_static`", Role::Peer, shop, json!({}))?;
    files.iter().try_for_each(|file| write_compressed(&subject, file).map(drop))?;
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

/// Names the binary that every row starts.
pub fn use_haproxy(binary: &Path) -> Result<()> {
    let binary = binary.canonicalize().with_context(|| format!("--haproxy {}", binary.display()))?;
    HAPROXY.get_or_init(|| binary);
    Ok(())
}

fn haproxy_command() -> Command {
    HAPROXY.get().map_or_else(|| command("haproxy"), Command::new)
}

fn launch_haproxy(subject: Subject, file: &str) -> Subject {
    let mut haproxy = haproxy_command();
    haproxy.args(["-db", "-f", file]);
    subject.launch(Core::Server, haproxy)
}

pub fn haproxy(shop: &Shop) -> Result<Subject> {
    haproxy_with_files(shop, &[])
}

/// It answers with each file's compressed copy from memory, before any check of the sale.
pub fn haproxy_with_files(shop: &Shop, files: &[StaticFile]) -> Result<Subject> {
    let subject = prepare("HAProxy", Role::Peer, shop, json!({}))?;
    let (mut rules, mut buffer) = (String::new(), HAPROXY_BUFFER);
    for file @ StaticFile { path, content_type, .. } in files {
        let (copy, size) = write_compressed(&subject, file)?;
        buffer = buffer.max(size + HAPROXY_HEADER_ROOM);
        rules += &format!(
            "    http-request return content-type {content_type} file {copy} hdr content-encoding br \
             hdr vary accept-encoding hdr cache-control public,max-age=3600 if {{ path {path} }}\n"
        );
    }
    let config = subject.read("haproxy.cfg")?.replace("{{files}}", &rules).replace("{{buffer}}", &buffer.to_string());
    subject.write("haproxy.cfg", &config)?;
    Ok(launch_haproxy(subject, "haproxy.cfg"))
}

/// HAProxy that lets `capacity` requests at the origin and queues the rest, with those of `holders` first.
pub fn haproxy_with_limit(shop: &Shop, capacity: usize, holders: impl Iterator<Item = User>) -> Result<Subject> {
    let subject = prepare("HAProxy", Role::Peer, shop, json!({ "capacity": capacity }))?;
    subject.write("holders.acl", &holders.map(|holder| holder.id() + "\n").collect::<String>())?;
    Ok(launch_haproxy(subject, "limit.cfg"))
}

/// Such as "nginx 1.22.1 on OpenSSL 3.0.19 and HAProxy 3.4.0 on AWS-LC 5.16.0".
pub fn peer_versions() -> &'static str {
    static VERSIONS: LazyLock<String> = LazyLock::new(|| {
        let printed = |command: &mut Command| {
            let output = command.output().map(|output| [output.stdout, output.stderr].concat());
            String::from_utf8_lossy(&output.unwrap_or_default()).into_owned()
        };
        let (nginx, haproxy) = (printed(command("nginx").arg("-V")), printed(haproxy_command().arg("-vv")));
        // The words that follow the first of `labels` that the text has.
        let after = |text: &str, labels: &[&str], words: usize| {
            let rest = labels.iter().find_map(|label| text.split_once(label)).map_or("unknown", |(_, rest)| rest);
            rest.split_whitespace().take(words).collect::<Vec<_>>().join(" ")
        };
        format!(
            "nginx {} on {} and HAProxy {} on {}",
            after(&nginx, &["nginx/"], 1),
            after(&nginx, &["running with ", "built with "], 2),
            after(&haproxy, &["HAProxy version "], 1).split('-').next().unwrap_or_default(),
            after(&haproxy, &["Running on SSL library version :", "Running on OpenSSL version :"], 2),
        )
    });
    &VERSIONS
}
