//! What the copy of an image is given, so that it can be asked how it fares and has what its site would lend it.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::plan::{Access, Action, Content, FileKind, ImagePath, Plan};
use nodebake_core::platform::Os;
use serde_json::json;

use super::candidate::Candidate;
use super::segment::Segment;

const AGENT: &str = "/usr/local/sbin/nodebake-try";
const UNIT: &str = "/etc/systemd/system/nodebake-try.service";
/// It runs early and needs nothing, so that it tells of a boot that ends in emergency mode too.
const UNIT_TEXT: &str = "[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
After=systemd-remount-fs.service systemd-journald.service

[Service]
ExecStart=/usr/local/sbin/nodebake-try
";
/// From a range that is kept for documents, and so is nobody's.
const LENT_POD_RANGE: &str = "198.51.100.0/24";

/// A machine's cards and disks, and its place on the segment.
pub struct Hardware {
    /// The MAC addresses, each with the name that the image expects, if any.
    pub cards: Vec<(String, Option<String>)>,
    /// From the second disk on.
    pub disks: Vec<BlankDisk>,
    pub address: Option<IpAddr>,
}

#[derive(Clone)]
pub struct BlankDisk {
    /// The device that the image expects it to be, unless its place makes it that.
    link: Option<String>,
    /// No more than it needs, as a node reads all of a disk before it formats it.
    pub gib: u64,
}

impl Hardware {
    pub fn of(candidate: &Candidate, index: usize, segment: &Segment) -> Self {
        let subject = &candidate.subject;
        let mac = |card| format!("52:54:00:6e:{index:02x}:{card:02x}");
        let is_mac = |name: &str| name.len() == 17 && nodebake_core::values::only(name, ":");
        let cards = subject.cards.iter().enumerate().map(|(card, name)| {
            if is_mac(name) {
                (name.clone(), None)
            } else {
                (mac(card), Some(name.clone()))
            }
        });
        let mut cards = Vec::from_iter(cards);
        if cards.is_empty() {
            cards.push((mac(0), None));
        }
        // A virtio disk's own name follows from its place. Any other is a link.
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
        let lent = (index == 0).then_some(segment.first);
        Self {
            cards,
            disks,
            address: subject.addresses.first().copied().or(lent),
        }
    }
}

/// The path of the user's script of this number.
pub fn script_path(index: usize) -> String {
    format!("/usr/local/sbin/nodebake-try-{index}")
}

/// `has_own_data` is for a machine that is given a disk for cloud-init.
pub fn plan(
    candidate: &Candidate,
    hardware: &Hardware,
    segment: &Segment,
    scripts: &[String],
    has_own_data: bool,
) -> Result<Plan> {
    let subject = &candidate.subject;
    let label = &candidate.label;
    let kubeconfig = if subject.is_kubeadm {
        "/etc/kubernetes/admin.conf".into()
    } else {
        format!("{}/admin-kubeconfig.yaml", subject.config_dir)
    };
    let mut settings = String::new();
    for (name, value) in [
        (
            "address",
            hardware
                .address
                .map(|address| address.to_string())
                .unwrap_or_default(),
        ),
        (
            "is_static",
            (!subject.cards.is_empty() && !subject.addresses.is_empty()).to_string(),
        ),
        ("prefix", segment.prefix.to_string()),
        ("gateway", segment.gateway.to_string()),
        ("gateway_mac", segment.gateway_mac()),
        ("api_port", subject.api_port.to_string()),
        ("bin_dir", subject.bin_dir.clone()),
        ("kubeconfig", kubeconfig),
    ] {
        settings += &format!("{name}={}\n", shlex::try_quote(&value)?);
    }
    let mut files = vec![
        (AGENT.to_owned(), include_str!("guest.sh").to_owned()),
        (UNIT.into(), UNIT_TEXT.into()),
        ("/etc/nodebake-try/settings".into(), settings),
    ];
    files.extend(
        scripts
            .iter()
            .enumerate()
            .map(|(index, text)| (script_path(index), text.clone())),
    );
    for (index, (mac, name)) in hardware.cards.iter().enumerate() {
        let text = name.as_ref().map(|name| {
            format!("[Match]\nMACAddress={mac}\nDriver=virtio_net\n\n[Link]\nName={name}\n")
        });
        files.extend(text.map(|text| {
            (
                format!("/etc/systemd/network/00-nodebake-try-{index}.link"),
                text,
            )
        }));
    }
    for (index, disk) in hardware.disks.iter().enumerate() {
        let link = disk
            .link
            .as_ref()
            .and_then(|link| link.strip_prefix("/dev/"));
        let rule = link.map(|link| {
            format!("KERNEL==\"vd?\", ATTR{{serial}}==\"blank{index}\", SYMLINK+=\"{link}\"\n")
        });
        files.extend(rule.map(|rule| {
            (
                format!("/etc/udev/rules.d/70-nodebake-try-{index}.rules"),
                rule,
            )
        }));
    }
    if candidate.facts.has_program("cloud-init") && !has_own_data {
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
        files.push(("/etc/cloud/cloud.cfg.d/zzz-nodebake-try.cfg".into(), text));
    }
    if subject.pod_network.is_none() {
        let ipam = json!({"type": "host-local", "subnet": LENT_POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]});
        let bridge = json!({"type": "bridge", "bridge": "cni-try", "isGateway": true, "ipMasq": true, "ipam": ipam});
        let network = json!({"cniVersion": "0.4.0", "name": "nodebake-try", "plugins": [bridge]});
        // The runtime takes the first by name, so one of the image's own wins.
        files.push((
            format!("{}/zz-nodebake-try.conflist", subject.cni_config_dir),
            network.to_string(),
        ));
    }
    let mut actions = vec![Action::Link {
        path: ImagePath::new("/etc/systemd/system/sysinit.target.wants/nodebake-try.service")?,
        target: UNIT.into(),
    }];
    for (path, text) in files {
        actions.push(Action::File {
            access: Access::root(if path.starts_with(AGENT) {
                0o755
            } else {
                0o644
            }),
            path: ImagePath::new(path)?,
            content: Content::Bytes(text.into()),
            kind: FileKind::Configuration,
        });
    }
    Ok(Plan::of_actions(Os::Linux, "try", actions))
}
