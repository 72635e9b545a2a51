//! Remembers who is shopping in calm times, when we set no cookie, so that they are in when a crowd comes.

use std::hash::BuildHasher;

use quick_cache::sync::Cache;

use crate::config::Config;
use crate::domain::time::Millis;
use crate::gate::request::cookies;
use crate::gate::request::facts::is_named;

const BYTES_PER_ENTRY: usize = 64;
const MOST_ENTRIES: usize = 200_000;
const MOST_PER_REQUEST: usize = 16;
/// A shorter value, such as `lang=en`, names nobody.
const LEAST_LENGTH: usize = 16;
/// Nor does one that has changed its address more often than a phone would.
const MOST_MOVES: u8 = 4;

#[derive(Clone, Copy)]
struct Sighting {
    at: Millis,
    address: u64,
    moves: u8,
}

/// Digests of the credentials that the origin has seen or set.
pub struct Shoppers {
    seen: Cache<u64, Sighting>,
    hasher: foldhash::quality::RandomState,
}

impl Shoppers {
    pub fn within(bytes: usize) -> Shoppers {
        Shoppers { seen: Cache::new((bytes / BYTES_PER_ENTRY).min(MOST_ENTRIES)), hasher: Default::default() }
    }

    fn digests<'h>(
        &self,
        config: &Config,
        fields: impl Iterator<Item = (&'h str, &'h [u8])>,
    ) -> impl Iterator<Item = u64> {
        let credentials = fields.flat_map(|(name, value)| {
            let is = |wanted| is_named(name, wanted);
            let most = if is("cookie") { usize::MAX } else { usize::from(is("authorization") || is("set-cookie")) };
            cookies::pairs(value).take(most)
        });
        let names_someone = |pair: &&[u8]| {
            let value = pair.len() - memchr::memchr(b'=', pair).map_or(0, |equals| equals + 1);
            (value >= LEAST_LENGTH
                || pair.contains(&b' ') && pair.len() >= LEAST_LENGTH
                || config.auth.session.as_ref().is_some_and(|session| session.is_session(pair)))
                && !config.cache.ignored_cookies.contains_name_of(pair)
        };
        credentials.filter(names_someone).take(MOST_PER_REQUEST).map(|pair| self.hasher.hash_one(pair))
    }

    /// `fields` are the headers of a request that the origin has answered, or of its reply.
    pub fn note<'h>(
        &self,
        config: &Config,
        fields: impl Iterator<Item = (&'h str, &'h [u8])>,
        address: u64,
        now: Millis,
    ) {
        for digest in self.digests(config, fields) {
            let moves = match self.seen.get(&digest) {
                Some(last) if last.address == address && now - last.at < config.site.admission.session / 10 => continue,
                Some(last) => last.moves.saturating_add((last.address != address).into()),
                None => 0,
            };
            self.seen.insert(digest, Sighting { at: now, address, moves });
        }
    }

    /// The id of a visitor who was seen within the last session.
    pub fn find<'h>(
        &self,
        config: &Config,
        fields: impl Iterator<Item = (&'h str, &'h [u8])>,
        now: Millis,
    ) -> Option<u64> {
        let is_recent = |last: Sighting| last.moves <= MOST_MOVES && now - last.at < config.site.admission.session;
        self.digests(config, fields).find(|digest| self.seen.get(digest).is_some_and(is_recent))
    }
}
