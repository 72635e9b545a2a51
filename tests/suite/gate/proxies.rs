//! What proxies in front say of the client. The addresses here are only header values.

use super::proxied;
use crate::harness::*;

#[tokio::test]
async fn first_forwarded_scheme_decides_the_redirect() {
    let authority = Authority::generate();
    let pair = authority.issue(&["shop.test"]);
    let https = json!({"address": free_address(), "cert": pair.cert, "key": pair.key});
    let node = Node::start(proxied(json!({"listen": {"https": https, "redirect": true}}))).await;
    for (lines, status) in [
        (&["https,https"][..], 200),
        (&["HTTPS, http"], 200),
        (&["https", "http"], 200),
        (&["wss"], 200),
        (&["http, https"], 308),
        (&["ws"], 308),
    ] {
        let buyer = lines.iter().fold(node.buyer("ann"), |buyer, line| buyer.header("X-Forwarded-Proto", line));
        assert_eq!(buyer.state().await.status, status, "{lines:?}");
    }
}

#[tokio::test]
async fn client_address_is_read_as_each_proxy_writes_it() {
    let deny = json!({"ips": ["2001:db8::7", "192.0.2.7"]});
    for (header, denied, other) in [
        (
            "CloudFront-Viewer-Address",
            &["2001:db8:0:0:0:0:0:7:46532", "2001:db8::7:443", "[2001:db8::7]:443", "192.0.2.7:46532"][..],
            "2001:db8::8:7",
        ),
        ("X-Forwarded-For", &["2001:db8:0:0:0:0:0:7:443", "2001:db8::7:46532", "2001:db8::7"], "2001:db8::7:443"),
        (
            "Forwarded",
            &["for=192.0.2.7", "for=192.0.2.8, proto=https;For=\"[2001:db8::7]:443\""],
            "by=192.0.2.7;for=192.0.2.8",
        ),
    ] {
        let node = Node::start(proxied(json!({"client_ip_header": header, "deny": deny}))).await;
        for value in denied {
            assert_eq!(node.buyer("ann").header(header, value).state().await.status, 403, "{header}: {value}");
        }
        node.buyer("ann").header(header, other).state().await.ok();
    }
}

#[tokio::test]
async fn proxy_that_is_not_listed_raises_an_alarm_until_it_is() {
    let mut node = Node::start(config(json!({}))).await;
    let has_alarm = async |node: &Node| {
        node.buyer("ann").header("X-Forwarded-For", "192.0.2.1").state().await.ok();
        node.admin_get("/status").await["alarms"].to_string().contains("`trusted_proxies`")
    };
    eventually("the alarm is raised", async || has_alarm(&node).await).await;
    node.patch(json!({"trusted_proxies": ["127.0.0.1/32"]}));
    node.reload().await.ok();
    eventually("the alarm ends", async || !has_alarm(&node).await).await;
}
