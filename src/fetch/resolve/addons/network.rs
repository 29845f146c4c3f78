//! The add-on that `cluster.networkPlugin` stands for.

use anyhow::Result;
use nodebake_core::report::Reporter;
use nodebake_core::values::{DnsName, Line};

use super::item::{Getter, Item};
use crate::node::Cluster;
use crate::node::inputs::manifests::Addon;
use crate::node::network::PluginChart;
use crate::spec::AddonSource;

pub fn item<'a>(
    cluster: &'a Cluster,
    chart: &PluginChart,
    get: Getter<'a>,
    report: &'a dyn Reporter,
) -> Result<Item<'a>> {
    let spec = &cluster.spec;
    let stated = &spec.cluster.network_chart;
    let fault = |message: String| spec.fault(&["cluster", "networkPlugin"], message);
    let plugin = chart.plugin;
    let default_version = unstated_version(cluster, chart);
    // The oldest minor is known only for nodebake's own default.
    if stated.version.is_none()
        && stated.chart.is_none()
        && default_version == chart.version
        && spec.kubernetes.version.minor < chart.oldest_minor
    {
        return Err(fault(format!(
            "{plugin} {} needs Kubernetes 1.{}; name an older release as cluster.networkChart.version",
            chart.version, chart.oldest_minor
        )));
    }
    if !chart.can_replace_kube_proxy && !cluster.has_kube_proxy() {
        return Err(fault(format!(
            "{plugin} reaches the API through kube-proxy; set kubeProxy.enabled back to true"
        )));
    }
    let upstream = chart.repository.parse().map_err(fault)?;
    let repository = stated
        .repository
        .clone()
        .or(stated.chart.is_none().then_some(upstream));
    let name = stated.chart.clone().unwrap_or(Line(chart.chart.into()));
    let is_remote = repository.is_some() || name.contains("://");
    let source = AddonSource {
        chart: Some(name),
        repository,
        version: stated
            .version
            .clone()
            .or(is_remote.then(|| Line(default_version.into()))),
        release: Some(DnsName(plugin.to_string())),
        namespace: Some(DnsName(chart.namespace.into())),
        values_files: stated.values_files.clone(),
        values: stated.values.clone(),
        ..AddonSource::default()
    };
    let mut item = Item::new(spec, &["cluster", "networkChart"], source, get, report);
    if *stated == Default::default() {
        item.place = spec.place(&["cluster", "networkPlugin"]);
    }
    item.own_values = Some(chart.values(cluster)?);
    Ok(item)
}

/// Adds the images that the chart's operator starts, which no object names.
pub fn add_operator_images(addon: &mut Addon, cluster: &Cluster, chart: &PluginChart) {
    let stated = cluster.spec.cluster.network_chart.version.as_deref();
    let version = stated.unwrap_or(unstated_version(cluster, chart));
    if let Some(object) = addon.objects.first_mut() {
        object.images.extend(
            chart
                .operator_images
                .iter()
                .map(|image| format!("{image}:{version}")),
        );
    }
}

/// The chart's version where the spec states none.
fn unstated_version<'a>(cluster: &'a Cluster, chart: &PluginChart) -> &'a str {
    let locked = cluster.locked.versions.chart(&chart.plugin.to_string());
    locked.unwrap_or(chart.version)
}
