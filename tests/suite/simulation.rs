//! Plays whole sales against the gate and the domain, with a fake clock and a store in memory, and checks the promises.
//! `DROPGATE_SIMULATION_SEEDS=1-20` chooses the seeds.

mod store;

use std::sync::Arc;

use dropgate::config::Config;
use dropgate::domain::order::{Offer, Status};
use dropgate::domain::time::{Millis, Now, Stamp};
use dropgate::domain::view::View;
use dropgate::gate::request::facts::{Facts, Peer};
use dropgate::gate::{Gate, Rules, Verdict};
use dropgate::live_sale::LiveSale;
use dropgate::loadgen::Logins;
use fastrand::Rng;

use self::store::MemoryStore;
use crate::harness::{JWT_SECRET, SALE, Value, config, json, merged};
use crate::store::shop::seeds;

const BUYERS: usize = 100_000;
const SIZES: [&str; 4] = ["s41", "s42", "s43", "s44"];
const UNITS_EACH: usize = 250;
const OPENS: Millis = 1_800_000_000_000;
const TICK: Millis = 100;
/// The whole crowd comes within ten seconds.
const BUYERS_PER_TICK: usize = BUYERS / 100;
const MOST_TICKS: usize = 2000;

#[derive(Default)]
struct Buyer {
    login: String,
    receipt: String,
    /// The last token that gave an order, and that order.
    won: Option<(String, String)>,
}

struct Simulation {
    gate: Gate,
    rules: Arc<Rules>,
    store: MemoryStore,
    buyers: Vec<Buyer>,
    wall: Millis,
    rng: Rng,
}

impl Simulation {
    fn new(mode: &str, seed: u64) -> Simulation {
        let products = SIZES.map(|id| json!({"id": id, "stock": UNITS_EACH}));
        let sale = json!({"id": SALE, "mode": mode, "opens": Stamp(OPENS), "pay_within": "3s", "products": products});
        let sale = merged(
            sale,
            json!({"turn": (mode != "first_come").then_some("2s"), "admit": (mode == "queue").then_some("200/s")}),
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config(json!({"sales": [sale], "limits": {"user": "10/s"}})).to_string()).unwrap();
        let rules = Arc::new(Rules::new(Arc::new(Config::load(file.path()).unwrap()), None, OPENS, |sale, _| {
            let view = Arc::new(View::new(&sale.catalogue, &sale.terms.layout));
            LiveSale { sale, view, tally: Arc::default(), followers: Arc::new(()) }
        }));
        let logins = Logins::new(JWT_SECRET.as_bytes());
        let login =
            |n| format!("Bearer {}", logins.sign(&format!(r#"{{"sub":"{n}","exp":{}}}"#, OPENS / 1000 + 86_400)));
        let buyers = (0..BUYERS).map(|n| Buyer { login: login(n), ..Buyer::default() }).collect();
        let store = MemoryStore::new(rules.live_sales[SALE].clone(), seed);
        Simulation {
            gate: Gate::new(rules.config.memory),
            rules,
            store,
            buyers,
            wall: OPENS - 1000,
            rng: Rng::with_seed(seed),
        }
    }

    fn now(&self) -> Now {
        Now { wall: self.wall, steady_ns: (self.wall - OPENS + 60_000) as u64 * 1_000_000 }
    }

    fn post(&mut self, buyer: usize, tail: &str, token: &str) -> Value {
        let (Buyer { login, receipt, .. }, target) = (&self.buyers[buyer], format!("/drop/sales/{SALE}/{tail}"));
        let headers = [("authorization", login.as_str()), ("x-drop-entry", receipt), ("x-drop-token", token)];
        let headers =
            headers.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.as_bytes()));
        let peer = Peer { address: std::net::Ipv4Addr::from_bits(buyer as u32).into(), tls: false };
        let facts = Facts::gather(&self.rules.config, peer, "POST", target.as_bytes(), headers);
        let (now, mut body) = (self.now(), Vec::new());
        if let (Verdict::StoreRequest(request), _) = self.gate.decide(&self.rules, &facts, now, &mut body)
            && let Err(refusal) = self.store.run(&request, now, &mut body)
        {
            refusal.write(&mut body);
        }
        serde_json::from_slice(&body).unwrap()
    }

    fn enter_all(&mut self, with_choices: bool) {
        for buyer in 0..BUYERS {
            let tail = if with_choices { format!("entry?product={}", size_of_buyer(buyer)) } else { "entry".into() };
            self.buyers[buyer].receipt = self.post(buyer, &tail, "")["receipt"].as_str().unwrap().into();
        }
    }

    /// Returns the reply's code. Six in ten winners pay.
    fn click(&mut self, buyer: usize) -> String {
        let product = format!("products/{}", size_of_buyer(buyer));
        let mut reply = self.post(buyer, &format!("{product}/token"), "");
        if let Some(token) = reply["token"].as_str().map(String::from) {
            reply = self.post(buyer, &format!("{product}/buy"), &token);
            if let Some(order) = reply["order"].as_str() {
                if self.rng.u8(..10) < 6 {
                    self.store.pay(order);
                }
                self.buyers[buyer].won = Some((token, order.into()));
            }
        }
        let code = reply["code"].as_str().unwrap();
        assert!(code != "rate_limited" && code != "try_again", "promise 5: {reply}");
        assert!(code != "sold_out" || !self.store.holds(buyer), "promise 4: {reply}");
        code.into()
    }

    /// Each tick, `crowd` names those who click. It ends when every unit is paid for.
    fn play(&mut self, mut crowd: impl FnMut(&mut Simulation, usize) -> Vec<usize>) {
        self.wall = OPENS;
        for tick in 0..MOST_TICKS {
            self.store.tick(self.now());
            for buyer in crowd(self, tick) {
                self.click(buyer);
            }
            let units = self.store.units_by_size(|status| status.is_live());
            assert!(units.iter().all(|units| *units <= UNITS_EACH), "promise 1: {units:?}");
            if self.store.units_by_size(|status| status == Status::Paid) == [UNITS_EACH; SIZES.len()] {
                return self.assert_tokens_give_their_orders();
            }
            self.wall += TICK;
        }
        panic!("promise 2: only {:?} are paid for", self.store.units_by_size(|status| status == Status::Paid));
    }

    fn assert_tokens_give_their_orders(&mut self) {
        self.wall += 1000;
        self.store.tick(self.now());
        let orders = self.store.book.orders.len();
        for buyer in 0..BUYERS {
            if let Some((token, order)) = self.buyers[buyer].won.take() {
                let reply = self.post(buyer, &format!("products/{}/buy", size_of_buyer(buyer)), &token);
                assert_eq!(reply["order"], order, "promises 3 and 4: {reply}");
            }
        }
        assert_eq!(self.store.book.orders.len(), orders, "promise 3");
    }

    /// Someone far back in the line, and in a hurry.
    fn jump_the_line(&mut self, tick: usize) {
        let buyer = self.store.by_place[BUYERS - 1 - tick];
        assert_eq!(self.click(buyer), "not_your_turn", "promise 6");
    }
}

fn size_of_buyer(buyer: usize) -> &'static str {
    SIZES[buyer % SIZES.len()]
}

fn each_seed(mode: &str, play: impl Fn(&mut Simulation)) {
    seeds("DROPGATE_SIMULATION_SEEDS").for_each(|seed| play(&mut Simulation::new(mode, seed)));
}

#[test]
fn first_come_sale_keeps_the_promises() {
    each_seed("first_come", |simulation| {
        simulation.play(|simulation, tick| match tick * BUYERS_PER_TICK {
            first @ ..BUYERS => (first..first + BUYERS_PER_TICK).collect(),
            _ => (0..40).map(|_| simulation.rng.usize(..BUYERS)).collect(),
        })
    });
}

#[test]
fn queue_keeps_the_promises() {
    each_seed("queue", |simulation| {
        simulation.enter_all(false);
        let mut called = 0;
        simulation.play(|simulation, tick| {
            simulation.jump_the_line(tick);
            let frontier = simulation.store.line.frontier as usize;
            simulation.store.by_place[std::mem::replace(&mut called, frontier)..frontier].into()
        });
    });
}

#[test]
fn lottery_keeps_the_promises() {
    each_seed("lottery", |simulation| {
        simulation.enter_all(true);
        let mut told = 0;
        simulation.play(|simulation, tick| {
            simulation.jump_the_line(tick);
            let orders = &simulation.store.book.orders;
            let offers = orders[std::mem::replace(&mut told, orders.len())..].iter();
            offers.filter(|_| simulation.rng.u8(..4) > 0).map(|offer| offer.user.parse().unwrap()).collect()
        });
        for size in SIZES {
            let orders = simulation.store.book.orders.iter().filter(|order| order.product.as_str() == size);
            let winners: Vec<usize> = orders
                .inspect(|order| assert_ne!(order.offer, Offer::None))
                .map(|order| order.user.parse().unwrap())
                .collect();
            let line = simulation.store.by_place.iter().copied().filter(|buyer| size_of_buyer(*buyer) == size);
            assert!(line.take(winners.len()).eq(winners), "promise 6: {size} did not go by place");
        }
    });
}
