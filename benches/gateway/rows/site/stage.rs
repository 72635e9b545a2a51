//! An origin and what stands in front of it, set up for one play.

use anyhow::{Context, Result};
use dropgate::loadgen::Target;

use super::origin::{Kind, Origin};
use super::scripts;
use super::visitors::{Seen, Visitors};
use crate::Options;
use crate::load::{Load, Script};
use crate::machine::Core;
use crate::servers::Redis;
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, Gateway, Subject};

/// The first users hold orders.
pub const HOLDERS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    Nothing,
    Gateways(usize),
    /// One gateway, with the routes and the session logins that scripts try to use.
    GatewayWithRoutes,
    Nginx,
    Haproxy,
}

impl Front {
    pub fn name(self) -> &'static str {
        match self {
            Front::Nothing => "None",
            Front::Gateways(_) | Front::GatewayWithRoutes => "Dropgate",
            Front::Nginx => "nginx `limit_conn`",
            Front::Haproxy => "HAProxy `maxconn`, holders first",
        }
    }
}

/// They stop when this is dropped.
#[derive(Default)]
struct Servers {
    fronts: Vec<Target>,
    gateways: Vec<Gateway>,
    peer: Option<Subject>,
    redis: Option<Redis>,
}

impl Servers {
    fn start(options: &Options, front: Front, origin: &Origin, workers: usize) -> Result<Self> {
        let shop = Shop { origin: Some(origin.address), ..Shop::new(1, 10) };
        let peer = match front {
            Front::Nothing => return Ok(Self { fronts: vec![Target::plain(origin.address)], ..Self::default() }),
            Front::Gateways(count) => return Self::gateways(options, &shop, count, |_| {}),
            Front::GatewayWithRoutes => {
                return Self::gateways(options, &shop, 1, |all| scripts::add_routes(all, origin));
            }
            Front::Nginx => subjects::nginx_with_limit(&shop, workers)?,
            Front::Haproxy => subjects::haproxy_with_limit(&shop, workers, users(0..HOLDERS, 1))?,
        };
        Ok(Self { fronts: vec![peer.http.clone()], peer: Some(peer), ..Self::default() })
    }

    fn gateways(options: &Options, shop: &Shop, count: usize, edit: impl Fn(&mut serde_json::Value)) -> Result<Self> {
        let (mut settings, mut servers) = (subjects::settings(shop), Self::default());
        settings["auth"]["cookie"] = shop::LOGIN_COOKIE.into();
        edit(&mut settings);
        if count > 1 {
            settings["redis"] = servers.redis.insert(Core::Server.host(Redis::start)).url().into();
        }
        for nth in 0..count {
            let mut gateway = Gateway::prepare(&options.binary, shop, &settings)?;
            gateway.start(if nth == 0 { "all" } else { "gateway" })?;
            gateway.await_left(shop.units())?;
            servers.fronts.push(gateway.subject.http.clone());
            servers.gateways.push(gateway);
        }
        Load::new(&servers.fronts[0], &Script::http1(shop::ordered(), users(0..HOLDERS, 1).map(User::buy))).fill()?;
        servers.gateways.iter().try_for_each(|gateway| gateway.await_left(shop.units() - HOLDERS as u64))?;
        Ok(servers)
    }
}

/// Starts an origin and its front, and runs `job` with their visitors.
pub fn with_shop<T>(
    options: &Options,
    front: Front,
    (kind, workers): (Kind, usize),
    job: impl AsyncFnOnce(&Visitors) -> Result<T>,
) -> Result<(T, Seen)> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let origin = runtime.block_on(async { Origin::start(kind, workers) })?;
    let servers = Servers::start(options, front, &origin, workers)?;
    let visitors = Visitors { fronts: &servers.fronts, origin: &origin, seen: Default::default() };
    let played = (runtime.block_on(job(&visitors))?, visitors.seen.take());
    // A gateway that stops waits for its requests at the origin.
    drop(runtime);
    drop((servers.peer, servers.gateways, servers.redis));
    Ok(played)
}

/// Visitors mostly wait, so several plays can share the cores.
pub fn together<Case: Sync, T: Send>(cases: &[Case], play: impl Fn(&Case) -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = cases.iter().map(|case| scope.spawn(|| play(case))).collect();
        threads.into_iter().map(|thread| thread.join().ok().context("a play panicked")?).collect()
    })
}
