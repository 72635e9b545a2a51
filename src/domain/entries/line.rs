//! Whose turn has come. The ledger keeps a [`Line`]; gateways see its [`Standing`].

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::beacon::Beacon;
use super::draw::{Draw, seed_hash};
use super::offers::{Offers, Stage};
use crate::domain::ids::ProductId;
use crate::domain::terms::{Mode, Terms};
use crate::domain::time::Millis;

/// A longer gap between steps is an outage or a pause, which should cost nobody their turn.
const LONGEST_STEP: Millis = 1000;
/// The line's clock advances this much for a longer gap, so that the line moves even if every step is late.
const AFTER_A_GAP: Millis = 200;
/// Turns that began within this fraction of their length expire together, which bounds the history.
const STEPS_PER_TURN: Millis = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    seed: String,
    pub entries: u64,
    /// How many entries there were at opening.
    pub drawn: Option<u64>,
    pub public_value: Option<String>,
    /// Places up to here have had their turn, or have it now.
    pub frontier: u64,
    /// Turns up to here are over.
    pub lapsed: u64,
    /// Every drawn turn expired and stock was left, so all entrants may buy while nobody waits.
    second_round: bool,
    /// A clock that runs only while turns can be used.
    clock: Millis,
    stepped_at: Millis,
    /// The fraction of a turn that the queue has earned.
    credit: f64,
    /// When each stretch of current turns began, and its last place.
    turns: VecDeque<(Millis, u64)>,
    #[serde(default)]
    pub beacon: Option<Beacon>,
    #[serde(default)]
    pub offers: Offers,
}

impl Line {
    pub fn new(seed: String) -> Line {
        Line { seed, credit: 1.0, ..Line::default() }
    }

    /// Fixes who is in the draw, once the sale has opened.
    pub fn close_draw(&mut self, terms: &Terms, now: Millis) {
        if terms.has_line() && now >= terms.opens && self.drawn.is_none() {
            self.beacon = self.beacon(terms);
            self.drawn = Some(self.entries);
        }
    }

    /// Undoes a draw that nobody was in, as after loading a sale with a date that has passed.
    pub fn reopen_if_empty(&mut self, seed: impl FnOnce() -> String) {
        if self.drawn == Some(0) {
            *self = Line { entries: self.entries, ..Line::new(seed()) };
        }
    }

    pub fn draw(&self, terms: &Terms) -> Option<Draw> {
        // A line that has moved keeps its places, even if a public source is named afterwards.
        let has_moved = self.frontier > 0 || self.offers.stage != Stage::Undrawn;
        let complete = terms.public_source.is_none() || self.public_value.is_some() || has_moved;
        let entries = self.drawn.filter(|_| complete)?;
        Some(Draw { seed: self.seed.clone(), entries, public_value: self.public_value.clone() })
    }

    /// The round that decides the draw. It follows `opens` until entries have closed.
    pub fn beacon(&self, terms: &Terms) -> Option<Beacon> {
        match self.drawn {
            None => terms.beacon.then(|| Beacon::after(terms.opens)),
            Some(_) => self.beacon.clone().filter(|beacon| beacon.signature.is_some() || terms.beacon),
        }
    }

    /// Whether [`Line::step`] could change anything. `is_selling` says that units are on sale, and not paused.
    pub fn is_due(&self, terms: &Terms, is_selling: bool, now: Millis) -> bool {
        let is_open = terms.has_line() && (terms.opens..terms.closes).contains(&now);
        let can_move = terms.mode == Mode::Queue && is_selling && self.draw(terms).is_some();
        let pending = !self.turns.is_empty() || self.lapsed < self.entries || self.owes_second_round();
        is_open && (self.drawn.is_none() || (can_move && pending))
    }

    fn owes_second_round(&self) -> bool {
        // Latecomers do not count, or a trickle of them would keep the stock from those whose turns expired.
        !self.second_round && self.drawn.is_some_and(|drawn| self.lapsed >= drawn.max(1))
    }

    /// Gives a queue new turns, then ends those whose time is up.
    pub fn step(&mut self, terms: &Terms, is_selling: bool, now: Millis) {
        self.close_draw(terms, now);
        if !self.is_due(terms, is_selling, now) {
            return;
        }
        let elapsed = match now - self.stepped_at {
            gap @ 0..=LONGEST_STEP => gap,
            // Another worker, whose clock is a little ahead, has just made a step.
            gap if (-LONGEST_STEP..0).contains(&gap) => return,
            _ if self.frontier == 0 => 0,
            _ => AFTER_A_GAP,
        };
        self.stepped_at = now;
        self.clock += elapsed;

        let waiting = self.entries - self.frontier;
        self.credit += terms.admit_per_second * elapsed as f64 / 1000.0;
        let called = (self.credit as u64).min(waiting);
        self.credit = (self.credit - called as f64).min(1.0);
        self.frontier += called;
        match self.turns.back_mut() {
            _ if called == 0 => {}
            Some((began, last)) if self.clock <= *began => *last = self.frontier,
            _ => self.turns.push_back((self.clock + terms.turn / STEPS_PER_TURN, self.frontier)),
        }
        while let Some((_, last)) = self.turns.pop_front_if(|(began, _)| self.clock - *began >= terms.turn) {
            self.lapsed = last;
        }
        self.second_round |= self.owes_second_round();
    }

    pub fn standing(&self, terms: &Terms) -> Standing {
        let is_open_to_all = self.second_round && self.frontier == self.entries;
        Standing {
            seed_hash: seed_hash(&self.seed),
            entries: self.entries,
            drawn: self.drawn,
            draw: self.draw(terms),
            frontier: self.frontier,
            lapsed: if is_open_to_all { 0 } else { self.lapsed },
            second_round: self.second_round,
            turn_ends: self
                .turns
                .iter()
                .filter(|_| terms.mode == Mode::Queue && !is_open_to_all)
                .map(|(began, last)| (*last, self.stepped_at + began + terms.turn - self.clock))
                .collect(),
            beacon: self.beacon(terms),
            offers: self.offers.clone(),
            paused_products: BTreeSet::new(),
        }
    }
}

/// The public part of a [`Line`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// These belong to the sale, but reach the gateways in the same record as the line.
    #[serde(default)]
    pub paused_products: BTreeSet<ProductId>,
    pub seed_hash: String,
    pub entries: u64,
    pub drawn: Option<u64>,
    pub draw: Option<Draw>,
    pub frontier: u64,
    pub lapsed: u64,
    #[serde(default)]
    pub second_round: bool,
    /// For each stretch of a queue's current turns, its last place and when it ends if the queue keeps moving.
    #[serde(default)]
    pub turn_ends: Vec<(u64, Millis)>,
    #[serde(default)]
    pub beacon: Option<Beacon>,
    #[serde(default)]
    pub offers: Offers,
}

impl Standing {
    pub fn has_turn(&self, place: u64) -> bool {
        self.lapsed < place && place <= self.frontier
    }

    /// The highest place that has been offered a unit of the product, or 0.
    pub fn offered(&self, product: &ProductId) -> u64 {
        self.offers.offered.get(product).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests;
