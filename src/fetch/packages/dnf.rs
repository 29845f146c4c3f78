//! Has dnf download the files to install, and has rpm check their signatures.
//!
//! Every option and setting here means the same to dnf 4 and dnf 5.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nodebake_core::digest::Digest;
use nodebake_core::facts::os_release::OsRelease;
use nodebake_core::plan::{PackageFile, PackageSet};
use nodebake_core::tool::ToolOutput;

use super::choosing::{self, Manager};
use super::dnf_repos::{self, Section};
use super::dnf_variables::{Variables, rpm_arch};
use super::resolver::PackageResolver;
use super::rpm_database::{RpmDatabase, as_root};

/// Phrases in dnf's output that indicate a missing or invalid signature.
const BAD_SIGNATURE: [&str; 5] = ["GPG", "PGP", "not signed", "Public key", "public key"];
/// How dnf 4 and dnf 5 begin a line that lists the names which match no package.
const NO_MATCH: [&str; 2] = ["Error: Unable to find a match: ", "No match for argument: "];
const CONFLICT: &str = "Problem";
/// dnf 5 looks for this folder below the root even if its settings name another.
const REPOSITORIES: &str = "/etc/yum.repos.d";
/// With a limit on kernels, dnf would count on the removal of an old one.
const SETTINGS: &str =
    "install_weak_deps=0\nskip_if_unavailable=0\nbest=1\nplugins=0\ninstallonly_limit=0\n";

struct Dnf<'a> {
    resolver: &'a PackageResolver<'a>,
    database: RpmDatabase<'a>,
    sections: Vec<Section>,
    options: Vec<String>,
}

pub fn choose(resolver: &PackageResolver) -> Result<PackageSet> {
    let database = RpmDatabase::copy(resolver)?;
    let variables = Variables::of_base(resolver, &database)?;
    let removed = database.remove()?;
    choosing::answer(resolver, removed, || {
        Dnf::set_up(resolver, database, &variables)
    })
}

impl Manager for Dnf<'_> {
    fn files_for(&self, names: &BTreeSet<String>) -> Result<Vec<PackageFile>> {
        let folder = self.resolver.folder("downloads")?;
        let download = |verb: &str, words: Vec<String>| -> Result<()> {
            let outcome = self.download(verb, &folder, words)?;
            outcome
                .map(drop)
                .or_else(|output| Err(self.explain(names, &output)?))
        };
        if self.resolver.request.upgrade {
            let fixed = names.iter().filter_map(|package| package.split_once('='));
            download(
                "upgrade",
                fixed.map(|(name, _)| format!("--exclude={name}")).collect(),
            )?;
        }
        if !names.is_empty() {
            download(
                "install",
                names.iter().map(|name| as_argument(name)).collect(),
            )?;
        }
        let paths = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path()));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        self.check_signatures(&paths)?;
        let urls = self.query("--location", &paths)?;
        paths.iter().map(|path| self.file(path, &urls)).collect()
    }

    fn can_install(&self, name: &str) -> Result<bool> {
        let folder = self.resolver.folder("trials")?;
        let Err(output) = self.download("install", &folder, vec![as_argument(name)])? else {
            return Ok(true);
        };
        if is_unmatched(name, &output) || output.contains(CONFLICT) {
            return Ok(false);
        }
        Err(self.explain(&BTreeSet::new(), &output)?)
    }
}

/// Turns `NAME=VERSION` into the form that dnf takes.
fn as_argument(wanted: &str) -> String {
    wanted.replacen('=', "-", 1)
}

fn is_unmatched(wanted: &str, output: &str) -> bool {
    let lists = (output.lines())
        .filter_map(|line| NO_MATCH.iter().find_map(|start| line.strip_prefix(start)));
    let mut names = lists.flat_map(str::split_whitespace);
    names.any(|name| name == as_argument(wanted))
}

impl<'a> Dnf<'a> {
    fn set_up(
        resolver: &'a PackageResolver,
        database: RpmDatabase<'a>,
        variables: &Variables,
    ) -> Result<Self> {
        let sections = dnf_repos::sections(resolver, variables)?;
        if sections.is_empty() {
            return Err(resolver.no_repository());
        }
        let repos: String = sections.iter().map(Section::text).collect();
        resolver.write(&format!("root{REPOSITORIES}/all.repo"), repos)?;
        resolver.copy_files("/etc/dnf/modules.d", "root/etc/dnf/modules.d")?;
        let release = OsRelease::read(resolver.from.base)?;
        let main = format!(
            "[main]\nreposdir={REPOSITORIES}\nsslcacert={}\nmodule_platform_id={}\n{SETTINGS}",
            resolver.certificates()?.display(),
            release.get("PLATFORM_ID").unwrap_or("platform:none"),
        );

        let options = vec![
            "--assumeyes".to_owned(),
            "--quiet".to_owned(),
            format!("--config={}", resolver.write("dnf.conf", main)?.display()),
            format!("--installroot={}", database.root.display()),
            // dnf insists on a value, but the repositories have no variable left that needs it.
            "--releasever=0".to_owned(),
            format!("--forcearch={}", rpm_arch(resolver.from.arch)),
        ];
        Ok(Self {
            resolver,
            database,
            sections,
            options,
        })
    }

    fn run(&self, verb: &str, words: Vec<String>) -> Result<ToolOutput> {
        let mut command = as_root("dnf");
        command.arg(verb).args(&self.options).args(words);
        self.resolver.run(&mut command, &[])
    }

    fn download(&self, verb: &str, folder: &Path, words: Vec<String>) -> Result<ToolOutput> {
        // The `install` of dnf 5 has no option for the folder, but it obeys the setting.
        let destination = format!("--setopt=destdir={}", folder.display());
        self.run(
            verb,
            [vec!["--downloadonly".into(), destination], words].concat(),
        )
    }

    /// Asks the repositories about the downloaded files.
    fn query(&self, option: &str, paths: &[PathBuf]) -> Result<String> {
        let names = paths.iter().filter_map(|path| path.file_stem()?.to_str());
        let words = [option].into_iter().chain(names).map(String::from);
        let output = self.run("repoquery", words.collect())?;
        output.map_err(|output| self.resolver.unreachable(&output))
    }

    /// Refuses the files unless each is signed by a key that the base trusts, or by a key of a
    /// repository that supplies any of them.
    fn check_signatures(&self, paths: &[PathBuf]) -> Result<()> {
        if self.database.unsigned(paths)?.is_empty() {
            return Ok(());
        }
        let ids = self.query("--queryformat=%{repoid}\n", paths)?;
        let used = (self.sections.iter()).filter(|section| ids.lines().any(|id| id == section.id));
        let urls: BTreeSet<_> = used.flat_map(|section| &section.keys).collect();
        // A key that rpm refuses matters only if a file needs it.
        let mut complaints = String::new();
        for url in urls {
            let key = match url.strip_prefix("file://") {
                Some(path) => fs::read(path)?,
                None => self.resolver.download_key(url)?,
            };
            complaints.extend(self.database.trust(&key)?.err());
        }
        match self.database.unsigned(paths)?.as_slice() {
            [] => Ok(()),
            names => Err(self.resolver.fault(format!(
                "no key of the base or of the repository has made a valid signature on {}; check the repository's address, and give its `key` or use a newer base{}",
                names.join(", "),
                self.resolver.quoted(&complaints)
            ))),
        }
    }

    /// Puts a download, which is called `NAME-VERSION-RELEASE.ARCH.rpm`, into the cache.
    fn file(&self, path: &Path, urls: &str) -> Result<PackageFile> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let url = urls
            .lines()
            .find(|url| url.ends_with(&format!("/{file_name}")));
        let url = url.with_context(|| format!("dnf did not report the URL of {file_name}"))?;
        let stem = file_name.rsplitn(3, '.').last().unwrap_or_default();
        let name = stem.rsplitn(3, '-').last().unwrap_or_default();
        let (digest, size) = Digest::of_file(&File::open(path)?, self.resolver.cache.cancellation)?;
        self.resolver.cache.store(&digest, File::open(path)?)?;
        Ok(PackageFile {
            name: name.to_owned(),
            version: stem.get(name.len() + 1..).unwrap_or_default().to_owned(),
            url: self.resolver.upstream_url(url)?,
            size,
            digest,
        })
    }

    fn explain(&self, names: &BTreeSet<String>, output: &str) -> Result<anyhow::Error> {
        let resolver = self.resolver;
        if let Some(wanted) = names.iter().find(|name| is_unmatched(name, output)) {
            let known = self.run("repoquery", vec!["--queryformat=%{name}\n".into()])?;
            return Ok(resolver.unknown(wanted, &known.unwrap_or_default()));
        }
        Ok(if output.starts_with("unshare") {
            anyhow!(
                "dnf needs root or a user namespace; enable user namespaces, or run `nodebake fetch` as root{}",
                resolver.quoted(output)
            )
        } else if BAD_SIGNATURE.iter().any(|words| output.contains(words)) {
            resolver.bad_signature(output)
        } else if output.contains(CONFLICT) {
            resolver.conflict(output)
        } else {
            resolver.unreachable(output)
        })
    }
}
