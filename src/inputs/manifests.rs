//! The user's Kubernetes manifests.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::host::file_name;
use crate::error::bad_input;
use crate::oci::ImageName;

pub struct Addon {
    pub name: String,
    pub text: String,
    pub images: BTreeSet<String>,
}

impl Addon {
    /// A manifest that does not parse would keep first boot retrying for ever.
    pub(super) fn read(path: &Path, place: &str) -> Result<Self> {
        let text = crate::text::read(path).map_err(|error| bad_input!("{place}: {error}"))?;
        documents::<IgnoredAny>(&text).map_err(|error| {
            bad_input!("{place}: {} is not valid YAML: {error}", path.display())
        })?;
        Ok(Self {
            name: file_name(path),
            images: images_in(&text),
            text,
        })
    }
}

/// The full names of the images that a manifest's `image` keys give.
pub fn images_in(manifest: &str) -> BTreeSet<String> {
    let (mut pending, mut images) = (documents(manifest).unwrap_or_default(), BTreeSet::new());
    while let Some(value) = pending.pop() {
        let image = Value::get(&value, "image").and_then(Value::as_str);
        images.extend(image.and_then(|it| Some(it.parse::<ImageName>().ok()?.full())));
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(map) => pending.extend(map.into_values()),
            _ => {}
        }
    }
    images
}

fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    let options = serde_saphyr::options! { with_snippet: false };
    Ok(serde_saphyr::from_str_multiple_with_options(text, options)?)
}
