//! The settings that all nodes share.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;
use nodebake_core::document::OneOrMore;
use nodebake_core::oci::ImageName;
use nodebake_core::platform::keywords;
use nodebake_core::values::{
    Address, DnsName, Endpoint, Lifetime, Name, PlainPath, PortRange, San, Subnet,
};

use super::addons::{AddonSpec, NetworkChart};
use super::overrides::Config;
use super::pki::PemSource;
use super::section::{record, section};
use super::security::{Audit, Encryption, Oidc, PodSecurity};
use crate::release::{NGINX_REPOSITORY, NGINX_TAG, Version};

keywords! { Bootstrap { Static = "static", Kubeadm = "kubeadm" } }

keywords! { KubeletServing { Verified = "verified", SelfSigned = "selfSigned" } }

keywords! { NetworkPlugin { None = "none", Bridge = "bridge", Flannel = "flannel", Cilium = "cilium", Calico = "calico" } }

record! {
    Kubernetes {
        /// The Kubernetes version, from 1.17 to 1.37, in three parts, with or without `v`. Gates ignore a suffix.
        version: Version,
        /// `static`: nodebake writes the whole node. `kubeadm`: kubeadm finishes it after boot.
        #[serde(default = "static_bootstrap")]
        bootstrap: Bootstrap,
        /// The registry or repository that holds the Kubernetes, pause, etcd and CoreDNS images.
        #[serde(default = "default_repository")]
        image_repository: ImageName,
        /// Accepts a minor version that is newer than nodebake knows, and applies the newest known rules to it.
        #[serde(default)]
        allow_newer_version: bool,
        /// Full image names that replace the release's defaults.
        #[serde(default)]
        images: Images,
    }
}

fn static_bootstrap() -> Bootstrap {
    Bootstrap::Static
}

pub fn default_repository() -> ImageName {
    ImageName("registry.k8s.io".into())
}

section! {
    Images {
        /// The sandbox image, for both the runtime and the preload.
        pause: Option<ImageName>,
        /// The etcd image. etcd's flags follow the version in this tag, unless `cluster.etcd.version` is set.
        etcd: Option<ImageName>,
        /// The CoreDNS image.
        coredns: Option<ImageName>,
        /// The image of the workers' local load balancer. It needs nginx's stream module.
        nginx: ImageName = ImageName(format!("{NGINX_REPOSITORY}:{NGINX_TAG}")),
    }
}

section! {
    ClusterSpec {
        /// Names the cluster in kubeconfigs.
        name: Name = Name("kubernetes".into()),
        /// The DNS domain of Services.
        dns_domain: DnsName = DnsName("cluster.local".into()),
        /// The subnet of Services, or an IPv4 and an IPv6 subnet. The first subnet's IP family is the cluster's primary family.
        service_subnet: OneOrMore<Subnet> = default_subnet(0),
        /// The subnet of pods. It needs the same IP families as `serviceSubnet`, in the same order.
        pod_subnet: OneOrMore<Subnet> = default_subnet(64),
        /// The prefix length of each node's IPv4 pod range.
        node_prefix_ipv4: u8 = 24,
        /// The prefix length of each node's IPv6 pod range.
        node_prefix_ipv6: u8 = 64,
        /// The ports of NodePort Services, which the kernel is told to keep free.
        node_port_range: PortRange = PortRange(30000, 32767),
        /// The port of the API servers, and of the workers' local load balancer.
        api_port: u16 = 6443,
        /// `HOST:PORT` of an external load balancer. Without this or `vip`, Linux workers run a local nginx.
        endpoint: Option<Endpoint>,
        /// A floating address for the API, which a control-plane node holds while its API server is ready.
        vip: Option<Vip>,
        /// More names and addresses for the API servers' certificates.
        api_sans: Vec<San>,
        /// Whether the API server checks kubelets' certificates. With `verified`, the default, a node with no baked serving certificate requests one, and `kubectl logs` and `exec` work on that node once the request is approved.
        kubelet_serving: Option<KubeletServing>,
        /// The pod network. A new static cluster gets `bridge`, unless its `addons` hold a plugin or it has several nodes on a cloud `provider`. Otherwise the default is `none`, which leaves the network to an add-on. The state remembers the choice.
        network_plugin: Option<NetworkPlugin>,
        /// Changes to the Helm chart of `flannel`, `cilium` or `calico`.
        network_chart: NetworkChart,
        /// Settings of the Calico plugin.
        calico: Calico,
        /// Lets the scheduler place a pod in a different zone from its volume.
        cross_zone_volumes: bool,
        /// Feature gates, for every component that has them.
        feature_gates: BTreeMap<Name, bool>,
        /// Cluster DNS.
        dns: Dns,
        /// The add-ons that the control plane applies, in order. An add-on is applied again when it changes. An item may be just a path or a URL.
        addons: Vec<AddonSpec>,
        /// Settings of etcd, which stores the cluster's data.
        etcd: Etcd,
        /// Encrypts Secrets in etcd, with a key from the state.
        encryption: Option<Encryption>,
        /// Turns on the API servers' audit log.
        audit: Option<Audit>,
        /// Lets users authenticate with tokens from an OpenID Connect provider.
        oidc: Option<Oidc>,
        /// The Pod Security Standards for all namespaces, from Kubernetes 1.23.
        pod_security: Option<PodSecurity>,
        /// Admission plugins to turn on, each with its configuration, such as `EventRateLimit: {limits: […]}`.
        admission: BTreeMap<Name, Config>,
        /// How long a new bootstrap token lasts.
        token_lifetime: Lifetime = Lifetime::days(1),
    }
}

/// Returns `10.233.THIRD.0/18`.
fn default_subnet(third: u8) -> OneOrMore<Subnet> {
    OneOrMore(vec![Subnet(
        Ipv4Net::new_assert(Ipv4Addr::new(10, 233, third, 0), 18).into(),
    )])
}

record! {
    Vip {
        /// A free address on the control plane's segment, outside the range of DHCP.
        address: Address,
        /// The interface that holds the address. The default is the interface that leads to that segment.
        interface: Option<Name>,
        /// The VRRP router ID, from 1 to 255. The default is derived from the address.
        router_id: Option<std::num::NonZeroU8>,
    }
}

impl ClusterSpec {
    /// The one address at which the API is reached, whichever control-plane nodes are up.
    pub fn shared_endpoint(&self) -> Option<Endpoint> {
        let vip = || Some(Endpoint::new(&self.vip.as_ref()?.address, self.api_port));
        self.endpoint.clone().or_else(vip)
    }
}

section! {
    Calico {
        /// Also places `calico` where the kubelet's old exec plugins were.
        exec_plugin: bool,
    }
}

section! {
    Dns {
        /// Whether the control plane applies CoreDNS.
        coredns: bool = true,
        /// The resolver that pods get. The default is address 10 of the service subnet.
        address: Option<Address>,
        /// The DNS servers to which CoreDNS forwards names outside the cluster. The default is the node's own resolvers.
        upstreams: Vec<Address>,
    }
}

section! {
    Etcd {
        /// etcd's version. The default is the one that kubeadm pairs with the Kubernetes release.
        version: Option<Version>,
        /// Where each member keeps its data.
        data_dir: PlainPath = PlainPath("/var/lib/etcd".into()),
        /// The user ID of an `etcd` account that is created to own `dataDir`, as the CIS benchmark asks. By default, root owns `dataDir`.
        owner: Option<std::num::NonZeroU32>,
        /// An etcd of your own, in place of one on each control-plane node.
        external: Option<ExternalEtcd>,
        /// The snapshots that each member takes automatically, in `snapshots` below `dataDir`.
        snapshots: Snapshots,
    }
}

section! {
    Snapshots {
        /// Whether to take snapshots.
        enabled: bool = true,
        /// The time between two snapshots.
        every: Lifetime = Lifetime(Duration::from_secs(12 * 3600)),
        /// How many snapshots to keep.
        keep: u16 = 5,
    }
}

record! {
    ExternalEtcd {
        /// `HOST:PORT` of each member, reached over TLS.
        endpoints: Vec<Endpoint>,
        /// The PEM file of the CA that signed the members' certificates.
        ca: PathBuf,
        /// The PEM file of the API servers' client certificate.
        cert: PathBuf,
        /// The PEM file of that certificate's key, or `{fromEnv: NAME}`.
        key: PemSource,
    }
}
