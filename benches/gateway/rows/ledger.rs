//! The ledger's pace: taking orders in from the queue, and expiring them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use super::CROWD;
use super::purchase::gateway_and_resting_worker;
use crate::Bench;
use crate::load::{Load, Script};
use crate::report::count;
use crate::servers::{Database, Redis};
use crate::shop::{self, SALE, Shop, User, users};
use crate::subjects::{self, Gateway, block_on};

const BASELINE_TIME: Duration = Duration::from_secs(2);
/// Long enough to place every order, also on a slow host.
const PAY_WITHIN: Duration = Duration::from_secs(30);
const PURCHASES_A_SECOND: f64 = 2000.0;

/// The worker has the server's core; Redis and the database have the other.
pub fn consumer(bench: &mut Bench, name: &str, start: Option<fn() -> Database>) -> Result<()> {
    bench.clear_the_core();
    let (redis, database) = (Redis::start(), start.map(|start| start()));
    let (orders, shop) = (bench.options.size(100_000), Shop::new(1, 10_000_000));
    let mut settings = subjects::settings(&shop);
    settings["redis"] = redis.url().into();
    if let Some(database) = &database {
        settings["ledger"] = database.url().into();
    }
    let (mut gateway, mut worker) = gateway_and_resting_worker(bench, &shop, &settings)?;
    Load::new(&gateway.subject.http, &Script::http1(shop::ordered(), users(0..orders, 1).map(User::buy))).fill()?;
    gateway.stop();

    // The worker's start-up is on the clock, since it takes orders in before it says that it is ready.
    let started = Instant::now();
    worker.start("worker")?;
    worker.until("the queue is drained", || Ok((worker.orders("held")? >= orders).then_some(())))?;
    let rate = orders as f64 / started.elapsed().as_secs_f64();
    worker.audit(SALE)?;
    worker.stop();

    let dir = tempfile::tempdir()?;
    let url =
        database.as_ref().map_or_else(|| format!("sqlite://{}/plain.db?mode=rwc", dir.path().display()), Database::url);
    let baseline = block_on(one_transaction_an_order(&url))??;
    let report = &mut bench.report;
    report.figure(&format!("Queue to ledger on {name}, {} orders", count(orders)), rate, " a second");
    report.figure(&format!("One transaction an order on {name}"), baseline, " a second");
    report.figure("The first over the second", rate / baseline, "×");
    Ok(())
}

/// Orders a second for the usual recipe at its leanest: one round trip, no HTTP, and as durable as the ledger.
async fn one_transaction_an_order(url: &str) -> Result<f64> {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await?;
    let mut run = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
    if url.starts_with("sqlite") {
        run("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL".into()).await?;
    }
    let tables = "CREATE TABLE plain_stock (product INT PRIMARY KEY, units BIGINT);
        CREATE TABLE plain_orders (id VARCHAR(32) PRIMARY KEY, product INT, buyer VARCHAR(64), UNIQUE (product, buyer));
        CREATE TABLE plain_log (seq BIGINT PRIMARY KEY, id VARCHAR(32), units INT);
        INSERT INTO plain_stock VALUES (1, 10000000)";
    run(tables.into()).await?;
    let (started, mut orders) = (Instant::now(), 0_u32);
    while started.elapsed() < BASELINE_TIME {
        orders += 1;
        run(format!(
            "BEGIN; UPDATE plain_stock SET units = units - 1 WHERE product = 1 AND units > 0;
             INSERT INTO plain_orders VALUES ('{orders:032x}', 1, 'user-{orders:08}');
             INSERT INTO plain_log VALUES ({orders}, '{orders:032x}', -1); COMMIT"
        ))
        .await?;
    }
    Ok(f64::from(orders) / started.elapsed().as_secs_f64())
}

/// Orders fall due as fast as they could be placed, while another sale goes on.
pub fn expiry(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (orders, shop) = (bench.options.size(CROWD), Shop::new(1, 10_000_000));
    let mut settings = subjects::settings(&shop);
    settings["sales"] = vec![subjects::sale(SALE), subjects::sale("other")].into();
    settings["sales"][0]["pay_within"] = format!("{}s", PAY_WITHIN.as_secs()).into();
    let unpaid = Script::http1(shop::ordered(), users(0..orders, 1).map(User::buy));
    let later = Script::http1(
        shop::ordered(),
        users(0..orders.max(CROWD / 10), 1).map(|user| User { sale: "other", ..user }.buy()),
    );

    let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
    Load::new(&gateway.subject.http, &unpaid).fill()?;
    let last_due = Instant::now() + PAY_WITHIN;
    ensure!(gateway.orders("expired")? == 0, "orders expired before the last was placed");
    gateway.until("the first order expires", || Ok((gateway.orders("expired")? > 0).then_some(())))?;
    let all_expired = || {
        gateway.until("every order expires", || Ok((gateway.orders("expired")? >= orders).then(|| last_due.elapsed())))
    };
    let mut load = Load::new(&gateway.subject.http, &later).once();
    let (run, took) = load.pool()?.run_during(PURCHASES_A_SECOND, all_expired)?;
    gateway.await_left(shop.units())?;
    gateway.audit(SALE)?;
    let what = format!("Of {} orders placed in a burst on SQLite, the last expires late by", count(orders));
    bench.report.figure(&what, took.as_secs_f64(), " s");
    let p99_ms = run.latency.quantile(0.99).as_secs_f64() * 1e3;
    bench.report.figure("p99 of 2,000 winning purchases a second meanwhile", p99_ms, " ms");
    Ok(())
}
