//! Holds the source to the layout of docs/architecture.md, and its files to one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// The folders of `src/`. Each imports only from those before it. The compiler keeps the crates apart.
const FOLDERS: [&str; 8] = [
    "release", "spec", "node", "fetch", "check", "job", "packer", "cli",
];

const SOURCES: [&str; 4] = [
    "src",
    "crates/core/src",
    "crates/disk/src",
    "crates/packer-protocol/src",
];

/// These stand outside the program: its entry points, and what only tests and fuzzers build.
const OUTSIDE: [&str; 5] = ["lib", "bin", "tests", "manual", "fuzzing"];

/// A module's path from the crate's root, such as `["disk", "base"]`.
type Module = Vec<String>;

/// Each file's module, with the full path of everything that it names.
struct Imports(BTreeMap<Module, Vec<Module>>);

impl Imports {
    fn of_source(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
        let files = files.filter(|file| file.path().extension() == Some("rs".as_ref()));
        Self::of(files.map(|file| {
            let name = file.path().strip_prefix(&root).unwrap();
            let text = fs::read_to_string(file.path()).unwrap();
            (name.to_str().unwrap().to_owned(), text)
        }))
    }

    fn of(files: impl Iterator<Item = (String, String)>) -> Self {
        let uses = Regex::new(r"(?m)^\s*(?:pub(?:\(.*?\))? )?use ([^;]+);").unwrap();
        let inline = Regex::new(r"\b(?<start>\w+)(?:::\w+)+").unwrap();
        let declarations = Regex::new(r"(?m)^(?:pub\S* )?mod (\w+);").unwrap();
        let comments = Regex::new(r"(?m)^\s*//.*").unwrap();
        let mut imports = BTreeMap::new();
        for (name, text) in files {
            let name = name.trim_end_matches(".rs").trim_end_matches("/mod");
            let module: Module = name.split('/').map(String::from).collect();
            if module.iter().any(|name| OUTSIDE.contains(&name.as_str())) {
                continue;
            }
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = comments.replace_all(code, "");
            let used = uses.captures_iter(&code);
            let mut paths: Vec<_> = used.flat_map(|found| expand(&found[1])).collect();
            let rest = uses.replace_all(&code, "");
            let children = declarations
                .captures_iter(&code)
                .map(|found| found[1].to_owned());
            let starts: Vec<_> = children.chain(["crate".into(), "super".into()]).collect();
            for found in inline.captures_iter(&rest) {
                if starts.contains(&found["start"].to_owned()) {
                    paths.push(found[0].to_owned());
                }
            }
            let paths = paths.iter().map(|path| absolute(&module, path)).collect();
            imports.insert(module, paths);
        }
        Self(imports)
    }

    /// The file that defines `path`. A re-export is followed, so that it cannot hide a circle.
    fn file_of(&self, path: &[String]) -> Option<Module> {
        let depth = (1..=path.len()).rfind(|depth| self.0.contains_key(&path[..*depth]))?;
        let module = &path[..depth];
        let item = path.get(depth);
        let passed_on = self.0[module]
            .iter()
            .filter(|import| import.last() == item && *import != path);
        let found = passed_on
            .filter_map(|import| self.file_of(import))
            .find(|file| file != module);
        Some(found.unwrap_or_else(|| module.to_vec()))
    }

    fn edges(&self) -> BTreeSet<(Module, Module)> {
        let mut edges = BTreeSet::new();
        for (from, paths) in &self.0 {
            let targets = paths.iter().filter_map(|path| self.file_of(path));

            edges.extend(targets.filter(|to| to != from).map(|to| (from.clone(), to)));
        }
        edges
    }

    /// The imports that lie on a circle, or between two.
    fn circles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let (starts, ends): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            let before = edges.len();
            edges.retain(|(from, to)| ends.contains(from) && starts.contains(to));
            if edges.len() == before {
                return edges.iter().map(shown).collect();
            }
        }
    }
}

/// The paths of a `use` tree: `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<String> {
    let mut prefixes = vec![String::new()];
    let mut path = String::new();
    let mut paths = Vec::new();
    for c in tree.chars().chain([',']) {
        if c == '{' {
            prefixes.push(format!("{}{}", prefixes.last().unwrap(), path.trim()));
        } else if c == ',' || c == '}' {
            let name = path.split_whitespace().next();
            paths.extend(name.map(|name| format!("{}{name}", prefixes.last().unwrap())));
            prefixes.truncate(prefixes.len() - usize::from(c == '}'));
        } else {
            path.push(c);
            continue;
        }
        path.clear();
    }
    paths
}

fn absolute(module: &Module, path: &str) -> Module {
    let mut full = module.clone();
    for name in path.split("::") {
        match name {
            "crate" => full.clear(),
            "super" => drop(full.pop()),
            "self" | "*" => {}
            name => full.push(name.to_owned()),
        }
    }
    full
}

fn shown((from, to): &(Module, Module)) -> String {
    format!("{} -> {}", from.join("/"), to.join("/"))
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    let rank = |module: &Module| FOLDERS.iter().position(|folder| *folder == module[0]);
    let imports = Imports::of_source("src");
    let mut against_order = Vec::new();
    for (from, paths) in &imports.0 {
        for to in paths
            .iter()
            .filter(|to| !to.is_empty() && rank(to) > rank(from))
        {
            against_order.push(shown(&(from.clone(), to.clone())));
        }
    }
    assert!(against_order.is_empty(), "{against_order:#?}");
    let folders: BTreeSet<_> = imports.0.keys().map(|module| &*module[0]).collect();
    assert_eq!(
        folders,
        FOLDERS.into(),
        "each folder needs its place in the order"
    );
}

#[test]
fn no_files_import_one_another_in_a_circle() {
    for source in SOURCES {
        let circles = Imports::of_source(source).circles();
        assert!(circles.is_empty(), "{source}: {circles:#?}");
    }
}

fn circles_among(files: &[(&str, &str)]) -> Vec<String> {
    let files = files
        .iter()
        .map(|(name, text)| (name.to_string(), text.to_string()));
    Imports::of(files).circles()
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let files = [
        ("a/mod.rs", "pub use b::B;\nuse c::C;"),
        ("a/b.rs", "use super::{c::{self, C}};"),
        ("a/c.rs", "fn f(_: crate::a::B) {}"),
        ("a/d.rs", "use super::{B, Own};"),
    ];
    assert_eq!(circles_among(&files), ["a/b -> a/c", "a/c -> a/b"]);
}

#[test]
fn a_circle_is_found_between_a_module_and_its_child() {
    let files = [
        ("a/mod.rs", "mod b;\nfn f() { b::g() }"),
        ("a/b.rs", "use super::Own;"),
    ];
    assert_eq!(circles_among(&files), ["a -> a/b", "a/b -> a"]);
}
