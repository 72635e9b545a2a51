//! The Prometheus page.

use std::{fs::File, process::Command};

use super::{clients::*, *};

/// The metrics that docs/api.md lists, without their prefix.
fn documented() -> Vec<&'static str> {
    let table = include_str!("../../../docs/api.md").split("## Metrics").nth(1).unwrap();
    let cells = table.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(|name| name.trim_end_matches('*')).collect()
}

#[tokio::test]
async fn page_passes_promtool_and_has_every_documented_metric() {
    let (store, origin) = (Store::redis(), static_site());
    let webhook = json!({"url": origin.url(), "secret": format!("whsec_{}", "abcd".repeat(8))});
    let odd = json!({"id": SALE, "products": [{"id": PRODUCT, "stock": 1}, {"id": "a \"b\" \\ é", "stock": 1}]});
    let settings = json!({"origin": origin.url(), "events": {"webhook": webhook}, "sales": [odd]});
    let secure = super::clients::Secure::start(store.config(settings)).await;
    let node = &secure.node;
    node.buyer("ann").hold().await;
    node.get("/").await.ok();
    assert!(documented().len() > 20);
    let page = eventually("every metric is there", async || {
        let page = node.admin_get("/metrics").await.ok().text;
        let missing: Vec<_> =
            documented().into_iter().filter(|name| !page.contains(&format!("\ndropgate_{name}"))).collect();
        if missing.is_empty() { Ok(page) } else { Err(missing) }
    })
    .await;
    assert!(page.lines().all(|line| line.starts_with('#') || line.starts_with("dropgate_")));
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(node.write("metrics.txt", page)).unwrap());
    let output = promtool.output().expect("promtool is in Debian's prometheus package; scripts/setup.sh installs it");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn every_request_is_counted_once_on_every_transport_and_thread() {
    let origin = static_site();
    let secure = Secure::start(json!({"threads": 2, "origin": origin.url()})).await;
    for _ in 0..5 {
        let token = format!("POST {PHONE}/token");
        for (line, connection) in
            [(&*token, "Connection: close"), (&token, "Connection: close, TE"), ("GET /page", "A: b")]
        {
            secure.http1().await.ask(head(line, &[connection])).await;
            secure.http2().await.ask(line, &[]).await;
        }
    }
    let expected = [
        ("requests_total", ("code", "unauthenticated"), 20.0),
        ("refusals_total", ("check", "login"), 20.0),
        ("request_duration_seconds_count", ("path", "gate"), 20.0),
        ("requests_total", ("code", "site"), 10.0),
        ("request_duration_seconds_count", ("path", "site"), 10.0),
        ("site_responses_total", ("class", "2xx"), 10.0),
        ("cache_requests_total", ("result", "hit"), 9.0),
    ];
    for (name, label, count) in expected {
        eventually_eq(&format!("{name} {label:?}"), count, async || secure.node.metric(name, &[label]).await).await;
    }
    assert_eq!(secure.node.metric("requests_total", &[]).await, 30.0);
}

#[tokio::test]
async fn series_stay_bounded_with_200_000_products_and_whatever_clients_ask() {
    let _turn = heavy_turn().await;
    let mut node = Node::new(config(json!({"sales": [{"id": SALE, "products_file": "products.csv"}]})));
    node.write("products.csv", (0..200_000).fold("id,stock\n".to_owned(), |csv, n| csv + &format!("p{n},2\n")));
    node.restart().await;
    eventually_eq("the stock", 400_000.0, async || node.metric("stock_left", &[]).await).await;
    for n in 0..50 {
        let buyer = node.buyer(&format!("chosen{n}"));
        buyer.product(&format!("p{}", 199_999 - n)).purchase().await.expect(202, "ordered");
        buyer.product(&format!("chosen{n}")).state().await.expect(404, "unknown_product");
        Wire::once(&node, head(&format!("CHOSEN{n} /chosen{n}"), &[])).await;
    }
    let page = node.admin_get("/metrics").await.ok().text;
    assert!(!page.to_lowercase().contains("chosen"));
    assert_eq!(page.matches("\ndropgate_product_stock_left{").count(), 20);
    assert!(page.lines().filter(|line| !line.starts_with('#')).count() < 300);
}
