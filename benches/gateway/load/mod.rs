//! The load generator: one thread that replays a script over many connections and checks every reply.

pub mod h2;
mod link;
mod script;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dropgate::loadgen::{Histogram, Target};
use mio::{Events, Interest, Poll, Token};

use link::Link;
pub use script::{Expect, HOST, Request, Script};

pub const CONNECTIONS: usize = 256;
/// Requests sent together on a connection while filling a server's tables. Nothing timed is pipelined.
const FILL_DEPTH: usize = 16;
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

/// A script aimed at a server. Each run goes on where the last one stopped.
pub struct Load {
    target: Target,
    script: Rc<Script>,
    connections: usize,
    reconnect: bool,
    once: bool,
    sent: usize,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each connection asks again as soon as it has its reply.
    Full,
    /// Requests a second. Latency counts from when a request was due, so a pause of the server counts for every request that it delays.
    Fixed(f64),
    /// As fast as can be, with pipelining.
    Fill,
    /// Few at a time, so that new connections do not overflow the listener's backlog.
    Connect,
}

#[derive(Default)]
pub struct Run {
    pub replies: usize,
    pub elapsed: Duration,
    pub latency: Histogram,
}

impl Load {
    pub fn new(target: &Target, script: &Rc<Script>) -> Self {
        let (target, script) = (target.clone(), script.clone());
        Self { target, script, connections: CONNECTIONS, reconnect: false, once: false, sent: 0 }
    }

    pub fn over(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// A new connection for each request.
    pub fn reconnecting(self) -> Self {
        Self { reconnect: true, ..self }
    }

    /// Starting the script over would repeat purchases or entries, so it becomes an error.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    pub fn pool(&mut self) -> Result<Pool<'_>> {
        let slots = (0..self.connections).map(|_| Slot::default()).collect();
        Ok(Pool { poll: Poll::new()?, slots, free: (0..self.connections).collect(), load: self })
    }

    /// Connections that have each had one reply.
    pub fn warm_pool(&mut self) -> Result<Pool<'_>> {
        let count = self.connections;
        let mut pool = self.pool()?;
        pool.drive(Pace::Connect, |sent, _| sent < count, |_, _| {})?;
        Ok(pool)
    }

    /// Sends the rest of the script. `on_reply` gets each request's index and the body of its reply.
    pub fn collect(&mut self, on_reply: impl FnMut(usize, &[u8])) -> Result<Run> {
        let rest = self.script.len().saturating_sub(self.sent);
        self.pool()?.drive(Pace::Fill, |sent, _| sent < rest, on_reply)
    }

    pub fn fill(&mut self) -> Result<Run> {
        self.collect(|_, _| {})
    }
}

#[derive(Default)]
struct Slot {
    link: Option<Link>,
    /// The index and start of each request that waits for its reply.
    waiting: VecDeque<(usize, Instant)>,
}

pub struct Pool<'a> {
    load: &'a mut Load,
    poll: Poll,
    slots: Vec<Slot>,
    free: VecDeque<usize>,
}

impl Pool<'_> {
    /// Requests of this load so far, in any pool.
    pub fn sent(&self) -> usize {
        self.load.sent
    }

    pub fn run_for(&mut self, pace: Pace, length: Duration) -> Result<Run> {
        self.drive(pace, |_, elapsed| elapsed < length, |_, _| {})
    }

    /// Keeps a fixed rate for as long as `job` takes.
    pub fn run_during<T: Send>(&mut self, rate: f64, job: impl FnOnce() -> Result<T> + Send) -> Result<(Run, T)> {
        std::thread::scope(|scope| {
            let job = scope.spawn(job);
            let run = self.drive(Pace::Fixed(rate), |_, _| !job.is_finished(), |_, _| {});
            Ok((run?, job.join().ok().context("the job beside the load panicked")??))
        })
    }

    /// Sends while `more(requests sent, time elapsed)`, then waits for the last replies.
    fn drive(
        &mut self,
        pace: Pace,
        more: impl Fn(usize, Duration) -> bool,
        mut on_reply: impl FnMut(usize, &[u8]),
    ) -> Result<Run> {
        let depth = if matches!(pace, Pace::Fill) { FILL_DEPTH } else { 1 };
        let most_waiting = if matches!(pace, Pace::Connect) { CONNECTIONS } else { usize::MAX };
        let (mut events, mut scratch) = (Events::with_capacity(1024), vec![0; 256 << 10]);
        let (mut run, mut sent) = (Run::default(), 0);
        let started = Instant::now();
        let mut heard = started;
        loop {
            let now = Instant::now();
            let due = |sent: usize| match pace {
                Pace::Fixed(rate) => started + Duration::from_secs_f64(sent as f64 / rate),
                _ => now,
            };
            let wanted = |sent: usize| more(sent, due(sent) - started);
            while due(sent) <= now
                && wanted(sent)
                && sent - run.replies < most_waiting
                && let Some(slot) = self.free.pop_front()
            {
                let batch = (sent..sent + depth).take_while(|n| *n == sent || wanted(*n)).count();
                self.send(slot, batch, due(sent))?;
                sent += batch;
            }
            if sent == run.replies && !wanted(sent) {
                run.elapsed = started.elapsed();
                return Ok(run);
            }
            // Never asleep, so no server pays for waking this core. Yielding lets an origin share it.
            self.poll.poll(&mut events, Some(Duration::ZERO))?;
            if events.is_empty() {
                ensure!(now - heard < REPLY_TIMEOUT, "no reply for {REPLY_TIMEOUT:?}");
                std::thread::yield_now();
                continue;
            }
            heard = Instant::now();
            for event in &events {
                let Slot { link: held, waiting } = &mut self.slots[event.token().0];
                let Some(link) = held else { continue };
                let was_waiting = !waiting.is_empty();
                if event.is_readable() {
                    link.receive(&mut scratch, |status, body| {
                        let (index, since) = waiting.pop_front().context("a reply to no request")?;
                        self.load.script.expect.check(status, body)?;
                        run.latency.record(heard.saturating_duration_since(since));
                        run.replies += 1;
                        on_reply(index, body);
                        Ok(())
                    })?;
                }
                link.flush()?;
                if was_waiting && waiting.is_empty() {
                    self.free.push_back(event.token().0);
                    held.take_if(|_| self.load.reconnect);
                }
            }
        }
    }

    fn send(&mut self, slot: usize, requests: usize, since: Instant) -> Result<()> {
        let (load, Slot { link, waiting }) = (&mut *self.load, &mut self.slots[slot]);
        let link = match link {
            Some(link) => link,
            None => {
                let link = link.insert(Link::open(load.target.address, load.target.tls.as_ref(), load.script.http2)?);
                self.poll.registry().register(
                    &mut link.socket,
                    Token(slot),
                    Interest::READABLE | Interest::WRITABLE,
                )?;
                link
            }
        };
        for _ in 0..requests {
            ensure!(!load.once || load.sent < load.script.len(), "the row ran out of users; use shorter rounds");
            let index = load.sent % load.script.len();
            link.queue(load.script.request(index));
            waiting.push_back((index, since));
            load.sent += 1;
        }
        link.flush()
    }
}
