//! The listening sockets: bound before anything else starts, or taken over from the process before.

use std::fmt;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use super::Role;
use crate::config::Config;
use crate::edge::Listener;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub struct Listeners {
    pub public: Vec<Listener>,
    pub admin: TcpListener,
    admin_scheme: &'static str,
}

impl Listeners {
    pub fn open(config: &Config, role: Role, mut inherited: Vec<TcpListener>) -> Result<Listeners> {
        let mut open = |key: &str, address: SocketAddr| match inherited
            .iter()
            .position(|socket| socket.local_addr().is_ok_and(|own| own == address))
        {
            Some(at) => Ok(inherited.swap_remove(at)),
            None => bind(address).with_context(|| format!("{key}: cannot listen on {address}")),
        };
        let mut public = Vec::new();
        for (key, address, tls) in
            [("listen.http", config.listen.http, false), ("listen.https", config.listen.https, true)]
        {
            if let Some(address) = address.filter(|_| role != Role::Worker) {
                public.push(Listener { socket: open(key, address)?, tls });
            }
        }
        let admin_scheme = if config.admin.certificate.is_some() { "https" } else { "http" };
        Ok(Listeners { public, admin: open("admin.listen", config.admin.listen)?, admin_scheme })
    }

    pub fn all(&self) -> impl Iterator<Item = &TcpListener> {
        self.public.iter().map(|listener| &listener.socket).chain([&self.admin])
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

impl fmt::Display for Listeners {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |socket: &TcpListener| socket.local_addr().map_err(|_| fmt::Error);
        for Listener { socket, tls } in &self.public {
            write!(out, "buyers at {}://{}, ", if *tls { "https" } else { "http" }, address(socket)?)?;
        }
        write!(out, "operators at {}://{}", self.admin_scheme, address(&self.admin)?)
    }
}
