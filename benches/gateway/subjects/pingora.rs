//! Pingora's proxy with no hook but the choice of origin: the least that a page proxied by Dropgate can cost.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use async_trait::async_trait;
use pingora::modules::http::HttpModules;
use pingora::prelude::{HttpPeer, ProxyHttp, Server, Session, http_proxy_service};
use pingora::server::configuration::ServerConf;

use super::{Role, Subject};
use crate::machine::Core;

pub const BARE_PINGORA: &str = "Bare Pingora";

pub fn bare_pingora(origin: SocketAddr) -> Result<Subject> {
    let subject = Subject::new(BARE_PINGORA, Role::Aside)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args([format!("--floor={}", subject.http.address), format!("--floor-origin={origin}")]);
    Ok(subject.launch(Core::Server, command))
}

struct Proxy(HttpPeer);

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = ();

    fn new_ctx(&self) {}

    /// Dropgate leaves out the idle compression module too.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn upstream_peer(&self, _: &mut Session, (): &mut ()) -> pingora::Result<Box<HttpPeer>> {
        Ok(Box::new(self.0.clone()))
    }
}

pub fn serve_pingora(address: SocketAddr, origin: SocketAddr) -> ! {
    let mut server = Server::new_with_opt_and_conf(None, ServerConf { work_stealing: false, ..ServerConf::default() });
    let mut service = http_proxy_service(&server.configuration, Proxy(HttpPeer::new(origin, false, String::new())));
    service.add_tcp(&address.to_string());
    server.add_service(service);
    server.run_forever()
}
