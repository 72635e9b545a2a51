//! `site.routes`: what applies to which of the site's paths.
//!
//! A route that loosens something applies only to a path in its plain spelling. A route that guards applies to every
//! spelling that a web framework might take for it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::HeaderMap;
use percent_encoding::percent_decode;

use crate::config::file;
use crate::config::origin::{self, Origin};
use crate::domain::ids::SaleId;

const MOST_ROUTES: usize = 1000;
const MOST_ORIGINS: usize = 32;
/// Proxies and frameworks may each decode a path once.
const MOST_DECODINGS: usize = 3;

#[derive(Clone, Default)]
pub struct Route {
    path: String,
    segments: Vec<Segment>,
    pub is_shared: bool,
    /// The sale whose held orders the origin is told.
    pub orders: Option<SaleId>,
    /// Only holders may pass. If `orders` names no sale, nobody does.
    pub holders_only: bool,
    pub skips_room: bool,
    /// The page of a folder that stands in for files that are not there.
    pub missing: Option<String>,
    /// `None` for the folder, if there is one.
    pub origin: Option<Arc<Origin>>,
    pub headers: HeaderMap,
    /// Part of the cache's key, so that no page outlives a change of its origin or its headers.
    pub version: u64,
}

/// Decoded and in lower case.
#[derive(Clone)]
struct Segment {
    text: String,
    /// Digits with no leading zero: the one spelling of a number that every framework reads alike.
    is_number: bool,
}

pub struct Routes {
    /// Longest first.
    listed: Vec<Route>,
    root: Route,
    /// For a spelling that could be a guarded path of either of two sales.
    ambiguous: Route,
}

impl Routes {
    pub(in crate::config) fn build(root: Route, mut written: Vec<file::Route>, sales: &[file::Sale]) -> Result<Routes> {
        ensure!(written.len() <= MOST_ROUTES, "site.routes: at most {MOST_ROUTES} are allowed");
        written.sort_by_key(|route| route.path.len());
        let mut listed: Vec<Route> = Vec::new();
        for route in written {
            let key = format!("site.routes: `{}`", route.path);
            let outer = listed.iter().rfind(|outer| route.path.starts_with(&outer.path)).unwrap_or(&root);
            ensure!(
                route.path.starts_with('/') && !route.path.contains(['?', '*']) && is_plain(route.path.as_bytes()),
                "{key} is not the plain start of a path, such as /checkout/; it needs no `*` and can have no query"
            );
            ensure!(outer.path != route.path, "{key} is listed twice; put its settings in one entry");
            listed.push(Route::build(route, outer, &root, sales).context(key)?);
        }
        listed.reverse();
        let routes = Routes { listed, ambiguous: Route { holders_only: true, ..root.clone() }, root };
        ensure!(routes.origins().len() <= MOST_ORIGINS, "site.routes: at most {MOST_ORIGINS} origins are allowed");
        Ok(routes)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.listed.iter()
    }

    /// The origins of all routes, each listed once.
    pub(in crate::config) fn origins(&self) -> Vec<Arc<Origin>> {
        let mut origins: Vec<_> = self.iter().chain([&self.root]).filter_map(|route| route.origin.clone()).collect();
        origins.sort_by_key(|origin| origin.id);
        origins.dedup_by_key(|origin| origin.id);
        origins
    }

    pub fn find(&self, target: &[u8]) -> &Route {
        if self.listed.is_empty() {
            return &self.root;
        }
        let path = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
        let (is_plain, mut readings) = (is_plain(path), None);
        let mut applies = |route: &Route| match route.orders {
            None => is_plain && starts_with_decoded(path, &route.path),
            Some(_) => readings.get_or_insert_with(|| readings_of(path)).iter().any(|reading| route.covers(reading)),
        };
        let mut found = self.listed.iter().filter(|route| applies(route)).peekable();
        let longest = found.peek().copied().unwrap_or(&self.root);
        if is_plain && starts_with_decoded(path, &longest.path) {
            return longest;
        }
        // An odd spelling may be read as any of several guarded paths, so the strictest guard holds.
        let mut guards = found.filter(|route| route.holders_only);
        match guards.next() {
            Some(first) if guards.any(|other| other.orders != first.orders) => &self.ambiguous,
            first => first.unwrap_or(longest),
        }
    }
}

impl Route {
    /// The route of every path that is not listed. A folder's pages are the same for everyone.
    pub(in crate::config) fn root(origin: Option<Arc<Origin>>, is_folder: bool, headers: HeaderMap) -> Route {
        Route { origin, is_shared: is_folder, headers, ..Route::default() }.with_version()
    }

    /// It has the origin and the headers of the route that it lies in, unless it names its own.
    fn build(written: file::Route, outer: &Route, root: &Route, sales: &[file::Sale]) -> Result<Route> {
        let file::Route { path, cache, orders, holders_only, room, missing, origin, headers } = written;
        ensure!(!holders_only || orders.is_some(), "`holders_only` needs `orders`, which names the sale");
        ensure!(cache.is_none() || orders.is_none(), "a page that shows a buyer's orders cannot be shared");
        if let Some(sale) = &orders {
            ensure!(sales.iter().any(|known| known.id.0 == sale.0), "there is no sale `{}`", sale.0);
        }
        let mut route = Route { segments: reading(segments(path.as_bytes())), path, ..outer.clone() };
        route.headers.extend(origin::headers(&headers).context("headers")?);
        if !origin.0.is_empty() {
            let own = Origin::of_route(&origin.0).context("origin")?;
            route.origin = root.origin.clone().filter(|main| main.urls == own.urls).or(Some(Arc::new(own)));
        }
        // A route that only adds headers must not lift a guard.
        if headers.is_empty() || !origin.0.is_empty() || cache.is_some() || orders.is_some() || room.is_some() {
            route.is_shared = cache.is_some() || (root.is_shared && route.origin.is_none() && orders.is_none());
            route.orders = orders.and_then(|sale| SaleId::new(&sale.0));
            (route.holders_only, route.skips_room, route.missing) = (holders_only, room.is_some(), None);
        }
        route.missing = missing.or(route.missing.take());
        Ok(route.with_version())
    }

    fn with_version(mut self) -> Route {
        let mut hasher = siphasher::sip::SipHasher13::new();
        self.origin.as_ref().map(|origin| origin.id).hash(&mut hasher);
        self.headers.iter().for_each(|header| header.hash(&mut hasher));
        self.version = hasher.finish();
        self
    }

    /// Frameworks take `cart.json` for `cart`. They have so many spellings of a number that all but the plain ones match.
    fn covers(&self, reading: &[Segment]) -> bool {
        let is_open_ended = |at: usize| at + 1 == self.segments.len() && !self.path.ends_with('/');
        let matches = |(at, (wanted, given)): (usize, (&Segment, &Segment))| {
            let rest = given.text.strip_prefix(&wanted.text);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.') || is_open_ended(at))
                || (wanted.text.bytes().all(|byte| byte.is_ascii_digit()) && !(given.is_number && wanted.is_number))
        };
        reading.len() >= self.segments.len() && self.segments.iter().zip(reading).enumerate().all(matches)
    }
}

/// Whether no framework would read the path as one outside the folders that it seems to be in.
fn is_plain(path: &[u8]) -> bool {
    let is_encoded_separator = |three: &[u8]| {
        three[0] == b'%'
            && [b"2e", b"2f", b"5c", b"25", b"3b"].iter().any(|code| three[1..].eq_ignore_ascii_case(*code))
    };
    !path.iter().any(|byte| b"\\;#".contains(byte))
        && !path.windows(2).any(|pair| pair == b"//")
        && !path.split(|byte| *byte == b'/').any(|segment| segment == b"." || segment == b"..")
        && !path.windows(3).any(is_encoded_separator)
}

/// A route may be written as people read it, or as browsers send it.
fn starts_with_decoded(path: &[u8], prefix: &str) -> bool {
    let mut decoded = percent_decode(path);
    percent_decode(prefix.as_bytes()).all(|byte| decoded.next() == Some(byte))
}

/// Decoded and in lower case, without empty segments, `.` and `;` parameters. `..` is kept.
fn segments(path: &[u8]) -> Vec<String> {
    let decoded = (0..MOST_DECODINGS).fold(path.to_vec(), |path, _| percent_decode(&path).collect());
    // Through upper case, so that letters such as the long s fold too.
    let text = String::from_utf8_lossy(&decoded).to_uppercase().to_lowercase();
    let bare =
        text.split(['/', '\\']).map(|segment| segment.split([';', '#', '?', '\0']).next().unwrap_or_default().trim());
    bare.filter(|segment| !matches!(*segment, "" | ".")).map(str::to_owned).collect()
}

fn reading(segments: Vec<String>) -> Vec<Segment> {
    let is_number = |text: &str| {
        text == "0"
            || (!text.starts_with('0') && text.parse::<i64>().is_ok() && text.bytes().all(|byte| byte.is_ascii_digit()))
    };
    segments.into_iter().map(|text| Segment { is_number: is_number(&text), text }).collect()
}

/// The path with and without `..` resolved, before and after decoding, and each also without a PHP front controller.
fn readings_of(path: &[u8]) -> Vec<Vec<Segment>> {
    fn resolved<T: AsRef<[u8]>>(segments: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut kept = Vec::new();
        for segment in segments {
            if segment.as_ref() == b".." { _ = kept.pop() } else { kept.push(segment) }
        }
        kept
    }
    let mut readings = vec![segments(path)];
    if !is_plain(path) {
        let resolved_first = resolved(path.split(|byte| *byte == b'/').filter(|segment| *segment != b".")).join(&b'/');
        readings.extend([resolved(segments(path)), segments(&resolved_first), resolved(segments(&resolved_first))]);
    }
    // The script's name need not end its segment, and the application may or may not count the folders before it.
    let without_script = |reading: &Vec<String>| {
        let (at, (_, tail)) = reading.iter().enumerate().find_map(|(at, text)| Some((at, text.split_once(".php")?)))?;
        let after: Vec<_> =
            (!tail.is_empty()).then(|| tail.to_owned()).into_iter().chain(reading[at + 1..].to_vec()).collect();
        Some([[&reading[..at], &after].concat(), after])
    };
    readings.extend(readings.iter().filter_map(without_script).flatten().collect::<Vec<_>>());
    readings.into_iter().map(reading).collect()
}
