//! Turns a tree into typed values. The field's type decides how a scalar is read.

use std::collections::BTreeMap;
use std::fmt;

use derive_more::{Deref, Display};
use schemars::JsonSchema;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserialize, Serialize};
use serde_path_to_error::Segment;

use super::{Kind, Tree, display_keys};
use crate::error::{Faults, bad_input, did_you_mean};

/// A list, which may be written as its only item.
#[derive(Clone, Debug, PartialEq, Deref, Deserialize)]
#[deref(forward)]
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
    /// Reads the tree as a `T`. `keys` is the tree's path in the document, for messages.
    pub fn typed<T: DeserializeOwned>(&self, keys: &[&str]) -> anyhow::Result<T> {
        self.read()
            .map_err(|(below, cause)| self.fault(keys, &below, &below, &cause))
    }

    /// Takes out each value that cannot be read, adds its keys to `unread` and its fault to
    /// `faults`, and reads the rest.
    pub fn typed_in_part<T: DeserializeOwned>(
        &mut self,
        keys: &[&str],
        unread: &mut Vec<Vec<String>>,
        faults: &mut Faults,
    ) -> anyhow::Result<T> {
        self.read_in_part(keys, unread, faults, None)
    }

    /// Reads the tree, removing each faulty value. If the tree is a copy of a `layer`, a missing required key is not a
    /// fault, and its section stays in the layer.
    fn read_in_part<T: DeserializeOwned>(
        &mut self,
        keys: &[&str],
        unread: &mut Vec<Vec<String>>,
        faults: &mut Faults,
        mut layer: Option<&mut Self>,
    ) -> anyhow::Result<T> {
        let mut removed: Vec<Vec<String>> = Vec::new();
        loop {
            let (below, cause) = match self.read() {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            if let Some(layer) = &mut layer {
                // Lists are replaced, not merged, so no other layer can complete an item.
                let is_in_list = (0..below.len()).any(|depth| {
                    self.at(&strs(&below[..depth]))
                        .is_some_and(|tree| matches!(tree.kind, Kind::List(_)))
                });
                let has_lost_a_key = removed.iter().any(|gone| gone.starts_with(&below));
                if cause.is_missing && !is_in_list && !has_lost_a_key && self.remove(&below) {
                    continue;
                }
                layer.remove(&below);
            }
            // The message needs the indices as they were written, but removing an item has shifted those after it.
            let mut written: Vec<String> = Vec::new();
            for key in &below {
                let removed_siblings = removed.iter().filter(|gone| {
                    gone.split_last()
                        .is_some_and(|(_, parent)| parent == written)
                });
                let is_item = self
                    .at(&strs(&below[..written.len()]))
                    .is_some_and(|tree| matches!(tree.kind, Kind::List(_)));
                let index = key.parse::<usize>().ok().filter(|_| is_item);
                written.push(index.map_or(key.clone(), |index| {
                    (index + removed_siblings.count()).to_string()
                }));
            }
            if !(cause.is_missing && removed.iter().any(|gone| gone.starts_with(&written))) {
                faults.add(&self.fault(keys, &below, &written, &cause));
            }
            if faults.is_full() || !self.remove(&below) {
                return Err(faults.error());
            }
            unread.push(keys.iter().map(ToString::to_string).chain(below).collect());
            removed.push(written);
        }
    }

    /// Like [`Self::typed_in_part`], for a layer whose required keys may come from other layers.
    pub fn check_layer<T: DeserializeOwned>(
        &mut self,
        keys: &[&str],
        unread: &mut Vec<Vec<String>>,
        faults: &mut Faults,
    ) -> anyhow::Result<()> {
        self.clone()
            .read_in_part::<T>(keys, unread, faults, Some(self))
            .map(drop)
    }

    /// Reads the tree. An error comes with the keys of the value at fault.
    fn read<T: DeserializeOwned>(&self) -> Result<T, (Vec<String>, Error)> {
        serde_path_to_error::deserialize(self.into_deserializer()).map_err(|error| {
            let steps = error.path().iter().filter_map(|segment| match segment {
                Segment::Seq { index } => Some(index.to_string()),
                Segment::Map { key } => Some(key.clone()),
                _ => None,
            });
            let mut tree = self;
            // A list that is written as its only item has no index to show.
            let steps = steps.chain(error.inner().key.clone());
            let below = steps.filter(|step| tree.get(step).inspect(|child| tree = child).is_some());
            (below.collect(), error.into_inner())
        })
    }

    fn fault(
        &self,
        keys: &[&str],
        below: &[String],
        shown: &[String],
        cause: &Error,
    ) -> anyhow::Error {
        let path = display_keys([keys, &strs(shown)].concat());
        let colon = if path.is_empty() { "" } else { ": " };
        bad_input!("{}: {path}{colon}{cause}", self.locate(&strs(below)))
    }
}

fn strs(keys: &[String]) -> Vec<&str> {
    keys.iter().map(String::as_str).collect()
}

#[derive(Debug, Display, derive_more::Error)]
#[display("{message}")]
pub struct Error {
    message: String,
    /// The key at fault, where that is below the value that was being read.
    key: Option<String>,
    is_missing: bool,
}

impl Error {
    fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        let mut remedy = did_you_mean(word, known.iter().copied());
        if word.contains('\u{a0}') {
            remedy = "; it holds a no-break space, so retype its spaces".into();
        } else if remedy.is_empty() {
            remedy = format!("; use one of {}", known.join(", "));
        }
        de::Error::custom(format!("unknown {what} `{word}`{remedy}"))
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        Self {
            message,
            key: None,
            is_missing: false,
        }
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, known)
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("key", field, known)
    }

    fn missing_field(field: &'static str) -> Self {
        Self {
            is_missing: true,
            ..Self::custom(format!("the key `{field}` is required; add it"))
        }
    }
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    tree: &'a Tree,
    keep_nulls: bool,
    one_is_a_list: bool,
}

impl<'a> Reader<'a> {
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
        let keep_nulls = name == "Overrides";
        let one_is_a_list = name == "OneOrMore";
        visitor.visit_newtype_struct(Self {
            keep_nulls,
            one_is_a_list,
            ..self
        })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.tree.kind {
            Kind::List(items) => items.as_slice(),
            // `--set files[0].mode=0600` makes such a map where there are no files.
            Kind::Map(map) if map.keys().any(|key| key.parse::<usize>().is_ok()) => {
                return Err(de::Error::custom(
                    "there is no list here to index; set the whole list, such as [a, b]",
                ));
            }
            _ if self.one_is_a_list => std::slice::from_ref(self.tree),
            _ => return Err(self.expected("a list, such as [a, b]")),
        };
        visitor.visit_seq(SeqDeserializer::new(items.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Kind::Map(map) = &self.tree.kind else {
            return Err(self.expected("a map of `key: value` lines"));
        };
        let entries = map
            .iter()
            .filter(|(_, tree)| self.keep_nulls || tree.kind != Kind::Null);
        let entries = entries.map(|(key, tree)| (key.as_str(), tree));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // The keys are checked here, so that a misspelt key is caught even when its value is null.
        if let Kind::Map(map) = &self.tree.kind
            && let Some(key) = map.keys().find(|key| !fields.contains(&key.as_str()))
        {
            let mut error = Error::unknown("key", key, fields);
            error.key = Some(key.clone());
            return Err(error);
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

impl<'a> IntoDeserializer<'_, Error> for &'a Tree {
    type Deserializer = Reader<'a>;

    fn into_deserializer(self) -> Reader<'a> {
        Reader {
            tree: self,
            keep_nulls: false,
            one_is_a_list: false,
        }
    }
}
