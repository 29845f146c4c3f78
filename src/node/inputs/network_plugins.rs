//! Recognises the add-ons that give pods their network.

use nodebake_core::document::manifest::{items, text};
use nodebake_core::oci::ImageName;

use super::manifests::{Addon, Manifest, Object};
use crate::spec::NetworkPlugin;

/// The signs by which one plugin is recognised.
struct Signs {
    name: &'static str,
    plugin: Option<NetworkPlugin>,
    /// How the repositories of its images end.
    images: &'static [&'static str],
    /// The kinds and names of its objects.
    objects: &'static [(&'static str, &'static str)],
    /// Parts of the address from which it is downloaded.
    addresses: &'static [&'static str],
}

/// Describes a plugin that `cluster.networkPlugin` has no value for.
const fn other(
    name: &'static str,
    images: &'static [&'static str],
    addresses: &'static [&'static str],
) -> Signs {
    Signs {
        name,
        plugin: None,
        images,
        objects: &[],
        addresses,
    }
}

const KNOWN: [Signs; 8] = [
    Signs {
        name: "Flannel",
        plugin: Some(NetworkPlugin::Flannel),
        images: &["/flannel"],
        objects: &[("ConfigMap", "kube-flannel-cfg")],
        addresses: &["flannel"],
    },
    Signs {
        name: "Cilium",
        plugin: Some(NetworkPlugin::Cilium),
        images: &["/cilium"],
        objects: &[("ConfigMap", CILIUM_CONFIG)],
        addresses: &["/cilium?", "/cilium.y", "/cilium-1."],
    },
    Signs {
        name: "Calico",
        plugin: Some(NetworkPlugin::Calico),
        images: &["/calico/node", "/tigera/operator"],
        objects: &[("ConfigMap", "calico-config"), ("Installation", "default")],
        addresses: &["calico", "tigera"],
    },
    other(
        "Antrea",
        &["/antrea-agent-ubuntu", "/antrea-ubuntu"],
        &["antrea"],
    ),
    other("kindnet", &["/kindnetd", "/kindnet"], &["kindnet"]),
    other("Kube-OVN", &["/kube-ovn"], &["kube-ovn"]),
    other("Weave Net", &["/weave-kube"], &["weave-daemonset"]),
    other(
        "the VPC plugin of AWS",
        &["/amazon-k8s-cni"],
        &["aws-vpc-cni", "aws-k8s-cni"],
    ),
];

pub const CILIUM_CONFIG: &str = "cilium-config";

/// A DaemonSet with one of these in its name configures the CNI too, but only adds to another plugin.
const HELPERS: [&str; 7] = [
    "consul",
    "istio",
    "kuma",
    "linkerd",
    "multus",
    "sriov",
    "whereabouts",
];

pub struct FoundPlugin<'a> {
    /// This is `None` for an unknown DaemonSet that configures the CNI, and so may well be a plugin.
    pub name: Option<&'static str>,
    pub plugin: Option<NetworkPlugin>,
    pub place: &'a str,
}

/// Finds the network plugins among the add-ons. An add-on that has not been downloaded is
/// recognised by its URL.
pub fn find(addons: &[Addon]) -> Vec<FoundPlugin<'_>> {
    let objects = || addons.iter().flat_map(|addon| &addon.objects);
    // In chaining mode, Cilium adds to another plugin and does not provide the network itself.
    let is_chained = objects().any(|object| {
        object.name == CILIUM_CONFIG
            && object
                .text("/data/cni-chaining-mode")
                .is_some_and(|mode| !["none", "portmap"].contains(&mode))
    });
    let mut found = Vec::new();
    for signs in KNOWN
        .iter()
        .filter(|signs| !(is_chained && signs.plugin == Some(NetworkPlugin::Cilium)))
    {
        let by_object = objects()
            .find(|object| signs.match_object(object))
            .map(|object| object.place.as_str());
        let place =
            by_object.or_else(|| addons.iter().find_map(|addon| signs.match_address(addon)));
        found.extend(place.map(|place| FoundPlugin {
            name: Some(signs.name),
            plugin: signs.plugin,
            place,
        }));
    }
    if found.is_empty() && !is_chained {
        let unknown = objects().find(|object| configures_cni(object));
        found.extend(unknown.map(|object| FoundPlugin {
            name: None,
            plugin: None,
            place: &object.place,
        }));
    }
    found
}

impl Signs {
    fn match_object(&self, object: &Object) -> bool {
        let is_own_image = |name: &String| {
            let image = ImageName(name.clone());
            self.images
                .iter()
                .any(|ending| image.repository().ends_with(ending))
        };
        self.objects.contains(&(&object.kind, &object.name))
            || object.images.iter().any(is_own_image)
    }

    fn match_address<'a>(&self, addon: &'a Addon) -> Option<&'a str> {
        let Manifest::Remote(address) = &addon.manifest else {
            return None;
        };
        self.addresses
            .iter()
            .any(|part| address.contains(part))
            .then_some(address)
    }
}

fn configures_cni(object: &Object) -> bool {
    let volumes = items(&object.value, "/spec/template/spec/volumes");
    let mut paths = volumes.filter_map(|volume| text(volume, "/hostPath/path"));
    object.kind == "DaemonSet"
        && paths.any(|path| path.trim_end_matches('/').ends_with("/cni/net.d"))
        && !HELPERS.iter().any(|helper| object.name.contains(helper))
}
