//! Replies, written into a buffer that the transport owns, with no allocation.

use crate::domain::catalogue::Product;
use crate::domain::codes::{Check, Code};
use crate::domain::order::{Brief, Offer};
use crate::domain::time::{Millis, Stamp};

/// All of a reply but its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    pub code: Code,
    pub check: Option<Check>,
    /// Seconds; 0 for no header.
    pub retry_after: u32,
    pub kind: Kind,
    /// Set when the reply shows that the caller should go first at the origin.
    pub priority: Option<Priority>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Holder,
    /// It is their turn in a sale's queue. With a hash of the user, so that all their passes are one visitor's.
    Turn(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Json,
    Preflight,
    EventStream,
    /// The same for everyone, and cacheable for a second.
    SharedJson,
    /// The waiting page. `retry_after` also says when it reloads, unless it answers a form, which a GET would lose.
    Html {
        refreshes: bool,
    },
}

impl Reply {
    pub const fn of(code: Code) -> Reply {
        Reply { status: code.status(), code, check: None, retry_after: 0, kind: Kind::Json, priority: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    code: Code,
    check: Check,
    detail: Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Detail {
    None,
    Reason(u16, &'static str),
    RetryAfter(u32),
    SoldOut { may_return: bool, next_wave: Millis },
}

impl Refusal {
    pub const fn new(code: Code, check: Check) -> Refusal {
        Refusal { code, check, detail: Detail::None }
    }

    /// `reason` must need no escaping in JSON.
    pub const fn bad_request(reason: &'static str) -> Refusal {
        Refusal::malformed(400, reason)
    }

    pub const fn malformed(status: u16, reason: &'static str) -> Refusal {
        Refusal { code: Code::BadRequest, check: Check::Request, detail: Detail::Reason(status, reason) }
    }

    pub const fn unavailable(check: Check) -> Refusal {
        Refusal { code: Code::Unavailable, check, detail: Detail::RetryAfter(1) }
    }

    /// A caller's own pace is `rate_limited`; the crowd's is `try_again`.
    pub fn wait(check: Check, wait_ns: u64) -> Refusal {
        let code = if matches!(check, Check::Drop | Check::GlobalLimit) { Code::TryAgain } else { Code::RateLimited };
        let seconds = wait_ns.div_ceil(1_000_000_000).clamp(1, u32::MAX.into()) as u32;
        Refusal { code, check, detail: Detail::RetryAfter(seconds) }
    }

    pub fn sold_out(check: Check, unpaid: bool, next_wave: Millis) -> Refusal {
        Refusal {
            code: Code::SoldOut,
            check,
            detail: Detail::SoldOut { may_return: may_return(unpaid, next_wave), next_wave },
        }
    }

    pub fn is_unavailable(self) -> bool {
        self.code == Code::Unavailable
    }

    pub fn code(self) -> Code {
        self.code
    }

    pub fn check(self) -> Check {
        self.check
    }

    pub fn write(self, body: &mut Vec<u8>) -> Reply {
        self.start(body).end()
    }

    /// For a caller that has fields to add.
    pub fn start(self, body: &mut Vec<u8>) -> Json<'_> {
        let mut json = Json::new(body, self.code);
        json.reply.check = Some(self.check);
        match self.detail {
            Detail::None => json,
            Detail::RetryAfter(seconds) => {
                json.reply.retry_after = seconds;
                json
            }
            Detail::Reason(status, reason) => {
                json.reply.status = status;
                json.plain("reason", reason.as_bytes())
            }
            Detail::SoldOut { may_return, next_wave } => {
                json.flag("may_return", may_return).time("next_wave", next_wave)
            }
        }
    }
}

pub fn may_return(unpaid: bool, next_wave: Millis) -> bool {
    unpaid || next_wave != crate::domain::time::NEVER
}

pub struct Json<'a> {
    body: &'a mut Vec<u8>,
    reply: Reply,
}

impl<'a> Json<'a> {
    pub fn new(body: &'a mut Vec<u8>, code: Code) -> Json<'a> {
        body.clear();
        body.push(b'{');
        Json { body, reply: Reply::of(code) }.plain("code", code.name().as_bytes())
    }

    #[inline(always)]
    fn raw(self, key: &str, value: &[u8]) -> Self {
        if self.body.last() != Some(&b'{') {
            self.body.push(b',');
        }
        self.push(b"\"").push(key.as_bytes()).push(b"\":").push(value)
    }

    #[inline(always)]
    fn push(self, bytes: &[u8]) -> Self {
        self.body.extend_from_slice(bytes);
        self
    }

    /// Text of our own, which needs no escaping.
    #[inline(always)]
    pub fn plain(self, key: &str, text: &[u8]) -> Self {
        self.raw(key, b"\"").push(text).push(b"\"")
    }

    #[inline(always)]
    pub fn flag(self, key: &str, flag: bool) -> Self {
        self.raw(key, if flag { b"true" } else { b"false" })
    }

    #[inline]
    pub fn number(self, key: &str, number: Option<impl itoa::Integer>) -> Self {
        match number {
            Some(number) => self.raw(key, itoa::Buffer::new().format(number).as_bytes()),
            None => self.raw(key, b"null"),
        }
    }

    #[inline]
    pub fn time(self, key: &str, at: Millis) -> Self {
        match Stamp(at).text() {
            Some(text) => self.plain(key, &text),
            None => self.raw(key, b"null"),
        }
    }

    pub fn value(self, key: &str, value: impl serde::Serialize) -> Self {
        let json = self.raw(key, b"");
        // Writing plain data to memory cannot fail.
        let _ = serde_json::to_writer(&mut *json.body, &value);
        json
    }

    /// An object whose fields `write` adds, or null.
    pub fn object<T>(self, key: &str, item: Option<T>, write: impl FnOnce(Self, T) -> Self) -> Self {
        match item {
            Some(item) => write(self.raw(key, b"{"), item).push(b"}"),
            None => self.raw(key, b"null"),
        }
    }

    /// A list of objects, whose fields `write` adds.
    pub fn list<T>(self, key: &str, items: impl Iterator<Item = T>, write: impl Fn(Self, T) -> Self) -> Self {
        let one = |json: Self, (at, item)| write(json.push(if at == 0 { b"{" } else { b",{" }), item).push(b"}");
        items.enumerate().fold(self.raw(key, b"["), one).push(b"]")
    }

    pub fn order(mut self, order: &Brief, test: bool) -> Self {
        if order.status.is_unsettled() {
            self.reply.priority = Some(Priority::Holder);
        }
        if order.offer == Offer::Open {
            self = self.flag("offer", true);
        }
        self.plain("order", order.id.as_str().as_bytes())
            .plain("status", order.status.name().as_bytes())
            .number("quantity", Some(order.quantity))
            .number("price", order.price)
            .time("pay_by", order.pay_by)
            .flag("test", test)
    }

    pub fn orders(self, orders: &[Brief], test: bool) -> Self {
        self.list("orders", orders.iter(), |json, order| json.order(order, test))
    }

    /// The reply to a request for one's orders. It is also how a page learns that its user is a tester.
    pub fn order_list(body: &'a mut Vec<u8>, orders: &[Brief], test: bool) -> Reply {
        Json::new(body, Code::Ok).orders(orders, test).end_with_test(test)
    }

    pub fn sale_orders(self, orders: &[(&Product, Brief)], test: bool) -> Self {
        self.list("orders", orders.iter(), |json, (product, order)| {
            json.order(order, test).value("product", &product.id)
        })
    }

    /// Only a test account is told that it is one.
    pub fn end_with_test(self, test: bool) -> Reply {
        if test { self.flag("test", true) } else { self }.end()
    }

    #[inline]
    pub fn end(self) -> Reply {
        self.push(b"}").reply
    }
}
