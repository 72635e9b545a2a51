//! Finds how many requests the origin can work on at once, from its time to the first byte.
//!
//! The origin's own queue delays every request, while a slow page delays only itself. So the *smallest* excess over a
//! page's usual time measures that queue, as in CoDel. While it is small the limit grows. When it is large, a probe
//! halves the load for a moment. If replies then get quicker, the origin was saturated, and the limit becomes what it
//! serves at once and a quarter more. If not, its pages have become slower, and their usual times are learnt anew.

pub const INITIAL: usize = 4;
const LEAST: usize = 2;
const MOST: usize = 4096;
/// Growth with no reply to judge by stops here.
const MOST_UNPROVEN: usize = 1024;
const PAGE_KINDS: usize = 256;

const MS: u64 = 1_000_000;
const SHORTEST_WINDOW_NS: u64 = 50 * MS;
const LONGEST_WINDOW_NS: u64 = 250 * MS;
const WINDOW_SAMPLES: u64 = 8;
/// A needless probe holds requests back for a page's time, so slower pages need stronger evidence of a queue.
const DOUBT_PER_NS: u64 = 80 * MS;
const MOST_DOUBT: u64 = 24;
const SLOW_PAGE_NS: u64 = 500 * MS;
/// A smaller delay may be our own event loop's.
const NOISE_NS: u64 = 2 * MS;
/// Shares of a request's time that it spends in the origin's queue. Between them the limit stays as it is.
const GROW_BELOW: f64 = 0.15;
const PROBE_ABOVE: f64 = 0.4;
/// A little queue at the origin keeps its workers busy.
const HEADROOM: f64 = 1.25;
/// Gateways probe a saturated origin together, at multiples of this on the wall clock. Otherwise each would take the
/// queue that the others cause for the pages' usual time.
const PROBE_EVERY_MS: i64 = 5000;
/// With no sign of a queue for this long, the origin no longer counts as saturated.
const SATURATED_FOR_NS: u64 = 5000 * MS;

/// One answered request.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Requests of one kind are expected to take alike. Any hash will do.
    pub kind: u64,
    /// Requests at the origin when it was sent, itself included.
    pub load: usize,
    pub sent_ns: u64,
    pub answered_ns: u64,
}

#[derive(Clone, Copy)]
struct Window {
    start_ns: u64,
    count: u64,
    total_ns: u64,
    total_load: u64,
    total_excess_ns: u64,
    least_excess_ns: u64,
    /// A request found the limit reached.
    was_full: bool,
}

impl Window {
    fn new(start_ns: u64) -> Window {
        let least_excess_ns = u64::MAX;
        Window { start_ns, count: 0, total_ns: 0, total_load: 0, total_excess_ns: 0, least_excess_ns, was_full: false }
    }

    fn add(&mut self, sample: Sample, excess_ns: u64) {
        self.count += 1;
        self.total_ns += sample.took_ns();
        self.total_load += sample.load as u64;
        self.total_excess_ns += excess_ns;
        self.least_excess_ns = self.least_excess_ns.min(excess_ns);
    }

    fn mean_ns(&self) -> u64 {
        self.total_ns / self.count.max(1)
    }

    fn mean_load(&self) -> usize {
        self.total_load.div_ceil(self.count.max(1)) as usize
    }

    /// The least of a few widely spread samples may be large by chance, so `doubt` discounts it by their spread.
    fn queued_share(&self, doubt: u64) -> f64 {
        let certain_ns = self.least_excess_ns.saturating_sub(NOISE_NS + doubt * self.spread_ns() / self.count.max(1));
        certain_ns as f64 / self.mean_ns().max(1) as f64
    }

    /// Among slow pages whose times vary widely, a delay or a saving smaller than this may be chance.
    fn chance_ns(&self) -> u64 {
        if self.mean_ns() > SLOW_PAGE_NS { self.spread_ns() } else { 0 }
    }

    fn spread_ns(&self) -> u64 {
        (self.total_excess_ns / self.count.max(1)).saturating_sub(self.least_excess_ns)
    }
}

impl Sample {
    fn took_ns(&self) -> u64 {
        self.answered_ns.saturating_sub(self.sent_ns).max(1)
    }
}

#[derive(Clone, Copy)]
struct Probe {
    limit: usize,
    /// The window that led to it.
    before: Window,
    /// The limit that suits the origin, if it proves saturated.
    fitting: usize,
    /// Requests sent since it began.
    during: Window,
    /// The quickest reply known when it began.
    quickest_ns: u64,
    /// Other gateways probe too, or there are none, so a delay that stays is the pages' own.
    may_relearn: bool,
}

pub struct Controller {
    limit: usize,
    /// For each kind of page, its shortest time. 0 while unknown.
    usual_ns: [u64; PAGE_KINDS],
    quickest_ns: u64,
    has_peers: bool,
    has_relearnt: bool,
    grown_ns: u64,
    /// Up to this many requests at once have not been seen to queue.
    harmless_load: usize,
    /// The limit that the last proof of saturation gave.
    proven_limit: usize,
    /// Replies got quicker during the last probe, if only by chance.
    last_probe_helped: bool,
    window: Window,
    /// A moving average of the time to the first byte.
    mean_ns: u64,
    probe: Option<Probe>,
    probe_period: i64,
    saturated_until_ns: u64,
    /// The last reply or growth, or when the origin was last idle.
    progress_ns: u64,
}

impl Default for Controller {
    fn default() -> Controller {
        Controller {
            limit: INITIAL,
            usual_ns: [0; PAGE_KINDS],
            quickest_ns: u64::MAX,
            has_peers: false,
            has_relearnt: false,
            grown_ns: 0,
            harmless_load: 1,
            proven_limit: 0,
            last_probe_helped: false,
            window: Window::new(0),
            mean_ns: 0,
            probe: None,
            probe_period: 0,
            saturated_until_ns: 0,
            progress_ns: 0,
        }
    }
}

impl Controller {
    pub fn limit(&self) -> usize {
        self.probe.as_ref().map_or(self.limit, |probe| probe.limit)
    }

    /// Whether more requests at once have been shown only to make the origin slower.
    pub fn is_saturated(&self, now_ns: u64) -> bool {
        now_ns < self.saturated_until_ns
    }

    /// Replies a second while the limit, or a `fixed` one, is reached, by Little's law.
    pub fn per_second(&self, fixed: Option<usize>) -> f64 {
        let mean_ns = if self.mean_ns == 0 { 1000 * MS } else { self.mean_ns.max(MS) };
        fixed.unwrap_or(self.limit) as f64 * 1e9 / mean_ns as f64
    }

    /// A request that is unanswered for this long says nothing more about the origin's load.
    pub fn overdue_ns(&self) -> u64 {
        (8 * self.mean_ns).max(2000 * MS)
    }

    /// Each known kind of page, with its usual time in nanoseconds.
    pub fn usual_times(&self) -> Vec<(u8, u64)> {
        (0..=u8::MAX).zip(self.usual_ns).filter(|(_, usual_ns)| *usual_ns > 0).collect()
    }

    /// Takes another gateway's times where they are shorter. One that starts during a crowd never sees the origin
    /// idle. Once pages have become slower, the others' times may be out of date.
    pub fn hear_usual_times(&mut self, times: &[(u8, u64)]) {
        self.has_peers = true;
        for (kind, heard_ns) in times.iter().filter(|_| !self.has_relearnt) {
            let usual_ns = &mut self.usual_ns[usize::from(*kind)];
            *usual_ns = if *usual_ns == 0 { *heard_ns } else { *heard_ns.min(usual_ns) };
            self.quickest_ns = self.quickest_ns.min(*heard_ns);
        }
    }

    pub fn on_send(&mut self, now_ns: u64, at_origin: usize) {
        if at_origin == 0 {
            self.progress_ns = now_ns;
            if self.window.count == 0 {
                self.window.start_ns = now_ns;
            }
        }
    }

    /// Call now and then while requests wait. Slots full of very slow pages give no samples, so the limit must also
    /// grow without any.
    pub fn on_waiting(&mut self, now_ns: u64) {
        self.window.was_full = true;
        let silence_ns = (2 * self.mean_ns).max(1000 * MS);
        if now_ns > self.progress_ns + silence_ns && !self.is_saturated(now_ns) {
            self.limit = self.limit.max((2 * self.limit).min(MOST_UNPROVEN));
            self.probe = None;
            self.progress_ns = now_ns - silence_ns / 2;
        }
    }

    pub fn on_answer(&mut self, sample: Sample, wall_ms: i64) {
        let (now_ns, excess_ns) = (sample.answered_ns, self.excess_ns(sample));
        let is_saturated = self.is_saturated(now_ns);
        self.progress_ns = now_ns;
        self.mean_ns = if self.mean_ns == 0 { sample.took_ns() } else { (15 * self.mean_ns + sample.took_ns()) / 16 };
        match &mut self.probe {
            Some(probe) if sample.sent_ns > probe.during.start_ns => {
                probe.during.add(sample, excess_ns);
                if probe.during.count >= (probe.limit as u64).clamp(2, 2 * WINDOW_SAMPLES) {
                    self.end_probe(now_ns);
                }
            }
            // It met no queue even at the full load, so the window before was chance.
            Some(probe) if excess_ns < probe.before.least_excess_ns / 4 && !is_saturated => {
                self.probe = None;
                self.window = Window::new(now_ns);
            }
            Some(_) => {}
            // It says nothing of the limit that now holds.
            None if sample.sent_ns < self.grown_ns && excess_ns < self.mean_ns => {}
            None => {
                self.window.add(sample, excess_ns);
                // One request that met no queue at the full load is proof enough.
                let met_no_queue = excess_ns < NOISE_NS + self.mean_ns / 8 && 4 * sample.load >= 3 * self.limit;
                if met_no_queue && self.window.was_full && !is_saturated {
                    self.last_probe_helped = false;
                    return self.grow(now_ns);
                }
                let least_ns = self.window.mean_ns().clamp(SHORTEST_WINDOW_NS, LONGEST_WINDOW_NS);
                if self.window.count >= WINDOW_SAMPLES.min(self.limit as u64)
                    && now_ns >= self.window.start_ns + least_ns
                {
                    self.end_window(now_ns, wall_ms);
                }
            }
        }
    }

    /// Also learns the usual time. A page that is first seen under a load that may queue is judged by the quickest.
    fn excess_ns(&mut self, sample: Sample) -> u64 {
        let (took_ns, usual_ns) = (sample.took_ns(), &mut self.usual_ns[sample.kind as usize % PAGE_KINDS]);
        self.quickest_ns = self.quickest_ns.min(took_ns);
        if *usual_ns > 0 || sample.load <= self.harmless_load {
            *usual_ns = if *usual_ns == 0 { took_ns } else { took_ns.min(*usual_ns) };
        }
        took_ns - if *usual_ns == 0 { self.quickest_ns } else { *usual_ns }
    }

    fn end_window(&mut self, now_ns: u64, wall_ms: i64) {
        let window = std::mem::replace(&mut self.window, Window::new(now_ns));
        let is_saturated = self.is_saturated(now_ns);
        let share = window.queued_share((self.mean_ns / DOUBT_PER_NS).min(MOST_DOUBT));
        let has_queue = share > GROW_BELOW / 2.0 && window.least_excess_ns > window.chance_ns();
        // While usual times are learnt anew the queue may not show, but the origin has gained no workers.
        if is_saturated && window.was_full && (has_queue || self.limit <= 2 * self.proven_limit) {
            self.note_saturation(now_ns);
        }
        if !is_saturated && share < GROW_BELOW {
            self.harmless_load = self.harmless_load.max(window.mean_load() / 2);
        }
        let period = wall_ms / PROBE_EVERY_MS;
        let is_due = std::mem::replace(&mut self.probe_period, period) != period
            && window.was_full
            && (is_saturated || share >= GROW_BELOW);
        let is_in_doubt = !is_saturated && window.was_full && share >= GROW_BELOW;
        if window.mean_load() > 1 && (share > PROBE_ABOVE || is_due || is_in_doubt) {
            let in_service = window.mean_load() as f64 * (1.0 - window.queued_share(0));
            let fitting = if is_saturated && share <= PROBE_ABOVE {
                self.limit
            } else {
                (HEADROOM * in_service).round() as usize
            };
            let limit = window.mean_load().min(self.limit) / 2;
            // Once saturation is known, there is no need to approach it in steps.
            let limit = if is_saturated { limit.min(fitting).max(1) } else { limit };
            self.probe = Some(Probe {
                limit,
                before: window,
                fitting,
                during: Window::new(now_ns),
                quickest_ns: self.quickest_ns,
                may_relearn: is_due || !(is_saturated || self.has_peers),
            });
        } else if share < GROW_BELOW && window.was_full && 4 * window.mean_load() >= 3 * self.limit {
            self.grow(now_ns);
        }
    }

    fn end_probe(&mut self, now_ns: u64) {
        let Some(probe @ Probe { before, during, .. }) = self.probe.take() else { return };
        // What was taken for a page's usual time may have had some of the queue in it.
        let hidden_ns = probe.quickest_ns.saturating_sub(self.quickest_ns);
        let saved_ns = (before.least_excess_ns + hidden_ns).saturating_sub(during.least_excess_ns);
        self.window = Window::new(now_ns);
        let has_helped = saved_ns > before.mean_ns() / 6 && during.mean_ns() < before.mean_ns();
        // Among uneven pages the quick ones end a probe first, so it takes two in a row to prove anything.
        let is_clear = saved_ns > before.mean_ns() / 6 + before.chance_ns().max(during.chance_ns())
            && (self.is_saturated(now_ns) || during.spread_ns() < during.mean_ns() / 4);
        let had_helped = std::mem::replace(&mut self.last_probe_helped, has_helped);
        if has_helped {
            if !is_clear && !had_helped {
                self.limit = before.mean_load().clamp(LEAST, self.limit);
                return;
            }
            self.limit = probe.fitting.clamp(LEAST, self.limit);
            (self.harmless_load, self.proven_limit) = (1, self.limit);
            self.note_saturation(now_ns);
            if hidden_ns > during.mean_ns() / 5 {
                self.limit = ((HEADROOM * probe.limit as f64).ceil() as usize).clamp(LEAST, self.limit);
                let (limit, fitting, quickest_ns) = ((probe.limit / 2).max(1), self.limit, self.quickest_ns);
                let during_next = Window::new(now_ns);
                self.probe = Some(Probe {
                    limit,
                    before: during,
                    fitting,
                    during: during_next,
                    quickest_ns,
                    may_relearn: false,
                });
            }
        } else if probe.may_relearn && before.queued_share(0) >= GROW_BELOW && during.queued_share(0) >= GROW_BELOW {
            (self.usual_ns, self.quickest_ns) = ([0; PAGE_KINDS], during.mean_ns());
            self.has_relearnt = true;
        } else if before.queued_share(0) > PROBE_ABOVE {
            // One gateway of several cannot empty the queue alone. The next common probe will tell.
            self.limit = probe.limit.max(probe.fitting).clamp(LEAST, self.limit);
        }
    }

    /// Each step takes a page's time to judge, so slow pages get larger ones.
    fn grow(&mut self, now_ns: u64) {
        (self.grown_ns, self.window) = (now_ns, Window::new(now_ns));
        let divisor = if self.is_saturated(now_ns) || self.last_probe_helped {
            8
        } else if self.mean_ns < SLOW_PAGE_NS {
            3
        } else {
            1
        };
        self.limit = (self.limit + self.limit.div_ceil(divisor)).min(MOST);
    }

    fn note_saturation(&mut self, now_ns: u64) {
        self.saturated_until_ns = now_ns + SATURATED_FOR_NS.max(self.overdue_ns());
    }
}

#[cfg(test)]
mod tests;
