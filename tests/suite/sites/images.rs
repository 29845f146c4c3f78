//! These tests cover what `inspect`, `verify` and `diff` read from images. `trial::booted` covers disks that have booted.

use serde_json::Value;

use super::nodebake;
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::Run;
use crate::verify::findings;

#[test(needs = [Stock::NEEDS])]
fn an_image_tells_what_it_is_and_how_it_differs_from_another() {
    let stock = Stock::new(&Stock::package("nano", "7"));
    let project = &stock.0;
    let bake = |output: &str, more: &str| {
        let secret =
            format!("defaults.files=[{{path:\t/etc/key,mode:\t'0600',content:\thunter-{output}}}]");
        nodebake(project, &format!("bake --engine direct --base base.raw -n w1 --set cluster.name=edge --set {secret} -o {output}{more}")).succeeds()
    };
    bake("old.qcow2", "");
    assert_has(
        &project.ok(&["inspect", "old.qcow2"]),
        &[
            "cluster      edge\n",
            "w1, worker, 10.77.0.21",
            "kubernetes 1.34.3",
            "days  ",
            "system:node:w1",
            "/usr/local/bin/kubelet",
            "booted       no",
        ],
    );
    let [image, manifest]: [Value; 2] = [
        project.ok(&["inspect", "old.qcow2", "--json"]),
        project.read("old.qcow2.manifest.json"),
    ]
    .map(|text| serde_json::from_str(&text).unwrap());
    assert!(image["image"]["node"]["cluster"] == "edge" && manifest["node"]["cluster"] == "edge");
    assert_has(&project.ok(&["inspect", "base.raw"]), &["no record"]);

    stock.change("sed -i s/7/8/ var/lib/dpkg/status");
    bake("new.raw", " --set defaults.kubelet.config.maxPods=50");
    let text = project.ok(&["diff", "old.qcow2", "new.raw"]);
    assert_has(
        &text,
        &[
            "+maxPods: 50",
            "# - nano 7\n# + nano 8",
            "# /etc/key (step files)\n# its content changes, and is not shown",
        ],
    );
    assert!(!text.contains("hunter"));
    assert_eq!(
        project.ok(&["diff", "new.raw", "new.raw", "--exit-code"]),
        ""
    );
}

#[test(needs = [Stock::NEEDS])]
fn verify_shows_what_was_changed_and_passes_over_what_a_boot_does() {
    let stock = Stock::new(
        "put etc/fstab 'LABEL=data /srv ext4 defaults 0 2\\nLABEL=more /mnt ext4 nofail 0 2\\nnas:/ /media nfs'",
    );
    let project = &stock.0;
    nodebake(
        project,
        "bake --engine direct --base base.raw -n w1 -o w1.raw",
    )
    .succeeds();
    let found = || findings(project, &["-n", "w1", "w1.raw"]);
    assert_eq!(
        found().into_iter().collect::<Vec<_>>(),
        [(
            "mounts".into(),
            "/etc/fstab:1: the boot stops without LABEL=data, which is not on this disk\n".into()
        )]
    );

    let replace = |path: &str, script: &str| {
        stock.sh(&format!("debugfs -R 'dump -p {path} it' w1.raw; {script}; debugfs -w -R 'rm {path}' w1.raw; debugfs -w -R 'write it {path}' w1.raw"))
    };
    let id = "0123456789abcdef0123456789abcdef";
    replace("/etc/machine-id", &format!("echo {id} >it"));
    stock.plant("w1.raw", "/etc/ssh/ssh_host_rsa_key");
    assert_has(&found()["spec"], &["machine-id", "ssh_host_rsa_key"]);
    stock.plant("w1.raw", &format!("/var/log/journal/{id}/system.journal"));
    assert_eq!(
        found().keys().collect::<Vec<_>>(),
        ["mounts", "never-booted"]
    );

    replace(
        "/etc/kubernetes/kubelet-config.yaml",
        "printf 'maxPods: 3\\npassword: hunter2\\n' >>it",
    );
    replace("/etc/hostname", "echo other >it");
    let text = nodebake(project, "verify -n w1 w1.raw").outcome().stdout;
    assert_has(
        &text,
        &[
            "  +maxPods: 3\n",
            "  +password: <secret>\n",
            "/etc/hostname: says other, but the kubelet's certificate is for w1",
        ],
    );
}

#[test]
fn doctor_says_that_it_starts_an_appliance_and_can_be_told_not_to() {
    let project = crate::support::Project::empty();
    assert_has(&project.ok(&["doctor", "--help"]), &["half a minute"]);
    let said = project.run(&["doctor", "--no-appliance"]).stdout;
    assert!(
        said.contains("libguestfs") && !said.contains("appliance"),
        "{said}"
    );
}
