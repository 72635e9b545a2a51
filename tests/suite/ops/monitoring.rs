//! The metrics, the alert rules and the Grafana dashboard, against a real Prometheus.

use std::{net::SocketAddr, process::Command};

use super::{in_project, read};
use crate::harness::*;

/// Scrapes one node, with the shipped rules loaded.
struct Prometheus {
    address: SocketAddr,
    http: reqwest::Client,
    _process: Process,
}

impl Prometheus {
    async fn watch(node: &Node) -> Self {
        let settings = json!({
            "global": {"scrape_interval": "1s"},
            "rule_files": [in_project("conf/alerts.yml")],
            "scrape_configs": [{"job_name": "dropgate", "static_configs": [{"targets": [node.admin_address]}]}],
        });
        node.write("prometheus.yml", settings.to_string());
        let address = free_address();
        let mut command = Command::new("prometheus");
        command.current_dir(node.dir()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"]);
        command.arg(format!("--web.listen-address={address}"));
        let prometheus = Self { address, http: client(), _process: Process::spawn(command, &node.dir().join("log")) };
        prometheus.await_series("dropgate_config_info").await;
        prometheus
    }

    /// Waits until the query gives a number.
    async fn await_series(&self, query: &str) {
        eventually(&format!("there is an answer to {query}"), async || {
            let url = format!("http://{}/api/v1/query", self.address);
            let reply = send(self.http.get(url).query(&[("query", query)])).await;
            let series = reply["data"]["result"].as_array();
            let answered = series.is_some_and(|series| series.iter().any(|each| each["value"][1] != "NaN"));
            if answered { Ok(()) } else { Err(reply.text) }
        })
        .await;
    }
}

fn alert_rules() -> Vec<Value> {
    let file: Value = serde_yaml::from_str(&read("conf/alerts.yml")).unwrap();
    file["groups"][0]["rules"].as_array().unwrap().clone()
}

/// The series that an expression reads, such as `dropgate_orders_total{status="paid"}`.
fn selectors(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices("dropgate_").map(|(start, _)| {
        let rest = &expression[start..];
        let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }]
    })
}

#[tokio::test]
async fn each_alert_fires_past_its_threshold_and_not_before() {
    let mut command = Command::new("promtool");
    command.args(["test", "rules"]).arg(in_project("tests/suite/ops/alert_cases.yml"));
    run(command).await.ok();
}

#[test]
fn each_alert_has_a_case_and_a_row_in_the_runbook() {
    let (cases, manual) = (read("tests/suite/ops/alert_cases.yml"), read("docs/operations.md"));
    let (_, runbook) = manual.split_once("## Runbook").unwrap();
    for rule in alert_rules() {
        let name = rule["alert"].as_str().unwrap();
        assert!(cases.contains(&format!("\"{name}\"")), "{name} has no case");
        assert!(runbook.contains(&format!("`{name}`")), "{name} is not in the runbook");
    }
}

#[tokio::test]
async fn prometheus_answers_every_dashboard_query_and_has_every_series_that_alerts_read() {
    let (store, shop) = (Store::redis(), Origin::start());
    let webhook = json!({"url": shop.url(), "secret": WEBHOOK_SECRET});
    let authority = Authority::generate();
    let Certificate { cert, key } = authority.issue(&["shop.test"]);
    let listen = json!({"https": {"address": free_address(), "cert": cert, "key": key}});
    let node =
        Node::start(store.config(json!({"listen": listen, "origin": shop.url(), "events": {"webhook": webhook}})))
            .await;
    let prometheus = Prometheus::watch(&node).await;

    // Before anything has happened: a counter that first appears at 1 shows no increase.
    for rule in alert_rules() {
        for selector in selectors(rule["expr"].as_str().unwrap()) {
            prometheus.await_series(selector).await;
        }
    }

    node.settle(&node.buyer("ann").hold().await, "pay").await.ok();
    node.get("/").await.ok();
    let dashboard: Value = serde_json::from_str(&read("conf/grafana.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$job", "dropgate").replace("$__rate_interval", "5m");
            prometheus.await_series(&query).await;
        }
    }

    node.write("dropgate.yaml", "salez: []");
    node.admin_post("/reload").await.expect(409, "refused");
    prometheus.await_series(r#"ALERTS{alertname="DropgateReloadFailed", alertstate="firing"}"#).await;
}

#[tokio::test]
async fn metrics_pass_promtool_and_stay_few_with_many_products_and_odd_names() {
    let ids = ["a \"quoted\" \\ id".to_owned()].into_iter().chain((0..3000).map(|n| format!("product{n}")));
    let products: Vec<_> = ids.map(|id| json!({"id": id, "stock": 1})).collect();
    let node = Node::start(config(json!({"sales": [{"id": SALE, "products": products}]}))).await;
    node.buyer("chosen-by-a-client").product("product2999").hold().await;
    node.buyer("ann").product("chosen-by-a-client").state().await.expect(404, "unknown_product");

    let page = node.admin_get("/metrics").await.ok().text;
    assert!(page.lines().count() < 400 && !page.contains("chosen-by-a-client"), "{page}");
    let mut command = Command::new("sh");
    command.args(["-c", "promtool check metrics < \"$0\""]).arg(node.write("metrics", page));
    run(command).await.ok();
}
