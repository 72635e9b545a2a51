//! A signed-in buyer, and crowds of them.

use futures_util::{StreamExt, stream};
use jsonwebtoken::{EncodingKey, Header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::{JWT_SECRET, Node, PRODUCT, Reply, SALE, eventually_eq, merged, send, send_until_known};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An HS256 login that lasts an hour, with `claims` merged in: `jwt(json!({"sub": "ann"}))`.
pub fn jwt(claims: Value) -> String {
    let claims = merged(json!({"exp": jiff::Timestamp::now().as_second() + 3600}), claims);
    let key = EncodingKey::from_secret(JWT_SECRET.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap()
}

/// Made by `Node::buyer`. Shops for `launch`/`phone` unless told otherwise.
#[derive(Clone)]
pub struct Buyer {
    pub user: String,
    pub jwt: String,
    http: Client,
    base: String,
    sale: String,
    product: String,
    headers: Vec<(String, String)>,
}

impl Node {
    pub fn buyer(&self, user: &str) -> Buyer {
        Buyer {
            user: user.into(),
            jwt: jwt(json!({"sub": user})),
            http: self.http.clone(),
            base: self.url(""),
            sale: SALE.into(),
            product: PRODUCT.into(),
            headers: Vec::new(),
        }
    }

    /// The buyers `{name}0` to `{name}{count - 1}`.
    pub fn buyers(&self, name: &str, count: usize) -> Vec<Buyer> {
        (0..count).map(|n| self.buyer(&format!("{name}{n}"))).collect()
    }
}

impl Buyer {
    /// The same buyer at another gateway.
    pub fn at(&self, node: &Node) -> Self {
        Self { http: node.http.clone(), base: node.url(""), ..self.clone() }
    }

    pub fn sale(&self, sale: &str) -> Self {
        Self { sale: sale.into(), ..self.clone() }
    }

    pub fn product(&self, product: &str) -> Self {
        Self { product: utf8_percent_encode(product, SEGMENT).to_string(), ..self.clone() }
    }

    /// The same buyer with more claims in the login.
    pub fn claims(&self, claims: Value) -> Self {
        Self { jwt: jwt(merged(json!({"sub": self.user}), claims)), ..self.clone() }
    }

    /// The same buyer, sending this header with every request.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut buyer = self.clone();
        buyer.headers.push((name.into(), value.into()));
        buyer
    }

    /// A signed-in request to the sale's URL followed by `tail`, such as `/entry`.
    pub fn sale_request(&self, method: Method, tail: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/drop/sales/{}{tail}", self.base, self.sale));
        self.headers.iter().fold(request.bearer_auth(&self.jwt), |request, (name, value)| request.header(name, value))
    }

    /// A signed-in request to the product's URL followed by `tail`, such as `/token`.
    pub fn request(&self, method: Method, tail: &str) -> RequestBuilder {
        self.sale_request(method, &format!("/products/{}{tail}", self.product))
    }

    pub fn buy_request(&self, token: &str) -> RequestBuilder {
        self.request(Method::POST, "/buy").header("X-Drop-Token", token)
    }

    pub async fn state(&self) -> Reply {
        send(self.request(Method::GET, "")).await
    }

    /// One request for a token.
    pub async fn ask_token(&self) -> Reply {
        send(self.request(Method::POST, "/token")).await
    }

    /// A token, which must be given.
    pub async fn token(&self) -> String {
        send_until_known(self.request(Method::POST, "/token")).await.string("token")
    }

    /// One request to buy, whatever its outcome.
    pub async fn buy_once(&self, token: &str) -> Reply {
        send(self.buy_request(token)).await
    }

    /// Sends the token until the outcome is known.
    pub async fn buy(&self, token: &str) -> Reply {
        send_until_known(self.buy_request(token)).await
    }

    pub async fn buy_quantity(&self, token: &str, quantity: impl ToString) -> Reply {
        send_until_known(self.buy_request(token).query(&[("quantity", quantity.to_string())])).await
    }

    /// Fetches a token and spends it. Returns the refusal of the token, or the outcome of the purchase.
    pub async fn purchase(&self) -> Reply {
        let reply = send_until_known(self.request(Method::POST, "/token")).await;
        match reply["token"].as_str() {
            Some(token) => self.buy(token).await,
            None => reply,
        }
    }

    /// Buys a unit, waits until the ledger holds it, and returns the order id.
    pub async fn hold(&self) -> String {
        let order = self.purchase().await.expect(202, "ordered").string("order");
        self.await_status(&order, "held").await;
        order
    }

    pub async fn orders(&self) -> Vec<Value> {
        let reply = send_until_known(self.request(Method::GET, "/orders")).await.ok();
        reply["orders"].as_array().unwrap().clone()
    }

    pub async fn await_status(&self, order: &str, status: &str) {
        eventually_eq(&format!("{}'s order {order}", self.user), Some(json!(status)), async || {
            self.orders().await.iter().find(|found| found["order"] == order).map(|found| found["status"].clone())
        })
        .await;
    }
}

/// Every buyer makes one `purchase`, 64 at a time. The replies are in the buyers' order.
pub async fn crowd(buyers: &[Buyer]) -> Vec<Reply> {
    let purchases: Vec<_> = buyers.iter().map(Buyer::purchase).collect();
    stream::iter(purchases).buffered(64).collect().await
}

/// How many of the replies carry `code`.
pub fn count(replies: &[Reply], code: &str) -> usize {
    replies.iter().filter(|reply| reply.code() == code).count()
}
