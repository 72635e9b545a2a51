//! Which request this is. Only one spelling of an API path is answered, and no other reaches the origin.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::query;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::OrderId;
use crate::gate::reply::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Sale,
    State,
    Details,
    Token,
    Buy { quantity: Option<u32> },
    Orders,
    Events,
    Challenge,
    Enter,
    Place,
    Withdraw,
    Release(OrderId),
    Draw,
    DrawEntries,
}

pub struct Call<'a> {
    pub action: Action,
    pub sale: Cow<'a, str>,
    pub product: Option<Cow<'a, str>>,
    pub query: &'a [u8],
}

pub enum Destination<'a> {
    Site,
    Preflight,
    Guest,
    Asset(&'a str),
    Api(Call<'a>),
}

/// What follows the prefix, for a target that plainly starts with it.
pub fn under_prefix<'a>(target: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    target.strip_prefix(prefix.as_bytes()).filter(|rest| matches!(rest.first(), None | Some(b'/' | b'?')))
}

/// An event stream needs a transport that can keep a reply open.
pub fn may_be_stream(method: &str, target: &[u8]) -> bool {
    method == "GET" && target.split(|byte| *byte == b'?').next().is_some_and(|path| path.ends_with(b"/events"))
}

pub fn parse<'a>(method: &str, target: &'a [u8], prefix: &str) -> Result<Destination<'a>, Refusal> {
    let (path, query) = memchr::memchr(b'?', target).map_or((target, &[][..]), |at| (&target[..at], &target[at + 1..]));
    let Some(rest) = under_prefix(path, prefix) else {
        return if path.starts_with(b"/") && !leads_under(path, prefix) {
            Ok(Destination::Site)
        } else {
            Err(ODD_PATH)
        };
    };
    if method == "OPTIONS" {
        return Ok(Destination::Preflight);
    }
    let mut rest = std::str::from_utf8(rest).map_err(|_| ODD_PATH)?.get(1..);
    // Segments are short, so a plain scan beats `split`.
    let segments: [Option<&str>; 6] = std::array::from_fn(|_| {
        let (text, slash) = (rest?, rest?.bytes().position(|byte| byte == b'/'));
        rest = slash.map(|at| &text[at + 1..]);
        Some(&text[..slash.unwrap_or(text.len())])
    });
    let reads = method == "GET" || method == "HEAD";
    let (sale, product, last) = match segments {
        [Some("guest"), None, ..] if method == "POST" => return Ok(Destination::Guest),
        [Some(name), None, ..] if reads => return Ok(Destination::Asset(name)),
        [Some("sales"), Some(sale), Some("products"), product @ Some(_), last, None] => (sale, product, last),
        [Some("sales"), Some(sale), last, None, ..] => (sale, None, last),
        [Some("sales"), Some(sale), Some("orders"), Some(order), None, _] if method == "DELETE" => {
            let action = Action::Release(OrderId::parse(order).ok_or(NOT_FOUND)?);
            return Ok(Destination::Api(Call { action, sale: decode(sale)?, product: None, query }));
        }
        [Some("sales"), Some(sale), Some("draw"), Some("entries"), None, _] => (sale, None, Some("draw/entries")),
        _ => return Err(NOT_FOUND),
    };
    let action = match (product.is_some(), last, method == "POST") {
        (true, Some("buy"), true) => Action::Buy { quantity: query::quantity(query)? },
        (true, Some("token"), true) => query::none(query).map(|()| Action::Token)?,
        (false, Some("entry"), true) => Action::Enter,
        (false, Some("entry"), _) if method == "DELETE" => Action::Withdraw,
        _ if !reads => return Err(NOT_FOUND),
        (true, None, _) => Action::State,
        (true, Some("details"), _) => Action::Details,
        (false, None, _) => Action::Sale,
        (_, Some("orders"), _) => Action::Orders,
        (true, Some("events"), _) if method == "GET" => Action::Events,
        (_, Some("challenge"), _) => Action::Challenge,
        (false, Some("entry"), _) => Action::Place,
        (false, Some("draw"), _) => Action::Draw,
        (false, Some("draw/entries"), _) => Action::DrawEntries,
        _ => return Err(NOT_FOUND),
    };
    Ok(Destination::Api(Call { action, sale: decode(sale)?, product: product.map(decode).transpose()?, query }))
}

const ODD_PATH: Refusal = Refusal::bad_request("the path is not in its plain form");
pub const NOT_FOUND: Refusal = Refusal::new(Code::NotFound, Check::Request);

#[inline]
fn decode(segment: &str) -> Result<Cow<'_, str>, Refusal> {
    if !segment.bytes().any(|byte| byte == b'%') {
        return Ok(segment.into());
    }
    percent_decode(segment.as_bytes()).decode_utf8().map_err(|_| ODD_PATH)
}

/// Whether an origin that decodes and tidies the path could find the prefix in it.
fn leads_under(path: &[u8], prefix: &str) -> bool {
    let untidy =
        path.iter().any(|byte| b"%\\;#".contains(byte)) || path.windows(2).any(|pair| pair == b"//" || pair == b"/.");
    if !untidy {
        return false;
    }
    let decoded: Cow<'_, [u8]> = percent_decode(path).into();
    let mut kept: Vec<&[u8]> = Vec::new();
    for segment in decoded.split(|byte| b"/\\".contains(byte)) {
        match segment.split(|byte| b";#".contains(byte)).next().unwrap_or_default() {
            b"" | b"." => {}
            b".." => _ = kept.pop(),
            name => kept.push(name),
        }
    }
    kept.starts_with(&prefix[1..].split('/').map(str::as_bytes).collect::<Vec<_>>())
}
