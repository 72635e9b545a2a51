//! Receipts, places and turns. All of it is answered from this gateway's memory.

use super::login::Caller;
use super::product::{self, State};
use crate::domain::codes::{Check, Code};
use crate::domain::terms::Mode;
use crate::gate::decide::RequestContext;
use crate::gate::reply::{Json, Refusal, Reply, may_return};
use crate::gate::site::Priority;
use crate::live_sale::LiveSale;

const NOT_YOUR_TURN: Refusal = Refusal::new(Code::NotYourTurn, Check::Entry);
/// Everyone waiting hears of the end within this many seconds.
const LONGEST_POLL: u64 = 5;

impl RequestContext<'_> {
    fn entry_number(&self, live: &LiveSale, caller: &Caller<'_>) -> Result<u64, Refusal> {
        let read = |receipt| self.rules.signer.read_receipt(&live.sale.id, &caller.user, receipt, self.now.wall);
        self.facts.receipt.and_then(read).ok_or(Refusal::new(Code::EntryRequired, Check::Entry))
    }

    /// The caller's place, for the token; 0 where there is no line.
    pub fn turn(&self, live: &LiveSale, caller: &Caller<'_>) -> Result<u64, Refusal> {
        let number = if live.sale.entry.required { self.entry_number(live, caller)? } else { 0 };
        if !live.sale.terms.has_line() {
            return Ok(0);
        }
        let line = live.view.line();
        let line = line.as_ref().ok_or(Refusal::unavailable(Check::Entry))?;
        line.places
            .as_ref()
            .map(|places| places.of(number))
            .filter(|place| line.standing.has_turn(*place))
            .ok_or(NOT_YOUR_TURN)
    }

    pub fn write_place(&self, live: &LiveSale, caller: &Caller<'_>, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        let (number, terms) = (self.entry_number(live, caller)?, &live.sale.terms);
        let (line, level) = (live.view.line(), live.view.total());
        let state = product::state(live, level, self.now);
        let until_opening = (terms.opens - self.now.wall).max(0).unsigned_abs().div_ceil(1000);
        let (mut place, mut turn, mut lapsed) = (None, false, false);
        let mut wait = (until_opening > 0).then_some(until_opening);
        if !terms.has_line() {
            (place, turn, wait) = (Some(number), until_opening == 0, Some(until_opening));
        } else if let Some((standing, places)) =
            line.as_ref().and_then(|line| Some((&line.standing, line.places.as_ref()?)))
        {
            let own = places.of(number);
            (place, turn, lapsed) = (Some(own), standing.has_turn(own), own <= standing.lapsed);
            let ahead = own.saturating_sub(standing.frontier);
            let is_moving = terms.mode == Mode::Queue && state == State::Open && ahead > 0;
            wait =
                if turn { Some(0) } else { is_moving.then(|| (ahead as f64 / terms.admit_per_second).ceil() as u64) };
        }
        let unknown_wait = if place.is_none() { 1 } else { LONGEST_POLL };
        let reply = Json::new(body, Code::Ok)
            .number("number", Some(number))
            .number("place", place)
            .flag("turn", turn)
            .flag("lapsed", lapsed)
            .number("wait", wait)
            .number("poll_after", Some(wait.map_or(unknown_wait, |wait| (wait / 2).clamp(1, LONGEST_POLL))))
            .plain("state", state.name().as_bytes())
            .flag("may_return", may_return(level.is_none_or(|level| level.unpaid), terms.next_wave(self.now.wall)))
            .end();
        Ok(Reply { priority: (turn && terms.has_line()).then_some(Priority::Turn), ..reply })
    }
}

/// A token lapses with its turn.
pub fn turn_still_on(live: &LiveSale, place: u64) -> Result<(), Refusal> {
    let lapsed = || live.view.line().as_ref().is_some_and(|line| place <= line.standing.lapsed);
    if live.sale.terms.has_line() && lapsed() { Err(NOT_YOUR_TURN) } else { Ok(()) }
}
