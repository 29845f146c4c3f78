//! Add-ons that are downloaded. Their publishers list no checksums, so the first download is pinned.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use derive_more::Display;
use nodebake_core::digest::Digest;
use nodebake_core::document::manifest::MAX_MANIFEST_MIB;
use nodebake_core::publish::Scratch;
use nodebake_core::tool::Process;

use super::http::{Call, Http};
use super::retry::retrying;
use super::url;
use crate::spec::Url;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{name}")]
pub struct Remote {
    /// The add-on's name in the lock file.
    pub name: String,
    pub(super) checksum: Option<Digest>,
    by: Client,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Client {
    Http(String),
    /// This holds the arguments of `helm pull`.
    Helm(Vec<String>),
    Kustomize(String),
}

impl Remote {
    pub fn manifest(address: &Url, checksum: Option<Digest>) -> Self {
        Self::new(&address.0, Client::Http(address.0.clone()), checksum)
    }

    pub fn kustomization(target: &str) -> Self {
        Self::new(target, Client::Kustomize(target.to_owned()), None)
    }

    /// An item of a kustomization's `resources`: a manifest, or another kustomization.
    pub fn resource(written: &str) -> Self {
        let is_file = [".yaml", ".yml", ".json"]
            .iter()
            .any(|ending| url::shown(written).ends_with(ending));
        match written.parse().ok().filter(|_| is_file) {
            Some(address) => Self::manifest(&address, None),
            None => Self::kustomization(written),
        }
    }

    pub fn chart(chart: &str, repository: Option<&Url>, version: &str) -> Self {
        let home = repository.map(|url| format!("{}/", url.0.trim_end_matches('/')));
        let mut args = vec![format!("--version={version}")];
        args.extend(repository.map(|url| format!("--repo={url}")));
        // As for images, a registry on this machine need not have TLS.
        let registry = chart
            .strip_prefix("oci://")
            .and_then(|address| url::parse(&format!("http://{address}")).ok());
        args.extend(
            registry
                .filter(url::is_loopback)
                .map(|_| "--plain-http".into()),
        );
        args.extend(["--".into(), chart.into()]);
        let name = format!("{}{chart}?version={version}", home.unwrap_or_default());
        Self::new(&name, Client::Helm(args), None)
    }

    /// Derives the lock file's name from `address`. The name drops any login, and keeps only the
    /// part of a query that picks a version, as the rest may be a signature that grants access.
    fn new(address: &str, by: Client, checksum: Option<Digest>) -> Self {
        let (start, query) = address.split_once('?').unwrap_or((address, ""));
        let picks = |pair: &&str| {
            ["ref=", "v=", "version="]
                .iter()
                .any(|prefix| pair.starts_with(prefix))
        };
        let query = query.split('&').filter(picks).collect::<Vec<_>>().join("&");
        let start = match start.split_once("://") {
            Some((scheme, rest)) => {
                let login = rest
                    .split('/')
                    .next()
                    .and_then(|authority| authority.rfind('@'))
                    .map_or(0, |at| at + 1);
                format!("{scheme}://{}", rest.get(login..).unwrap_or_default())
            }
            None => start.to_owned(),
        };
        let name = format!("{start}{}{query}", if query.is_empty() { "" } else { "?" });
        Self { name, checksum, by }
    }

    /// Returns the add-on's bytes. `ca` is the spec's file of private CAs.
    pub(super) fn download(&self, http: &Http, ca: Option<&Path>) -> Result<Vec<u8>> {
        let run = |command: &mut Command| {
            let running = Process::start(command, "this add-on needs it on the PATH")?;
            running
                .finish(http.report.cancellation())?
                .map_err(|complaint| anyhow!(complaint))
        };
        match &self.by {
            Client::Http(address) => retrying(http.report, || {
                http.send(Call::get(address))?.bytes_up_to(MAX_MANIFEST_MIB)
            }),
            Client::Kustomize(target) => {
                Ok((run(Command::new("kustomize").args(["build", "--", target]))? + "\n").into())
            }
            Client::Helm(args) => {
                let scratch = Scratch::for_sockets()?;
                let mut command = Command::new("helm");
                command.arg("pull").arg("--destination").arg(scratch.path());
                command.args(ca.iter().flat_map(|file| [Path::new("--ca-file"), file]));
                run(command.args(args))?;
                let archive = std::fs::read_dir(scratch.path())?
                    .next()
                    .context("helm saved no chart")?;
                Ok(std::fs::read(archive?.path())?)
            }
        }
    }
}
