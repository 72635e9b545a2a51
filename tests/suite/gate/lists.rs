//! Deny and allow lists, and shadow mode.

use std::{fmt::Write, net::Ipv4Addr};

use futures_util::future::join_all;

use super::proxied;
use crate::harness::*;

#[tokio::test]
async fn denied_addresses_and_agents_get_neither_api_nor_site() {
    let origin = Origin::start();
    let ips = ["192.0.2.7", "198.51.100.0/24", "2001:db8:bad::/48"];
    let deny = json!({"ips": ips, "user_agents": ["SneakerBot"]});
    let node = Node::start(proxied(json!({"origin": origin.url(), "deny": deny}))).await;
    for (name, value, status) in [
        ("X-Forwarded-For", "192.0.2.7", 403),
        ("X-Forwarded-For", "::ffff:192.0.2.7", 403),
        ("X-Forwarded-For", "192.0.2.8", 200),
        ("X-Forwarded-For", "198.51.99.255", 200),
        ("X-Forwarded-For", "198.51.100.0", 403),
        ("X-Forwarded-For", "198.51.100.255", 403),
        ("X-Forwarded-For", "198.51.101.0", 200),
        ("X-Forwarded-For", "2001:db8:bad:1::1", 403),
        ("X-Forwarded-For", "2001:db8:bae::1", 200),
        ("User-Agent", "Mozilla/5.0 (sneakerBOT 2)", 403),
        ("User-Agent", "Mozilla/5.0 (sneaker)", 200),
    ] {
        assert_eq!(node.buyer("ann").header(name, value).ask_token().await.status, status, "{value}");
        assert_eq!(send(node.http.get(node.url("/page")).header(name, value)).await.status, status, "{value}");
    }
}

#[tokio::test]
async fn user_denied_by_reload_cannot_spend_a_token_they_hold() {
    let mut node = Node::start(config(json!({}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    node.patch(json!({"deny": {"users": ["ann", 42]}}));
    node.reload().await.ok();
    ann.buy(&token).await.expect(403, "denied");
    node.buyer("42").ask_token().await.expect(403, "denied");
    node.buyer("Ann").ask_token().await.ok();
}

#[tokio::test]
async fn lists_of_a_million_lines_are_exact() {
    let mut node = Node::new(proxied(json!({"deny": {"ips_file": "ips.txt", "users_file": "users.txt"}})));
    let address = |n: u32| Ipv4Addr::from(0x0a00_0000 + n).to_string();
    let (mut ips, mut users) = (String::from("# Even ones only\n\n"), String::new());
    for n in (0..2_000_000).step_by(2) {
        writeln!(ips, "{}", address(n)).unwrap();
        writeln!(users, "user{n}").unwrap();
    }
    node.write("ips.txt", ips);
    node.write("users.txt", users);
    node.restart().await;
    for n in (0..2_000_000).step_by(19_997).chain([1_999_998, 1_999_999]) {
        let status = if n % 2 == 0 { 403 } else { 200 };
        assert_eq!(node.buyer("ann").address(&address(n)).ask_token().await.status, status, "{n}");
        assert_eq!(node.buyer(&format!("user{n}")).ask_token().await.status, status, "{n}");
    }
}

#[tokio::test]
async fn allowed_users_skip_limits_and_drop_but_not_the_stock_rules() {
    let limits = json!({"user": "1/h", "ip": "1/h", "global": "1/h"});
    let sales = [merged(sale(10), json!({"drop": 1}))];
    let node = Node::start(config(json!({"allow": {"users": ["ann"]}, "limits": limits, "sales": sales}))).await;
    node.buyer("bob").purchase().await.expect(429, "try_again");
    node.buyer("cyd").header("X-User", "ann").ask_token().await.expect(429, "rate_limited");
    node.buyer("ann").hold().await;
    for _ in 0..3 {
        node.buyer("ann").purchase().await.expect(409, "limit_reached");
    }
}

#[tokio::test]
async fn checks_in_shadow_count_what_they_would_refuse() {
    let limits = json!({"user": "1/h", "ip": "2/h", "global": "3/h", "flood": "20/s"});
    let shadow = ["deny", "flood", "ip", "user", "global"];
    let deny = json!({"users": ["ann"], "ips": ["192.0.2.1"]});
    let mut node = Node::start(proxied(json!({"limits": limits, "deny": deny, "shadow": shadow}))).await;
    let would_refuse = async |node: &Node, check| node.metric("shadow_refusals_total", &[("check", check)]).await;
    let ann = node.buyer("ann");
    for _ in 0..5 {
        ann.ask_token().await.ok();
    }
    for (check, expected) in [("deny", 5.0), ("ip_limit", 3.0), ("user_limit", 4.0)] {
        assert_eq!(would_refuse(&node, check).await, expected, "{check}");
    }
    assert_eq!(count(&crowd(&node.buyers("user", 6)).await, "ordered"), 6);
    assert!(would_refuse(&node, "global_limit").await >= 3.0);

    let flooder = node.buyer("bob").address("192.0.2.1");
    eventually("the flood is noticed", async || {
        assert_eq!(count(&join_all((0..60).map(|_| flooder.state())).await, "ok"), 60);
        would_refuse(&node, "flood").await > 0.0
    })
    .await;
    assert_eq!(node.metric("refusals_total", &[]).await, 0.0);

    node.patch(json!({"shadow": ["flood", "ip", "user"]}));
    node.reload().await.ok();
    ann.ask_token().await.expect(403, "denied");
}
