//! Entries, their receipts, reservations and presale lists.

use futures_util::future::join_all;

use super::{upcoming, with_sale};
use crate::harness::*;

fn reservation() -> Value {
    with_sale(10, json!({"entry": {"required": true}}))
}

async fn account_gets_one_entry_however_often_it_asks(store: Store) {
    let node = Node::start(store.config(upcoming("queue", 10, json!({})))).await;
    let buyers = node.buyers("user", 20);
    let replies = join_all(buyers.iter().flat_map(|buyer| (0..5).map(|_| buyer.ask_entry()))).await;
    assert!(replies.chunks(5).all(|own| own.iter().all(|reply| reply.string("receipt") == own[0]["receipt"])));
    let mut numbers: Vec<_> = replies.iter().step_by(5).map(|reply| reply["number"].as_u64().unwrap()).collect();
    numbers.sort();
    assert!(numbers.iter().copied().eq(1..=20), "{numbers:?}");
    eventually_eq("the operator's count", json!(20), async || node.entries().await).await;
    eventually_eq("the metric", 20.0, async || node.metric("entries", &[("sale", SALE)]).await).await;
}
on_both_stores!(account_gets_one_entry_however_often_it_asks);

async fn reservation_is_needed_for_a_token(store: Store) {
    let node = Node::start(store.config(reservation())).await;
    node.buyer("ann").ask_token().await.expect(403, "entry_required");
    node.buyer("ann").enter().await.hold().await;
}
on_both_stores!(reservation_is_needed_for_a_token);

#[tokio::test]
async fn forged_or_borrowed_receipt_gets_nowhere() {
    let mut settings = reservation();
    let encore = merged(settings["sales"][0].clone(), json!({"id": "encore"}));
    settings["sales"].as_array_mut().unwrap().push(encore);
    let node = Node::start(config(settings)).await;
    let ann = node.buyer("ann");
    let bobs = node.buyer("bob").ask_entry().await.string("receipt");
    let own = ann.ask_entry().await.string("receipt");

    let mut receipts =
        vec![bobs, ann.sale("encore").ask_entry().await.string("receipt"), format!("0{own}"), format!("+{own}")];
    for at in 0..own.len() {
        let other = if &own[at..=at] == "1" { "2" } else { "1" };
        receipts.extend([format!("{}{other}{}", &own[..at], &own[at + 1..]), own[..at].into()]);
    }
    for receipt in receipts {
        let forger = ann.header("X-Drop-Entry", &receipt);
        forger.poll().await.expect(403, "entry_required");
        forger.ask_token().await.expect(403, "entry_required");
    }
    ann.buy(&own).await.expect(403, "bad_token");
    ann.header("X-Drop-Entry", &own).hold().await;
}

#[tokio::test]
async fn receipt_outlives_a_change_of_secret_that_lists_the_old_one() {
    let mut node = Node::start(config(reservation())).await;
    let ann = node.buyer("ann").enter().await;
    node.patch(json!({"secret": "the-next-token-secret-0123456789abcdef", "previous_secrets": TOKEN_SECRET}));
    node.restart().await;
    ann.hold().await;
}

async fn entries_keep_their_hours_but_a_receipt_can_always_be_fetched_again(store: Store) {
    let entry = json!({"entry": {"required": true, "opens": time_in(3600.0)}});
    let mut node = Node::start(store.config(with_sale(10, entry))).await;
    node.buyer("ann").ask_entry().await.expect(409, "not_open");
    node.amend(json!({"entry": {"opens": time_in(-60.0)}})).await;
    let receipt = node.buyer("ann").ask_entry().await.string("receipt");

    node.amend(json!({"entry": {"closes": time_in(-1.0)}})).await;
    node.buyer("bob").ask_entry().await.expect(409, "closed");
    assert_eq!(node.buyer("ann").ask_entry().await.string("receipt"), receipt);
}
on_both_stores!(entries_keep_their_hours_but_a_receipt_can_always_be_fetched_again);

#[tokio::test]
async fn only_users_on_the_presale_list_may_enter() {
    let mut node = Node::new(config(with_sale(10, json!({"entry": {"file": "presale.csv"}}))));
    node.write("presale.csv", "user\nann\n007\n");
    node.restart().await;
    for file in [
        "user\nann\n007\n",
        "ann\r\n007\r\n",
        "\u{feff}Name;User\r\nbob;ann\r\n;\r\n\"7; or so\";007\r\n",
        "Members, spring\n\nuser,tier\nann,bob\n007,7",
    ] {
        node.write("presale.csv", file);
        node.reload().await.ok();
        for (user, status) in [("ann", 200), ("007", 200), ("bob", 403), ("7", 403), ("user", 403)] {
            assert_eq!(node.buyer(user).ask_entry().await.status, status, "{user} in {file:?}");
        }
    }
    node.buyer("bob").ask_token().await.expect(403, "not_eligible");
    node.buyer("ann").enter().await.hold().await;

    for file in ["customer,tier\nann,gold\n", "user\n"] {
        node.write("presale.csv", file);
        let message = node.reload().await.expect(409, "refused").string("message");
        assert!(message.contains("entry.file") && message.contains("user"), "{message}");
    }
}
