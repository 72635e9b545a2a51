//! Every row of the benchmark, in the order of a full run.

mod aftermath;
mod agreement;
mod bots;
mod browsers;
mod checkout;
mod entries;
mod fleet;
mod front;
mod guests;
mod ledger;
mod lifecycle;
mod lottery;
mod memory;
mod purchase;
mod refusal;
mod rs256;
mod site;
mod transport;

use anyhow::Result;

use crate::Bench;
use crate::contest::{self, Entrant, Standings};
use crate::servers::Database;
pub use front::Fronts;

const CROWD: usize = 200_000;
const MILLION: usize = 1_000_000;
const CATALOGUE: usize = 200_000;
/// A long round, in usual ones.
const LONG: f64 = 2.0;

type Row = fn(&mut Bench) -> Result<()>;

pub const ROWS: &[(&str, Row)] = &[
    ("visit", browsers::visit::row),
    ("modes", browsers::visit::in_each_mode),
    ("polling", browsers::polling::row),
    ("cdn", browsers::cdn::row),
    ("crowd", site::crowd::even),
    ("origins", site::crowd::hard),
    ("calm", site::calm::row),
    ("waiting-page", site::costs::waiting_page),
    ("session", site::costs::session),
    ("folder", site::costs::folder),
    ("threads", transport::threads),
    ("agreement", agreement::row),
    ("refusal", refusal::sold_out),
    ("forged", refusal::forged),
    ("unknown", refusal::unknown_product),
    ("state", refusal::state),
    ("token", refusal::token),
    ("connections", transport::connections),
    ("reconnect", transport::reconnect),
    ("tls", transport::tls),
    ("http2", transport::http2),
    ("handshake", transport::handshake),
    ("tls-libraries", transport::tls_libraries),
    ("cache", transport::cached_page),
    ("proxy", transport::proxied_page),
    ("million", refusal::million),
    ("rs256", rs256::row),
    ("guests", guests::row),
    ("purchase", purchase::one_product),
    ("purchase-wide", purchase::catalogue),
    ("sqlite", |bench| ledger::consumer(bench, "SQLite", None)),
    ("postgres", |bench| ledger::consumer(bench, "PostgreSQL", Some(Database::postgres))),
    ("mariadb", |bench| ledger::consumer(bench, "MariaDB", Some(Database::mariadb))),
    ("checkout", checkout::row),
    ("expiry", ledger::expiry),
    ("events", aftermath::events),
    ("audit", aftermath::audit),
    ("idle", memory::idle_connections),
    ("limiter", memory::limiter),
    ("reload", lifecycle::row),
    ("revision", fleet::revision),
    ("relay", fleet::relay),
    ("idle-fleet", fleet::idle),
    ("catalogue", lifecycle::million_products),
    ("entries", entries::queue),
    ("challenge", entries::challenge),
    ("lottery", lottery::row),
    ("bots", bots::row),
];

impl Bench<'_> {
    fn contest(&mut self, title: &str, entrants: &mut [Entrant]) -> Result<Standings> {
        self.contest_of(self.options.rounds, 1.0, title, entrants)
    }

    /// With a large heap, LuaJIT collects about once in a usual round, and a round has all of that cost or none.
    fn long_contest(&mut self, title: &str, entrants: &mut [Entrant]) -> Result<Standings> {
        self.contest_of(self.options.rounds, LONG, title, entrants)
    }

    /// For a row of the README. Many rounds even out the machine's slow moments, and the pauses that spoil a p99.
    fn headline_contest(&mut self, title: &str, stretch: f64, entrants: &mut [Entrant]) -> Result<Standings> {
        let standings = self.contest_of(self.options.headline_rounds(), stretch, title, entrants)?;
        Ok(Standings { is_headline: true, ..standings })
    }

    fn contest_of(&mut self, rounds: u32, stretch: f64, title: &str, entrants: &mut [Entrant]) -> Result<Standings> {
        let standings = contest::run(rounds, stretch * self.options.seconds, entrants)?;
        self.report.standings(title, &standings);
        Ok(standings)
    }

    /// For a row with servers of its own: ends the shared ones, whose timers would run on the same core.
    fn clear_the_core(&mut self) {
        self.fronts = Fronts::default();
    }
}
