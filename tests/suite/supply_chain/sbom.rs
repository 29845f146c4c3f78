//! What the SBOMs say of packages, programs and container images.

use std::collections::BTreeSet;

use nodebake_core::go::BuildInfo;
use serde_json::{Value, json};

use super::{BAKE, bases, go, item, json, words};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::fetch::content::program;
use crate::support::Project;
use crate::verify::project;

const AGENT: &str = "path|example.org/agent/cmd/agent
mod|example.org/agent|(devel)|
dep|example.org/old|v1.0.0
=>|example.org/Fork|v1.0.1|h1:x
dep|example.org/agent/api|v0.0.0
=>|./api|(devel)|
dep|golang.org/x/net|v0.30.0|h1:y
build|-ldflags=\"-X main.token=hunter2 -X 'example.org/lib.Version=v9.0.0' -X=main.version=v2.1.0\"";

/// The package URLs of the parts of the component with this reference.
fn parts(sbom: &Value, reference: &str) -> Vec<String> {
    let parts = item(&sbom["dependencies"], "ref", reference)["dependsOn"].as_array();
    let purl = |part: &Value| {
        let component = item(&sbom["components"], "bom-ref", part.as_str().unwrap());
        component["purl"].as_str().unwrap().to_owned()
    };
    parts.unwrap().iter().map(purl).collect()
}

/// The paths of the programs that the SBOM lists.
pub fn programs(sbom: &Value) -> BTreeSet<&str> {
    let components = sbom["components"].as_array().unwrap().iter();
    let programs = components.filter(|component| component["type"] == "application");
    programs
        .map(|program| program["bom-ref"].as_str().unwrap())
        .collect()
}

fn read(file: &[u8]) -> Option<BuildInfo> {
    let read_at = |offset: u64, length: usize| {
        let rest = file.get(offset as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    };
    BuildInfo::read(&read_at).unwrap()
}

#[test(needs = [Tool("mke2fs")])]
fn a_debian_image_lists_source_packages_and_go_modules() {
    let project = project();
    bases::debian(&project, &go::linux(AGENT));
    project.write("tool", go::linux("mod|example.org/tool|v1.2.3|h1:z"));
    let files = "defaults.files=[{path:\t/srv/agent,source:\ttool,mode:\t'0755'}]";
    project.ok(&words(&format!("{BAKE} -n pool -o a.raw --set {files}")));

    let sbom = json(&project, "a.raw.cdx.json");
    let package = |name| item(&sbom["components"], "name", name);
    let debian = "?arch=amd64&distro=debian-12";
    assert_eq!(
        package("bsdutils")["purl"],
        format!("pkg:deb/debian/bsdutils@1:2.38.1-5%2Bb1{debian}&upstream=util-linux%402.38.1-5")
    );
    assert_eq!(
        package("libssl3")["properties"],
        json!([
            {"name": "aquasecurity:trivy:SrcName", "value": "openssl"},
            {"name": "aquasecurity:trivy:SrcVersion", "value": "3.0.11-1~deb12u1"},
        ])
    );
    assert_eq!(
        parts(&sbom, "/opt/agent/bin/agent"),
        [
            "pkg:golang/example.org/agent@v2.1.0",
            "pkg:golang/example.org/Fork@v1.0.1",
            "pkg:golang/golang.org/x/net@v0.30.0",
            "pkg:golang/stdlib@v1.24.9",
        ]
    );
    let listed = programs(&sbom);
    assert!(
        bases::FOREIGN_PROGRAMS
            .iter()
            .all(|path| listed.contains(path))
    );
    assert!(!listed.contains("/usr/bin/own"), "{listed:?}");
    assert_eq!(package("/srv/agent")["version"], "v1.2.3");
    assert_eq!(
        package("registry.k8s.io/pause:3.10.1")["purl"],
        "pkg:oci/pause?repository_url=registry.k8s.io%2Fpause&tag=3.10.1"
    );
    let spdx = project.read("a.raw.spdx.json");
    assert_has(&spdx, &["built package from: util-linux 2.38.1-5"]);
    assert!(!spdx.contains("hunter2") && !sbom.to_string().contains("hunter2"));

    // The second bake undoes the first one's file, and replaces one of the base's programs.
    let files = "defaults.files=[{path:\t/usr/bin/vendors,content:\tgone}]";
    let again = format!("bake --engine direct --base a.raw -n pool -o b.raw --set {files}");
    project.ok(&words(&again));
    assert_eq!(
        programs(&json(&project, "b.raw.cdx.json")),
        BTreeSet::from(["/opt/agent/bin/agent", "/usr/local/bin/kubelet"])
    );
}

#[test(needs = [Tool("mke2fs"), Tool("rpmbuild")])]
fn an_rpm_has_its_source_epoch_and_module_under_the_names_that_scanners_know() {
    let project = project();
    bases::with_rpms(&project, &go::linux(AGENT), "almalinux", "9.4");
    project.ok(&words(&format!("{BAKE} -n pool -o a.raw")));
    let sbom = json(&project, "a.raw.cdx.json");
    let component = |name| item(&sbom["components"], "name", name);
    assert_eq!(component("alma")["type"], "operating-system");
    assert_eq!(component("openssl-libs")["version"], "1:3.0.7-3.el9");
    assert_has(
        &sbom.to_string(),
        &[
            "pkg:rpm/alma/openssl-libs@3.0.7-3.el9?arch=noarch&distro=almalinux-9.4&epoch=1&upstream=openssl-3.0.7-3.el9.src.rpm",
            "&modularitylabel=nodejs:18:9040:abc&rpmmod=nodejs:18:9040:abc&",
        ],
    );
    let listed = programs(&sbom);
    assert!(listed.contains("/usr/bin/vendors") && !listed.contains("/usr/bin/own"));
}

#[test(needs = [Tool("mke2fs")])]
fn each_program_has_its_projects_version_unless_it_says_that_it_is_anothers() {
    let project = Project::new(
        "apiVersion: nodebake/v1
kubernetes: {version: v1.34.3, bootstrap: kubeadm}
artifacts: {binaries: bin, versions: {runc: 1.1.11, crictl: 1.34.0, cni: 1.9.1}}
nodes: {n: {containerd: {install: true, version: 2.1.5}}}",
    );
    let names =
        "kubelet kubeadm kubectl containerd containerd-shim-runc-v2 ctr runc crictl cni/loopback";
    for name in names.split(' ') {
        project.write(&format!("bin/{name}"), program(name, "linux/amd64"));
    }
    let plugins = "mod|github.com/containernetworking/plugins|(devel)|";
    project.write("bin/cni/bridge", go::linux(plugins));
    project.write("bin/cni/other", go::linux("mod|example.org/other|(devel)|"));
    bases::debian(&project, b"");
    sh(&project, "debugfs -w -R 'rm /opt/cni/bin/bridge' base.raw");
    project.ok(&words(&format!("{BAKE} -o a.raw")));
    let sbom = json(&project, "a.raw.cdx.json");
    for (name, module) in [
        ("kubeadm", "k8s.io/kubernetes@v1.34.3"),
        ("ctr", "github.com/containerd/containerd/v2@v2.1.5"),
        ("runc", "github.com/opencontainers/runc@v1.1.11"),
        ("crictl", "sigs.k8s.io/cri-tools@v1.34.0"),
        ("bridge", "github.com/containernetworking/plugins@v1.9.1"),
        ("other", "example.org/other"),
    ] {
        let program = item(&sbom["components"], "name", name);
        let parts = parts(&sbom, program["bom-ref"].as_str().unwrap());
        assert_eq!(parts[0], format!("pkg:golang/{module}"));
        assert_eq!(program["version"].as_str(), module.split('@').nth(1));
    }
}

#[test]
fn build_info_is_read_from_both_formats_and_damage_is_no_error() {
    let linux = go::linux(AGENT);
    assert_eq!(read(&linux).unwrap().go_version, "1.24.9");
    assert_eq!(read(&go::windows(AGENT)), read(&linux));
    let mut random = fastrand::Rng::with_seed(1);
    for whole in [linux, go::windows(AGENT)] {
        assert_eq!(read(&whole[..4100]), None);
        for _ in 0..2000 {
            let mut damaged = whole[..5000].to_vec();
            for range in [0..400, 0..400, 4096..4170] {
                damaged[random.usize(range)] = random.u8(..);
            }
            let modules = read(&damaged).map_or(0, |info| info.dependencies.len());
            assert!(modules <= 2);
        }
    }
}
