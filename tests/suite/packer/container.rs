//! The container image of `make dist` bakes for an ordinary user, with no KVM and no privilege.

use std::fs;
use std::os::unix::fs::chown;

use serde_json::{Value, json};

use super::harness::{Disk, in_project};
use crate::cli::assert_has;
use crate::support::{Project, Run, lab, rehearsal, repository};

const NOBODY: u32 = 65534;

/// The image is made as `make dist` makes it, but from the program under test.
const BUILD: &str = r#"
    install -D "$NODEBAKE" usr/bin/nodebake
    "$SCRIPT" image "$TOOLS" usr image.oci.tar
    version=$("$NODEBAKE" --version)
    mkdir layout
    tar --extract --directory layout --file image.oci.tar
    umoci unpack --image "layout:${version##* }" bundle
    chmod 0755 . bundle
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

/// Changes the runtime's configuration that umoci derived from the image, so that the user `nobody` can start it.
fn configure(project: &Project) {
    let mut config: Value = serde_json::from_str(&project.read("bundle/config.json")).unwrap();
    let process = &mut config["process"];
    let user = process["user"]["uid"].clone();
    process["terminal"] = json!(false);
    process["capabilities"] = json!({});
    process["args"] = json!(["sh", "-exc", BAKE]);
    let etcd = format!("ETCD={}", lab::etcd_version("1.34"));
    process["env"].as_array_mut().unwrap().push(json!(etcd));
    process.as_object_mut().unwrap().remove("rlimits");

    let mapping = json!([{"containerID": user, "hostID": NOBODY, "size": 1}]);
    let namespaces = ["user", "mount", "pid", "network", "ipc", "uts"];
    config["linux"] = json!({
        "namespaces": namespaces.map(|kind| json!({"type": kind})),
        "uidMappings": mapping,
        "gidMappings": mapping,
    });
    config["mounts"] = json!([
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        {"destination": "/lab", "source": lab::path(""), "options": ["rbind", "ro"]},
        {"destination": "/home/nodebake", "source": project.path("work"), "options": ["rbind"]},
    ]);
    project.write("bundle/config.json", config.to_string());
}

#[test(tier = Release, needs = [Root, Lab("base"), Lab("images/1.34"), FullRun(&[Lab("container"), Tool("crun"), Tool("umoci")])])]
fn an_ordinary_user_bakes_the_demo_in_the_container() {
    let project = Project::empty();
    let demo = fs::read(repository("examples/demo/nodebake.yaml")).unwrap();
    project.write("work/nodebake.yaml", demo);
    std::os::unix::fs::symlink("/lab", project.path("work/lab")).unwrap();
    fs::create_dir(project.path("runtime")).unwrap();
    for folder in ["work", "runtime"] {
        chown(project.path(folder), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    rehearsal::stop_before("the container image");
    in_project(&project, "sh")
        .args(["-ec", BUILD])
        .env("NODEBAKE", env!("CARGO_BIN_EXE_nodebake"))
        .env("SCRIPT", repository("scripts/container.sh"))
        .env("TOOLS", lab::path("container/tools.tar"))
        .succeeds();
    configure(&project);

    let printed = in_project(&project, "setpriv")
        .args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")])
        .args([
            "--clear-groups",
            "--no-new-privs",
            "crun",
            "--cgroup-manager=disabled",
            "--root",
        ])
        .arg(project.path("runtime"))
        .args(["run", "--bundle", "bundle", "nodebake"])
        .succeeds();
    println!("{printed}");
    assert_has(&printed, &["appliance", "emulated"]);
    let disk = Disk::partitioned(project.path("work/demo.qcow2"));
    assert_eq!(disk.text("/etc/hostname").trim(), "demo");
}
