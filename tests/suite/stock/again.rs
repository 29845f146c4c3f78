//! A bake over a baked image gives the files that it gives over the base.

use super::Stock;

/// This script gives the base files that nodebake replaces or edits.
const BASE: &str = r"
put etc/hostname debian
put etc/hosts '127.0.0.1 localhost'
put etc/fstab '/swap none swap sw\n# /old none swap sw'
put etc/containerd/config.toml 'version = 2\noom_score = -5'
chmod 600 etc/containerd/config.toml
put etc/network/interfaces 'auto eth0 eth1\niface eth0 inet dhcp\niface eth1 inet dhcp'
ln -s /run/resolv.conf etc/resolv.conf
touch usr/sbin/ifup usr/bin/crio
mkdir usr/lib/cni; mv opt/cni/bin/bridge usr/lib/cni; rm -r opt
";

const NETWORK: &str =
    "nodes.w1.network={interface: eth0, addresses: 10.77.0.21/24, nameservers: [10.77.0.1]}";
const OLD: &str = "kubernetes={version: v1.22.4, images: {pause: 'registry.k8s.io/pause:3.10.1'}}";

/// A random spec takes a random subset of these settings.
const CHOICES: [&str; 13] = [
    NETWORK,
    OLD,
    "defaults.kubeProxy.enabled=false",
    "defaults.kubelet.config.failSwapOn=false",
    "defaults.kubelet.readers=[kube]",
    "defaults.files=[{path: /etc/motd, content: hello}, {path: /srv/site/pin, content: '1', mode: '0600'}, {path: /opt/x, link: /srv}]",
    "defaults.paths={bin: /opt/bin, config: /etc/k8s}",
    "defaults.user={uid: 150, gid: 150}",
    "defaults.osPackages={freeze: true, hold: [bash]}",
    "defaults.containerd.mirrors={docker.io: 'https://mirror.example.org'}",
    "cluster.networkPlugin=bridge",
    "cluster.endpoint=api.example.org:6443",
    "artifacts.images=[]",
];

type Spec<'a> = (&'a str, Vec<&'a str>);

fn stock() -> Stock {
    Stock::new(&(Stock::package("bash", "5.2") + BASE))
}

/// Bakes, and lists each path with its kind, mode, owner and target or digest.
fn files(stock: &Stock, (node, settings): &Spec, base: &str) -> String {
    stock.bake(node, &format!("--base {base}"), settings);
    stock.sh("cd out; find . -printf '%p %y %m %U:%G %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0 sha256sum")
}

#[track_caller]
fn assert_as_if_alone(stock: &Stock, first: &Spec, second: &Spec) {
    // The state then holds the second spec's certificates, which both of its bakes use.
    files(stock, first, "base.raw");
    stock.sh("mv out.raw first.raw");
    let alone = files(stock, second, "base.raw");
    let over = files(stock, second, "first.raw");
    let diff = similar::TextDiff::from_lines(&alone, &over);
    assert!(
        alone == over,
        "{second:?} over {first:?}:\n{}",
        diff.unified_diff().context_radius(0)
    );
}

#[test(needs = [Stock::NEEDS])]
fn what_the_earlier_bake_wrote_and_this_one_does_not_is_gone() {
    let stock = stock();
    let plain = |node| (node, Vec::new());
    assert_as_if_alone(&stock, &("w1", vec![NETWORK]), &plain("pool"));
    stock.assert_gone("/etc/kubernetes/ssl/node-w1-key.pem /etc/cloud");
    assert!(
        stock
            .text("/etc/network/interfaces")
            .contains("eth0 inet dhcp")
    );
    assert_eq!(stock.link("/etc/resolv.conf"), "/run/resolv.conf");
    for (first, second) in [
        (plain("w1"), plain("cp1")),
        (plain("pool"), plain("w1")),
        (plain("w1"), ("w1", vec![CHOICES[2]])),
        (("cp1", vec![OLD]), plain("cp1")),
        (("w1", vec!["defaults.runtime=crio"]), plain("w1")),
    ] {
        assert_as_if_alone(&stock, &first, &second);
    }
}

#[test(needs = [Stock::NEEDS])]
fn any_spec_over_any_other_gives_its_own_files() {
    let stock = stock();
    let mut random = fastrand::Rng::with_seed(14);
    let mut spec = || {
        let node = random.choice(["cp1", "w1", "pool"]).unwrap();
        let settings = CHOICES.into_iter().filter(|_| random.u8(..3) == 0);
        (node, settings.collect())
    };
    for _ in 0..12 {
        assert_as_if_alone(&stock, &spec(), &spec());
    }
}

#[test(needs = [Stock::NEEDS])]
fn a_replaced_file_is_nowhere_in_the_image_and_so_cannot_come_back() {
    let stock = Stock::new("put etc/environment hunter2");
    stock.bake(
        "pool",
        "",
        &["defaults.files=[{path: /etc/environment, content: none}]"],
    );
    assert_eq!(
        stock.sh("grep -c hunter2 out.raw || true; mv out.raw first.raw"),
        "0\n"
    );
    let refusal = stock.refusal("pool", "--base first.raw", &[]);
    assert!(refusal.contains("replaced /etc/environment"), "{refusal}");
}

#[test(needs = [Stock::NEEDS])]
fn a_baked_image_with_no_record_is_refused_as_a_base() {
    let stock = Stock::new("");
    for node in ["cp1", "pool"] {
        stock.bake(node, "", &[]);
        stock.sh("mv out.raw old.raw; debugfs -w -R 'rm /etc/nodebake/record.json' old.raw");
        let refusal = stock.refusal("w1", "--base old.raw", &[]);
        assert!(
            refusal.contains("old.raw") && refusal.contains("bake from the original base"),
            "{refusal}"
        );
    }
}
