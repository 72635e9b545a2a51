//! What happened to one user, in order of time.

use serde_json::{Value, json};

use crate::domain::adjustment::{Adjustment, Kind};
use crate::domain::history::Action;
use crate::domain::order::{Offer, Order, Status};
use crate::domain::time::{Millis, Stamp};
use crate::ledger::users::{UserEntry, UserRecords};

/// A time of 0 is unknown, and is shown as null.
type TimelineEvent = (Millis, &'static str, Value);

/// `drawn_at` gives the time from which a sale's entries have their places.
pub fn timeline(records: &UserRecords, actions: &[Action], drawn_at: impl Fn(&str) -> Millis) -> Vec<Value> {
    let mut events: Vec<TimelineEvent> = Vec::new();
    for UserEntry { sale, number, place, entered_at } in &records.entries {
        events.push((*entered_at, "entered", json!({"sale": sale, "number": number})));
        let placed_at = drawn_at(sale).max(*entered_at);
        events.extend(place.map(|place| (placed_at, "placed", json!({"sale": sale, "place": place}))));
    }
    for order in records.orders.iter().rev() {
        let adjustments = records.adjustments.get(&order.order).map_or(&[][..], Vec::as_slice);
        events.extend(of_order(order, adjustments).into_iter().map(|(at, name, mut facts)| {
            (facts["sale"], facts["order"], facts["product"]) =
                (json!(order.sale), json!(order.order), json!(order.product));
            (at, name, facts)
        }));
    }
    for Action { at, author, call, .. } in actions.iter().rev().filter(|action| action.status == 200) {
        let name = match call.as_str() {
            "POST /users/{user}/ban" => "banned",
            "POST /users/{user}/unban" => "unbanned",
            _ => continue,
        };
        events.push((*at, name, json!({"sale": null, "by": author.who})));
    }
    // The sort is stable, so events of one millisecond stay in the order of their steps.
    events.sort_by_key(|(at, ..)| *at);
    let finish = |(at, name, mut facts): TimelineEvent| {
        (facts["at"], facts["event"]) = (json!(Stamp(at)), name.into());
        facts
    };
    events.into_iter().map(finish).collect()
}

fn of_order(order: &Order, adjustments: &[Adjustment]) -> Vec<TimelineEvent> {
    let of_kind = |kind| adjustments.iter().filter(move |one| one.kind == kind);
    let first = match (order.status, order.offer) {
        (Status::Rejected, _) => "rejected",
        (_, Offer::None) => "held",
        _ => "offered",
    };
    let mut events = vec![(order.created_at.0, first, json!({"quantity": order.bought}))];
    for Adjustment { at, amount, reference, .. } in of_kind(Kind::Extension) {
        events.push((*at, "extended", json!({"seconds": *amount as f64 / 1000.0, "reference": reference})));
    }
    if order.paid_at > 0 {
        events.push((order.paid_at, "paid", json!({"reference": order.reference})));
    }
    let mut left = i64::from(order.bought);
    for Adjustment { at, amount, reference, .. } in of_kind(Kind::Refund) {
        left -= amount;
        let name = if left > 0 { "partly_refunded" } else { "refunded" };
        events.push((*at, name, json!({"quantity": amount, "reference": reference})));
    }
    // A reset of practice stock refunds without an adjustment.
    if !order.status.is_live() && order.status != Status::Rejected && left > 0 {
        events.push((order.updated_at.0, order.status.name(), json!({"quantity": left})));
    }
    events
}
