//! The programs of an image and the Go modules in them, as components.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::go::{BuildInfo, Module};
use nodebake_core::plan::{Action, Content, FileKind, HostFile};

use super::component::{Component, Kind};
use super::purl::purl;
use crate::job::provenance::baked::{Bake, BakedImage, last_name};

/// Go's runtime alone is larger than this, so a smaller file is not opened.
const MIN_GO_BYTES: u64 = 512 << 10;

/// A program, or another file that was downloaded.
#[derive(Default)]
struct Listed {
    is_program: bool,
    digest: Option<Digest>,
    url: Option<String>,
    /// The release that the Plan says it is from.
    upstream: Option<Module>,
    build: Option<BuildInfo>,
}

pub fn all(bake: &Bake, image: &BakedImage) -> Result<Vec<Component>> {
    let mut files = planned(bake, image)?;
    let after_scripts = image.installed.and_then(|all| all.go_programs.as_ref());
    for (path, build) in &after_scripts.unwrap_or(bake.base_programs).by_path {
        let is_unlisted = match (files.get(path), after_scripts) {
            // A script has replaced the program if the image has another build than the Plan.
            (Some(planned), Some(_)) => planned.build.as_ref() != Some(build),
            (None, Some(_)) => true,
            (_, None) => outlasts_bake(path, image)?,
        };
        if is_unlisted {
            let found = Listed {
                is_program: true,
                build: Some(build.clone()),
                ..Listed::default()
            };
            files.insert(path.clone(), found);
        }
    }
    // trivy keeps only one of the programs that have the same name.
    let mut names = BTreeSet::new();
    let components = files.into_iter().map(|(path, file)| {
        let name = Some(last_name(&path)).filter(|name| names.insert(name.clone()));
        file.into_component(name.unwrap_or(path.clone()), path)
    });
    Ok(components.collect())
}

/// Whether the base's file at `path` is still in the image.
fn outlasts_bake(path: &str, image: &BakedImage) -> Result<bool> {
    let facts = image.node.base.known();
    let earlier = facts.and_then(|facts| facts.record.as_ref());
    let is_undone = earlier.is_some_and(|earlier| earlier.files.contains_key(path))
        && !image.record.files.contains_key(path);
    let mut written = image.plan.actions().filter_map(Action::claim);
    let is_replaced = written.any(|written| written.as_str() == path);
    Ok(!is_undone && !is_replaced && !image.plan.cleans(Path::new(path))?)
}

/// Returns the Plan's programs and downloads by their paths. Any of its files may be a Go program.
fn planned(bake: &Bake, image: &BakedImage) -> Result<BTreeMap<String, Listed>> {
    let mut files = BTreeMap::new();
    for action in image.plan.actions() {
        let Action::File {
            path,
            content,
            kind: kind @ (FileKind::Program | FileKind::Configuration),
            ..
        } = action
        else {
            continue;
        };
        let mut file = Listed::default();
        if let Content::Host(host) = content {
            file.url = bake.source(image.plan, host)?.url;
            file.build = Option::clone(&*build_info(bake, host)?);
        }
        file.is_program = *kind == FileKind::Program || file.build.is_some();
        if file.is_program || file.url.is_some() {
            file.digest = Some(bake.sources.of(content)?);
            file.upstream = image.plan.upstreams.get(path).cloned();
            files.insert(path.as_str().to_owned(), file);
        }
    }
    Ok(files)
}

fn build_info(bake: &Bake, host: &HostFile) -> Result<Arc<Option<BuildInfo>>> {
    if host.size < MIN_GO_BYTES {
        return Ok(Arc::new(None));
    }
    bake.build_infos.get(bake.sources.of_file(host)?, |_| {
        let file = host.open()?;
        BuildInfo::read(&|offset, length| {
            let left = host.size.saturating_sub(offset).try_into()?;
            let mut bytes = vec![0; length.min(left)];
            file.read_exact_at(&mut bytes, offset)?;
            Ok(bytes)
        })
    })
}

impl Listed {
    fn into_component(self, name: String, path: String) -> Component {
        let main = self.main_module();
        let version = main.as_ref().and_then(|main| main.version.clone());
        let checksum = self.digest.as_ref().map(Digest::to_string);
        let qualifiers = [
            ("checksum", checksum.as_deref()),
            ("download_url", self.url.as_deref()),
        ];
        let purl = purl(
            "generic",
            &last_name(&path),
            version.as_deref(),
            &qualifiers,
        );
        let dependencies = self.build.iter().flat_map(|build| &build.dependencies);
        let dependencies = dependencies.filter(|module| Some(*module) != main.as_ref());
        // Each program gets its own copy of a module, as trivy gives a module to one program only.
        let modules = main.iter().chain(dependencies);
        let mut parts: Vec<_> = modules.map(|own| module(own, &path)).collect();
        parts.extend((self.build.iter()).map(|build| standard_library(build, &path)));
        let go_binary = (!parts.is_empty()).then(|| ("Type", "gobinary".to_owned()));
        Component {
            id: path.clone(),
            kind: if self.is_program {
                Kind::Program
            } else {
                Kind::File
            },
            name,
            version,
            purl: Some(purl),
            digest: self.digest,
            url: self.url,
            path: Some(path),
            for_trivy: go_binary.into_iter().collect(),
            parts,
            ..Component::default()
        }
    }

    /// The program says best which module it is, as a folder of CNI plugins may hold anyone's. But
    /// most releases do not record their own version, which the Plan then gives.
    fn main_module(&self) -> Option<Module> {
        let built = self.build.as_ref().and_then(|build| build.main.as_ref());
        // Kubernetes' older releases were built from a list of files, which Go records so.
        let built = built.filter(|built| built.path != "command-line-arguments");
        let (Some(built), Some(upstream)) = (built, &self.upstream) else {
            return built.or(self.upstream.as_ref()).cloned();
        };
        // A project's path may have moved, or gained its major version.
        let project = last_name(upstream.path.trim_end_matches("/v2"));
        let is_upstreams = built.path.split('/').any(|name| name == project);
        let stated = upstream.version.clone().filter(|_| is_upstreams);
        let version = if self.url.is_some() {
            stated.or(built.version.clone())
        } else {
            built.version.clone().or(stated)
        };
        let path = built.path.clone();
        Some(Module { path, version })
    }
}

fn module(Module { path, version }: &Module, program: &str) -> Component {
    let purl = purl("golang", path, version.as_deref(), &[]);
    Component {
        id: format!("{program}#{purl}"),
        name: path.clone(),
        version: version.clone(),
        purl: Some(purl),
        ..Component::default()
    }
}

/// grype finds the standard library's advisories by its CPE.
fn standard_library(build: &BuildInfo, program: &str) -> Component {
    let version = &build.go_version;
    let library = Module {
        path: "stdlib".into(),
        version: Some(format!("v{version}")),
    };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '.';
    let cpe = format!("cpe:2.3:a:golang:go:{version}:-:*:*:*:*:*:*");
    Component {
        cpe: version.chars().all(is_plain).then_some(cpe),
        ..module(&library, program)
    }
}
