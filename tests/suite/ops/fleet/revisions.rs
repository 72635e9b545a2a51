//! Publishing, undoing and refusing changes.

use std::time::Duration;

use futures_util::future::join_all;

use super::{deny, fleet, stock};
use crate::harness::*;
use crate::store::shop::*;

#[tokio::test]
async fn a_gateways_reload_is_in_force_on_three_gateways_within_a_second() {
    let (mut fleet, _redis) = fleet(3, json!({})).await;
    let mut bots = (0..).map(|n| format!("bot{n}"));
    best_round_is_within(Duration::from_secs(1), "a change", async || {
        let bot = bots.next().unwrap();
        timed(async {
            assert_eq!(fleet.gateways[0].publish(deny(&bot)).await["published"], true);
            for gateway in &fleet.gateways {
                eventually("it is denied", async || gateway.buyer(&bot).ask_token().await.code() == "denied").await;
            }
        })
        .await
    })
    .await;
    fleet.gateways[0].publish(stock(10)).await;
    fleet.worker.sell_the_rest(&fleet.gateways[2], 10).await;
}

#[tokio::test]
async fn catalogues_and_lists_travel_with_the_revision_and_local_settings_stay() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    let (shop, [first, second]) = (Origin::start(), &mut fleet.gateways[..]) else { unreachable!() };
    // Longer than one piece in Redis and one part in the ledger.
    let users: String = (0..40_000).map(|n| format!("a-bot-with-a-rather-long-é-{n}\n")).collect();
    first.write("bots.txt", users + "bob\n");
    first.write("products.csv", "id,stock\nphone,20\ncase,1\n");
    // An edit in progress on another machine is not read.
    second.write("dropgate.yaml", "salez: [");
    let sales = [json!({"id": SALE, "products_file": "products.csv"})];
    first.publish(json!({"origin": shop.url(), "deny": {"users_file": "bots.txt"}, "sales": sales})).await;

    fleet.await_revision(2).await;
    fleet.gateways[1].buyer("bob").ask_token().await.expect(403, "denied");
    fleet.gateways[1].buyer("ann").product("case").hold().await;
    assert_eq!([fleet.gateways[0].get("/").await.status, fleet.gateways[1].get("/").await.status], [200, 404]);
}

#[tokio::test]
async fn a_change_that_the_ledger_refuses_reaches_nobody() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    fleet.gateways[1].buyer("ann").hold().await;
    fleet.gateways[0].patch(merged(merged(deny("bob"), stock(0)), json!({"token_ttl": "1h"})));
    let hash = fleet.gateways[0].admin_get("/status").await.string("config_hash");
    for path in ["/reload?dry_run=true", "/reload"] {
        let refusal = fleet.gateways[0].admin_post(path).await.expect(409, "refused");
        assert!(refusal.text.contains("already taken"), "{}", refusal.text);
    }
    assert_eq!(fleet.gateways[0].admin_get("/status").await["config_hash"], hash);
    assert_eq!(fleet.worker.admin_get("/history").await["revisions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_dry_run_lists_the_changes_and_makes_none() {
    let (mut fleet, _redis) = fleet(1, json!({})).await;
    fleet.gateways[0].patch(stock(10));
    let printed = fleet.gateways[0].cli(&["reload", "--dry-run"]).await.ok().stdout;
    assert!(printed.contains("stock: 20 -> 10") && printed.contains("would publish revision 2"), "{printed}");
    fleet.worker.await_units(units(20, 0, 0)).await;
    assert_eq!(fleet.gateways[0].reload().await.ok()["revision"], 2);
}

#[tokio::test]
async fn a_start_or_a_reload_on_an_old_file_undoes_nothing() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    fleet.gateways[0].publish(stock(10)).await;
    fleet.await_revision(2).await;
    for node in [&mut fleet.worker, &mut fleet.gateways[1]] {
        let reloaded = node.publish(json!({"token_ttl": "5m"})).await;
        assert_eq!((&reloaded["published"], &reloaded["changes"]), (&json!(false), &json!(["token_ttl: 10m -> 5m"])));
        node.restart().await;
        assert_eq!(node.revision().await, 2);
        node.await_alarm("its file differs from revision 2").await;
    }
    fleet.worker.sell_the_rest(&fleet.gateways[1], 10).await;
}

#[tokio::test]
async fn a_start_on_a_new_file_publishes_it_unless_it_needs_force() {
    let (mut fleet, _redis) = fleet(1, json!({})).await;
    fleet.gateways[0].patch(stock(30));
    fleet.gateways[0].restart().await;
    fleet.worker.await_units(units(30, 0, 0)).await;

    fleet.gateways[0].patch(stock(300));
    fleet.gateways[0].restart_unready().await;
    fleet.worker.await_alarm("tenfold").await;
    fleet.gateways[0].reload().await.expect(409, "refused");
    fleet.worker.await_units(units(30, 0, 0)).await;
    fleet.gateways[0].cli(&["reload", "--force"]).await.ok();
    fleet.gateways[0].ready().await;
    fleet.worker.await_units(units(300, 0, 0)).await;
    fleet.worker.patch(stock(300));
    fleet.worker.await_no_alarm().await;
}

#[tokio::test]
async fn an_edit_of_a_file_that_is_not_in_force_takes_force() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    fleet.gateways[0].publish(stock(10)).await;
    fleet.gateways[1].patch(deny("bob"));
    let refusal = fleet.gateways[1].reload().await.expect(409, "refused").string("message");
    assert!(refusal.contains("revision 2") && refusal.contains("--force"), "{refusal}");
    // The command has said so, and the process goes on as it was.
    fleet.gateways[1].admin_get("/readyz").await.ok();
    // Once the file has had the rules in force, an edit needs none.
    fleet.gateways[1].patch(json!({"deny": null}));
    fleet.gateways[1].publish(stock(10)).await;
    assert_eq!(fleet.gateways[1].publish(deny("bob")).await["revision"], 3);

    fleet.worker.patch(stock(15));
    fleet.worker.reload().await.expect(409, "refused");
    fleet.worker.cli(&["reload", "--force"]).await.ok();
    fleet.await_revision(4).await;
    fleet.gateways[1].buyer("bob").ask_token().await.ok();
}

#[tokio::test]
async fn one_edit_reloaded_on_every_process_at_once_is_one_revision() {
    let database = Database::postgres();
    // A long list keeps one worker judging while the other publishes.
    let bots: Vec<_> = (0..2000).map(|n| format!("bot{n}")).collect();
    let (fleet, _redis) = fleet(3, json!({"ledger": database.url(), "threads": 2, "deny": {"users": bots}})).await;
    let second = Node::start_as("worker", fleet.worker.config_without_addresses()).await;
    let mut nodes: Vec<_> = fleet.gateways.into_iter().chain([fleet.worker, second]).collect();
    for revision in 2..20 {
        nodes.iter_mut().for_each(|node| node.patch(stock(20 + revision)));
        for reply in join_all(nodes.iter().map(Node::reload)).await {
            assert_eq!(reply.ok()["revision"], revision);
        }
    }
}

#[tokio::test]
async fn a_process_whose_authorities_changed_on_the_disk_still_follows_the_fleet() {
    let authority = Authority::generate();
    let (mut fleet, _redis) = fleet(1, json!({})).await;
    let rules = merged(fleet.worker.config_without_addresses(), json!({"site": {"ca": authority.ca}}));
    let trusting = Node::start_as("gateway", rules).await;
    std::fs::write(&authority.ca, std::fs::read(&authority.ca).unwrap().repeat(2)).unwrap();
    fleet.gateways[0].publish(deny("bob")).await;
    eventually_eq("its revision", json!(2), async || trusting.revision().await).await;
}

async fn tenfold_stock_takes_force_but_going_back_does_not(store: Store) {
    let mut node = Node::start(store.config(stock(20))).await;
    node.patch(stock(200));
    assert!(node.reload().await.expect(409, "refused").text.contains("tenfold"));
    node.publish(stock(199)).await;
    node.publish(stock(2)).await;
    assert!(node.cli(&["rollback"]).await.ok().stdout.contains("stock: 2 -> 199"));
    node.await_units(units(199, 0, 0)).await;
    // The file still says 2, and has not changed.
    assert_eq!(node.reload().await.ok()["revision"], 4);

    node.cli(&["rollback", "3"]).await.ok();
    assert!(node.cli(&["rollback", "1"]).await.stderr.contains("--force"));
    node.cli(&["rollback", "1", "--force"]).await.ok();
    node.await_units(units(20, 0, 0)).await;
    node.admin_post("/rollback?to=99").await.expect(409, "refused");

    // With SQLite and no Redis there is one process, and its file decides.
    node.restart().await;
    node.await_units(units(if store.redis.is_some() { 20 } else { 2 }, 0, 0)).await;
}
on_both_stores!(tenfold_stock_takes_force_but_going_back_does_not);

#[tokio::test]
async fn processes_that_share_only_a_ledger_follow_each_other() {
    for database in [Database::postgres(), Database::mariadb()] {
        let rules = config(json!({"ledger": database.url()}));
        let (mut first, second) = (Node::start(rules.clone()).await, Node::start(rules).await);
        first.publish(deny("bob")).await;
        eventually("bob is denied", async || second.buyer("bob").ask_token().await.code() == "denied").await;
        second.admin_post("/rollback").await.ok();
        eventually("bob is let in", async || first.buyer("bob").ask_token().await.status == 200).await;
        assert_eq!(first.admin_get("/history").await.ok()["revisions"][0]["cause"], "rollback to 1");
        first.buyer("ann").hold().await;
        assert_eq!(first.admin_get("/sales/launch/report").await.ok()["timeline"][0]["taken"], 1);
    }
}

#[tokio::test]
async fn no_secret_is_in_a_revision_in_redis_or_in_the_history() {
    const CAPTCHA_SECRET: &str = "captcha-secret-for-the-tests";
    let (mut fleet, redis) = fleet(2, json!({})).await;
    let url = format!("http://{}/verify?key={CAPTCHA_SECRET}", free_address());
    let captcha = selling(20, json!({"challenge": {"kind": "captcha", "verify_url": url, "secret": CAPTCHA_SECRET}}));
    fleet.gateways[0].publish(captcha.clone()).await;
    fleet.await_revision(2).await;
    fleet.worker.await_alarm("captcha").await;
    fleet.gateways[1].buyer("ann").header("X-Drop-Challenge", "solved").ask_token().await.expect(503, "unavailable");

    let mut seen = fleet.gateways[1].admin_get("/history").await.ok().text;
    for key in redis.query::<Vec<String>>(&["KEYS", "*"]) {
        seen += &redis.try_query::<String>(&["GET", &key]).unwrap_or_default();
        seen += &redis.try_query::<Vec<String>>(&["HGETALL", &key]).unwrap_or_default().concat();
    }
    for node in [&fleet.worker, &fleet.gateways[0]] {
        for file in std::fs::read_dir(node.dir().join("data")).unwrap() {
            seen += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
        }
    }
    assert!(seen.contains(r#""kind":"captcha""#));
    for secret in [CAPTCHA_SECRET, ADMIN_TOKEN, JWT_SECRET, TOKEN_SECRET] {
        assert!(!seen.contains(secret), "{secret}");
    }
    fleet.worker.patch(captcha.clone());
    assert_eq!(fleet.gateways[1].publish(captcha).await["published"], false);
    fleet.worker.await_no_alarm().await;
}

#[tokio::test]
async fn a_worker_refuses_a_request_that_is_not_signed_with_its_secret() {
    let (fleet, redis) = fleet(0, json!({})).await;
    let stranger =
        config(merged(stock(20), json!({"redis": redis.url(), "secret": "another-secret-0123456789abcdefghijkl"})));
    let mut stranger = Node::start_as("gateway", stranger).await;
    stranger.patch(stock(5));
    assert!(stranger.reload().await.expect(409, "refused").text.contains("`secret` differs"));
    assert_eq!(fleet.worker.revision().await, 1);
}
