//! These tests verify images that nodebake did not make.

use super::{findings, plant};
use crate::cli::assert_has;
use crate::support::{Project, lab};

/// Makes an image as the packages and kubeadm's drop-in leave it, with the real kubelet of `minor`.
fn packaged(minor: &str) -> Project {
    let project = Project::empty();
    project.write(
        "image/usr/lib/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/bin/kubelet\n",
    );
    project.write(
        "image/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "[Service]\nEnvironment=\"CONFIG=--config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf\"\n\
         EnvironmentFile=-/etc/default/kubelet\nExecStart=\nExecStart=/usr/bin/kubelet \\\n  $CONFIG $EXTRA\n",
    );
    project.write(
        "image/etc/default/kubelet",
        "EXTRA=--network-plugin=cni --v=2\n",
    );
    project.write(
        "image/etc/containerd/config.toml",
        "version = 3\n[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = 'registry.k8s.io/pause:3.1'\n\
         [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nSystemdCgroup = true\n",
    );
    project.write(
        "image/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db",
        "\0registry.k8s.io/pause:3.1\0",
    );
    let wants = "image/etc/systemd/system/multi-user.target.wants";
    let kubelet = lab::binaries(minor).join("kubelet");
    plant(
        &project,
        &format!(
            "mkdir -p {wants} image/usr/bin; ln -s /usr/lib/systemd/system/kubelet.service {wants}/; cp {} image/usr/bin/
             find image/usr/lib -type f -exec chmod 600 {{}} +",
            kubelet.display()
        ),
    );
    project
}

#[test(needs = [Lab("kubernetes/1.22"), Lab("kubernetes/1.24")])]
fn the_real_kubelets_own_version_decides_which_flags_are_gone() {
    let old = packaged("1.22");
    assert_eq!(findings(&old, &["image"]), Default::default());
    assert_has(
        &findings(&packaged("1.24"), &["image"])["kubelet-flags"],
        &["--network-plugin", "1.24 would not start"],
    );

    plant(
        &old,
        "sed -i s/3.1/3.10/ image/var/lib/containerd/*/meta.db",
    );
    assert_has(
        &findings(&old, &["image"])["pause-image"],
        &["pause:3.1: is not preloaded"],
    );
}

#[test]
fn what_is_no_node_image_does_not_pass() {
    let project = Project::empty();
    project.write("image/etc/motd", "");
    assert_has(
        &findings(&project, &["image"])["kubelet-service"],
        &["has no unit"],
    );
    assert_has(&project.refused(&["verify", "gone.qcow2"]), &["gone.qcow2"]);
    assert_has(
        &project.refused(&["verify", "image", "--junit", "image/junit.xml"]),
        &["being verified"],
    );
}
