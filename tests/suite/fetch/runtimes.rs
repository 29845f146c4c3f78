//! Real runtimes judge the archives that pulled images become.

use serde_json::json;

use super::content::{ServedImage, digest};
use super::real_registry::Registry;
use super::registry::{APP, site_with, use_registry};
use super::site::assert_says;
use crate::support::{Run, lab, offline};

/// Starts containerd and dockerd with all their files in the working directory and a private /run.
const LOAD: &str = r#"
mount -t tmpfs none /run
cat >containerd.toml <<TOML
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
TOML
echo "{\"deprecated-key-path\": \"$PWD/key.json\"}" >daemon.json
containerd --config containerd.toml 2>containerd.log &
daemons=$!
trap 'tail -n 5 ./*.log >&2; kill $daemons; wait' EXIT
ctr version >/dev/null
dockerd --config-file daemon.json --data-root "$PWD/dockerd" --containerd /run/containerd/containerd.sock \
    --storage-driver vfs --bridge none --iptables=false --ip-forward=false --group 0 2>dockerd.log &
daemons="$! $daemons"
docker() { curl --silent --show-error --fail --noproxy '*' --unix-socket /run/docker.sock "$@"; }
docker --retry 20 --retry-delay 1 --retry-all-errors http://localhost/_ping >/dev/null 2>&1
for archive in out/var/lib/nodebake/images/*.tar; do
    ctr -n k8s.io images import --snapshotter native - <"$archive"
    docker --header 'Content-Type: application/x-tar' --data-binary "@$archive" http://localhost/images/load
done
ctr -n k8s.io images check --snapshotter native | tr -s ' '
"#;

#[test(needs = [Lab("registry"), Tool("unshare"), Tool("curl")])]
fn containerd_and_docker_load_pulled_images() {
    let mut site = site_with(&ServedImage::multi_platform(
        "app",
        &["linux/386", "linux/amd64", "linux/arm64"],
    ));
    let registry = Registry::open(&site.project);
    let pinned = ServedImage::multi_platform("pinned", &["linux/amd64", "linux/arm64"]);
    registry.push("pinned:1", &pinned);
    registry.push(
        "classic:1",
        &ServedImage::new("classic", "linux/amd64").in_docker_format(),
    );
    use_registry(&mut site, &registry.url());
    let classic = "registry.example.org/classic:1";
    let index = digest(pinned.root());
    site.set(
        "artifacts pull",
        json!([
            APP,
            classic,
            format!("registry.example.org/pinned:void@{index}")
        ]),
    );
    site.ok(&["render", "-o", "out", "--tags", "images"]);

    let path = format!(
        "{}:{}",
        lab::path("registry/bin").display(),
        std::env::var("PATH").unwrap()
    );
    let mut load = offline("sh");
    let said = load
        .args(["-euc", LOAD])
        .env("PATH", path)
        .current_dir(site.project.root())
        .succeeds();
    for name in [
        APP,
        classic,
        &format!("registry.example.org/pinned@{index}"),
    ] {
        let line = said.lines().find(|line| line.starts_with(name));
        assert_says(line.unwrap_or(&said), &[" complete (2/2) ", " true"]);
    }
    let by_id = format!("Loaded image ID: {}", digest(&pinned.blobs[0]));
    assert_says(
        &said,
        &[
            &format!("Loaded image: {APP}"),
            &format!("Loaded image: {classic}"),
            &by_id,
        ],
    );
}
