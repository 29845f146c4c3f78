//! Has dnf download the files to install, as only then does it check their signatures.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use nodebake_core::digest::Digest;
use nodebake_core::facts::os_release::OsRelease;
use nodebake_core::facts::packages::rpm;
use nodebake_core::plan::PackageFile;
use nodebake_core::platform::Arch;
use nodebake_core::tool::ToolOutput;

use super::dnf_repos;
use super::resolver::PackageResolver;

/// Phrases in dnf's output that indicate a missing or invalid signature.
const BAD_SIGNATURE: [&str; 4] = ["GPG", "not signed", "Public key", "public key"];

struct Dnf<'a> {
    resolver: &'a PackageResolver<'a>,
    options: Vec<String>,
}

pub fn choose(resolver: &PackageResolver) -> Result<Vec<PackageFile>> {
    let dnf = Dnf::set_up(resolver)?;
    let folder = resolver.folder("downloads")?;
    let wanted: Vec<_> = resolver.names_and_holds().collect();
    let download = |verb: &str, more: Vec<String>| -> Result<()> {
        let mut words = vec![
            verb.into(),
            "--downloadonly".into(),
            format!("--destdir={}", folder.display()),
        ];
        words.extend(more);
        dnf.run(&words)?
            .map(drop)
            .or_else(|output| Err(dnf.explain(&output)?))
    };
    if resolver.request.upgrade {
        let fixed = wanted.iter().filter_map(|package| package.split_once('='));
        download(
            "upgrade",
            fixed.map(|(name, _)| format!("--exclude={name}")).collect(),
        )?;
    }
    if !wanted.is_empty() {
        download(
            "install",
            wanted
                .iter()
                .map(|package| package.replacen('=', "-", 1))
                .collect(),
        )?;
    }
    let paths = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path()));
    let paths = paths.collect::<Result<Vec<_>>>()?;
    let mut query = vec!["repoquery".to_owned(), "--location".to_owned()];
    query.extend(
        paths
            .iter()
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())),
    );
    let urls = if paths.is_empty() {
        String::new()
    } else {
        dnf.run(&query)?
            .map_err(|output| resolver.unreachable(&output))?
    };
    paths.iter().map(|path| dnf.file(path, &urls)).collect()
}

impl<'a> Dnf<'a> {
    fn set_up(resolver: &'a PackageResolver) -> Result<Self> {
        let release = OsRelease::read(resolver.from.base)?;
        let version = release
            .get("VERSION_ID")
            .and_then(|id| id.split('.').next());
        let version = version
            .filter(|major| major.parse::<u32>().is_ok())
            .unwrap_or("0");
        let arch = match resolver.from.arch {
            Arch::Amd64 => "x86_64",
            Arch::Arm64 => "aarch64",
        };
        let variables = [
            ("releasever", version),
            ("releasever_major", version),
            ("basearch", arch),
            ("arch", arch),
        ];
        let repos = dnf_repos::rewritten(
            resolver,
            variables
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        )?;
        if repos.is_empty() {
            return Err(resolver.fault(
                "the base names no repository that can be used; add one under `repositories`",
            ));
        }
        resolver.write("repos/all.repo", repos)?;
        copy_database(resolver)?;
        resolver.copy_files("/etc/dnf/modules.d", "root/etc/dnf/modules.d")?;
        let main = format!(
            "[main]\nreposdir={}\nsslcacert={}\nmodule_platform_id={}\ninstall_weak_deps=0\nskip_if_unavailable=0\nbest=1\nplugins=0\n",
            resolver.folder("repos")?.display(),
            resolver.certificates()?.display(),
            release.get("PLATFORM_ID").unwrap_or("platform:none"),
        );
        let options = vec![
            "--assumeyes".to_owned(),
            "--quiet".to_owned(),
            format!("--config={}", resolver.write("dnf.conf", main)?.display()),
            format!("--installroot={}", resolver.folder("root")?.display()),
            format!("--releasever={version}"),
            format!("--forcearch={arch}"),
        ];
        Ok(Self { resolver, options })
    }

    fn run(&self, words: &[String]) -> Result<ToolOutput> {
        // dnf must be root even to download, and root in a user namespace is enough.
        let mut command = Command::new("dnf");
        if !rustix::process::geteuid().is_root() {
            command = Command::new("unshare");
            command.args(["--map-root-user", "dnf"]);
        }
        self.resolver
            .run(command.args(&self.options).args(words), &[])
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

    fn explain(&self, output: &str) -> Result<anyhow::Error> {
        let resolver = self.resolver;
        let unmatched = output
            .lines()
            .find_map(|line| line.strip_prefix("Error: Unable to find a match: "));
        let is_unknown = |wanted: &&String| {
            (unmatched.iter().flat_map(|names| names.split(' ')))
                .any(|name| name == wanted.replacen('=', "-", 1))
        };
        Ok(
            if let Some(wanted) = resolver.request.install.iter().find(is_unknown) {
                let query = ["repoquery", "--queryformat=%{name}\n"].map(String::from);
                resolver.unknown(wanted, &self.run(&query)?.unwrap_or_default())
            } else if output.starts_with("unshare") {
                anyhow!(
                    "dnf needs root or a user namespace; enable user namespaces, or run `nodebake fetch` as root{}",
                    resolver.quoted(output)
                )
            } else if BAD_SIGNATURE.iter().any(|words| output.contains(words)) {
                resolver.bad_signature(output)
            } else if output.contains("Problem") {
                resolver.conflict(output)
            } else {
                resolver.unreachable(output)
            },
        )
    }
}

/// Copies the base's rpm database to where this machine's rpm looks for it.
fn copy_database(resolver: &PackageResolver) -> Result<()> {
    let dir = resolver.run(Command::new("rpm").args(["--eval", "%{_dbpath}"]), &[])?;
    let dir =
        dir.map_err(|output| anyhow!("rpm did not report the path of its database: {output}"))?;
    rpm::copy_database(resolver.from.base, &resolver.folder(&format!("root{dir}"))?).map(drop)
}
