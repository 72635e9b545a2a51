//! Reads the YAML file into a tree, with merge keys applied and ids as they were typed.
//!
//! YAML takes `+8613800000000` and `0x1F` for numbers and forgets their spelling, and a 21-digit account id
//! fits no number at all. The parser gives a scalar's text only to a reader that asks for text, so a first pass
//! finds the integers and a second asks for theirs.

use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_yaml::value::{Tag, TaggedValue};
use serde_yaml::{Mapping, Value};

use crate::config::read_text;

/// Sections and lists, which are left empty when all their lines are commented out.
const MAY_BE_EMPTY: &[&str] = &[
    "listen",
    "listen.https.more",
    "admin",
    "admin.tokens",
    "log",
    "site",
    "cache",
    "auth",
    "auth.keys",
    "cors",
    "cors.origins",
    "deny",
    "deny.ips",
    "deny.users",
    "deny.user_agents",
    "allow",
    "allow.users",
    "limits",
    "timeouts",
    "bounds",
    "events",
    "events.kafka.options",
    "sales",
    "previous_secrets",
    "test_accounts",
    "trusted_proxies",
    "shadow",
];

pub struct Document {
    pub settings: Value,
    /// Keys with nothing after them, as a template leaves for a variable that is not set.
    empty_keys: Vec<String>,
}

impl Document {
    pub fn complete(self) -> Result<Value> {
        match self.empty_keys.first() {
            Some(key) => bail!("{key}: has no value; give it one, or remove the key"),
            None => Ok(self.settings),
        }
    }
}

pub fn read(path: &Path) -> Result<Document> {
    let text = read_text(path)?;
    let shape: Shape = serde_yaml::from_str(&text).map_err(|error| match error.location() {
        Some(at) if text.as_bytes().get(at.index()) == Some(&b'\t') => {
            anyhow!("line {}: YAML is indented with spaces, not tabs", at.line())
        }
        _ => error.into(),
    })?;
    ensure!(matches!(shape, Shape::Map(_)), "expected settings such as `listen:` and `sales:`");
    let mut yaml = (&shape).deserialize(serde_yaml::Deserializer::from_str(&text))?;
    // A merge can bring in further merge keys, which one call does not resolve.
    while has_merge_key(&yaml) {
        yaml.apply_merge()?;
    }
    if let Some(top) = yaml.as_mapping_mut() {
        top.retain(|key, value| {
            !matches!(value, Value::Null) && !key.as_str().is_some_and(|key| key.starts_with("x-"))
        });
    }
    let mut empty_keys = Vec::new();
    take_empty_keys("", &mut yaml, &mut empty_keys);
    Ok(Document { settings: yaml, empty_keys })
}

/// Stands for a value that was left out, as opposed to `null`. The file itself can have no tags.
fn left_out() -> Value {
    Value::Tagged(Box::new(TaggedValue { tag: Tag::new("empty"), value: Value::Null }))
}

fn take_empty_keys(path: &str, value: &mut Value, found: &mut Vec<String>) {
    match value {
        Value::Mapping(map) => map.retain(|key, value| {
            let key = key.as_str().unwrap_or_default();
            let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            // A sale with no time opens at once, so here even `null` is refused as a likely mistake.
            let is_empty = matches!(value, Value::Tagged(_)) || (value.is_null() && matches!(key, "opens" | "closes"));
            if key.contains([':', '=']) {
                // A slip such as `{token:abc}`, which `typed` names without quoting it.
                *value = Value::Null;
            } else if !is_empty {
                take_empty_keys(&path, value, found);
            } else {
                found.extend((!MAY_BE_EMPTY.contains(&path.as_str())).then_some(path));
                return false;
            }
            true
        }),
        Value::Sequence(list) => {
            list.iter_mut().enumerate().for_each(|(at, item)| take_empty_keys(&format!("{path}[{at}]"), item, found));
        }
        Value::Tagged(_) => {
            found.push(path.into());
            *value = Value::Null;
        }
        _ => {}
    }
}

fn has_merge_key(value: &Value) -> bool {
    match value {
        Value::Mapping(map) => map.contains_key("<<") || map.values().any(has_merge_key),
        Value::Sequence(list) => list.iter().any(has_merge_key),
        _ => false,
    }
}

/// An error starts with the key.
pub fn typed<T: serde::de::DeserializeOwned>(yaml: Value) -> Result<T> {
    serde_path_to_error::deserialize(yaml).map_err(|error| {
        // The parser's own words would quote the key or value, which after a slip such as `token:abc` is a secret.
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        let slip = path.find([':', '=']);
        if slip.is_some() || cause.ends_with("expected a mapping of settings") || cause.ends_with("expected a map") {
            let key = &path[..slip.unwrap_or(path.len())];
            return anyhow!("{key}: expected settings as `key: value`, with a plain space after the colon");
        }
        if cause.ends_with("expected a sequence") { anyhow!("{path}: expected a list") } else { anyhow!("{error}") }
    })
}

enum Shape {
    Integer,
    Null,
    Other,
    List(Vec<Shape>),
    /// The shapes of its values.
    Map(Vec<Shape>),
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Shape, D::Error> {
        deserializer.deserialize_any(FirstPass)
    }
}

struct FirstPass;

macro_rules! scalars {
    ($($visit:ident($($kind:ty)?) => $shape:ident),+) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Shape, E> { Ok(Shape::$shape) })+
    };
}

impl<'de> Visitor<'de> for FirstPass {
    type Value = Shape;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value with no tag; put text that starts with `!` in quotes")
    }

    scalars! {
        visit_u64(u64) => Integer, visit_i64(i64) => Integer, visit_u128(u128) => Integer, visit_i128(i128) => Integer,
        visit_f64(f64) => Other, visit_bool(bool) => Other, visit_str(&str) => Other,
        visit_unit() => Null, visit_none() => Null
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.map(|entry| entry.map(|(IgnoredAny, shape)| shape)).collect::<Result<_, _>>().map(Shape::Map)
    }
}

impl<'de> DeserializeSeed<'de> for &Shape {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self {
            Shape::Integer => {
                let text = String::deserialize(deserializer)?;
                let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
                Ok(number.map_or_else(|| text.into(), Value::from))
            }
            Shape::Null => Ok(if String::deserialize(deserializer)?.is_empty() { left_out() } else { Value::Null }),
            Shape::Other => Value::deserialize(deserializer),
            Shape::List(shapes) | Shape::Map(shapes) => deserializer.deserialize_any(SecondPass(shapes)),
        }
    }
}

struct SecondPass<'a>(&'a [Shape]);

impl<'de> Visitor<'de> for SecondPass<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("what the first pass found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.0.iter().filter_map(|shape| list.next_element_seed(shape).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut mapping = Mapping::new();
        for shape in self.0 {
            let key: String = map.next_key()?.unwrap_or_default();
            if mapping.insert(key.as_str().into(), map.next_value_seed(shape)?).is_some() {
                return Err(A::Error::custom(format_args!("duplicate key `{key}`")));
            }
        }
        Ok(mapping.into())
    }
}
