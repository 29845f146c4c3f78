//! `{fromEnv: NAME}` and `{fromFile: PATH}`, which keep a secret out of the spec.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::document::{Kind, REFERENCES, Tree, display_keys, starts_as};
use crate::error::{Faults, bad_input, refuse};
use crate::report::{Reporter, Warning};
use crate::secrets;
use crate::spec::{Withheld, within_node};
use crate::values::Mode;

/// What a command does about the secrets that a spec refers to.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    /// It writes nodes.
    Read,
    /// It looks at nodes, and does so without any secret, key or state.
    Spared,
    /// It needs only the spec, or the state and the CA.
    Named,
}

/// Where a secret may stand, and what its stand-in must look like there. Each of these leads to a private file.
const PLACES: [(&str, &str); 9] = [
    ("files.*.content", "{}"),
    ("users.*.passwordHash", "$6${}$"),
    ("proxy.http", "http://user:{}@proxy.invalid"),
    ("proxy.https", "http://user:{}@proxy.invalid"),
    ("containerd.config.*", "{}"),
    ("crio.config.*", "{}"),
    ("docker.config.*", "{}"),
    ("kubelet.config.*", "{}"),
    ("cluster.addons.*.values.*", "{}"),
];
/// These keep their references, as they are read when they are needed.
const KEYS: [&str; 2] = ["pki.ca.key", "cluster.etcd.external.key"];

struct References<'a> {
    dir: &'a Path,
    secrets: Secrets,
    withheld: Vec<Withheld>,
    report: &'a dyn Reporter,
}

/// Replaces each reference by its secret or by a stand-in, and returns the latter.
pub fn settle(
    tree: &mut Tree,
    dir: &Path,
    secrets: Secrets,
    report: &dyn Reporter,
) -> Result<Vec<Withheld>> {
    let (mut references, mut faults) = (
        References {
            dir,
            secrets,
            withheld: Vec::new(),
            report,
        },
        Faults::default(),
    );
    tree.walk(&mut Vec::new(), &mut |keys, value| {
        let settled = references.visit(keys, value);
        settled
            .inspect_err(|error| faults.add(error))
            .unwrap_or(false)
    });
    faults.check().map(|()| references.withheld)
}

impl References<'_> {
    /// Returns whether to go below `value`.
    fn visit(&mut self, keys: &[String], value: &mut Tree) -> Result<bool> {
        let (own, origin) = (within_node(keys), value.origin.clone());
        let place = || format!("{origin}: {}", display_keys(keys));
        let form = PLACES.iter().find(|it| starts_as(own, it.0)).map(|it| it.1);
        if KEYS.iter().any(|it| starts_as(keys, it)) {
            return Ok(false);
        }
        if let Some(text) = value.text().filter(|it| secrets::has_variable(own, it)) {
            let remedy = "write {fromEnv: NAME} for the whole value, or {literal: …} to keep the text as it is";
            match own.last().is_some_and(|it| it == "content")
                && text.trim().contains(char::is_whitespace)
            {
                // The program that reads the file may expand it.
                true => self.report.warn(Warning::new(
                    place(),
                    "a password in it is written as ${NAME}, which nodebake does not expand",
                    remedy,
                )),
                false => refuse!(
                    "{}: nodebake expands no ${{NAME}}, and would bake those very characters; {remedy}",
                    place()
                ),
            }
        }
        if self.secrets == Secrets::Spared
            && own.len() == 2
            && starts_as(own, "files.*")
            && self.withhold_source(value, &place)
        {
            return Ok(false);
        }
        let Some((kind, inner)) = sole_entry(value).filter(|it| REFERENCES.contains(&it.0)) else {
            return Ok(true);
        };
        if kind == "literal" {
            inner.text().into_iter().for_each(secrets::note);
            *value = inner.clone();
            return Ok(false);
        }
        let Some(name) = inner.text() else {
            return Ok(true);
        };
        let Some(form) = form else {
            let places = Vec::from_iter(
                PLACES
                    .iter()
                    .map(|it| it.0.trim_end_matches(".*"))
                    .chain(KEYS),
            );
            refuse!(
                "{}: `{kind}` is for secrets, which this setting would not keep; it works in {}",
                place(),
                places.join(", ")
            );
        };
        let read = (self.secrets == Secrets::Read).then(|| self.read(kind, name, own));
        let text = match read {
            Some(Ok(secret)) => secret,
            failed => {
                let stand_in = form.replace("{}", &secrets::stand_in(name));
                let cause = failed
                    .and_then(Result::err)
                    .map(|error| format!("{}: {error}", display_keys(keys)));
                self.withheld.push(Withheld {
                    stand_in: stand_in.clone(),
                    reference: json!({kind: name}),
                    cause,
                });
                stand_in
            }
        };
        *value = Tree::from_value(text.into(), &origin);
        Ok(false)
    }

    fn read(&self, kind: &str, name: &str, own: &[String]) -> Result<String> {
        let mut text = match kind {
            "fromEnv" => secrets::variable(name)?,
            _ => crate::text::read(&self.dir.join(name))?,
        };
        // Editors and `echo` end a file with a line feed, which is no part of a password.
        if !starts_as(own, "files") {
            text.truncate(text.trim_end_matches(['\r', '\n']).len());
        }
        if text.is_empty() || secrets::is_state(text.as_bytes()) {
            refuse!("{name} is empty, or a cluster's state; give the secret");
        }
        if starts_as(own, "proxy") && !text.contains('@') {
            return Err(bad_input!(
                "this URL has no password, and so would not be kept secret; write it in the spec"
            ));
        }
        secrets::note(&text);
        Ok(text)
    }

    /// A `source` that is not here may be a secret that only others hold, unless its mode says that it is none.
    fn withhold_source(&mut self, file: &mut Tree, place: &dyn Fn() -> String) -> bool {
        let mode = file
            .get("mode")
            .and_then(|it| it.text()?.parse::<Mode>().ok());
        let source = file
            .get("source")
            .and_then(Tree::text)
            .filter(|_| file.get("content").is_none() && mode.is_none_or(|it| it.0 & 0o004 == 0));
        let Some(source) = source
            .filter(|it| self.dir.join(it).try_exists().is_ok_and(|exists| !exists))
            .map(str::to_owned)
        else {
            return false;
        };
        if mode.is_none() {
            let cause = format!("{source} is not here, and is taken for a secret");
            self.report.warn(Warning::new(
                format!("{}.source", place()),
                cause,
                "correct the path, or give it the mode 0600",
            ));
        }
        let stand_in = secrets::stand_in(&source);
        file.remove(&["source".into()]);
        file.set("content", &*stand_in, &file.origin.clone());
        self.withheld.push(Withheld {
            stand_in,
            reference: json!({"fromFile": source}),
            cause: None,
        });
        true
    }
}

fn sole_entry(value: &Tree) -> Option<(&str, &Tree)> {
    match &value.kind {
        Kind::Map(map) if map.len() == 1 => map.iter().next().map(|(key, it)| (key.as_str(), it)),
        _ => None,
    }
}
