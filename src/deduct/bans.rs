//! Brings the ledger's bans to every gateway. Workers keep a copy in Redis: a version and then the hashes, all in hex.

use std::time::Duration;

use anyhow::Result;

use super::Store;
use super::redis::link::Link;
use crate::domain::bans::Bans;
use crate::domain::time::Millis;

pub const POLL: Duration = Duration::from_millis(250);
const DIGITS: usize = 16;

impl Store {
    /// While a store is down, the bans that were last seen stay in force.
    pub async fn refresh_bans(&self, bans: &Bans) -> Result<()> {
        let Some(ledger) = self.ledger() else { return self.read_bans(bans).await };
        ledger.read_bans(bans).await?;
        let Some(link) = self.link().filter(|_| bans.version() != 0) else { return Ok(()) };
        if copied_version(link).await? != bans.version() {
            let (version, users) = bans.snapshot();
            let text: String = [version as u64].iter().chain(&users).map(|word| format!("{word:016x}")).collect();
            link.query::<()>(redis::cmd("SET").arg(link.keys.fleet("bans")).arg(text)).await?;
        }
        Ok(())
    }

    async fn read_bans(&self, bans: &Bans) -> Result<()> {
        let Some(link) = self.link() else { return Ok(()) };
        // A slow worker or a replica may bring back an earlier copy.
        if copied_version(link).await? > bans.version() {
            let text: Vec<u8> = link.query(redis::cmd("GET").arg(link.keys.fleet("bans"))).await?;
            let mut words = words(&text);
            if let Some(version) = words.next().map(|word| word as Millis).filter(|version| *version > bans.version()) {
                bans.replace(version, words);
            }
        }
        Ok(())
    }
}

async fn copied_version(link: &Link) -> Result<Millis> {
    let text: Vec<u8> = link.query(redis::cmd("GETRANGE").arg(link.keys.fleet("bans")).arg(0).arg(DIGITS - 1)).await?;
    Ok(words(&text).next().map_or(0, |word| word as Millis))
}

fn words(text: &[u8]) -> impl Iterator<Item = u64> {
    text.chunks(DIGITS).filter_map(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok())
}
