//! This test bakes one node from a base that is laid out like Ubuntu's cloud image.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::small::{self, Ext4};
use super::{NEEDS, project, sh};
use crate::support::Project;

const SPEC: &str = r#"
nodes:
  w1:
    address: 10.0.0.2
    kubelet: {readers: [kube]}
    files:
      - {path: /lib/x, content: "through the link\n"}
      - {path: /etc/containerd/it's, source: odd, mode: "4750", owner: kube, group: "7"}
      - {path: /var/lib/data, content: "on var\n"}
      - {path: /tmp/lost, content: ""}
      - {path: /opt/big, source: big}
"#;

/// The root is numbered first and lies last, after `/var`. The base uses SELinux.
const BASE: &str = r#"
printf '%s\n' 'PARTLABEL=data /var ext4 defaults' 'tmpfs /tmp tmpfs defaults' '/swap none swap sw' >tree/etc/fstab
contexts=tree/etc/selinux/own/contexts/files/file_contexts
mkdir -p $(dirname $contexts)
printf 'SELINUX=enforcing\nSELINUXTYPE=own\n' >tree/etc/selinux/config
printf '%s\n' '/.* u:r:default_t:s0' '/etc(/.*)? u:r:etc_t:s0' '/etc/kubernetes -d u:r:kube_t:s0' \
    '/usr/share/x -- u:r:x_t:s0' '/opt/big <<none>>' >$contexts
echo '/usr/lib /usr/share' >$contexts.subs_dist
yes 'an old secret' | head -c 65536 >tree/etc/hostname || true
truncate -s 96M base.raw
printf '%s\n' 'label: gpt' 'base.raw15: start=1MiB, size=16MiB, name=data' \
    'base.raw1: start=17MiB, size=78MiB, attrs=LegacyBIOSBootable' | sfdisk -q base.raw
echo 'boot code' | dd of=base.raw conv=notrunc status=none
mke2fs -q -t ext4 -E offset=$((1 << 20)) base.raw 16M
mke2fs -q -t ext4 -b 4096 -E offset=$((17 << 20)) -d tree base.raw 78M
qemu-img convert -O qcow2 base.raw base.img
chmod 444 base.img
cp base.img before
head -c 3000001 /dev/urandom >odd
truncate -s 400M big
cat odd >>big
"#;

/// Runs the bake under a strict umask, as a user other than root. Returns stderr and peak KiB.
fn bake_unprivileged(project: &Project) -> (String, u64) {
    // The build directory may be out of another user's reach.
    fs::copy(env!("CARGO_BIN_EXE_nodebake"), project.path("nodebake")).unwrap();
    let mut script =
        "./nodebake bake --no-provenance --skip-tags artifacts --offline --base base.img --size 1G -o out.raw"
            .to_owned();
    if rustix::process::geteuid().is_root() {
        sh(project, "chown -R 65534 .");
        script = format!("setpriv --reuid 65534 --regid 65534 --clear-groups {script}");
    }
    let mut child = Command::new("sh")
        .args(["-c", &format!("umask 077; exec {script}")])
        .current_dir(project.root())
        .env("HOME", project.root())
        .env_remove("XDG_RUNTIME_DIR")
        .env_remove("LIBGUESTFS_BACKEND_SETTINGS")
        .stdout(Stdio::null())
        .stderr(fs::File::create(project.path("log")).unwrap())
        .spawn()
        .unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let mut words = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        peak = words.nth(1).map_or(peak, |kib| kib.parse().unwrap());
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success(), "{}", project.read("log"));
    (project.read("log"), peak)
}

fn assert_partition_table_is_kept(project: &Project) {
    let table = |image| {
        sh(
            project,
            &format!(
                "sfdisk -d {image} | grep -E 'start=|label-id' | sed 's/size= *[0-9]*//; s/^[a-z]*.raw//'"
            ),
        )
    };
    assert_eq!(table("out.raw"), table("base.raw"));
    assert!(sh(project, "sfdisk --verify out.raw 2>&1").contains("No errors detected"));
}

/// Checks the contents, modes and owners of the files.
fn assert_files(project: &Project, root: &Ext4, var: &Ext4) {
    assert_eq!(var.text("/lib/data"), "on var\n");
    assert_eq!(root.text("/usr/lib/x"), "through the link\n");
    assert_eq!(root.text("/etc/machine-id"), "");
    assert!(root.text("/etc/passwd").contains("\nkube:x:144:144:"));
    assert!(root.text("/etc/shadow").contains("\nkube:!"));
    assert!(root.text("/etc/fstab").contains("\n# nodebake: /swap"));
    for (path, expected) in [
        ("/lib", "symlink 0777"),
        ("/etc/containerd", "directory 0750"),
        ("/etc/shadow", "regular 0640"),
        ("/etc/machine-id", "regular 0644"),
        ("/opt", "directory 0755 0:0"),
        ("/usr/lib/x", "regular 0644 0:0"),
        ("/etc/containerd/it's", "regular 04750 144:7"),
        ("/etc/kubernetes/ssl/kube-proxy-key.pem", "regular 0600 0:0"),
    ] {
        assert!(
            root.stat(path).starts_with(expected),
            "{path}: {}",
            root.stat(path)
        );
    }
    for (path, source) in [("/etc/containerd/it's", "odd"), ("/opt/big", "big")] {
        root.ask(&format!("dump {path} {}", project.path("dump").display()));
        sh(project, &format!("cmp dump {source}"));
    }
}

fn assert_acl_and_labels(root: &Ext4, var: &Ext4) {
    // Tag 2 is a named user, 4 is reading, and 0x90 is 144.
    let acl = root.ask("ea_get -x /etc/kubernetes/ssl/node-w1-key.pem system.posix_acl_access");
    assert!(acl.contains("02 00 04 00 90 00 00 00"), "{acl}");
    for (path, label) in [
        ("/etc/kubernetes", "kube_t"),
        ("/etc/fstab", "etc_t"),
        ("/etc/systemd/system/swap.target", "etc_t"),
        ("/usr/lib/x", "x_t"),
    ] {
        let found = root.ask(&format!("ea_list {path}"));
        assert!(
            found.contains(&format!(r#""u:r:{label}:s0\000""#)),
            "{path}: {found}"
        );
    }
    assert_eq!(root.ask("ea_list /opt/big"), "");
    assert!(var.ask("ea_list /lib/data").contains("default_t"));
}

#[test(needs = [NEEDS])]
fn a_base_is_grown_written_and_labelled_without_root() {
    let project = project(SPEC);
    small::tree(&project);
    sh(&project, BASE);
    let (log, peak) = bake_unprivileged(&project);
    assert!((1..100 << 10).contains(&peak), "{peak} KiB");
    assert!(log.contains("out.raw holds private keys"), "{log}");
    assert!(
        log.contains("/tmp/lost: it will be hidden at boot"),
        "{log}"
    );
    let output = project.path("out.raw").metadata().unwrap();
    assert_eq!(
        (output.len(), output.permissions().mode() & 0o777),
        (1 << 30, 0o600)
    );
    sh(
        &project,
        "cmp base.img before; cmp -n 440 base.raw out.raw; ! grep -q 'an old secret' out.raw",
    );

    assert_partition_table_is_kept(&project);

    let root = Ext4::open(&project, "out.raw", 17);
    let var = Ext4::open(&project, "out.raw", 1);
    assert_files(&project, &root, &var);

    assert_acl_and_labels(&root, &var);
}
