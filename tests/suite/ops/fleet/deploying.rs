//! What is rolled out is what runs: reverts, new processes, `apply`, and what the probes and the status say.

use super::*;

fn priced(price: u64) -> Value {
    selling_product(json!({"stock": 20, "price": price}))
}

async fn await_price(gateway: &Node, price: u64) {
    let shown = async || gateway.get("/drop/sales/launch").await["products"][0]["price"].clone();
    eventually_eq("the price", json!(price), shown).await;
}

fn new_process(role: &'static str, config: Value) -> Node {
    let mut node = Node::new(config);
    node.role = role;
    node
}

/// Has only local settings.
fn follower(redis: &Redis) -> Value {
    config(json!({"redis": redis.url(), "sales": null, "limits": null}))
}

#[tokio::test]
async fn a_revert_is_published_by_a_restart_and_by_a_sighup() {
    let (mut fleet, _redis) = fleet(1, priced(4900)).await;
    for (price, restarts) in [(490, true), (4900, true), (490, false), (4900, false)] {
        for node in [&mut fleet.gateways[0], &mut fleet.worker] {
            node.patch(priced(price));
            if restarts { node.restart().await } else { node.signal(Signal::HUP) }
        }
        await_price(&fleet.gateways[0], price).await;
        eventually("its file is in force", async || fleet.worker.metric("file_is_current", &[]).await == 1.0).await;
        fleet.worker.await_no_alarm().await;
    }
    fleet.await_revision(5).await;
}

#[tokio::test]
async fn a_revert_on_new_machines_stops_the_rollout_until_it_is_forced() {
    let (mut fleet, _redis) = fleet(1, priced(4900)).await;
    let reverted = fleet.worker.config_without_addresses();
    fleet.worker.publish(priced(490)).await;
    let mut newcomer = new_process("gateway", reverted);
    for _ in 0..2 {
        assert!(newcomer.restart_unready().await.contains("refused"));
    }
    await_price(&newcomer, 490).await;
    assert!(newcomer.cli(&["reload", "--force"]).await.ok().stdout.contains("price: 490 -> 4900"));
    newcomer.ready().await;
    await_price(&fleet.gateways[0], 4900).await;
}

#[tokio::test]
async fn a_revert_of_a_refused_edit_does_not_pass_for_no_change() {
    let (mut fleet, _redis) = fleet(1, priced(4900)).await;
    fleet.worker.publish(priced(490)).await;
    for price in [5900, 4900] {
        fleet.gateways[0].patch(priced(price));
        fleet.gateways[0].restart_unready().await;
    }
}

#[tokio::test]
async fn force_publishes_a_file_that_has_not_changed() {
    let (mut fleet, _redis) = fleet(1, priced(4900)).await;
    fleet.worker.publish(priced(490)).await;
    assert!(fleet.gateways[0].cli(&["reload"]).await.ok().stdout.contains("its file differs from revision 2"));
    assert!(fleet.gateways[0].cli(&["reload", "--force"]).await.ok().stdout.contains("revision 3"));
    await_price(&fleet.gateways[0], 4900).await;
}

#[tokio::test]
async fn a_file_that_changes_with_no_signal_shows_as_drift_and_a_new_gateway_publishes_nothing() {
    let (mut fleet, _redis) = fleet(1, priced(4900)).await;
    let gateway = &mut fleet.gateways[0];
    assert_eq!(gateway.metric("file_is_current", &[]).await, 1.0);
    gateway.patch(priced(490));
    eventually_eq("the metric", 0.0, async || gateway.metric("file_is_current", &[]).await).await;
    fleet.worker.await_alarm("its file has changed, and is not in force").await;
    assert_eq!(gateway.admin_get("/status").await["fleet"]["processes"][0]["file_is_current"], false);

    let mut added = new_process("gateway", gateway.config_without_addresses());
    added.restart_unready().await;
    await_price(&added, 4900).await;
    fleet.await_revision(1).await;
    // Once the file is deployed in earnest, the new gateway joins by itself.
    fleet.gateways[0].signal(Signal::HUP);
    added.ready().await;
    await_price(&added, 490).await;
}

#[tokio::test]
async fn a_catalogue_that_changes_with_no_signal_shows_as_drift() {
    let mut node = Node::new(config(json!({"sales": [{"id": SALE, "products_file": "products.csv"}]})));
    node.write("products.csv", "id,stock\nphone,20\n");
    node.restart().await;
    node.write("products.csv", "id,stock\nphone,21\n");
    node.await_alarm("its file has changed").await;
    node.write("products.csv", "id,stock\nphone,many\n");
    node.await_alarm("would end a restart").await;
    node.write("products.csv", "id,stock\r\nphone,20\r\n");
    node.await_no_alarm().await;
}

#[tokio::test]
async fn a_worker_whose_file_is_refused_is_not_ready_until_the_file_is_mended() {
    let (mut fleet, _redis) = fleet(1, json!({})).await;
    for restarts in [true, false] {
        fleet.worker.patch(stock(200));
        if restarts {
            fleet.worker.restart_unready().await;
        } else {
            fleet.worker.signal(Signal::HUP);
            eventually_eq("/readyz", 503, async || fleet.worker.admin_get("/readyz").await.status).await;
        }
        eventually_eq("the metric", 0.0, async || fleet.worker.metric("file_is_current", &[]).await).await;
        fleet.gateways[0].await_alarm("tenfold").await;
        fleet.worker.patch(stock(20));
        fleet.worker.ready().await;
    }
    assert_eq!(fleet.worker.publish(stock(30)).await["revision"], 2);
}

#[tokio::test]
async fn a_process_is_not_ready_until_it_has_once_reached_its_stores() {
    let (mut fleet, mut redis) = fleet(1, json!({})).await;
    let (own, nowhere) = (fleet.worker.config_without_addresses(), free_address());
    for (role, wrong) in [
        ("gateway", json!({"redis": format!("redis://{nowhere}")})),
        ("gateway", json!({"redis_prefix": "another"})),
        ("worker", json!({"redis": format!("redis://{nowhere}")})),
        ("worker", json!({"ledger": format!("postgres://dropgate@{nowhere}/none")})),
    ] {
        assert!(new_process(role, merged(own.clone(), wrong)).restart_unready().await.contains("never reached"));
    }
    // A restart in an outage still serves the site, and one on another address does not pass for that.
    redis.kill();
    fleet.gateways[0].restart().await;
    fleet.gateways[0].patch(json!({"redis": format!("redis://{nowhere}")}));
    fleet.gateways[0].restart_unready().await;
}

#[tokio::test]
async fn after_a_rollback_a_restart_keeps_it_and_the_alarm_says_how_to_clear_it() {
    let (mut fleet, _redis) = fleet(1, priced(4900)).await;
    fleet.gateways[0].publish(priced(490)).await;
    fleet.worker.cli(&["rollback"]).await.ok();
    fleet.gateways[0].restart().await;
    await_price(&fleet.gateways[0], 4900).await;
    let alarms = fleet.gateways[0].admin_get("/status").await["alarms"].to_string();
    assert!(alarms.contains("To clear this, edit the file to match") && !alarms.contains("rollback"), "{alarms}");
    fleet.gateways[0].patch(priced(4900));
    fleet.worker.await_no_alarm().await;
}

#[tokio::test]
async fn processes_with_no_sales_follow_what_apply_publishes() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(2, follower(&redis)).await;
    // A deploy job has the rules, an address and a token, and no configuration.
    let mut job = Node::new(json!({}));
    std::fs::remove_file(job.dir().join("dropgate.yaml")).unwrap();
    job.env =
        vec![("DROPGATE_ADMIN".into(), fleet.gateways[0].admin_url("")), ("DROPGATE_TOKEN".into(), ADMIN_TOKEN.into())];
    job.write("rules.yaml", "limits: {user: off}\nsales: [{id: launch, products_file: products.csv}]\n");
    let apply = async |stock: u32, price: u32, options: &[&str]| {
        job.write("products.csv", format!("id,stock,price\nphone,{stock},{price}\n"));
        job.cli(&[&["apply", "rules.yaml"], options].concat()).await
    };
    for (revision, price) in [(2, 4900), (3, 490), (4, 4900), (4, 4900)] {
        apply(20, price, &[]).await.ok();
        for node in fleet.gateways.iter().chain([&fleet.worker]) {
            assert_eq!(node.revision().await, revision);
        }
        assert_eq!(fleet.gateways[1].get("/drop/sales/launch").await["products"][0]["price"], price);
    }
    let refused = apply(200, 4900, &[]).await;
    assert!(refused.code == 1 && refused.stderr.contains("tenfold"), "{refused:?}");
    assert!(apply(200, 4900, &["--force", "--dry-run"]).await.ok().stdout.contains("stock: 20 -> 200"));
    fleet.worker.await_units(units(20, 0, 0)).await;
    apply(200, 4900, &["--force"]).await.ok();

    // Nothing that a follower does publishes its empty file.
    fleet.worker.restart().await;
    fleet.worker.cli(&["reload", "--force"]).await.ok();
    let added = Node::start_as("gateway", follower(&redis)).await;
    added.buyer("ann").insist().await;
    fleet.await_revision(5).await;
    added.await_no_alarm().await;
    assert_eq!(added.admin_get("/history").await["revisions"][0]["cause"], "apply");
    fleet.worker.publish(deny("bob")).await;
    added.await_alarm("ignores its own shared settings").await;
}

#[tokio::test]
async fn apply_refuses_a_file_that_is_not_rules_and_reads_none_of_a_whole_files_secrets() {
    let (fleet, redis) = fleet(0, json!({})).await;
    let apply = async |file: Value| {
        fleet.worker.write("rules.yaml", file.to_string());
        fleet.worker.cli(&["apply", "rules.yaml"]).await
    };
    for (file, words) in [(follower(&redis), "sales: []"), (merged(stock(5), json!({"limts": {}})), "limts")] {
        let refused = apply(file).await;
        assert!(refused.code == 1 && refused.stderr.contains(words), "{refused:?}");
    }
    fleet.await_revision(1).await;
    apply(config(merged(stock(5), json!({"secret": {"env": "DROPGATE_ABSENT"}, "origin": "./absent"})))).await.ok();
    fleet.worker.await_units(units(5, 0, 0)).await;
}

#[tokio::test]
async fn a_stopped_or_killed_gateway_is_missed_until_it_is_back_or_dismissed() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    fleet.gateways[0].stop().await;
    fleet.gateways[1].kill();
    for words in ["was stopped", "has stopped reporting"] {
        fleet.worker.await_alarm(words).await;
    }
    let processes = async || fleet.worker.admin_get("/status").await["fleet"]["processes"].as_array().unwrap().clone();
    let all = processes().await;
    let killed = all.iter().find(|process| process["silent"] == true && process["stopped"] == false).unwrap();
    assert_eq!(fleet.worker.cli(&["dismiss", all[0]["name"].as_str().unwrap()]).await.code, 1);
    fleet.worker.cli(&["dismiss", killed["name"].as_str().unwrap()]).await.ok();
    assert_eq!(processes().await.len(), 2);

    fleet.gateways[0].options.push("--ephemeral".into());
    fleet.gateways[0].restart().await;
    fleet.worker.await_no_alarm().await;
    fleet.gateways[0].stop().await;
    eventually_eq("the processes", 1, async || processes().await.len()).await;
}
