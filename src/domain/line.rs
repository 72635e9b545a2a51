//! Whose turn has come. The ledger keeps a [`Line`]; gateways see its [`Standing`].

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::draw::{Draw, seed_hash};
use super::terms::{Mode, Terms};
use super::time::Millis;

/// A longer gap between steps is an outage or a pause, which should cost nobody their turn.
const LONGEST_STEP: Millis = 1000;
/// What such a gap counts for, so that the line moves even if every step is late.
const AFTER_A_GAP: Millis = 200;
/// Turns that began within this fraction of their length lapse together, which bounds the history.
const STEPS_PER_TURN: Millis = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// Every drawn turn lapsed and stock was left, so all entrants may buy while nobody waits.
    second_round: bool,
    /// Runs only while turns can be used.
    clock: Millis,
    stepped_at: Millis,
    /// The fraction of a turn that the queue has earned.
    credit: f64,
    /// When each stretch of current turns began, and its last place.
    turns: VecDeque<(Millis, u64)>,
}

/// What the line needs to know of the stock.
#[derive(Clone, Copy)]
pub struct Supply {
    pub available: i64,
    pub paused: bool,
    /// Units that current turns have ordered.
    pub units_used: u64,
}

impl Line {
    pub fn new(seed: String) -> Line {
        let (drawn, public_value, turns) = (None, None, VecDeque::new());
        let (entries, frontier, lapsed, clock, stepped_at) = (0, 0, 0, 0, 0);
        Line {
            seed,
            entries,
            drawn,
            public_value,
            frontier,
            lapsed,
            second_round: false,
            clock,
            stepped_at,
            credit: 1.0,
            turns,
        }
    }

    /// Fixes who is in the draw, once the sale has opened.
    pub fn close_draw(&mut self, terms: &Terms, now: Millis) {
        if terms.has_line() && now >= terms.opens && self.drawn.is_none() {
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
        let complete = terms.public_source.is_none() || self.public_value.is_some() || self.frontier > 0;
        let entries = self.drawn.filter(|_| complete)?;
        Some(Draw { seed: self.seed.clone(), entries, public_value: self.public_value.clone() })
    }

    /// Whether [`Line::step`] could change anything.
    pub fn is_due(&self, terms: &Terms, supply: Supply, now: Millis) -> bool {
        let selling = terms.has_line() && (terms.opens..terms.closes).contains(&now);
        let can_move =
            self.draw(terms).is_some() && !supply.paused && (supply.available > 0 || terms.mode == Mode::Lottery);
        let pending = !self.turns.is_empty()
            || (supply.available > 0 && (self.lapsed < self.entries || self.owes_second_round()));
        selling && (self.drawn.is_none() || (can_move && pending))
    }

    fn owes_second_round(&self) -> bool {
        // Latecomers do not count, or a trickle of them would keep the stock from those who lapsed.
        !self.second_round && self.drawn.is_some_and(|drawn| self.lapsed >= drawn.max(1))
    }

    /// Gives new turns, then ends those whose time is up.
    pub fn step(&mut self, terms: &Terms, supply: Supply, now: Millis) {
        self.close_draw(terms, now);
        if !self.is_due(terms, supply, now) {
            return;
        }
        let elapsed = match now - self.stepped_at {
            gap @ 0..=LONGEST_STEP => gap,
            // Another worker, whose clock is a little ahead, has just been here.
            gap if (-LONGEST_STEP..0).contains(&gap) => return,
            _ if self.frontier == 0 => 0,
            _ => AFTER_A_GAP,
        };
        self.stepped_at = now;
        self.clock += elapsed;
        self.second_round |= supply.available > 0 && self.owes_second_round();

        let waiting = self.entries - self.frontier;
        let called = if terms.mode == Mode::Queue {
            self.credit += terms.admit_per_second * elapsed as f64 / 1000.0;
            let called = (self.credit as u64).min(waiting);
            self.credit = (self.credit - called as f64).min(1.0);
            called
        } else {
            let each = u64::from(terms.units_per_turn);
            let set_aside = ((self.frontier - self.lapsed) * each).saturating_sub(supply.units_used);
            supply.available.max(0).unsigned_abs().saturating_sub(set_aside).div_ceil(each).min(waiting)
        };
        self.frontier += called;
        match self.turns.back_mut() {
            _ if called == 0 => {}
            Some((began, last)) if self.clock <= *began => *last = self.frontier,
            _ => self.turns.push_back((self.clock + terms.turn / STEPS_PER_TURN, self.frontier)),
        }
        while let Some((_, last)) = self.turns.pop_front_if(|(began, _)| self.clock - *began >= terms.turn) {
            self.lapsed = last;
        }
    }

    pub fn standing(&self, terms: &Terms) -> Standing {
        Standing {
            seed_hash: seed_hash(&self.seed),
            entries: self.entries,
            drawn: self.drawn,
            draw: self.draw(terms),
            frontier: self.frontier,
            lapsed: if self.second_round && self.frontier == self.entries { 0 } else { self.lapsed },
        }
    }
}

/// The public part of a [`Line`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub seed_hash: String,
    pub entries: u64,
    pub drawn: Option<u64>,
    pub draw: Option<Draw>,
    pub frontier: u64,
    pub lapsed: u64,
}

impl Standing {
    pub fn has_turn(&self, place: u64) -> bool {
        self.lapsed < place && place <= self.frontier
    }
}

#[cfg(test)]
mod tests;
