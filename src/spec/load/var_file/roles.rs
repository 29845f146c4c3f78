//! image-builder's custom Ansible roles, as entries of `run`.

use std::path::Path;

use anyhow::Result;
use nodebake_core::document::{Kind, Tree};
use nodebake_core::error::{bad_input, refuse};
use serde_json::{Map, Value, json};

use super::{Stated, VarFiles};

/// The keys whose roles run before the spec's own scripts.
const BEFORE: [&str; 1] = ["node_custom_roles_pre"];
/// The keys whose roles run after them. `custom_role_names` is the older name.
const AFTER: [&str; 2] = ["custom_role_names", "node_custom_roles_post"];
/// The keys of roles that run at a moment which a bake does not have.
const UNMAPPED: [&str; 3] = [
    "firstboot_custom_roles_pre",
    "firstboot_custom_roles_post",
    "node_custom_roles_post_sysprep",
];
/// The keys with the user's own variables for Ansible. A later one wins.
const VARIABLES: [&str; 2] = ["ansible_extra_vars", "ansible_user_vars"];
/// The key that passes image-builder's own settings, such as `kubernetes_semver`, to Ansible.
const COMMON_VARIABLES: &str = "ansible_common_vars";
/// The folder of image-builder's roles, from the folder in which it is run.
const ROLES_DIR: &str = "ansible/roles";

pub fn keys() -> impl Iterator<Item = &'static str> {
    BEFORE.into_iter().chain(AFTER).chain(UNMAPPED)
}

impl VarFiles {
    /// Adds the roles to each list of scripts in `spec`. A layer could not do that, as its list
    /// would replace the spec's, and a node's own list would replace it.
    pub fn add_roles(&self, spec: &mut Tree) -> Result<()> {
        self.refuse_unmapped_roles()?;
        let before = self.entries(&BEFORE)?;
        let after = self.entries(&AFTER)?;
        let Some(first) = before.first().or(after.first()) else {
            return Ok(());
        };
        if spec.at(&["defaults", "run"]).is_none() {
            spec.set("defaults.run", json!([]), &first.origin);
        }
        spec.walk(&mut Vec::new(), &mut |keys, value| {
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            if !matches!(
                keys[..],
                ["defaults", "run"] | ["groups" | "nodes", _, "run"]
            ) {
                return keys.len() < 3;
            }
            match &value.kind {
                Kind::List(own) => value.kind = Kind::List([&before[..], own, &after].concat()),
                Kind::Null => value.kind = Kind::List([&before[..], &after].concat()),
                Kind::Scalar { .. } | Kind::Map(_) => {}
            }
            false
        });
        Ok(())
    }

    /// Refuses the roles that would not run. A role may be what hardens the image, so a warning is
    /// not enough.
    fn refuse_unmapped_roles(&self) -> Result<()> {
        let passed_on = regex::Regex::new(r#"custom_role\w*["']?\s*[=:]["']?[^\s"']"#)?;
        for (key, tree) in &self.keys {
            let is_mapped = BEFORE.contains(&key.as_str()) || AFTER.contains(&key.as_str());
            let names_roles = keys().any(|known| known.eq_ignore_ascii_case(key));
            let has_role = if VARIABLES.contains(&key.as_str()) {
                passed_on.is_match(&self.text_or_template(key))
            } else {
                names_roles && !is_mapped && self.peek(key)?.is_some()
            };
            if has_role {
                refuse!(
                    "{}: {key}: nodebake runs only the roles in the keys node_custom_roles_pre and node_custom_roles_post; move the roles to one of those",
                    tree.origin
                );
            }
        }
        Ok(())
    }

    /// Returns an entry of `run` for each of these keys that names roles.
    fn entries(&self, keys: &[&str]) -> Result<Vec<Tree>> {
        let mut entries = Vec::new();
        for key in keys {
            if self.peek(key)?.is_none() {
                continue;
            }
            let Some(Stated { text, origin }) = self.get(key)? else {
                continue;
            };
            let names = text.split([' ', '"', '\'']).filter(|name| !name.is_empty());
            let mut ansible = json!({
                "roles": names.map(role).collect::<Result<Vec<_>>>()?,
                "vars": self.ansible_variables()?,
            });
            if Path::new(ROLES_DIR).is_dir() {
                ansible["rolesPath"] = json!([std::path::absolute(ROLES_DIR)?]);
            }
            entries.push(Tree::from_value(json!({"ansible": ansible}), &origin));
        }
        Ok(entries)
    }

    fn ansible_variables(&self) -> Result<Map<String, Value>> {
        // The common variables refer to keys of many files, of which the user may have given only some.
        let common = self.peek(COMMON_VARIABLES).ok().flatten();
        let common = common.and_then(|common| assignments(&common.text));
        // The keys that it refers to do not count as used, as nodebake itself may still ignore them.
        if common.is_some() {
            self.used.borrow_mut().insert(COMMON_VARIABLES.to_owned());
        }
        let mut variables = common.unwrap_or_default();
        for key in VARIABLES {
            if let Some(Stated { text, origin }) = self.get(key)? {
                variables.extend(assignments(&text).ok_or_else(|| {
                    bad_input!("{origin}: {key}: expected NAME=VALUE pairs with spaces between them, or a JSON object; put quotes around a value that holds a space")
                })?);
            }
        }
        Ok(variables)
    }
}

/// Packer reads a role's path relative to the working directory, and not to the spec.
fn role(name: &str) -> Result<Value> {
    let beside_playbook = Path::new("ansible").join(name);
    Ok(match name.contains('/') {
        false => json!(name),
        true if beside_playbook.is_dir() => json!(std::path::absolute(beside_playbook)?),
        true => json!(std::path::absolute(name)?),
    })
}

/// Parses the value of Ansible's `--extra-vars`.
fn assignments(text: &str) -> Option<Map<String, Value>> {
    if text.starts_with('{') {
        return serde_json::from_str(text).ok();
    }
    let assignment = |word: String| {
        let (name, value) = word.split_once('=')?;
        Some((name.to_owned(), value.into()))
    };
    shlex::split(text)?.into_iter().map(assignment).collect()
}
