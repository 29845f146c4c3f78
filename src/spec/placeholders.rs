//! The words in braces, such as `{arch}`, that stand for one of a node's settings.

use std::path::PathBuf;

use nodebake_core::platform::Arch;

use super::artifacts::{BaseSpec, Checksum, Url};
use super::node::NodeSpec;
use super::settings::Settings;
use crate::release::Version;

const KNOWN: &str =
    "{node}, {version}, {series}, {arch}, {machine}, {provider}, {group1}, {group2} and so on";

/// The values for one node. They come from the spec alone, so that they are known before any base is
/// downloaded.
#[derive(Clone, Copy)]
pub struct Placeholders<'a> {
    name: &'a str,
    node: &'a NodeSpec,
    version: &'a Version,
    arch: Arch,
}

impl Settings {
    pub fn placeholders<'a>(&'a self, name: &'a str, node: &'a NodeSpec) -> Placeholders<'a> {
        let own_version = node.kubernetes.version.as_ref();
        Placeholders {
            name,
            node,
            version: own_version.unwrap_or(&self.kubernetes.version),
            arch: node.arch.unwrap_or(Arch::Amd64),
        }
    }

    /// The node's base, with its placeholders filled in. Loading has refused a URL with an unknown
    /// placeholder, and a path with one is taken as it is written.
    pub fn base_of(&self, name: &str, node: &NodeSpec) -> Option<BaseSpec> {
        let base = node.base.as_ref().or(self.base.as_ref())?;
        let values = self.placeholders(name, node);
        let path = |path: &PathBuf| {
            let filled = path.to_str().and_then(|text| values.fill(text).ok());
            filled.map_or_else(|| path.clone(), PathBuf::from)
        };
        Some(BaseSpec {
            url: base.url.as_ref().map(|url| values.in_url(url)),
            path: base.path.as_ref().map(path),
            checksum: base.checksum.as_ref().map(|sum| values.in_checksum(sum)),
        })
    }
}

impl Placeholders<'_> {
    /// The values for a node whose base has told its architecture.
    pub fn on(self, arch: Arch) -> Self {
        Self { arch, ..self }
    }

    /// Returns the text with each placeholder replaced, or else the cause and the remedy.
    pub fn fill(&self, text: &str) -> Result<String, String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            let Some((word, after)) = after.split_once('}') else {
                return Err(format!(
                    "a `{{` is not closed; the placeholders are {KNOWN}"
                ));
            };
            filled.push_str(before);
            filled.push_str(&self.value(word)?);
            rest = after;
        }
        Ok(filled + rest)
    }

    /// Like [`Self::fill`], for a setting that was checked when the spec was loaded.
    pub fn in_text(&self, text: &str) -> String {
        self.fill(text).unwrap_or_else(|_| text.to_owned())
    }

    pub fn in_url(&self, url: &Url) -> Url {
        Url(self.in_text(&url.0))
    }

    pub fn in_checksum(&self, checksum: &Checksum) -> Checksum {
        match checksum {
            Checksum::Listed(url) => Checksum::Listed(self.in_text(url)),
            Checksum::Stated(_) => checksum.clone(),
        }
    }

    fn value(&self, word: &str) -> Result<String, String> {
        let Self { name, node, .. } = self;
        Ok(match word {
            "node" => (*name).to_owned(),
            "version" => self.version.to_string(),
            "series" => format!("v{}.{}", self.version.major, self.version.minor),
            "arch" => self.arch.to_string(),
            "machine" => match self.arch {
                Arch::Amd64 => "x86_64".into(),
                Arch::Arm64 => "aarch64".into(),
            },
            "provider" => match node.provider {
                Some(provider) => provider.to_string(),
                None => return Err(self.lacks("provider", word)),
            },
            _ => self.group(word)?,
        })
    }

    fn group(&self, word: &str) -> Result<String, String> {
        let number = word.strip_prefix("group");
        let index = number.and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let Some(index) = index else {
            return Err(format!(
                "there is no placeholder {{{word:.40}}}; use {KNOWN}"
            ));
        };
        let group = self.node.groups.get(index).cloned();
        group.ok_or_else(|| self.lacks("such group", word))
    }

    fn lacks(&self, what: &str, word: &str) -> String {
        let name = self.name;
        format!("the node {name} has no {what}; give it one, or remove {{{word}}}")
    }
}
