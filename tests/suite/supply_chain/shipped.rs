//! `verify` reads the file that ships.

use super::{BAKE, words};
use crate::bake::{sh, small};
use crate::cli::assert_has;
use crate::support::rehearsal;
use crate::verify::{findings, project};

/// Makes copies of the images that are cut short, have one byte changed, or hold two disks.
const SPOIL: &str = r#"
for file in a.ova a.oci.tar a.tar.gz; do
    middle=$(($(stat -c %s $file) * 3 / 4))
    head -c $middle $file >cut-$file
    cp $file changed-$file
    printf 'spoilt' | dd of=changed-$file bs=1 seek=$middle conv=notrunc status=none
done
tar -xf a.ova disk.vmdk; cp disk.vmdk data.vmdk; tar -cf two.ova disk.vmdk data.vmdk
"#;

#[test(tier = Release, needs = [Tool("mke2fs"), Tool("qemu-img"), Tool("qemu-nbd")])]
fn verify_reads_each_format_that_wraps_a_disk_and_refuses_a_damaged_one() {
    let project = project();
    small::bare(&project);
    let images = ["a.ova", "a.tar.gz", "a.oci.tar", "a.raw.zst"];
    let outputs = images.join(" -o ");
    project.ok(&words(&format!(
        "{BAKE} -n pool --no-provenance --size 1G -o {outputs}"
    )));
    rehearsal::stop_before("unpacking each format");
    for image in images {
        // One finding, and no other, shows that the files were read and compared.
        let other = format!("-n pool {image} --set defaults.kubelet.config.maxPods=7");
        let found = findings(&project, &words(&other));
        assert_eq!(found.keys().collect::<Vec<_>>(), ["spec"], "{found:?}");
        assert_eq!(found["spec"].lines().count(), 1, "{found:?}");
    }

    sh(&project, SPOIL);
    for image in &images[..3] {
        for spoilt in [format!("cut-{image}"), format!("changed-{image}")] {
            let stderr = project.refused(&["verify", "--no-spec", &spoilt]);
            assert_has(&stderr, &[&format!("{spoilt} is truncated or damaged")]);
        }
    }
    let stderr = project.refused(&words("verify --no-spec two.ova"));
    assert_has(&stderr, &["two.ova holds several disks"]);
    let stderr = project.refused(&words("verify --no-spec images/0.tar"));
    assert_has(&stderr, &["it is a tar archive, but not an OVA"]);
}
