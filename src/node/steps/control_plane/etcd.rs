//! Stacked etcd. Its flags and probes follow etcd's own version, not that of Kubernetes.

use std::net::Ipv4Addr;

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Access, Action, ImagePath};
use nodebake_core::values::Endpoint;

use super::etcd_keeper::Member;
use crate::node::Node;
use crate::node::pki::{Authority, names};
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::{
    Args, NamedFlag, NamedPath, Pod, Probes, Use, joined, named_flags,
};
use crate::node::steps::linux::pki::{write_pair, write_public};
use crate::node::steps::linux::system_account;
use crate::node::steps::when::{CONTROL_PLANE, STATIC};
use crate::node::steps::{Builder, Context, Entries, Gate, Step};
use crate::release::{Component, etcd};
use crate::spec::FlagValues;

const POD: &str = "etcd";
const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const METRICS_PORT: u16 = 2381;

conditions! {
    STACKED: "stacked etcd", |node| node.cluster_settings().etcd.external.is_none();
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

/// The etcd URLs that the API server connects to.
pub fn servers(node: &Node) -> String {
    match &node.cluster_settings().etcd.external {
        Some(etcd) => joined(etcd.endpoints.iter().map(Endpoint::url)),
        None => Endpoint::new(Ipv4Addr::LOCALHOST, CLIENT_PORT).url(),
    }
}

fn client(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(Component::ApiServer));
    let layout = &cx.node.layout;
    let ca_name = Authority::Etcd.to_string();
    let Some(external) = &cx.user_files.etcd_client else {
        write_public(cx, out, &ca_name)?;
        return write_pair(cx, out, names::APISERVER_ETCD_CLIENT, &[]);
    };
    let name = names::APISERVER_ETCD_CLIENT;
    out.file(layout.cert(&ca_name), 0o644, external.ca.as_str())?;
    out.file(layout.cert(name), 0o600, external.cert.as_str())?;
    let key = external.key.expose().unwrap_or_default().to_vec();
    out.made_from(
        layout.key(name),
        Access::root(0o600),
        key,
        external.key.secrecy(),
    )
}

fn version(node: &Node) -> Result<(u64, u64, u64)> {
    let message = match node.etcd_version().map(|version| version.triple()) {
        Some(version @ (3, 4.., _)) => return Ok(version),
        Some(_) => "nodebake supports etcd 3.4 and later; choose one of those",
        None => "the tag of kubernetes.images.etcd does not show etcd's version; set it here",
    };
    Err((node.cluster.spec).fault(&["cluster", "etcd", "version"], message))
}

/// Reports an etcd release that is known to corrupt data. It is only a warning if the spec names that release.
fn check_corruption(cx: &Context) {
    let Some(version) = cx.node.etcd_version().filter(etcd::can_corrupt_data) else {
        return;
    };
    let spec = &cx.node.cluster.spec;
    let keys = ["cluster", "etcd", "version"];
    let cause = format!("etcd 3.5.{} can corrupt its data", version.patch);
    if spec.cluster.etcd.version.is_some() || spec.kubernetes.images.etcd.is_some() {
        cx.warn(spec.warning(&keys, cause, "use a later 3.5"));
    } else {
        let remedy = "run `nodebake fetch --update`, or put a later 3.5 in `artifacts.images`. To keep it, name its version here";
        cx.refuse(spec.fault(
            &keys,
            format!("{cause}, and the lock file or an archive holds it; {remedy}"),
        ));
    }
}

fn pod(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(POD));
    let node = cx.node;
    let layout = &node.layout;
    let version = version(node)?;
    check_corruption(cx);
    let data_dir = &node.cluster_settings().etcd.data_dir;
    let ca = layout.cert(&Authority::Etcd.to_string());
    let mut args = member_args(node)?;
    let mut files = vec![ca.clone()];
    for (prefix, leaf) in [("", names::ETCD_SERVER), ("peer-", names::ETCD_PEER)] {
        write_pair(cx, out, leaf, &[])?;
        files.extend([layout.cert(leaf), layout.key(leaf)]);
        args.set(&format!("{prefix}cert-file"), layout.cert(leaf))
            .set(&format!("{prefix}key-file"), layout.key(leaf))
            .set(&format!("{prefix}trusted-ca-file"), &ca)
            .set(&format!("{prefix}client-cert-auth"), true);
    }
    set_version_flags(version, &mut args);
    data_directory(node, out)?;
    let args = with_extra(cx, args);
    let pod = |name: &str, args: &Args| {
        Pod::new(name, &node.images.etcd, "etcd", args)
            .requests("100m", "100Mi")
            .reads(files.clone())
            .volume(data_dir, data_dir, "DirectoryOrCreate", true)
            .mounts(&node.spec.etcd.mounts)
            .with_named_paths(named_paths(cx))
            .with_secrecy(node.secrecy(&["etcd", "extraArgs"]))
    };
    let own = pod(POD, &args).probes(probes(version, &args));
    let member = Member {
        args: &args,
        version,
        local_url: &servers(node),
        pod: &pod,
    };
    // Without its etcd, an API server would only keep its clients waiting. And the kubelet replaces
    // a pod promptly only while the API answers, or when it has just started.
    let followers = [
        Effect::restart_pod(Component::ApiServer),
        Effect::RestartKubelet,
    ];
    member
        .add_keeper(cx, out, own)?
        .followed_by(followers)
        .write(cx, out, "etcd.manifest")
}

/// The flags that say who the member is, where it listens and who its peers are.
fn member_args(node: &Node) -> Result<Args> {
    let url = |address, port| Endpoint::new(address, port).url();
    let address = node.address()?;
    let client_url = url(address, CLIENT_PORT);
    let peer_url = url(address, PEER_PORT);
    let members = node.cluster.control_planes.iter();
    let members =
        members.map(|member| format!("{}={}", member.name, url(member.address, PEER_PORT)));
    let mut args = Args::default();
    args.set("name", node.name)
        .set("data-dir", &node.cluster_settings().etcd.data_dir)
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
        .set("initial-cluster-token", &node.cluster_settings().name)
        .set("snapshot-count", 10_000);
    Ok(args)
}

fn set_version_flags(version: (u64, u64, u64), args: &mut Args) {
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
}

/// Adds the data directory, and the account that owns it unless that is root.
fn data_directory(node: &Node, out: &mut Entries) -> Result<()> {
    let data_dir = &node.cluster_settings().etcd.data_dir;
    let owner = node.cluster_settings().etcd.owner.map_or(0, u32::from);
    if owner != 0 {
        let account = system_account(node, "etcd", owner, owner);
        out.on_change(Effect::NewImage)
            .add(Action::Account(account));
    }
    let access = Access {
        uid: owner,
        gid: owner,
        ..Access::root(0o700)
    };
    out.on_change(OnChange::NOTHING).add(Action::Directory {
        path: ImagePath::new(&**data_dir)?,
        access,
    });
    Ok(())
}

/// Returns `None` if etcd serves its metrics at no plain HTTP address, since a probe has no certificate.
fn probes(version: (u64, u64, u64), args: &Args) -> Option<Probes> {
    let (live, ready) = match version {
        (3, 4, _) => ("/health", None),
        (3, 5, ..11) => ("/health?exclude=NOSPACE&serializable=true", None),
        _ => ("/livez", Some("/readyz")),
    };
    let metrics = args.items("listen-metrics-urls");
    let mut plain = metrics.iter().filter_map(|url| url.strip_prefix("http://"));
    let server = plain.find_map(|address| {
        address
            .replace("0.0.0.0", "127.0.0.1")
            .replace("[::]", "[::1]")
            .parse()
            .ok()
    })?;
    Some(Probes {
        scheme: "HTTP",
        server,
        live: Some(live),
        ready,
    })
}

/// Merges `etcd.extraArgs` into `args`. nodebake has no table of etcd's flags, so it checks only what the node
/// depends on.
fn with_extra(cx: &Context, mut args: Args) -> Args {
    let node = cx.node;
    for NamedFlag { name, values, .. } in named_flags(cx, "etcd", &node.spec.etcd.extra_args) {
        match values {
            Some(values) if name == "feature-gates" => {
                args.add_items(&name, values.iter().flat_map(|value| value.split(',')))
            }
            Some(values) => args.set_all(&name, values),
            None => args.remove(&name),
        }
    }
    let is_local = |url: &String| {
        let hosts = ["127.0.0.1", "0.0.0.0", "[::]", "localhost"];
        hosts
            .iter()
            .any(|host| *url == format!("https://{host}:{CLIENT_PORT}"))
    };
    if !args.items("listen-client-urls").iter().any(is_local)
        && node
            .spec
            .api_server
            .extra_args
            .value("etcd-servers")
            .is_none()
    {
        let message = format!(
            "the API server reaches etcd at {}; keep that in the list",
            servers(node)
        );
        cx.refuse(node.fault(&["etcd", "extraArgs", "listen-client-urls"], message));
    }
    args
}

fn named_paths(cx: &Context) -> Vec<NamedPath> {
    let flags = named_flags(cx, "etcd", &cx.node.spec.etcd.extra_args);
    let named = flags.filter_map(
        |NamedFlag {
             name,
             written,
             values,
         }| {
            let value = values?.last()?;
            let keys = ["etcd", "extraArgs", written];
            match name.as_str() {
                "data-dir" | "wal-dir" => NamedPath::new(value, Use::WritesDirectory, &keys),
                _ => NamedPath::of_flag(&name, value, keys),
            }
        },
    );
    named.collect()
}
