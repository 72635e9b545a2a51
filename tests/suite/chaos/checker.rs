//! Holds the shoppers' history, the shop's events and the ledger against promises 1 to 4 and 7.

mod baskets;
mod damage;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::{
    history::{Ask, Exchange, History},
    scenario::{PRODUCTS, Scenario},
    world::World,
};
use crate::{harness::*, store::events::stories};

/// A steady payment began with this much time left, and none of its tries or rests took longer than `LONGEST_STEP`.
/// So a winner who is late because this machine is slow raises no alarm.
const LEAST_TIME_LEFT: Duration = Duration::from_millis(2500);
const LONGEST_STEP: Duration = Duration::from_millis(700);
/// A signal takes a moment to stop its process, and a commit that was under way may still land.
const OUTAGE_SLACK: Duration = Duration::from_secs(1);

pub struct Evidence {
    scenario: Scenario,
    history: History,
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
    pub async fn gather(world: &World<'_>, history: History) -> Self {
        let (mut evidence, since) = (
            Self { scenario: world.scenario, history, ledger: HashMap::new(), events: Vec::new(), audit: Value::Null },
            std::time::Instant::now(),
        );
        loop {
            evidence.audit = world.workers[0].admin_get(&format!("/sales/{SALE}/audit")).await.json;
            let orders = world.workers[0].ledger_orders(SALE).await;
            evidence.ledger = orders.into_iter().map(|order| (text(&order, "order").to_owned(), order)).collect();
            let number = |event: &Value| text(event, "id").rsplit('_').next().unwrap().parse::<u64>().unwrap();
            let events: BTreeMap<u64, Value> =
                world.hook.accepted().into_iter().map(|event| (number(&event), event)).collect();
            evidence.events = events.into_values().filter(|event| text(event, "type").starts_with("order.")).collect();

            let due: usize = evidence.ledger.values().map(|order| life(text(order, "status")).len()).sum();
            let mut products = evidence.audit["products"].as_array().into_iter().flatten();
            let drained = !evidence.audit["ok"].is_null() && products.all(|product| product["queued"] == 0);
            if (drained && evidence.events.len() == due) || since.elapsed() > TIMEOUT {
                return evidence;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    pub fn summary(&self) -> String {
        let unknown = self.history.exchanges.iter().filter(|exchange| exchange.is_unknown()).count();
        let rejected = self.ledger.values().filter(|order| order["status"] == "rejected").count();
        let caught = self.due_in_outage().len();
        format!(
            "{} answers ({unknown} unknown), {} orders ({rejected} rejected, {caught} due during the outage), {}",
            self.history.exchanges.len(),
            self.ledger.len(),
            self.basket_summary()
        )
    }

    /// What the shoppers were last told, which shows where a sale that stood still was stuck.
    pub fn last_answers(&self) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for exchange in self.history.exchanges.iter().rev().take(1000) {
            let ask = format!("{:?}", exchange.ask);
            let name = ask.split(' ').next().unwrap_or_default();
            *counts.entry(format!("{name} {} {}", exchange.status, exchange.code())).or_default() += 1;
        }
        format!("{counts:?}")
    }

    pub fn check(&self) -> Vec<String> {
        let promises = [
            ("oversold", self.never_oversold()),
            ("undersold", self.never_undersold()),
            ("lost", self.never_lost()),
            ("doubled", self.never_doubled()),
            ("told sold out", self.holders_are_never_told_sold_out()),
            ("split a basket", self.baskets_are_paid_whole_or_not_at_all()),
            ("passed a key's limit", self.no_key_passes_a_limit()),
            ("could not pay", self.winners_can_pay()),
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
            let user = text(data, "user");
            let sale_wide = self.scenario.per_user().map(|most| (SALE, user, most));
            let limits = [(product.id, "everyone", product.stock), (product.id, user, product.per_user)];
            for (of, by, most) in limits.into_iter().chain(sale_wide) {
                let units = taken.entry((of, by)).or_default();
                *units += sign * data["quantity"].as_i64().unwrap();
                if sign > 0 && *units > most as i64 {
                    found.push(format!("{by} had {units} of `{of}`, where {most} is the most"));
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
        for exchange in &self.history.exchanges {
            for (id, told) in exchange.orders().into_iter().filter(|(_, status)| *status != "queued") {
                let own =
                    |order: &&Value| order["user"] == *exchange.user && order["product"] == exchange.product_of(id);
                let last = self.ledger.get(id).filter(own).map_or("missing", |order| text(order, "status"));
                if told != last && !life(last).contains(&told) {
                    found.push(format!("{id} is {last} after {exchange:?}"));
                }
            }
            if exchange.ask.is_the_shops() && exchange.status == 404 {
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

    /// A token stands for one order, which takes its units once, and an entry for one user and one offer.
    fn never_doubled(&self) -> Vec<String> {
        let (mut found, mut by_token, mut by_number) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut offered = HashSet::new();
        for offer in self.events.iter().filter(|event| event["type"] == "order.held" && event["data"]["offer"] == true)
        {
            if !offered.insert(text(&offer["data"], "user")) {
                found.push(format!("a second offer for one entry: {offer}"));
            }
        }
        for exchange in &self.history.exchanges {
            if let Some(number) = exchange.body["number"].as_u64()
                && by_number.insert(number, &exchange.user).is_some_and(|earlier| *earlier != exchange.user)
            {
                found.push(format!("a second user for one entry: {exchange:?}"));
            }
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
        for exchange in &self.history.exchanges {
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
            let is_confirmed = |(id, status): &(&str, &str)| {
                matches!(*status, "held" | "paid") && exchange.product_of(id) == exchange.product
            };
            for (id, _) in exchange.orders().into_iter().filter(is_confirmed) {
                own.entry(id).or_insert(exchange);
            }
        }
        found
    }

    /// The outage costs a winner none of their time, and no order expires while the shop steadily tries to pay.
    fn winners_can_pay(&self) -> Vec<String> {
        let expired = |id: &str| self.ledger.get(id).filter(|order| order["status"] == "expired");
        let (mut found, outage) = (Vec::new(), &self.history.outage);
        for (id, due) in self.due_in_outage() {
            if let Some(at) = expired(id).map(|order| self.history.time_of(&order["updated_at"]))
                && at + OUTAGE_SLACK < due + (outage.end - outage.start)
            {
                found.push(format!("{id} was due at {due:?} and expired at {at:?}, with an outage over {outage:?}"));
            }
        }
        let lost = self.steady_payments().into_iter().filter(|(id, _)| expired(id).is_some());
        found.extend(lost.map(|(id, last)| format!("{id} expired while the shop kept trying: {last:?}")));
        found
    }

    /// The orders that the shop tried to pay for, and that fell due while it could not.
    fn due_in_outage(&self) -> BTreeMap<&str, Duration> {
        let (asks, outage) = (self.history.exchanges.iter().map(|exchange| &exchange.ask), &self.history.outage);
        asks.filter_map(|ask| match ask {
            Ask::Pay { order, due, .. } if (outage.start + OUTAGE_SLACK..outage.end).contains(due) => {
                Some((order.as_str(), *due))
            }
            _ => None,
        })
        .collect()
    }

    /// Each with the answer that ended it.
    fn steady_payments(&self) -> BTreeMap<&str, &Exchange> {
        let (mut answered, mut excused, mut previous) = (BTreeMap::new(), HashSet::new(), HashMap::new());
        for exchange in &self.history.exchanges {
            let Ask::Pay { order, worker, due } = &exchange.ask else { continue };
            let latest = match previous.insert((order, worker), exchange.answered) {
                Some(previous) => previous + LONGEST_STEP,
                None => due.saturating_sub(LEAST_TIME_LEFT),
            };
            if exchange.sent > latest || exchange.answered > exchange.sent + LONGEST_STEP {
                excused.insert(order.as_str());
            }
            if !exchange.is_unknown() {
                answered.insert(order.as_str(), exchange);
            }
        }
        answered.retain(|order, _| !excused.contains(order));
        answered
    }
}
