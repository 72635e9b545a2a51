//! The shop that every server is set up for, and its users' requests.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use dropgate::domain::ids::OrderId;
use dropgate::gate::{Signer, Ticket};
use dropgate::loadgen::{Logins, wire};

use crate::load::{Expect, Request};

pub const SALE: &str = "launch";
pub const SECRET: &str = "the-benchmark-signs-purchase-tokens-with-this";
pub const LOGIN_SECRET: &str = "the-benchmark-signs-its-logins-with-this";
pub const LOGIN_COOKIE: &str = "session";
pub const DENIED_USER: &str = "mallory";
/// Limits are on and every request is counted, but no timed request reaches them.
const WIDE_BURST: u32 = 100_000;

pub static NOW_S: LazyLock<u64> = LazyLock::new(|| jiff::Timestamp::now().as_second() as u64);
pub static LOGINS: LazyLock<Logins> = LazyLock::new(|| Logins::new(LOGIN_SECRET.as_bytes()));
static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::new(&[SECRET.as_bytes()]));

/// Where the peers keep verified RS256 logins, as Dropgate does. Their files know these by number.
#[derive(Clone, Copy)]
pub enum LoginMemory {
    None = 0,
    /// A Lua cache for nginx, and a stick table for HAProxy.
    Own = 1,
    SharedDictionary = 2,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Certificate {
    Ecdsa,
    Rsa,
}

#[derive(Clone)]
pub struct Shop {
    /// Units of each product.
    pub stock: Vec<u32>,
    /// Requests that one user, or one address, may make.
    pub burst: u32,
    /// The public key, in PEM, if logins are RS256.
    pub rsa_key: Option<String>,
    pub peers_remember: LoginMemory,
    pub origin: Option<SocketAddr>,
    pub certificate: Certificate,
}

impl Shop {
    pub fn new(products: usize, units_each: u32) -> Self {
        Self {
            stock: vec![units_each; products],
            burst: WIDE_BURST,
            rsa_key: None,
            peers_remember: LoginMemory::None,
            origin: None,
            certificate: Certificate::Ecdsa,
        }
    }

    pub fn units(&self) -> u64 {
        self.stock.iter().copied().map(u64::from).sum()
    }

    /// A line for each product: its id, `separator` and its stock.
    pub fn catalogue(&self, separator: char) -> String {
        self.stock.iter().enumerate().map(|(n, units)| format!("{}{separator}{units}\n", product_id(n))).collect()
    }
}

pub fn opens_s() -> u64 {
    *NOW_S - 3600
}

/// When the sale closes, and logins and tokens expire.
pub fn closes_s() -> u64 {
    *NOW_S + 7200
}

pub fn product_id(product: usize) -> String {
    format!("sku-{product:06}")
}

pub fn sold_out() -> Expect {
    Expect::code(409, "sold_out")
}

pub fn ordered() -> Expect {
    Expect::code(202, "ordered")
}

/// A signed-in user with an address of their own, who wants one product.
#[derive(Clone, Copy)]
pub struct User {
    pub number: usize,
    pub sale: &'static str,
    pub product: usize,
    /// Has a guest's cookie in place of a login.
    pub is_guest: bool,
}

/// Users who want products scattered over the catalogue, so that neighbours share no cache line.
pub fn users(numbers: std::ops::Range<usize>, products: usize) -> impl Iterator<Item = User> {
    numbers.map(move |number| User { product: number * 7919 % products, ..User::new(number) })
}

impl User {
    pub fn new(number: usize) -> Self {
        Self { number, sale: SALE, product: 0, is_guest: false }
    }

    pub fn id(self) -> String {
        if self.is_guest { format!("guest:{:018x}", self.number) } else { format!("user-{:08}", self.number) }
    }

    pub fn guest(self) -> Self {
        Self { is_guest: true, ..self }
    }

    /// The value of a guest's cookie.
    pub fn buyer(self) -> String {
        String::from_utf8_lossy(SIGNER.write_guest(&self.id(), &mut [0; _])).into()
    }

    pub fn claims(self) -> String {
        format!(r#"{{"sub":"{}","name":"A Buyer","iat":{},"exp":{}}}"#, self.id(), *NOW_S, closes_s())
    }

    pub fn purchase_token(self, expires: u64) -> String {
        let ticket = Ticket { order: OrderId::generate(dropgate::clock::wall()), expires: expires as i64, place: 0 };
        SIGNER.token(self.sale, &product_id(self.product), &self.id(), &ticket)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(10 << 24 | self.number as u32)
    }

    /// An address that this user can connect from. It is not the trusted proxy's.
    pub fn loopback_address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + self.number as u32)
    }

    /// A request without a login, as a CDN in front would pass it on.
    pub fn visit(self, method: &'static str, path: String) -> Request {
        Request { method, path, headers: vec![("x-forwarded-for", self.address().to_string())] }
    }

    pub fn sale_path(self) -> String {
        wire::sale_path("/drop", self.sale)
    }

    pub fn product_path(self) -> String {
        wire::product_path("/drop", self.sale, &product_id(self.product))
    }

    pub fn signed_in(self, method: &'static str, path: String) -> Request {
        if self.is_guest {
            return self.visit(method, path).with("cookie", format!("dropgate_buyer={}", self.buyer()));
        }
        self.visit(method, path).login(&LOGINS.sign(&self.claims()))
    }

    pub fn state(self) -> Request {
        self.visit("GET", self.product_path())
    }

    pub fn token(self) -> Request {
        self.signed_in("POST", self.product_path() + "/token")
    }

    pub fn buy(self) -> Request {
        self.signed_in("POST", self.product_path() + "/buy").with("x-drop-token", self.purchase_token(closes_s()))
    }

    pub fn challenge(self) -> Request {
        self.signed_in("GET", self.product_path() + "/challenge")
    }

    pub fn entry(self, method: &'static str) -> Request {
        self.signed_in(method, self.sale_path() + "/entry")
    }
}

impl Request {
    pub fn login(self, jwt: &str) -> Self {
        self.with("authorization", format!("Bearer {jwt}"))
    }
}
