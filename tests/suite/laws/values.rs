//! This module lists each key of the spec's schema, and gives another value for it.

use regex::Regex;
use serde_json::Value;

/// This spec has each optional section, so that a test can change one value in the section.
pub const SPEC: &str = "\
apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
base: {path: base.raw}
artifacts: {binaries: bin, images: images, windows/amd64: {images: []}}
pki: {certificates: {extra: {roles: [control-plane], kubeconfig: {path: /etc/extra.conf}}}}
cluster:
  audit: {}
  encryption: {}
  podSecurity: {}
  oidc: {issuer: 'https://id.example.org', clientId: a}
  vip: {address: 10.77.0.10}
groups: {edge: {labels: {edge: 'yes'}}}
nodes:
  cp1:
    roles: [control-plane]
    address: 10.77.0.11
    osPackages: {required: false, install: [installed], repositories: [{url: 'https://a.example', suite: a}]}
    files: [{path: /etc/one, content: one}, {path: /etc/two, source: two}, {path: /etc/three, link: one}]
    users: {ops: {passwordHash: $6$a$b}}
    proxy: {http: 'http://proxy.example.org'}
    disks: [{device: /dev/vdc, mount: /mnt}]
    apiServer: {mounts: [{path: /mnt/a}]}
    controllerManager: {mounts: [{path: /mnt/a}]}
    scheduler: {mounts: [{path: /mnt/a}]}
    etcd: {mounts: [{path: /mnt/a}]}
    network:
      manager: networkd
      interface: bond0
      bond: {interfaces: [a, b]}
      prefixLength: 24
      routes: [{to: 10.9.0.0/16}]
      others: [{interface: bond1, bond: {interfaces: [c, d]}, addresses: 10.8.0.2/24, routes: [{to: 10.7.0.0/16}]}]
  pool: {osPackages: {required: false}}
  win: {os: windows}
";

/// Makes the files that the values name.
pub const FILES: &str = r#"
echo two >two; echo four >four; echo 'oom_score = 5' >more.toml; echo 'mtu: 9000' >values.yaml
cp -r bin other-bin; echo >>other-bin/kubelet; cp -r images same-images
echo '{apiVersion: v1, kind: Namespace, metadata: {name: a}}' >addon.yaml
echo '{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}' >policy.yaml
echo '{defaults: {labels: {layer: "yes"}}}' >layer.yaml; echo 'extends: [nodebake.yaml, layer.yaml]' >extending.yaml
echo 'deb https://b.example a main' >other.list
printf '!<arch>\ndebian-binary   ' >a.deb
mkdir kustomization served; cp addon.yaml kustomization; echo 'resources: [addon.yaml]' >kustomization/kustomization.yaml
for name in ca other-ca; do
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -days 9999 -keyout $name.key -out $name.pem
done
cp ca.key same.key; openssl req -x509 -key ca.key -subj /CN=ca -days 9998 -out renewed.pem
cp base.raw other.raw; cp addon.yaml base.raw other.raw served
helm package chart --destination served; helm package chart --version 1.2.4 --destination served
mkdir served/mirror; cp served/*.tgz served/mirror; helm repo index served/mirror; helm repo index served
(cd served; sha256sum ./*.raw addon.yaml | sed 's|\./||' >SHA256SUMS)
"#;

/// How the keys that match a pattern are changed. Switches, numbers and keywords need no row.
pub struct Other {
    pattern: &'static str,
    /// The new value, or `KEY=VALUE` to set another key than the one that matched. `NODE` and `URL`
    /// are filled in.
    pub value: &'static str,
    /// Settings that both specs have.
    pub given: &'static [&'static str],
    pub node: Option<&'static str>,
    /// A bake of this change needs the appliance, so overlays stand in for the images.
    pub is_rendered: bool,
}

const fn to(pattern: &'static str, value: &'static str) -> Other {
    Other {
        pattern,
        value,
        given: &[],
        node: None,
        is_rendered: false,
    }
}

impl Other {
    const fn given(self, given: &'static [&'static str]) -> Self {
        Self { given, ..self }
    }

    const fn on(self, node: &'static str) -> Self {
        Self {
            node: Some(node),
            ..self
        }
    }

    const fn rendered(self) -> Self {
        Self {
            is_rendered: true,
            ..self
        }
    }
}

const EXTERNAL_ETCD: &[&str] = &[
    "cluster.etcd.external={endpoints: ['a.example:2379'], ca: ca.pem, cert: ca.pem, key: ca.key}",
];
const SCRIPT: &[&str] = &["NODE.run=[{content: a}]"];
const ROLE: &[&str] = &["NODE.run=[{ansible: {roles: a}}]"];
const OWN_CA: &[&str] = &["pki.ca={cert: ca.pem, key: ca.key}"];
const CHART: &[&str] = &["cluster.addons=[{chart: chart}]"];
const SERVED_CHART: &[&str] = &["cluster.addons=[{chart: net, repository: URL, version: 1.2.3}]"];
const NETWORK_CHART: &[&str] = &[
    "cluster.networkPlugin=flannel",
    "cluster.networkChart={chart: chart}",
];
const SERVED_NETWORK_CHART: &[&str] = &[
    "cluster.networkPlugin=flannel",
    "cluster.networkChart={chart: net, repository: URL, version: 1.2.3}",
];
const SERVED_ADDON: &[&str] = &["cluster.addons=[{url: URL/addon.yaml}]"];
const SERVED_BASE: &[&str] = &["base={url: URL/base.raw, path: null}"];
const OWN_SERVED_BASE: &[&str] = &["nodes.cp1.base={url: URL/base.raw}"];
const SERVED_FILE: &[&str] = &["nodes.cp1.files=[{path: /opt/five, url: URL/net-1.2.3.tgz}]"];
const ON_AWS: &[&str] = &["nodes.cp1.provider=aws", "artifacts.binaries=aws-bin"];
const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// The first row that matches a key counts.
const OTHERS: &[Other] = &[
    to("^apiVersion", "nodebake/v1"),
    to("firewall.manager", "firewalld"),
    to("firewall.nodeSubnets", "[10.77.0.0/24]").given(&["nodes.cp1.firewall.manager=ufw"]),
    to("firewall.ports", "[9100/tcp]").given(&["nodes.cp1.firewall.manager=ufw"]),
    to("selinux", "disabled"),
    to("^extends", "extending.yaml"),
    to("^engine", "direct"),
    to("^groups", "{edge: {labels: {edge: 'no'}}}").given(&["nodes.cp1.groups=[edge]"]),
    to("^state", "[]"),
    // These are judged on overlays, since they change a disk's size, name and format but none of its files.
    to(r"NODE\.image\.size", "1G").rendered(),
    to(r"NODE\.image\.formats", "[raw]").rendered(),
    to(r"NODE\.image\.tags", "{team: a}"),
    to(r"NODE\.matrix", "[]"),
    to(r"services\.enable", "[extra]").given(&[
        "nodes.cp1.files=[{path: /etc/systemd/system/extra.service, content: '[Service]'}]",
    ]),
    to(r"files\[\]\.url", "NODE.files[3].url=URL/addon.yaml").given(SERVED_FILE),
    to(
        r"files\[\]\.checksum",
        "NODE.files[3].checksum=URL/SHA256SUMS",
    )
    .given(&["nodes.cp1.files=[{path: /opt/five, url: URL/addon.yaml}]"]),
    to(r"files\[\]\.member", "NODE.files[3].member=net/Chart.yaml").given(SERVED_FILE),
    to(r"files\[\]\.unpack", "NODE.files[3].unpack=true").given(SERVED_FILE),
    to(
        r"files\[\]\.stripComponents",
        "NODE.files[3].stripComponents=1",
    )
    .given(&["nodes.cp1.files=[{path: /opt/five, url: URL/net-1.2.3.tgz, unpack: true}]"]),
    to("^base.url", "URL/other.raw").given(SERVED_BASE),
    to("^base.checksum", "URL/SHA256SUMS").given(SERVED_BASE),
    to("base.url", "URL/other.raw").given(OWN_SERVED_BASE),
    to("base.checksum", "URL/SHA256SUMS").given(OWN_SERVED_BASE),
    to("base.path", "other.raw"),
    to(r"arm64\.(images|pull)|windows/amd64\.(images|pull)", "[]"),
    to("binaries$", "other-bin"),
    to(r"^artifacts.*\.images$", "same-images"),
    to("^artifacts.*pull$", "[registry.k8s.io/pause:3.10.1]"),
    to(
        r"mirrors\.(packages|registries)",
        "{a.example: 'https://b.example'}",
    ),
    to(r"^artifacts\.mirrors", "https://b.example"),
    to("retag", "{registry.k8s.io: b.example}"),
    to(r"^artifacts\.versions", "1.2.3"),
    to("download", "[runc]"),
    to(r"addons\[\]\.path", "cluster.addons=[addon.yaml]"),
    to(r"addons\[\]\.url", "cluster.addons=[{url: URL/addon.yaml}]")
        .given(&["cluster.addons=[addon.yaml]"]),
    to(r"addons\[\]\.checksum", "ADDON_SUM").given(SERVED_ADDON),
    to(
        r"addons\[\]\.kustomize",
        "cluster.addons=[{kustomize: kustomization}]",
    ),
    to(r"addons\[\]\.chart", "cluster.addons=[{chart: chart}]"),
    to(r"addons\[\]\.repository", "URL/mirror").given(SERVED_CHART),
    to(r"addons\[\]\.version", "1.2.4").given(SERVED_CHART),
    to(r"addons\[\]\.valuesFiles", "[values.yaml]").given(CHART),
    to(r"addons\[\]\.values", "{mtu: 1400}").given(CHART),
    to(r"addons\[\]\.apiVersions", "[a.example/v1]").given(CHART),
    to("addons", "other").given(CHART),
    to(r"networkChart\.chart", "./chart").given(NETWORK_CHART),
    to(r"networkChart\.repository", "URL/mirror").given(SERVED_NETWORK_CHART),
    to(r"networkChart\.version", "1.2.4").given(SERVED_NETWORK_CHART),
    to(r"networkChart\.valuesFiles", "[values.yaml]").given(NETWORK_CHART),
    to(r"networkChart\.values", "{mtu: 1400}").given(NETWORK_CHART),
    to("admission", "{AlwaysPullImages: {}}"),
    to("apiSans|sans$", "[a.example]"),
    to(r"audit\.policy", "policy.yaml"),
    to(r"audit\.rules", "[{level: None}]"),
    to(r"dns\.address", "10.233.0.53"),
    to("upstreams|nameservers|ntp.servers|noProxy", "[10.1.1.1]"),
    to("cluster.endpoint", "a.example:443")
        .given(&["cluster.vip=null"])
        .on("pool"),
    to("server$", "a.example:443"),
    to("etcd.version", "3.6.4"),
    to("external.endpoints", "['b.example:2379']").given(EXTERNAL_ETCD),
    to("external.key", "same.key").given(EXTERNAL_ETCD),
    to(r"external\.(ca|cert)", "renewed.pem").given(EXTERNAL_ETCD),
    to("pki.ca.cert", "renewed.pem").given(OWN_CA),
    to("pki.ca.key", "same.key").given(OWN_CA),
    to(r"\.ca$|trustedCas|repositories\[\]\.key", "ca.pem"),
    to("every|Lifetime", "400d"),
    to("featureGates", "{ImageVolume: true}"),
    to("networkPlugin", "none"),
    to("PortRange", "40000-50000"),
    to("issuer", "https://b.example"),
    to("requiredClaims|labels", "{a: b}"),
    to("podSubnet", "10.200.0.0/16"),
    to("serviceSubnet", "10.96.0.0/16"),
    to(r"vip\.address", "10.77.0.9"),
    to("kubernetes.version", "v1.34.2"),
    to("kubernetes.bootstrap", "kubeadm")
        .given(&[
            "pki=null",
            "cluster=null",
            "nodes.cp1=null",
            "cluster.endpoint=a.example:443",
            "artifacts.binaries=runtime-bin",
        ])
        .on("pool")
        .rendered(),
    to(r"^kubernetes\.images", "b.example/other:3.6.5").given(&["artifacts.images=[]"]),
    to("imageRepository", "b.example").given(&["artifacts.images=[]"]),
    to(r"NODE\.address$", "10.77.0.12"),
    to(r"NODE\.arch", "arm64")
        .given(&["artifacts.images=[]", "nodes.cp1.arch=amd64"])
        .rendered(),
    to(r"NODE\.os$", "linux").on("win"),
    to("osFamily", "redhat").rendered(),
    to("initSystem", "sysvinit").on("pool").rendered(),
    to(r"NODE\.join", "token")
        .given(&["nodes.pool.address=10.77.0.21"])
        .on("pool"),
    to(r"NODE\.runtime", "crio"),
    to(r"NODE\.provider", "metal"),
    to("cloud", "true").given(ON_AWS),
    to("extraArgs", "{log-level: null, v: null}"),
    to("kubelet.config", "{maxPods: 9}"),
    to("kubeProxy.config", "{oomScoreAdj: 0}"),
    to("scheduler.config", "{parallelism: 4}"),
    to("crio.config", "{crio: {runtime: {log_level: warn}}}").given(&["nodes.cp1.runtime=crio"]),
    to("docker.config", "{debug: true}").given(&["nodes.cp1.runtime=docker"]),
    to("containerd.config$", "{oom_score: 5}"),
    to("configFile", "more.toml"),
    to("containerd.install", "true").given(&["artifacts.binaries=runtime-bin"]),
    to("containerd.mirrors", "{a.example: 'https://b.example'}"),
    to("containerd.preload", "bake").rendered(),
    to("containerd.version", "2.1.0"),
    to("device", "/dev/vdd"),
    to(r"files\[\]\.source", "NODE.files[1].source=four"),
    to(r"files\[\]\.link", "NODE.files[2].link=two"),
    to(r"files\[\]\.mode", "0640"),
    to(r"files\[\]\.(owner|group)", "kube"),
    to("readers", "[kube]"),
    to(r"NODE\.groups", "[edge]"),
    to("sysctls", "{vm.swappiness: 1}"),
    to(r"bond\.interfaces", "[e, f]"),
    to("others.*addresses", "10.8.0.3/24"),
    to("addresses", "10.77.0.11/16").given(&[
        "nodes.cp1.network.prefixLength=null",
        "nodes.cp1.network.addresses=10.77.0.11/24",
    ]),
    to("prefixLength", "16"),
    to("network.manager", "network-manager"),
    to("others.*(gateway|via)", "10.8.0.1"),
    to("gateway|via", "10.77.0.1"),
    to(r"\.to$", "10.6.0.0/16"),
    to("mtu", "1400"),
    to(
        "osPackages.(install|debs|rpms|hold)",
        "[installed, also-installed]",
    ),
    to("osPackages.remove", "[absent]"),
    to("osPackages.(upgrade|required)", "true").rendered(),
    to(
        r"repositories\[\]\.file",
        "NODE.osPackages.repositories=[{file: other.list}]",
    ),
    to(r"repositories\[\]\.url", "https://b.example"),
    to(r"NODE\.packages", "a.deb").rendered(),
    to(r"run\[\]\.content", "NODE.run=[{content: a}]").rendered(),
    to(r"run\[\]\.source", "NODE.run=[{source: two}]").rendered(),
    to(r"run\[\]\.with", "two").given(SCRIPT).rendered(),
    to(r"run\[\]\.network", "true").given(SCRIPT).rendered(),
    to(
        r"ansible\.playbook",
        "NODE.run=[{ansible: {playbook: two}}]",
    )
    .rendered(),
    to(r"ansible\.rolesPath", "kustomization")
        .given(ROLE)
        .rendered(),
    to(r"ansible\.vars", "{a: b}").given(ROLE).rendered(),
    to(r"ansible\.", "[other]").given(ROLE).rendered(),
    to(r"proxy\.https?$", "http://b.example"),
    to("taints", "['a=b:NoSchedule']"),
    to("passwordHash", "$6$a$c"),
    to("sshKeys", SSH_KEY),
    to("systemDrive", "D").on("win"),
    to("dynamicPortRange", "40000-50000").on("win"),
    to(r"sysprep\.user", "builder").on("pool"),
    to(r"sysprep\.keep", "[logs]").on("pool"),
    to("certificates.*roles$", "[worker]").given(&["nodes.pool=null", "nodes.win=null"]),
    to("roles$", "[control-plane, worker]"),
    to("tokenFile", "/opt/token").on("pool"),
    to("paths.nginx", "/opt/nginx")
        .given(&["cluster.vip=null"])
        .on("pool"),
    to(r"audit\.path|kubeconfig\.path", "/opt/other/file"),
    to(r"paths\.|path$|at$|mount$|dataDir|shell", "/opt/other"),
];

/// The schema lists the contents of these keys for editors, but each key counts as one setting.
const FREE_FORM: [&str; 5] = ["config", "extraArgs", "featureGates", "admission", "groups"];

pub struct Key {
    /// The key's path, such as `NODE.files[].mode`.
    pub name: String,
    schema: Value,
}

/// Returns every setting that holds no other setting.
pub fn keys(root: &Value) -> Vec<Key> {
    let mut keys = Vec::new();
    for (name, schema) in root["properties"].as_object().unwrap() {
        match name.as_str() {
            "nodes" => {}
            "defaults" => add_keys(root, "NODE", schema, &mut keys),
            _ => add_keys(root, name, schema, &mut keys),
        }
    }
    keys
}

/// Returns the schema itself, and each schema that it refers to or offers as an alternative.
fn forms<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let referred = schema["$ref"]
        .as_str()
        .map(|reference| root.pointer(&reference[1..]).unwrap());
    let alternatives = ["anyOf", "oneOf"]
        .iter()
        .filter_map(|word| schema[word].as_array())
        .flatten();
    let below = referred
        .into_iter()
        .chain(alternatives)
        .flat_map(|form| forms(root, form));
    [schema].into_iter().chain(below).collect()
}

fn add_keys(root: &Value, name: &str, schema: &Value, keys: &mut Vec<Key>) {
    let is_free_form = FREE_FORM
        .iter()
        .any(|word| name.rsplit('.').next() == Some(word))
        && name != "NODE.paths.config";
    let own = forms(root, schema);
    for (field, suffix) in [("", ""), ("items", "[]"), ("additionalProperties", ".NAME")] {
        let inner = own
            .iter()
            .flat_map(|form| forms(root, if field.is_empty() { form } else { &form[field] }));
        let mut properties = inner.filter_map(|form| form["properties"].as_object());
        if let Some(properties) = properties.next().filter(|_| !is_free_form) {
            for (key, below) in properties {
                add_keys(root, &format!("{name}{suffix}.{key}"), below, keys);
            }
            return;
        }
    }
    keys.push(Key {
        name: name.to_owned(),
        schema: own.into_iter().cloned().collect(),
    });
}

impl Key {
    pub fn other(&self) -> Option<&'static Other> {
        OTHERS
            .iter()
            .find(|other| Regex::new(other.pattern).unwrap().is_match(&self.name))
    }

    /// A value of the key's type that is not the one that it has `now`.
    pub fn other_value(&self, now: &Value) -> String {
        let forms = self.schema.as_array().unwrap();
        let has_type = |name: &str| {
            forms
                .iter()
                .any(|form| form["type"].to_string().contains(name))
        };
        let mut words = forms
            .iter()
            .filter_map(|form| form["enum"].as_array())
            .flatten();
        match words.find(|word| word.is_string() && *word != now) {
            Some(word) => word.as_str().unwrap().to_owned(),
            None if has_type("boolean") && !has_type("string") => (now != true).to_string(),
            None if has_type("integer") && !has_type("string") => {
                now.as_u64().map_or(77, |number| number + 1).to_string()
            }
            None if has_type("array") => "[other]".into(),
            None => "other".into(),
        }
    }
}
