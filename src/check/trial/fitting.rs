//! The files that a trial adds to its copy of an image: the agent, and the stand-ins for the node's
//! site.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::plan::{Access, Action, Content, FileKind, ImagePath, Plan, RecordedNode};
use nodebake_core::platform::Os;
use serde_json::json;

use super::candidate::Candidate;
use super::segment::Segment;

const AGENT: &str = "/usr/local/sbin/nodebake-try";
const UNIT: &str = "/etc/systemd/system/nodebake-try.service";
/// The agent's unit. It starts early and has no dependencies, so that it also reports a boot that ends in emergency
/// mode.
const UNIT_TEXT: &str = "[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
After=systemd-remount-fs.service systemd-journald.service

[Service]
ExecStart=/usr/local/sbin/nodebake-try
";
/// The pod range of the stand-in bridge. It is reserved for documentation, so no real network uses it.
const STAND_IN_POD_RANGE: &str = "198.51.100.0/24";

/// A machine's network cards, disks and address.
pub struct Hardware {
    pub cards: Vec<Card>,
    /// The disks that are attached after the system disk.
    pub disks: Vec<BlankDisk>,
    pub address: Option<IpAddr>,
}

pub struct Card {
    pub mac: String,
    /// The name that the image expects the card to have, if any.
    name: Option<String>,
}

#[derive(Clone)]
pub struct BlankDisk {
    /// The device path that the image expects, if udev must create it as a link. It is `None` if the disk's position
    /// gives it that name.
    link: Option<String>,
    /// The size is no more than needed, as a node reads all of a disk before it formats it.
    pub gib: u64,
}

impl Hardware {
    pub fn of(candidate: &Candidate, index: usize, segment: &Segment) -> Self {
        let subject = &candidate.subject;
        let mac = |card| format!("52:54:00:6e:{index:02x}:{card:02x}");
        let is_mac = |name: &str| name.len() == 17 && nodebake_core::values::only(name, ":");
        let cards = subject.cards.iter().enumerate().map(|(card, name)| {
            if is_mac(name) {
                Card {
                    mac: name.clone(),
                    name: None,
                }
            } else {
                Card {
                    mac: mac(card),
                    name: Some(name.clone()),
                }
            }
        });
        let mut cards: Vec<_> = cards.collect();
        if cards.is_empty() {
            cards.push(Card {
                mac: mac(0),
                name: None,
            });
        }
        // A `/dev/vdX` name follows from the disk's position. Any other name needs a udev link.
        let place = |device: &str| match device.strip_prefix("/dev/vd")?.as_bytes() {
            [letter @ b'b'..=b'p'] => Some(usize::from(letter - b'a')),
            _ => None,
        };
        let blank = |link, gib| BlankDisk { link, gib };
        let data_disk = subject.data_disk.iter().map(|device| (device, 1));
        let mut disks = Vec::new();
        let mut linked = Vec::new();
        for (device, gib) in data_disk.chain(subject.disks.iter().map(|device| (device, 8))) {
            match place(device) {
                Some(place) => {
                    disks.resize(disks.len().max(place), blank(None, 1));
                    disks[place - 1].gib = gib;
                }
                None => linked.push(blank(Some(device.clone()), gib)),
            }
        }
        disks.extend(linked);
        let stand_in = (index == 0).then_some(segment.first);
        Self {
            cards,
            disks,
            address: subject.addresses.first().copied().or(stand_in),
        }
    }
}

/// Returns the path in the guest of the `--run` script with this index.
pub fn script_path(index: usize) -> String {
    format!("/usr/local/sbin/nodebake-try-{index}")
}

/// A file that the trial adds to its copy of an image.
struct AddedFile {
    path: String,
    text: String,
}

impl AddedFile {
    fn new(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }
}

/// Returns the Plan that adds the trial's files. `has_own_data` is true if `--attach` gives the machine a disk for
/// cloud-init.
pub fn plan(
    candidate: &Candidate,
    hardware: &Hardware,
    segment: &Segment,
    scripts: &[String],
    has_own_data: bool,
) -> Result<Plan> {
    let subject = &candidate.subject;
    let settings = agent_settings(subject, hardware, segment)?;
    let mut files = vec![
        AddedFile::new(AGENT, include_str!("guest.sh")),
        AddedFile::new(UNIT, UNIT_TEXT),
        AddedFile::new("/etc/nodebake-try/settings", settings),
    ];
    for (index, text) in scripts.iter().enumerate() {
        files.push(AddedFile::new(script_path(index), text));
    }
    files.extend(device_names(hardware));
    if candidate.facts.has_program("cloud-init") && !has_own_data {
        files.push(cloud_init_seed(candidate));
    }
    if subject.pod_network.is_none() {
        files.push(pod_bridge(subject));
    }
    let mut actions = vec![Action::Link {
        path: ImagePath::new("/etc/systemd/system/sysinit.target.wants/nodebake-try.service")?,
        target: UNIT.into(),
    }];
    for AddedFile { path, text } in files {
        let mode = if path.starts_with(AGENT) {
            0o755
        } else {
            0o644
        };
        actions.push(Action::File {
            access: Access::root(mode),
            path: ImagePath::new(path)?,
            content: Content::Bytes(text.into()),
            kind: FileKind::Configuration,
        });
    }
    Ok(Plan::of_actions(Os::Linux, "try", actions))
}

/// The shell variables that `guest.sh` reads.
fn agent_settings(
    subject: &RecordedNode,
    hardware: &Hardware,
    segment: &Segment,
) -> Result<String> {
    let kubeconfig = if subject.is_kubeadm {
        "/etc/kubernetes/admin.conf".into()
    } else {
        format!("{}/admin-kubeconfig.yaml", subject.config_dir)
    };
    let address = hardware.address.map(|address| address.to_string());
    let has_static_bootstrap = !subject.cards.is_empty() && !subject.addresses.is_empty();
    let mut settings = String::new();
    for (name, value) in [
        ("address", address.unwrap_or_default()),
        ("is_static", has_static_bootstrap.to_string()),
        ("prefix", segment.prefix.to_string()),
        ("gateway", segment.gateway.to_string()),
        ("gateway_mac", segment.gateway_mac()),
        ("api_port", subject.api_port.to_string()),
        ("bin_dir", subject.bin_dir.clone()),
        ("kubeconfig", kubeconfig),
    ] {
        settings += &format!("{name}={}\n", shlex::try_quote(&value)?);
    }
    Ok(settings)
}

/// The rules that give the network cards and the disks the names that the image expects.
fn device_names(hardware: &Hardware) -> Vec<AddedFile> {
    let mut files = Vec::new();
    for (index, Card { mac, name }) in hardware.cards.iter().enumerate() {
        if let Some(name) = name {
            files.push(AddedFile::new(
                format!("/etc/systemd/network/00-nodebake-try-{index}.link"),
                format!("[Match]\nMACAddress={mac}\nDriver=virtio_net\n\n[Link]\nName={name}\n"),
            ));
        }
    }
    for (index, disk) in hardware.disks.iter().enumerate() {
        if let Some(link) = disk
            .link
            .as_ref()
            .and_then(|link| link.strip_prefix("/dev/"))
        {
            files.push(AddedFile::new(
                format!("/etc/udev/rules.d/70-nodebake-try-{index}.rules"),
                format!("KERNEL==\"vd?\", ATTR{{serial}}==\"blank{index}\", SYMLINK+=\"{link}\"\n"),
            ));
        }
    }
    files
}

/// A NoCloud seed, which stands in for the platform's data.
fn cloud_init_seed(candidate: &Candidate) -> AddedFile {
    let Candidate { subject, label, .. } = candidate;
    let name = if subject.addresses.is_empty() {
        label
    } else {
        &subject.name
    };
    let seed = json!({"meta-data": {"instance-id": label, "local-hostname": name}, "user-data": "#cloud-config\n{}\n"});
    let text = format!(
        "datasource_list: [NoCloud, None]\ndatasource: {}\n",
        json!({"NoCloud": seed})
    );
    AddedFile::new("/etc/cloud/cloud.cfg.d/zzz-nodebake-try.cfg", text)
}

/// A CNI configuration, which stands in for a pod network.
fn pod_bridge(subject: &RecordedNode) -> AddedFile {
    let ipam = json!({"type": "host-local", "subnet": STAND_IN_POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]});
    let bridge = json!({"type": "bridge", "bridge": "cni-try", "isGateway": true, "ipMasq": true, "ipam": ipam});
    let network = json!({"cniVersion": "0.4.0", "name": "nodebake-try", "plugins": [bridge]});
    // The runtime takes the first configuration by name, so any configuration in the image overrides this one.
    let path = format!("{}/zz-nodebake-try.conflist", subject.cni_config_dir);
    AddedFile::new(path, network.to_string())
}
