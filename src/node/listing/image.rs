//! The name, the tags and the formats of one node's image.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::Plan;
use nodebake_core::platform::Provider;
use serde::Serialize;
use time::OffsetDateTime;

use super::styles::{self, PLAIN, Style};
use super::words::Words;
use crate::node::Node;
use crate::spec::{ImageFormat, NodeSpec, Placeholders};

/// How many digits of a digest stand for the end of a name that is too long.
const SHORTENED_DIGITS: usize = 8;
/// The limit on the key and the value of a label on GCE.
const MAX_LABEL: usize = 63;

/// The manifest's `platform`.
#[derive(Serialize)]
pub struct Listing {
    provider: Option<Provider>,
    name: String,
    tags: BTreeMap<String, String>,
}

impl Node<'_> {
    pub fn placeholders(&self) -> Placeholders<'_> {
        let of_spec = self.cluster.spec.placeholders(self.name, self.spec);
        of_spec.on(self.arch)
    }

    /// The name of the image's files, without a suffix.
    pub fn image_name(&self) -> String {
        self.cluster.spec.image_name(self.name, self.spec)
    }

    /// The names of the formats that the spec asks for, each once.
    pub fn image_formats(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for format in self.spec.image.formats.iter() {
            let name = match format {
                ImageFormat::Auto => self.style().format,
                ImageFormat::Named(name) => name,
            };
            if !names.contains(&name) {
                names.push(name);
            }
        }
        if names.is_empty() {
            names.push(PLAIN.format);
        }
        names
    }

    /// Returns `None` for a node that has no provider, and whose spec gives no name or tag.
    pub fn listing(&self, plan: &Plan, created: OffsetDateTime) -> Option<Listing> {
        let image = &self.spec.image;
        let provider = self.spec.provider;
        if provider.is_none() && image.name.is_none() && image.tags.0.is_empty() {
            return None;
        }
        let style = self.style();
        let name = self.name_on_platform(created);
        let words = Words::of(self, created).with_versions(self, plan);
        let words = words.with("{name}", name.clone());
        let mut tags = BTreeMap::new();
        for (key, text) in style.tags {
            let value = words.fill(text).map(|value| spelt_for(&style, value));
            tags.extend(value.map(|value| ((*key).to_owned(), value)));
        }
        for (key, value) in &image.tags.0 {
            match value {
                Some(value) => tags.insert(key.clone(), value.to_string()),
                None => tags.remove(key),
            };
        }
        Some(Listing {
            provider,
            name,
            tags,
        })
    }

    /// What the platform knows the image by. Two images of one run must differ in more than the
    /// second at which each was finished, so the time is left at zero.
    pub fn identity_on_platform(&self) -> String {
        let name = self.name_on_platform(OffsetDateTime::UNIX_EPOCH);
        let (major, minor, patch) = self.version.triple();
        if self.style().has_versions_under_name {
            format!("{name} {major}.{minor}.{patch}")
        } else {
            name
        }
    }

    /// Refuses a name or a tag that the platform would refuse, or that would tell a falsehood.
    pub fn check_image(&self) -> Result<()> {
        let style = self.style();
        let platform = self.spec.provider.map_or("a platform", Provider::word);
        if let Some(name) = self.placeholders().image_name(self.spec) {
            let fault = |message| Err(self.fault(&["image", "name"], message));
            if name != self.image_name() {
                return fault(format!(
                    "the files of {} are named before its base is read, and that base is {arch}; set `arch: {arch}` on the node",
                    self.name,
                    arch = self.arch
                ));
            }
            if name.len() > style.max_name {
                return fault(format!(
                    "{name} is longer than the {} characters that {platform} allows; shorten it",
                    style.max_name
                ));
            }
            if style.takes_only_labels && !is_label_name(&spelt_for(&style, name.clone())) {
                return fault(format!(
                    "{platform} does not take the name {name}; start it with a letter, and end it with a letter or digit"
                ));
            }
        }
        for (key, value) in &self.spec.image.tags.0 {
            let is_valid = is_label_key(key) && value.as_deref().is_none_or(is_label_value);
            if style.takes_only_labels && !is_valid {
                let message = format!(
                    "{platform} does not take this label; use at most {MAX_LABEL} lower-case letters, digits, `-` and `_`, and start the key with a letter"
                );
                return Err(self.fault(&["image", "tags", key], message));
            }
        }
        Ok(())
    }

    fn style(&self) -> Style {
        self.spec.provider.map_or(PLAIN, styles::of)
    }

    fn name_on_platform(&self, created: OffsetDateTime) -> String {
        let style = self.style();
        if let Some(stated) = self.placeholders().image_name(self.spec) {
            return spelt_for(&style, stated);
        }
        let own = self.distinction();
        let words = Words::of(self, created).with("{own}", own.clone());
        let name = spelt_for(&style, words.fill(style.name).unwrap_or_default());
        if name.len() <= style.max_name {
            return name;
        }
        let kept = style.max_name - SHORTENED_DIGITS - 1;
        let digest = Digest::of(own);
        format!("{name:.kept$}-{:.SHORTENED_DIGITS$}", digest.hex())
    }

    /// What follows image-builder's name, where that name alone would also be another image's. It
    /// depends on the spec and not on the run, so a shard gives the same names as the whole.
    fn distinction(&self) -> String {
        let spec = &self.cluster.spec;
        let mut text = String::new();
        // A static node's image holds its cluster's certificates, and so suits no other cluster.
        if self.cluster.has_static_bootstrap() && spec.written(&["cluster", "name"]).is_some() {
            text += &format!("-{}", spec.cluster.name);
        }
        let mut others = spec.nodes.iter().filter(|(name, _)| &***name != self.name);
        if others.any(|(name, other)| self.may_share_name_with(name, other)) {
            text += &format!("-{}", self.name);
        }
        text
    }

    /// Generic nodes on different bases are taken to have different systems. A bake refuses them if
    /// they turn out not to.
    fn may_share_name_with(&self, name: &str, other: &NodeSpec) -> bool {
        let spec = &self.cluster.spec;
        let own_version = other.kubernetes.version.as_ref();
        let version = own_version.unwrap_or(&spec.kubernetes.version);
        let are_generic = self.spec.is_generic() && other.is_generic();
        other.provider == self.spec.provider
            && other.os == self.spec.os
            && other.image.name.is_none()
            && version.triple() == self.version.triple()
            && (!are_generic || spec.base_of(name, other) == self.base_spec())
    }
}

/// On a platform that takes only labels, any other character becomes `-`, as it does in Packer.
fn spelt_for(style: &Style, text: String) -> String {
    if !style.takes_only_labels {
        return text;
    }
    let lower = text.to_lowercase();
    lower.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

fn is_label_value(text: &str) -> bool {
    let is_allowed = |c: char| c.is_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    text.chars().count() <= MAX_LABEL && text.chars().all(is_allowed)
}

fn is_label_key(text: &str) -> bool {
    is_label_value(text) && text.starts_with(char::is_lowercase)
}

fn is_label_name(text: &str) -> bool {
    is_label_key(text) && !text.ends_with('-')
}
