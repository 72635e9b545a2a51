//! Reads the YAML file into a tree, with merge keys applied and ids as they were typed.
//!
//! YAML takes `+8613800000000` and `0x1F` for numbers and forgets their spelling, and a 21-digit account id
//! fits no number at all. The parser gives a scalar's text only to a reader that asks for text, so a first pass
//! finds the integers and a second asks for theirs.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_yaml::{Mapping, Value};

use super::read_text;

pub fn read(path: &Path) -> Result<Value> {
    let text = read_text(path)?;
    let shape: Shape = serde_yaml::from_str(&text).map_err(|error| match error.location() {
        Some(at) if text.as_bytes().get(at.index()) == Some(&b'\t') => {
            anyhow!("line {}: YAML is indented with spaces, not tabs", at.line())
        }
        _ => error.into(),
    })?;
    let mut yaml = (&shape).deserialize(serde_yaml::Deserializer::from_str(&text))?;
    // One call leaves in place the merge keys that a merge brings in.
    while has_merge_key(&yaml) {
        yaml.apply_merge()?;
    }
    let top = yaml.as_mapping_mut().context("expected settings such as `listen:` and `sales:`")?;
    top.retain(|key, value| !value.is_null() && !key.as_str().is_some_and(|key| key.starts_with("x-")));
    Ok(yaml)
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
        anyhow!("{error}")
    })
}

enum Shape {
    Integer,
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
        visit_unit() => Other, visit_none() => Other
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
