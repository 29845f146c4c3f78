//! These tests check containerd's configuration. Debian's containerd reads it where it knows the
//! format.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};

use super::{RENDER, assert_refused, project, rendered, spec};
use crate::support::Need::{self, All, Lab, Tool};
use crate::support::{Project, Run, lab, offline};

const CONFIG: &str = "out/etc/containerd/config.toml";
const CRI: &str = "io.containerd.grpc.v1.cri";
const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";
const PAUSE: &str = "registry.k8s.io/pause:3.10.1";

/// `FORMAT_2` and `FORMAT_3` hold the same settings.
const FORMAT_2: &str = r#"
version = 2
oom_score = -500
[plugins."io.containerd.grpc.v1.cri"]
max_concurrent_downloads = 7
enable_selinux = true
stream_idle_timeout = "1h0m0s"
cni = {bin_dir = "/opt/plugins", max_conf_num = 2}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/usr/bin/nvidia-container-runtime"}
"#;
const FORMAT_3: &str = r#"
version = 3
oom_score = -500
[plugins.'io.containerd.grpc.v1.cri']
stream_idle_timeout = "1h0m0s"
[plugins.'io.containerd.cri.v1.images']
max_concurrent_downloads = 7
snapshotter = "native"
[plugins.'io.containerd.cri.v1.runtime']
enable_selinux = true
cni = {bin_dir = "", bin_dirs = ["/opt/plugins"], max_conf_num = 2}
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/usr/bin/nvidia-container-runtime"}
"#;

fn with_file(version: &str, toml: impl AsRef<[u8]>) -> Project {
    let node = json!({"containerd": {"version": version, "configFile": "extra.toml"}});
    let mut spec = spec("v1.34.3", node);
    spec["cluster"] = json!({"networkPlugin": "bridge"});
    let project = project(&spec);
    project.write("extra.toml", toml);
    project
}

/// Renders for this version of containerd, and asserts that both formats give the same
/// configuration.
fn merged(version: &str) -> Project {
    let [two, three] = [FORMAT_2, FORMAT_3].map(|toml| with_file(version, toml));
    two.ok(&RENDER);
    three.ok(&RENDER);
    assert_eq!(two.read(CONFIG), three.read(CONFIG));
    three
}

/// The needs of a test that runs containerd 1.
const NEEDS: Need = All(&[Lab("base"), Tool("unshare"), Tool("tar")]);

/// Puts containerd 1 and its ctr in `usr/bin` of the project.
fn unpack_containerd(project: &Project) {
    let mut tar = Command::new("tar");
    tar.arg("--extract")
        .arg("--file")
        .arg(lab::path("base/containerd-1.tar"));
    tar.args(["--no-same-owner", "./usr/bin/containerd", "./usr/bin/ctr"]);
    tar.current_dir(project.root()).succeeds();
}

fn effective(project: &Project) -> Value {
    unpack_containerd(project);
    let mut containerd = offline(project.path("usr/bin/containerd"));
    containerd.arg("--config").arg(project.path(CONFIG));
    toml::from_str(&containerd.args(["config", "dump"]).succeeds()).unwrap()
}

#[test(needs = [NEEDS])]
fn containerd_1_reads_settings_that_were_written_in_either_format() {
    let config = effective(&merged("1.6.20"));
    assert_eq!(config["oom_score"], -500);
    for (pointer, expected) in [
        ("/sandbox_image", json!(PAUSE)),
        ("/max_concurrent_downloads", json!(7)),
        ("/enable_selinux", json!(true)),
        ("/stream_idle_timeout", json!("1h0m0s")),
        ("/cni/bin_dir", json!("/opt/plugins")),
        ("/cni/max_conf_num", json!(2)),
        (
            "/cni/conf_template",
            json!("/etc/containerd/bridge.conflist.template"),
        ),
        ("/containerd/snapshotter", json!("native")),
        (
            "/containerd/runtimes/runc/options/SystemdCgroup",
            json!(true),
        ),
        (
            "/containerd/runtimes/nvidia/options/SystemdCgroup",
            json!(true),
        ),
    ] {
        let found = config["plugins"][CRI].pointer(pointer);
        assert_eq!(found, Some(&expected), "{pointer}");
    }
}

#[test]
fn containerd_2_gets_format_3_from_settings_in_either_format() {
    let runtime = |options| json!({"runtime_type": "io.containerd.runc.v2", "options": options});
    let mut expected = json!({"version": 3, "imports": ["/etc/containerd/conf.d/*.toml"], "oom_score": -500, "plugins": {
        CRI: {"stream_idle_timeout": "1h0m0s"},
        IMAGES: {
            "max_concurrent_downloads": 7,
            "pinned_images": {"sandbox": PAUSE},
            "registry": {"config_path": "/etc/containerd/certs.d"},
            "snapshotter": "native",
        },
        RUNTIME: {
            "enable_selinux": true,
            "cni": {
                "bin_dirs": ["/opt/plugins"],
                "conf_dir": "/etc/cni/net.d",
                "conf_template": "/etc/containerd/bridge.conflist.template",
                "max_conf_num": 2,
            },
            "containerd": {"runtimes": {
                "runc": runtime(json!({"SystemdCgroup": true})),
                "nvidia": runtime(json!({"SystemdCgroup": true, "BinaryName": "/usr/bin/nvidia-container-runtime"})),
            }},
        },
    }});
    let read = |version| toml::from_str::<Value>(&merged(version).read(CONFIG)).unwrap();
    assert_eq!(read("2.1.5"), expected);

    let cni = expected["plugins"][RUNTIME]["cni"].as_object_mut().unwrap();
    cni.remove("bin_dirs");
    cni.insert("bin_dir".into(), json!("/opt/plugins"));
    assert_eq!(read("2.0.7"), expected);
}

#[test(needs = [NEEDS])]
fn a_file_with_only_a_mirror_keeps_the_pause_image_and_the_cgroup_driver() {
    let toml = format!(
        "[plugins.\"{CRI}\".registry.mirrors.\"docker.io\"]\nendpoint = [\"https://m.example.org\"]\n"
    );
    let project = with_file("1.7.29", toml);
    project.ok(&RENDER);
    let cri = &effective(&project)["plugins"][CRI];
    assert_eq!(cri["sandbox_image"], PAUSE);
    let runc = &cri["containerd"]["runtimes"]["runc"];
    assert_eq!(runc["options"]["SystemdCgroup"], true);
    let mirror = &cri["registry"]["mirrors"]["docker.io"];
    assert_eq!(mirror["endpoint"], json!(["https://m.example.org"]));
    assert_eq!(cri["registry"]["config_path"], "", "it excludes `mirrors`");
}

#[test]
fn conflicts_are_refused_in_both_layouts_whatever_the_version() {
    let cgroupfs =
        json!({"containerd": {"runtimes": {"runc": {"options": {"SystemdCgroup": false}}}}});
    for version in ["1.7.29", "2.1.5"] {
        for (config, words) in [
            (
                json!({"plugins": {CRI: {"sandbox_image": "x:1"}}}),
                ["sandbox_image", "kubernetes.images.pause"],
            ),
            (
                json!({"plugins": {IMAGES: {"pinned_images": {"sandbox": null}}}}),
                ["pinned_images.sandbox", "kubernetes.images.pause"],
            ),
            (
                json!({"plugins": {CRI: cgroupfs}}),
                ["SystemdCgroup", "cgroupDriver"],
            ),
            (
                json!({"plugins": {RUNTIME: cgroupfs}}),
                ["SystemdCgroup", "cgroupDriver"],
            ),
            (
                json!({"plugins": {RUNTIME: null}}),
                [RUNTIME, "individual keys"],
            ),
            (json!({"plugins": "none"}), ["plugins", "individual keys"]),
            (json!({"plugins": {"cri": {"a": 1}}}), ["cri", "format 1"]),
            (json!({"version": 1}), ["version", "formats 2 to 4"]),
            (json!({"disabled_plugins": ["cri"]}), ["disabled", "CRI"]),
            (json!({"grpc": {"address": "/x"}}), ["address", "socket"]),
        ] {
            let node = json!({"containerd": {"version": version, "config": config}});
            assert_refused(node, &words);
        }
    }
}

#[test]
fn what_this_containerd_would_ignore_is_refused() {
    let newer = json!({"plugins": {IMAGES: {"use_local_image_pull": true}}});
    let older = json!({"plugins": {CRI: {"registry": {"mirrors": {"a.io": {"endpoint": []}}}}}});
    let url = "https://m.example.org";
    for (settings, words) in [
        (
            json!({"version": "1.7.29", "config": newer}),
            "2.0 and later",
        ),
        (
            json!({"version": "1.6.20", "mirrors": {"_default": url}}),
            "1.7",
        ),
        (
            json!({"mirrors": {"docker.io": url}, "config": older}),
            "would not read",
        ),
        (json!({"mirrors": {"docker.io": "m.example.org"}}), "URL"),
        (json!({"mirrors": {"../x": url}}), "host"),
    ] {
        assert_refused(json!({"containerd": settings}), &[words]);
    }
}

#[test]
fn a_fault_in_the_file_names_its_line_and_quotes_nothing() {
    let conflict = format!("version = 2\n[plugins.\"{CRI}\"]\n\nsandbox_image = \"x:1\"\n");
    let message = with_file("2.1.5", conflict).refused(&RENDER);
    assert!(message.contains("extra.toml:4: plugins["), "{message}");

    let message = with_file("2.1.5", "version = 2\npassword = \"hunter2\n").refused(&RENDER);
    assert!(message.contains("extra.toml:2: this is not valid TOML"));
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_file_saved_on_windows_gives_the_same_configuration() {
    let text = format!("\u{feff}{}", FORMAT_2.replace('\n', "\r\n"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let project = with_file("2.1.5", utf16);
    project.ok(&RENDER);
    assert_eq!(project.read(CONFIG), merged("2.1.5").read(CONFIG));
}

#[test]
fn registry_credentials_make_the_file_private() {
    let auth = json!({"configs": {"r.example.org": {"auth": {"password": "hunter2"}}}});
    let config = json!({"plugins": {CRI: {"registry": auth}}});
    let project = rendered("v1.34.3", json!({"containerd": {"config": config}}));
    let mode = project
        .path(CONFIG)
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
}

/// A containerd with nothing but its own folder and socket. It is killed when dropped.
struct Daemon {
    process: Child,
}

impl Daemon {
    fn start(project: &Project) -> Self {
        unpack_containerd(project);
        let disabled = [CRI, "io.containerd.internal.v1.opt"];
        let config = json!({
            "version": 2, "disabled_plugins": disabled,
            "root": project.path("root"), "state": project.path("state"),
            "grpc": {"address": project.path("socket")},
        });
        let config = project.write("daemon.toml", toml::to_string(&config).unwrap());
        let mut containerd = offline(project.path("usr/bin/containerd"));
        containerd.arg("--config").arg(config).stderr(Stdio::null());
        let process = containerd.spawn().unwrap();
        Self { process }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test(needs = [NEEDS])]
fn containerd_asks_the_mirrors_in_order_and_then_the_registry() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let mirrors = ["zebra", "v2/proxy"].map(|path| format!("http://{host}/{path}"));
    let node = json!({"containerd": {"mirrors": {&host: mirrors}}});
    let project = rendered("v1.34.3", node);
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(3) {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.next().unwrap_or_default());
            lines.find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n");
        }
    });

    let _daemon = Daemon::start(&project);
    let pull = Command::new(project.path("usr/bin/ctr"))
        .args(["--address", "socket", "--connect-timeout", "120s"])
        .args(["images", "pull", "--plain-http", "--hosts-dir"])
        .args(["out/etc/containerd/certs.d", &format!("{host}/app:1")])
        .current_dir(project.root())
        .env_clear()
        .outcome();
    let paths: Vec<_> = (requests.try_iter())
        .map(|line| line.split([' ', '?']).nth(1).unwrap_or("").to_owned())
        .collect();
    let expected = ["/zebra/v2", "/v2/proxy", "/v2"].map(|root| format!("{root}/app/manifests/1"));
    assert_eq!(paths, expected, "{pull}");
}
