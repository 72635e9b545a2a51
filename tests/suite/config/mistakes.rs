//! Mistakes in the configuration, and how `check` names them.

use crate::harness::*;

#[tokio::test]
async fn mistaken_setting_is_named_with_its_file() {
    for (patch, words) in [
        (json!({"secret": null}), &["secret"][..]),
        (json!({"secret": "short"}), &["secret", "32"]),
        (json!({"secret": {"file": "none.key"}}), &["secret", "none.key"]),
        (json!({"admin": {"token": "short"}}), &["admin.token", "16"]),
        (json!({"admin": {"token": "${DROPGATE_ADMIN_TOKEN}"}}), &["admin.token", "{env: NAME}"]),
        (json!({"admin": {"token": "$DROPGATE_ADMIN_TOKEN"}}), &["admin.token", "{env: NAME}"]),
        (json!({"auth": {"secret": null}}), &["auth"]),
        (json!({"auth": {"secret": "short"}}), &["auth.secret", "32"]),
        (json!({"auth": {"keys": ["dropgate.yaml"]}}), &["auth.keys", "PEM"]),
        (json!({"auth": {"jwks": "dropgate.yaml"}}), &["auth.jwks"]),
        (json!({"auth": {"jwks": "https://login.example/keys"}}), &["auth.jwks", "issuer", "audience"]),
        (json!({"auth": {"issuer": "https://accounts.google.com"}}), &["auth.audience"]),
        (json!({"auth": {"secret": "-----BEGIN PUBLIC KEY-----MCowBQYDK2Vw"}}), &["auth.secret", "auth.keys"]),
        (json!({"auth": {"cookie": "session, jwt"}}), &["auth.cookie"]),
        (json!({"token_ttl": 120}), &["token_ttl"]),
        (json!({"token_ttl": "0s"}), &["token_ttl"]),
        (json!({"token_ttl": "99999999999999999999d"}), &["token_ttl"]),
        (json!({"threads": 0}), &["threads"]),
        (json!({"prefix": "drop"}), &["prefix"]),
        (json!({"ipv6_prefix": 129}), &["ipv6_prefix"]),
        (json!({"limits": {"ip": "0/s"}}), &["limits.ip"]),
        (json!({"limits": {"ip": "5/0s"}}), &["limits.ip"]),
        (json!({"limits": {"ip": {"rate": "5/s", "burst": 0}}}), &["limits.ip"]),
        (json!({"deny": {"ips": ["192.0.2.0/33"]}}), &["deny.ips", "192.0.2.0/33"]),
        (json!({"deny": {"user_agents": [""]}}), &["deny.user_agents"]),
        (json!({"shadow": ["everything"]}), &["shadow", "everything"]),
        (json!({"origin": "shop.example"}), &["origin"]),
        (json!({"sales": [sale(1), sale(2)]}), &["launch"]),
    ] {
        Node::new(config(patch)).assert_check_names(&[&["dropgate.yaml"], words].concat()).await;
    }
}

#[tokio::test]
async fn mistaken_sale_is_named_with_its_file() {
    let product = |patch| json!({"products": [merged(json!({"id": "phone", "stock": 1}), patch)]});
    let two = json!([{"id": "phone", "stock": 1, "price": 100}, {"id": "case", "stock": 1}]);
    let (sooner, later) = ("2027-03-01T12:00:00Z", "2027-03-01T13:00:00Z");
    for (patch, words) in [
        (json!({"id": "spring sale"}), &["id", "spring sale"][..]),
        (json!({"id": "launch~test"}), &["id"]),
        (json!({"id": ".."}), &["id"]),
        (json!({"opens": later, "closes": sooner}), &["closes"]),
        (json!({"closes": "2027-03-01"}), &["closes", "time of day"]),
        (json!({"entry": {"opens": "2027-03-01"}}), &["entry.opens", "time of day"]),
        (json!({"mode": "lottery", "opens": sooner, "entry": {"closes": later}}), &["entry.closes"]),
        (json!({"mode": "lottery", "opens": sooner, "waitlist": true}), &["waitlist", "first_come"]),
        (json!({"waitlist": true, "entry": {"required": true}}), &["waitlist", "required"]),
        (json!({"mode": "lottery", "opens": sooner, "draw": {}}), &["draw", "beacon"]),
        (
            json!({"mode": "lottery", "opens": sooner, "draw": {"beacon": "drand", "relays": "ftp://x"}}),
            &["draw.relays"],
        ),
        (json!({"currency": "RMB"}), &["currency", "RMB"]),
        (json!({"currency": "EUR", "products": two}), &["case", "no price"]),
        (json!({"encoding": "gbk"}), &["encoding", "products_file"]),
        (json!({"encoding": "ansi", "products_file": "none.csv"}), &["encoding", "ansi"]),
        (json!({"challenge": {"kind": "pow", "site_key": "key"}}), &["challenge", "site_key"]),
        (json!({"challenge": {"kind": "captcha", "difficulty": 5}}), &["challenge.difficulty"]),
        (json!({"mode": "lottery"}), &["opens"]),
        (json!({"mode": "raffle"}), &["mode", "lottery"]),
        (json!({"mode": "queue", "opens": sooner, "admit": "off"}), &["admit"]),
        (json!({"entry": {"required": true, "opens": later, "closes": sooner}}), &["entry.opens"]),
        (json!({"drop": 1.5}), &["drop"]),
        (json!({"challenge": {"kind": "captcha"}}), &["challenge", "verify_url"]),
        (json!({"challenge": {"kind": "pow", "before": "entry"}}), &["challenge.before"]),
        (json!({"products": []}), &["products"]),
        (json!({"products_file": "none.csv"}), &["none.csv"]),
        (product(json!({"stock": -1})), &["stock"]),
        (product(json!({"stock": 1_000_000_001})), &["stock"]),
        (product(json!({"per_user": 0})), &["per_user"]),
        (product(json!({"buckets": 17})), &["buckets"]),
        (product(json!({"id": "line\nbreak"})), &["id"]),
        (product(json!({"id": 1.5})), &["id", "quotes"]),
        (product(json!({"stok": 1})), &["stok"]),
        (merged(product(json!({"buckets": 2})), json!({"one_per": ["phone"]})), &["buckets"]),
    ] {
        let node = Node::new(config(json!({"sales": [merged(sale(1), patch)]})));
        node.assert_check_names(&[&["dropgate.yaml"], words].concat()).await;
    }
}

#[tokio::test]
async fn message_never_quotes_a_secret() {
    let secret = "hunter2-hunter2";
    for patch in [
        json!({"secret": secret}),
        json!({"auth": format!("secret:{secret}")}),
        json!({"admin": {format!("token:{secret}"): ""}}),
        json!({"admin": {"tokens": secret}}),
        json!({"events": {"kafka": {"brokers": "localhost", "options": format!("sasl.password={secret}")}}}),
        json!({"auth": {"secret": [JWT_SECRET, secret]}}),
        json!({"redis": format!("redsi://:{secret}@localhost")}),
        json!({"ledger": format!("oracle://shop:{secret}@localhost")}),
        json!({"events": {"webhook": {"url": "http://localhost", "secret": secret}}}),
    ] {
        let output = Node::new(config(patch)).cli(&["check"]).await;
        assert!(output.code == 1 && !format!("{output:?}").contains(secret), "{output:?}");
    }
}
