//! Stacked etcd. Its flags and probes follow etcd's own version, not that of Kubernetes.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::etcd_keeper::Member;
use crate::node::Node;
use crate::pki::{Authority, names};
use crate::steps::gate::conditions;
use crate::steps::kubernetes::{Args, Pod, Probes, joined};
use crate::steps::linux::pki::{write_pair, write_public};
use crate::steps::when::{CONTROL_PLANE, STATIC};
use crate::steps::{Builder, Context, Gate, Step};
use crate::values::Endpoint;

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const METRICS_PORT: u16 = 2381;

conditions! {
    STACKED: "stacked etcd", |node| node.shared().etcd.external.is_none();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "etcd-client",
        summary: "etcd's CA and the API server's client certificate, whether etcd is stacked or external",
        tags: &["control-plane", "etcd", "kube-apiserver", "pki"],
        gate: Gate::when(super::ON_CONTROL_PLANE),
        run: client,
    },
    Step {
        name: "etcd-pod",
        summary: "`etcd.manifest`, the member's certificates, and `nodebake-etcd`, which founds or joins the cluster and takes snapshots",
        tags: &["control-plane", "etcd"],
        gate: Gate::when(&[STATIC, CONTROL_PLANE, STACKED]),
        run: pod,
    },
];

/// What the API server connects to.
pub fn servers(node: &Node) -> String {
    match &node.shared().etcd.external {
        Some(etcd) => joined(etcd.endpoints.iter().map(Endpoint::url)),
        None => Endpoint::new(Ipv4Addr::LOCALHOST, CLIENT_PORT).url(),
    }
}

fn client(cx: &Context, out: &mut Builder) -> Result<()> {
    let (layout, ca_name) = (&cx.node.layout, Authority::Etcd.to_string());
    let Some([ca, cert, key]) = &cx.user_files.etcd_client else {
        write_public(cx, out, &ca_name)?;
        return write_pair(cx, out, names::APISERVER_ETCD_CLIENT, &[]);
    };
    out.file(layout.cert(&ca_name), 0o644, ca.as_str())?;
    out.file(
        layout.cert(names::APISERVER_ETCD_CLIENT),
        0o600,
        cert.as_str(),
    )?;
    out.secret(layout.key(names::APISERVER_ETCD_CLIENT), key.as_str())
}

fn version(node: &Node) -> Result<(u64, u64, u64)> {
    let message = match node.etcd_version().map(|version| version.triple()) {
        Some(version @ (3, 4.., _)) => return Ok(version),
        Some(_) => "nodebake supports etcd 3.4 and later; choose one of those",
        None => "the tag of kubernetes.images.etcd does not tell etcd's version; set it here",
    };
    Err((node.cluster.spec).fault(&["cluster", "etcd", "version"], message))
}

fn pod(cx: &Context, out: &mut Builder) -> Result<()> {
    let (node, layout) = (cx.node, &cx.node.layout);
    let version = version(node)?;
    let data_dir = &node.shared().etcd.data_dir;
    let ca = layout.cert(&Authority::Etcd.to_string());
    let url = |address, port| Endpoint::new(address, port).url();
    let address = node.address()?;
    let (client_url, peer_url) = (url(address, CLIENT_PORT), url(address, PEER_PORT));
    let members = node.cluster.control_planes.iter();
    let members = members.map(|it| format!("{}={}", it.name, url(it.address, PEER_PORT)));
    let mut args = Args::default();
    args.set("name", node.name)
        .set("data-dir", data_dir)
        .set("advertise-client-urls", &client_url)
        .set(
            "listen-client-urls",
            format!("{},{client_url}", servers(node)),
        )
        .set("initial-advertise-peer-urls", &peer_url)
        .set("listen-peer-urls", &peer_url)
        .set(
            "listen-metrics-urls",
            format!("http://127.0.0.1:{METRICS_PORT}"),
        )
        .set("initial-cluster", joined(members))
        .set("initial-cluster-token", &node.shared().name)
        .set("snapshot-count", 10_000);
    let mut files = vec![ca.clone()];
    for (prefix, leaf) in [("", names::ETCD_SERVER), ("peer-", names::ETCD_PEER)] {
        write_pair(cx, out, leaf, &[])?;
        files.extend([layout.cert(leaf), layout.key(leaf)]);
        args.set(&format!("{prefix}cert-file"), layout.cert(leaf))
            .set(&format!("{prefix}key-file"), layout.key(leaf))
            .set(&format!("{prefix}trusted-ca-file"), &ca)
            .set(&format!("{prefix}client-cert-auth"), true);
    }
    match version {
        (3, 4, _) => args
            .set("logger", "zap")
            .set("experimental-initial-corrupt-check", true),
        (3, 5, _) => args
            .set("experimental-initial-corrupt-check", true)
            .set("experimental-watch-progress-notify-interval", "5s"),
        _ => args
            .set("feature-gates", "InitialCorruptCheck=true")
            .set("watch-progress-notify-interval", "5s"),
    };
    let (live, ready) = match version {
        (3, 4, _) => ("/health", None),
        (3, 5, ..11) => ("/health?exclude=NOSPACE&serializable=true", None),
        _ => ("/livez", Some("/readyz")),
    };
    out.directory(&**data_dir, 0o700)?;
    let args = args.with_extra_for_etcd(cx)?;
    let pod = |name: &str, args: &Args| {
        Pod::new(name, &node.images.etcd, "etcd", args)
            .requests("100m", "100Mi")
            .reads(files.clone())
            .volume(data_dir, data_dir, "DirectoryOrCreate", true)
            .mounts(&node.spec.etcd.mounts)
    };
    let own = pod("etcd", &args).probes(Probes {
        scheme: "HTTP",
        port: METRICS_PORT,
        live,
        ready,
    });
    let member = Member {
        args: &args,
        version,
        local_url: &servers(node),
        pod: &pod,
    };
    member.keep(cx, out, own)?.write(cx, out, "etcd.manifest")
}
