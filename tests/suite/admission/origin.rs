//! A simulated origin. Times are in seconds.

use std::collections::VecDeque;

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    Hangs,
    Fails,
    Slows(f64),
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub workers: usize,
    /// The workers share this many cores.
    pub cores: usize,
    /// The mean time of a page, and the deviation of its logarithm.
    pub page: f64,
    pub spread: f64,
    /// Most calls take 10 ms, some 100 ms, and this share 2 s.
    pub slow_share: f64,
    pub streams: bool,
    /// The share of replies from its own page cache, and whether those have the same path as the pages.
    pub cached: (f64, bool),
    /// The mean time of those, which is very uneven.
    pub cached_time: f64,
    /// It answers 502 when its workers are busy.
    pub sheds: bool,
    /// The share of pages that fail whatever the load, and whether they fail at once.
    pub flaky: (f64, bool),
    /// Everything stops for 1.2 s in every 8.
    pub pauses: bool,
    pub trouble: Trouble,
}

pub const PLAIN: Shape = Shape {
    workers: 4,
    cores: usize::MAX,
    page: 0.1,
    spread: 0.1,
    slow_share: 0.0,
    streams: false,
    cached: (0.0, false),
    cached_time: 0.002,
    sheds: false,
    flaky: (0.0, false),
    pauses: false,
    trouble: Trouble::None,
};

impl Shape {
    pub fn mean_page(&self) -> f64 {
        if self.slow_share > 0.0 { 0.037 * (1.0 - self.slow_share) + 2.0 * self.slow_share } else { self.page }
    }

    pub fn capacity(&self) -> f64 {
        self.workers.min(self.cores) as f64 / self.mean_page()
    }

    pub fn work(&self, random: &mut Rng) -> f64 {
        match random.f64() {
            draw if draw < self.slow_share => 2.0,
            _ if self.slow_share > 0.0 => [0.01, 0.1][usize::from(random.f64() < 0.3)],
            _ => log_normal(self.page, self.spread, random),
        }
    }
}

pub fn log_normal(mean: f64, spread: f64, random: &mut Rng) -> f64 {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    mean * (spread * normal - spread * spread / 2.0).exp()
}

/// The workers, and the requests that wait for one.
#[derive(Default)]
pub struct Workers {
    /// Each request, and the work that it still needs.
    running: Vec<(usize, f64)>,
    queue: VecDeque<(usize, f64)>,
    /// Seconds of work done.
    pub busy: f64,
}

impl Workers {
    /// False if it is refused.
    pub fn accept(&mut self, shape: &Shape, request: usize, work: f64) -> bool {
        let is_refused = shape.sheds && self.running.len() + self.queue.len() >= shape.workers;
        self.queue.extend((!is_refused).then_some((request, work)));
        !is_refused
    }

    /// Works for `step` seconds, and adds the requests that are then done.
    pub fn run(&mut self, shape: &Shape, step: f64, done: &mut Vec<usize>) {
        let free = (shape.workers - self.running.len()).min(self.queue.len());
        self.running.extend(self.queue.drain(..free));
        let each = step * (shape.cores as f64 / self.running.len() as f64).min(1.0);
        self.busy += each * self.running.len() as f64;
        self.running.retain_mut(|(request, left)| {
            *left -= each;
            done.extend((*left <= 0.0).then_some(*request));
            *left > 0.0
        });
    }
}
