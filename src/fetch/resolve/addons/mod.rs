//! Turns `cluster.addons` and `cluster.networkPlugin` into manifests: files, downloads, kustomizations and Helm charts.

mod chart;
mod files;
mod item;
mod kustomization;
mod network;
mod rendering;

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::document::manifest::Document;
use nodebake_core::error::{Faults, refuse};
use nodebake_core::report::Reporter;
use serde_json::json;

use crate::fetch::NeededDownload;
use crate::node::Cluster;
use crate::node::inputs::manifests::{self, Addon, BUILT_IN_NAMESPACES, Manifest};
use crate::node::inputs::network_plugins;
use crate::release::served_apis;
use crate::spec::AddonSource;
use item::{Apis, Getter, Item};
use rendering::Prepared;

#[derive(Clone, Default)]
pub struct Addons {
    pub all: std::sync::Arc<Vec<Addon>>,
    pub downloads: BTreeSet<NeededDownload>,
}

impl Addons {
    pub fn read(cluster: &Cluster, get: Getter, report: &dyn Reporter) -> Result<Self> {
        let spec = &cluster.spec;
        let mut items = Vec::new();
        for (index, source) in spec.cluster.addons.iter().enumerate() {
            let keys = ["cluster", "addons", &index.to_string()];
            items.push(Item::new(
                spec,
                &keys,
                AddonSource::clone(source),
                get,
                report,
            ));
        }
        let mut apis = served_apis(spec.kubernetes.version.minor);
        let mut all = read_items(&items, &mut apis)?;

        let is_listed = |plugin| {
            network_plugins::find(&all)
                .iter()
                .any(|found| found.plugin == Some(plugin))
        };
        if let Some(chart) = cluster
            .plugin_chart()
            .filter(|chart| !is_listed(chart.plugin))
        {
            let own = [network::item(cluster, chart, get, report)?];
            for mut addon in read_items(&own, &mut apis)? {
                network::add_operator_images(&mut addon, cluster, chart);
                all.push(addon);
            }
            items.extend(own);
        }
        add_namespaces(&mut all)?;
        Ok(Self {
            all: all.into(),
            downloads: items
                .iter()
                .flat_map(|item| item.downloads.take())
                .collect(),
        })
    }
}

fn prepare(item: &Item) -> Result<Prepared> {
    let source = &item.source;
    let place = &item.place;
    let without_chart = AddonSource {
        path: source.path.clone(),
        url: source.url.clone(),
        checksum: source.checksum.clone().filter(|_| source.url.is_some()),
        kustomize: source.kustomize.clone(),
        ..AddonSource::default()
    };
    match (&source.path, &source.url, &source.kustomize, &source.chart) {
        (None, None, None, Some(name)) if source.checksum.is_none() => chart::prepare(item, name),
        _ if *source != without_chart => refuse!(
            "{place}: `checksum` goes only with `url`, and a chart's settings only with `chart`; give one kind of source"
        ),
        (Some(path), None, None, None) => {
            files::at_path(item, &item.spec.host_path(path)).map(Prepared::Read)
        }
        (None, Some(url), None, None) => Ok(Prepared::Read(vec![files::at_url(item, url)?])),
        (None, None, Some(target), None) => kustomization::prepare(item, target),
        _ => refuse!("{place}: give exactly one of `path`, `url`, `kustomize` and `chart`"),
    }
}

fn add_defined_apis(addons: &[Addon], apis: &mut Apis) {
    let objects = addons.iter().flat_map(|addon| &addon.objects);
    apis.extend(objects.flat_map(|object| object.defined_apis()));
}

/// A chart's output from before every add-on's CRDs were known.
struct FirstRendering {
    /// How many APIs the chart was told of.
    known_apis: usize,
    text: String,
}

/// Reads or renders each source. Every chart is told of the CRDs of all the add-ons, so the charts
/// are rendered once beforehand to find those CRDs.
fn read_items(items: &[Item], apis: &mut Apis) -> Result<Vec<Addon>> {
    let mut faults = Faults::default();
    let mut prepared = Vec::new();
    for item in items {
        prepared.extend(faults.note(prepare(item))?.map(|own| (item, own)));
    }
    for (_, own) in &prepared {
        if let Prepared::Read(addons) = own {
            add_defined_apis(addons, apis);
        }
    }
    // A first rendering may fail because it needs a later chart's CRD, so its error is ignored.
    let mut first_renderings = Vec::new();
    for (item, own) in &prepared {
        let mut first = None;
        if let Prepared::ToRender(renderer) = own
            && let Ok(text) = renderer.run(item, apis)
        {
            let known_apis = apis.len();
            add_defined_apis(renderer.addon(item, &text, &text).ok().as_slice(), apis);
            first = Some(FirstRendering { known_apis, text });
        }
        first_renderings.push(first);
    }
    let mut all = Vec::new();
    for ((item, own), first) in prepared.into_iter().zip(first_renderings) {
        match own {
            Prepared::Read(addons) => all.extend(addons),
            Prepared::ToRender(renderer) => {
                let render = || {
                    let still_good = first
                        .filter(|first| first.known_apis == apis.len())
                        .map(|first| first.text);
                    let first = still_good.map_or_else(|| renderer.run(item, apis), Ok)?;
                    renderer.addon(item, &first, &renderer.run(item, apis)?)
                };
                all.extend(faults.note(render())?);
            }
        }
    }
    faults.check().map(|()| all)
}

/// Adds a Namespace object for each chart's namespace, unless an add-on defines it already, as a
/// bare Namespace would remove that definition's labels.
fn add_namespaces(addons: &mut [Addon]) -> Result<()> {
    let objects = addons.iter().flat_map(|addon| &addon.objects);
    let defined = objects
        .filter(|object| object.kind == "Namespace")
        .map(|object| object.name.clone());
    let mut made: BTreeSet<String> = defined
        .chain(BUILT_IN_NAMESPACES.map(String::from))
        .collect();
    for addon in addons {
        let Manifest::Rendered(rendered) = &mut addon.manifest else {
            continue;
        };
        let Some(name) = rendered
            .namespace
            .clone()
            .filter(|name| made.insert(name.clone()))
        else {
            continue;
        };
        let mut value =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        if addon.is_network_chart {
            value["metadata"]["labels"] =
                json!({"pod-security.kubernetes.io/enforce": "privileged"});
        }
        rendered.own_namespace = Some(value.clone());
        addon.objects.extend(manifests::objects(&[Document {
            text: "",
            value,
            place: addon.name.clone(),
        }])?);
    }
    Ok(())
}
