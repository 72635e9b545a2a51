//! Visitors, gateways and an origin, in simulated time. Times are in seconds.

use std::collections::BTreeMap;

use dropgate::domain::admission::{
    Admission, Admit, Class, Concurrency, Denial, Pass, Post, Progress, Request, Sender, Settings, SlotId,
};
use dropgate::domain::time::Now;
use fastrand::Rng;

use super::origin::{Shape, Trouble, Workers, log_normal};

const STEP: f64 = 0.004;
const STEPS_PER_TICK: u64 = 25;
const TICKS_PER_POST: u64 = 5;
const HOLDERS: u64 = 2;
const TROUBLE_LASTS: f64 = 15.0;
const SETTLED_AFTER: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
enum Path {
    Page = 1,
    Cached,
    Poll,
    Broken,
}

#[derive(Clone, Copy)]
pub struct Traffic {
    /// Visitors a second before `starts`, and from then on.
    pub before: f64,
    pub after: f64,
    pub starts: f64,
    pub pages: u32,
    /// Requests that a page makes at once.
    pub calls: u32,
    /// Long polls a second from visitors of their own, and for each page of the others.
    pub polls: (f64, f64),
    pub has_broken_path: bool,
    /// Loops on a copied pass, on a route without the room, and on made-up sessions.
    pub scripts: u32,
    pub is_crowd: bool,
    pub judged_for: f64,
}

#[derive(Default, Debug)]
pub struct Seen {
    pub page_times: Vec<f64>,
    pub holder_times: Vec<f64>,
    pub idle_times: Vec<f64>,
    pub denials: usize,
    pub admitted_requests: usize,
    pub admitted_failures: usize,
    pub let_in: usize,
    pub busy: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Visitor,
    Poller,
    Holder,
    /// Asks again as soon as it has a reply.
    Loop(Sender, Path),
}

struct Client {
    role: Role,
    address: u64,
    pass: Option<Pass>,
    pages_left: u32,
    calls_open: u32,
}

struct Call {
    client: usize,
    gateway: usize,
    request: Request,
    slot: Option<SlotId>,
    asked: f64,
    work: f64,
}

enum Event {
    View(usize),
    Reply(usize, bool),
    Timeout(usize),
}

pub struct World {
    shape: Shape,
    traffic: Traffic,
    random: Rng,
    step: u64,
    epoch_ms: i64,
    gateways: Vec<Admission<usize>>,
    board: Vec<Option<(f64, Post)>>,
    workers: Workers,
    clients: Vec<Client>,
    calls: Vec<Call>,
    events: BTreeMap<u64, Vec<Event>>,
    judged_from: f64,
    seen: Seen,
}

impl World {
    pub fn play(shape: Shape, traffic: Traffic, gateways: usize, concurrency: Concurrency, seed: u64) -> Seen {
        let mut random = Rng::with_seed(seed);
        let settings = Settings { concurrency, admit: Admit::Auto, session: 600_000 };
        let trouble_ends = match shape.trouble {
            Trouble::None => 0.0,
            Trouble::Slows(_) => SETTLED_AFTER,
            _ => SETTLED_AFTER + TROUBLE_LASTS,
        };
        let start = Now { wall: 1_800_000_000_000 + random.i64(0..64_000), steady_ns: 0 };
        let mut world = World {
            gateways: (0..gateways).map(|_| Admission::new(settings, random.u64(..), start)).collect(),
            board: vec![None; gateways],
            judged_from: if traffic.is_crowd { traffic.starts + trouble_ends + SETTLED_AFTER } else { 0.0 },
            epoch_ms: start.wall,
            shape,
            traffic,
            random,
            step: 0,
            workers: Workers::default(),
            clients: Vec::new(),
            calls: Vec::new(),
            events: BTreeMap::new(),
            seen: Seen::default(),
        };
        world.run(seed);
        world.seen
    }

    fn time(&self) -> f64 {
        self.step as f64 * STEP
    }

    fn now(&self) -> Now {
        Now { wall: self.epoch_ms + (self.time() * 1000.0) as i64, steady_ns: (self.time() * 1e9) as u64 }
    }

    fn after(&mut self, seconds: f64, event: Event) {
        self.events.entry(self.step + (seconds / STEP).ceil().max(1.0) as u64).or_default().push(event);
    }

    fn is_troubled(&self, trouble: Trouble) -> bool {
        self.shape.trouble == trouble
            && (0.0..TROUBLE_LASTS).contains(&(self.time() - self.traffic.starts - SETTLED_AFTER))
    }

    fn add_client(&mut self, role: Role, after: f64) {
        let (address, pages_left) = (self.random.u64(..), self.traffic.pages);
        self.clients.push(Client { role, address, pass: None, pages_left, calls_open: 0 });
        self.after(after, Event::View(self.clients.len() - 1));
    }

    fn run(&mut self, seed: u64) {
        let Traffic { starts, is_crowd, judged_for, .. } = self.traffic;
        (0..if is_crowd { HOLDERS } else { 0 }).for_each(|_| self.add_client(Role::Holder, starts));
        if self.traffic.has_broken_path {
            self.add_client(Role::Loop(Sender::Other, Path::Broken), (seed % 2 * 10) as f64);
        }
        let copied = Sender::Browser(Some(Pass::let_in(7, 600_000, self.epoch_ms)));
        for sender in [copied, Sender::Exempt, Sender::Other].into_iter().cycle().take(self.traffic.scripts as usize) {
            self.add_client(Role::Loop(sender, Path::Page), starts);
        }
        // Arrivals have their own generator, so that they are the same whatever the gateways do.
        let (mut arrivals, mut next, mut done) = (Rng::with_seed(!seed), [0.0_f64; 2], Vec::new());
        let (ends, mut busy_before) = (self.judged_from.max(starts) + judged_for, 0.0);
        while self.time() < ends {
            let rate = if self.time() < starts { self.traffic.before } else { self.traffic.after };
            // Once the line is longer than the run, more arrivals would only cost time.
            let is_far =
                self.gateways[0].waiting() as f64 > self.shape.capacity() * ends / f64::from(self.traffic.calls);
            let rate = if is_far { rate.min(self.shape.capacity()) } else { rate };
            for (at, (rate, role)) in
                [(rate, Role::Visitor), (self.traffic.polls.0, Role::Poller)].into_iter().enumerate()
            {
                next[at] -= rate * STEP;
                while next[at] < 0.0 {
                    next[at] -= (1.0 - arrivals.f64()).ln();
                    self.add_client(role, 0.0);
                }
            }
            self.step += 1;
            if !(self.is_troubled(Trouble::Hangs) || (self.shape.pauses && self.time() % 8.0 > 6.8)) {
                self.workers.run(&self.shape, STEP, &mut done);
            }
            for call in done.drain(..) {
                let is_good = self.shape.flaky.1 || self.random.f64() >= self.shape.flaky.0;
                self.reply(call, is_good);
            }
            for event in self.events.remove(&self.step).unwrap_or_default() {
                match event {
                    Event::View(client) => self.view(client),
                    Event::Reply(call, is_good) => self.reply(call, is_good),
                    Event::Timeout(call) => self.reply(call, false),
                }
            }
            self.run_gateways();
            busy_before = if self.time() < self.judged_from { self.workers.busy } else { busy_before };
        }
        self.seen.busy =
            (self.workers.busy - busy_before) / judged_for / self.shape.workers.min(self.shape.cores) as f64;
        let holders =
            self.calls.iter().filter(|call| call.slot.is_some() && self.clients[call.client].role == Role::Holder);
        self.seen.holder_times.extend(holders.map(|call| ends - call.asked));
    }

    fn run_gateways(&mut self) {
        let now = self.now();
        for at in 0..self.gateways.len() {
            let step = self.step + 43 * at as u64;
            if step.is_multiple_of(STEPS_PER_TICK) {
                self.gateways[at].tick(now);
            }
            if step.is_multiple_of(STEPS_PER_TICK * TICKS_PER_POST) {
                self.board[at] = Some((self.time(), self.gateways[at].post(now)));
                for (_, post) in self.board.clone().into_iter().enumerate().filter(|(other, _)| *other != at) {
                    post.into_iter()
                        .for_each(|(posted, post)| self.gateways[at].hear(post, self.step as f64 * STEP - posted, now));
                }
            }
            while !self.gateways[at].woken.is_empty() {
                for (call, turn) in std::mem::take(&mut self.gateways[at].woken) {
                    match turn {
                        Ok(()) => self.send(call),
                        Err(denial) => self.denied(call, denial),
                    }
                }
            }
        }
    }

    fn view(&mut self, client: usize) {
        let Client { role, address, pass, pages_left, .. } = self.clients[client];
        let visitor = Sender::Browser(pass);
        let mut requests = match role {
            Role::Holder => vec![(Sender::Holder(address), Path::Page)],
            Role::Loop(sender, path) => vec![(sender, path)],
            Role::Poller => vec![(visitor, Path::Poll)],
            // In a crowd the calls follow a page that has let the visitor in.
            Role::Visitor if self.traffic.is_crowd && pages_left == self.traffic.pages => vec![(visitor, Path::Page)],
            Role::Visitor => vec![(visitor, Path::Page); self.traffic.calls as usize],
        };
        if role == Role::Visitor && pages_left < self.traffic.pages && self.random.f64() < self.traffic.polls.1 {
            requests.push((visitor, Path::Poll));
        }
        self.clients[client].calls_open = requests.iter().filter(|(_, path)| *path != Path::Poll).count() as u32;
        for (sender, path) in requests {
            let is_cached = path == Path::Page && role == Role::Visitor && self.random.f64() < self.shape.cached.0;
            let slowdown = match self.shape.trouble {
                Trouble::Slows(factor) if self.time() > self.traffic.starts + SETTLED_AFTER => factor,
                _ => 1.0,
            };
            let work = if is_cached { 0.0 } else { self.shape.work(&mut self.random) * slowdown };
            let path = if is_cached && !self.shape.cached.1 { Path::Cached } else { path };
            let (request, call) = (Request { origin: 0, path: path as u64, address, sender }, self.calls.len());
            let (gateway, now, mut is_queued) = (self.random.usize(..self.gateways.len()), self.now(), false);
            let waker = || {
                is_queued = true;
                call
            };
            let slot = self.gateways[gateway].ask(request, || true, waker, now);
            self.calls.push(Call { client, gateway, request, slot: slot.ok(), asked: self.time(), work });
            match slot {
                Ok(_) if is_queued => {}
                Ok(_) => self.send(call),
                Err(denial) => {
                    self.denied(call, denial);
                    self.calls.pop();
                }
            }
        }
    }

    fn send(&mut self, id: usize) {
        let (Call { request, work, gateway, slot, .. }, now) = (&self.calls[id], self.now());
        let (path, work) = (request.path, *work);
        if path == Path::Poll as u64 {
            self.after(25.0, Event::Reply(id, true));
        } else if path == Path::Broken as u64
            || self.is_troubled(Trouble::Fails)
            || (self.shape.flaky.1 && self.random.f64() < self.shape.flaky.0)
        {
            self.after(STEP, Event::Reply(id, false));
        } else if work == 0.0 {
            let time = log_normal(self.shape.cached_time, 1.0, &mut self.random);
            self.after(time, Event::Reply(id, true));
        } else if self.workers.accept(&self.shape, id, work) {
            if self.shape.streams {
                self.gateways[*gateway].report(slot.unwrap(), Progress::Streaming, now);
            }
            self.after(30.0, Event::Timeout(id));
        } else {
            self.after(STEP, Event::Reply(id, false));
        }
    }

    fn reply(&mut self, id: usize, is_good: bool) {
        let (now, call) = (self.now(), &mut self.calls[id]);
        let Some(slot) = call.slot.take() else { return };
        let gateway = &mut self.gateways[call.gateway];
        gateway.report(slot, if is_good { Progress::Succeeded } else { Progress::Failed }, now);
        let client = &mut self.clients[call.client];
        let pass = gateway.pass_for(&call.request, true, now);
        self.seen.let_in +=
            usize::from(pass.is_some() && call.request.class() == Class::Entering && call.asked >= self.judged_from);
        client.pass = pass.or(client.pass);
        client.pages_left -=
            u32::from(client.role == Role::Visitor && client.calls_open == 1 && call.request.path != Path::Poll as u64);
        let pause = 0.5 + self.random.f64();
        self.end(id, is_good, pause);
    }

    fn denied(&mut self, id: usize, denial: Denial) {
        let call = &mut self.calls[id];
        let client = &mut self.clients[call.client];
        call.slot = None;
        self.seen.denials += usize::from(!matches!(client.role, Role::Loop(..)));
        let Denial::Wait(wait) = denial else { return self.end(id, false, 1.0) };
        client.pass = wait.pass.or(client.pass);
        self.end(id, false, wait.reload_seconds().into());
    }

    fn end(&mut self, id: usize, is_good: bool, pause: f64) {
        let (time, call) = (self.time(), &self.calls[id]);
        let (number, client) = (call.client, &mut self.clients[call.client]);
        if call.request.path == Path::Poll as u64 {
            return;
        }
        match client.role {
            _ if call.asked < self.judged_from => {}
            Role::Holder => {
                self.seen.holder_times.push(time - call.asked);
                self.seen.idle_times.push(call.work);
            }
            Role::Visitor if call.request.class() == Class::Admitted || !self.traffic.is_crowd => {
                self.seen.page_times.push(time - call.asked);
                self.seen.admitted_requests += 1;
                self.seen.admitted_failures += usize::from(!is_good);
            }
            _ => {}
        }
        client.calls_open -= 1;
        match client.role {
            Role::Holder => self.after(pause, Event::View(number)),
            Role::Loop(..) => self.after(0.0, Event::View(number)),
            _ if client.calls_open == 0 && client.pages_left > 0 => self.after(pause, Event::View(number)),
            _ => {}
        }
    }
}
