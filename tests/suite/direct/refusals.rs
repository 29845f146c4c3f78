//! The direct engine refuses what it cannot do safely, and names the libguestfs engine instead.

use super::{BARE, BaseProject, GPT, MBR, OFFSET, SPEC};
use crate::support::Run;

impl BaseProject {
    /// Asserts exit status 2, and that nothing was written.
    #[track_caller]
    fn refusal(&self, flags: &str) -> String {
        let base = self.bytes("base.raw");
        let outcome = self.bake(flags);
        assert!(outcome.code == Some(2), "{outcome}");
        assert!(!self.project.path("out.raw").exists());
        assert!(self.bytes("base.raw") == base);
        outcome.stderr
    }

    #[track_caller]
    fn assert_names_guestfs(&self, flags: &str, cause: &str) {
        let said = self.refusal(flags);
        assert!(
            said.contains(cause) && said.contains("--engine guestfs"),
            "{said}"
        );
    }
}

#[test(needs = [BaseProject::NEEDS])]
fn other_filesystems_and_volume_managers() {
    let site = BaseProject::new(GPT);
    let signatures: [(u64, &[u8], &str); 5] = [
        (0, b"XFSB", "xfs"),
        (0x1_0040, b"_BHRfS_M", "btrfs"),
        (3, b"NTFS    ", "NTFS"),
        (512, b"LABELONE", "LVM"),
        (0, b"LUKS\xba\xbe", "LUKS"),
    ];
    for (at, signature, name) in signatures {
        site.format(&[]);
        site.overwrite((1 << 20) + at, signature);
        site.assert_names_guestfs("", &format!("{name} on partition 1"));
    }
}

#[test(needs = [BaseProject::NEEDS])]
fn a_filesystem_that_is_not_clean() {
    let site = BaseProject::new(MBR);
    for (request, cause) in [
        ("feature needs_recovery", "journal that needs recovery"),
        ("ssv state 0", "not cleanly unmounted"),
        ("ssv last_orphan 12", "not cleanly unmounted"),
        ("ssv state 3", "having errors"),
    ] {
        site.format(&[]);
        site.debugfs("base.raw", request);
        site.assert_names_guestfs("", cause);
    }
}

#[test(needs = [BaseProject::NEEDS])]
fn features_that_the_library_does_not_know_or_keep_right() {
    let site = BaseProject::new(BARE);
    for feature in ["FEATURE_I30", "FEATURE_R30"] {
        site.format(&[]);
        site.debugfs("base.raw", &format!("feature {feature}"));
        site.assert_names_guestfs("", "unsupported");
    }
    for feature in ["quota", "inline_data", "bigalloc", "ea_inode", "encrypt"] {
        site.format(&["-O", feature]);
        site.assert_names_guestfs("", feature);
    }
}

#[test(needs = [BaseProject::NEEDS])]
fn selinux_unless_it_is_disabled() {
    let site = BaseProject::new(BARE);
    let configure = |mode: &str| {
        let config = format!("# SELINUX=disabled\nSELINUX={mode}\nSELINUXTYPE=targeted\n");
        site.project.write("root/etc/selinux/config", config);
        site.format(&[]);
    };
    for mode in ["enforcing", "permissive"] {
        configure(mode);
        site.assert_names_guestfs("", "SELinux");
    }
    configure("disabled");
    site.assert_bakes("");
}

#[test(needs = [BaseProject::NEEDS])]
fn packages_and_scripts() {
    let site = BaseProject::new(BARE);
    site.format(&[]);
    site.project.write("tool.deb", "!<arch>\ndebian-binary   ");
    for (setting, cause) in [
        ("packages: [tool.deb]", "install packages"),
        ("run: [{content: 'true'}]", "run the script"),
    ] {
        let spec = format!("{SPEC}defaults:\n  {setting}\n");
        site.project.write("nodebake.yaml", spec);
        site.assert_names_guestfs("", cause);
    }
}

#[test(needs = [BaseProject::NEEDS])]
fn files_on_a_fat_partition_and_bind_mounts() {
    let site = BaseProject::new(GPT);
    site.project.write("root/boot/efi/.keep", "");
    site.project
        .write("root/etc/fstab", "/srv /opt none bind\n");
    site.format(&[]);
    site.assert_names_guestfs("", "mounts /opt from another directory");

    site.project
        .write("root/etc/fstab", "UUID=AB12-CD34 /boot/efi vfat defaults\n");
    site.format(&[]);
    let fat = ["-i", "ab12cd34", "--offset", "2048", "base.raw", "1024"];
    site.tool("mkfs.vfat").args(fat).succeeds();
    let spec = format!("{SPEC}defaults:\n  files: [{{path: /boot/efi/x, content: x}}]\n");
    site.project.write("nodebake.yaml", spec);
    site.assert_names_guestfs("", "on /boot/efi");
    site.project.write("nodebake.yaml", SPEC);
    site.assert_bakes("");
}

#[test(needs = [BaseProject::NEEDS])]
fn growing_a_root_that_is_not_last() {
    let table = "start=8MiB,size=32MiB\nstart=40MiB,size=4MiB";
    let site = BaseProject::new(table);
    site.format(&[]);
    site.assert_names_guestfs("--size 1G", "a partition after its root");
}

#[test(needs = [BaseProject::NEEDS])]
fn damaged_bases() {
    let site = BaseProject::new(GPT);
    site.format(&[]);
    site.overwrite(1024 + 60, b"x");
    site.assert_names_guestfs("", "damaged GPT");

    site.format(&["-O", "metadata_csum"]);
    site.overwrite(OFFSET + 1024 + 0x78, b"x");
    site.assert_names_guestfs("", "checksum");

    site.format(&[]);
    let start = site.bytes("base.raw")[..20 << 20].to_vec();
    site.project.write("base.raw", start);
    assert!(site.refusal("").contains("is truncated"));
}

#[test(needs = [BaseProject::NEEDS])]
fn a_base_without_room() {
    let site = BaseProject::new(MBR);
    site.format(&[]);
    site.project.write("large", vec![1; 30 << 20]);
    let spec = format!("{SPEC}defaults:\n  files: [{{path: /opt/large, source: large}}]\n");
    site.project.write("nodebake.yaml", spec);
    assert!(site.refusal("").contains("--size"));
    site.assert_bakes("--size 100M");
}

#[test(needs = [BaseProject::NEEDS])]
fn an_immutable_file_is_not_replaced() {
    let site = BaseProject::new(BARE);
    site.project.write("root/etc/hostname", "fixed\n");
    site.format(&[]);
    site.debugfs("base.raw", "sif /etc/hostname flags 0x80010");
    let outcome = site.bake("");
    assert!(
        outcome.stderr.contains("/etc/hostname") && outcome.stderr.contains("chattr"),
        "{outcome}"
    );
    assert!(outcome.code != Some(0) && !site.project.path("out.raw").exists());
}
