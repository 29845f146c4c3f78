//! The settings by which a script is recorded and compared.
//!
//! The variables that describe the node are left out. Otherwise no node with a script could be
//! updated to another Kubernetes version.

use std::path::Path;

use super::item::{Body, File, Shape};
use crate::plan::{
    Content, FileKind, Lines, Playbook, Plays, Program, Script, ScriptContent, ScriptFile,
    ScriptFileKind,
};

/// Returns the name and the shape of each setting. `number` counts the node's scripts from 1.
pub(super) fn settings(number: usize, script: &Script) -> Vec<(String, Shape<'_>)> {
    let own_name = format!("script {number}");
    let mut settings = Vec::new();
    match &script.program {
        Program::Text(text) => settings.push((own_name.clone(), file(text))),
        Program::Ansible(playbook) => {
            settings.push((own_name.clone(), lines(playbook_lines(playbook))));
            settings.push((format!("the vars of {own_name}"), file(&playbook.variables)));
            settings.extend(files(&playbook.files, &format!("read by {own_name}")));
        }
    }
    settings.extend(files(&script.with, &format!("given to {own_name}")));
    if script.has_network {
        let allowed = lines(vec!["allowed".to_owned()]);
        settings.push((format!("the network of {own_name}"), allowed));
    }
    settings
}

/// Returns a setting for each file and link, and one that lists the executable files.
fn files<'a>(files: &'a [ScriptFile], purpose: &str) -> Vec<(String, Shape<'a>)> {
    let mut settings = Vec::new();
    let mut executables = Vec::new();
    for ScriptFile { name, kind } in files {
        let shape = match kind {
            ScriptFileKind::Directory => continue,
            ScriptFileKind::Link(target) => lines(vec![format!("-> {target}")]),
            ScriptFileKind::File {
                content,
                is_executable,
            } => {
                executables.extend(is_executable.then(|| name.clone()));
                file(content)
            }
        };
        settings.push((format!("the file {name} {purpose}"), shape));
    }
    if !executables.is_empty() {
        settings.push((format!("the executables {purpose}"), lines(executables)));
    }
    settings
}

fn playbook_lines(playbook: &Playbook) -> Vec<String> {
    let plays = match &playbook.plays {
        Plays::File(path) => ("playbook", vec![last_name(path)]),
        Plays::Roles(roles) => ("roles", roles.iter().map(last_name).collect()),
    };
    let lists = [
        plays,
        ("groups", playbook.groups.clone()),
        ("tags", playbook.tags.clone()),
        ("skipTags", playbook.skip_tags.clone()),
    ];
    let given = lists.into_iter().filter(|(_, words)| !words.is_empty());
    given
        .map(|(key, words)| format!("{key} {}", words.join(" ")))
        .collect()
}

/// The folders of a path are specific to one machine, and so are not compared.
fn last_name(path: impl AsRef<Path>) -> String {
    let name = path.as_ref().file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn lines(texts: Vec<String>) -> Shape<'static> {
    Shape::Lines(Some(Lines::of(texts)))
}

fn file(own: &ScriptContent) -> Shape<'_> {
    Shape::File(File {
        access: None,
        kind: if own.is_secret {
            FileKind::Secret
        } else {
            FileKind::Configuration
        },
        syntax: None,
        body: match &own.content {
            Content::Bytes(bytes) => Body::Planned(bytes),
            Content::Host(file) => Body::Host(file),
        },
    })
}
