//! Projects with Windows nodes, and stand-ins for what Microsoft and Kubernetes would supply.

use serde_json::{Value, json};

use crate::support::Project;

pub const PROGRAMS: [&str; 5] = [
    "kubelet",
    "kubeadm",
    "kube-proxy",
    "kube-log-runner",
    "nssm",
];
pub const CONTAINERD: [&str; 3] = ["containerd", "containerd-shim-runhcs-v1", "ctr"];
pub const LINK: &str = "/var/lib/kubelet/etc/kubernetes/pki";

pub const OPEN_DIRECTORY: &str =
    "O:BAG:SYD:PAI(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;0x1200a9;;;BU)";
pub const OPEN_FILE: &str = "O:BAG:SYD:PAI(A;;FA;;;SY)(A;;FA;;;BA)(A;;0x1200a9;;;BU)";
pub const PRIVATE_DIRECTORY: &str = "O:BAG:SYD:PAI(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)";
pub const FOR_CONTAINERS: &str = "O:BAG:SYD:PAI(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;0x1200a9;;;S-1-5-93-0)(A;OICI;0x1200a9;;;S-1-5-19)(A;OICI;0x1200a9;;;S-1-5-20)";
pub const PRIVATE_FILE: &str = "O:BAG:SYD:PAI(A;;FA;;;SY)(A;;FA;;;BA)";

/// The header of a program for 64-bit Windows, and then its name.
pub fn program(name: &str) -> Vec<u8> {
    let mut bytes = vec![0; 512];
    bytes[..2].copy_from_slice(b"MZ");
    bytes[0x3c] = 0x80;
    bytes[0x80..0x86].copy_from_slice(b"PE\0\0\x64\x86");
    [&bytes, name.as_bytes()].concat()
}

pub fn add_programs(project: &Project, names: &[&str]) {
    for name in names {
        project.write(&format!("bin/{name}.exe"), program(name));
    }
}

/// Generic workers of a cluster that is elsewhere, with the usual programs in `bin`.
pub fn cluster(version: &str, bootstrap: &str, nodes: Value) -> Project {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": version, "bootstrap": bootstrap},
        "cluster": {"endpoint": "api.example.org:6443", "kubeletServing": "selfSigned"},
        "artifacts": {"binaries": "bin"},
        "defaults": {"os": "windows"},
        "nodes": nodes,
    });
    let project = Project::new(&format!("{spec:#}"));
    add_programs(&project, &PROGRAMS);
    project
}

/// Makes a project with one node, `win`.
pub fn node(version: &str, bootstrap: &str, settings: Value) -> Project {
    cluster(version, bootstrap, json!({"win": settings}))
}

/// Makes a project with the one node `win`, and renders it into `out`.
pub fn rendered(version: &str, bootstrap: &str, settings: Value) -> Project {
    let project = node(version, bootstrap, settings);
    project.ok(&["render", "-o", "out"]);
    project
}

/// What `plan` says of each entry of one kind, for the only node.
pub fn planned(project: &Project, kind: &str) -> Vec<String> {
    let plan: Value = serde_json::from_str(&project.ok(&["plan", "--json"])).unwrap();
    let entries = plan["nodes"][0]["entries"].as_array().unwrap().iter();
    let entries = entries.filter(|entry| entry["kind"] == kind);
    entries
        .map(|entry| entry["detail"].as_str().unwrap().to_owned())
        .collect()
}

/// A docker-archive of one image with no layers, for one build of Windows.
pub fn image(name: &str, build: u32) -> Vec<u8> {
    let config =
        json!({"os": "windows", "architecture": "amd64", "os.version": format!("10.0.{build}.1")});
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": []}]);
    let mut archive = tar::Builder::new(Vec::new());
    for (path, document) in [("config.json", config), ("manifest.json", manifest)] {
        let text = document.to_string();
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        archive
            .append_data(&mut header, path, text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap()
}

/// Returns seeded values for one flag, full of characters that are hard to quote. It leaves out those that nodebake refuses.
pub fn awkward_values(seed: u64, manager: &str) -> Vec<String> {
    const PIECES: &[&str] = &[
        "\"", "\"\"", "'", "''", "\\", "\\\\", " ", "  ", "`", "$", "$x", "$(1)", "%", "%%",
        "%OS%", "^", "&", "|", "<", ";", ",", "#", "@", "{{", "{%", "--", "=", "a", "B", "é", "漢",
        "🦀", "\u{2018}", "\u{2019}", "\u{201a}", "\u{201b}", "\u{201c}", "\u{201d}", "\u{2013}",
        "\u{a0}", "\u{feff}", "\n", "\t",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let mut value = || {
        (0..random.usize(1..7))
            .map(|_| *random.choice(PIECES).unwrap())
            .collect()
    };
    let mut values: Vec<String> = (0..120).map(|_| value()).collect();
    values.retain(|value| {
        if !value.contains(['%', '\n', '\t']) {
            return true;
        }
        let project = node(
            "v1.23.6",
            "kubeadm",
            with_values(manager, std::slice::from_ref(value)),
        );
        let outcome = project.run(&["plan"]);
        assert!(matches!(outcome.code, Some(0 | 2)), "{value:?}: {outcome}");
        outcome.code == Some(0)
    });
    assert!(values.len() > 60, "too many were refused");
    values.push(String::new());
    values
}

pub fn with_values(manager: &str, values: &[String]) -> Value {
    json!({"windows": {"serviceManager": manager}, "kubelet": {"extraArgs": {"provider-id": values}}})
}

/// What a program got for the flag of [`with_values`].
pub fn values_in(arguments: &[String]) -> Vec<&str> {
    arguments
        .iter()
        .filter_map(|word| word.strip_prefix("--provider-id="))
        .collect()
}
