//! nodebake builds on a base's own `config.toml`, and a real containerd 2 reads the result.

use std::fs::File;
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::Stock;
use crate::cli::assert_has;
use crate::support::{Run, lab, offline};

const CONFIG: &str = "/etc/containerd/config.toml";
const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";

fn with_config(text: &str, package: Option<&str>) -> Stock {
    let stock = Stock::new("");
    stock.0.write(&format!("tree{CONFIG}"), text);
    stock.change(&package.map_or(String::new(), |version| {
        Stock::package("containerd", version)
    }));
    stock
}

fn written(stock: &Stock) -> Value {
    toml::from_str(&stock.text(CONFIG)).unwrap()
}

fn program(root: &str, name: &str) -> Command {
    offline(lab::path(&format!("{root}/usr/bin/{name}")))
}

/// A running containerd, which is killed when this value is dropped.
struct Daemon {
    process: Child,
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Starts containerd 2 on the image's files, with folders of its own, and returns its list of plugins.
fn start_containerd(stock: &Stock) -> String {
    let script = r#"
        for folder in /run /var/lib /opt; do mount -t tmpfs tmpfs $folder; done
        mkdir upper work && mount -t overlay overlay -o lowerdir=out/etc:/etc,upperdir=upper,workdir=work /etc
        exec "$0""#;
    let mut command = offline("unshare");
    command.args(["--mount", "sh", "-ec", script]);
    command.arg(lab::path("current/root/usr/bin/containerd"));
    command.current_dir(stock.0.root());
    command.stderr(File::create(stock.0.path("containerd.log")).unwrap());
    let daemon = Daemon {
        process: command.spawn().unwrap(),
    };
    let socket = format!(
        "/proc/{}/root/run/containerd/containerd.sock",
        daemon.process.id()
    );
    stock.sh(&format!(
        "timeout 120 sh -c 'until grep -q successfully.booted containerd.log; do grep -q ^containerd: containerd.log && exit 1; sleep 0.1; done' &&
        test -S {socket}.ttrpc || {{ tail containerd.log >&2; false; }}"
    ));
    let mut ctr = Command::new(lab::path("current/root/usr/bin/ctr"));
    ctr.args(["--address", &socket, "plugins", "list"])
        .succeeds()
}

#[test(needs = [Stock::NEEDS, Root, Lab("current"), Lab("older"), Tool("unshare")])]
fn containerd_2_starts_on_what_is_written_from_each_releases_default_file() {
    for release in ["older/bookworm", "older/trixie", "current/root"] {
        let default = program(release, "containerd")
            .args(["config", "default"])
            .succeeds();
        // Where the version cannot be read, the file is in the base's own format.
        for version in [Some(lab::containerd_version()), None] {
            let stock = with_config(&default, version.as_deref());
            assert_eq!(stock.bake("w1", "", &[]), "");
            let plugins = start_containerd(&stock);
            let of_cri: Vec<&str> = plugins
                .lines()
                .filter(|line| line.contains("cri"))
                .collect();
            assert!(
                of_cri.len() >= 3 && of_cri.iter().all(|line| line.contains(" ok")),
                "{release}: {plugins}"
            );
        }

        // containerd 2.3 takes an empty address to mean no server.
        let stock = with_config(&default, Some("2.3.4"));
        stock.bake("w1", "", &[]);
        let config = written(&stock);
        assert_eq!(config["version"], 4);
        assert_eq!(
            config["plugins"]["io.containerd.server.v1.ttrpc"].get("address"),
            None
        );
    }
}

#[test(needs = [Stock::NEEDS])]
fn an_unknown_containerd_gets_no_lower_format_than_its_own_file() {
    let text = format!(
        "version = 4\n[plugins.'{IMAGES}']\nstats_collect_period = 10\n[plugins.'{RUNTIME}']\nstats_collect_period = ''\n"
    );
    let stock = with_config(&text, None);
    stock.bake("w1", "", &[]);
    let config = written(&stock);
    assert_eq!(config["version"], 4);
    assert_eq!(config["plugins"][IMAGES]["stats_collect_period"], 10);
}

#[test(needs = [Stock::NEEDS])]
fn mirrors_are_read_also_where_the_path_of_the_hosts_is_a_list() {
    let path = "/etc/containerd/certs.d:/etc/docker/certs.d";
    let mirrors = "defaults.containerd.mirrors={docker.io: 'https://mirror.example.org'}";
    let config = json!({"plugins": {IMAGES: {"registry": {"config_path": path}}}});
    let stock = with_config("version = 3", Some("2.1.9"));
    stock.bake(
        "w1",
        "",
        &[mirrors, &format!("defaults.containerd.config={config}")],
    );
    assert_eq!(
        written(&stock)["plugins"][IMAGES]["use_local_image_pull"],
        true
    );
}

#[test(needs = [Stock::NEEDS, Root, Lab("current"), Tool("unshare")])]
fn the_bases_imports_do_not_reset_the_pause_image_or_the_cgroup_driver() {
    let stock = with_config(
        "version = 3\nimports = ['/etc/containerd/vendor.toml']\n",
        Some("2.1.9"),
    );
    let vendor = format!(
        "version = 3\n[plugins.'{IMAGES}']\nmax_concurrent_downloads = 9\npinned_images = {{sandbox = 'vendor/pause:1'}}
[plugins.'{RUNTIME}'.containerd.runtimes.runc.options]\nSystemdCgroup = false\n"
    );
    stock.0.write("tree/etc/containerd/vendor.toml", vendor);
    stock.change("");
    assert_eq!(stock.bake("w1", "", &[]), "");
    let containerd = lab::path("current/root/usr/bin/containerd");
    let dump = format!(
        "mount --bind out/etc /etc && {} config dump",
        containerd.display()
    );
    let config: Value =
        toml::from_str(&stock.sh(&format!("unshare --mount --net sh -c '{dump}'"))).unwrap();
    let plugins = &config["plugins"];
    assert_eq!(plugins[IMAGES]["max_concurrent_downloads"], 9);
    assert_eq!(
        plugins[IMAGES]["pinned_images"]["sandbox"],
        "registry.k8s.io/pause:3.10.1"
    );
    assert_eq!(
        plugins[RUNTIME]["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"],
        true
    );
}

#[test(needs = [Stock::NEEDS])]
fn a_containerd_that_is_too_old_for_the_release_is_reported() {
    let stock = with_config("version = 2", Some("1.7.24~ds1-6"));
    let warnings = |version: &str| {
        let _ = std::fs::remove_dir_all(stock.0.path(".nodebake"));
        stock.0.forget_fingerprints();
        stock.bake(
            "w1",
            "--skip-tags artifacts",
            &[&format!("kubernetes.version={version}")],
        )
    };
    assert!(!warnings("v1.34.3").contains("too old"));
    assert_has(
        &warnings("v1.35.0"),
        &["containerd 1.7.24 is too old", "wants 1.7.28"],
    );
    assert_has(&warnings("v1.36.0"), &["wants 2.2.0"]);
}

#[test(needs = [Stock::NEEDS])]
fn a_stated_version_that_is_not_installed_does_not_choose_the_format() {
    let stock = with_config("", Some("2.1.9"));
    let stated = "defaults.containerd.version=2.3.4";
    let said = stock.bake("w1", "", &[stated]);
    assert_has(
        &said,
        &["containerd 2.3.4 is not installed, as the node gets 2.1.9"],
    );
    assert_eq!(written(&stock)["version"], 3);

    let said = stock.bake("w1", "", &[stated, "defaults.containerd.install=false"]);
    assert!(!said.contains("is not installed"), "{said}");
    assert_eq!(written(&stock)["version"], 4);
}
