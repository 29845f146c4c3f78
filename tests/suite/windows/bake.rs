//! These tests bake a synthetic disk, and other programs read the result.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::disk::{BASE_PATH, Base};
use super::readers::Volume;
use super::site::{
    self, FOR_CONTAINERS, LINK, OPEN_DIRECTORY, OPEN_FILE, PRIVATE_DIRECTORY, PRIVATE_FILE,
};
use crate::support::Project;

const SETUP_COMPLETE: &str = "/Windows/Setup/Scripts/SetupComplete.cmd";
const THEIR_SETUP: &str = "@echo off\r\necho theirs\r\nexit /b 0\r\n";
const OWN_SETUP: &str = "echo from the spec\r\n";
const HOOK: &str = "@\"%SystemRoot%\\System32\\WindowsPowerShell\\v1.0\\powershell.exe\" -ExecutionPolicy Bypass -NoProfile -NonInteractive -File %SystemDrive%\\nodebake\\first-boot.ps1\r\n";

/// Each node's name, version, service manager and runtime.
const FLEET: [(&str, &str, &str, &str); 4] = [
    ("a", "v1.22.8", "windows_service", "containerd"),
    ("b", "v1.22.8", "nssm", "docker-ee"),
    ("c", "v1.23.0", "windows_service", "docker"),
    ("d", "v1.23.0", "nssm", "containerd"),
];

fn fleet_project() -> Project {
    let nodes = FLEET.map(|(name, version, manager, runtime)| {
        let mut node = json!({
            "kubernetes": {"version": version},
            "windows": {"serviceManager": manager},
            "runtime": runtime,
            "files": [
                {"path": "/Windows/Temp/o'clock.txt", "content": name},
                {"path": "/ETC/Kubernetes/cloud.conf", "content": "password"},
            ],
        });
        if name == "d" {
            node["files"][1] = json!({"path": SETUP_COMPLETE.to_lowercase(), "content": OWN_SETUP});
        }
        (name.to_owned(), node)
    });
    site::cluster("v1.23.0", "static", nodes.into_iter().collect())
}

/// A bake over another node's image gives the paths and the registry that a bake over the base gives.
fn check_bake_over_another_node(project: &Project) {
    // 1.22 under nssm becomes 1.23 as a native service, with no kube-proxy and no files.
    let settings = "--set=nodes.c={kubeProxy: {enabled: false}, files: []}";
    for (base, output) in [("out/b.raw", "over.raw"), ("base.raw", "alone.raw")] {
        project.ok(&["bake", "-n", "c", "--base", base, "-o", output, settings]);
    }
    let [over, alone] = ["over.raw", "alone.raw"].map(|image| Volume::of(project.path(image)));
    let paths = |volume: &Volume| {
        // fls also lists a removed name that lingers in a directory's slack.
        let is_live = |path: &String| volume.details(path).contains("Is allocated\t\t\t: true");
        volume
            .paths()
            .into_iter()
            .filter(is_live)
            .map(|path| path.to_lowercase())
            .collect::<BTreeSet<_>>()
    };
    assert!(paths(&over).contains("/k/kubelet.exe"));
    assert_eq!(paths(&over), paths(&alone));
    assert_eq!(over.registry(), alone.registry());
    check_link(&over, false);
}

#[test(needs = [Base::NEEDS])]
fn both_managers_on_both_sides_of_the_links_gate_and_again_over_the_result() {
    let project = fleet_project();
    // The stand-in is large, so that nodebake copies it as it does a real program, and not over the serial channel.
    let kubelet = site::program(&"kubelet".repeat(100_000));
    project.write("bin/kubelet.exe", &kubelet);
    let base = Base::new(2);
    base.write("WINDOWS/setup/scripts/setupcomplete.CMD", THEIR_SETUP);
    base.write("K/KUBELET.EXE", "an older one");
    base.write("etc/kubernetes/kubelet.conf", "another node's");
    base.build(&project.path("base.raw"));
    let before = Volume::of(project.path("base.raw"));
    let base_bytes = fs::read(&before.disk).unwrap();

    project.ok(&[
        "bake", "--all", "--base", "base.raw", "--format", "raw", "-o", "out",
    ]);
    assert!(fs::read(&before.disk).unwrap() == base_bytes);
    for (name, version, manager, runtime) in FLEET {
        let volume = Volume::of(project.path(&format!("out/{name}.raw")));
        check_link(&volume, version == "v1.22.8");
        check_registry(&volume, &before, manager, runtime);
        assert!(volume.read("/k/kubelet.exe") == kubelet);
        assert_eq!(volume.text("/Windows/Temp/o'clock.txt"), name);
        let setup = if name == "d" { OWN_SETUP } else { THEIR_SETUP };
        assert_eq!(volume.text(SETUP_COMPLETE), format!("{HOOK}{setup}"));
        let mut paths: Vec<_> = volume
            .paths()
            .iter()
            .map(|path| path.to_lowercase())
            .collect();
        assert!(!paths.contains(&"/etc/kubernetes/kubelet.conf".into()));
        paths.sort();
        assert!(paths.windows(2).all(|pair| pair[0] != pair[1]), "{paths:?}");
    }
    check_descriptors(&Volume::of(project.path("out/a.raw")), &before);

    project.ok(&[
        "bake",
        "--node",
        "a",
        "--base",
        "out/a.raw",
        "-o",
        "again.raw",
    ]);
    let [once, twice] =
        ["out/a.raw", "again.raw"].map(|image| fs::read(project.path(image)).unwrap());
    assert!(once == twice, "the second bake changed the image");

    check_bake_over_another_node(&project);
}

#[test(needs = [Base::NEEDS])]
fn a_baked_image_with_no_record_is_refused_as_a_base() {
    let project = fleet_project();
    let base = Base::new(2);
    base.write("nodebake/first-boot.ps1", "another node's");
    base.build(&project.path("old.raw"));
    let refusal = project.refused(&["bake", "-n", "a", "--base", "old.raw", "-o", "a.raw"]);
    assert!(refusal.contains("bake from the original base"), "{refusal}");
}

fn check_link(volume: &Volume, is_wanted: bool) {
    assert_eq!(volume.paths().contains(&LINK.into()), is_wanted);
    if !is_wanted {
        return;
    }
    let details = volume.details(LINK);
    let lines: Vec<_> = details.lines().map(|line| line.replace('\t', "")).collect();
    for line in [
        "Tag: 0xa000000c",
        r"Substitute name: \??\C:\etc\kubernetes\pki\",
        r"Print name: C:\etc\kubernetes\pki\",
    ] {
        assert!(lines.iter().any(|found| found == line), "{line}: {details}");
    }
    assert!(
        details.contains("$I30") && details.contains("FILE_ATTRIBUTE_FLAG_REPARSE_POINT"),
        "{details}"
    );
}

fn check_registry(volume: &Volume, before: &Volume, manager: &str, runtime: &str) {
    let registry = volume.registry();
    let before = before.registry();
    let value = |path: &str| {
        let found = registry.get(&format!("/controlset002/{path}"));
        found
            .unwrap_or_else(|| panic!("no {path} in {registry:#?}"))
            .as_str()
    };
    for service in ["kubelet", "kube-proxy"] {
        let value = |name: &str| value(&format!("services/{service}/{name}"));
        assert_eq!(value("type"), "DWORD 0x00000010");
        assert_eq!(value("start"), "DWORD 0x00000002");
        assert_eq!(value("objectname"), "SZ LocalSystem");
        if manager == "nssm" {
            assert_eq!(value("imagepath"), r"EXPAND_SZ C:\k\nssm.exe");
            assert!(value("parameters/application").ends_with(r"\powershell.exe"));
            assert_eq!(value("parameters/appexit/"), "SZ Restart");
            let (_, script) = value("parameters/appparameters")
                .split_once("-File C:")
                .unwrap();
            assert!(
                volume
                    .text(&script.replace('\\', "/"))
                    .contains(&format!(r"'C:\k\{service}.exe'"))
            );
        } else {
            let line = value("imagepath");
            assert!(
                line.starts_with(&format!(r"EXPAND_SZ C:\k\{service}.exe --")),
                "{line}"
            );
            assert!(line.ends_with(" --windows-service=true"), "{line}");
        }
    }
    let needed = runtime.trim_end_matches("-ee");
    assert_eq!(
        value("services/kubelet/dependonservice"),
        format!("MULTI_SZ {needed}")
    );
    assert_eq!(
        value("services/sharedaccess/parameters/firewallpolicy/firewallrules/kubelet"),
        "SZ v2.10|Action=Allow|Active=TRUE|Dir=In|Protocol=6|LPort=10250|Name=kubelet|"
    );
    let path = "control/session manager/environment/path";
    assert_eq!(value(path), format!(r"EXPAND_SZ {BASE_PATH};C:\k"));
    // The base's Windows build needs this override, and must get none of those for other builds.
    let fix = "policies/microsoft/featuremanagement/overrides/520997518";
    assert_eq!(value(fix), "DWORD 0x00000001");
    let software = volume.hive("WINDOWS/system32/config/SOFTWARE");
    assert_eq!(
        software["/policies/microsoft/windows/windowsupdate/au/noautoupdate"],
        "DWORD 0x00000001"
    );
    for (name, data) in &registry {
        let is_named = name.contains("kube") || name.ends_with(path) || name.ends_with(fix);
        let is_ours = name.starts_with("/controlset002/") && is_named;
        assert!(is_ours || before.get(name) == Some(data), "{name}");
    }
    assert!(before.keys().all(|name| registry.contains_key(name)));
}

fn check_descriptors(volume: &Volume, before: &Volume) {
    for (path, sddl) in [
        ("/k", OPEN_DIRECTORY),
        ("/k/kubelet.exe", OPEN_FILE),
        ("/opt/cni/bin", OPEN_DIRECTORY),
        ("/nodebake/first-boot.ps1", OPEN_FILE),
        ("/etc/kubernetes", PRIVATE_DIRECTORY),
        ("/etc/kubernetes/bootstrap-kubelet.conf", PRIVATE_FILE),
        ("/etc/kubernetes/cloud.conf", PRIVATE_FILE),
        ("/var/lib/kubelet", FOR_CONTAINERS),
        ("/var/log/pods", FOR_CONTAINERS),
        ("/var/lib/kubelet/pki", PRIVATE_DIRECTORY),
        ("/var/log/kubelet", PRIVATE_DIRECTORY),
        (LINK, PRIVATE_DIRECTORY),
    ] {
        assert_eq!(volume.descriptor(path), sddl, "{path}");
    }
    let old = before.paths();
    for path in volume.paths() {
        let sddl = volume.descriptor(&path);
        if !old.contains(&path) {
            assert!(
                [
                    OPEN_DIRECTORY,
                    OPEN_FILE,
                    PRIVATE_DIRECTORY,
                    PRIVATE_FILE,
                    FOR_CONTAINERS
                ]
                .contains(&&*sddl),
                "{path}: {sddl}"
            );
        } else if path.starts_with("/WINDOWS") {
            assert_eq!(sddl, before.descriptor(&path), "{path}");
        }
    }
}

fn with_containerd_and_images() -> Project {
    let project = site::node("v1.33.4", "kubeadm", json!({}));
    site::add_programs(&project, &site::CONTAINERD);
    project.write(
        "images/pause.tar",
        site::image("registry.k8s.io/pause:3.10", 20348),
    );
    project.write("images/app.tar", site::image("example.org/app:1", 26100));
    project
}

#[test(needs = [Base::NEEDS])]
fn a_grown_disk_gets_containerd_and_hears_of_a_pause_image_for_another_build() {
    let project = with_containerd_and_images();
    let base = Base::with_services(1, &["cloudbase-init", "vmcompute"]);
    base.software("IMAGE_STATE_COMPLETE");
    base.build(&project.path("base.raw"));
    let outcome = project.run(&[
        "bake",
        "--base",
        "base.raw",
        "-o",
        "out.raw",
        "--size",
        "200M",
        "--set",
        "artifacts.images=images",
    ]);
    assert_eq!(outcome.code, Some(0), "{outcome}");
    for warning in [
        "registry.k8s.io/pause:3.10: it is for Windows build 20348, but the base is build 26100",
        r"does not run \nodebake\first-boot.ps1",
    ] {
        assert!(outcome.stderr.contains(warning), "{outcome}");
    }
    assert!(!outcome.stderr.contains("example.org/app"), "{outcome}");

    let volume = Volume::of(project.path("out.raw"));
    assert!(volume.size() > 185 << 20);
    assert_eq!(volume.text(SETUP_COMPLETE), HOOK);
    assert_eq!(volume.descriptor(SETUP_COMPLETE), OPEN_FILE);
    assert_eq!(
        volume.descriptor("/Program Files/containerd/ctr.exe"),
        OPEN_FILE
    );
    assert_eq!(
        volume
            .paths()
            .iter()
            .filter(|path| path.starts_with("/nodebake/images/"))
            .count(),
        2
    );
    let registry = volume.registry();
    assert_eq!(
        registry["/controlset001/services/containerd/imagepath"],
        r#"EXPAND_SZ "C:\Program Files\containerd\containerd.exe" --run-service"#
    );
    assert_eq!(
        registry["/controlset001/control/session manager/environment/path"],
        format!(r"EXPAND_SZ {BASE_PATH};C:\k;C:\Program Files\containerd")
    );
    assert!(!registry.contains_key("/controlset002/services/kubelet/start"));
}
