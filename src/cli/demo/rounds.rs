//! The demo's sales. A new round is a changed file and a reload, as it would be for an operator.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::visitors::Visitors;
use crate::cli::client::Operator;
use crate::cli::setup::fresh_secret;
use crate::clock;
use crate::domain::terms::Mode;
use crate::domain::time::{Millis, Stamp};
use crate::gate::auth::jwt::Jwt;
use crate::loadgen::Logins;

const FIRST_OPENING: Millis = 60_000;
const NEXT_OPENING: Millis = 20_000;
const LOGIN_SECONDS: i64 = 86_400;

#[derive(Clone, Copy)]
pub struct Addresses {
    pub public: SocketAddr,
    pub admin: SocketAddr,
    pub origin: SocketAddr,
}

#[derive(Clone, serde::Serialize)]
pub struct Round {
    pub id: String,
    pub mode: Mode,
    pub product: &'static str,
    #[serde(skip)]
    number: u32,
    #[serde(skip)]
    opens: Millis,
}

impl Round {
    fn new(mode: Mode, number: u32, opens_in: Millis) -> Round {
        let (name, product) = match mode {
            Mode::FirstCome => ("launch", "phone"),
            Mode::Queue => ("queue", "sneakers"),
            Mode::Lottery => ("lottery", "tickets"),
        };
        let id = if number == 1 { name.into() } else { format!("{name}-{number}") };
        Round { id, mode, product, number, opens: clock::wall() + if mode == Mode::FirstCome { 0 } else { opens_in } }
    }

    fn sale(&self) -> Value {
        let (name, stock, price) = match self.mode {
            Mode::FirstCome => ("Phone, 256 GB", 1000, 49_900),
            Mode::Queue => ("Sneakers, limited run", 200, 15_900),
            Mode::Lottery => ("Concert ticket", 50, 8900),
        };
        json!({
            "id": self.id, "mode": self.mode, "opens": Stamp(self.opens), "pay_within": "2m", "admit": "10/s", "turn": "1m",
            "currency": "EUR", "checkout": "/checkout?order={order}",
            "challenge": (self.mode == Mode::Lottery).then(|| json!({"kind": "pow", "difficulty": 5000})),
            "products": [{"id": self.product, "name": name, "stock": stock, "price": price}],
        })
    }
}

pub struct Demo {
    pub config: PathBuf,
    pub addresses: Addresses,
    pub admin_token: String,
    pub crowd: u32,
    pub redis_prefix: String,
    login_secret: String,
    settings: Value,
    rounds: Mutex<[Round; 3]>,
    /// Also held while a round starts, so that they start one at a time.
    visitors: tokio::sync::Mutex<[Option<Visitors>; 3]>,
}

impl Demo {
    pub fn new(config: PathBuf, addresses: Addresses, redis: Option<String>, crowd: u32) -> Result<Demo> {
        let (admin_token, login_secret) = (fresh_secret(), fresh_secret());
        let redis_prefix = format!("dropgate-demo-{:08x}", fastrand::u32(..));
        let settings = json!({
            "listen": {"http": addresses.public},
            "admin": {"listen": addresses.admin, "token": admin_token},
            "origin": format!("http://{}", addresses.origin),
            "redis": redis,
            "redis_prefix": redis_prefix,
            "secret": fresh_secret(),
            "auth": {"secret": login_secret, "cookie": "session"},
            // Every buyer here comes from one address, and one person tries three sales in a row.
            "limits": {"ip": "off", "user": "5/5s"},
        });
        let rounds =
            Mutex::new([Mode::FirstCome, Mode::Queue, Mode::Lottery].map(|mode| Round::new(mode, 1, FIRST_OPENING)));
        let demo = Demo {
            config,
            addresses,
            admin_token,
            crowd,
            redis_prefix,
            login_secret,
            settings,
            rounds,
            visitors: Default::default(),
        };
        demo.write(&demo.rounds())?;
        Ok(demo)
    }

    fn write(&self, rounds: &[Round]) -> Result<()> {
        let mut settings = self.settings.clone();
        settings["sales"] = rounds.iter().map(Round::sale).collect();
        let draft = self.config.with_extension("new");
        std::fs::write(&draft, serde_yaml::to_string(&settings)?)?;
        Ok(std::fs::rename(draft, &self.config)?)
    }

    pub fn rounds(&self) -> [Round; 3] {
        self.rounds.lock().clone()
    }

    pub fn login(&self, user: &str) -> String {
        Logins::new(self.login_secret.as_bytes()).mint(user, (clock::wall() / 1000 + LOGIN_SECONDS) as u64)
    }

    pub fn has_signed(&self, jwt: &Jwt<'_>) -> bool {
        jwt.is_signed_by(self.login_secret.as_bytes())
    }

    pub async fn begin(self: &Arc<Self>) {
        *self.visitors.lock().await = self.rounds().map(|round| self.invite(round));
    }

    /// The shop shows the new round only once the gateway has loaded it.
    pub async fn next_round(self: &Arc<Self>, mode: Mode) -> Result<()> {
        let mut visitors = self.visitors.lock().await;
        let (mut rounds, slot) = (self.rounds(), mode as usize);
        rounds[slot] = Round::new(mode, rounds[slot].number + 1, NEXT_OPENING);
        self.write(&rounds)?;
        Operator::new(&self.config)?.post(&["reload"]).await?;
        visitors[slot] = self.invite(rounds[slot].clone());
        *self.rounds.lock() = rounds;
        Ok(())
    }

    fn invite(self: &Arc<Self>, round: Round) -> Option<Visitors> {
        (self.crowd > 0).then(|| Visitors::send(self.clone(), round))
    }
}
