//! Finds an inventory's files: its own, and those of `group_vars` and `host_vars`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::document;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::report::Reporter;
use nodebake_core::report::Warning;
use walkdir::{DirEntry, WalkDir};

use super::model::{Inventory, VAULT_PREFIX, Vars};
use super::yaml;

/// The extensions of variable files, in Ansible's order: of `NAME`, `NAME.yml` and so on, only the
/// first that exists is read.
const EXTENSIONS: [&str; 4] = ["", ".yml", ".yaml", ".json"];
const MAX_FILES: usize = 50_000;
const MAX_MIB: usize = 8;

/// The inventory files directly in a folder.
pub fn inventory_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_inventory = |entry: &DirEntry| {
        let is_ini = entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "ini");
        let is_ours = entry.file_name().to_string_lossy().starts_with("nodebake.");
        (has_known_extension(entry) || is_ini) && !is_ours
    };
    walk(WalkDir::new(folder).max_depth(1), is_inventory)
}

fn has_known_extension(entry: &DirEntry) -> bool {
    entry.path().extension().is_none_or(|extension| {
        let extension = format!(".{}", extension.to_string_lossy());
        entry.file_type().is_file() && EXTENSIONS.contains(&extension.as_str())
    })
}

/// Files in the order of their names, without hidden ones and editors' backups.
fn walk(walk: WalkDir, keep: impl Fn(&DirEntry) -> bool) -> Result<Vec<PathBuf>> {
    let visible = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && !name.ends_with('~')
    };
    let entries = walk.follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for (count, entry) in (entries
        .filter_entry(|entry| entry.depth() == 0 || (visible(entry) && keep(entry))))
    .enumerate()
    {
        let entry = entry.map_err(|error| bad_input!("cannot read the inventory: {error}"))?;
        if count > MAX_FILES {
            let path = entry.path().display();
            refuse!("{path}: the inventory has more files than the limit of {MAX_FILES}");
        }
        if entry.file_type().is_file() {
            files.push(entry.path().to_owned());
        }
    }
    Ok(files)
}

/// Adds the variables in the folder's `group_vars` and `host_vars` to the inventory.
pub fn attach(inventory: &mut Inventory, folder: &Path, report: &dyn Reporter) -> Result<()> {
    let mut reader = Reader { report, bytes: 0 };
    let groups = folder.join("group_vars");
    let hosts = folder.join("host_vars");
    if groups.is_dir() {
        for (name, group) in &mut inventory.groups {
            group.file_vars = reader.variables(&groups, name)?;
        }
    }
    if hosts.is_dir() {
        for (name, host) in &mut inventory.hosts {
            host.layers.push(reader.variables(&hosts, name)?);
        }
    }
    Ok(())
}

struct Reader<'a> {
    report: &'a dyn Reporter,
    bytes: usize,
}

impl Reader<'_> {
    fn variables(&mut self, folder: &Path, name: &str) -> Result<Arc<Vars>> {
        let mut vars = Vars::new();
        // A name must not lead out of the folder.
        if name.is_empty() || name.starts_with('.') || name.contains('/') {
            return Ok(vars.into());
        }
        let candidates = EXTENSIONS.map(|extension| folder.join(format!("{name}{extension}")));
        let mut found = candidates.iter().filter(|path| path.exists());
        let Some(path) = found.next() else {
            return Ok(vars.into());
        };
        for shadowed in found {
            let shadowed = shadowed.display();
            let path = path.display();
            self.report.warn(Warning::new(
                shadowed,
                format!("not read, because Ansible reads only {path}"),
                "move its variables there",
            ));
        }
        for file in walk(WalkDir::new(path), has_known_extension)? {
            vars.extend(self.file(&file)?);
        }
        Ok(vars.into())
    }

    fn file(&mut self, path: &Path) -> Result<Vars> {
        let text = nodebake_core::text::read(path)?;
        let name = path.display().to_string();
        self.bytes += text.len();
        if self.bytes > MAX_MIB << 20 {
            refuse!("{name}: group_vars and host_vars together exceed the limit of {MAX_MIB} MiB");
        }
        if text.starts_with(VAULT_PREFIX) {
            self.report.warn(Warning::new(
                &name,
                "not read, because it is encrypted",
                "if it holds cluster settings, move them to a plain file",
            ));
            return Ok(Vars::new());
        }
        yaml::variables(document::parse(&text, &name)?)
    }
}
