//! What idle connections and the limiter's tables add to a fresh process.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::MILLION;
use super::front::Front;
use crate::Bench;
use crate::load::{Expect, Load, Script};
use crate::machine::memory_bytes;
use crate::report::{MIB, count};
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, Gateway};

const IDLE: usize = 8000;

pub fn idle_connections(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let front = Front::sold_out(bench.options, &Shop::new(1, 10))?;
    let script = Script::http1(shop::sold_out(), users(0..64, 1).map(User::buy));
    front.warm(&script)?;
    for subject in front.subjects() {
        let pids = subject.pids();
        let before = memory_bytes(&pids);
        let mut load = Load::new(&subject.http, &script).over(IDLE);
        let _open = load.warm_pool()?;
        std::thread::sleep(Duration::from_millis(200));
        let kib = (memory_bytes(&pids) - before) / 1024.0 / IDLE as f64;
        bench.report.figure(&format!("An idle plain connection, {}", subject.name), kib, " KiB");
    }
    Ok(())
}

pub fn limiter(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let shop = Shop::new(1, 1000);
    let mut settings = subjects::settings(&shop);
    // No key may expire while the row runs.
    for limit in ["ip", "user"] {
        settings["limits"][limit] = "1/h".into();
    }
    let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
    let pids = gateway.subject.pids();
    // Each user brings two keys, their own and their address's. Every one of them must be let through.
    let admit = |numbers: Range<usize>| -> Result<f64> {
        for first in numbers.clone().step_by(250_000) {
            let chunk = users(first..numbers.end.min(first + 250_000), 1);
            Load::new(&gateway.subject.http, &Script::http1(Expect::code(200, "ok"), chunk.map(User::token))).fill()?;
        }
        Ok(memory_bytes(&pids) / MIB)
    };
    let (before, million) = (memory_bytes(&pids) / MIB, bench.options.size(MILLION));
    let what = format!("Memory for {} active users, each with an address", count(million));
    bench.report.figure(&what, admit(0..million)? - before, " MiB");
    let what = format!("Memory after {} keys, with no newcomer refused", count(10 * million));
    bench.report.figure(&what, admit(million..5 * million)? - before, " MiB");
    Ok(())
}
