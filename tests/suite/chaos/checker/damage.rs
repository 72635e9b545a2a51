//! The checker's own tests: a clean record passes, and each kind of damage to it is named.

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
    let history = vec![exchange(1, 202, json!({"code": "ordered", "order": "hot0", "status": "held"}))];
    let mut evidence = Evidence {
        scenario: Scenario::of(1),
        history,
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
    let later = |status, body| move |evidence: &mut Evidence| evidence.history.push(exchange(2, status, body));
    assert!(verdict(|_| {}).is_empty());
    assert_eq!(verdict(|evidence| sell(evidence, "hot", "extra")), ["oversold"]);
    assert_eq!(verdict(|evidence| _ = evidence.ledger.remove("hot0")), ["undersold", "lost"]);
    assert_eq!(verdict(|evidence| _ = evidence.events.pop()), ["lost"]);
    assert_eq!(verdict(later(202, json!({"order": "hot0", "status": "cancelled"}))), ["lost"]);
    assert_eq!(verdict(later(202, json!({"order": "another", "status": "queued"}))), ["doubled"]);
    assert_eq!(verdict(later(409, json!({"code": "sold_out"}))), ["told sold out"]);
}

#[test]
fn an_expired_order_is_a_fault_only_if_the_shop_began_in_time_and_kept_trying() {
    // The order is due at second 5, and the last try finds that it has expired.
    let paying_at = |seconds: Vec<f64>| {
        verdict(|evidence| {
            let order =
                |status| json!({"order": "late", "user": "late", "product": "hot", "quantity": 1, "status": status});
            let events =
                ["held", "expired"].map(|status| json!({"type": format!("order.{status}"), "data": order(status)}));
            evidence.events.splice(..0, events);
            evidence.ledger.insert("late".into(), order("expired"));
            for sent in seconds.into_iter().map(Duration::from_secs_f64) {
                let ask = Ask::Pay { order: "late".into(), worker: 0, due: Duration::from_secs(5) };
                evidence.history.push(Exchange { ask, sent, answered: sent, ..exchange(0, 503, Value::Null) });
            }
            evidence.history.last_mut().unwrap().status = 409;
        })
    };
    let steadily_from = |first: u8| (2 * first..16).map(|half| f64::from(half) / 2.0).collect();
    assert_eq!(paying_at(steadily_from(1)), ["could not pay"]);
    assert!(paying_at(steadily_from(4)).is_empty());
    assert!(paying_at(vec![1.0, 1.5, 8.0]).is_empty());
}
