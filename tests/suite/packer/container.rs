//! The container image of `make dist` bakes for an ordinary user, with no KVM and no privilege.

use std::fs;
use std::os::unix::fs::chown;

use serde_json::{Value, json};

use super::harness::{Disk, in_project};
use crate::cli::assert_has;
use crate::support::{Project, Run, lab, rehearsal, repository};

/// The user that the image names.
const USER: u32 = 1001;

/// The image is made as `make dist` makes it, but from the program under test.
const BUILD: &str = r#"
    install -D "$NODEBAKE" usr/bin/nodebake
    "$SCRIPT" image "$TOOLS" usr image.oci.tar
    version=$("$NODEBAKE" --version)
    mkdir layout
    tar --extract --directory layout --file image.oci.tar
    umoci unpack --image "layout:${version##* }" bundle
    mkdir bundle/rootfs/lab
"#;

const BAKE: &str = r#"
    test "$(id -u)" != 0
    test ! -e /dev/kvm
    grep -q '^CapEff:\s*0*$' /proc/self/status
    nodebake doctor
    nodebake bake --engine guestfs --base lab/base/base.qcow2 -o demo.qcow2 --set "cluster.etcd.version=$ETCD"
    nodebake verify demo.qcow2 --set "cluster.etcd.version=$ETCD"
    age --version && ansible-playbook --version && dnf --version && git --version && jq --version
"#;

/// Completes the runtime's configuration that umoci derived from the image. Like a CI system's, it has the
/// image's user and no device. It also has no capability and no network.
fn configure(project: &Project) {
    let mut config: Value = serde_json::from_str(&project.read("bundle/config.json")).unwrap();
    let process = &mut config["process"];
    assert_eq!(process["user"]["uid"], USER);
    process["terminal"] = json!(false);
    process["capabilities"] = json!({});
    process["noNewPrivileges"] = json!(true);
    process["args"] = json!(["sh", "-exc", BAKE]);
    let etcd = format!("ETCD={}", lab::etcd_version("1.34"));
    process["env"].as_array_mut().unwrap().push(json!(etcd));

    let namespaces = ["mount", "pid", "network", "ipc", "uts"];
    config["linux"]["namespaces"] = json!(namespaces.map(|kind| json!({"type": kind})));
    // A relative path is below the test's own cgroup.
    config["linux"]["cgroupsPath"] = json!(format!("nodebake-{}", std::process::id()));
    config["mounts"].as_array_mut().unwrap().extend([
        json!({"destination": "/lab", "source": lab::path(""), "options": ["rbind", "ro"]}),
        json!({"destination": "/home/nodebake", "source": project.path("work"), "options": ["rbind"]}),
    ]);
    project.write("bundle/config.json", config.to_string());
}

#[test(tier = Release, needs = [Root, Lab("base"), Lab("images/1.34"), FullRun(&[Lab("container"), Tool("runc"), Tool("umoci")])])]
fn an_ordinary_user_bakes_the_demo_in_the_container() {
    let project = Project::empty();
    let demo = fs::read(repository("examples/demo/nodebake.yaml")).unwrap();
    project.write("work/nodebake.yaml", demo);
    std::os::unix::fs::symlink("/lab", project.path("work/lab")).unwrap();
    chown(project.path("work"), Some(USER), Some(USER)).unwrap();
    rehearsal::stop_before("the container image");
    in_project(&project, "sh")
        .args(["-ec", BUILD])
        .env("NODEBAKE", env!("CARGO_BIN_EXE_nodebake"))
        .env("SCRIPT", repository("scripts/container.sh"))
        .env("TOOLS", lab::path("container/tools.tar"))
        .succeeds();
    configure(&project);

    let printed = in_project(&project, "runc")
        .arg("--root")
        .arg(project.path("runtime"))
        .args(["run", "--bundle", "bundle", "nodebake"])
        .succeeds();
    println!("{printed}");
    assert_has(&printed, &["appliance", "emulated"]);
    let disk = Disk::partitioned(project.path("work/demo.qcow2"));
    assert_eq!(disk.text("/etc/hostname").trim(), "demo");
}
