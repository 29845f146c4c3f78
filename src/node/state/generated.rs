//! The passwords, keys and certificates that a chart makes anew each time that it is rendered.
//!
//! Under Helm a chart finds its earlier ones with `lookup`. Here the state keeps the objects that hold
//! them. Two renderings show which parts are generated, and only those parts are taken from the state.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::digest::Digest;
use regex::Regex;
use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::kept_charts::{CERTIFICATE, Certificate, KeptCharts, certificates_in, decode};

/// `-----BEGIN`, in base64.
const ENCODED_PEM: &str = "LS0tLS1CRUdJT";
/// The shortest generated value that is also replaced in other fields. A shorter one could appear
/// there by chance.
const SHORTEST_SHARED: usize = 8;

/// A PEM block, a word, or any one other character.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?s)-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----|[A-Za-z0-9+/_-]+|.").ok()
});

#[derive(Clone)]
pub struct Generated {
    pub id: String,
    /// The first rendering.
    objects: Vec<Value>,
    /// The shortest field comes first, as a password may also stand inside a longer text.
    fields: Vec<Field>,
}

/// A text that differs between the two renderings.
#[derive(Clone)]
struct Field {
    object: usize,
    pointer: String,
    /// `first` and `second` are decoded.
    is_base64: bool,
    first: String,
    second: String,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A password is never renewed.
    Password,
    /// A chart's certificates and their keys fit only one another, so all are kept or renewed together.
    Certificate,
    /// An annotation that is to restart a pod when its Secrets or ConfigMaps change.
    Checksum,
}

/// One generated value: as each rendering has it, and as it is to be.
struct Replacement {
    first: String,
    second: String,
    kept: String,
}

pub struct Settled {
    /// The chart's objects, with the values that the state keeps.
    pub objects: Vec<Value>,
    /// Some values are new, and the state must keep them before a node gets them.
    pub has_new_values: bool,
    /// The certificate that expires first.
    pub certificate: Option<Certificate>,
}

impl Generated {
    /// Finds the values that differ between two renderings of a chart, or returns `None` if none
    /// do.
    pub fn between(id: &str, first: Vec<Value>, second: &[Value]) -> Option<Self> {
        let mut fields = Vec::new();
        for (index, (own, other)) in first.iter().zip(second).enumerate() {
            let mut texts = BTreeMap::new();
            add_differing_texts(own, other, String::new(), &mut texts);
            let mut of_object: Vec<Field> = texts
                .into_iter()
                .map(|(pointer, pair)| Field::new(index, own, pointer, pair))
                .collect();
            if of_object
                .iter()
                .any(|field| field.first.contains(CERTIFICATE))
            {
                for field in of_object
                    .iter_mut()
                    .filter(|field| field.first.contains("-----BEGIN"))
                {
                    field.role = Role::Certificate;
                }
            }
            fields.extend(of_object);
        }
        fields.sort_by_key(|field| field.first.len());
        (!fields.is_empty()).then(|| Self {
            id: id.to_owned(),
            objects: first,
            fields,
        })
    }

    /// Whether the object at this index has a generated value.
    pub fn varies(&self, index: usize) -> bool {
        self.fields.iter().any(|field| field.object == index)
    }

    /// Returns the chart's objects, with the generated values replaced by those that the state
    /// keeps.
    pub fn settle(&self, kept: &KeptCharts) -> Result<Settled> {
        let renderings = kept.renderings_of(&self.id)?;
        let with_certificates = renderings
            .iter()
            .find(|rendering| self.has_same_certificates(rendering));
        self.settle_from(&renderings, with_certificates)
    }

    /// Stores every generated value in `kept`, with new certificates if the stored ones are due.
    pub(super) fn keep(
        &self,
        kept: &mut KeptCharts,
        is_due: impl Fn(&Certificate) -> bool,
    ) -> Result<()> {
        let mut settled = self.settle(kept)?;
        if settled.certificate.as_ref().is_some_and(is_due) {
            settled = self.settle_from(&kept.renderings_of(&self.id)?, None)?;
        }
        if settled.has_new_values {
            let objects = settled
                .objects
                .iter()
                .enumerate()
                .filter(|(index, _)| self.varies(*index));
            kept.add(&self.id, objects.map(|(_, object)| object));
        }
        Ok(())
    }

    fn settle_from(
        &self,
        renderings: &[Vec<Value>],
        with_certificates: Option<&Vec<Value>>,
    ) -> Result<Settled> {
        let mut settled = Settled {
            objects: self.objects.clone(),
            has_new_values: false,
            certificate: None,
        };
        let mut replacements = Vec::new();
        let mut certificates = Vec::new();
        for field in self
            .fields
            .iter()
            .filter(|field| field.role != Role::Checksum)
        {
            let stored = match field.role {
                Role::Certificate => {
                    with_certificates.and_then(|rendering| self.stored(field, rendering))
                }
                _ => renderings
                    .iter()
                    .find_map(|rendering| self.stored(field, rendering)),
            };
            let (first, second) = field.texts_after(&replacements);
            settled.has_new_values |= stored.is_none() && first != second;
            let text = merge(
                &first,
                &second,
                stored.as_deref().unwrap_or(&first),
                &mut replacements,
            );
            if field.role == Role::Certificate {
                certificates.extend(certificates_in(&text));
            }
            field.set(&mut settled.objects, &text);
        }
        settled.certificate = certificates
            .into_iter()
            .min_by_key(|certificate| certificate.validity.end);

        let is_settings =
            |object: &&Value| object["kind"] == "Secret" || object["kind"] == "ConfigMap";
        let settings: Vec<&Value> = settled
            .objects
            .iter()
            .filter(is_settings)
            .flat_map(|object| [&object["data"], &object["stringData"]])
            .collect();
        let checksum = Digest::of(serde_json::to_string(&settings)?);
        for field in self
            .fields
            .iter()
            .filter(|field| field.role == Role::Checksum)
        {
            field.set(&mut settled.objects, checksum.hex());
        }
        Ok(settled)
    }

    /// Whether the kept rendering has each certificate that the chart now makes, for the same names.
    fn has_same_certificates(&self, rendering: &[Value]) -> bool {
        let names = |text: &str| -> Vec<String> {
            certificates_in(text)
                .map(|certificate| certificate.names)
                .collect()
        };
        let mut fields = self
            .fields
            .iter()
            .filter(|field| field.role == Role::Certificate);
        fields.all(|field| {
            self.stored(field, rendering)
                .is_some_and(|stored| names(&stored) == names(&field.first))
        })
    }

    /// What a kept rendering has in the field's place.
    fn stored(&self, field: &Field, rendering: &[Value]) -> Option<String> {
        let own = self.objects.get(field.object)?;
        let name_is_generated = self
            .fields
            .iter()
            .any(|other| other.object == field.object && other.pointer == "/metadata/name");
        let identity = |object: &Value| {
            let name = object
                .pointer("/metadata/name")
                .and_then(Value::as_str)
                .unwrap_or_default();
            // A generated name has a random part after its last dash.
            let stem = name
                .rsplit_once('-')
                .filter(|_| name_is_generated)
                .map_or(name, |(stem, _)| stem);
            (
                object.get("kind").cloned(),
                object.pointer("/metadata/namespace").cloned(),
                stem.to_owned(),
            )
        };
        let object = rendering
            .iter()
            .find(|object| identity(object) == identity(own))?;
        let text = object.pointer(&field.pointer)?.as_str()?;
        if field.is_base64 {
            decode(text)
        } else {
            Some(text.to_owned())
        }
    }
}

impl Field {
    fn new(index: usize, object: &Value, pointer: String, (first, second): (&str, &str)) -> Self {
        let is_encoded = (object["kind"] == "Secret" && pointer.starts_with("/data/"))
            || first.starts_with(ENCODED_PEM);
        let decoded = decode(first).zip(decode(second)).filter(|_| is_encoded);
        let is_digest = first.len() >= 32 && first.bytes().all(|byte| byte.is_ascii_hexdigit());
        let role = if is_digest && pointer.contains("/template/metadata/annotations/") {
            Role::Checksum
        } else {
            Role::Password
        };
        let is_base64 = decoded.is_some();
        let (first, second) = decoded.unwrap_or((first.to_owned(), second.to_owned()));
        Self {
            object: index,
            pointer,
            is_base64,
            first,
            second,
            role,
        }
    }

    /// The field's two texts, after the `replacements` that are known so far.
    fn texts_after(&self, replacements: &[Replacement]) -> (String, String) {
        let mut first = self.first.clone();
        let mut second = self.second.clone();
        for replacement in replacements {
            let is_shared =
                first.contains(&replacement.first) && second.contains(&replacement.second);
            if is_shared
                && (replacement.first.len() >= SHORTEST_SHARED || replacement.first == first)
            {
                first = first.replace(&replacement.first, &replacement.kept);
                second = second.replace(&replacement.second, &replacement.kept);
            }
        }
        (first, second)
    }

    fn set(&self, objects: &mut [Value], text: &str) {
        if let Some(place) = objects
            .get_mut(self.object)
            .and_then(|object| object.pointer_mut(&self.pointer))
        {
            *place = if self.is_base64 {
                BASE64_STANDARD.encode(text).into()
            } else {
                text.into()
            };
        }
    }
}

/// Collects, by their JSON pointers, the texts that differ.
fn add_differing_texts<'a>(
    first: &'a Value,
    second: &'a Value,
    pointer: String,
    found: &mut BTreeMap<String, (&'a str, &'a str)>,
) {
    match (first, second) {
        _ if first == second => {}
        (Value::String(own), Value::String(other)) => {
            found.insert(pointer, (own, other));
        }
        (Value::Array(own), Value::Array(other)) => {
            for (index, (own, other)) in own.iter().zip(other).enumerate() {
                add_differing_texts(own, other, format!("{pointer}/{index}"), found);
            }
        }
        (Value::Object(own), _) => {
            for (key, own) in own {
                let escaped = key.replace('~', "~0").replace('/', "~1");
                add_differing_texts(own, &second[key], format!("{pointer}/{escaped}"), found);
            }
        }
        _ => {}
    }
}

fn tokens(text: &str) -> Vec<&str> {
    let found = TOKEN.iter().flat_map(|token| token.find_iter(text));
    found.map(|token| token.as_str()).collect()
}

/// `first`, with the words of `stored` wherever it differs from `second`. Each such word is added to `replacements`.
fn merge(first: &str, second: &str, stored: &str, replacements: &mut Vec<Replacement>) -> String {
    let replacement = |first: &str, second: &str, kept: &str| Replacement {
        first: first.into(),
        second: second.into(),
        kept: kept.into(),
    };
    if first == second {
        return first.to_owned();
    }
    let own = tokens(first);
    let other = tokens(second);
    let Some(kept) = kept_tokens(&own, &other, &tokens(stored)) else {
        replacements.push(replacement(first, second, stored));
        return stored.to_owned();
    };
    for ((own, other), kept) in own
        .iter()
        .zip(&other)
        .zip(&kept)
        .filter(|((own, other), _)| own != other)
    {
        replacements.push(replacement(own, other, kept));
    }
    kept.concat()
}

/// Returns `own`, with the `stored` token wherever `own` and `other` differ. It returns `None` if
/// the generated parts cannot be told from the rest, as in a password with punctuation.
fn kept_tokens<'a>(own: &[&'a str], other: &[&str], stored: &[&'a str]) -> Option<Vec<&'a str>> {
    let varies_in_punctuation = own
        .iter()
        .zip(other)
        .any(|(own, other)| own != other && own.chars().count() == 1);
    if own.len() != other.len() || varies_in_punctuation {
        return None;
    }
    let mut counterparts = vec![None; own.len()];
    for operation in capture_diff_slices(Algorithm::Patience, own, stored) {
        let (tag, ours, theirs) = operation.as_tag_tuple();
        if tag == DiffTag::Equal || ours.len() == theirs.len() {
            counterparts.splice(ours, theirs.map(|index| stored.get(index).copied()));
        }
    }
    let pairs = own.iter().zip(other).zip(counterparts);
    pairs
        .map(|((own, other), counterpart)| {
            if own == other {
                Some(*own)
            } else {
                counterpart
            }
        })
        .collect()
}
