//! The checker's own tests: a clean record passes, and each kind of damage to it is named.

use std::ops::Range;

use super::*;

fn exchange(second: u64, status: u16, body: Value) -> Exchange {
    let (sent, ask) = (Duration::from_secs(second), Ask::Buy { token: "token".into() });
    Exchange { user: "hot0".into(), product: "hot", ask, sent, answered: sent + Duration::from_millis(5), status, body }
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
    let exchanges = vec![exchange(1, 202, json!({"code": "ordered", "order": "hot0", "status": "held"}))];
    let mut evidence = Evidence {
        scenario: Scenario::of(1),
        history: History { exchanges, ..History::default() },
        ledger: HashMap::new(),
        events: Vec::new(),
        audit: json!({"ok": true, "products": []}),
    };
    for product in &PRODUCTS {
        (0..product.stock).for_each(|n| sell(&mut evidence, product.id, &format!("{}{n}", product.id)));
    }
    damage(&mut evidence);
    let mut names: Vec<_> = evidence.check().iter().map(|line| line.split(':').next().unwrap().to_owned()).collect();
    names.dedup();
    names
}

#[test]
fn each_broken_promise_is_named() {
    let later =
        |status, body| move |evidence: &mut Evidence| evidence.history.exchanges.push(exchange(2, status, body));
    assert!(verdict(|_| {}).is_empty());
    assert_eq!(verdict(|evidence| sell(evidence, "hot", "extra")), ["oversold"]);
    assert_eq!(verdict(|evidence| _ = evidence.ledger.remove("hot0")), ["undersold", "lost"]);
    assert_eq!(verdict(|evidence| _ = evidence.events.pop()), ["lost"]);
    assert_eq!(verdict(later(202, json!({"order": "hot0", "status": "cancelled"}))), ["lost"]);
    assert_eq!(verdict(later(202, json!({"order": "another", "status": "queued"}))), ["doubled"]);
    assert_eq!(verdict(later(409, json!({"code": "sold_out"}))), ["told sold out"]);
}

#[test]
fn a_basket_that_is_paid_in_part_or_past_its_keys_limit_is_named() {
    // Each is the status that the shop got for a hat and a cup, and the orders that the ledger has paid for it.
    let with = |baskets: &[(u16, &[&str])]| {
        verdict(|evidence| {
            for (n, (status, orders)) in baskets.iter().enumerate() {
                let ask = Ask::Checkout { reference: n.to_string(), key: "ann".into(), products: vec!["hat", "cup"] };
                evidence.history.exchanges.push(Exchange { ask, ..exchange(2, *status, Value::Null) });
                orders.iter().for_each(|id| evidence.ledger.get_mut(*id).unwrap()["reference"] = n.to_string().into());
            }
        })
    };
    assert!(with(&[(200, &["hat0", "cup0"]), (409, &[]), (503, &[])]).is_empty());
    for wrong in [(200, &[][..]), (200, &["hat0"]), (503, &["cup0"]), (409, &["hat0", "cup0"])] {
        assert_eq!(with(&[wrong]), ["split a basket"]);
    }
    assert_eq!(with(&[(200, &["hat0", "cup0"]), (503, &["hat1", "cup1"])]), ["passed a key's limit"]);
}

/// An order is due at second 5, and the last of the shop's tries finds that it has expired.
fn expiring(at: i64, outage: Range<u64>, tries: &[f64], each_takes: f64) -> Vec<String> {
    verdict(|evidence| {
        let at = jiff::Timestamp::from_second(at).unwrap();
        let order = |status| json!({"order": "late", "user": "late", "product": "hot", "quantity": 1, "status": status, "updated_at": at});
        let event = |status| json!({"type": format!("order.{status}"), "data": order(status)});
        evidence.events.splice(..0, ["held", "expired"].map(event));
        evidence.ledger.insert("late".into(), order("expired"));
        let history = &mut evidence.history;
        history.outage = Duration::from_secs(outage.start)..Duration::from_secs(outage.end);
        for sent in tries {
            let [sent, answered] = [*sent, sent + each_takes].map(Duration::from_secs_f64);
            let ask = Ask::Pay { order: "late".into(), worker: 0, due: Duration::from_secs(5) };
            history.exchanges.push(Exchange { ask, sent, answered, ..exchange(0, 503, Value::Null) });
        }
        history.exchanges.last_mut().unwrap().status = 409;
    })
}

#[test]
fn an_order_that_loses_time_to_the_outage_is_a_fault_however_slow_the_shop_is() {
    assert_eq!(expiring(7, 2..7, &[1.0, 12.0], 0.0), ["could not pay"]);
    assert!(expiring(10, 2..7, &[1.0, 12.0], 0.0).is_empty());
}

#[test]
fn any_other_expired_order_is_a_fault_only_if_the_shop_began_in_time_and_nothing_was_slow() {
    let tries: Vec<_> = (2..12).map(|half| f64::from(half) / 2.0).collect();
    assert_eq!(expiring(5, 0..0, &tries, 0.1), ["could not pay"]);
    assert!(expiring(5, 0..0, &tries[6..], 0.1).is_empty());
    assert!(expiring(5, 0..0, &[1.0, 1.5, 6.0], 0.1).is_empty());
    assert!(expiring(5, 0..0, &[1.0, 2.5, 4.0, 5.5], 1.2).is_empty());
}
