//! The refusal with RS256 logins that each server has seen before.

use anyhow::{Context, Result};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::front::Front;
use crate::Bench;
use crate::contest::{Entrant, Standings};
use crate::load::{Load, Request, Script};
use crate::machine::Core;
use crate::report::count;
use crate::shop::{self, LoginMemory, Shop, users};
use crate::subjects::{self, Gateway, Role};

const USERS: usize = 50_000;
const FORGETFUL: &str = "verifying each time";

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let key = KeyPair::generate(KeySize::Rsa2048)?;
    let der = STANDARD.encode(key.public_key().as_der()?.as_ref());
    let lines: Vec<_> = der.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    let pem = format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", lines.join("\n"));
    let shop = Shop { rsa_key: Some(pem), ..Shop::new(1, 0) };

    // Signing takes longer than the rest of the row, so both cores do it.
    let crowd = bench.options.size(USERS);
    let (first, second) = std::thread::scope(|scope| {
        let first = Core::Server.host(|| scope.spawn(|| purchases(&key, 0..crowd / 2)));
        (purchases(&key, crowd / 2..crowd), first.join().ok().context("signing panicked"))
    });
    let requests = [second??, first?].concat();
    let standings = contest(bench, &shop, &requests)?;
    let what = format!("RS256 with {} returning users", count(crowd));
    bench.report.lead(&format!("{what}, whom the peers remember too"), &standings);
    let cpu_us = |wanted: &str| {
        let named = standings.all.iter().filter(|one| one.name.contains(wanted));
        named.map(|one| one.typical.cpu_us).reduce(f64::min)
    };
    if let Some(((forgetful_us, floor_us), peer_us)) =
        cpu_us(FORGETFUL).zip(cpu_us("epoll")).zip(standings.best_peer(|round| round.cpu_us))
    {
        bench.report.figure("The bare epoll loop's lead over them, with no checks at all", peer_us / floor_us, "×");
        let what = "Dropgate's lead when the peers verify each request, as they do by default";
        bench.report.figure(what, forgetful_us / standings.ours().cpu_us, "×");
    }
    Ok(())
}

fn purchases(key: &KeyPair, numbers: std::ops::Range<usize>) -> Result<Vec<Request>> {
    let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
    let signed_in = users(numbers, 1).map(|user| {
        let text = format!("{header}.{}", URL_SAFE_NO_PAD.encode(user.claims()));
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature)?;
        Ok(user.buy().login(&format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature))))
    });
    signed_in.collect()
}

/// Neither peer remembers logins unless it is made to, and nginx has two places to keep them. Every way is shown.
fn contest(bench: &mut Bench, shop: &Shop, requests: &[Request]) -> Result<Standings> {
    let script = Script::http1(shop::sold_out(), requests.iter().cloned());
    let remembering = |peers_remember| Shop { peers_remember, ..shop.clone() };
    let gateway = Gateway::open(&bench.options.binary, shop, &subjects::settings(shop))?;
    let front = Front::beside(bench.options, gateway, &remembering(LoginMemory::Own))?;
    front.warm(&script)?;
    let mut others = Vec::new();
    if !bench.options.alone {
        let in_dictionary = subjects::nginx(&remembering(LoginMemory::SharedDictionary))?;
        Load::new(&in_dictionary.http, &script).fill()?;
        others.push((in_dictionary, "logins in a shared dictionary", Role::Peer));
        let forgetful = [subjects::nginx(shop)?, subjects::haproxy(shop)?];
        others.extend(forgetful.map(|peer| (peer, FORGETFUL, Role::Aside)));
        others.push((subjects::floor(None)?, "no checks", Role::Aside));
    }
    let mut entrants = front.entrants(&script);
    for (peer, way, role) in &others {
        entrants
            .push(Entrant::new(peer, Load::new(&peer.http, &script)).named(&format!("{}, {way}", peer.name), *role));
    }
    bench.long_contest(&format!("refusal with RS256 logins, {} returning users", count(script.len())), &mut entrants)
}
