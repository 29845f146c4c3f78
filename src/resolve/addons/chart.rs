//! A Helm chart, rendered by the real `helm`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Item, absent};
use crate::digest::{Digest, Hasher};
use crate::document::to_yaml;
use crate::error::{bad_input, refuse};
use crate::fetch::Remote;
use crate::inputs::host::unreadable;
use crate::inputs::manifests::{self, Addon, Manifest};
use crate::publish::Scratch;

/// Every cluster has these.
const NAMESPACES: [&str; 2] = ["default", "kube-system"];

impl Item<'_> {
    pub(super) fn chart(&self, chart: &str) -> Result<Addon> {
        let (source, place) = (self.source, &self.place);
        let release = source.release.as_deref().unwrap_or(own_name(chart));
        let is_remote = source.repository.is_some() || chart.contains("://");
        let path = match &source.version {
            Some(version) if is_remote => {
                let remote = Remote::chart(chart, source.repository.as_ref(), version);
                match self.download(&remote)? {
                    Some(archive) => archive,
                    None => return Ok(absent(release, remote)),
                }
            }
            None if is_remote => {
                refuse!("{place}: a chart that is downloaded needs its `version`; add it")
            }
            Some(_) => refuse!(
                "{place}: `version` is for a chart in a `repository` or at an oci:// address; add that, or remove it"
            ),
            None => self.spec.host_path(chart),
        };
        let path = (path.canonicalize()).map_err(|error| unreadable(place, &path, &error))?;
        let namespace = source.namespace.as_deref().unwrap_or("kube-system");
        let scratch = Scratch::for_sockets()?;
        let (mut command, inputs) = self.helm(&path, release, namespace, scratch.path())?;
        let mut render = || self.applied_part(&self.run(&mut command)?, chart, namespace);
        let (text, again) = (render()?, render()?);
        let mut addon = self.parsed(release, chart, text.clone())?;
        if text != again {
            let key = format!("{namespace}/{release}/{}", inputs.hex());
            addon.manifest = Manifest::Varying { key, text };
        }
        Ok(addon)
    }

    /// The command, and a digest of all that it is given.
    fn helm(
        &self,
        chart: &Path,
        release: &str,
        namespace: &str,
        scratch: &Path,
    ) -> Result<(Command, Digest)> {
        let (major, minor, patch) = self.spec.kubernetes.version.triple();
        let mut command = Command::new("helm");
        command.args([
            "template",
            "--include-crds",
            "--skip-tests",
            "--namespace",
            namespace,
        ]);
        command.arg(format!("--kube-version={major}.{minor}.{patch}"));
        // Nothing here may ask the cluster that the user happens to be logged in to.
        command.env("KUBECONFIG", scratch.join("none"));
        let cancellation = self.report.cancellation();
        let (of_chart, _) = match chart.is_dir() {
            true => Digest::of_directory(chart, cancellation)?,
            false => Digest::of_file(&std::fs::File::open(chart)?, cancellation)?,
        };
        let mut hasher = Hasher::default();
        hasher.update(format!("{of_chart} {major}.{minor}"));
        let files = self
            .source
            .values_files
            .iter()
            .map(|it| self.text(&self.spec.host_path(it)));
        for (index, text) in files
            .chain([Ok(serde_json::to_string(&self.source.values)?)])
            .enumerate()
        {
            let (text, file) = (text?, scratch.join(format!("values-{index}.yaml")));
            hasher.update(&text);
            std::fs::write(&file, text)?;
            command.arg("--values").arg(file);
        }
        command.arg("--").arg(release).arg(chart);
        Ok((command, hasher.finish()))
    }

    /// Less the hooks that Helm runs only when it deletes, upgrades, rolls back or tests. The first
    /// line tells the node in which namespace the objects go that name none.
    fn applied_part(&self, rendered: &str, chart: &str, namespace: &str) -> Result<String> {
        let documents = manifests::documents(rendered, &format!("{}: {chart}", self.place))?;
        let is_applied = |object: &Value| {
            let hooks = object
                .pointer("/metadata/annotations/helm.sh~1hook")
                .and_then(Value::as_str);
            hooks.is_none_or(|it| it.split(',').any(|hook| hook.trim().ends_with("-install")))
        };
        let mut parts = vec![format!("# namespace: {namespace}\n")];
        if !NAMESPACES.contains(&namespace) {
            parts.push(to_yaml(
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            )?);
        }
        let own = parts.len();
        parts.extend(
            documents
                .iter()
                .filter(|it| is_applied(&it.value))
                .map(|it| it.text.to_owned()),
        );
        match parts.len() > own {
            true => Ok(parts.join("---\n")),
            false => Err(bad_input!(
                "{}: with these values {chart} has no object; change them, or remove it",
                self.place
            )),
        }
    }
}

/// An archive is named `NAME-VERSION.tgz`.
fn own_name(chart: &str) -> &str {
    let last = chart
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    match last.split_once('.') {
        Some((start, _)) => start.rsplit_once('-').map_or(start, |it| it.0),
        None => last,
    }
}
