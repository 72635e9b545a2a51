//! `dropgate rehearse`, and with it the crowd's client.

use crate::harness::*;

const SMALL_CROWD: [&str; 8] = [
    "rehearse",
    "--users=300",
    "--bots=2",
    "--clicks=2",
    "--within=200ms",
    "--connections=150",
    "--timeout=2m",
    "--json",
];

/// The checks that failed, but for latency, which a loaded machine decides.
fn failures(result: &Value) -> Vec<&str> {
    let failed = result["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false);
    failed.map(|check| check["what"].as_str().unwrap()).filter(|what| !what.contains("% of")).collect()
}

async fn each_rehearsal_sells_the_practice_stock_and_no_real_unit(store: Store) {
    let upcoming = merged(sale(20), json!({"opens": time_in(3600.0)}));
    let limits = json!({"ip": "2/min", "user": "1/5s"});
    let node = Node::start(store.config(json!({"sales": [upcoming], "limits": limits}))).await;
    for _ in 0..2 {
        let output = node.cli(&SMALL_CROWD).await;
        let result = output.json();
        assert_eq!(failures(&result), [""; 0], "{result}");
        assert_eq!(output.code == 0, result["pass"] == true);
        assert_eq!(result["orders"], 20);
        assert_eq!(result["units"], json!({"stock": 20, "available": 0, "queued": 0, "held": 2, "paid": 18}));
        assert!(result["codes"]["rate_limited"].as_u64().unwrap() > 0, "{result}");
    }
    assert_eq!(node.ledger_orders(SALE).await, [Value::Null; 0]);
}
on_both_stores!(each_rehearsal_sells_the_practice_stock_and_no_real_unit);

async fn in_a_queue_or_a_lottery_everyone_enters_and_only_those_with_a_turn_buy(store: Store) {
    let of_mode = |mode| merged(sale(20), json!({"id": mode, "mode": mode, "opens": time_in(3600.0)}));
    let limits = json!({"ip": "2/min", "user": "1/5s"});
    let node =
        Node::start(store.config(json!({"sales": [of_mode("queue"), of_mode("lottery")], "limits": limits}))).await;
    for mode in ["queue", "lottery"] {
        let result = node.cli(&["rehearse", mode, "--users=100", "--bots=0", "--within=200ms", "--json"]).await.json();
        assert_eq!((failures(&result), &result["orders"]), (vec![], &json!(20)), "{result}");
        assert!(result["codes"]["sold_out"].is_null(), "{result}");
        // Each buyer loads three things, enters and reads their entry. Each winner also gets a token.
        assert!(result["codes"]["ok"].as_u64().unwrap() >= 100 * 5 + 20, "{result}");
        assert_eq!(node.ledger_orders(mode).await, [Value::Null; 0]);
    }
}
on_both_stores!(in_a_queue_or_a_lottery_everyone_enters_and_only_those_with_a_turn_buy);

#[tokio::test]
async fn rehearsal_gives_each_browser_a_connection_and_says_what_the_crowd_needs() {
    // Nobody leaves this queue for five seconds, so all are connected at once.
    let queue = merged(sale(10), json!({"mode": "queue", "opens": time_in(3600.0), "admit": "2/s"}));
    let node = Node::start(config(json!({"sales": [queue]}))).await;
    let result = node.cli(&["rehearse", "--users=60", "--bots=0", "--within=0s", "--json"]).await.json();
    let need = |name: &str| result["needs"][name].as_f64().unwrap();
    assert!(need("connections") >= 50.0, "{result}");
    assert!(need("cores") > 0.0 && need("memory_mib") > 1.0, "{result}");
    assert!(need("megabits_a_second") > 0.0 && need("kilobytes_a_buyer") > 5.0, "{result}");
}

#[tokio::test]
async fn rehearsal_over_tls_trusts_only_the_configured_certificate() {
    let authority = Authority::generate();
    let listen = |pair: Certificate| json!({"listen": {"https": {"cert": pair.cert, "key": pair.key}}});
    let address = json!({"listen": {"https": {"address": free_address()}}});
    let mut node = Node::start(config(merged(address, listen(authority.issue(&["shop.test"]))))).await;
    let result = node.cli(&SMALL_CROWD).await.json();
    assert_eq!((failures(&result), &result["orders"]), (vec![], &json!(10)));

    node.patch(listen(authority.issue(&["shop.test"])));
    let output = node.cli(&SMALL_CROWD).await;
    assert!(output.code == 1 && output.stderr.contains("certificate"), "{output:?}");
}

#[tokio::test]
async fn rehearsal_that_runs_out_of_time_fails() {
    let node = Node::start(config(json!({}))).await;
    let output = node.cli(&["rehearse", "--users=50", "--within=1h", "--timeout=300ms"]).await;
    assert_eq!(output.code, 1);
    assert!(output.stdout.contains("FAILED  every buyer finished in time"), "{output:?}");
}

#[tokio::test]
async fn rehearsal_is_bounded_and_needs_one_known_sale() {
    let node = Node::new(config(json!({"sales": [sale(1), merged(sale(1), json!({"id": "second"}))]})));
    for beyond in ["--users=5000001", "--users=0", "--connections=60001", "--timeout=2h", "--within=-1s"] {
        assert_eq!(node.cli(&["rehearse", beyond]).await.code, 2, "{beyond}");
    }
    for args in [&["rehearse"][..], &["rehearse", "third"]] {
        let output = node.cli(args).await;
        assert!(output.code == 1 && output.stderr.contains("launch, second"), "{output:?}");
    }
}

#[tokio::test]
async fn rehearsal_on_a_fleet_buys_at_the_gateway_and_pays_at_a_worker() {
    let store = Store::redis();
    let worker = Node::start_as("worker", store.config(json!({}))).await;
    let gateway = Node::start_as("gateway", store.config(json!({}))).await;
    let output = gateway.cli(&SMALL_CROWD).await;
    assert!(output.code == 1 && output.stderr.contains("--worker"), "{output:?}");
    let result =
        gateway.cli(&[&SMALL_CROWD[..], &["--worker", &worker.admin_address.to_string()]].concat()).await.json();
    assert_eq!((failures(&result), &result["orders"]), (vec![], &json!(10)));
}

#[tokio::test]
async fn rehearsal_says_so_when_the_gateway_would_want_a_proxy_header() {
    let node = Node::new(config(json!({"listen": {"proxy_protocol": true}, "trusted_proxies": ["127.0.0.1"]})));
    let output = node.cli(&SMALL_CROWD).await;
    assert!(output.code == 1 && output.stderr.contains("PROXY header"), "{output:?}");
}
