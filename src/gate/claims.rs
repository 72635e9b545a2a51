//! Reads a JWT's claims in one pass, keeping only the user (RFC 7519, section 4.1).

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::config::auth::Auth;
use crate::ids::UserId;

/// Borrowed from the token unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience<'a> {
    One(#[serde(borrow)] Text<'a>),
    Many(#[serde(borrow)] Vec<Text<'a>>),
}

/// The user, if the claims are in date and meant for us.
pub fn user(json: &[u8], auth: &Auth, now_seconds: f64) -> Option<UserId> {
    let mut parser = serde_json::Deserializer::from_str(std::str::from_utf8(json).ok()?);
    let user = parser.deserialize_map(Claims { auth, now_seconds }).ok()?;
    parser.end().ok().and(user)
}

struct Claims<'a> {
    auth: &'a Auth,
    now_seconds: f64,
}

impl<'de> Visitor<'de> for Claims<'_> {
    type Value = Option<UserId>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("claims")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<UserId>, A::Error> {
        let Claims { auth, now_seconds } = self;
        let (mut user, mut unexpired, mut started) = (None, false, true);
        let (mut from_issuer, mut for_us) = (auth.issuer.is_none(), auth.audience.is_none());
        while let Some(Text(name)) = map.next_key()? {
            match (&*name, &auth.issuer, &auth.audience) {
                (name, ..) if name == auth.user_claim => user = map.next_value::<User>()?.0,
                ("exp", ..) => unexpired = now_seconds < map.next_value::<f64>()? + auth.leeway_seconds,
                ("nbf", ..) => started = map.next_value::<f64>()? - auth.leeway_seconds <= now_seconds,
                ("iss", Some(issuer), _) => from_issuer = map.next_value::<Text<'_>>()?.0 == **issuer,
                ("aud", _, Some(audience)) => {
                    for_us = match map.next_value()? {
                        Audience::One(one) => one.0 == **audience,
                        Audience::Many(many) => many.iter().any(|one| one.0 == **audience),
                    }
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(user.filter(|_| unexpired && started && from_issuer && for_us))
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
