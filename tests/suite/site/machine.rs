//! This test boots one machine from Debian's cloud image, with the image's own kernel, GRUB and cloud-init.
//!
//! The test starts qemu itself, because it needs a VLAN switch, which `nodebake try` does not have.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::bake::sh;
use crate::boot::api::Api;
use crate::boot::site::TestNetwork;
use crate::boot::{roots, workload};
use crate::cli::assert_has;
use crate::support::{Project, Run, lab, rehearsal};

const PATIENCE: Duration = Duration::from_secs(1800);
const MACS: [&str; 2] = ["52:54:00:00:00:0a", "52:54:00:00:00:0b"];
/// The 802.1Q tag of VLAN 100.
const TAG: [u8; 4] = [0x81, 0, 0, 100];

/// A running machine, which is killed when this value is dropped.
struct Machine {
    qemu: std::process::Child,
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}

struct SwitchPort {
    socket: UnixDatagram,
    /// The path of qemu's socket at the other end.
    peer: PathBuf,
}

/// Starts a switch with a trunk to each of the machine's two ports, and returns qemu's arguments for it.
/// The switch carries qemu's own network on VLAN 100, and drops any other frame.
fn switch(project: &Project) -> String {
    let ports = ["port0", "port1", "uplink"].map(|name| {
        let socket = UnixDatagram::bind(project.path(&format!("{name}.switch"))).unwrap();
        let peer = project.path(&format!("{name}.qemu"));
        SwitchPort { socket, peer }
    });
    let ports = Arc::new(ports);
    let active = Arc::new(AtomicUsize::new(0));
    for from in 0..3 {
        let ports = ports.clone();
        let active = active.clone();
        std::thread::spawn(move || {
            let mut frame = [0; 65536];
            while let Ok(length) = ports[from].socket.recv(&mut frame) {
                let (addresses, rest) = frame[..length].split_at(12);
                let (to, frame) = match rest.strip_prefix(&TAG) {
                    _ if from == 2 => (
                        active.load(Ordering::Relaxed),
                        [addresses, &TAG, rest].concat(),
                    ),
                    Some(rest) => {
                        active.store(from, Ordering::Relaxed);
                        (2, [addresses, rest].concat())
                    }
                    None => continue,
                };
                let _ = ports[to].socket.send_to(&frame, &ports[to].peer);
            }
        });
    }
    let link = |name: &str| {
        format!(
            "-netdev dgram,id={name},local.type=unix,local.path={name}.qemu,remote.type=unix,remote.path={name}.switch"
        )
    };
    let port = |index: usize| {
        format!(
            "{} -device virtio-net-pci,netdev=port{index},mac={}",
            link(&format!("port{index}")),
            MACS[index]
        )
    };
    let forwards = "hostfwd=tcp:127.0.0.1:6443-:6443,hostfwd=tcp:127.0.0.1:2222-:22";
    let hub = "-netdev hubport,id=a,hubid=0,netdev=uplink -netdev hubport,id=b,hubid=0,netdev=own";
    format!(
        "{} {} {} -netdev user,id=own,{forwards} {hub}",
        port(0),
        port(1),
        link("uplink")
    )
}

/// Makes the spec, the SSH keys of `ops` and `debian`, and the machine's second disk.
fn machine_project() -> Project {
    let project = Project::empty();
    sh(
        &project,
        "for key in ops debian; do ssh-keygen -q -t ed25519 -N '' -f $key; done; truncate -s 3G second.raw",
    );
    let node = json!({
        "roles": ["control-plane", "worker"],
        "address": "10.0.2.15",
        "network": {
            "interface": "bond0", "bond": {"interfaces": MACS}, "vlan": 100, "mtu": 1400,
            "addresses": "10.0.2.15/24", "gateway": "10.0.2.2", "routes": [{"to": "198.51.100.0/24", "via": "10.0.2.9", "metric": 7}],
        },
        "users": {"ops": {"sshKeys": project.read("ops.pub"), "sudo": true}},
        "ntp": {"servers": "10.0.2.2"},
        "kernelArgs": ["hugepages=4", "transparent_hugepage=never"],
        "disks": [{"device": "/dev/disk/by-id/virtio-second", "mount": "/var/lib/containerd"}],
        "files": [{"path": "/var/lib/containerd/baked", "content": "below the mount point"}],
    });
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": lab::version("1.34")},
        "nodes": {"one": node},
        "artifacts": {"binaries": lab::binaries("1.34"), "images": [lab::images("1.34")]},
        "cluster": {"etcd": {"version": lab::etcd_version("1.34")}},
    });
    project.write("nodebake.yaml", spec.to_string());
    project
}

fn bake_and_verify(project: &Project) {
    let mut bake = project.command(&[
        "bake",
        "--strict",
        "--no-provenance",
        "-o",
        "one.qcow2",
        "--base",
    ]);
    bake.arg(rehearsal::slow_base("cloud/base.qcow2"))
        .env_remove("NODEBAKE_OFFLINE")
        .succeeds();
    project.ok(&["verify", "--strict", "one.qcow2"]);
}

fn write_cloud_init_seed(project: &Project) {
    let user_data = format!(
        "#cloud-config\nssh_pwauth: true\nssh_authorized_keys: [{}]",
        project.read("debian.pub").trim()
    );
    crate::trial::seed(
        project,
        "cidata",
        &[
            ("meta-data", "instance-id: one".into()),
            ("user-data", user_data),
        ],
    );
}

/// Runs a command on the machine as `user`, and returns stdout. It tries again until the machine accepts logins.
fn run_over_ssh(
    site: &TestNetwork,
    project: &Project,
    started: Instant,
    user: &str,
    command: &str,
) -> String {
    loop {
        let mut ssh = site.network.command("ssh");
        ssh.args("-F none -p 2222 -o BatchMode=yes -o ConnectTimeout=20 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i".split(' '));
        let outcome = ssh
            .arg(project.path(user))
            .args([&format!("{user}@127.0.0.1"), command])
            .outcome();
        if outcome.code != Some(255) || started.elapsed() > PATIENCE / 2 {
            assert_eq!(outcome.code, Some(0), "{command}: {outcome}");
            break outcome.stdout;
        }
        std::thread::sleep(Duration::from_secs(3));
    }
}

fn assert_settings_took_effect(ssh: impl Fn(&str, &str) -> String, started: Instant) {
    let said = ssh(
        "ops",
        "sudo id -un; cat /proc/cmdline /proc/net/bonding/bond0; ip -d link show vlan100; ip route; timedatectl show-timesync; sudo sshd -T; sudo cat /var/lib/containerd/baked",
    );
    println!("{:>4} s  logged in", started.elapsed().as_secs());
    assert_has(
        &said,
        &[
            "root\n",
            "hugepages=4 transparent_hugepage=never",
            "active-backup",
            MACS[0],
            MACS[1],
            "vlan100@bond0",
            "mtu 1400",
            "198.51.100.0/24 via 10.0.2.9 dev vlan100 proto static metric 7",
            "ServerName=10.0.2.2",
            "passwordauthentication no",
            "below the mount point",
        ],
    );
}

#[test(tier = Site, needs = [
    roots::NEEDS, FullRun(&[Lab("cloud")]), Tool("qemu-system-x86_64"), Tool("genisoimage"),
    Tool("ssh"),
])]
fn a_machine_has_its_login_kernel_arguments_disk_and_bond() {
    let project = machine_project();
    bake_and_verify(&project);

    write_cloud_init_seed(&project);
    let words = format!(
        "{} -accel tcg,thread=multi -machine q35 -smp 2 -m 2048 -display none -bios /usr/share/ovmf/OVMF.fd -device virtio-rng-pci \
        -drive file=one.qcow2,if=virtio,cache=unsafe -drive file=seed.iso,format=raw,if=virtio,readonly=on \
        -drive file=second.raw,format=raw,if=none,id=second,cache=unsafe -device virtio-blk-pci,drive=second,serial=second",
        switch(&project)
    );
    rehearsal::stop_before("the boot");
    let site = TestNetwork::create();
    let mut qemu = site.network.command("qemu-system-x86_64");
    let _machine = Machine {
        qemu: qemu
            .args(words.split(' '))
            .current_dir(project.root())
            .spawn()
            .unwrap(),
    };
    let started = Instant::now();
    let ssh = |user: &str, command: &str| run_over_ssh(&site, &project, started, user, command);
    assert_settings_took_effect(ssh, started);
    assert_eq!(ssh("debian", "id -u"), "1000\n");

    let mut api = Api::new(&site, &project, "1.34");
    api.server = Some("127.0.0.1");
    api.patience = PATIENCE / 2;
    api.wait_for_nodes(&["one"]);
    workload::serve(&api, "one");
    let of_pods = "sudo sh -c 'grep -c upperdir=/var/lib/containerd /proc/mounts && lsblk -no SERIAL $(findmnt -no SOURCE /var/lib/containerd)'";
    assert_has(&ssh("ops", of_pods), &["second"]);
    // Installing a kernel package runs update-grub, which must keep the arguments.
    let entries = ssh(
        "ops",
        "sudo update-grub >&2; sudo grep -E '^\\s*linux\\s' /boot/grub/grub.cfg",
    );
    assert!(
        entries.lines().count() > 0
            && entries
                .lines()
                .all(|entry| entry.matches("hugepages=4").count() == 1),
        "{entries}"
    );
    ssh(
        "ops",
        "sudo ip link set $(cat /sys/class/net/bond0/bonding/active_slave) down",
    );
    api.wait(
        "reached over the other port",
        "get --raw=/readyz",
        |answer| answer == "ok",
    );
}
