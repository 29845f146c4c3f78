//! Turns a tree into typed values. The field's type decides how a scalar is read.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::{Deserialize, Serialize};

use super::{Kind, Origin, Tree, display_keys};
use crate::error::{bad_input, did_you_mean};

/// A list, which may be written as its only item.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct OneOrMore<T>(pub Vec<T>);

/// Changes to values of nodebake's own: a map in which null means "drop it".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Overrides<T>(pub BTreeMap<String, Option<T>>);

impl<T> Default for OneOrMore<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Default for Overrides<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for OneOrMore<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Serialize> Serialize for OneOrMore<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_slice() {
            [one] => one.serialize(serializer),
            more => more.serialize(serializer),
        }
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("OneOrMore{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let one = generator.subschema_for::<T>();
        schemars::json_schema!({"anyOf": [one, {"type": "array", "items": one}]})
    }
}

impl Tree {
    /// `keys` is this tree's own place in the document, for messages.
    pub fn typed<T: DeserializeOwned>(&self, keys: &[&str]) -> anyhow::Result<T> {
        T::deserialize(Reader::of(self)).map_err(|error| {
            let inner = error.keys.iter().rev().map(String::as_str);
            let path = display_keys(keys.iter().copied().chain(inner));
            let origin = error.origin.as_ref().unwrap_or(&self.origin);
            let colon = if path.is_empty() { "" } else { ": " };
            bad_input!("{origin}: {path}{colon}{error}")
        })
    }
}

#[derive(Debug)]
struct Error {
    message: String,
    origin: Option<Origin>,
    /// Innermost first.
    keys: Vec<String>,
}

impl Error {
    fn within(mut self, key: &str, tree: &Tree) -> Self {
        self.origin.get_or_insert_with(|| tree.origin.clone());
        self.keys.push(key.to_owned());
        self
    }

    fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        let mut remedy = did_you_mean(word, known.iter().copied());
        if remedy.is_empty() {
            remedy = format!("; use one of {}", known.join(", "));
        }
        de::Error::custom(format!("unknown {what} `{word}`{remedy}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self {
            message: message.to_string(),
            origin: None,
            keys: Vec::new(),
        }
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("key", field, known)
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, known)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format!("the key `{field}` is required; add it"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    tree: &'a Tree,
    keep_nulls: bool,
    one_is_a_list: bool,
}

impl<'a> Reader<'a> {
    fn of(tree: &'a Tree) -> Self {
        Self {
            tree,
            keep_nulls: false,
            one_is_a_list: false,
        }
    }

    fn expected(self, what: &str) -> Error {
        let found = match &self.tree.kind {
            Kind::Null => "nothing".to_owned(),
            Kind::Scalar { text, .. } if text.len() <= 40 => format!("{text:?}"),
            Kind::Scalar { .. } => "text".to_owned(),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        };
        de::Error::custom(format!("expected {what}, but found {found}"))
    }

    fn text(self, what: &str) -> Result<&'a str, Error> {
        self.tree.text().ok_or_else(|| self.expected(what))
    }
}

macro_rules! read_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let what = format!("a whole number from 0 to {}", <$type>::MAX);
            visitor.$visit(self.text(&what)?.parse().map_err(|_| self.expected(&what))?)
        })*
    };
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.tree.kind {
            Kind::Null => visitor.visit_unit(),
            Kind::Scalar { value, .. } => value
                .clone()
                .deserialize_any(visitor)
                .map_err(de::Error::custom),
            Kind::List(_) => self.deserialize_seq(visitor),
            Kind::Map(_) => Self {
                keep_nulls: true,
                ..self
            }
            .deserialize_map(visitor),
        }
    }

    read_numbers!(deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text("true or false")?.to_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.expected("true or false")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text("text")?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tree.kind {
            Kind::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (keep_nulls, one_is_a_list) = (name == "Overrides", name == "OneOrMore");
        visitor.visit_newtype_struct(Self {
            keep_nulls,
            one_is_a_list,
            ..self
        })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (items, numbered) = match &self.tree.kind {
            Kind::List(items) => (items.as_slice(), true),
            // What `--set files[0].mode=0600` makes where there are no files.
            Kind::Map(map) if map.keys().any(|key| key.parse::<usize>().is_ok()) => {
                return Err(de::Error::custom(
                    "there is no list here to index; set the whole list, such as [a, b]",
                ));
            }
            _ if self.one_is_a_list => (std::slice::from_ref(self.tree), false),
            _ => return Err(self.expected("a list, such as [a, b]")),
        };
        visitor.visit_seq(Items {
            items: items.iter().enumerate(),
            numbered,
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Kind::Map(map) = &self.tree.kind else {
            return Err(self.expected("a map of `key: value` lines"));
        };
        let entries = map
            .iter()
            .filter(|(_, tree)| self.keep_nulls || tree.kind != Kind::Null);
        visitor.visit_map(Entries {
            entries,
            current: None,
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // Checked here so that a misspelt key is caught even when its value is null.
        if let Kind::Map(map) = &self.tree.kind
            && let Some((key, tree)) = map.iter().find(|(key, _)| !fields.contains(&key.as_str()))
        {
            return Err(Error::unknown("key", key, fields).within(key, tree));
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let word = self.text(&format!("one of {}", variants.join(", ")))?;
        visitor.visit_enum(word.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

struct Items<I> {
    items: I,
    numbered: bool,
}

impl<'de, 'a, I: Iterator<Item = (usize, &'a Tree)>> de::SeqAccess<'de> for Items<I> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some((index, tree)) = self.items.next() else {
            return Ok(None);
        };
        seed.deserialize(Reader::of(tree))
            .map(Some)
            .map_err(|error| match self.numbered {
                true => error.within(&index.to_string(), tree),
                false => error,
            })
    }
}

struct Entries<'a, I> {
    entries: I,
    current: Option<(&'a String, &'a Tree)>,
}

impl<'de, 'a, I: Iterator<Item = (&'a String, &'a Tree)>> de::MapAccess<'de> for Entries<'a, I> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.current = self.entries.next();
        let Some((key, tree)) = self.current else {
            return Ok(None);
        };
        let key_reader = de::value::StrDeserializer::<Error>::new(key);
        seed.deserialize(key_reader)
            .map(Some)
            .map_err(|error| error.within(key, tree))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (key, tree) = self
            .current
            .ok_or_else(|| de::Error::custom("a value without a key"))?;
        seed.deserialize(Reader::of(tree))
            .map_err(|error| error.within(key, tree))
    }
}
