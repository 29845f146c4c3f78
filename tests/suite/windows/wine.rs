//! Wine's service manager starts a stand-in for the kubelet from the baked registry keys.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::disk::{Base, SYSTEM};
use super::readers::Volume;
use super::site;
use crate::support::{Project, Run, offline, rehearsal, repository};

/// This script imports the registry keys and restarts Wine, which reads them only when it starts.
const BOOT: &str = r#"
trap 'wineserver -k' EXIT
wine reg import 'C:\services.reg'
wineserver -k || true
wineserver -w
wineserver -p
for try in $(seq 30); do
    wine sc query kubelet | grep RUNNING && exit
    sleep 1
done
exit 1
"#;

fn stand_in(output: &Path) {
    rehearsal::stop_before("a build for Windows");
    Command::new("rustc")
        .args(["--edition=2024", "--target=x86_64-pc-windows-msvc", "-O"])
        .args(["-Cpanic=abort", "-Clinker=rust-lld"])
        .arg("-Clink-args=/entry:start /subsystem:console /nodefaultlib /debug:none")
        .arg(repository("tests/suite/windows/stand_in/sys.rs"))
        .arg("-o")
        .arg(output)
        .succeeds();
}

struct Wine {
    project: Project,
}

impl Wine {
    fn run(&self, script: &str) -> String {
        rehearsal::stop_before("Wine");
        // Wine's own processes would keep a pipe open.
        let script = format!("exec >log 2>&1 </dev/null; {script}");
        let mut shell = offline("sh");
        shell
            .args(["-ec", &script])
            .current_dir(self.project.root());
        shell
            .env("WINEPREFIX", self.project.path("prefix"))
            .env("WINEDEBUG", "-all");
        shell
            .env("WINEDLLOVERRIDES", "mscoree,mshtml=")
            .env_remove("DISPLAY");
        let code = shell.outcome().code;
        let log =
            String::from_utf8_lossy(&fs::read(self.project.path("log")).unwrap()).into_owned();
        assert_eq!(code, Some(0), "{script}: {log}");
        log
    }

    /// Boots with a disk's programs and kubelet service, and returns what `program` was started with.
    fn boot(&self, volume: &Volume, program: &str) -> Vec<String> {
        let path = format!("prefix/drive_c/k/{program}");
        self.project
            .write(&path, volume.read(&format!("/k/{program}")));
        let hive = self
            .project
            .write("hive", volume.read(&format!("/{SYSTEM}")));
        let keys = Command::new("hivexregedit")
            .args(["--export", "--prefix", r"HKEY_LOCAL_MACHINE\SYSTEM"])
            .arg(hive)
            .arg(r"\ControlSet001\services\kubelet")
            .succeeds();
        // In any other encoding, Wine would take the bytes of each string for single characters.
        let keys = format!(
            "\u{feff}{}",
            keys.replace("ControlSet001", "CurrentControlSet")
        );
        let keys: Vec<_> = keys.encode_utf16().flat_map(u16::to_le_bytes).collect();
        self.project.write("prefix/drive_c/services.reg", keys);
        self.run(BOOT);

        let record = self.project.path(&format!("{path}.argv"));
        let bytes = fs::read(&record).unwrap();
        fs::remove_file(record).unwrap();
        let (text, _) = encoding_rs::UTF_16LE.decode_without_bom_handling(&bytes);
        text.split_terminator('\0').map(String::from).collect()
    }
}

#[test(tier = Windows, needs = [
    Base::NEEDS, FullRun(&[Tool("wine"), Tool("wineserver"), Tool("rustc")]),
])]
fn the_baked_service_starts_the_kubelet_with_exactly_its_arguments() {
    let values = site::awkward_values(3, "windows_service");
    let version = |version| json!({"kubernetes": {"version": version}});
    let nodes = json!({
        "old": version("v1.22.8"),
        "new": version("v1.23.0"),
        "awkward": site::with_values("windows_service", &values),
    });
    let project = site::cluster("v1.23.0", "static", nodes);
    rehearsal::part(|| stand_in(&project.path("bin/kubelet.exe")));
    Base::new(1).build(&project.path("base.raw"));
    project.ok(&[
        "bake", "--all", "--base", "base.raw", "--format", "raw", "-o", "out",
    ]);

    let wine = Wine {
        project: Project::empty(),
    };
    wine.run("wine wineboot --init; wineserver -k || true; wineserver -w");
    let boot = |name: &str| {
        wine.boot(
            &Volume::of(project.path(&format!("out/{name}.raw"))),
            "kubelet.exe",
        )
    };
    for (name, pause) in [("old", "3.5"), ("new", "3.6")] {
        let expected = [
            r"C:\k\kubelet.exe",
            "--bootstrap-kubeconfig=C:/etc/kubernetes/bootstrap-kubelet.conf",
            "--cert-dir=C:/var/lib/kubelet/pki",
            "--cgroups-per-qos=false",
            "--config=C:/var/lib/kubelet/config.yaml",
            "--container-runtime=remote",
            "--container-runtime-endpoint=npipe:////./pipe/containerd-containerd",
            "--enforce-node-allocatable=",
            "--kubeconfig=C:/etc/kubernetes/kubelet.conf",
            "--log-file=C:/var/log/kubelet/kubelet.log",
            "--logtostderr=false",
            &format!("--pod-infra-container-image=registry.k8s.io/pause:{pause}"),
            "--resolv-conf=",
            "--v=2",
            "--windows-service=true",
        ];
        assert_eq!(boot(name), expected);
    }
    assert_eq!(site::values_in(&boot("awkward")), values);
}
