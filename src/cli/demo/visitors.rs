//! The demo's simulated buyers. They use the public API like anyone else, and most winners pay.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::rounds::{Demo, Round, SIZES};
use crate::cli::client::Operator;
use crate::domain::terms::Mode;
use crate::loadgen::{Crowd, Goal, Target, Win};

/// Lets a person try for a unit before the crowd takes them all.
const HEAD_START: Duration = Duration::from_secs(15);
const PAYING_SHARE: f64 = 0.85;
const LONGEST_CHECKOUT: Duration = Duration::from_secs(40);

/// The crowd of one round, on a thread of its own. Dropping this stops it.
pub struct Visitors {
    _stop: oneshot::Sender<()>,
}

impl Visitors {
    pub fn send(demo: Arc<Demo>, round: Round) -> Visitors {
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            let played = crate::cli::block_on(async {
                tokio::select! {
                    result = shop(&demo, &round) => result,
                    _ = stopped => Ok(()),
                }
            });
            if let Err(error) = played {
                tracing::error!("the simulated crowd stopped: {error:#}");
            }
        });
        Visitors { _stop: stop }
    }
}

async fn shop(demo: &Demo, round: &Round) -> anyhow::Result<()> {
    let operator = Arc::new(Operator::new(&demo.config)?);
    let goal = |product| Goal::new("/drop", &round.id, product);
    let entering = Duration::from_secs(15);
    let (goals, delay, within) = match round.mode {
        Mode::FirstCome => (vec![goal(round.product)], HEAD_START, Duration::from_secs(300)),
        Mode::Queue => (vec![goal(round.product).with_entry()], Duration::ZERO, entering),
        Mode::Lottery => (SIZES.map(|(size, _)| goal(size).with_choice(size)).into(), Duration::ZERO, entering),
    };
    let crowd = Crowd {
        target: Target::plain(demo.addresses.public),
        goals,
        people: demo.crowd,
        bots: 0,
        clicks: 10,
        within,
        think: Duration::from_secs(2),
        connections: 32,
        timeout: Duration::from_secs(900),
        seed: fastrand::u64(..),
    };
    let check_out = |win: Option<&Win>| {
        if let Some(win) = win.filter(|_| fastrand::f64() < PAYING_SHARE) {
            tokio::spawn(pay(operator.clone(), win.order.clone()));
        }
    };
    tokio::time::sleep(delay).await;
    crowd.play(|number| demo.login(&format!("visitor-{number}")), check_out).await;
    // The last winners are still paying, on this runtime.
    tokio::time::sleep(LONGEST_CHECKOUT * 2).await;
    Ok(())
}

async fn pay(operator: Arc<Operator>, order: String) {
    tokio::time::sleep(LONGEST_CHECKOUT.mul_f64(fastrand::f64())).await;
    // A payment that fails leaves the order to expire, as it would in a real shop.
    let _ = operator.post(&["orders", &order, "pay"]).await;
}
