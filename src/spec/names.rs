//! The names that a spec gives to its images and its downloads. They are checked for the whole spec,
//! so that runs which each bake a part of it cannot collide either.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::values::only;

use super::artifacts::{BaseSpec, Checksum, Url};
use super::merged::Spec;
use super::node::NodeSpec;
use super::placeholders::Placeholders;

/// This is AWS's limit, and it leaves room for a format's suffix and those of the provenance.
const MAX_IMAGE_NAME: usize = 128;

impl Spec {
    /// The name of the node's image files, without a suffix.
    pub fn image_name(&self, name: &str, node: &NodeSpec) -> String {
        let stated = self.placeholders(name, node).image_name(node);
        stated.unwrap_or_else(|| name.to_owned())
    }

    pub(super) fn check_names(&self, faults: &mut Faults) {
        let mut images = BTreeMap::new();
        let mut queries = BTreeMap::new();
        for (name, node) in &self.nodes {
            let checks = [
                self.check_image_name(name, node, &mut images),
                self.check_base(name, node),
                self.check_files(name, node, &mut queries),
            ];
            for error in checks.into_iter().filter_map(Result::err) {
                faults.add(&error);
            }
        }
    }

    /// `taken` has the node of each earlier name, in lower case, as some filesystems ignore case.
    fn check_image_name<'a>(
        &self,
        name: &'a str,
        node: &NodeSpec,
        taken: &mut BTreeMap<String, &'a str>,
    ) -> Result<()> {
        let keys = |name| ["nodes", name, "image", "name"];
        let fault = |message| self.fault(&keys(name), message);
        let image = self.image_name(name, node);
        if let Some(pattern) = &node.image.name {
            self.placeholders(name, node).fill(pattern).map_err(fault)?;
            let starts_plainly = image.starts_with(|first: char| first.is_ascii_alphanumeric());
            if !starts_plainly || !only(&image, "-_.") || image.len() > MAX_IMAGE_NAME {
                return Err(fault(format!(
                    "this does not give a plain name; use at most {MAX_IMAGE_NAME} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
                )));
            }
        }
        match taken.entry(image.to_lowercase()) {
            Entry::Vacant(free) => drop(free.insert(name)),
            Entry::Occupied(other) => {
                let other = *other.get();
                let stating = if node.image.name.is_some() {
                    name
                } else {
                    other
                };
                let message = format!(
                    "the images of {other} and {name} are both named {image}; add a placeholder in which they differ, such as {{node}}"
                );
                return Err(self.fault(&keys(stating), message));
            }
        }
        Ok(())
    }

    fn check_base(&self, name: &str, node: &NodeSpec) -> Result<()> {
        let (keys, base) = match (&node.base, &self.base) {
            (Some(own), _) => (vec!["nodes", name, "base"], own),
            (None, Some(shared)) => (vec!["base"], shared),
            (None, None) => return Ok(()),
        };
        let BaseSpec { url, checksum, .. } = base;
        self.check_download(&keys, self.placeholders(name, node), url, checksum)
    }

    /// `queries` has the query of each earlier URL, by the rest of that URL.
    fn check_files(
        &self,
        name: &str,
        node: &NodeSpec,
        queries: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        let values = self.placeholders(name, node);
        for (index, file) in node.files.iter().enumerate() {
            let Some(url) = &file.url else {
                continue;
            };
            let index = index.to_string();
            let keys = ["nodes", name, "files", &index];
            let fault = |key, message| self.fault(&[&keys[..], &[key]].concat(), message);
            self.check_download(&keys, values, &file.url, &file.checksum)?;
            if let Some(member) = &file.member {
                let filled = values.fill(member);
                filled.map_err(|message| fault("member", message))?;
            }
            let Url(filled) = values.in_url(url);
            let (address, query) = filled.split_once('?').unwrap_or((&filled, ""));
            let first_query = queries.entry(address.into()).or_insert(query.into());
            if first_query.as_str() != query {
                let message = "another file's URL differs from this one only after the `?`, which the lock file leaves out as it may be a signature; use URLs whose paths differ";
                return Err(fault("url", message.into()));
            }
        }
        Ok(())
    }

    fn check_download(
        &self,
        keys: &[&str],
        values: Placeholders,
        url: &Option<Url>,
        checksum: &Option<Checksum>,
    ) -> Result<()> {
        let fault = |key, message| self.fault(&[keys, &[key]].concat(), message);
        if let Some(Url(url)) = url {
            values.fill(url).map_err(|message| fault("url", message))?;
            if url
                .split_once('?')
                .is_some_and(|(_, query)| query.contains('{'))
            {
                let message = "the lock file leaves out what follows the `?`, so it could not tell these downloads apart; put the placeholder in the URL's path";
                return Err(fault("url", message.into()));
            }
        }
        if let Some(Checksum::Listed(list)) = checksum {
            let filled = values.fill(list);
            filled.map_err(|message| fault("checksum", message))?;
        }
        Ok(())
    }
}

impl Placeholders<'_> {
    /// The node's `image.name`. No platform takes the `+` that a version may have.
    pub fn image_name(&self, node: &NodeSpec) -> Option<String> {
        let pattern = node.image.name.as_ref()?;
        Some(self.in_text(pattern).replace('+', "-"))
    }
}
