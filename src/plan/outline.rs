//! A Plan in the making. What it only names so far is kept apart from the Plan, so that no writer
//! can be handed it, and `verify` cannot take it for a file.

use std::collections::{BTreeMap, BTreeSet};

use super::{Access, Action, Content, Entry, FileKind, ImagePath, Lack, Packages, Plan, Subject};
use crate::digest::Digest;
use crate::secrets;

#[derive(Clone)]
pub struct Outline {
    pub plan: Plan,
    pub unresolved: Vec<Unresolved>,
    /// The container images that the node runs, by their full names.
    pub images: BTreeSet<String>,
    /// Those that the add-ons run, on whichever node.
    pub addon_images: BTreeSet<String>,
    /// The services that start at boot, each with the file that defines it, if a file does.
    pub services: BTreeMap<String, Option<ImagePath>>,
    pub packages: Packages,
    pub lacks: Vec<Lack>,
    pub subject: Option<Subject>,
}

#[derive(Clone, PartialEq)]
pub struct Unresolved {
    pub step: &'static str,
    /// The file's path, or the directory's if the reference does not settle the files' names.
    pub path: ImagePath,
    pub access: Access,
    pub kind: FileKind,
    pub reference: Reference,
}

/// Shown, it completes "the file needs …".
#[derive(Clone, PartialEq, derive_more::Display)]
pub enum Reference {
    /// By its file name, such as `kubelet`.
    #[display("the program {_0}")]
    Program(String),
    /// A program that the cache lacks, with its digest from the lock file.
    #[display("the program {_0}")]
    LockedProgram(String, Digest),
    /// The shims that lie beside containerd, but for the one that is named.
    #[display("containerd's other shims")]
    Shims { besides: &'static str },
    /// The CNI plugins, but for those whose names start with `except`.
    #[display("the CNI plugins")]
    CniPlugins { except: Option<&'static str> },
    /// A container image that the cache lacks. Its digest in the lock file names its archive.
    #[display("the image {_0}")]
    LockedImage(String),
    /// A container image whose digest is not known either.
    #[display("the image {_0}")]
    Image(String),
    /// An add-on that the cache lacks, by its address.
    #[display("the add-on {_0}")]
    Addon(String),
    /// A certificate, key or token that the state lacks.
    #[display("a credential that the state lacks")]
    Credential,
    #[display("a secret that is not read here")]
    Secret,
    /// A script that lists files whose names are not known.
    #[display("the names of the artifacts")]
    Listing,
    /// The record, which needs every other file's digest.
    #[display("the other files' digests")]
    Record,
}

impl Outline {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            unresolved: Vec::new(),
            images: BTreeSet::new(),
            addon_images: BTreeSet::new(),
            services: BTreeMap::new(),
            packages: Packages::LeftOut,
            lacks: Vec::new(),
            subject: None,
        }
    }

    /// Takes out of the Plan each file that has a stand-in for a secret, and those of the steps that are `tainted`.
    pub fn withhold(&mut self, tainted: impl Fn(&str) -> bool) {
        self.plan
            .entries
            .retain(|Entry { step, action }| match action {
                Action::File {
                    path,
                    access,
                    kind,
                    content: Content::Bytes(bytes),
                } if *kind == FileKind::Secret
                    && (tainted(step)
                        || str::from_utf8(bytes).is_ok_and(secrets::has_stand_in)) =>
                {
                    let (path, access) = (path.clone(), access.clone());
                    self.unresolved.push(Unresolved {
                        step,
                        path,
                        access,
                        kind: *kind,
                        reference: Reference::Secret,
                    });
                    false
                }
                _ => true,
            });
    }

    /// Whether every file's path is known.
    pub fn knows_paths(&self) -> bool {
        self.unresolved.iter().all(|it| it.claim().is_some())
    }
}

impl Unresolved {
    /// The path that nothing else may write, if it is known.
    pub fn claim(&self) -> Option<&ImagePath> {
        match self.reference {
            Reference::Shims { .. } | Reference::CniPlugins { .. } | Reference::Image(_) => None,
            _ => Some(&self.path),
        }
    }

    /// The entry for one of the files that this stands for.
    pub fn entry(&self, path: ImagePath, content: Content) -> Entry {
        Entry {
            step: self.step,
            action: Action::File {
                path,
                access: self.access.clone(),
                content,
                kind: self.kind,
            },
        }
    }
}
