use std::path::Path;

use crate::error::exit_status;
use crate::rootfs::fixture::tree;
use crate::rootfs::mounting::{Filesystem, MountSource, lines, only_root, source_of};

fn filesystem(volume: &'static str, tags: &[(&str, &str)]) -> Filesystem<&'static str> {
    let tags = tags.iter().map(|&(tag, value)| (tag.into(), value.into()));
    Filesystem {
        volume,
        partition: None,
        mapped_name: None,
        tags: tags.collect(),
    }
}

#[test]
fn an_fstab_source_matches_by_uuid_label_partition_or_lvm_name() {
    let filesystems = [
        Filesystem {
            partition: Some(1),
            ..filesystem("efi", &[("UUID", "ab12cd34"), ("PARTLABEL", "EFI system")])
        },
        filesystem("data", &[("LABEL", "data"), ("PARTUUID", "0a0b0c0d-02")]),
        Filesystem {
            mapped_name: Some("os-var".into()),
            ..filesystem("var", &[("LABEL", "data"), ("DM_UUID", "LVM-x")])
        },
    ];
    // UUIDs ignore case, but labels and device-mapper UUIDs do not. /dev/vda is the image's own disk, so an unknown
    // partition of it is `Unlisted`, while another disk or an unknown logical volume is `Elsewhere`.
    for (fields, expected) in [
        ("UUID=AB12-CD34 /x", MountSource::Volume(&"efi")),
        ("/dev/vda1 /x", MountSource::Volume(&"efi")),
        (r"PARTLABEL=EFI\040system /x", MountSource::Volume(&"efi")),
        ("LABEL=data /x", MountSource::Volume(&"data")),
        (
            "/dev/disk/by-partuuid/0A0B0C0D-02 /x",
            MountSource::Volume(&"data"),
        ),
        ("/dev/os/var /x", MountSource::Volume(&"var")),
        (
            "/dev/disk/by-id/dm-uuid-LVM-x /x",
            MountSource::Volume(&"var"),
        ),
        ("/dev/disk/by-id/dm-uuid-LVM-X /x", MountSource::Unlisted),
        ("LABEL=DATA /x", MountSource::Unlisted),
        ("/dev/vda9 /x", MountSource::Unlisted),
        ("/dev/os/home /x", MountSource::Elsewhere),
        ("/dev/vdb1 /x", MountSource::Elsewhere),
        (
            "/srv /x none bind",
            MountSource::Directory(Path::new("/srv")),
        ),
    ] {
        // In the fixture's syntax, `PATH = TEXT` is a file and its content.
        let (_dir, root) = tree(&[&format!("etc/fstab = {fields}")]);
        let lines = lines(&root).unwrap();
        assert_eq!(
            source_of(&lines[0].source, &filesystems),
            expected,
            "{fields}"
        );
    }
}

#[test]
fn a_disk_with_two_roots_is_refused() {
    let place = |number: &u32| format!("partition {number}");
    assert_eq!(only_root("a.raw", &[], place).unwrap(), None);
    assert_eq!(only_root("a.raw", &[2], place).unwrap(), Some(&2));
    let error = only_root("a.raw", &[2, 3, 4], place).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("on partition 2 and partition 3;")
    );
    assert_eq!(exit_status(&error), 2, "the status for bad input");
}
