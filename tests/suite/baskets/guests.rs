//! Buying without a login, and signing in afterwards.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;

use super::holds::clothes;
use crate::harness::*;
use crate::store::shop::*;

on_both_stores!(
    a_stranger_buys_in_a_shop_that_has_no_logins,
    a_guest_who_signs_in_keeps_their_holds,
    a_guest_who_signs_in_keeps_their_place_and_their_offer,
);

/// Any number solves it, or the next.
pub fn easy_challenge() -> Value {
    json!({"kind": "pow", "difficulty": 1})
}

impl Node {
    async fn ask_guest(&self, headers: &[(&str, &str)]) -> Reply {
        let request = self.http.post(self.url("/drop/guest"));
        send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
    }

    /// A new guest, who sends their id as a bearer token.
    pub async fn guest(&self) -> Buyer {
        let buyer = self.ask_guest(&[]).await.ok().string("buyer");
        let mut guest = self.buyer(buyer.split('.').next().unwrap());
        guest.jwt = buyer;
        guest
    }

    /// The guest's browser after `user` has signed in there.
    pub fn signed_in(&self, guest: &Buyer, user: &str) -> Buyer {
        self.buyer(user).header("Cookie", &format!("theme=dark; dropgate_buyer={}", guest.jwt))
    }
}

impl Buyer {
    /// Enters a sale that has `easy_challenge`.
    pub async fn enter_with_work(&self) -> Reply {
        let mut work = send_until_known(self.sale_request(Method::GET, "/challenge")).await.ok().json;
        let mut reply = None;
        for number in 0..=1 {
            work["number"] = number.into();
            let solved = self.header("X-Drop-Challenge", &BASE64_STANDARD.encode(work.to_string()));
            let answer = send_until_known(solved.sale_request(Method::POST, "/entry")).await;
            reply = reply.or(Some(answer).filter(|answer| answer.code() != "challenge_required"));
        }
        reply.unwrap()
    }

    pub async fn own_entry(&self) -> Reply {
        send_until_known(self.sale_request(Method::GET, "/entry")).await
    }
}

async fn a_stranger_buys_in_a_shop_that_has_no_logins(store: Store) {
    let node = Node::start(store.config(merged(json!({"auth": null}), selling(2, json!({"guests": true}))))).await;
    let sale = node.get("/drop/sales/launch").await.ok();
    assert_eq!((&sale["guests"], &sale["logins"], sale.header("set-cookie")), (&json!(true), &json!(false), None));
    node.buyer("ann").ask_token().await.expect(401, "unauthenticated");

    let given = node.ask_guest(&[]).await.ok();
    let (buyer, cookie) = (given.string("buyer"), given.header("set-cookie").unwrap());
    let (pair, attributes) = cookie.split_once("; ").unwrap();
    assert_eq!(pair, format!("dropgate_buyer={buyer}"));
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax"), "{attributes}");
    let bearer = format!("Bearer {buyer}");
    for header in [("Cookie", pair), ("Authorization", &bearer), ("X-Drop-Buyer", &buyer)] {
        assert_eq!(node.ask_guest(&[header]).await.ok()["buyer"], buyer);
    }

    let by_cookie = |tail: &str| {
        node.http.post(node.url(&format!("/drop/sales/launch/products/phone/{tail}"))).header("Cookie", pair)
    };
    let token = send_until_known(by_cookie("token")).await.string("token");
    let order = send_until_known(by_cookie("buy").header("X-Drop-Token", &token)).await.expect(202, "ordered");
    node.await_units(units(1, 1, 0)).await;
    let user = buyer.split('.').next().unwrap();
    assert_eq!(node.admin_get(&format!("/users/{user}")).await["orders"][0]["order"], order["order"]);

    let other = node.guest().await;
    other.buy(&token).await.expect(403, "bad_token");
    other.hold().await;
    other.purchase().await.expect(409, "limit_reached");
    node.admin_post(&format!("/users/{}/ban", other.user)).await.ok();
    eventually_eq("the banned guest's answer", 403, async || other.ask_token().await.status).await;
}

#[tokio::test]
async fn an_id_counts_only_as_it_was_given_and_where_guests_are_taken() {
    let sales = json!([merged(sale(5), json!({"guests": true})), merged(sale(5), json!({"id": "members"}))]);
    let mut node = Node::start(config(json!({"sales": sales}))).await;
    let (guest, other) = (node.guest().await, node.guest().await);
    guest.sale("members").ask_token().await.expect(401, "unauthenticated");
    for altered in [guest.user.clone(), guest.jwt.replace(&guest.user, &other.user), format!("{}.", guest.user)] {
        let mut stranger = guest.clone();
        stranger.jwt = altered;
        stranger.ask_token().await.expect(401, "unauthenticated");
        let given = node.ask_guest(&[("X-Drop-Buyer", &stranger.jwt)]).await.string("buyer");
        assert!(!given.starts_with(&guest.user) && !given.starts_with(&other.user));
    }
    node.ask_guest(&[("Sec-Fetch-Site", "cross-site")]).await.expect(403, "denied");

    node.patch(json!({"secret": "a-new-secret-0123456789abcdef0123456789", "previous_secrets": [TOKEN_SECRET]}));
    node.reload().await.ok();
    let renewed = node.ask_guest(&[("X-Drop-Buyer", &guest.jwt)]).await.string("buyer");
    assert!(renewed != guest.jwt && renewed.starts_with(&guest.user));

    node.patch(selling(5, json!({})));
    node.reload().await.ok();
    node.ask_guest(&[]).await.expect(404, "not_found");
}

async fn a_guest_who_signs_in_keeps_their_holds(store: Store) {
    let settings = json!({"test_accounts": ["tester"]});
    let node = Node::start(store.config(merged(settings, clothes(json!({"guests": true}))))).await;
    let guest = node.guest().await;
    let (jacket, token) = (guest.product("jacket").hold().await, guest.product("cap").token().await);
    assert_eq!(send_until_known(guest.sale_request(Method::GET, "/orders")).await["guest"], true);

    let ann = node.signed_in(&guest, "ann");
    let cap = ann.product("cap").buy(&token).await.expect(202, "ordered").string("order");
    ann.product("jacket").purchase().await.expect(409, "limit_reached");
    let on_her_phone = node.buyer("ann").product("scarf").hold().await;
    let listed = distinct(&ann.sale_orders().await, "order");
    assert_eq!(listed, [&jacket, &cap, &on_her_phone].map(String::clone).into());
    for order in [&jacket, &on_her_phone] {
        ann.release(order).await.ok();
    }

    // A guest who has won nothing buys as the one who signs in.
    let order = node.signed_in(&node.guest().await, "bob").product("cap").hold().await;
    assert_eq!(node.admin_get(&format!("/orders/{order}")).await["user"], "bob");
    assert_eq!(node.signed_in(&guest, "tester").product("cap").purchase().await["test"], true);
}

async fn a_guest_who_signs_in_keeps_their_place_and_their_offer(store: Store) {
    for mode in ["queue", "lottery"] {
        let settings = json!({"guests": true, "mode": mode, "opens": time_in(3600.0), "turn": "1h", "challenge": easy_challenge()});
        store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
        let mut node = Node::start(store.config(selling(1, settings))).await;
        let guest = node.guest().await;
        send_until_known(guest.sale_request(Method::POST, "/entry")).await.expect(403, "challenge_required");
        let receipt = guest.enter_with_work().await.ok().string("receipt");

        let ann = node.signed_in(&guest, "ann");
        assert_eq!(ann.enter_with_work().await.ok()["receipt"], receipt);
        let (entry, orders) =
            (ann.own_entry().await.ok(), send_until_known(ann.sale_request(Method::GET, "/orders")).await);
        assert_eq!((&entry["receipt"], &entry["account"]), (&json!(receipt), &orders["account"]));

        node.config["sales"][0]["opens"] = time_in(0.2).into();
        node.reload().await.ok();
        let ann = ann.header("X-Drop-Entry", &receipt);
        eventually("her turn", async || ann.own_entry().await["turn"] == true).await;
        ann.await_status(&ann.insist().await, "held").await;
        assert_eq!(node.await_winners(1).await[0]["user"], guest.user);
        node.buyer("bob").header("X-Drop-Entry", &receipt).ask_token().await.expect(403, "entry_required");
    }
}

#[tokio::test]
async fn a_guest_passes_a_guarded_route_with_a_hold() {
    let shop = Origin::start();
    let routes = json!([{"path": "/basket/", "orders": SALE, "holders_only": true}]);
    let settings = json!({"origin": shop.url(), "site": {"routes": routes}});
    let node = Node::start(config(merged(settings, selling(2, json!({"guests": true}))))).await;
    let guest = node.guest().await;
    let cookie = format!("dropgate_buyer={}", guest.jwt);
    let basket = || node.http.post(node.url("/basket/")).header("Cookie", &cookie);
    send(basket()).await.expect(403, "not_holder");
    let order = guest.hold().await;
    for request in [basket(), basket().bearer_auth(node.buyer("ann").jwt)] {
        send(request).await.ok();
        let seen = shop.seen().pop().unwrap().headers;
        assert!(seen["x-drop-orders"].to_str().unwrap().contains(&order) && seen["cookie"] == cookie, "{seen:?}");
    }
}

#[tokio::test]
async fn a_file_that_a_script_could_win_with_guests_is_refused() {
    let guests = |settings| selling(1, merged(json!({"guests": true, "opens": time_in(60.0)}), settings));
    let two =
        |skus| json!({"products": [{"id": "a", "stock": 1, "skus": skus}, {"id": "b", "stock": 1, "skus": "b1"}]});
    for (patch, words) in [
        (guests(json!({"mode": "queue"})), "sales.launch.challenge: a queue"),
        (guests(json!({"mode": "lottery"})), "sales.launch.challenge: a queue"),
        (guests(json!({"waitlist": true})), "sales.launch.challenge: a queue"),
        (guests(json!({"mode": "queue", "challenge": {"kind": "pow", "before": "token"}})), "before the entry"),
        (guests(json!({"one_per": "phone"})), "sales.launch.one_per: asks who"),
        (guests(json!({"eligibility": {"verified": "email"}})), "sales.launch.eligibility: asks who"),
        (guests(two(json!(["b"]))), "`b` already stands for `b`"),
        (guests(two(json!(["b1"]))), "`b1` already stands for `a`"),
        (json!({"auth": null}), "`guests: true`"),
        (json!({"limits": {"guest_holds": 0}}), "from 1 to 1000"),
    ] {
        let output = Node::new(config(patch)).cli(&["check"]).await;
        assert!(output.code == 1 && output.stderr.contains(words), "{words}: {output:?}");
    }
}
