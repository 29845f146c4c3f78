//! Finds the spec's secrets: those behind `{fromEnv: NAME}` and `{fromFile: PATH}`, and those written out.

use std::path::Path;

use anyhow::Result;
use nodebake_core::document::{Kind, REFERENCES, Tree, display_keys, starts_as};
use nodebake_core::error::{Faults, nearest_names, refuse};
use nodebake_core::report::{Reporter, Warning};
use nodebake_core::secrets::{self, Secret, SecretSource, Withheld};
use nodebake_core::values::Mode;

use crate::spec::within_node;

/// What a command does about the secrets that a spec refers to.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    /// The command writes nodes, and so reads the secrets.
    Read,
    /// The command only inspects nodes, and needs no secret, key or state.
    NotNeeded,
    /// The command needs only the spec, or the state and the CA.
    Named,
}

/// The settings that accept a secret, each with the form that its placeholder must have. Each of
/// these settings is written to a private file.
const SECRET_SETTINGS: [(&str, &str); 10] = [
    ("files.*.content", "{}"),
    ("users.*.passwordHash", "$6${}$"),
    ("proxy.http", "http://user:{}@proxy.invalid"),
    ("proxy.https", "http://user:{}@proxy.invalid"),
    ("containerd.config.*", "{}"),
    ("crio.config.*", "{}"),
    ("docker.config.*", "{}"),
    ("kubelet.config.*", "{}"),
    ("cluster.addons.*.values.*", "{}"),
    ("cluster.networkChart.values.*", "{}"),
];
/// These private keys keep their references, as they are read only when they are needed.
const KEYS: [&str; 2] = ["pki.ca.key", "cluster.etcd.external.key"];

struct Finder<'a> {
    dir: &'a Path,
    secrets: Secrets,
    report: &'a dyn Reporter,
}

/// Replaces each reference by its secret or a placeholder, and marks every secret in the tree.
pub fn resolve(tree: &mut Tree, dir: &Path, secrets: Secrets, report: &dyn Reporter) -> Result<()> {
    let finder = Finder {
        dir,
        secrets,
        report,
    };
    let mut faults = Faults::default();
    tree.walk(&mut Vec::new(), &mut |keys, value| {
        let goes_below = finder.visit(keys, value);
        goes_below
            .inspect_err(|error| faults.add(error))
            .unwrap_or(false)
    });
    for (_, secret) in tree.secrets() {
        report.masks().add(secret);
    }
    faults.check()
}

impl Finder<'_> {
    /// Returns whether to go below `value`.
    fn visit(&self, keys: &[String], value: &mut Tree) -> Result<bool> {
        if KEYS.iter().any(|pattern| starts_as(keys, pattern)) || value.secret().is_some() {
            return Ok(false);
        }
        let own_keys = within_node(keys);
        let origin = value.origin.clone();
        let place = || format!("{origin}: {}", display_keys(keys));
        if let Some(text) = value.text() {
            self.check_variables(own_keys, text, &place)?;
            if secrets::is_secret_setting(own_keys, text) {
                value.mark_secret(Secret::known(text));
            }
            return Ok(false);
        }
        if own_keys.len() == 2 && starts_as(own_keys, "files.*") {
            self.visit_file(value, &place);
            return Ok(true);
        }
        let reference = sole_entry(value).filter(|(key, _)| REFERENCES.contains(key));
        let source = match reference.map(|(key, inner)| (key, inner, inner.text())) {
            Some(("literal", inner, text)) => {
                let secret = text.map(Secret::known);
                *value = inner.clone();
                if let Some(secret) = secret {
                    value.mark_secret(secret);
                }
                return Ok(false);
            }
            Some(("fromEnv", _, Some(name))) => SecretSource::Variable(name.into()),
            Some((_, _, Some(path))) => SecretSource::File(path.into()),
            _ => return check_near_miss(own_keys, value, &place).map(|()| true),
        };
        let Some(form) = form_at(own_keys) else {
            let places = SECRET_SETTINGS
                .iter()
                .map(|(keys, _)| keys.trim_end_matches(".*"));
            let key = reference.map_or("", |(key, _)| key);
            refuse!(
                "{}: `{key}` is for secrets, and this setting would not be kept secret; it works in {}",
                place(),
                places.chain(KEYS).collect::<Vec<_>>().join(", ")
            );
        };
        *value = self.value_of(source, form, keys, value);
        Ok(false)
    }

    fn check_variables(
        &self,
        keys: &[String],
        text: &str,
        place: &dyn Fn() -> String,
    ) -> Result<()> {
        const REMEDY: &str =
            "write {fromEnv: NAME} for the whole value, or {literal: …} to keep the text as it is";
        if !secrets::has_variable(keys, text) {
            return Ok(());
        }
        // The program that reads a file may expand the variable itself.
        let is_in_file = keys.last().is_some_and(|key| key == "content")
            && text.trim().contains(char::is_whitespace);
        if !is_in_file {
            refuse!(
                "{}: nodebake does not expand ${{NAME}}, and would bake that text literally; {REMEDY}",
                place()
            );
        }
        let cause = "a password in it is written as ${NAME}, which nodebake does not expand";
        self.report.warn(Warning::new(place(), cause, REMEDY));
        Ok(())
    }

    /// What takes the place of `reference`: the secret, or else a placeholder of the given `form`.
    fn value_of(
        &self,
        source: SecretSource,
        form: &str,
        keys: &[String],
        reference: &Tree,
    ) -> Tree {
        let read = (self.secrets == Secrets::Read).then(|| self.read(&source, within_node(keys)));
        let failure = match read {
            Some(Ok(bytes)) => {
                let text = String::from_utf8_lossy(&bytes);
                let mut value = Tree::from_value(text.into(), &reference.origin);
                value.mark_secret(Secret::referenced(bytes));
                return value;
            }
            Some(Err(error)) => Some(format!("{}: {error}", display_keys(keys))),
            None => None,
        };
        withheld(Withheld { source, failure }, form, reference)
    }

    fn read(&self, source: &SecretSource, keys: &[String]) -> Result<Vec<u8>> {
        let is_whole_file = starts_as(keys, "files");
        let mut bytes = match source {
            SecretSource::Variable(name) => secrets::variable(name)?.into_bytes(),
            SecretSource::File(path) if is_whole_file => {
                nodebake_core::text::bytes(&self.dir.join(path))?
            }
            SecretSource::File(path) => {
                nodebake_core::text::read(&self.dir.join(path))?.into_bytes()
            }
        };
        // Editors and `echo` end a file with a line feed, which is no part of a password.
        while !is_whole_file && matches!(bytes.last(), Some(b'\r' | b'\n')) {
            bytes.pop();
        }
        if bytes.is_empty() || secrets::is_state(&bytes) {
            refuse!("{source} is empty, or is a cluster's state; give the secret");
        }
        if starts_as(keys, "proxy") && !bytes.contains(&b'@') {
            refuse!(
                "this URL has no password, and so would not be kept secret; write it in the spec"
            );
        }
        Ok(bytes)
    }

    /// Visits an item of `files`. Its content is secret if its mode keeps others from reading it.
    fn visit_file(&self, file: &mut Tree, place: &dyn Fn() -> String) {
        let mode = file.get("mode").and_then(Tree::text);
        let mode = mode.and_then(|text| text.parse::<Mode>().ok());
        let is_private = mode.map(|mode| mode.0 & 0o004 == 0);
        let Some(mut content) = file.get("content").cloned() else {
            if self.secrets == Secrets::NotNeeded && is_private != Some(false) {
                self.withhold_absent_source(file, is_private.is_none(), place);
            }
            return;
        };
        let keys = ["files".to_owned()];
        let text = content
            .text()
            .filter(|text| !secrets::has_variable(&keys, text));
        if let (Some(true), Some(text)) = (is_private, text) {
            content.mark_secret(Secret::known(text));
            file.merge_at("content", content);
        }
    }

    /// Replaces a missing `source` with a placeholder, as the file may be a secret that only others
    /// hold.
    fn withhold_absent_source(&self, file: &mut Tree, is_guess: bool, place: &dyn Fn() -> String) {
        let is_absent = |path: &&str| matches!(self.dir.join(path).try_exists(), Ok(false));
        let Some(path) = file.get("source").and_then(Tree::text).filter(is_absent) else {
            return;
        };
        if is_guess {
            self.report.warn(Warning::new(
                format!("{}.source", place()),
                format!("{path} does not exist, and is assumed to be a secret"),
                "correct the path, or give it the mode 0600",
            ));
        }
        let absent = Withheld {
            source: SecretSource::File(path.into()),
            failure: None,
        };
        let content = withheld(absent, "{}", file);
        file.remove(&["source".into()]);
        file.merge_at("content", content);
    }
}

fn form_at(keys: &[String]) -> Option<&'static str> {
    let place = SECRET_SETTINGS
        .iter()
        .find(|(pattern, _)| starts_as(keys, pattern));
    place.map(|(_, form)| *form)
}

/// A placeholder of the given `form`, which counts as written where `original` was.
fn withheld(withheld: Withheld, form: &str, original: &Tree) -> Tree {
    let text = form.replace("{}", &withheld.source.placeholder());
    let mut value = Tree::from_value(text.into(), &original.origin);
    value.mark_secret(Secret::Withheld(withheld));
    value
}

/// Refuses a misspelt `fromEnv` or `fromFile`. A free-form setting takes any map, so the map would
/// be baked in the secret's place.
fn check_near_miss(keys: &[String], value: &Tree, place: &dyn Fn() -> String) -> Result<()> {
    const FROM: [&str; 2] = ["fromEnv", "fromFile"];
    let (Kind::Map(map), Some(_)) = (&value.kind, form_at(keys)) else {
        return Ok(());
    };
    // A chart has values of its own with such names, beside others.
    if starts_as(keys, "cluster") && map.len() > 2 {
        return Ok(());
    }
    for (key, _) in map.iter().filter(|(_, inner)| inner.text().is_some()) {
        let letters = key.to_lowercase().replace(['-', '_'], "");
        let is_near = |name: &&str| strsim::damerau_levenshtein(&letters, &name.to_lowercase()) < 2;
        if let Some(name) = nearest_names(key, FROM).into_iter().find(is_near) {
            let remedy = if key == name {
                "remove the other keys beside it.".to_owned()
            } else {
                format!("did you mean `{name}`?")
            };
            refuse!(
                "{}: `{key}` would be baked as it is, and not as a secret; {remedy} To keep this map, put it inside {{literal: …}}",
                place()
            );
        }
    }
    Ok(())
}

fn sole_entry(value: &Tree) -> Option<(&str, &Tree)> {
    let Kind::Map(map) = &value.kind else {
        return None;
    };
    let (key, inner) = map.first_key_value().filter(|_| map.len() == 1)?;
    Some((key, inner))
}
