//! The demo's sales. A new round is a changed file and a reload, as it would be for an operator.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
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
/// Earlier rounds stay on sale, because visitors may have orders in them. A file holds at most 100 sales.
const MOST_ROUNDS: usize = 60;
/// By then a round's turns and payments are over, so it may make room for a new one.
const ROUND_LIFE: Millis = 15 * 60_000;
/// Each size's id, which is also its European number, and its stock.
pub const SIZES: [(&str, u32); 8] =
    [("38", 4), ("39", 5), ("40", 6), ("41", 8), ("42", 9), ("43", 8), ("44", 6), ("45", 4)];
const LEAST_STOCK: u32 = 50;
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
    /// What the simulated crowd asks for.
    #[serde(skip)]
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
            Mode::Queue => ("queue", "tickets"),
            Mode::Lottery => ("lottery", "42"),
        };
        let id = if number == 1 { name.into() } else { format!("{name}-{number}") };
        Round { id, mode, product, number, opens: clock::wall() + if mode == Mode::FirstCome { 0 } else { opens_in } }
    }

    fn sale(&self, crowd: u32) -> Value {
        // Few enough for the crowd to sell them out, and enough to leave a person a chance in a small one.
        let scarce = |most: u32| if crowd == 0 { most } else { (crowd / 5).clamp(LEAST_STOCK, most) };
        let product = |id, name: &str, stock, price| json!({"id": id, "name": name, "stock": stock, "price": price});
        let mut sale = match self.mode {
            Mode::FirstCome => json!({"products": [product(self.product, "Phone, 256 GB", scarce(1000), 49_900)]}),
            Mode::Queue => json!({
                "admit": "10/s", "turn": "1m", "products": [product(self.product, "Concert ticket", scarce(200), 8900)],
            }),
            Mode::Lottery => json!({
                "turn": "1m", "per_user": 1, "challenge": {"kind": "pow", "difficulty": 5000},
                "products": SIZES.map(|(size, stock)| product(size, &format!("EU {size}"), stock, 15_900)),
            }),
        };
        let common = [
            ("id", json!(self.id)),
            ("mode", json!(self.mode)),
            ("opens", json!(Stamp(self.opens))),
            ("pay_within", json!("2m")),
            ("currency", json!("EUR")),
            ("checkout", json!(format!("/checkout?sale={}&order={{order}}", self.id))),
        ];
        common.into_iter().for_each(|(key, value)| sale[key] = value);
        sale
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
    /// Oldest first.
    rounds: Mutex<Vec<Round>>,
    /// The crowd of each mode's newest round. Also held while a round starts, so that they start one at a time.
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
        let rounds = Mutex::new(
            [Mode::FirstCome, Mode::Queue, Mode::Lottery].map(|mode| Round::new(mode, 1, FIRST_OPENING)).into(),
        );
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
        settings["sales"] = rounds.iter().map(|round| round.sale(self.crowd)).collect();
        let draft = self.config.with_extension("new");
        std::fs::write(&draft, serde_yaml::to_string(&settings)?)?;
        Ok(std::fs::rename(draft, &self.config)?)
    }

    pub fn rounds(&self) -> Vec<Round> {
        self.rounds.lock().clone()
    }

    pub fn login(&self, user: &str) -> String {
        Logins::new(self.login_secret.as_bytes()).mint(user, (clock::wall() / 1000 + LOGIN_SECONDS) as u64)
    }

    pub fn has_signed(&self, jwt: &Jwt<'_>) -> bool {
        jwt.is_signed_by(self.login_secret.as_bytes())
    }

    pub async fn begin(self: &Arc<Self>) {
        let mut visitors = self.visitors.lock().await;
        for round in self.rounds() {
            let slot = round.mode as usize;
            visitors[slot] = self.invite(round);
        }
    }

    /// The shop shows the new round only once the gateway has loaded it.
    pub async fn next_round(self: &Arc<Self>, mode: Mode) -> Result<()> {
        let mut visitors = self.visitors.lock().await;
        let mut rounds = self.rounds();
        let number = rounds.iter().rfind(|round| round.mode == mode).map_or(0, |round| round.number);
        let round = Round::new(mode, number + 1, NEXT_OPENING);
        rounds.push(round.clone());
        if rounds.len() > MOST_ROUNDS {
            let is_replaced = |old: &Round| rounds.iter().any(|new| new.mode == old.mode && new.number > old.number);
            let over = rounds.iter().position(|old| is_replaced(old) && clock::wall() > old.opens + ROUND_LIFE);
            rounds.remove(over.context("too many rounds are running; try again in a few minutes")?);
        }
        self.write(&rounds)?;
        Operator::new(&self.config)?.post(&["reload"]).await?;
        visitors[mode as usize] = self.invite(round);
        *self.rounds.lock() = rounds;
        Ok(())
    }

    fn invite(self: &Arc<Self>, round: Round) -> Option<Visitors> {
        (self.crowd > 0).then(|| Visitors::send(self.clone(), round))
    }
}
