//! This test runs `nodebake-disks` on a loop device.

use serde_json::json;

use super::logins::rerender;
use crate::boot::roots;
use crate::cli::assert_has;
use crate::day_two::data_disk::Disk;
use crate::init_systems::guest::Guest;

#[test(needs = [Guest::NEEDS])]
fn what_lies_below_the_mount_point_is_kept_through_boots_and_new_images() {
    let node = json!({
        "address": "10.77.0.21",
        "disks": [{"device": "/dev/vdb", "mount": "/srv/data/"}],
        "files": [{"path": "/srv/data/a b/baked", "content": "first\n"}],
    });
    let guest = Guest::new(node);
    let disk = Disk::attach(&guest);
    let boot = |then: &str| {
        guest.succeeds(&format!("nodebake-disks >&2; nodebake-disks; cd /srv/data; mountpoint -q .; {then}; cd /; umount /srv/data"))
    };

    disk.write(b"someone's data", 5 << 20);
    let before = disk.bytes();
    assert_has(
        &guest.shell("nodebake-disks").stderr,
        &["holds data of an unknown kind"],
    );
    assert!(disk.bytes() == before);
    disk.blank();
    let in_use = guest.succeeds("cp /bin/sleep /kubelet; /kubelet 60 & until grep -qx kubelet /proc/$!/comm; do :; done; nodebake-disks");
    assert_has(&in_use, &["at the next boot"]);

    guest.succeeds("echo base >/srv/data/of-base; chmod 711 /srv/data");
    assert_eq!(
        boot("cat */baked of-base; stat -c %a .; echo edited >'a b/baked'; echo own >own"),
        "first\nbase\n711\n"
    );
    assert_eq!(boot("cat */baked"), "edited\n");
    roots::amend(&guest.0, |spec| {
        spec["nodes"]["n"]["files"][0]["content"] = json!("second\n")
    });
    rerender(&guest);
    guest.succeeds("rm -r /etc/nodebake/disks");
    assert_eq!(boot("cat */baked own"), "second\nown\n");

    roots::amend(&guest.0, |spec| {
        spec["nodes"]["n"]["disks"][0]["mount"] = json!("/srv/other")
    });
    rerender(&guest);
    assert_has(
        &guest.shell("nodebake-disks").stderr,
        &["of another node or folder"],
    );
}
