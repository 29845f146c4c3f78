//! This module makes small bases, which hold no programs, and reads the images baked from them.

use std::process::Command;

use super::sh;
use crate::support::{Project, Run};

/// Makes `tree/`, the files of a Debian with a merged `/usr`.
const TREE: &str = r#"
umask 022
mkdir -p tree/{boot,etc/containerd,usr/{bin,sbin,lib/systemd},var}
cd tree
ln -s usr/bin usr/sbin usr/lib .
head -c 64 /bin/sh >usr/bin/sh
touch usr/lib/systemd/systemd etc/machine-id
ln -s /lib/systemd/systemd usr/sbin/init
echo ID=debian >usr/lib/os-release
ln -s ../usr/lib/os-release etc/
echo root:x:0:0::/root:/bin/sh >etc/passwd
echo root:x:0: >etc/group
echo 'root:*:1::::::' >etc/shadow
chmod 640 etc/shadow
chmod 750 etc/containerd
"#;

/// This script adds empty stand-ins to the working directory for the files that a node needs of its
/// base.
pub const EQUIPMENT: &str = r#"
mkdir -p usr/bin usr/lib/modules/6.1.0 opt/cni/bin
[ -e lib ] || ln -s usr/lib lib
for name in cloud-init conntrack containerd curl ip iptables losetup mount nsenter; do touch "usr/bin/$name"; done
touch opt/cni/bin/bridge
printf 'kernel/%s.ko.xz:\n' overlay veth br_netfilter nf_conntrack xt_comment xt_conntrack xt_mark xt_nat xt_statistic >usr/lib/modules/6.1.0/modules.dep
"#;

pub fn tree(project: &Project) {
    sh(project, &format!("{TREE}{EQUIPMENT}"));
}

/// Makes `base.raw`: a bare ext4 filesystem of 64 MiB.
pub fn bare(project: &Project) {
    tree(project);
    sh(
        project,
        "mke2fs -q -t ext4 -b 4096 -d tree base.raw 64M; chmod 644 base.raw",
    );
}

/// An ext4 filesystem in a raw image. `device` is the name by which e2fsprogs opens it.
pub struct Ext4 {
    device: String,
}

impl Ext4 {
    /// Asserts that the filesystem at this many MiB into the image is sound and cleanly closed.
    #[track_caller]
    pub fn open(project: &Project, image: &str, offset: u64) -> Self {
        let device = format!("{}?offset={}", project.path(image).display(), offset << 20);
        let ext4 = Self { device };
        Command::new("e2fsck")
            .args(["-fn", &ext4.device])
            .succeeds();
        assert!(!ext4.ask("stats -h").contains("needs_recovery"));
        ext4
    }

    /// Returns the answer of debugfs, which is empty for a missing file.
    pub fn ask(&self, request: &str) -> String {
        Command::new("debugfs")
            .args(["-R", request, &self.device])
            .succeeds()
    }

    pub fn text(&self, path: &str) -> String {
        self.ask(&format!("cat {path}"))
    }

    /// Returns the type, mode and owner of a file, such as `regular 0644 0:0`.
    #[track_caller]
    pub fn stat(&self, path: &str) -> String {
        let text = self.ask(&format!("stat {path}"));
        let field = |name| {
            let mut words = text.split_whitespace().skip_while(|word| *word != name);
            words.nth(1).unwrap_or_else(|| panic!("{path} is missing"))
        };
        format!(
            "{} {} {}:{}",
            field("Type:"),
            field("Mode:"),
            field("User:"),
            field("Group:")
        )
    }
}
