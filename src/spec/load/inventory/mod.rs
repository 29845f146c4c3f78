//! Reads the Ansible inventory of a kubespray cluster as a layer of the spec.
//!
//! `ini`, `yaml` and `vars_dirs` fill a `model`, `scope` evaluates one host's variables, and
//! `layer` turns them into settings with the tables of `cluster`, `node`, `site` and `hardening`.

mod cluster;
mod filters;
mod hardening;
mod ini;
mod layer;
mod literal;
mod model;
mod node;
mod pattern;
mod scope;
mod settings;
mod site;
mod vars_dirs;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::deep_stack::on_deep_stack;
use nodebake_core::document::{Origin, Tree};
use nodebake_core::error::refuse;
use nodebake_core::report::Reporter;

use model::{Inventory, VAULT_PREFIX};

/// `path` is an inventory file, or a folder of them.
pub fn read(path: &Path, report: &dyn Reporter) -> Result<Tree> {
    let mut inventory = Inventory::new(Origin::new(path.display().to_string(), None));
    let files = if path.is_dir() {
        vars_dirs::inventory_files(path)?
    } else {
        vec![path.to_owned()]
    };
    for file in files {
        add(&mut inventory, &nodebake_core::text::read(&file)?, &file)?;
    }
    on_deep_stack(|| layer::build(inventory, Some(&folder(path)), report))
}

/// The folder that holds `group_vars` and `host_vars`.
pub fn folder(path: &Path) -> PathBuf {
    match path.parent() {
        Some(parent) if !path.is_dir() => parent.to_owned(),
        _ => path.to_owned(),
    }
}

/// Like [`read`], with no file system. `name` picks the format.
#[cfg(any(test, fuzzing))]
pub fn parse(text: &str, name: &str, report: &dyn Reporter) -> Result<Tree> {
    let mut inventory = Inventory::new(Origin::new(name, None));
    add(&mut inventory, text, Path::new(name))?;
    on_deep_stack(|| layer::build(inventory, None, report))
}

fn add(inventory: &mut Inventory, text: &str, file: &Path) -> Result<()> {
    let name = file.display().to_string();
    if text.starts_with(VAULT_PREFIX) {
        refuse!(
            "{name}:1: this file is encrypted; give nodebake the output of `ansible-vault view`"
        );
    }
    if text.starts_with("#!") {
        refuse!(
            "{name}:1: nodebake does not run inventory scripts; {}",
            yaml::EXPORT
        );
    }
    if is_yaml(text, file) {
        yaml::parse(inventory, text, &name)
    } else {
        ini::parse(inventory, text, &name)
    }
}

fn is_yaml(text: &str, file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
    let first = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().trim())
        .find(|line| !line.is_empty() && !line.starts_with(';'))
        .unwrap_or_default();
    match extension.to_str() {
        Some("yml" | "yaml" | "json") => true,
        Some("ini") => false,
        _ => {
            let word = first.split_whitespace().next().unwrap_or_default();
            word.starts_with("---") || word.starts_with(['{', '%']) || word.ends_with(':')
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodebake_core::error::exit_status;
    use nodebake_core::report::Recorder;

    #[test]
    fn damaged_inventories_are_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces = [
            "[", "]", ":", "'", "\"", "\\", "{{", "}}", "{%", "\n", "=", "é", "9", "#", " ",
        ];
        for (name, sample) in [
            (
                "hosts.ini",
                include_str!("../../../../examples/inventory/hosts.ini"),
            ),
            (
                "hosts.yaml",
                "kube_node:\n  hosts:\n    w[1:2]: {ip: '10.0.0.{{ inventory_hostname[1:] }}'}\n",
            ),
        ] {
            parse(sample, name, &Recorder::default()).unwrap();
            for _ in 0..500 {
                let mut text = sample.to_owned();
                for _ in 0..3 {
                    let at = random.usize(..text.len());
                    if text.is_char_boundary(at) {
                        text.insert_str(at, random.choice(pieces).unwrap());
                    }
                }
                if let Err(error) = parse(&text, name, &Recorder::default()) {
                    assert_eq!(exit_status(&error), 2, "{error}");
                    assert!(error.to_string().starts_with(name), "{error}");
                }
            }
        }
    }
}
