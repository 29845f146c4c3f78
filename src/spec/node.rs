//! The settings of one node. `defaults` takes the same keys.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodebake_core::document::{OneOrMore, Overrides};
use nodebake_core::platform::{Arch, InitSystem, Os, OsFamily, Provider, keywords};
use nodebake_core::values::{Address, Device, FilePath, Line, Mode, Name, PlainPath, Taint};

use super::artifacts::{BaseSpec, Checksum, Url};
use super::guards::{Firewall, SelinuxMode};
use super::image::ImageSpec;
use super::machine::{AccountName, Disk, KernelArg, Login, Ntp, Proxy};
use super::network::Network;
use super::overrides::{Config, ExtraArgs};
use super::packages::OsPackages;
use super::runtime::{Containerd, RuntimeConfig};
use super::scripts::Script;
use super::section::{record, section};
use super::services::Services;
use super::windows::WindowsSpec;
use crate::release::{Component, Version};

keywords! { Role { ControlPlane = "control-plane", Worker = "worker" } }

keywords! { Runtime { Containerd = "containerd", Crio = "crio", Docker = "docker", DockerEe = "docker-ee" } }

keywords! { CgroupDriver { Systemd = "systemd", Cgroupfs = "cgroupfs" } }

keywords! { Join { Certificate = "certificate", Token = "token" } }

keywords! { ProxyMode { Iptables = "iptables", Ipvs = "ipvs", Nftables = "nftables" } }

keywords! {
    Leftover {
        AuthorizedKeys = "authorizedKeys",
        Caches = "caches",
        CloudInit = "cloudInit",
        CoreDumps = "coreDumps",
        Enrollment = "enrollment",
        Logs = "logs",
        Network = "network",
        SwapFile = "swapFile",
    }
}

impl Runtime {
    pub fn is_docker(self) -> bool {
        matches!(self, Self::Docker | Self::DockerEe)
    }
}

section! {
    NodeSpec {
        /// The node's roles. A control-plane node that is not also a worker registers with a taint.
        roles: Vec<Role> = vec![Role::Worker],
        /// The groups whose settings the node takes. They override `defaults`.
        groups: Vec<String>,
        /// Lists of groups. A generic node with [a matrix](cluster-api.md#a-release-of-many-images) stands for one node for each choice of a group from every list, named `NODE-GROUP-GROUP`.
        #[serde(skip_serializing)]
        matrix: Vec<Vec<String>>,
        /// The name, size, formats and tags of the image that `bake` writes.
        image: ImageSpec,
        /// One address or a dual-stack pair. It identifies the node, and does not configure an interface. Without an address, the image is generic.
        address: OneOrMore<Address>,
        /// How the node joins the cluster. The default is `certificate` for a Linux node with an address, and `token` for any other.
        join: Option<Join>,
        /// A file on the node, written by cloud-init for example, that holds the bootstrap token. The image then holds no token.
        token_file: Option<PlainPath>,
        /// This node's own Kubernetes release.
        kubernetes: NodeKubernetes,
        /// The operating system.
        os: Os = Os::Linux,
        /// This node's own base, in place of the spec's.
        base: Option<BaseSpec>,
        /// The distribution family. `bake` reads it from the base. For `render` the default is `debian`.
        os_family: Option<OsFamily>,
        /// The init system. `bake` reads it from the base. For `render` the default is `systemd`.
        init_system: Option<InitSystem>,
        /// The CPU architecture. `bake` reads it from the base. For `render` the default is `amd64`.
        arch: Option<Arch>,
        /// The [platform](platforms.md) that the image is for. It brings that platform's guest programs, data sources and time source.
        provider: Option<Provider>,
        /// The kubelet's integration with the `provider`.
        cloud: Cloud,
        /// The container runtime. `docker-ee` is another name for `docker`.
        runtime: Runtime = Runtime::Containerd,
        /// The cgroup driver of both the kubelet and the runtime. The default is `systemd`, or `cgroupfs` under sysvinit.
        cgroup_driver: Option<CgroupDriver>,
        /// The node's labels. The control plane sets the labels that a kubelet may not set itself, such as `node-role.kubernetes.io/edge`.
        labels: BTreeMap<String, String>,
        /// Taints that the kubelet registers with, each as `KEY[=VALUE]:EFFECT`.
        taints: Vec<Taint>,
        /// Static network configuration. Without it, the base's networking is left alone, except that DHCP is added as a last resort.
        network: Option<Network>,
        /// What is opened in the base's [firewall](security.md#firewalls), if it has one.
        firewall: Firewall,
        /// The mode of [SELinux](security.md#selinux). The default is the base's.
        selinux: Option<SelinuxMode>,
        /// The users who may log in, by name.
        users: BTreeMap<AccountName, Login>,
        /// The proxy through which the node reaches hosts outside the cluster.
        proxy: Option<Proxy>,
        /// Files of CA certificates, in PEM or DER, for the system's store. The runtime and the control plane trust them too.
        trusted_cas: OneOrMore<PathBuf>,
        /// Time synchronization, by chrony or systemd-timesyncd, whichever the base has.
        ntp: Option<Ntp>,
        /// More arguments for the kernel, in the base's boot loader.
        kernel_args: Vec<KernelArg>,
        /// Extra disks. A blank disk is formatted, and gets the files that the image has below its mount point.
        disks: Vec<Disk>,
        /// systemd units of the base, of its packages or of your `files`.
        services: Services,
        /// Directories in a Linux image.
        paths: Paths,
        /// The `kube` system account.
        user: User,
        /// Kernel modules and sysctls.
        kernel: Kernel,
        /// The kubelet.
        kubelet: Kubelet,
        /// kube-proxy.
        kube_proxy: KubeProxy,
        /// kube-apiserver, on control-plane nodes.
        api_server: StaticPod,
        /// kube-controller-manager, on control-plane nodes.
        controller_manager: StaticPod,
        /// kube-scheduler, on control-plane nodes.
        scheduler: Scheduler,
        /// etcd, on control-plane nodes.
        etcd: StaticPod,
        /// A second disk for etcd's data and snapshots, on control-plane nodes. It outlives the image.
        data_disk: Option<DataDisk>,
        /// containerd.
        containerd: Containerd,
        /// CRI-O. Its `config` is merged into a drop-in of `crio.conf.d`.
        crio: RuntimeConfig,
        /// Docker. Its `config` is merged into `daemon.json`.
        docker: RuntimeConfig,
        /// Your own files. Layers merge them by path.
        files: Vec<FileSpec>,
        /// Packages from the repositories of a Linux base, which `bake` installs.
        os_packages: OsPackages,
        /// `.deb` or `.rpm` files, or folders of them, that `bake` installs before it writes any file. There is no network, so include what they depend on.
        packages: OneOrMore<PathBuf>,
        /// [Scripts and Ansible playbooks](scripts.md) that `bake` runs in the image, in order, after the files are written: as root, and with no service running.
        run: Vec<Script>,
        /// The cleanup at the end of the bake of a generic Linux image.
        sysprep: Sysprep,
        /// Settings for `os: windows`.
        windows: WindowsSpec,
    }
}

impl NodeSpec {
    pub fn is_control_plane(&self) -> bool {
        self.roles.contains(&Role::ControlPlane)
    }

    pub fn extra_args(&self, component: Component) -> &ExtraArgs {
        match component {
            Component::Kubelet => &self.kubelet.extra_args,
            Component::KubeProxy => &self.kube_proxy.extra_args,
            Component::ApiServer => &self.api_server.extra_args,
            Component::Scheduler => &self.scheduler.extra_args,
            Component::ControllerManager => &self.controller_manager.extra_args,
        }
    }

    /// Whether the node has no address, so that its image can be cloned.
    pub fn is_generic(&self) -> bool {
        self.address.is_empty()
    }

    pub fn joins_by_token(&self) -> bool {
        self.join == Some(Join::Token)
            || self.is_generic()
            || (self.os == Os::Windows && self.join.is_none())
            || (self.token_file.is_some() && self.join.is_none() && !self.is_control_plane())
    }
}

section! {
    NodeKubernetes {
        /// Overrides `kubernetes.version` for this node, within the skew that Kubernetes supports.
        version: Option<Version>,
    }
}

section! {
    Cloud {
        /// Gives the kubelet `--cloud-provider=external`. The node then runs no ordinary pod until the platform's cloud controller manager has seen it.
        external: bool,
        /// Lets the kubelet log in to the platform's registry, using the platform's credential provider from `artifacts.binaries`. It needs Kubernetes 1.26.
        credential_provider: bool,
    }
}

section! {
    Paths {
        /// Configuration files and kubeconfigs.
        config: PlainPath = PlainPath("/etc/kubernetes".into()),
        /// Static pods. The default is `manifests` below `config`.
        manifests: Option<PlainPath>,
        /// Certificates and keys. The default is `ssl` below `config`.
        certs: Option<PlainPath>,
        /// Binaries and scripts.
        bin: PlainPath = PlainPath("/usr/local/bin".into()),
        /// CNI plugins. The default is `/opt/cni/bin`, with links to any plugins that a package installed.
        cni_bin: Option<PlainPath>,
        /// CNI configuration.
        cni_config: PlainPath = PlainPath("/etc/cni/net.d".into()),
        /// The local load balancer's configuration.
        nginx: PlainPath = PlainPath("/etc/nginx".into()),
        /// Image archives, and the marker files that first boot leaves.
        data: PlainPath = PlainPath("/var/lib/nodebake".into()),
    }
}

section! {
    User {
        /// The user ID.
        uid: u32 = 144,
        /// The group ID.
        gid: u32 = 144,
    }
}

section! {
    Kernel {
        /// More modules to load at boot.
        modules: Vec<Name>,
        /// More sysctls. Null removes a sysctl that nodebake sets.
        sysctls: Overrides<Line>,
    }
}

section! {
    Kubelet {
        /// Extra command-line flags.
        extra_args: ExtraArgs,
        /// Merged into the `KubeletConfiguration`.
        config: Config,
        /// Users who may read the kubelet's certificates, keys and kubeconfig, by POSIX ACL.
        readers: Vec<Name>,
    }
}

section! {
    KubeProxy {
        /// Whether to run kube-proxy. Turn it off for a network plugin that replaces it.
        enabled: bool = true,
        /// The proxy mode on Linux. `nftables` needs Kubernetes 1.29.
        mode: ProxyMode = ProxyMode::Iptables,
        /// Extra command-line flags.
        extra_args: ExtraArgs,
        /// Merged into the `KubeProxyConfiguration`.
        config: Config,
    }
}

section! {
    StaticPod {
        /// Extra command-line flags.
        extra_args: ExtraArgs,
        /// Extra host paths to mount in the pod, such as an audit policy and its log.
        mounts: Vec<Mount>,
    }
}

section! {
    Scheduler {
        /// Extra command-line flags.
        extra_args: ExtraArgs,
        /// Merged into the `KubeSchedulerConfiguration`.
        config: Config,
        /// Extra host paths to mount in the pod.
        mounts: Vec<Mount>,
    }
}

record! {
    DataDisk {
        /// The whole disk or a partition, such as `/dev/vdb` or a name in `/dev/disk/by-id`.
        device: Device,
    }
}

record! {
    Mount {
        /// The path on the node.
        path: PlainPath,
        /// The path inside the pod. The default is the same path.
        at: Option<PlainPath>,
        /// Whether the pod may write there. A writable path is a directory, and is created if it is missing.
        #[serde(default)]
        writable: bool,
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

record! {
    FileSpec {
        /// The file's path in the image.
        path: FilePath,
        /// The file's text, which may be [a secret from elsewhere](secrets.md#keeping-secrets-out-of-the-spec). Give one of `content`, `source`, `url` and `link`.
        content: Option<String>,
        /// A file to copy, or a folder to copy with all its contents.
        source: Option<PathBuf>,
        /// Where to download the file from. It may have [placeholders](cluster-api.md#placeholders) such as `{arch}`. The lock file pins it, and it never counts as a secret.
        url: Option<Url>,
        /// For a `url`: `sha256:HEX` or `sha512:HEX`, or the URL of a list of checksums. Without it, the first download is trusted.
        checksum: Option<Checksum>,
        /// The `url` is an archive, and this is the path of the one file to take from it. It may have placeholders too.
        member: Option<Line>,
        /// The `url` is an archive, which is unpacked into the folder `path`. nodebake reads zip and tar, which may be compressed with gzip, xz or zstd.
        #[serde(default, skip_serializing_if = "is_default")]
        unpack: bool,
        /// With `unpack`, how many leading folders to drop from each path in the archive.
        #[serde(default, skip_serializing_if = "is_default")]
        strip_components: u8,
        /// The target of a symbolic link.
        link: Option<Line>,
        /// The file's mode, in octal. The default is `0644`, or `0755` for a `source` that is executable. It is `0600` or `0700` for a private key, and for a `source` that others may not read. A file that others may not read counts as a secret.
        mode: Option<Mode>,
        /// The file's owner: `root` (the default), `kube` or a user ID.
        owner: Option<Name>,
        /// The file's group: `root` (the default), `kube` or a group ID.
        group: Option<Name>,
    }
}

section! {
    Sysprep {
        /// The account that built the base, or several. Each is removed with its home, keys and sudo rules.
        user: OneOrMore<Name>,
        /// What the cleanup leaves as it is in the base. `cloudInit` is cloud-init's state and the settings that installers add to it. `network` is the network files that cloud-init or an installer generated, and the build machine's name in `/etc/hosts`.
        keep: Vec<Leftover>,
    }
}
