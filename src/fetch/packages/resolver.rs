//! The private folder in which apt or dnf works, and what the two have in common.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nodebake_core::digest::Digest;
use nodebake_core::error::{bad_input, nearest_names};
use nodebake_core::plan::PackageRequest;
use nodebake_core::publish::Scratch;
use nodebake_core::report::Warning;
use nodebake_core::tool::{Process, ToolOutput};
use nodebake_core::values::{only, web_url};

use super::repositories::Repositories;
use crate::fetch::cache::Cache;
use crate::fetch::http::{Call, Http};
use crate::fetch::{Fetcher, url};
use crate::spec::Repository;

const MAX_KEY_BYTES: u64 = 16 << 20;
const SHOWN_LINES: usize = 12;

pub struct PackageResolver<'a> {
    fetcher: &'a Fetcher<'a>,
    pub cache: &'a Cache<'a>,
    pub from: &'a Repositories<'a>,
    pub request: &'a PackageRequest,
    scratch: Scratch,
    /// The mirrors that are in use.
    mirrored: RefCell<Vec<Mirrored>>,
}

/// A repository that is read through a mirror. Both URLs end in `/`.
struct Mirrored {
    mirror: String,
    upstream: String,
}

/// One of `osPackages.repositories`, with its files read.
pub struct ExtraRepository<'a> {
    pub settings: &'a Repository,
    /// The name and the text of its `file`.
    pub file: Option<(String, String)>,
    pub key: Option<PathBuf>,
}

pub fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

/// Whether `url` is an HTTP or HTTPS address without a login, which would end up in the lock file.
pub fn is_plain_web(url: &str) -> bool {
    web_url(url).is_some_and(|parsed| !parsed.authority().contains('@'))
        && !url.contains(char::is_whitespace)
}

impl<'a> PackageResolver<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        cache: &'a Cache,
        from: &'a Repositories,
        request: &'a PackageRequest,
    ) -> Result<Self> {
        let scratch = Scratch::for_disk_images()?;
        ensure!(
            scratch
                .path()
                .to_str()
                .is_some_and(|path| only(path, "/._+-")),
            "apt and dnf cannot work in {}; set TMPDIR to a folder with a plain name",
            scratch.path().display()
        );
        Ok(Self {
            fetcher,
            cache,
            from,
            request,
            scratch,
            mirrored: RefCell::default(),
        })
    }

    pub fn folder(&self, relative: &str) -> Result<PathBuf> {
        let path = self.path(relative)?;
        fs::create_dir_all(&path)?;
        Ok(path)
    }

    /// Returns a path in the private folder, and makes its parent folders.
    pub fn path(&self, relative: &str) -> Result<PathBuf> {
        let path = self.scratch.path().join(relative.trim_start_matches('/'));
        fs::create_dir_all(nodebake_core::publish::parent(&path))?;
        Ok(path)
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(relative)?;
        fs::write(&path, bytes).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Copies the regular files of one of the base's directories to `to`.
    pub fn copy_files(&self, dir: &str, to: &str) -> Result<()> {
        self.folder(to)?;
        for file in self.from.base.entries(dir)? {
            let name = file.file_name().and_then(|name| name.to_str());
            if let Some((name, bytes)) = name.zip(self.from.base.bytes(&file)?) {
                self.write(&format!("{to}/{name}"), bytes)?;
            }
        }
        Ok(())
    }

    /// Writes a key to a file. Equal keys share one file, as apt refuses two names for one
    /// repository's key.
    pub fn key(&self, bytes: &[u8]) -> Result<PathBuf> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if text.contains("-----BEGIN PGP") {
            let text = text.replace('\r', "");
            self.write(&format!("keys/{}.asc", Digest::of(&text).hex()), text)
        } else {
            self.write(&format!("keys/{}.gpg", Digest::of(bytes).hex()), bytes)
        }
    }

    /// Copies a key of the base. A missing key becomes an empty file, which verifies no signature.
    pub fn key_of_base(&self, path: &str) -> Result<PathBuf> {
        self.key(&self.from.base.bytes(path)?.unwrap_or_default())
    }

    pub fn download_key(&self, url: &str) -> Result<Vec<u8>> {
        let http = Http::new(self.fetcher.private_roots()?, self.fetcher.report);
        http.send(Call::get(url))?.bytes()
    }

    /// Reads the spec's repositories, except those whose `file` has none of these extensions.
    pub fn extra_repositories(&self, extensions: &[&str]) -> Result<Vec<ExtraRepository<'a>>> {
        let spec = &self.fetcher.cluster.spec;
        let mut extra_repositories = Vec::new();
        for settings in &self.from.settings.repositories {
            let is_ours = |path: &Path| {
                extensions.iter().any(|extension| {
                    path.extension()
                        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
                })
            };
            let file = match &settings.file {
                Some(path) if !is_ours(path) => continue,
                Some(path) => {
                    let text = nodebake_core::text::read(&spec.host_path(path));
                    Some((
                        path.display().to_string(),
                        text.map_err(|error| self.fault(error))?,
                    ))
                }
                None => None,
            };
            let key = settings.key.as_ref().map(|path| {
                let mut bytes = Vec::new();
                let read = fs::File::open(spec.host_path(path))
                    .and_then(|file| file.take(MAX_KEY_BYTES).read_to_end(&mut bytes));
                read.map_err(|error| {
                    self.fault(format!("cannot read the key {}: {error}", path.display()))
                })?;
                let keys = super::key_file::whole_keys(bytes)
                    .map_err(|fault| self.fault(format!("{}: {fault}", path.display())))?;
                self.key(&keys)
            });
            extra_repositories.push(ExtraRepository {
                settings,
                file,
                key: key.transpose()?,
            });
        }
        Ok(extra_repositories)
    }

    /// The URL to use for a repository.
    pub fn mirror(&self, url: &str) -> String {
        let mirror = self
            .fetcher
            .cluster
            .spec
            .artifacts
            .mirrors
            .for_packages(url);
        if mirror != url {
            let as_folder = |address: &str| format!("{}/", address.trim_end_matches('/'));
            self.mirrored.borrow_mut().push(Mirrored {
                mirror: as_folder(&mirror),
                upstream: as_folder(url),
            });
        }
        mirror
    }

    pub fn has_mirror(&self, url: &str) -> bool {
        self.fetcher
            .cluster
            .spec
            .artifacts
            .mirrors
            .for_packages(url)
            != url
    }

    /// Returns a package's upstream URL, for the lock file, even if it came from a mirror.
    pub fn upstream_url(&self, url: &str) -> Result<String> {
        ensure!(
            is_plain_web(url),
            "a repository lists a package whose URL is not HTTP or HTTPS, or contains a login"
        );
        let mirrored = self.mirrored.borrow();
        let found = mirrored.iter().filter_map(|Mirrored { mirror, upstream }| {
            Some((upstream, url.strip_prefix(mirror)?))
        });
        Ok(match found.min_by_key(|(_, rest)| rest.len()) {
            Some((upstream, rest)) => format!("{upstream}{rest}"),
            None => url::shown(url).to_owned(),
        })
    }

    pub fn report_skipped(&self, file: &str) {
        self.fetcher.report.notice(&format!(
            "{file}: a repository is skipped, as its URL is not HTTP or HTTPS, or contains a login"
        ));
    }

    /// Tells of a suite of the base that is passed over. Without the one for security, an upgrade
    /// misses what it is for.
    pub fn report_retired(&self, file: &str, suite: &str) {
        let cause = format!("the suite {suite} is passed over, as its server no longer has it");
        let report = self.fetcher.report;
        if self.request.upgrade && suite.contains("security") {
            let remedy =
                "name a mirror that has it in artifacts.mirrors.packages, or use a newer base";
            report.warn(Warning::new(file, cause, remedy));
        } else {
            report.notice(&format!("{file}: {cause}"));
        }
    }

    /// Names the packages that go although the spec does not name them.
    pub fn report_dependents(&self, removed: &BTreeSet<String>) {
        let dependents: Vec<_> = removed.difference(&self.request.remove).cloned().collect();
        if !dependents.is_empty() {
            self.fetcher.report.notice(&format!(
                "these packages depend on those of osPackages.remove, and are removed too: {}",
                dependents.join(", ")
            ));
        }
    }

    /// Writes a file of the CAs that nodebake's own downloads trust.
    pub fn certificates(&self) -> Result<PathBuf> {
        let native = rustls_native_certs::load_native_certs().certs;
        let all = native
            .iter()
            .map(|der| der.to_vec())
            .chain(self.fetcher.private_roots()?);
        let blocks: Vec<_> = all.map(|der| pem::Pem::new("CERTIFICATE", der)).collect();
        self.write("ca.pem", pem::encode_many(&blocks))
    }

    /// The names to install, and each held package at the version that it has.
    pub fn names_and_holds(&self) -> impl Iterator<Item = String> {
        let request = self.request;
        let is_pinned = |name: &str| {
            request
                .install
                .iter()
                .any(|wanted| wanted.starts_with(&format!("{name}=")))
        };
        let held = request.hold.iter().filter(move |name| !is_pinned(name));
        let held = held.filter_map(|name| self.from.installed.find(name));
        (request.install.iter().cloned())
            .chain(held.map(|package| format!("{}={}", package.name, package.version)))
    }

    pub fn run(&self, command: &mut Command, variables: &[(&str, &Path)]) -> Result<ToolOutput> {
        command.env_clear().envs(variables.iter().copied());
        command.env("LC_ALL", "C").env("HOME", self.scratch.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        for name in ["http_proxy", "https_proxy"] {
            command.envs(
                url::proxy_variable(name)
                    .or_else(|| url::proxy_variable("all_proxy"))
                    .map(|proxy| (name, proxy)),
            );
        }
        let bypass = url::proxy_variable("no_proxy").unwrap_or_default();
        command.env("no_proxy", format!("localhost,127.0.0.1,{bypass}"));
        let running =
            Process::start_with_one_output(command.current_dir(self.scratch.path()), "install it")?;
        running.finish(self.fetcher.report.cancellation())
    }

    pub fn fault(&self, message: impl std::fmt::Display) -> anyhow::Error {
        bad_input!("{}: {message}", self.from.place)
    }

    /// The error for a package that the repositories do not have. `known` has a package's name on
    /// each line.
    pub fn unknown(&self, wanted: &str, known: &str) -> anyhow::Error {
        let system = &self.request.system;
        let name = wanted.split('=').next().unwrap_or(wanted);
        if name != wanted && known.lines().any(|line| line == name) {
            return self.fault(format!(
                "the repositories of {system} have `{name}`, but not `{wanted}`; name an available version, or leave the version out"
            ));
        }
        if let Some((_, modules)) = &self.from.modules
            && name.starts_with(modules.stem)
        {
            return self.fault(format!(
                "the node needs kernel modules from `{name}`, which the repositories of {system} do not have; set osPackages.upgrade to get a current kernel, or use a newer base"
            ));
        }
        let remedy = match nearest_names(name, known.lines()).as_slice() {
            [] => "correct it, or add its repository".to_owned(),
            names => format!("the nearest names are {}", names.join(", ")),
        };
        self.fault(format!(
            "the repositories of {system} have no package `{name}`; {remedy}"
        ))
    }

    pub fn conflict(&self, output: &str) -> anyhow::Error {
        self.fault(format!(
            "the packages conflict with each other or with the base's packages, and nodebake removes only what osPackages.remove names; leave one out, remove the other, or change a version or a hold{}",
            self.quoted(output)
        ))
    }

    pub fn cannot_remove(&self, output: &str) -> anyhow::Error {
        self.fault(format!(
            "the base cannot do without the packages in `remove`, or without one that depends on them; keep them{}",
            self.quoted(output)
        ))
    }

    pub fn no_repository(&self) -> anyhow::Error {
        self.fault("the base names no repository that can be used; add one under `repositories`")
    }

    pub fn bad_signature(&self, output: &str) -> anyhow::Error {
        self.fault(format!(
            "a repository's signature is missing or invalid; check its address, and give its `key` or use a newer base{}",
            self.quoted(output)
        ))
    }

    pub fn unreachable(&self, output: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "cannot read the package repositories; check the network, name a mirror in artifacts.mirrors.packages, or install nothing, with osPackages.required: false{}",
            self.quoted(output)
        )
    }

    /// Returns the last lines of a program's output, without any proxy's login.
    pub fn quoted(&self, output: &str) -> String {
        let login = regex::Regex::new(r"://[^/\s]*@");
        let output = login
            .map(|login| login.replace_all(output, "://").into_owned())
            .unwrap_or_default();
        let lines: Vec<_> = output
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let end = lines.iter().skip(lines.len().saturating_sub(SHOWN_LINES));
        end.map(|line| format!("\n  | {line}")).collect()
    }
}
