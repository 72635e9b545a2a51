//! `site.routes`: what applies to which of the site's paths.
//!
//! A route that loosens something applies only to a path in its plain spelling. A route that guards applies to every
//! spelling that a web framework might take for it.

use anyhow::{Result, ensure};
use percent_encoding::percent_decode;

use crate::config::file;
use crate::domain::ids::SaleId;

const MOST_ROUTES: usize = 1000;
/// Proxies and frameworks may each decode a path once.
const MOST_DECODINGS: usize = 3;

#[derive(Default)]
pub struct Route {
    path: String,
    segments: Vec<String>,
    pub is_shared: bool,
    /// The sale whose held orders the origin is told.
    pub orders: Option<SaleId>,
    pub holders_only: bool,
    pub skips_room: bool,
    /// The page of a folder that stands in for files that are not there.
    pub missing: Option<String>,
}

/// Longest first, and then the route of every other path.
pub struct Routes(Vec<Route>, Route);

impl Routes {
    pub(in crate::config) fn build(written: Vec<file::Route>, sales: &[file::Sale]) -> Result<Routes> {
        ensure!(written.len() <= MOST_ROUTES, "site.routes: at most {MOST_ROUTES} are allowed");
        let mut routes: Vec<Route> = Vec::new();
        for file::Route { path, cache, orders, holders_only, room, missing } in written {
            let key = format!("site.routes: `{path}`");
            ensure!(
                path.starts_with('/') && !path.contains(['?', '*']) && is_plain(path.as_bytes()),
                "{key} is not the plain start of a path, such as /checkout/; it needs no `*` and can have no query"
            );
            ensure!(
                routes.iter().all(|other| other.path != path),
                "{key} is listed twice; put its settings in one entry"
            );
            ensure!(!holders_only || orders.is_some(), "{key}: `holders_only` needs `orders`, which names the sale");
            ensure!(cache.is_none() || orders.is_none(), "{key}: a page that shows a buyer's orders cannot be shared");
            if let Some(sale) = &orders {
                ensure!(sales.iter().any(|known| known.id.0 == sale.0), "{key}: there is no sale `{}`", sale.0);
            }
            routes.push(Route {
                segments: segments(path.as_bytes()),
                path,
                is_shared: cache.is_some(),
                orders: orders.and_then(|sale| SaleId::new(&sale.0)),
                holders_only,
                skips_room: room.is_some(),
                missing,
            });
        }
        routes.sort_by_key(|route| std::cmp::Reverse(route.path.len()));
        Ok(Routes(routes, Route::default()))
    }

    /// For a site whose pages are the same for everyone.
    pub(in crate::config) fn share_unguarded(&mut self) {
        self.0.iter_mut().chain([&mut self.1]).for_each(|route| route.is_shared = route.orders.is_none());
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.0.iter()
    }

    pub fn find(&self, target: &[u8]) -> &Route {
        if self.0.is_empty() {
            return &self.1;
        }
        let path = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
        let (is_plain, mut readings) = (is_plain(path), None);
        let mut applies = |route: &Route| match route.orders {
            None => is_plain && starts_with_decoded(path, &route.path),
            Some(_) => readings.get_or_insert_with(|| readings_of(path)).iter().any(|reading| route.covers(reading)),
        };
        let mut found = self.0.iter().filter(|route| applies(route));
        let longest = found.next().unwrap_or(&self.1);
        // An odd spelling may be read as either of two guarded paths, so the stricter guard holds.
        let is_in_doubt =
            longest.orders.is_some() && !longest.holders_only && !path.starts_with(longest.path.as_bytes());
        if is_in_doubt || !is_plain { found.find(|route| route.holders_only).unwrap_or(longest) } else { longest }
    }
}

impl Route {
    fn covers(&self, reading: &[String]) -> bool {
        let is_open_ended = |at: usize| at + 1 == self.segments.len() && !self.path.ends_with('/');
        let matches = |(at, (wanted, given)): (usize, (&String, &String))| {
            (is_open_ended(at) && given.starts_with(wanted)) || is_same_segment(wanted, given)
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

/// The path with and without `..` resolved, before and after decoding, and each also without a PHP front controller.
fn readings_of(path: &[u8]) -> Vec<Vec<String>> {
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
    let after_script = |reading: &Vec<String>| reading.first()?.ends_with(".php").then(|| reading[1..].to_vec());
    readings.extend(readings.iter().filter_map(after_script).collect::<Vec<_>>());
    readings
}

/// Frameworks take `cart.json` for `cart`, and `017`, `+17` or `17-shoe` for 17.
fn is_same_segment(wanted: &str, given: &str) -> bool {
    if given.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')) {
        return true;
    }
    if !wanted.bytes().all(|byte| byte.is_ascii_digit()) {
        return false;
    }
    // Python also reads `1_7`, and the digits of other scripts, whose values are not worked out here.
    let number: String = given.trim_start_matches('+').chars().take_while(|c| c.is_numeric() || *c == '_').collect();
    let reads_as =
        |digits: &str| !digits.is_empty() && digits.trim_start_matches('0') == wanted.trim_start_matches('0');
    !number.is_ascii() || reads_as(&number.replace('_', "")) || number.split('_').next().is_some_and(reads_as)
}
