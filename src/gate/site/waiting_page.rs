//! What a waiting visitor is told: a page that comes back by itself, or the same as JSON.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::Visitor;
use crate::config::Config;
use crate::config::template::Template;
use crate::domain::admission::Wait;
use crate::domain::codes::Code;
use crate::gate::reply::{Json, Kind, Reply};

const PAGE: &str = include_str!("../../web/waiting/page.html");
const TEXTS: &str = include_str!("../../web/waiting/texts.json");
const SEND_FORM: &str = include_str!("../../web/waiting/form.js");

/// Each language's two letters and its page. The first is for every other language.
static BUILT_IN: LazyLock<Vec<([u8; 2], Template)>> = LazyLock::new(|| {
    let languages: Vec<BTreeMap<String, String>> = serde_json::from_str(TEXTS).expect("our own texts are JSON");
    let page = |texts: &BTreeMap<String, String>| {
        let page = texts.iter().fold(PAGE.to_owned(), |page, (name, text)| page.replace(&format!("[[{name}]]"), text));
        (std::array::from_fn(|at| texts["lang"].as_bytes()[at]), Template::new(&page).expect("our own page is small"))
    };
    languages.iter().map(page).collect()
});

/// How the page asks again.
pub enum Retry<'a> {
    Get,
    /// With the data of a form of the site's own.
    Form {
        target: &'a [u8],
        content_type: &'a [u8],
        body: &'a [u8],
    },
    /// The browser sends the body again, and may ask the visitor first.
    Reload,
}

/// The first in `Accept-Language` that we have. Browsers list them by preference.
pub fn language(accepted: &[u8]) -> usize {
    let known = |range: &[u8]| {
        let (letters, rest) = range.trim_ascii_start().split_first_chunk::<2>()?;
        let is_whole = !rest.first().is_some_and(u8::is_ascii_alphabetic);
        BUILT_IN.iter().position(|(own, _)| is_whole && own.eq_ignore_ascii_case(letters))
    };
    accepted.split(|byte| *byte == b',').take(16).find_map(known).unwrap_or(0)
}

pub fn write(config: &Config, visitor: &Visitor, wait: &Wait, retry: Retry<'_>, body: &mut Vec<u8>) -> Reply {
    let retry_after = wait.reload_seconds();
    if !visitor.accepts_html {
        let json = Json::new(body, Code::Waiting).number("place", Some(wait.number)).number("wait", Some(wait.seconds));
        return Reply { retry_after, ..json.end() };
    }
    let template = config.site.waiting_page.as_ref().unwrap_or(&BUILT_IN[visitor.language].1);
    body.clear();
    template.write(wait.number, wait.seconds.div_ceil(60).max(1), body);
    // `Refresh` needs no script, but at an address with a fragment it only scrolls.
    body.extend_from_slice(b"<script>setTimeout(()=>");
    match retry {
        Retry::Form { target, content_type, body: data } => {
            let [target, content_type, data] = [target, content_type, data].map(|bytes| BASE64.encode(bytes));
            body.extend_from_slice(format!(r#"{SEND_FORM}("{target}","{content_type}","{data}")"#).as_bytes());
        }
        _ => body.extend_from_slice(b"location.reload()"),
    }
    [",", itoa::Buffer::new().format(retry_after), "e3)</script>"]
        .iter()
        .for_each(|part| body.extend_from_slice(part.as_bytes()));
    // After a 503 a search engine comes back later. After a 200 it would replace or drop the shop's page.
    Reply {
        status: 503,
        retry_after,
        kind: Kind::Html { refreshes: matches!(retry, Retry::Get) },
        ..Reply::of(Code::Site)
    }
}
