//! `dropgate demo`: the real gateway in front of a small shop, with everything in a temporary folder.

mod rounds;
mod shop;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};

use self::rounds::Demo;
use super::say;
use crate::process::{self, Role};

#[derive(clap::Args)]
pub struct Args {
    /// Sell through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The shop's port [default: 8080, or any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Simulated buyers for each sale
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
    let addresses = rounds::Addresses { public, admin: free_port(9090)?, origin: origin.local_addr()? };
    let demo = Arc::new(Demo::new(folder.path().join("dropgate.yaml"), addresses, args.redis, args.crowd)?);
    let welcome = welcome(&demo)?;
    process::run(&demo.config.clone(), Role::All, move || {
        tokio::spawn(async move {
            if let Err(error) = shop::serve(origin, demo).await {
                tracing::error!("the demo shop stopped: {error:#}");
            }
        });
        let _ = say(welcome);
    })
}

fn welcome(demo: &Demo) -> Result<String> {
    let rounds::Addresses { public, admin, .. } = demo.addresses;
    let product = format!("http://{public}/drop/sales/launch/products/phone");
    Ok(format!(
        r#"
The shop:       http://{public}/
The dashboard:  http://{admin}/#token={token}

Or buy a unit from a shell:

JWT={jwt}
TOKEN=$(curl -s -X POST -H "Authorization: Bearer $JWT" {product}/token | sed 's/.*"token":"\([^"]*\)".*/\1/')
curl -s -X POST -H "Authorization: Bearer $JWT" -H "X-Drop-Token: $TOKEN" {product}/buy

Operator commands take `-c {config}`. Ctrl-C stops the demo and removes its data."#,
        token = demo.admin_token,
        jwt = demo.login("demo-buyer")?,
        config = demo.config.display(),
    ))
}
