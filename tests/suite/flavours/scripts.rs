//! These tests run scripts in the lab's base, and read the image with debugfs.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{spec, write_public};
use crate::bake::sh;
use crate::bake::small::Ext4;
use crate::cli::assert_has;
use crate::support::Need::{self, All, Lab, Root, Tool};
use crate::support::{Namespace, Project, Run, lab, rehearsal};

const NEEDS: Need = All(&[
    Root,
    Lab("base"),
    Tool("guestfish"),
    Tool("debugfs"),
    Tool("python3"),
]);

/// The server's address, on the loopback of a namespace with no route out.
const SERVER: &str = "10.77.0.1";
const WITH_MARKER: &str = "only-while-the-script-runs";

const WITH_FILES: &str = r#"
    ./vendor/tool >/etc/seen
    stat -c '%n %a %s' vendor/large key >>/etc/seen
    tail -c 5 "$NODEBAKE_WITH/vendor/link" >>/etc/seen
    env | grep -E '^(NODEBAKE|SOURCE)' | sort >/etc/variables
    sed -n 's/MemTotal: *\([0-9]*\) kB/\1/p' /proc/meminfo >/etc/memory
    echo 'first line' >/dev/stderr
    cat key /etc/site.key
    echo edited >>/etc/edited; rm -r /opt/staged; chmod 750 /etc/tightened
"#;
const WITHOUT_NETWORK: &str = "ls /sys/class/net >/etc/interfaces; test ! -e /run/nodebake/with
    if curl -sS http://10.77.0.1:8000/page; then exit 1; fi 2>/dev/null; sleep 16";
const WITH_NETWORK: &str =
    "curl -fsS --retry 5 --retry-connrefused -o /etc/page http://10.77.0.1:8000/page
    grep -q nameserver /etc/resolv.conf";

/// A web server, which ends when this is dropped.
struct Server(Child);

impl Server {
    fn start(network: &Namespace, project: &Project) -> Self {
        network.ip(&format!("address add {SERVER}/32 dev lo"));
        let mut command = network.command("python3");
        command.args(["-m", "http.server", "--bind", SERVER, "8000"]);
        command.current_dir(project.path("served"));
        command.stdout(Stdio::null());
        Self(command.stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn project() -> Project {
    let project = Project::new(&spec(json!({
        "provider": "metal",
        "osPackages": {"required": false},
        "files": [
            {"path": "/etc/site.key", "content": "hunter2-first\nhunter2-second\n", "mode": "0600"},
            {"path": "/etc/edited", "content": "written\n"},
            {"path": "/etc/tightened", "content": "written\n"},
            {"path": "/opt/staged/file", "content": "written\n"},
        ],
        "run": [
            {"content": WITH_FILES, "with": ["vendor", "key"]},
            {"content": WITHOUT_NETWORK},
            {"content": WITH_NETWORK, "network": true},
        ],
    })));
    let tool = format!("#!/bin/sh\necho tool # {WITH_MARKER}\n");
    let large = format!("{}\nlast\n", WITH_MARKER.repeat(100_000));
    write_public(
        &project,
        &[
            ("vendor/tool", &tool),
            ("vendor/large", &large),
            ("served/page", "served\n"),
        ],
    );
    sh(
        &project,
        "chmod +x vendor/tool; ln -s large vendor/link; umask 077; echo hunter2-given >key",
    );
    project
}

/// The bake is online, in a namespace where it can reach only the test's server.
fn bake(network: &Namespace, project: &Project) -> Command {
    let mut command = network.command(env!("CARGO_BIN_EXE_nodebake"));
    command.args([
        "bake",
        "--verbose",
        "--appliance-memory=2G",
        "-o",
        "out.raw",
    ]);
    command.args(["--skip-tags", "artifacts", "--base"]);
    command.arg(lab::base("raw")).current_dir(project.root());
    command.env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command.env("NODEBAKE_CACHE", project.path(".cache"));
    command.env("SOURCE_DATE_EPOCH", "1700000000");
    command
}

#[test(tier = Release, needs = [NEEDS])]
fn scripts_get_their_files_variables_and_network_and_leave_none_of_them() {
    let project = project();
    project.ok(&["plan"]);
    rehearsal::stop_before("the libguestfs appliance");
    let network = Namespace::create();
    let _server = Server::start(&network, &project);
    let baked = bake(&network, &project).outcome();
    assert_eq!(baked.code, Some(0), "{baked}");
    assert_has(
        &baked.stderr,
        &[
            "| first line\n",
            "| <secret>\n",
            "Still running run[1] after",
            "the scripts changed files that nodebake wrote",
        ],
    );
    assert!(!baked.stderr.contains("hunter2"), "{baked}");
    check_image(&project);
    check_manifest(&project);
    check_verify(&project);
}

fn check_image(project: &Project) {
    let image = Ext4::open(project, "out.raw", 1);
    assert_eq!(
        image.text("/etc/seen"),
        "tool\nvendor/large 644 2600006\nkey 600 14\nlast\n"
    );
    let list = format!("tar -tf {} ./boot", lab::base("tar").display());
    let kernel = sh(project, &format!("{list} | sed -n 's/.*vmlinuz-//p'"));
    assert_eq!(
        image.text("/etc/variables"),
        format!(
            "NODEBAKE_ARCH=amd64\nNODEBAKE_KERNEL={kernel}NODEBAKE_KUBERNETES_VERSION=v1.34.3\n\
            NODEBAKE_NODE=pool\nNODEBAKE_PROVIDER=metal\nNODEBAKE_WITH=/run/nodebake/with\n\
            SOURCE_DATE_EPOCH=1700000000\n"
        )
    );
    let memory_kib: u64 = image.text("/etc/memory").trim().parse().unwrap();
    assert!((1800..=2048).contains(&(memory_kib >> 10)), "{memory_kib}");
    assert_eq!(image.text("/etc/interfaces"), "lo\n");
    assert_eq!(image.text("/etc/page"), "served\n");
    assert!(!image.text("/etc/resolv.conf").contains("nameserver"));
    // The whole disk is searched, with its free space.
    let search = format!("grep -c -a -F -e {WITH_MARKER} -e hunter2-given");
    let found = sh(project, &format!("tr -d '\\0' <out.raw | {search} || true"));
    assert_eq!(found, "0\n");
}

fn check_manifest(project: &Project) {
    let text = project.read("out.raw.manifest.json");
    let manifest: Value = serde_json::from_str(&text).unwrap();
    let entries = manifest["entries"].as_array().unwrap().iter();
    let scripts = entries.filter(|entry| entry["step"] == "run");
    let networks: Vec<_> = scripts.map(|entry| entry["network"] == true).collect();
    assert_eq!(networks, [false, false, true]);
    let digest = |path: &str| sh(project, &format!("sha256sum {path}"))[..64].to_owned();
    assert!(text.contains(&digest("vendor/large")));
    assert!(!text.contains(&digest("key")));
}

/// What the scripts did to nodebake's files is no finding, but a later change is.
fn check_verify(project: &Project) {
    let verify = || project.run(&["verify", "--skip-tags", "artifacts", "out.raw"]);
    let as_baked = verify().stdout;
    assert_has(&as_baked, &["not compared: the file key"]);
    for path in ["/etc/edited", "/etc/tightened", "/opt/staged", "vendor"] {
        assert!(!as_baked.contains(path), "{as_baked}");
    }
    sh(
        project,
        "echo >>vendor/tool; debugfs -w -R 'set_inode_field /etc/edited size 3' 'out.raw?offset=1048576'",
    );
    assert_has(
        &verify().stdout,
        &[
            "/etc/edited: has other content",
            "the file vendor/tool given to script 1: has other content",
        ],
    );
}
