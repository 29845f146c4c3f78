//! The objects of Helm charts that the state keeps for their generated values.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::document::manifest::documents;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::OffsetDateTime;

pub(super) const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

/// Manifests by `NAMESPACE/RELEASE/NUMBER`. None is ever removed, so a trial of other values loses
/// nothing. Version 2 of the state has a digest in the number's place.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeptCharts(BTreeMap<String, String>);

pub struct Certificate {
    /// Its subject and its alternative names.
    pub names: String,
    pub validity: Range<OffsetDateTime>,
}

impl KeptCharts {
    pub const NONE: Self = Self(BTreeMap::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The chart's manifests, the newest first, each with its number.
    fn manifests_of(&self, id: &str) -> Vec<(u32, &str)> {
        let mut manifests = Vec::new();
        for (key, text) in &self.0 {
            if let Some((_, number)) = key.rsplit_once('/').filter(|(own, _)| *own == id) {
                manifests.push((number.parse().unwrap_or(0), text.as_str()));
            }
        }
        manifests.sort_by_key(|(number, _)| Reverse(*number));
        manifests
    }

    /// The objects of each kept manifest, the newest first.
    pub(super) fn renderings_of(&self, id: &str) -> Result<Vec<Vec<Value>>> {
        let objects = |(_, text)| {
            let parsed = documents(text, &format!("the state's copy of the chart {id}"))?;
            Ok(parsed.into_iter().map(|document| document.value).collect())
        };
        self.manifests_of(id).into_iter().map(objects).collect()
    }

    pub(super) fn add<'a>(&mut self, id: &str, objects: impl Iterator<Item = &'a Value>) {
        let newest = self
            .manifests_of(id)
            .first()
            .map_or(0, |(number, _)| *number);
        let text = objects.map(|object| format!("{object}\n")).collect();
        self.0.insert(format!("{id}/{}", newest + 1), text);
    }

    /// When the first certificate in each chart's Secret expires, by `NAMESPACE/RELEASE/SECRET`.
    pub fn certificate_expiries(&self) -> Result<BTreeMap<String, OffsetDateTime>> {
        let ids: BTreeSet<&str> = self
            .0
            .keys()
            .filter_map(|key| Some(key.rsplit_once('/')?.0))
            .collect();
        let mut ends = BTreeMap::new();
        for id in ids {
            let newest = self
                .renderings_of(id)?
                .into_iter()
                .next()
                .unwrap_or_default();
            for secret in newest.iter().filter(|object| object["kind"] == "Secret") {
                let texts = |key: &str| {
                    secret[key]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter_map(|(_, value)| value.as_str())
                };
                let all: String = texts("data")
                    .filter_map(decode)
                    .chain(texts("stringData").map(str::to_owned))
                    .collect();
                if let Some(end) = certificates_in(&all)
                    .map(|certificate| certificate.validity.end)
                    .min()
                {
                    let name = secret
                        .pointer("/metadata/name")
                        .and_then(Value::as_str)
                        .unwrap_or_default();
                    ends.insert(format!("{id}/{name}"), end);
                }
            }
        }
        Ok(ends)
    }
}

pub(super) fn certificates_in(text: &str) -> impl Iterator<Item = Certificate> + use<> {
    let blocks = pem::parse_many(text).unwrap_or_default();
    blocks.into_iter().filter_map(|block| {
        let (_, parsed) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
        let alternatives = parsed
            .subject_alternative_name()
            .ok()?
            .map(|extension| extension.value);
        let validity = parsed.validity();
        Some(Certificate {
            names: format!("{} {alternatives:?}", parsed.subject()),
            validity: validity.not_before.to_datetime()..validity.not_after.to_datetime(),
        })
    })
}

pub(super) fn decode(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}
