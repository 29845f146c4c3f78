//! Reads an `ansible` entry of `run`, and lists the files that Ansible will read for it.
//!
//! A playbook's folder may also hold the spec, the state and the images, so only parts of it count.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::plan::{Content, Playbook, Plays, Program, ScriptContent, ScriptFile};
use nodebake_core::values::Line;

use super::script_files::{self, ReadSource};
use super::sources::{self, Source};
use crate::node::Node;
use crate::spec::Ansible;

/// What Ansible finds by itself beside a playbook.
const BESIDE_PLAYBOOK: [&str; 16] = [
    "action_plugins",
    "ansible.cfg",
    "collections",
    "files",
    "filter_plugins",
    "group_vars",
    "handlers",
    "host_vars",
    "library",
    "lookup_plugins",
    "module_utils",
    "roles",
    "tasks",
    "templates",
    "test_plugins",
    "vars",
];
/// What counts of the spec's folder when the spec lists roles.
const BESIDE_SPEC: [&str; 2] = ["ansible.cfg", "roles"];
/// These folders differ between two checkouts of the same roles.
const IGNORED: [&str; 3] = [".git", ".ansible", "__pycache__"];
/// `ansible-galaxy` writes the time of the installation into this file.
const GALAXY_INFO: &str = ".galaxy_install_info";

/// Returns the entry's name in messages, and its program. `index` is its position in `run`.
pub fn read(
    node: &Node,
    index: &str,
    ansible: &Ansible,
    read_source: ReadSource,
) -> Result<(String, Program)> {
    let spec = &node.cluster.spec;
    let place = |key: &str| node.place(&["run", index, "ansible", key]);
    let absolute = |path: &Path| std::path::absolute(spec.host_path(path));
    let mut listing = Listing::new(read_source);
    let mut roles_path = Vec::new();
    for (position, folder) in ansible.roles_path.iter().enumerate() {
        let folder = absolute(folder)?;
        let name = format!("rolesPath[{position}]");
        listing.add(&name, &folder, &place("rolesPath"))?;
        roles_path.push(folder);
    }
    let (name, dir, plays) = match (&ansible.playbook, &ansible.roles[..]) {
        (Some(written), []) => {
            let path = absolute(written)?;
            let dir = listing.add_playbook(&path, &place("playbook"))?;
            (written.display().to_string(), dir, Plays::File(path))
        }
        (None, roles @ [_, ..]) => {
            let dir = absolute(Path::new("."))?;
            let plays = listing.add_roles(&dir, roles, &place("roles"))?;
            roles_path.extend(Some(dir.join("roles")).filter(|own| own.is_dir()));
            let names = roles.iter().map(|role| last_name(role));
            let names = names.collect::<Vec<_>>().join(", ");
            (format!("Ansible roles ({names})"), dir, plays)
        }
        _ => {
            let message = "give exactly one of `playbook` and `roles`";
            return Err(node.fault(&["run", index, "ansible"], message));
        }
    };
    let variables = serde_json::to_string_pretty(&ansible.vars.0)?;
    sources::check_rights(node, &"a variable", &variables, || place("vars"))?;
    let words = |lines: &[Line]| lines.iter().map(ToString::to_string).collect();
    let playbook = Playbook {
        plays,
        dir,
        roles_path,
        host: node.name.to_owned(),
        groups: words(&ansible.groups),
        tags: words(&ansible.tags),
        skip_tags: words(&ansible.skip_tags),
        variables: ScriptContent {
            is_secret: script_files::holds_secret(&variables),
            content: Content::Bytes(variables.into()),
        },
        names_python: ansible.vars.0.contains_key("ansible_python_interpreter"),
        files: listing.files,
    };
    Ok((name, Program::Ansible(Box::new(playbook))))
}

fn last_name(role: &str) -> &str {
    let mut names = role.rsplit('/');
    names.find(|name| !name.is_empty()).unwrap_or(role)
}

struct Listing<'a> {
    read_source: ReadSource<'a>,
    files: Vec<ScriptFile>,
    /// The real paths of the files and folders that are listed.
    roots: BTreeSet<PathBuf>,
}

impl<'a> Listing<'a> {
    fn new(read_source: ReadSource<'a>) -> Self {
        Self {
            read_source,
            files: Vec::new(),
            roots: BTreeSet::new(),
        }
    }

    /// Lists a playbook with what lies beside it, and returns its folder.
    fn add_playbook(&mut self, path: &Path, place: &str) -> Result<PathBuf> {
        if path.is_dir() {
            refuse!(
                "{place}: {} is a folder; name a playbook, or list a role under `roles`",
                path.display()
            );
        }
        let dir = path.parent().unwrap_or(path);
        self.add(&script_files::own_name(path), path, place)?;
        self.add_present(dir, &BESIDE_PLAYBOOK, place)?;
        self.add_named_in(path, "", &mut BTreeSet::new(), place)?;
        Ok(dir.to_owned())
    }

    /// Lists the roles that are given by their paths. Ansible itself finds the others.
    fn add_roles(&mut self, dir: &Path, roles: &[Line], place: &str) -> Result<Plays> {
        self.add_present(dir, &BESIDE_SPEC, place)?;
        let mut found = Vec::new();
        for (position, role) in roles.iter().enumerate() {
            let path = dir.join(&**role);
            if role.contains('/') || path.join("tasks").is_dir() {
                self.add(&format!("roles[{position}]"), &path, place)?;
                found.push(path.display().to_string());
            } else {
                found.push(role.to_string());
            }
        }
        Ok(Plays::Roles(found))
    }

    fn add_present(&mut self, dir: &Path, names: &[&str], place: &str) -> Result<()> {
        let mut present = names.iter().filter(|name| dir.join(name).exists());
        present.try_for_each(|name| self.add(name, &dir.join(name), place))
    }

    /// Lists each file or role that a word of the YAML file `path` names by a relative path, as
    /// `import_playbook`, `vars_files` and `src` do. `prefix` is the name of that file's folder.
    fn add_named_in(
        &mut self,
        path: &Path,
        prefix: &str,
        searched: &mut BTreeSet<PathBuf>,
        place: &str,
    ) -> Result<()> {
        if !searched.insert(path.canonicalize()?) {
            return Ok(());
        }
        let dir = path.parent().unwrap_or(path);
        let text = nodebake_core::text::read(path).unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.split('#').next());
        let is_separator = |c: char| c.is_whitespace() || "\"'=,[]{}".contains(c);
        let words = lines.flat_map(|line| line.split(is_separator));
        for word in words.filter(|word| !word.starts_with('/')) {
            let named = dir.join(word);
            let name = format!("{prefix}{word}");
            let is_role = named.join("tasks").is_dir() && word.contains(char::is_alphanumeric);
            if named.is_file() || is_role {
                self.add(&name, &named, place)?;
            }
            if named.is_file() && (word.ends_with(".yml") || word.ends_with(".yaml")) {
                let folder = name.trim_end_matches(|c| c != '/');
                self.add_named_in(&named, folder, searched, place)?;
            }
        }
        Ok(())
    }

    /// Lists a file or a folder, and whatever its links lead to, as Ansible follows them.
    fn add(&mut self, name: &str, path: &Path, place: &str) -> Result<()> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if real.ancestors().any(|above| self.roots.contains(above)) {
            return Ok(());
        }
        let entries = (self.read_source)(path.to_owned(), place)?;
        self.roots.insert(real);
        let files = script_files::listed(name, &entries).into_iter();
        for (file, (below, source)) in files.zip(entries.iter()) {
            let mut names = below.split('/');
            if names.any(|name| IGNORED.contains(&name) || name == GALAXY_INFO) {
                continue;
            }
            let target = path.join(below);
            if matches!(source, Source::Link(_)) && target.exists() {
                self.add(&format!("{}@", file.name), &target, place)?;
            }
            self.files.push(file);
        }
        Ok(())
    }
}
