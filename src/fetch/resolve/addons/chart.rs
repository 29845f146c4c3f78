//! A Helm chart, for the real `helm` to render.

use std::ffi::OsString;

use anyhow::Result;
use nodebake_core::document::{Kind, Tree, manifest};
use nodebake_core::error::refuse;
use nodebake_core::publish::Scratch;
use serde_json::Value;

use super::item::Item;
use super::rendering::{Prepared, Renderer};
use crate::fetch::Remote;
use crate::node::inputs::host::unreadable;

pub fn prepare(item: &Item, chart: &str) -> Result<Prepared> {
    let source = &item.source;
    let place = &item.place;
    let release = source.release.as_deref().unwrap_or(chart_name(chart));
    let is_remote = source.repository.is_some() || chart.contains("://");
    let path = match &source.version {
        Some(version) if is_remote => {
            let remote = Remote::chart(chart, source.repository.as_ref(), version);
            match item.download(&remote)? {
                Some(archive) => archive,
                None => return Ok(Prepared::Read(vec![item.absent(release, remote)])),
            }
        }
        None if is_remote => {
            refuse!("{place}: a chart that is downloaded needs its `version`; add it")
        }
        Some(_) => refuse!(
            "{place}: `version` is for a chart in a `repository` or at an oci:// address; add the repository, or remove `version`"
        ),
        None => item.spec.host_path(chart),
    };
    let path = path
        .canonicalize()
        .map_err(|error| unreadable(place, &path, &error))?;
    let namespace = source.namespace.as_deref().unwrap_or("kube-system");
    let scratch = Scratch::for_sockets()?;
    let kube_version = format!("--kube-version={}", kubernetes_version(item));
    let words = [
        "template",
        release,
        "--include-crds",
        "--skip-tests",
        "--namespace",
        namespace,
        &kube_version,
    ];
    let mut arguments: Vec<OsString> = words.map(OsString::from).into();
    arguments.push(path.into());
    for (index, text) in values_files(item)?.into_iter().enumerate() {
        let file = scratch.path().join(format!("values-{index}.yaml"));
        std::fs::write(&file, text)?;
        arguments.extend(["--values".into(), file.into()]);
    }
    Ok(Prepared::ToRender(Renderer {
        name: release.to_owned(),
        source: chart.to_owned(),
        id: format!("{namespace}/{release}"),
        namespace: Some(namespace.to_owned()),
        program: "helm",
        arguments,
        api_flag: "--api-versions",
        scratch,
    }))
}

pub fn kubernetes_version(item: &Item) -> String {
    let (major, minor, patch) = item.spec.kubernetes.version.triple();
    format!("{major}.{minor}.{patch}")
}

/// Returns the text of each values file. Later files override earlier ones.
fn values_files(item: &Item) -> Result<Vec<String>> {
    let mut texts: Vec<String> = item.own_values.iter().map(Value::to_string).collect();
    for path in item.source.values_files.iter() {
        texts.push(item.text(&item.spec.host_path(path))?);
    }
    let mut values = serde_json::to_value(&item.source.values)?;
    if let Some(written) = item.spec.written(&item.keys_of_values()) {
        read_octal_numbers(written, &mut values);
    }
    texts.push(values.to_string());

    let api_host = |text: &String| {
        manifest::documents(text, "")
            .ok()?
            .pop()?
            .value
            .get("k8sServiceHost")
            .cloned()
    };
    if texts
        .iter()
        .rev()
        .find_map(api_host)
        .is_some_and(|host| host == "auto")
    {
        refuse!(
            "{}: `k8sServiceHost: auto` makes Helm query a running cluster, but there is none during a bake; set `cluster.networkPlugin: cilium`, which fills it in, or give the API's address",
            item.place
        );
    }
    Ok(texts)
}

/// Converts the numbers that were written with a leading zero, as Helm reads YAML 1.1, in which
/// `0400` is octal.
fn read_octal_numbers(written: &Tree, value: &mut Value) {
    match (&written.kind, value) {
        (Kind::Scalar { text, .. }, number @ Value::Number(_)) if text.starts_with('0') => {
            if let Ok(octal) = u64::from_str_radix(text, 8) {
                *number = octal.into();
            }
        }
        (Kind::List(trees), Value::Array(items)) => {
            for (tree, item) in trees.iter().zip(items) {
                read_octal_numbers(tree, item);
            }
        }
        (Kind::Map(trees), Value::Object(fields)) => {
            for (key, field) in fields {
                if let Some(tree) = trees.get(key) {
                    read_octal_numbers(tree, field);
                }
            }
        }
        _ => {}
    }
}

/// Returns a chart's name from its path or URL. An archive is named `NAME-VERSION.tgz`.
fn chart_name(chart: &str) -> &str {
    let last = chart
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    match last.split_once('.') {
        Some((start, _)) => start.rsplit_once('-').map_or(start, |(name, _)| name),
        None => last,
    }
}
