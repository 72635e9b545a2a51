//! The line, on a simulated clock.

use super::*;
use crate::domain::layout::Layout;
use crate::domain::time::NEVER;

const OPENS: Millis = 1_000_000;
const TURN: Millis = 5000;

fn terms(mode: Mode) -> Terms {
    Terms {
        opens: OPENS,
        closes: NEVER,
        pay_within: 60_000,
        mode,
        admit_per_second: 10.0,
        turn: TURN,
        units_per_turn: 1,
        public_source: None,
        beacon: false,
        waitlist: false,
        per_user: None,
        waves: None,
        currency: None,
        layout: Layout::new("launch", false, std::iter::empty()),
    }
}

fn line(entries: u64) -> Line {
    Line { entries, ..Line::new("seed".into()) }
}

const SELLING: bool = true;

#[test]
fn queue_keeps_to_its_rate_and_every_turn_gets_its_time() {
    let (mut random, terms) = (fastrand::Rng::with_seed(1), terms(Mode::Queue));
    for _ in 0..50 {
        let (mut line, mut now, mut called_at) = (line(300), OPENS, Vec::new());
        while line.lapsed < 200 {
            line.step(&terms, SELLING, now);
            called_at.resize(line.frontier as usize, now);
            let due = (1 + (now - OPENS) / 100).min(300);
            assert!((due - 1..=due).contains(&(line.frontier as i64)), "{} called, {due} due", line.frontier);
            let (over, current) = called_at.split_at(line.lapsed as usize);
            assert!(over.iter().all(|at| now - at >= TURN) && current.iter().all(|at| now - at <= TURN * 101 / 100));
            assert!(line.turns.len() <= STEPS_PER_TURN as usize + 2);
            now += random.i64(1..=LONGEST_STEP);
        }
    }
}

#[test]
fn worker_whose_clock_is_behind_does_not_speed_the_line_up() {
    let (terms, mut line) = (terms(Mode::Queue), line(1000));
    for now in (OPENS + 200..=OPENS + 10_200).step_by(200) {
        line.step(&terms, SELLING, now);
        line.step(&terms, SELLING, now - 30);
    }
    assert_eq!(line.frontier, 101);
}

#[test]
fn pause_or_outage_costs_nobody_their_turn() {
    let (terms, mut line) = (terms(Mode::Queue), line(1));
    line.step(&terms, SELLING, OPENS);
    (OPENS..OPENS + 60_000).step_by(200).for_each(|now| line.step(&terms, false, now));
    line.step(&terms, SELLING, OPENS + 60_000);
    line.step(&terms, SELLING, OPENS + 3_600_000);
    assert_eq!((line.lapsed, line.frontier), (0, 1));
}

#[test]
fn line_moves_even_if_every_step_is_late() {
    let (terms, mut line) = (terms(Mode::Queue), line(20));
    (0..20).for_each(|step| line.step(&terms, SELLING, OPENS + step * 2 * LONGEST_STEP));
    assert_eq!(line.frontier, 20);
}

#[test]
fn trickle_of_latecomers_does_not_keep_the_stock_from_those_who_lapsed() {
    let (terms, mut line) = (terms(Mode::Queue), line(3));
    line.step(&terms, SELLING, OPENS);
    for second in 1..20 {
        line.entries += 1;
        assert!(second < 10 || !line.standing(&terms).has_turn(1), "the latecomer goes first");
        line.step(&terms, SELLING, OPENS + second * 1000);
    }
    assert!(line.standing(&terms).has_turn(1));
}

#[test]
fn second_round_follows_the_last_turn_without_a_gap_and_has_no_deadline() {
    let (terms, mut line) = (terms(Mode::Queue), line(1));
    for now in (OPENS..OPENS + 2 * TURN).step_by(100) {
        line.step(&terms, SELLING, now);
        assert!(line.standing(&terms).has_turn(1));
    }
    line.entries += 1;
    line.step(&terms, SELLING, OPENS + 2 * TURN);
    let standing = line.standing(&terms);
    assert!(standing.second_round && standing.has_turn(1) && standing.has_turn(2) && standing.turn_ends.is_empty());
}
