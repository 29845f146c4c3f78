//! These tests cover a Windows node's tree and plan, and the specs that nodebake refuses.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::site;
use crate::support::{Project, Run, lab, rehearsal, repository};
use crate::versions::judge::judge;
use crate::versions::launch::Launch;

fn example() -> Project {
    let spec = fs::read_to_string(repository("examples/windows/nodebake.yaml")).unwrap();
    let project = Project::new(&spec);
    site::add_programs(&project, &site::PROGRAMS);
    site::add_programs(&project, &site::CONTAINERD);
    project
}

#[test(needs = [Tool("unzip")])]
fn the_example_renders_the_same_tree_as_a_directory_and_as_a_zip() {
    let project = example();
    project.ok(&["render", "--node", "win-nssm", "-o", "nssm"]);
    assert!(project.path("nssm/k/StartKubelet.ps1").is_file());
    for output in ["out", "out.zip"] {
        project.ok(&["render", "--node", "win", "-o", output]);
    }
    let mut compare = Command::new("sh");
    compare.args(["-ec", "unzip -q out.zip -d unzipped; diff -r out unzipped"]);
    compare.current_dir(project.root()).succeeds();
    for directory in [
        "var/log/kubelet",
        "etc/kubernetes/manifests",
        "etc/kubernetes/pki",
        "etc/cni/net.d",
        "opt/cni/bin",
    ] {
        assert!(project.path("out").join(directory).is_dir(), "{directory}");
    }
    for program in [
        "k/kubelet.exe",
        "k/kubeadm.exe",
        "k/kube-log-runner.exe",
        "Program Files/containerd/ctr.exe",
    ] {
        assert!(project.path("out").join(program).is_file(), "{program}");
    }
    let config = project.read("out/Program Files/containerd/config.toml");
    assert!(
        config.contains("registry.k8s.io/pause:3.10.1") && config.contains("C:/opt/cni/bin"),
        "{config}"
    );
    assert!(
        !project.path("out/Windows").exists(),
        "a tree must not replace SetupComplete.cmd"
    );
    assert!(
        !project.path(".nodebake").exists(),
        "kubeadm images need no secret"
    );
}

#[test]
fn the_bases_containerd_gets_the_pause_image_and_mirrors() {
    let config = "out/Program Files/containerd/config.toml";
    let plain = site::rendered("v1.34.3", "kubeadm", json!({}));
    assert!(plain.read(config).contains("pause:3.10.1"));

    let mirrors = json!({"example.org:5000": "https://mirror.example.org"});
    let project = site::rendered(
        "v1.34.3",
        "kubeadm",
        json!({"containerd": {"mirrors": mirrors}}),
    );
    assert!(
        project
            .read(config)
            .contains(r"C:\\Program Files\\containerd\\certs.d")
    );
    let hosts = project.read("out/Program Files/containerd/certs.d/example.org5000/hosts.toml");
    assert!(hosts.contains("https://mirror.example.org"), "{hosts}");
    assert_eq!(site::planned(&project, "service").len(), 1);
}

#[test]
fn the_link_is_planned_below_1_23_only() {
    for (version, links) in [("v1.22.8", 1), ("v1.23.0-rc.1", 0), ("v1.23.0", 0)] {
        let project = site::node(version, "kubeadm", json!({}));
        assert_eq!(site::planned(&project, "link").len(), links, "{version}");
    }
}

#[test]
fn the_plan_marks_what_waits_for_first_boot_and_shows_no_token() {
    let project = site::rendered("v1.34.3", "static", json!({}));
    let plan = project.ok(&["plan"]);
    let marked =
        |mark: &str| -> Vec<_> { plan.lines().filter(|line| line.contains(mark)).collect() };
    let deferred = marked("(deferred to first boot)").concat();
    assert!(deferred.contains("dynamic ports to 34000-65535") && deferred.contains("Defender"));
    assert!(
        marked("(bake only)")
            .iter()
            .all(|line| !line.contains("service")),
        "{plan}"
    );
    let kubeconfig = project.read("out/etc/kubernetes/bootstrap-kubelet.conf");
    let (_, rest) = kubeconfig.split_once("token: ").unwrap();
    let token = rest.lines().next().unwrap();
    assert!(!plan.contains(token) && !project.read("out/nodebake/apply.ps1").contains(token));
}

#[test]
fn without_an_endpoint_the_first_control_plane_node_is_used_with_a_warning() {
    let member =
        |n| json!({"os": "linux", "roles": ["control-plane"], "address": format!("10.0.0.{n}")});
    let nodes = json!({"cp1": member(1), "cp2": member(2), "cp3": member(3), "win": {}});
    let project = site::cluster("v1.34.3", "static", nodes);
    for (set, server, warns) in [
        ("cluster.name=kubernetes", "api.example.org", false),
        ("cluster.endpoint=null", "10.0.0.1", true),
    ] {
        let outcome = project.run(&[
            "render", "--node", "win", "-o", "out", "--force", "--set", set,
        ]);
        assert_eq!(
            outcome.stderr.contains("Windows has no local balancer"),
            warns,
            "{outcome}"
        );
        for file in ["bootstrap-kubelet.conf", "kube-proxy.conf"] {
            assert!(
                project
                    .read(&format!("out/etc/kubernetes/{file}"))
                    .contains(&format!("https://{server}:6443"))
            );
        }
    }
}

#[test]
fn the_system_drive_is_in_every_path() {
    let settings = json!({"windows": {"systemDrive": "d:\\"}, "tokenFile": "/etc/token"});
    let project = site::node("v1.22.8", "static", settings);
    site::add_programs(&project, &site::CONTAINERD);
    project.ok(&["render", "-o", "out"]);
    let mut search = Command::new("grep");
    let found = search
        .args(["-rI", "C:", "out"])
        .current_dir(project.root())
        .outcome();
    assert_eq!(found.code, Some(1), "{found}");
    assert!(
        project
            .read("out/etc/kubernetes/bootstrap-kubelet.conf")
            .contains("D:/etc/token")
    );
    assert_eq!(
        site::planned(&project, "link"),
        [r"-> D:\etc\kubernetes\pki\"]
    );
}

#[test]
fn paths_that_differ_only_in_case_are_one_path() {
    let files = json!([{"path": "/K", "source": "tools"}, {"path": "/ETC/cni/Net.d/a.conf", "content": ""}]);
    let project = site::node("v1.34.3", "kubeadm", json!({"files": files}));
    project.write("tools/tool.cmd", "");
    project.ok(&["render", "-o", "out"]);
    assert!(
        project.path("out/k/tool.cmd").exists()
            && project.path("out/etc/cni/net.d/a.conf").exists()
    );
    assert!(!project.path("out/K").exists());
    project.write("tools/KUBELET.exe", "");
    assert!(project.refused(&["plan"]).contains("both write"));
}

#[test]
fn what_windows_cannot_take_is_refused_at_its_line() {
    let file = |path: &str| json!({"files": [{"path": path, "content": ""}]});
    let flag = |name: &str, value: &str| json!({"kubelet": {"extraArgs": {name: value}}});
    let cases: [(Value, &str); 18] = [
        (file("/k/a:b"), "cannot contain `:`"),
        (file("/k/q?/a"), "cannot contain `?`"),
        (file(r"/k\a"), "put `/` between"),
        (file("/k/dot."), "end in a dot"),
        (file("/k/CON"), "`con` is the name of a device"),
        (file("/k/Lpt1.log"), "`lpt1` is the name of a device"),
        (file("/$MFT"), "belongs to NTFS"),
        (file(&"/long".repeat(60)), "longer than 257"),
        (
            json!({"files": [{"path": "/k/a", "link": "b"}]}),
            "is a link",
        ),
        (flag("resolv-conf", "\"\"\n"), "control character"),
        (
            flag("network-plugin", "cni"),
            "--network-plugin was removed",
        ),
        (flag("pod-infra-container-image", "x"), "1.35"),
        (
            flag("root-dir", "%TEMP%"),
            "%TEMP% in a service's command line",
        ),
        (flag("provider-id", &"x".repeat(8000)), "the limit is 8171"),
        (json!({"runtime": "crio"}), "use containerd or docker"),
        (json!({"run": [{"content": "true"}]}), "Linux nodes only"),
        (
            json!({"windows": {"systemDrive": "CD"}}),
            "a drive's letter",
        ),
        (
            json!({"windows": {"dynamicPortRange": "80-65535"}}),
            "from 1025 up",
        ),
    ];
    for (settings, cause) in cases {
        let project = site::node("v1.35.0", "kubeadm", settings);
        let message = project.refused(&["render", "-o", "out"]);
        assert!(
            message.contains("nodebake.yaml:") && message.contains(cause),
            "{cause}: {message}"
        );
        assert!(!project.path("out").exists());
    }
}

#[test]
fn no_tag_turns_the_check_of_names_off() {
    let project = site::node(
        "v1.34.3",
        "kubeadm",
        json!({"files": [{"path": "/nul", "content": ""}]}),
    );
    assert!(
        project
            .refused(&["render", "-o", "out", "--tags", "files"])
            .contains("device")
    );
}

#[test]
fn a_bundle_without_the_pause_image_is_refused() {
    let project = site::node("v1.34.3", "kubeadm", json!({}));
    project.write("app.tar", site::image("example.org/app:1", 20348));
    let message = project.refused(&["plan", "--set", "artifacts.images=app.tar"]);
    assert!(
        message.contains("no archive holds the pause image"),
        "{message}"
    );
}

/// Has the Linux builds judge the services' arguments and files, without the drive letter and the Windows-only settings.
fn judge_minor(minor: &str) {
    let version = lab::version(minor);
    let settings = |runtime| json!({"runtime": runtime, "address": "10.0.0.5", "labels": {"a": "b"}, "taints": ["os=windows:NoSchedule"]});
    for (bootstrap, runtime) in [
        ("static", "containerd"),
        ("static", "docker"),
        ("kubeadm", "containerd"),
    ] {
        // kubeadm would write the files that the static tree has.
        let tree = site::rendered(&version, "static", settings(runtime));
        let strip = "grep -rlI C:/ etc var | xargs sed -i -e 's,C:/,/,' -e /kernelspace/d -e /windowsRunAsService/d";
        Command::new("sh")
            .args(["-ec", strip])
            .current_dir(tree.path("out"))
            .succeeds();
        for service in site::planned(
            &site::node(&version, bootstrap, settings(runtime)),
            "service",
        ) {
            let component = service.split(',').next().unwrap();
            let (_, line) = service
                .split_once(&format!(r"C:\k\{component}.exe "))
                .unwrap();
            let words = line
                .split(' ')
                .filter(|word| *word != "--windows-service=true");
            // The judge listens on standard error.
            let echo = line
                .contains("--log-file")
                .then(|| "--alsologtostderr".into());
            let launch = Launch {
                environment: Default::default(),
                component: component.into(),
                args: words
                    .map(|word| word.replace("=C:/", "=/"))
                    .chain(echo)
                    .collect(),
                mounts: ["/etc", "/var"]
                    .map(|dir| (tree.path(&format!("out{dir}")), dir.into()))
                    .into(),
            };
            rehearsal::part(|| {
                if let Err(output) = judge(minor, &launch) {
                    panic!("{minor} {bootstrap} {service}:\n{output}");
                }
            });
        }
    }
}

#[test(needs = [Minors(&[22, 23, 34]), Tool("unshare"), Tool("ip")])]
fn real_kubelets_and_proxies_accept_their_arguments_and_files() {
    ["1.22", "1.23", "1.34"].into_iter().for_each(judge_minor);
}

#[test(tier = Matrix, needs = [Lab("kubernetes"), Tool("unshare"), Tool("ip")])]
fn every_minor_that_the_lab_has_accepts_them() {
    let minors = lab::path("kubernetes").read_dir().unwrap();
    minors.for_each(|minor| judge_minor(minor.unwrap().file_name().to_str().unwrap()));
}
