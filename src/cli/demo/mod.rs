//! `dropgate demo`: the real gateway in front of a small shop, with everything in a temporary folder.

mod rounds;
mod shop;
mod slow_page;
mod visitors;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::Commands;

use self::rounds::Demo;
use super::say;
use crate::runtime::{self, Launch, Role};

const REDIS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Sell through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The shop's port, with the dashboard on the next; 0 picks free ports [default: 8080 and 9090, or any free ones]
    #[arg(long)]
    port: Option<u16>,
    /// Simulated buyers for each sale; also adds a slow page that shows the waiting room
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    crowd: u32,
}

fn free_port(preferred: u16) -> Result<SocketAddr> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(preferred).or_else(|_| bind(0))?.local_addr()?)
}

pub fn run(args: Args) -> Result<()> {
    let folder =
        tempfile::Builder::new().prefix("dropgate-demo-").tempdir().context("cannot create a temporary folder")?;
    let origin = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let public = match args.port {
        Some(port @ 1..) => (Ipv4Addr::LOCALHOST, port).into(),
        any => free_port(any.unwrap_or(8080))?,
    };
    let admin = free_port(match args.port {
        None => 9090,
        Some(0) => 0,
        Some(port) => port.wrapping_add(1),
    })?;
    let addresses = rounds::Addresses { public, admin, origin: origin.local_addr()? };
    let demo = Arc::new(Demo::new(folder.path().join("dropgate.yaml"), addresses, args.redis.clone(), args.crowd)?);
    // After an upgrade the new process would have no demo shop, and its folder would be deleted with this one.
    runtime::run(&demo.config, Role::All, Launch::Ephemeral, || {
        let shop = shop::serve(origin, demo.clone());
        tokio::spawn(async {
            if let Err(error) = shop.await {
                tracing::error!("the demo shop stopped: {error:#}");
            }
        });
        let _ = say(welcome(&demo));
    })?;
    let Some(url) = args.redis else { return Ok(()) };
    remove_keys(&url, &demo.redis_prefix)
        .with_context(|| format!("the keys `{}:*` are left in Redis", demo.redis_prefix))
}

fn remove_keys(url: &str, prefix: &str) -> Result<()> {
    let mut redis = redis::Client::open(url)?.get_connection_with_timeout(REDIS_TIMEOUT)?;
    redis.set_read_timeout(Some(REDIS_TIMEOUT))?;
    let keys: Vec<String> = redis.scan_match(format!("{prefix}:*"))?.collect::<Result<_, _>>()?;
    Ok(keys.iter().try_for_each(|key| redis.unlink(key))?)
}

fn welcome(demo: &Demo) -> String {
    let rounds::Addresses { public, admin, .. } = demo.addresses;
    let product = format!("http://{public}/drop/sales/launch/products/phone");
    let room =
        if demo.crowd > 0 { format!("\nA waiting room: http://{public}{}", slow_page::RUSH) } else { String::new() };
    format!(
        r#"
The shop:       http://{public}/
The dashboard:  http://{admin}/#token={token}{room}

Or buy a unit from a shell:

JWT={jwt}
TOKEN=$(curl -s -X POST -H "Authorization: Bearer $JWT" {product}/token | sed 's/.*"token":"\([^"]*\)".*/\1/')
curl -s -X POST -H "Authorization: Bearer $JWT" -H "X-Drop-Token: $TOKEN" {product}/buy

Operator commands take `-c {config}`. Ctrl-C stops the demo and removes its data."#,
        token = demo.admin_token,
        jwt = demo.login("demo-buyer"),
        config = demo.config.display(),
    )
}
