//! The part of a sale that the ledger stores, so that orders settle even after the sale leaves the file.

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::time::{Millis, NEVER};

/// A whole stock, in the parts that waves release.
pub const WHOLE: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    FirstCome,
    Queue,
    Lottery,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub opens: Millis,
    pub closes: Millis,
    pub pay_within: Millis,
    pub mode: Mode,
    pub admit_per_second: f64,
    pub turn: Millis,
    /// The most units that an entry may ask for.
    pub units_per_turn: u32,
    pub public_source: Option<String>,
    /// The public value is a round of drand.
    #[serde(default)]
    pub beacon: bool,
    #[serde(default)]
    pub waitlist: bool,
    /// The cap across all products.
    pub per_user: Option<u32>,
    pub waves: Option<Waves>,
    pub currency: Option<String>,
    pub layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waves {
    /// Parts of [`WHOLE`] in each wave.
    pub parts: i64,
    pub every: Millis,
}

impl Terms {
    pub fn has_line(&self) -> bool {
        self.mode != Mode::FirstCome
    }

    /// Whether the ledger holds units for waiting entries.
    pub fn makes_offers(&self) -> bool {
        self.mode == Mode::Lottery || self.waitlist
    }

    /// Parts of [`WHOLE`] that are out. The first wave is out before the opening, ready for it.
    pub fn released_parts(&self, now: Millis) -> i64 {
        self.waves.map_or(WHOLE, |waves| (self.waves_out(waves, now).saturating_mul(waves.parts)).min(WHOLE))
    }

    pub fn next_wave(&self, now: Millis) -> Millis {
        let pending = self.waves.filter(|_| self.released_parts(now) < WHOLE);
        let next = pending.map(|waves| self.opens + self.waves_out(waves, now) * waves.every);
        next.filter(|next| *next < self.closes).unwrap_or(NEVER)
    }

    fn waves_out(&self, waves: Waves, now: Millis) -> i64 {
        (now - self.opens).max(0) / waves.every + 1
    }
}
