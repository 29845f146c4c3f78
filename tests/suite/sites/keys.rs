//! Changes each key of the spec in turn: `diff` must speak just when the baked image differs.

use regex::Regex;
use serde_json::Value;

use crate::stock::Stock;
use crate::support::{Project, Run, rehearsal, repository};

/// It has each optional section, so that one value in it can change.
const SPEC: &str = "\
apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
artifacts: {binaries: bin, images: images, windows/amd64: {images: []}}
pki: {certificates: {extra: {roles: [control-plane], kubeconfig: {path: /etc/extra.conf}}}}
cluster:
  audit: {}
  encryption: {}
  podSecurity: {}
  oidc: {issuer: 'https://id.example.org', clientId: a}
  vip: {address: 10.77.0.10}
groups: {edge: {labels: {edge: 'yes'}}}
defaults:
  osPackages: {required: false}
  files: [{path: /etc/one, content: one}, {path: /etc/two, source: two}, {path: /etc/three, link: one}]
  users: {ops: {passwordHash: $6$a$b}}
  proxy: {http: 'http://proxy.example.org'}
  disks: [{device: /dev/vdc, mount: /srv}]
nodes:
  cp1:
    roles: [control-plane]
    address: 10.77.0.11
    apiServer: {mounts: [{path: /srv/a}]}
    controllerManager: {mounts: [{path: /srv/a}]}
    scheduler: {mounts: [{path: /srv/a}]}
    etcd: {mounts: [{path: /srv/a}]}
    network:
      {interface: bond0, bond: {interfaces: [a, b]}, prefixLength: 24, routes: [{to: 10.9.0.0/16}],
       others: [{interface: bond1, bond: {interfaces: [c, d]}, addresses: 10.8.0.2/24, routes: [{to: 10.7.0.0/16}]}]}
  pool: {}
  win: {os: windows, files: null, disks: null, users: null, proxy: null, osPackages: null}
";

const FILES: &str = "echo two >two; echo four >four; cp -r bin other-bin; echo >>other-bin/kubelet; cp -r images same-images
echo 'oom_score = 5' >more.toml; echo '{apiVersion: v1, kind: Namespace, metadata: {name: a}}' >addon.yaml
echo '{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}' >policy.yaml; printf '!<arch>\\ndebian-binary   ' >a.deb
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -days 9999 -keyout ca.key -out ca.pem";

/// A pattern for keys, and another value for them. Switches, numbers and keywords need none.
#[rustfmt::skip]
const VALUES: &[(&str, &str)] = &[
    (r"arm64\.|windows/amd64\.pull", "[]"), (r"windows/amd64\.|\.ca$|trustedCas", "ca.pem"), ("binaries$", "other-bin"), (r"^artifacts.*\.images$", "same-images"),
    (r"artifacts.*pull$", "[registry.k8s.io/pause:3.10.1]"), (r"mirrors\.(packages|registries)", "{a.org: 'https://b.org'}"), (r"artifacts\.mirrors", "https://b.org"),
    ("retag", "{registry.k8s.io: b.org}"), (r"artifacts\.versions", "1.2.3"), ("download", "[runc]"), ("addons", "[addon.yaml]"),
    ("admission", "{AlwaysPullImages: {}}"), ("apiSans|sans$", "[a.org]"), (r"audit\.policy", "policy.yaml"), (r"audit\.rules", "[{level: None}]"),
    (r"dns\.address", "10.233.0.53"), ("upstreams|nameservers|ntp.servers|noProxy", "[10.1.1.1]"), ("endpoint$|server$", "a.org:443"), ("etcd.version", "3.6.4"),
    ("external$", "{endpoints: ['a.org:2379'], ca: ca.pem, cert: ca.pem, key: ca.key}"), ("^pki.ca$", "{cert: ca.pem, key: ca.key}"),
    ("every|Lifetime", "400d"), ("featureGates", "{ImageVolume: true}"), ("PortRange", "40000-50000"), ("issuer", "https://b.org"), ("requiredClaims|labels", "{a: b}"),
    ("podSubnet", "10.200.0.0/16"), ("serviceSubnet", "10.96.0.0/16"), (r"vip\.address", "10.77.0.9"), ("kubernetes.version", "v1.34.2"),
    (r"^kubernetes\.images|imageRepository", "b.org/other"), ("recipients", "[]"), (r"NODE\.address", "10.77.0.12"), ("extraArgs", "{log-level: null, v: null}"),
    ("kubelet.config", "{maxPods: 9}"), ("kubeProxy.config", "{oomScoreAdj: 0}"), ("scheduler.config", "{parallelism: 4}"), (r"\.config$", "{oom_score: 5}"),
    ("configFile", "more.toml"), ("containerd.mirrors", "{a.org: 'https://b.org'}"), ("containerd.version", "2.1.0"), ("device", "/dev/vdd"),
    (r"files\[\]\.source", "four"), ("mode$", "0640"), ("owner$|group$", "kube"), ("readers", "[kube]"), (r"NODE\.groups", "[edge]"), ("sysctls", "{vm.swappiness: 1}"),
    (r"bond\.interfaces", "[e, f]"), (r"others.*addresses", "10.8.0.3/24"), ("addresses", "10.77.0.11/16"), ("prefixLength", "16"), (r"others.*(gateway|via)", "10.8.0.1"),
    ("gateway|via", "10.77.0.1"), (r"\.to$", "10.6.0.0/16"), ("mtu", "1400"), (r"proxy\.https?$", "http://b.org"), ("taints", "['a=b:NoSchedule']"), ("passwordHash", "$6$a$c"),
    ("sshKeys", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"), ("systemDrive", "D"), (r"sysprep\.user", "builder"), ("roles$", "[control-plane, worker]"),
    ("keep$", "[logs]"), (r"paths\.|path$|at$|mount$|dataDir|tokenFile|shell", "/opt/other"),
];

/// No bake can be made of these here, as they need the network or the appliance. Each changes every image.
#[rustfmt::skip]
const UNBAKED: [(&str, &str); 4] = [
    (r"^(NODE\.)?base$", "{url: 'https://b.org/a.qcow2', checksum: 'https://b.org/SUMS'}"), (r"NODE\.packages", "a.deb"), (r"NODE\.run$", "[{content: a}, {source: two}]"),
    (r"NODE\.osPackages$", "{install: [a], debs: [b], rpms: [c], hold: [d], upgrade: true, freeze: true, required: true, baseRepositories: false, repositories: [{url: 'https://b.org', suite: a, components: [b], key: ca.pem}]}"),
];

fn find<'a>(table: &[(&str, &'a str)], key: &str) -> Option<&'a str> {
    table
        .iter()
        .find(|it| Regex::new(it.0).unwrap().is_match(key))
        .map(|it| it.1)
}

/// Each key of the manual with its type. A section that is changed as a whole stands for its keys.
fn keys() -> Vec<(String, String)> {
    let (manual, mut keys) = (
        std::fs::read_to_string(repository("docs/spec.md")).unwrap(),
        Vec::<(String, String)>::new(),
    );
    for section in manual.split("\n### `").skip(1) {
        let top = section
            .split('`')
            .next()
            .unwrap()
            .replace("nodes.NAME", "NODE");
        let rows = section
            .lines()
            .filter_map(|it| it.strip_prefix("| `")?.split_once("` | "));
        keys.push((top.clone(), String::new()));
        keys.extend(rows.map(|(key, rest)| {
            (
                format!("{top}.{key}"),
                rest.split(" | ")
                    .next()
                    .unwrap()
                    .trim_matches([' ', '|'])
                    .to_owned(),
            )
        }));
    }
    let is_whole = |key: &str| {
        find(&UNBAKED, key).is_some() || key == "pki.ca" || key == "cluster.etcd.external"
    };
    let all = keys.clone();
    let is_below = |key: &str, above: &str| {
        key.strip_prefix(above)
            .is_some_and(|it| it.starts_with(['.', '[']))
    };
    keys.retain(|(key, _)| {
        !all.iter().any(|it| is_whole(&it.0) && is_below(key, &it.0))
            && (is_whole(key) || !all.iter().any(|it| is_below(&it.0, key)))
    });
    keys
}

/// As `--set` takes it, with the node to look at.
fn change(
    key: &str,
    kind: &str,
    effective: &Value,
    random: &mut fastrand::Rng,
) -> (String, &'static str) {
    let node = match key {
        _ if key.contains("windows") => "win",
        _ if key.contains("sysprep") || key.contains("tokenFile") || key.contains("nginx") => {
            "pool"
        }
        _ if key.starts_with("NODE") => "cp1",
        _ => ["cp1", "cp1", "pool"][random.usize(..3)],
    };
    let path = key
        .replace("NODE", &format!("nodes.{node}"))
        .replace("users.NAME", "users.ops")
        .replace("NAME", "extra");
    let path = path
        .replace("files[].source", "files[1].source")
        .replace("files[].link", "files[2].link")
        .replace("[]", "[0]");
    let now = effective
        .pointer(&format!(
            "/{}",
            path.replace('/', "~1")
                .replace(['.', '['], "/")
                .replace(']', "")
        ))
        .unwrap_or(&Value::Null);
    let words = Vec::from_iter(kind.split('`').skip(1).step_by(2).filter(|it| now != it));
    let value = match kind {
        _ if find(&UNBAKED, key).is_some() => find(&UNBAKED, key).unwrap().into(),
        "boolean" => (now != true).to_string(),
        "number" if !key.ends_with("mtu") => now
            .as_u64()
            .map_or(random.u64(2..200), |it| it + 1)
            .to_string(),
        _ if kind.starts_with('`') => words[random.usize(..words.len())].into(),
        _ => find(VALUES, key)
            .unwrap_or(if kind == "list" { "[other]" } else { "other" })
            .into(),
    };
    // Lists of `defaults` are not entered through a node.
    let is_inherited = ["files[", "disks["].iter().any(|it| path.contains(it));
    (
        format!(
            "{}={value}",
            if is_inherited {
                path.replace("nodes.cp1", "defaults")
            } else {
                path
            }
        ),
        node,
    )
}

/// The digest of a node's image, or for Windows of its tree. `None` if the spec is refused.
fn baked(stock: &Stock, node: &str, settings: &[&str]) -> Option<String> {
    stock.sh("rm -rf .nodebake nodebake-ca.txt out*; cp -a kept/. .");
    let words = if node == "win" {
        "render --skip-tags artifacts -o out.zip"
    } else {
        "bake --engine direct --no-provenance --base base.raw -o out.raw"
    };
    let mut command = stock.0.command(&crate::cli::with_settings(
        &Vec::from_iter(words.split(' ').chain(["--json", "-n", node])),
        settings,
    ));
    let result: Value = serde_json::from_str(
        &command
            .env("SOURCE_DATE_EPOCH", "1700000000")
            .outcome()
            .stdout,
    )
    .ok()?;
    Some(result["outputs"][0]["digest"].to_string())
}

fn differs(project: &Project, node: &str, setting: &str, has_base: bool) -> (Option<bool>, String) {
    let more: &[_] = match node {
        "win" => &["--skip-tags", "artifacts"],
        _ if has_base => &["--base", "base.raw"],
        _ => &[],
    };
    let outcome = project.run(
        &[
            &[
                "diff",
                "--state",
                "kept/.nodebake",
                "--exit-code",
                "-n",
                node,
                "--to",
                setting,
            ],
            more,
        ]
        .concat(),
    );
    (
        outcome.code.filter(|it| *it < 2).map(|it| it == 1),
        outcome.to_string(),
    )
}

fn judge(seed: u64, every: usize) {
    let base = "put boot/extlinux/extlinux.conf 'label a\\n append quiet'; put var/log/a.log old; echo builder:x:1000:1000::/home/builder:/bin/sh >>etc/passwd";
    let stock = Stock::new(base);
    stock.0.write("nodebake.yaml", SPEC);
    stock.sh(&format!(
        "{FILES}; rm base.raw; mke2fs -q -t ext4 -b 4096 -d tree base.raw 16M"
    ));
    stock.0.ok(&["certs", "issue"]);
    stock.sh("mkdir kept; cp -a .nodebake nodebake-ca.txt kept");
    let effective: Value = serde_json::from_str(&stock.0.ok(&["spec", "--json"])).unwrap();
    let before = std::collections::HashMap::from(
        ["cp1", "pool", "win"].map(|it| (it, baked(&stock, it, &[]).unwrap())),
    );
    let (mut random, mut keys, mut faults, mut counts) =
        (fastrand::Rng::with_seed(seed), keys(), Vec::new(), [0; 4]);
    random.shuffle(&mut keys);
    let changes: Vec<_> = keys
        .iter()
        .step_by(every)
        .map(|(key, kind)| (key, change(key, kind, &effective, &mut random)))
        .collect();
    rehearsal::stop_before("a bake for each key");
    for (key, (setting, node)) in changes {
        let is_baked = find(&UNBAKED, key).is_none();
        let truth = if is_baked {
            baked(&stock, node, &[&setting]).map(|it| it != before[node])
        } else {
            Some(true)
        };
        let (said, text) = differs(&stock.0, node, &setting, is_baked);
        counts[if is_baked {
            truth.map_or(2, usize::from)
        } else {
            3
        }] += 1;
        match truth {
            None => println!("refused: {setting}"),
            _ if said != truth => faults.push(format!(
                "{setting} on {node}: the image differs: {truth:?}\n{text:.900}"
            )),
            _ => {}
        }
    }
    let [same, other, refused, unbaked] = counts;
    println!(
        "seed {seed}: {other} changed the image, {same} did not, {refused} were refused, {unbaked} were not baked"
    );
    assert!(
        faults.is_empty() && same > 0 && other > 3 * refused,
        "{}",
        faults.join("\n")
    );
}

#[test(needs = [Stock::NEEDS])]
fn diff_speaks_just_when_a_change_of_one_of_some_keys_changes_the_image() {
    judge(1, 10);
}

#[test(tier = Review, needs = [Stock::NEEDS])]
fn diff_speaks_just_when_a_change_of_any_key_changes_the_image() {
    (1..=2).for_each(|seed| judge(seed, 1));
}
