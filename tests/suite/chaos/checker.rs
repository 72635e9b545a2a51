//! Holds the shoppers' history, the shop's events and the ledger against promises 1 to 4.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    history::{Ask, Exchange},
    world::{PRODUCTS, World},
};
use crate::{harness::*, store::events::stories};

pub struct Evidence {
    history: Vec<Exchange>,
    /// The ledger's orders at the end, by id.
    ledger: HashMap<String, Value>,
    /// What the webhook received, each once, in the ledger's order.
    events: Vec<Value>,
    audit: Value,
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

/// The statuses that an order has had, given its last.
fn life(status: &str) -> &'static [&'static str] {
    match status {
        "held" => &["held"],
        "paid" => &["held", "paid"],
        "refunded" => &["held", "paid", "refunded"],
        "expired" => &["held", "expired"],
        "cancelled" => &["held", "cancelled"],
        _ => &[],
    }
}

impl Evidence {
    /// Waits for the queue and the events to drain. What has not drained in time is left for `check` to find.
    pub async fn gather(world: &World<'_>, history: Vec<Exchange>) -> Self {
        let (mut evidence, since) = (
            Self { history, ledger: HashMap::new(), events: Vec::new(), audit: Value::Null },
            std::time::Instant::now(),
        );
        loop {
            evidence.audit = world.workers[0].admin_get(&format!("/sales/{SALE}/audit")).await.json;
            let orders = world.workers[0].ledger_orders(SALE).await;
            evidence.ledger = orders.into_iter().map(|order| (text(&order, "order").to_owned(), order)).collect();
            let number = |event: &Value| text(event, "id").rsplit('_').next().unwrap().parse::<u64>().unwrap();
            let events: BTreeMap<u64, Value> =
                world.hook.accepted().into_iter().map(|event| (number(&event), event)).collect();
            evidence.events = events.into_values().collect();

            let due: usize = evidence.ledger.values().map(|order| life(text(order, "status")).len()).sum();
            let mut products = evidence.audit["products"].as_array().into_iter().flatten();
            let drained = !evidence.audit["ok"].is_null() && products.all(|product| product["queued"] == 0);
            if (drained && evidence.events.len() == due) || since.elapsed() > PATIENCE {
                return evidence;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    pub fn summary(&self) -> String {
        let unknown = self.history.iter().filter(|exchange| matches!(exchange.status, 0 | 503)).count();
        let rejected = self.ledger.values().filter(|order| order["status"] == "rejected").count();
        format!(
            "{} answers ({unknown} unknown), {} orders ({rejected} rejected)",
            self.history.len(),
            self.ledger.len()
        )
    }

    pub fn check(&self) -> Vec<String> {
        let promises = [
            ("oversold", self.never_oversold()),
            ("undersold", self.never_undersold()),
            ("lost", self.never_lost()),
            ("doubled", self.never_doubled()),
            ("told sold out", self.holders_are_never_told_sold_out()),
        ];
        promises.iter().flat_map(|(name, found)| found.iter().map(move |detail| format!("{name}: {detail}"))).collect()
    }

    /// At no point of the ledger's history, not just at its end.
    fn never_oversold(&self) -> Vec<String> {
        let (mut found, mut taken) = (Vec::new(), HashMap::<(&str, &str), i64>::new());
        for data in self.events.iter().map(|event| &event["data"]) {
            let product = PRODUCTS.iter().find(|product| data["product"] == product.id).unwrap();
            let sign = match text(data, "status") {
                "held" => 1,
                "paid" => 0,
                _ => -1,
            };
            for (by, most) in [("everyone", product.stock), (text(data, "user"), product.per_user)] {
                let units = taken.entry((product.id, by)).or_default();
                *units += sign * data["quantity"].as_i64().unwrap();
                if sign > 0 && *units > most as i64 {
                    found.push(format!("{by} had {units} of `{}`, where {most} is the most", product.id));
                }
            }
        }
        found
    }

    /// Shoppers kept coming and paying until the end.
    fn never_undersold(&self) -> Vec<String> {
        let mut found = Vec::new();
        for product in &PRODUCTS {
            let paid = self.ledger.values().filter(|order| order["product"] == product.id && order["status"] == "paid");
            let paid: u64 = paid.map(|order| order["quantity"].as_u64().unwrap()).sum();
            if paid < product.stock {
                found.push(format!("{paid} of {} `{}` sold", product.stock, product.id));
            }
        }
        if self.audit["ok"] != true
            || self.audit["products"].as_array().unwrap().iter().any(|product| product["queued"] != 0)
        {
            found.push(format!("the last audit says {}", self.audit));
        }
        found
    }

    /// Every status but `queued` is the ledger's word, and must still be part of the order's life.
    fn never_lost(&self) -> Vec<String> {
        let mut found = Vec::new();
        for exchange in &self.history {
            for (id, told) in exchange.orders().into_iter().filter(|(_, status)| *status != "queued") {
                let own = |order: &&Value| order["user"] == *exchange.user && order["product"] == exchange.product;
                let last = self.ledger.get(id).filter(own).map_or("missing", |order| text(order, "status"));
                if told != last && !life(last).contains(&told) {
                    found.push(format!("{id} is {last} after {exchange:?}"));
                }
            }
            if matches!(exchange.ask, Ask::Settle { .. }) && exchange.status == 404 {
                found.push(format!("the ledger did not know a confirmed order: {exchange:?}"));
            }
        }
        let stories = stories(&self.events);
        for (id, order) in &self.ledger {
            let expected: Vec<_> = life(text(order, "status")).iter().map(|status| format!("order.{status}")).collect();
            if stories.get(id).map_or("", String::as_str) != expected.join(" ") {
                found.push(format!("the shop heard {:?} of {order}", stories.get(id)));
            }
        }
        found.extend(
            stories.keys().filter(|id| !self.ledger.contains_key(*id)).map(|id| format!("{id} left the ledger")),
        );
        found
    }

    /// A token stands for one order, which takes its units once.
    fn never_doubled(&self) -> Vec<String> {
        let (mut found, mut by_token) = (Vec::new(), HashMap::new());
        for exchange in &self.history {
            if let (Ask::Buy { token }, Some(order)) = (&exchange.ask, exchange.body["order"].as_str())
                && by_token.insert(token, order).is_some_and(|earlier| earlier != order)
            {
                found.push(format!("a second order for one token: {exchange:?}"));
            }
            let mut seen = HashSet::new();
            if !exchange.orders().iter().all(|(id, _)| seen.insert(*id)) {
                found.push(format!("one order listed twice: {exchange:?}"));
            }
        }
        found
    }

    /// Once a buyer has been told of a confirmed order, its token gives that order, and while it is surely
    /// live no `sold_out` fails to show it.
    fn holders_are_never_told_sold_out(&self) -> Vec<String> {
        let mut confirmed = HashMap::<(&str, &str), HashMap<&str, &Exchange>>::new();
        let (mut found, mut tokens) = (Vec::new(), HashMap::new());
        for exchange in &self.history {
            let own = confirmed.entry((&exchange.user, exchange.product)).or_default();
            for (id, earlier) in own.iter().filter(|(_, earlier)| earlier.answered < exchange.sent) {
                let is_its_token = matches!(&exchange.ask, Ask::Buy { token } if tokens.get(token) == Some(id));
                let hidden = exchange.orders().iter().all(|(shown, _)| shown != id);
                let stayed_live = self.ledger.get(*id).is_some_and(|order| order["status"] == "paid");
                let refused = exchange.code() == "sold_out" && stayed_live || exchange.status == 409 && is_its_token;
                if refused && hidden {
                    found.push(format!("{exchange:?}, though {id} was confirmed at {:?}", earlier.answered));
                }
            }
            if let (Ask::Buy { token }, Some(order)) = (&exchange.ask, exchange.body["order"].as_str()) {
                tokens.insert(token, order);
            }
            for (id, _) in exchange.orders().into_iter().filter(|(_, status)| matches!(*status, "held" | "paid")) {
                own.entry(id).or_insert(exchange);
            }
        }
        found
    }
}

/// The checker's own tests: a clean record passes, and each kind of damage to it is named.
mod damage {
    use std::time::Duration;

    use super::*;

    fn exchange(second: u64, status: u16, body: Value) -> Exchange {
        let (sent, ask) = (Duration::from_secs(second), Ask::Buy { token: "token".into() });
        Exchange {
            user: "hot0".into(),
            product: "hot",
            ask,
            sent,
            answered: sent + Duration::from_millis(5),
            status,
            body,
        }
    }

    fn sell(evidence: &mut Evidence, product: &str, id: &str) {
        let order = |status| json!({"order": id, "user": id, "product": product, "quantity": 1, "status": status});
        evidence
            .events
            .extend(["held", "paid"].map(|status| json!({"type": format!("order.{status}"), "data": order(status)})));
        evidence.ledger.insert(id.into(), order("paid"));
    }

    /// The names of the promises found broken.
    fn verdict(damage: impl FnOnce(&mut Evidence)) -> Vec<String> {
        let history = vec![exchange(1, 202, json!({"code": "ordered", "order": "hot0", "status": "held"}))];
        let mut evidence = Evidence {
            history,
            ledger: HashMap::new(),
            events: Vec::new(),
            audit: json!({"ok": true, "products": []}),
        };
        for product in &PRODUCTS {
            (0..product.stock).for_each(|n| sell(&mut evidence, product.id, &format!("{}{n}", product.id)));
        }
        damage(&mut evidence);
        let mut names: Vec<_> =
            evidence.check().iter().map(|line| line.split(':').next().unwrap().to_owned()).collect();
        names.dedup();
        names
    }

    #[test]
    fn each_broken_promise_is_named() {
        let later = |status, body| move |evidence: &mut Evidence| evidence.history.push(exchange(2, status, body));
        assert!(verdict(|_| {}).is_empty());
        assert_eq!(verdict(|evidence| sell(evidence, "hot", "extra")), ["oversold"]);
        assert_eq!(verdict(|evidence| _ = evidence.ledger.remove("hot0")), ["undersold", "lost"]);
        assert_eq!(verdict(|evidence| _ = evidence.events.pop()), ["lost"]);
        assert_eq!(verdict(later(202, json!({"order": "hot0", "status": "cancelled"}))), ["lost"]);
        assert_eq!(verdict(later(202, json!({"order": "another", "status": "queued"}))), ["doubled"]);
        assert_eq!(verdict(later(409, json!({"code": "sold_out"}))), ["told sold out"]);
    }
}
