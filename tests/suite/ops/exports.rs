//! Exports are whole, and what users and operators typed stays text in them.

use std::collections::BTreeSet;

use crate::harness::*;

const MARKUP: &str = "</script><script>alert(1)</script>";

fn column(table: &str, heading: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(table.as_bytes());
    let index = reader.headers().unwrap().iter().position(|name| name == heading).unwrap();
    reader.records().map(|row| row.unwrap()[index].to_owned()).collect()
}

#[tokio::test]
async fn formulas_stay_text_in_csv_and_unchanged_in_json() {
    let sales = json!([{"id": SALE, "products": [{"id": "=1+1", "stock": 10}]}]);
    let node = Node::start(config(json!({"sales": sales}))).await;
    let formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1+1"];
    let plain = [MARKUP, "a,\"b\"", "00123", "张三"];
    for user in formulas.iter().chain(&plain) {
        node.buyer(user).product("=1+1").hold().await;
    }

    let table = node.cli(&["orders", SALE]).await.ok().stdout;
    let expected = formulas.iter().map(|user| format!("'{user}")).chain(plain.map(String::from));
    assert_eq!(BTreeSet::from_iter(column(&table, "user")), expected.collect());
    assert_eq!(column(&table, "product"), ["'=1+1"; 9]);

    let lines = node.cli(&["orders", SALE, "--json"]).await.ok().stdout;
    let orders: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let users: BTreeSet<_> = orders.iter().map(|order| order["user"].as_str().unwrap()).collect();
    assert_eq!(users, formulas.into_iter().chain(plain).collect());
}

#[tokio::test]
async fn markup_stays_text_in_the_report_and_in_replies() {
    let sales = json!([{"id": SALE, "products": [{"id": "<script>", "name": MARKUP, "stock": 1}]}]);
    let node = Node::start(config(json!({"sales": sales}))).await;
    node.buyer(MARKUP).product("<script>").hold().await;

    node.cli(&["report", SALE, "-o", "report.html"]).await.ok();
    let page = std::fs::read_to_string(node.dir().join("report.html")).unwrap();
    assert!(page.contains("alert(1)") && !page.contains("<script>alert(1)"));

    for path in ["/status", "/sales/launch/report", "/sales/launch/orders?format=csv", "/sales/%3Cscript%3E/audit"] {
        let reply = node.admin_get(path).await;
        assert!(reply.text.contains("<script>"), "{path}: {}", reply.text);
        assert!(!reply.header("content-type").unwrap().contains("html"), "{path}");
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"), "{path}");
        assert_eq!(reply.header("cache-control"), Some("no-store"), "{path}");
    }
}

#[tokio::test]
async fn long_export_has_one_heading_and_each_order_once() {
    let other = merged(sale(1), json!({"id": "other"}));
    let node = Node::start(config(json!({"sales": [sale(2100), other]}))).await;
    let empty = node.admin_get("/sales/launch/orders?format=csv").await.ok().text;
    assert_eq!(
        empty.trim_end(),
        "order,sale,product,user,quantity,price,status,test,created_at,pay_by,updated_at,bought,reference"
    );

    node.buyer("ann").sale("other").hold().await;
    let mut sold: Vec<_> = crowd(&node.buyers("user", 2100)).await.iter().map(|reply| reply.string("order")).collect();
    let mut exported = column(&node.admin_get("/sales/launch/orders?format=csv").await.ok().text, "order");
    sold.sort();
    exported.sort();
    assert!(exported == sold, "{} rows for {} orders", exported.len(), sold.len());
}
