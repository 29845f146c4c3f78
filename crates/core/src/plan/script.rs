//! A script or an Ansible playbook that runs inside an image, with all that it is given.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::content::{Content, HostFile};

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    /// Where the spec asks for the script, for messages.
    pub place: String,
    pub program: Program,
    /// The variables that describe the node. Whoever runs the script adds [`Self::KERNEL`], as a
    /// package or an earlier script may bring another kernel.
    pub variables: BTreeMap<&'static str, String>,
    /// The files that are in the working directory while the script runs, and never in the image.
    /// A directory comes before its entries.
    pub with: Vec<ScriptFile>,
    pub has_network: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// The text of a script. `/bin/sh -e` runs one that has no `#!` line.
    Text(ScriptContent),
    Ansible(Box<Playbook>),
}

/// What `ansible-playbook` is given. It runs on the host, and sends its tasks into the image.
#[derive(Clone, Debug, PartialEq)]
pub struct Playbook {
    pub plays: Plays,
    /// The working directory, in which Ansible looks for `ansible.cfg`.
    pub dir: PathBuf,
    pub roles_path: Vec<PathBuf>,
    /// The image's name in the inventory, and the groups that it is in.
    pub host: String,
    pub groups: Vec<String>,
    pub tags: Vec<String>,
    pub skip_tags: Vec<String>,
    /// The extra variables, as a JSON object.
    pub variables: ScriptContent,
    /// Whether the extra variables say where the image's Python is.
    pub names_python: bool,
    /// The files that Ansible reads in place. They are listed so that a change of one is seen.
    pub files: Vec<ScriptFile>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Plays {
    File(PathBuf),
    /// One play that applies these roles, each given by its name or its absolute path.
    Roles(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScriptContent {
    pub content: Content,
    pub is_secret: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScriptFile {
    /// A relative path, which is the same on every machine.
    pub name: String,
    pub kind: ScriptFileKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScriptFileKind {
    Directory,
    Link(String),
    File {
        content: ScriptContent,
        is_executable: bool,
    },
}

impl Script {
    /// The variable with the release of the image's newest kernel, as `uname -r` would print it.
    pub const KERNEL: &str = "NODEBAKE_KERNEL";
    /// The variable with the folder of the [`Self::with`] files.
    pub const WITH: &str = "NODEBAKE_WITH";

    /// A script that is given nothing.
    pub fn plain(content: Content) -> Self {
        Self {
            place: String::new(),
            program: Program::Text(ScriptContent {
                content,
                is_secret: false,
            }),
            variables: BTreeMap::new(),
            with: Vec::new(),
            has_network: false,
        }
    }

    pub fn playbook(&self) -> Option<&Playbook> {
        match &self.program {
            Program::Text(_) => None,
            Program::Ansible(playbook) => Some(playbook),
        }
    }

    /// The `with` files, and then the files of the playbook.
    pub fn files(&self) -> impl Iterator<Item = &ScriptFile> {
        let of_playbook = self.playbook().into_iter().flat_map(|own| &own.files);
        self.with.iter().chain(of_playbook)
    }

    /// The script's text or the playbook's variables, and the content of every file.
    pub fn contents(&self) -> impl Iterator<Item = &ScriptContent> {
        let own = match &self.program {
            Program::Text(text) => text,
            Program::Ansible(playbook) => &playbook.variables,
        };
        std::iter::once(own).chain(self.files().filter_map(ScriptFile::content))
    }

    /// The host files that are not secret, and whose digests may therefore be cached and listed.
    pub fn public_host_files(&self) -> impl Iterator<Item = &HostFile> {
        let public = self.contents().filter(|file| !file.is_secret);
        public.filter_map(|file| match &file.content {
            Content::Host(host) => Some(host),
            Content::Bytes(_) => None,
        })
    }

    pub fn with_bytes(&self) -> u64 {
        let files = self.with.iter().filter_map(ScriptFile::content);
        files.map(|file| file.content.size()).sum()
    }

    /// Returns the script's `name` with what it is given, as `plan` shows it.
    pub fn describe(&self, name: &str) -> String {
        let names = self.with.iter().map(|file| file.name.as_str());
        let mut given: Vec<_> = names.filter(|name| !name.contains('/')).collect();
        given.extend(self.has_network.then_some("the network"));
        if given.is_empty() {
            name.to_owned()
        } else {
            format!("{name}, with {}", given.join(", "))
        }
    }
}

impl ScriptFile {
    pub fn content(&self) -> Option<&ScriptContent> {
        match &self.kind {
            ScriptFileKind::File { content, .. } => Some(content),
            ScriptFileKind::Directory | ScriptFileKind::Link(_) => None,
        }
    }
}
