//! The names and tags that image-builder gives its images, by which Cluster API finds them.

use nodebake_core::platform::Provider;

/// The texts have the placeholders of [`Words`](super::words::Words).
pub struct Style {
    /// The format that the platform imports.
    pub format: &'static str,
    pub name: &'static str,
    pub tags: &'static [(&'static str, &'static str)],
    /// Whether the platform keeps the images of all Kubernetes versions under one name.
    pub has_versions_under_name: bool,
    /// Whether names and tags may have only lower-case letters, digits and `-`.
    pub takes_only_labels: bool,
    pub max_name: usize,
}

pub const PLAIN: Style = Style {
    format: "qcow2",
    name: "{os}-{digits}{arm}-kube-v{kubernetes}{own}",
    tags: &[],
    has_versions_under_name: false,
    takes_only_labels: false,
    max_name: 128,
};

const AWS: Style = Style {
    format: "vmdk",
    name: "capa-ami-{os}-{release}{arm}-v{kubernetes}-{time}{own}",
    tags: &[
        ("Name", "{name}"),
        ("arch", "{arch}"),
        ("build_date", "{date}"),
        ("build_timestamp", "{time}"),
        ("containerd_version", "{containerd}"),
        ("distribution", "{title}"),
        ("distribution_release", "{codename}"),
        ("distribution_version", "{release}"),
        ("kubernetes_cni_version", "v{cni}"),
        ("kubernetes_version", "v{kubernetes}"),
    ],
    ..PLAIN
};

const AZURE: Style = Style {
    format: "vhd",
    name: "capi-{os}-{digits}{arm}{own}",
    tags: &[
        ("build_date", "{date}"),
        ("build_timestamp", "{time}"),
        ("creationTimestamp", "{date}"),
        ("distribution", "{os}"),
        ("distribution_release", "{codename}"),
        ("distribution_version", "{digits}"),
        ("galleryImageVersion", "{kubernetes}"),
        ("kubernetes_version", "v{kubernetes}"),
    ],
    has_versions_under_name: true,
    max_name: 80,
    ..PLAIN
};

const GCE: Style = Style {
    format: "tar.gz",
    name: "cluster-api-{os}-{digits}{arm}-v{kubernetes}-{time}{own}",
    tags: &[
        ("build_timestamp", "{time}"),
        ("distribution", "{os}"),
        ("distribution_release", "{codename}"),
        ("distribution_version", "{digits}"),
        ("family", "capi-{os}-{digits}{arm}-k8s-v{series}"),
        ("kubernetes_version", "v{kubernetes}"),
    ],
    takes_only_labels: true,
    max_name: 63,
    ..PLAIN
};

const VSPHERE: Style = Style {
    format: "ova",
    tags: &[
        ("BUILD_DATE", "{date}"),
        ("BUILD_TIMESTAMP", "{time}"),
        ("CNI_VERSION", "v{cni}"),
        ("CONTAINERD_VERSION", "{containerd}"),
        ("DISTRO_ARCH", "{arch}"),
        ("DISTRO_NAME", "{os}"),
        ("DISTRO_VERSION", "{release}"),
        ("KUBERNETES_SEMVER", "v{kubernetes}"),
    ],
    max_name: 80,
    ..PLAIN
};

const OPENSTACK: Style = Style {
    tags: &[
        ("kube_version", "v{kubernetes}"),
        ("os_distro", "{id}"),
        ("os_version", "{release}"),
        ("tags", "k8s,capi"),
    ],
    ..PLAIN
};

pub fn of(provider: Provider) -> Style {
    match provider {
        Provider::Aws => AWS,
        Provider::Azure => AZURE,
        Provider::Gce => GCE,
        Provider::Vsphere => VSPHERE,
        Provider::Openstack => OPENSTACK,
        Provider::Proxmox => Style {
            tags: &[("tags", "{os}-{digits};v{kubernetes}")],
            ..PLAIN
        },
        Provider::Kubevirt => Style {
            format: "oci.tar",
            name: "{os}-{digits}{arm}-container-disk:v{kubernetes}{own}",
            ..PLAIN
        },
        Provider::Nutanix => PLAIN,
        Provider::Metal => Style {
            format: "raw.gz",
            name: "{os}-{digits}{arm}:v{kubernetes}{own}.gz",
            ..PLAIN
        },
    }
}
