//! Learns the paths that say nothing of an origin's load: long polls, and those that always fail.

/// Paths share these by their hash, so the table has a fixed size.
const CELLS: usize = 1024;
/// A path changes its kind after this many requests that contradict it, at most.
const EVIDENCE: i8 = 16;
const FAILURES_IN_A_ROW: u32 = 8;

#[derive(Clone, Copy, Default)]
struct Cell {
    /// Replies in time, less requests that stayed silent while later ones were answered.
    answered: i8,
    failures: u32,
    /// The origin's successes when the run of failures became long.
    successes_before: u32,
}

pub struct Paths {
    cells: Box<[Cell]>,
    successes: u32,
}

impl Default for Paths {
    fn default() -> Paths {
        Paths { cells: vec![Cell::default(); CELLS].into(), successes: 0 }
    }
}

impl Paths {
    fn cell(&mut self, path: u64) -> &mut Cell {
        &mut self.cells[path as usize % CELLS]
    }

    pub fn is_long_poll(&self, path: u64) -> bool {
        self.cells[path as usize % CELLS].answered < 0
    }

    pub fn is_unknown(&self, path: u64) -> bool {
        self.cells[path as usize % CELLS].answered == 0
    }

    /// `None` if it has never worked.
    pub fn failures_since_success(&self, path: u64) -> Option<u32> {
        let cell = self.cells[path as usize % CELLS];
        (cell.answered > 0).then_some(cell.failures)
    }

    pub fn on_silence(&mut self, path: u64) {
        let cell = self.cell(path);
        cell.answered = (cell.answered - 1).max(-EVIDENCE);
    }

    pub fn on_success(&mut self, path: u64) {
        self.successes = self.successes.wrapping_add(1);
        let cell = self.cell(path);
        (cell.answered, cell.failures) = ((cell.answered + 1).min(EVIDENCE), 0);
    }

    /// Returns whether the path keeps failing while others succeed.
    pub fn on_failure(&mut self, path: u64) -> bool {
        let (successes, cell) = (self.successes, self.cell(path));
        if cell.failures < FAILURES_IN_A_ROW {
            (cell.failures, cell.successes_before) = (cell.failures + 1, successes);
        }
        successes != cell.successes_before
    }
}
