//! Reads a JWT's claims (RFC 7519, section 4.1) where they lie, with no allocation.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::config::auth::Auth;
use crate::domain::ids::UserId;
use crate::telemetry::counts::LoginFailure;

/// Borrowed from the token unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The user, if the claims are in date and meant for us.
pub fn user(json: &[u8], auth: &Auth, now_seconds: f64) -> Result<UserId, LoginFailure> {
    let mut parser =
        serde_json::Deserializer::from_str(std::str::from_utf8(json).map_err(|_| LoginFailure::Malformed)?);
    let user = parser.deserialize_map(Claims { auth, now_seconds });
    user.and_then(|user| parser.end().map(|()| user)).unwrap_or(Err(LoginFailure::Malformed))
}

struct Claims<'a> {
    auth: &'a Auth,
    now_seconds: f64,
}

impl<'de> Visitor<'de> for Claims<'_> {
    type Value = Result<UserId, LoginFailure>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("claims")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let Claims { auth, now_seconds } = self;
        let (mut user, mut nested, mut unexpired, mut started) = (None, None, None, true);
        let (mut from_issuer, mut for_us) = (auth.issuers.is_empty(), auth.audience.is_none());
        while let Some(Text(name)) = map.next_key()? {
            match (&*name, &auth.issuers[..], &auth.audience) {
                (name, ..) if name == auth.user_claim => user = Some(map.next_value::<User>()?.0),
                ("exp", ..) => unexpired = Some(now_seconds < map.next_value::<f64>()? + auth.leeway_seconds),
                ("nbf", ..) => started = map.next_value::<f64>()? - auth.leeway_seconds <= now_seconds,
                ("iss", issuers @ [_, ..], _) => {
                    let Text(named) = map.next_value()?;
                    from_issuer = issuers.iter().any(|issuer| named == **issuer);
                }
                ("aud", _, Some(audience)) => for_us = map.next_value_seed(AudienceCheck(audience))?,
                (name, ..) => match path_below(name, &auth.user_claim) {
                    Some(rest) => nested = map.next_value_seed(ClaimSearch(rest))?.or(nested),
                    None => _ = map.next_value::<IgnoredAny>()?,
                },
            }
        }
        let user = user.unwrap_or_else(|| Claim(nested?.get()).user());
        Ok(match unexpired {
            _ if !from_issuer => Err(LoginFailure::Issuer),
            _ if !for_us => Err(LoginFailure::Audience),
            None => Err(LoginFailure::NoExpiry),
            Some(false) => Err(LoginFailure::Expired),
            Some(true) if !started => Err(LoginFailure::NotYetValid),
            Some(true) => user.ok_or(LoginFailure::NoUser),
        })
    }
}

/// `42` and `"42"` are one user.
struct User(Option<UserId>);

impl<'de> Deserialize<'de> for User {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<User, D::Error> {
        deserializer.deserialize_any(User(None))
    }
}

impl Visitor<'_> for User {
    type Value = User;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string or an integer")
    }

    fn visit_str<E>(self, text: &str) -> Result<User, E> {
        Ok(User(UserId::new(text)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<User, E> {
        Ok(User(UserId::new(itoa::Buffer::new().format(number))))
    }

    fn visit_i64<E>(self, number: i64) -> Result<User, E> {
        Ok(User(UserId::new(itoa::Buffer::new().format(number))))
    }
}

/// Checks whether `aud`, which is one name or a list, contains this name.
#[derive(Clone, Copy)]
struct AudienceCheck<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for AudienceCheck<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AudienceCheck<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a name or a list of names")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut names: A) -> Result<bool, A::Error> {
        let mut found = false;
        while let Some(Text(name)) = names.next_element()? {
            found |= name == self.0;
        }
        Ok(found)
    }
}

/// One claim's JSON.
#[derive(Clone, Copy)]
pub struct Claim<'a>(&'a str);

impl<'a> Claim<'a> {
    /// A claim that is missing reads as null.
    pub fn find(json: &'a [u8], name: &str) -> Claim<'a> {
        let found = serde_json::Deserializer::from_slice(json).deserialize_map(ClaimSearch(name));
        Claim(found.ok().flatten().map_or("null", RawValue::get))
    }

    /// Some providers send every claim of the shop's own as text.
    pub fn number(self) -> Option<f64> {
        self.0.trim_matches('"').parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// A string's text, or a number as it was written.
    pub fn text(self) -> Option<Cow<'a, str>> {
        if self.0.starts_with('"') {
            return serde_json::from_str(self.0).ok().map(|Text(text)| text);
        }
        self.number().map(|_| self.0.into())
    }

    pub fn user(self) -> Option<UserId> {
        serde_json::from_str::<User>(self.0).ok()?.0
    }

    /// Some providers send a flag as text.
    pub fn is_true(self) -> bool {
        matches!(self.0, "true" | "\"true\"")
    }

    pub fn is_false(self) -> bool {
        matches!(self.0, "false" | "\"false\"")
    }
}

/// What is left of `path` within the claim `name`. A name may hold dots itself, as URLs do.
fn path_below<'p>(name: &str, path: &'p str) -> Option<&'p str> {
    path.strip_prefix(name)?.strip_prefix('.')
}

/// Finds the claim with this very name or, failing that, at this path of names joined by dots.
struct ClaimSearch<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for ClaimSearch<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! holds_no_claims {
    ($($visit:ident($($kind:ty)?)),+) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Self::Value, E> { Ok(None) })+
    };
}

impl<'de> Visitor<'de> for ClaimSearch<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("claims")
    }

    holds_no_claims!(visit_unit(), visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut named, mut nested) = (None, None);
        while let Some(Text(name)) = map.next_key()? {
            match path_below(&name, self.0) {
                Some(rest) => nested = map.next_value_seed(ClaimSearch(rest))?.or(nested),
                None if name == self.0 => named = Some(map.next_value()?),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(named.or(nested))
    }
}
