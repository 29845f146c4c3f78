//! These tests cover `nodebake diff`.

use crate::cli::artifacts::docker_archive;
use crate::cli::{CLUSTER, assert_has, rendered};
use crate::support::{Project, Run};

#[test]
fn an_upgrade_shows_files_steps_and_their_gates_and_needs_nothing() {
    let project = Project::new(&format!(
        "{}defaults: {{runtime: docker}}\nartifacts: {{binaries: gone}}\n",
        CLUSTER.replace("v1.34.3", "v1.23.6")
    ));
    let args = ["diff", "--node", "w1", "--to", "kubernetes.version=v1.24.3"];
    let text = project.ok(&args);
    assert_has(
        &text,
        &[
            "# release table: pause 3.6 -> 3.7",
            "# step cri-dockerd-config is added",
            "Kubernetes >=1.24.0",
            "# gate <1.24.0 no longer applies: The kubelet drives Docker itself",
            "--- a/etc/kubernetes/kubelet.env\n+++ b/etc/kubernetes/kubelet.env\n@@",
            "--- /dev/null\n+++ b/etc/systemd/system/cri-docker.service.d/10-nodebake.conf",
        ],
    );
    assert!(!text.contains('\u{1b}'));
    assert_has(
        &project
            .command(&args)
            .env_remove("NO_COLOR")
            .env("CLICOLOR_FORCE", "1")
            .succeeds(),
        &["\u{1b}[32m+KUBELET_ARGS"],
    );
    assert_eq!(project.root().read_dir().unwrap().count(), 1);
}

#[test(needs = [Tool("patch")])]
fn patch_turns_the_old_tree_into_the_new_one() {
    let project = rendered(&[]);
    let change = "cluster.serviceSubnet=10.96.0.0/16";
    project.write(
        "change.diff",
        project.ok(&[
            "diff",
            "-n",
            "w1",
            "--to",
            change,
            "--to",
            "defaults.kubeProxy.mode=ipvs",
        ]),
    );
    project.ok(&[
        "render",
        "-n",
        "w1",
        "--skip-tags",
        "artifacts",
        "--set",
        change,
        "--set",
        "defaults.kubeProxy.mode=ipvs",
        "-o",
        "new",
    ]);
    super::plant(
        &project,
        "if diff -rq --no-dereference out/w1 new; then exit 1; fi; patch -d out/w1 -p1 <change.diff; diff -r --no-dereference -x record.json -x inventory out/w1 new",
    );
}

#[test]
fn another_spec_is_compared_under_the_same_state() {
    let project = rendered(&[]);
    let state = project.read(".nodebake/state.json");
    project.write("next/spec.yaml", CLUSTER);
    assert_eq!(
        project.ok(&["diff", "-n", "w1", "--to-spec", "next/spec.yaml"]),
        ""
    );
    project.write(
        "next/spec.yaml",
        CLUSTER.replace("10.77.0.21", "10.77.0.22"),
    );
    assert_has(
        &project.ok(&["diff", "-n", "w1", "--to-spec", "next/spec.yaml"]),
        &["# certificate kubelet-server would be issued again"],
    );
    assert_eq!(project.read(".nodebake/state.json"), state);
}

#[test]
fn an_upgrade_that_the_archived_etcd_cannot_follow_is_reported() {
    let spec = CLUSTER.replace("v1.34.3", "v1.33.4");
    let project = Project::new(&format!("{spec}artifacts: {{images: images}}\n"));
    for image in ["etcd:3.5.30-0", "pause:3.10"] {
        let archive = docker_archive(&format!("registry.k8s.io/{image}"), "amd64");
        project.write(&format!("images/{image}.tar"), archive);
    }
    let upgrade = |node| project.ok(&["diff", "--node", node, "--to=kubernetes.version=v1.34.3"]);
    assert_has(
        &upgrade("cp1"),
        &[
            "# a running cluster cannot follow this change, for cp1.",
            "# an update is refused: nodebake.yaml: cluster.etcd.version: ",
            "To keep etcd as it is, set cluster.etcd.version to 3.5.30",
            "cp1 has etcd 3.5.30",
            "update to 3.5.32",
        ],
    );
    assert!(!upgrade("cp1").contains("needs a new image"));
    assert!(!upgrade("w1").contains("etcd"));

    let later = [
        "--set=kubernetes.version=v1.34.3",
        "--set=kubernetes.images.pause=registry.k8s.io/pause:3.10",
    ];
    let said = project
        .run(&[&["plan", "--node=cp1"][..], &later].concat())
        .stderr;
    assert_has(
        &said,
        &["set cluster.etcd.version to 3.5.30-0 to use the etcd that is there"],
    );
}
