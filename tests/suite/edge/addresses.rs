//! Whose address a request counts against. The addresses here are only header values.

use super::{clients::*, *};

/// Two token requests for each address, believing only `127.0.0.1`.
fn limited(patch: Value) -> Value {
    merged(json!({"limits": {"ip": "2/24h"}, "trusted_proxies": ["127.0.0.1/32", "10.0.0.0/8"]}), patch)
}

async fn token_status(wire: &mut Wire, headers: &[&str]) -> u16 {
    wire.ask(head(&format!("POST {PHONE}/token"), &[&[bearer("ann").as_str()], headers].concat())).await.status
}

async fn assert_statuses(wire: &mut Wire, cases: &[(&[&str], u16)]) {
    for (headers, status) in cases {
        assert_eq!(token_status(wire, headers).await, *status, "{headers:?}");
    }
}

#[tokio::test]
async fn forged_address_from_an_untrusted_peer_is_ignored() {
    let node = Node::start(config(limited(json!({})))).await;
    let cases: [(&[&str], _); _] = [
        (&["X-Forwarded-For: 192.0.2.1"], 200),
        (&["X-Forwarded-For: 192.0.2.2"], 200),
        (&["X-Forwarded-For: 192.0.2.3"], 429),
    ];
    assert_statuses(&mut Wire::from("127.0.0.2", &node).await, &cases).await;
}

#[tokio::test]
async fn client_is_the_last_address_that_is_not_a_trusted_proxy() {
    let node = Node::start(config(limited(json!({})))).await;
    let cases: [(&[&str], _); _] = [
        (&["X-Forwarded-For: 203.0.113.9, 192.0.2.7:1234"], 200),
        (&["X-Forwarded-For: 203.0.113.9", "X-Forwarded-For: 192.0.2.7:1234"], 200),
        (&["X-Forwarded-For: 192.0.2.7"], 429),
        (&["X-Forwarded-For: 192.0.2.7,10.1.2.3", "X-Forwarded-For: 10.0.0.1"], 429),
        (&["X-Forwarded-For: nonsense, [::ffff:192.0.2.7]:80"], 429),
        (&["X-Forwarded-For: 203.0.113.9"], 200),
    ];
    assert_statuses(&mut Wire::to(&node).await, &cases).await;
}

#[tokio::test]
async fn ipv6_addresses_share_a_limit_by_prefix() {
    let node = Node::start(config(limited(json!({})))).await;
    let cases: [(&[&str], _); _] = [
        (&["X-Forwarded-For: 2001:db8::1"], 200),
        (&["X-Forwarded-For: [2001:db8::2]:443"], 200),
        (&["X-Forwarded-For: 2001:db8::2"], 429),
        (&["X-Forwarded-For: 2001:db8:0:1::1"], 200),
    ];
    assert_statuses(&mut Wire::to(&node).await, &cases).await;
}

#[tokio::test]
async fn cdn_header_is_believed_from_trusted_peers_only() {
    let patch = json!({"client_ip_header": "CF-Connecting-IP", "deny": {"ips": ["192.0.2.66"]}});
    let node = Node::start(config(limited(patch))).await;
    let cases: [(&[&str], _); _] = [
        (&["CF-Connecting-IP: 192.0.2.66", "X-Forwarded-For: 192.0.2.1"], 403),
        (&["CF-Connecting-IP: 192.0.2.1", "X-Forwarded-For: 192.0.2.66"], 200),
    ];
    assert_statuses(&mut Wire::to(&node).await, &cases).await;
    assert_statuses(&mut Wire::from("127.0.0.2", &node).await, &[(&["CF-Connecting-IP: 192.0.2.66"], 200)]).await;
}

#[tokio::test]
async fn token_fetched_over_ipv4_is_spent_over_ipv6() {
    let node = Node::start(config(limited(json!({})))).await;
    let token = node.buyer("ann").header("X-Forwarded-For", "192.0.2.1").token().await;
    node.buyer("ann").header("X-Forwarded-For", "2001:db8::1").buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn denied_address_or_agent_is_refused_the_site_even_from_the_cache() {
    let origin = static_site();
    let deny = json!({"deny": {"ips": ["192.0.2.0/24"], "user_agents": ["badbot"]}});
    let secure = Secure::start(merged(limited(deny), json!({"origin": origin.url()}))).await;
    let (mut wire, http2) = (secure.http1().await, secure.http2().await);
    wire.ask(head("GET /cached", &[])).await.ok();
    for line in ["X-Forwarded-For: 192.0.2.9", "User-Agent: a BadBot"] {
        for request in ["GET /cached", "GET /cold", "POST /form"] {
            secure.http1().await.ask(head(request, &[line])).await.expect(403, "denied");
            http2.ask(request, &[line]).await.expect(403, "denied");
        }
    }
    assert_eq!(origin.seen().len(), 1);
}

const PROXY_V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4321 80\r\n";

fn proxy_v2(command: u8, family: u8, payload: &[u8]) -> Vec<u8> {
    [b"\r\n\r\n\0\r\nQUIT\n".as_slice(), &[command, family], &(payload.len() as u16).to_be_bytes(), payload].concat()
}

fn behind_balancer(origin: &Origin) -> Value {
    json!({"origin": origin.url(), "listen": {"proxy_protocol": true}, "trusted_proxies": ["127.0.0.1/32"]})
}

#[tokio::test]
async fn proxy_protocol_names_the_client_however_it_is_split() {
    let origin = Origin::start();
    let node = Node::start(config(behind_balancer(&origin))).await;
    let ipv4 = [192, 0, 2, 7, 192, 0, 2, 1, 16, 225, 0, 80];
    let ipv6 = "2001:db8::7".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let padding = [&[4, 2, 0][..], &[0; 512]].concat();
    let cases = [
        (PROXY_V1.to_vec(), "192.0.2.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4321 80\r\n".to_vec(), "2001:db8::7"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
        (proxy_v2(0x21, 0x11, &ipv4), "192.0.2.7"),
        (proxy_v2(0x21, 0x11, &[&ipv4[..], &padding].concat()), "192.0.2.7"),
        (proxy_v2(0x21, 0x21, &[&ipv6[..], &ipv6, &[16, 225, 0, 80]].concat()), "2001:db8::7"),
        (proxy_v2(0x20, 0x00, &[]), "127.0.0.1"),
        (proxy_v2(0x20, 0x11, &ipv4), "127.0.0.1"),
    ];
    for (preamble, client) in cases {
        let bytes = [&preamble, head("POST /form", &["X-Forwarded-For: 127.0.0.1"]).as_bytes()].concat();
        for cut in [0, 1, 5, 7, 13, 15, preamble.len() - 1, preamble.len()] {
            let mut wire = Wire::to(&node).await;
            wire.send(&bytes[..cut]).await;
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            assert_eq!(wire.ask(&bytes[cut..]).await.status, 200, "{} cut at {cut}", preamble.escape_ascii());
            assert_eq!(header(&origin.seen().pop().unwrap().headers, "x-forwarded-for"), client);
        }
    }
}

#[tokio::test]
async fn proxy_protocol_is_required_of_trusted_peers_and_refused_from_others() {
    let origin = Origin::start();
    let node = Node::start(config(behind_balancer(&origin))).await;
    let request = head("GET /", &[]);
    for preamble in ["", "PROXY TCP4 nonsense\r\n", &format!("PROXY {}", "x".repeat(200))] {
        assert_eq!(Wire::once(&node, format!("{preamble}{request}")).await.status, 0, "{preamble}");
    }
    Wire::from("127.0.0.2", &node).await.ask([PROXY_V1, request.as_bytes()].concat()).await.expect(400, "bad_request");
    assert!(origin.seen().is_empty());
    Wire::from("127.0.0.2", &node).await.ask(request).await.ok();
}

#[tokio::test]
async fn proxy_protocol_comes_before_tls() {
    use tokio::io::AsyncWriteExt;
    let origin = Origin::start();
    let secure = Secure::start(behind_balancer(&origin)).await;
    let mut socket = connect(secure.address).await;
    socket.write_all(PROXY_V1).await.unwrap();
    let stream = secure.connector("http/1.1", rustls::ALL_VERSIONS).connect("shop.test".try_into().unwrap(), socket);
    Wire::over(stream.await.unwrap()).ask(head("GET /", &[])).await.ok();
    assert_eq!(header(&origin.seen()[0].headers, "x-forwarded-for"), "192.0.2.7");
}
