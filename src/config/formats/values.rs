//! The kinds of value that the YAML file holds: durations, sizes, rates, secrets and lists.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_yaml::Value;

use crate::domain::time;

/// Longer spans would overflow the clocks.
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// Reads a type from any YAML value, so that its errors are in our words and quote no secret.
macro_rules! from_yaml {
    ($type:ident, $schema:tt, $read:expr) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let read: fn(serde_yaml::Value) -> Result<Self, String> = $read;
                read(serde::Deserialize::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Text that YAML may have read as a whole number, such as `id: 1001`.
#[derive(Clone, Debug)]
pub struct Text(pub String);

from_yaml!(Text, {"type": ["string", "integer"]}, |value| match value {
    Value::String(text) => Ok(Text(text)),
    Value::Number(number) if !number.is_f64() => Ok(Text(number.to_string())),
    _ => Err("expected text; put the value in quotes".into()),
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Span {
        Span(Duration::from_secs(seconds))
    }

    pub const fn millis(self) -> time::Millis {
        time::millis(self.0)
    }

    pub const fn nanos(self) -> u64 {
        time::nanos(self.0)
    }
}

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Span, String> {
        let span = text.trim().to_lowercase().parse::<jiff::Span>().ok();
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|duration| *duration <= LONGEST)
            .map(Span)
            .ok_or_else(|| format!("`{text}` is not a duration of up to ten years, such as 500ms, 10s, 15m or 2h"))
    }
}

from_yaml!(Span, {"type": ["string", "integer"], "examples": ["15m"]}, |value| match value {
    Value::String(text) => text.parse(),
    Value::Number(number) if number.as_u64() == Some(0) => Ok(Span::seconds(0)),
    _ => Err("a duration needs a unit, as in 10s or 15m".into()),
});

#[derive(Clone, Copy, Debug)]
pub struct Size(pub usize);

from_yaml!(Size, {"type": ["string", "integer"], "examples": ["10MiB"]}, |value| {
    let Text(text) = serde_yaml::from_value(value).map_err(|_| "expected a size such as 10MiB")?;
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<usize> = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| digits.parse::<usize>().ok()?.checked_mul(scale));
    bytes.map(Size).ok_or_else(|| format!("`{text}` is not a size such as 16KiB or 10MiB"))
});

/// One request every `interval_ns`, and `burst` of them at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub interval_ns: u64,
    pub burst: u64,
}

impl Rate {
    pub fn per_second(self) -> f64 {
        1e9 / self.interval_ns as f64
    }

    /// How long an emptied allowance takes to fill.
    pub fn window_ns(self) -> u64 {
        self.interval_ns.saturating_mul(self.burst).min(time::nanos(LONGEST))
    }

    pub fn times(self, factor: u64) -> Rate {
        Rate { interval_ns: (self.interval_ns / factor).max(1), burst: self.burst.saturating_mul(factor) }
    }

    fn parse(text: &str) -> Result<Rate, String> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let burst: u64 = count.trim().parse().ok().filter(|count| *count > 0)?;
            let period: Span = period.parse().or_else(|_| format!("1{}", period.trim()).parse()).ok()?;
            (period.nanos() > 0).then(|| Rate { interval_ns: (period.nanos() / burst).max(1), burst })
        };
        read().ok_or_else(|| format!("`{text}` is not a rate such as 600/min or 1/5s, nor `off`"))
    }
}

/// A rate, or `off`.
#[derive(Clone, Copy, Debug)]
pub struct Limit(pub Option<Rate>);

from_yaml!(
    Limit,
    {"anyOf": [
        {"type": "string", "examples": ["600/min", "off"]},
        {"const": false},
        {"type": "object", "required": ["rate"], "additionalProperties": false,
         "properties": {"rate": {"type": "string"}, "burst": {"type": "integer", "minimum": 1}}}
    ]},
    |value| {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a rate such as 600/min, {rate, burst} or off")]
        struct Long {
            rate: String,
            burst: Option<std::num::NonZeroU64>,
        }
        match value {
            // YAML 1.1 writers turn `off` into `false`.
            Value::Bool(false) => Ok(Limit(None)),
            Value::String(text) if text.eq_ignore_ascii_case("off") => Ok(Limit(None)),
            Value::String(text) => Ok(Limit(Some(Rate::parse(&text)?))),
            long => {
                let long: Long = serde_yaml::from_value(long).map_err(|error| error.to_string())?;
                let rate = Rate::parse(&long.rate)?;
                Ok(Limit(Some(Rate { burst: long.burst.map_or(rate.burst, u64::from), ..rate })))
            }
        }
    }
);

/// A value, or `auto` or `off` in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AutoOr<T> {
    Auto,
    Fixed(T),
    Off,
}

impl<T> AutoOr<T> {
    fn read(value: Value, fixed: impl FnOnce(Value) -> Option<T>) -> Option<AutoOr<T>> {
        match value.as_str().map(str::to_lowercase).as_deref() {
            Some("auto") => Some(AutoOr::Auto),
            Some("off") => Some(AutoOr::Off),
            _ if value == Value::Bool(false) => Some(AutoOr::Off),
            _ => fixed(value).map(AutoOr::Fixed),
        }
    }
}

pub type ConcurrencySetting = AutoOr<usize>;
pub type AdmitSetting = AutoOr<Rate>;

from_yaml!(ConcurrencySetting, {"anyOf": [{"type": "integer", "minimum": 1}, {"enum": ["auto", "off", false]}]}, |value| {
    let number = |value: Value| Some(value.as_u64()? as usize).filter(|number| *number > 0);
    AutoOr::read(value, number).ok_or_else(|| "expected `auto`, a number from 1, or `off`".into())
});

from_yaml!(AdmitSetting, {"anyOf": [{"type": "string", "examples": ["auto", "600/min", "off"]}, {"const": false}]}, |value| {
    let rate = |value: Value| Rate::parse(value.as_str()?).ok();
    AutoOr::read(value, rate).ok_or_else(|| "expected `auto`, a rate such as 600/min, or `off`".into())
});

/// A number of orders, or `off`.
#[derive(Clone, Copy)]
pub struct GuestHolds(pub Option<usize>);

/// Redis reads all the holds of an address that has this many.
const MOST_GUEST_HOLDS: u64 = 1000;

from_yaml!(
    GuestHolds,
    {"anyOf": [{"type": "integer", "minimum": 1, "maximum": MOST_GUEST_HOLDS}, {"enum": ["off", false]}]},
    |value| match AutoOr::read(value, |value| value.as_u64().filter(|count| (1..=MOST_GUEST_HOLDS).contains(count))) {
        Some(AutoOr::Fixed(count)) => Ok(GuestHolds(Some(count as usize))),
        Some(AutoOr::Off) => Ok(GuestHolds(None)),
        _ => Err(format!("expected a number from 1 to {MOST_GUEST_HOLDS}, or `off`")),
    }
);

/// The word `off`.
#[derive(Clone, Copy, Debug)]
pub struct Off;

from_yaml!(Off, {"enum": ["off", false]}, |value| match AutoOr::<()>::read(value, |_| None) {
    Some(AutoOr::Off) => Ok(Off),
    _ => Err("the only value is `off`".into()),
});

/// Names, each of which may end in `*`.
#[derive(Default)]
pub struct Names(pub Vec<String>);

from_yaml!(Names, {"type": ["array", "string"], "items": {"type": "string"}}, |value| match value {
    Value::Bool(_) => Err("expected a list of names. To share pages whatever cookies their visitors have, \
                           give `site.routes` an entry such as {path: /sale/, cache: shared}"
        .into()),
    list => serde_yaml::from_value(list).map(|List(names)| Names(names)).map_err(|error| error.to_string()),
});

/// The share of purchases refused at random.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DropRule {
    Share(f64),
    Auto,
}

from_yaml!(DropRule, {"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"const": "auto"}]}, |value| {
    match value.as_f64() {
        Some(share) if (0.0..=1.0).contains(&share) => Ok(DropRule::Share(share)),
        None if value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("auto")) => Ok(DropRule::Auto),
        _ => Err("expected a share from 0 to 1, or `auto`".into()),
    }
});

/// Where a secret is to be found.
pub enum SecretRef {
    Inline(String),
    Env(String),
    File(PathBuf),
}

from_yaml!(
    SecretRef,
    {"anyOf": [
        {"type": ["string", "integer", "boolean"]},
        {"type": "object", "minProperties": 1, "maxProperties": 1, "additionalProperties": false,
         "properties": {"env": {"type": "string"}, "file": {"type": "string"}}}
    ]},
    |value| {
        let only = |key: &str| value.as_mapping().filter(|map| map.len() == 1)?.get(key)?.as_str();
        match (&value, only("env"), only("file")) {
            (Value::String(text), ..) => Ok(SecretRef::Inline(text.clone())),
            (Value::Bool(flag), ..) => Ok(SecretRef::Inline(flag.to_string())),
            (Value::Number(number), ..) if !number.is_f64() => Ok(SecretRef::Inline(number.to_string())),
            (_, Some(name), _) => Ok(SecretRef::Env(name.into())),
            (.., Some(path)) => Ok(SecretRef::File(path.into())),
            _ => Err("expected text in quotes, {env: NAME} or {file: PATH}".into()),
        }
    }
);

/// Text that cannot reach a log by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(in crate::config) String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl AsRef<[u8]> for Secret {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("(secret)")
    }
}

/// A list, for which a single value may stand.
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        List(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Null => Vec::new(),
            Value::Sequence(items) => items,
            one => vec![one],
        };
        items.into_iter().map(serde_yaml::from_value).collect::<Result<_, _>>().map(List).map_err(D::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("ListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [item, {"type": "array", "items": item}]})
    }
}

/// Either one server's URL or a description of several.
#[derive(JsonSchema)]
#[serde(untagged)]
pub enum UrlOr<T> {
    Url(SecretRef),
    Several(T),
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for UrlOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let several = value.as_mapping().is_some_and(|map| !map.contains_key("env") && !map.contains_key("file"));
        if several { T::deserialize(value).map(UrlOr::Several) } else { SecretRef::deserialize(value).map(UrlOr::Url) }
            .map_err(D::Error::custom)
    }
}
