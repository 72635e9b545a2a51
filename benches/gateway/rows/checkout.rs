//! The pace of `POST /checkouts`, with the ledger's commit on the clock.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Bench;
use crate::load::{Expect, Load, Script};
use crate::report::count;
use crate::servers::Database;
use crate::shop::{self, SALE, Shop, User};
use crate::subjects::{self, Gateway};

/// A guest's first `products`, each once, and a line that is in no sale.
pub fn basket(guest: User, products: usize, key: &str) -> Value {
    let skus = (0..products).map(shop::product_id).chain(["socks".into()]);
    let lines: Value = skus.map(|sku| json!({ "sku": sku, "quantity": 1 })).collect();
    json!({ "reference": format!("{:016x}", fastrand::u64(..)), "buyer": guest.buyer(), "key": key, "lines": lines })
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    for products in [1, 2] {
        pace(bench, "SQLite", None, products)?;
        pace(bench, "PostgreSQL", Some(Database::postgres()), products)?;
    }
    Ok(())
}

fn pace(bench: &mut Bench, name: &str, database: Option<Database>, products: usize) -> Result<()> {
    let (baskets, shop) = (bench.options.size(50_000), Shop::new(products, 1_000_000));
    let mut settings = subjects::settings(&shop);
    settings["sales"][0]["guests"] = true.into();
    if let Some(database) = &database {
        settings["ledger"] = database.url().into();
    }
    let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
    let guests = || (0..baskets).map(|number| User::new(number).guest());
    for product in 0..products {
        let purchases = Script::http1(shop::ordered(), guests().map(|guest| User { product, ..guest }.buy()));
        Load::new(&gateway.subject.http, &purchases).over(64).fill()?;
    }

    let bodies = guests().map(|guest| basket(guest, products, &format!("{}@shop.example", guest.number)));
    let run = gateway.posts(Expect::text(200, r#""order":"#, 0), "/checkouts", bodies).fill()?;
    ensure!(gateway.orders("paid")? == baskets * products, "not every order was paid");
    gateway.audit(SALE)?;
    let what =
        format!("Checkouts on {name}: {} guests, each with a key and {products} of the products", count(baskets));
    bench.report.figure(&what, baskets as f64 / run.elapsed.as_secs_f64(), " a second");
    Ok(())
}
