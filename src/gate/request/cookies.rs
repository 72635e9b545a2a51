//! Finds the login in a request's cookies.
//!
//! A browser sends a name twice when it was set for two paths or domains, and login libraries split a long
//! value over `name.0`, `name.1` and so on. So one request may offer several logins.

use std::cell::Cell;

/// The most whole login cookies that are tried. Each may cost a signature check.
const MOST_WHOLE: usize = 4;
const PART_SEPARATORS: [&[u8]; 4] = [b".", b"_", b"__", b"-"];
/// How libraries write `Bearer ` in a cookie.
const SCHEMES: [&[u8]; 3] = [b"bearer%20", b"bearer+", b"bearer "];

thread_local!(static BUFFER_POOL: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// A buffer that is reused by the thread's next request, so that refusals allocate nothing.
#[derive(Default)]
struct Buffer(Vec<u8>);

impl Buffer {
    /// Adds a value, given in parts, and a semicolon.
    fn push(&mut self, parts: &[&[u8]]) {
        if self.0.capacity() == 0 {
            self.0 = BUFFER_POOL.take();
            self.0.clear();
        }
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
        self.0.push(b';');
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.capacity() > 0 {
            let _ = BUFFER_POOL.try_with(|pool| pool.set(std::mem::take(&mut self.0)));
        }
    }
}

#[derive(Default)]
pub struct LoginCookies<'a> {
    first: Option<&'a [u8]>,
    others: Buffer,
}

impl LoginCookies<'_> {
    /// The whole values in the order sent, then the one joined from parts.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let others = self.others.0.split_inclusive(|byte| *byte == b';').map(|value| &value[..value.len() - 1]);
        self.first.into_iter().chain(others).map(without_scheme)
    }
}

/// The cookies that make up the shop's session, as `name=value` joined by semicolons.
#[derive(Default)]
pub struct SessionCookies<'a> {
    only: &'a [u8],
    several: Buffer,
}

impl<'a> SessionCookies<'a> {
    pub fn push(&mut self, pair: &'a [u8]) {
        if self.as_bytes().is_empty() {
            self.only = pair;
            return;
        }
        if !self.only.is_empty() {
            self.several.push(&[std::mem::take(&mut self.only)]);
        }
        self.several.push(&[pair]);
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.several.0.strip_suffix(b";").unwrap_or(self.only)
    }
}

/// Reads the `Cookie` headers, of which HTTP/2 may have one for each cookie.
#[derive(Default)]
pub struct Reader<'a> {
    found: LoginCookies<'a>,
    whole: usize,
    parts: Option<[&'a [u8]; 10]>,
}

impl<'a> Reader<'a> {
    pub fn read(&mut self, header: &'a [u8], name: &str) {
        for rest in pairs(header).filter_map(|pair| pair.strip_prefix(name.as_bytes())) {
            let Some(equals) = rest.iter().position(|byte| *byte == b'=') else { continue };
            let value = unquoted(&rest[equals + 1..]);
            match &rest[..equals] {
                [] if self.whole < MOST_WHOLE => {
                    self.whole += 1;
                    match self.found.first {
                        None => self.found.first = Some(value),
                        Some(_) => self.found.others.push(&[value]),
                    }
                }
                [separator @ .., digit @ b'0'..=b'9'] if PART_SEPARATORS.contains(&separator) => {
                    let part = &mut self.parts.get_or_insert_default()[usize::from(digit - b'0')];
                    if part.is_empty() {
                        *part = value;
                    }
                }
                _ => {}
            }
        }
    }

    #[inline]
    pub fn finish(mut self) -> LoginCookies<'a> {
        if let Some(parts) = &mut self.parts {
            // Some libraries give the first part no number, and some count from 1.
            if parts[0].is_empty() {
                parts[0] = self.found.first.unwrap_or_default();
            }
            self.found.others.push(parts);
        }
        self.found
    }
}

pub fn pairs(header: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b';', header).chain([header.len()]);
    ends.map(move |end| header[std::mem::replace(&mut start, end + 1)..end].trim_ascii())
}

/// The pairs that a browser sends after it has been given these `Set-Cookie` lines.
pub fn renewed<'a>(sent: impl Iterator<Item = &'a [u8]>, lines: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let name = |pair: &'a [u8]| &pair[..memchr::memchr(b'=', pair).unwrap_or(0)];
    let mut jar: Vec<_> = sent.filter(|pair| !pair.is_empty()).collect();
    for line in lines {
        let mut parts = pairs(line);
        let Some(new) = parts.next().filter(|new| !name(new).is_empty()) else { continue };
        let is_removed = new.len() == name(new).len() + 1 || parts.any(|part| part.eq_ignore_ascii_case(b"max-age=0"));
        match (jar.iter().position(|old| name(old) == name(new)), is_removed) {
            (Some(at), true) => _ = jar.remove(at),
            (Some(at), false) => jar[at] = new,
            (None, true) => {}
            (None, false) => jar.push(new),
        }
    }
    jar
}

/// The first value with this name.
pub fn cookie<'a>(header: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pairs(header).find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(unquoted)
}

fn unquoted(value: &[u8]) -> &[u8] {
    let within = |quote: &[u8]| value.strip_prefix(quote)?.strip_suffix(quote);
    within(b"\"").or_else(|| within(b"%22")).unwrap_or(value)
}

fn without_scheme(value: &[u8]) -> &[u8] {
    let after = |scheme: &&[u8]| {
        let (start, rest) = value.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    };
    SCHEMES.iter().find_map(after).unwrap_or(value)
}
