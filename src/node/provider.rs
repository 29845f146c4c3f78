//! What each platform asks of an image.

use nodebake_core::facts::distributions::{AZURE_AGENT, GOOGLE_AGENT};
use nodebake_core::platform::Provider;

use super::needs::{FIRMWARE, Need, amd64_drivers, drivers, program};

pub struct Platform {
    /// The formats that the platform takes besides qcow2 and raw, from which any other can be exported.
    pub formats: &'static [&'static str],
    /// Its guest programs, and the drivers for its disks and network cards.
    pub needs: &'static [Need],
    /// The unit of its guest agent in the Red Hat family, whose package does not enable it.
    pub red_hat_agent: Option<&'static str>,
    /// cloud-init's data sources. With none, the list is left to the base, or to what writes the disk.
    pub data_sources: &'static [&'static str],
    pub time_server: Option<&'static str>,
    /// The host's own clock, which only chrony can read.
    pub clock: Option<&'static str>,
    /// Whether it has a cloud controller manager.
    pub has_controller: bool,
    /// Whether its network carries packets from and to addresses that are not the machines' own.
    pub passes_pod_addresses: bool,
    pub credentials: Option<Credentials>,
    /// An address of the host's whose port 80 pods must not reach.
    pub guarded_address: Option<&'static str>,
    /// The path and the text of each file that the platform needs.
    pub files: &'static [(&'static str, &'static str)],
    /// The names and addresses of its metadata service and its machines, which no proxy can reach.
    pub own_hosts: &'static [&'static str],
}

/// The kubelet's helper for the platform's registry.
pub struct Credentials {
    pub program: &'static str,
    pub registries: &'static [&'static str],
    pub args: &'static [&'static str],
}

const CLOUD_INIT: Need = program(
    "cloud-init",
    "the platform cannot configure the machine",
    ["cloud-init"; 2],
);
const GROWPART: Need = program(
    "growpart",
    "the node does not use a larger disk",
    ["cloud-guest-utils", "cloud-utils-growpart"],
);
pub const QEMU_AGENT: &str = "qemu-ga";
const AGENT: Need = program(
    QEMU_AGENT,
    "the platform cannot ask the machine for its state",
    ["qemu-guest-agent"; 2],
);
const VIRTIO: Need = drivers(&["virtio_pci", "virtio_blk", "virtio_scsi", "virtio_net"]);

const PLAIN: Platform = Platform {
    formats: &[],
    needs: &[CLOUD_INIT, GROWPART, VIRTIO],
    red_hat_agent: None,
    data_sources: &[],
    time_server: None,
    clock: None,
    has_controller: true,
    passes_pod_addresses: true,
    credentials: None,
    guarded_address: None,
    files: &[],
    own_hosts: &[],
};

#[rustfmt::skip]
pub const PLATFORMS: [(Provider, Platform); 9] = [
    (Provider::Aws, Platform {
        passes_pod_addresses: false,
        formats: &["vhd", "vmdk"],
        needs: &[CLOUD_INIT, GROWPART, drivers(&["nvme", "ena"]), amd64_drivers(&["xen_blkfront"])],
        data_sources: &["Ec2"],
        time_server: Some("169.254.169.123"),
        credentials: Some(Credentials {
            program: "ecr-credential-provider",
            registries: &["*.dkr.ecr.*.amazonaws.com", "*.dkr.ecr.*.amazonaws.com.cn", "*.dkr.ecr-fips.*.amazonaws.com"],
            args: &[],
        }),
        own_hosts: &["169.254.169.254", "fd00:ec2::254", "instance-data", "instance-data.", ".ec2.internal", ".compute.internal"],
        ..PLAIN
    }),
    (Provider::Azure, Platform {
        passes_pod_addresses: false,
        formats: &["vhd"],
        needs: &[
            CLOUD_INIT, GROWPART, drivers(&["hv_vmbus", "hv_storvsc", "hv_netvsc", "vfat", "udf"]),
            program("mount.nfs", "pods get no Azure Files over NFS", ["nfs-common", "nfs-utils"]),
            program(AZURE_AGENT, "no VM extension runs, not even that of Cluster API", ["waagent", "WALinuxAgent"]),
        ],
        red_hat_agent: Some("waagent.service"),
        data_sources: &["Azure"],
        time_server: Some("time.windows.com"),
        clock: Some("/dev/ptp_hyperv"),
        credentials: Some(Credentials {
            program: "acr-credential-provider",
            registries: &["*.azurecr.io", "*.azurecr.cn", "*.azurecr.us"],
            args: &["/etc/kubernetes/azure.json"],
        }),
        guarded_address: Some("168.63.129.16"),
        // Azure's network plugin gives pods the card's further addresses, so the node must not take them.
        files: &[("/etc/cloud/cloud.cfg.d/zz-nodebake-azure.cfg", "datasource: {Azure: {apply_network_config: false}}\n")],
        own_hosts: &["169.254.169.254", "168.63.129.16", ".internal.cloudapp.net"],
        ..PLAIN
    }),
    (Provider::Gce, Platform {
        passes_pod_addresses: false,
        formats: &["tar.gz"],
        needs: &[
            CLOUD_INIT, GROWPART, drivers(&["virtio_pci", "virtio_scsi", "virtio_net", "gve", "nvme"]),
            program(GOOGLE_AGENT, "the machine does not answer for a load balancer's address", ["google-guest-agent"; 2]),
        ],
        red_hat_agent: Some("google-guest-agent.service"),
        data_sources: &["GCE"],
        time_server: Some("metadata.google.internal"),
        credentials: Some(Credentials {
            program: "auth-provider-gcp",
            registries: &["gcr.io", "*.gcr.io", "*.pkg.dev"],
            args: &["get-credentials"],
        }),
        // Go compares names as they are written, and Google's credential provider writes a final dot.
        own_hosts: &["169.254.169.254", "fd20:ce::254", "metadata.google.internal", "metadata.google.internal."],
        ..PLAIN
    }),
    (Provider::Vsphere, Platform {
        formats: &["ova", "vmdk"],
        needs: &[
            CLOUD_INIT, GROWPART, drivers(&["vmxnet3"]), amd64_drivers(&["vmw_pvscsi"]),
            program("vmtoolsd", "a clone gets no user data and reports no address", ["open-vm-tools"; 2]),
        ],
        data_sources: &["VMware", "OVF"],
        // Cluster API would take a pod network's address for the machine's.
        files: &[("/etc/vmware-tools/tools.conf", "[guestinfo]\nexclude-nics=antrea*,cali*,cilium*,cni*,docker*,flannel*,kube-*,lxc*,ovs*,tunl*,veth*,vxlan*\n")],
        ..PLAIN
    }),
    (Provider::Openstack, Platform {
        passes_pod_addresses: false,
        data_sources: &["ConfigDrive", "OpenStack"],
        own_hosts: &["169.254.169.254", "fe80::a9fe:a9fe"],
        ..PLAIN
    }),
    (Provider::Proxmox, Platform {
        needs: &[CLOUD_INIT, GROWPART, VIRTIO, AGENT],
        data_sources: &["NoCloud", "ConfigDrive"],
        has_controller: false,
        ..PLAIN
    }),
    (Provider::Kubevirt, Platform {
        passes_pod_addresses: false,
        formats: &["oci.tar"],
        needs: &[CLOUD_INIT, GROWPART, VIRTIO, AGENT],
        data_sources: &["NoCloud", "ConfigDrive"],
        ..PLAIN
    }),
    (Provider::Nutanix, Platform {
        needs: &[
            CLOUD_INIT, GROWPART, VIRTIO,
            program("iscsid", "pods get no Nutanix volumes", ["open-iscsi", "iscsi-initiator-utils"]),
        ],
        data_sources: &["ConfigDrive"],
        ..PLAIN
    }),
    (Provider::Metal, Platform {
        formats: &["raw.gz", "raw.xz", "raw.zst"],
        needs: &[
            CLOUD_INIT, GROWPART, FIRMWARE,
            drivers(&["ahci", "megaraid_sas", "nvme", "smartpqi", "bnxt_en", "ice", "igc"]),
        ],
        has_controller: false,
        ..PLAIN
    }),
];

impl Platform {
    pub fn of(provider: Provider) -> &'static Self {
        let row = PLATFORMS.iter().find(|(own, _)| *own == provider);
        row.map_or(&PLAIN, |(_, platform)| platform)
    }
}
