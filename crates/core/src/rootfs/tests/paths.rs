use std::path::Path;

use super::{apply_all, gives, refuses};
use crate::plan::{Access, Action};
use crate::rootfs::fixture::*;
use crate::rootfs::{Acl, ReadFs};

#[test]
fn a_link_to_a_directory_survives_and_the_file_lands_behind_it() {
    gives(
        &["lib -> usr/lib", "usr/lib/"],
        vec![directory("/lib", 0o700), file("/lib/x", "new")],
        &["lib -> usr/lib", "usr/lib/x = new"],
    );
}

#[test]
fn links_never_lead_out_of_the_image() {
    let (outside, host) = tree(&["x = host"]);
    let host_path = outside.path().to_str().unwrap();
    for target in [
        host_path.to_owned(),
        format!("../../../../../../..{host_path}"),
    ] {
        let link = format!("etc -> {target}");
        let (_dir, mut root) = tree(&[&link]);
        apply_all(&mut root, &plan([file("/etc/x", "new")])).unwrap();
        assert!(listing(&root).contains(&format!("{}/x = new", &host_path[1..])));
    }
    gives(
        &[&format!("x -> {host_path}/x")],
        vec![file("/x", "new")],
        &["x = new"],
    );
    assert_eq!(listing(&host), ["x = host"]);
}

#[test]
fn existing_directories_keep_their_mode_and_new_ones_get_the_plans() {
    gives(
        &["etc/ 750"],
        vec![
            file_with("/etc/k/ssl/key", "k", Access::root(0o600)),
            directory("/etc/k/ssl", 0o700),
            directory("/etc", 0o755),
            file_with("/root/bin/tool", "t", Access::root(0o4755)),
        ],
        &[
            "etc/ 750",
            "etc/k/ssl/ 700",
            "etc/k/ssl/key 600 = k",
            "root/ 700",
            "root/bin/tool 4755 = t",
        ],
    );
}

#[test]
fn files_and_links_are_replaced_and_leave_no_backup() {
    gives(
        &[
            "m/api.yaml 600 = old",
            "m/unit = old",
            "resolv.conf -> run/stub",
            "run/stub = stub",
        ],
        vec![
            file("/m/api.yaml", "new"),
            link("/m/unit", "/dev/null"),
            file("/resolv.conf", "own"),
        ],
        &[
            "m/api.yaml = new",
            "m/unit -> /dev/null",
            "resolv.conf = own",
            "run/stub = stub",
        ],
    );
}

#[test]
fn what_cannot_be_written_is_refused_before_anything_is() {
    let lib = ["lib -> usr/lib", "usr/lib/"];
    for (before, action, words) in [
        (&["z/"][..], file("/z", ""), "is a directory in the base"),
        (&["z/"], link("/z", "a"), "is a directory in the base"),
        (&lib, file("/lib", ""), "is a directory in the base"),
        (&["z = file"], file("/z/y/x", ""), "/z is not a directory"),
        (&["z = file"], directory("/z", 0o755), "must be a directory"),
        (&["y -> z", "z -> y"], file("/z/x", ""), "loop of links"),
        (
            &[],
            file_with("/z", "", readable_by(0o600, &["nobody"])),
            "no such user",
        ),
    ] {
        refuses(before, vec![file("/a", "first"), action], words);
    }
    refuses(
        &lib,
        vec![file("/lib/x", "1"), file("/usr/lib/x", "2")],
        "another entry also writes",
    );
}

#[test]
fn readers_are_named_by_the_images_accounts() {
    let (_dir, mut root) = tree(&["etc/passwd = mon:x:900:900::/:/bin/false\n", "ssl/ 700"]);
    let plan = plan([
        file_with("/ssl/key", "k", readable_by(0o600, &["kube", "mon", "7"])),
        Action::Directory {
            path: path("/ssl"),
            access: readable_by(0o755, &["kube"]),
        },
        kube(),
    ]);
    for _ in 0..2 {
        apply_all(&mut root, &plan).unwrap();
        let acl = |path| root.acl(Path::new(path)).unwrap().unwrap().to_string();
        assert_eq!(
            acl("/ssl/key"),
            "user::rw-,user:7:r--,user:144:r--,user:900:r--,group::---,mask::r--,other::---"
        );
        assert_eq!(
            acl("/ssl"),
            "user::rwx,user:144:r-x,group::---,mask::r-x,other::---"
        );
    }
}

#[test]
fn a_wider_mask_lets_nobody_else_in() {
    // `user:5:rwx` under `mask::---`, as `chmod 600` leaves it.
    let entries = [
        (1u16, 6u16, u32::MAX),
        (2, 7, 5),
        (4, 4, u32::MAX),
        (16, 0, u32::MAX),
        (32, 0, u32::MAX),
    ];
    let mut value = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        value.extend(
            [
                &tag.to_le_bytes()[..],
                &rights.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    let mut acl = Acl::from_attribute(&value).unwrap();
    assert_eq!(acl.to_attribute(), value);
    acl.add_reader(144, false);
    assert_eq!(
        acl.to_string(),
        "user::rw-,user:5:-wx,user:144:r--,group::---,mask::r--,other::---"
    );
    assert!(Acl::from_attribute(&value[..9]).is_err());
}
