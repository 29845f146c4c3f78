//! Certificates and keys on the node.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Access, FileKind};
use nodebake_core::values::Name;

use crate::node::Node;
use crate::node::pki::{self, Authority, names};
use crate::node::steps::Entries;
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::kubeconfig;
use crate::node::steps::when::{LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

conditions! {
    WORKER_ONLY: "not control plane", |node| !node.spec.is_control_plane();
    HAS_EXTRA: "`pki.certificates` for its roles", |node| node.cluster.spec.pki.certificates.values().any(|extra| extra.is_for(node.spec));
}

pub const STEPS: &[Step] = &[
    Step {
        name: "cluster-ca",
        summary: "The cluster CA's certificate",
        tags: &[
            "pki",
            "kubelet",
            "kube-proxy",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ],
        gate: Gate::when(&[LINUX, STATIC]),
        run: |cx, out| {
            // The kubelet and each pod say for themselves that they read it.
            let out = &mut out.on_change(OnChange::NOTHING);
            write_public(cx, out, &Authority::Cluster.to_string())
        },
    },
    Step {
        name: "worker-only",
        summary: "Removes the control plane's keys and pods, in case the base was baked as a control-plane node",
        tags: &["pki"],
        gate: Gate::when(&[LINUX, STATIC, WORKER_ONLY]),
        run: worker_only,
    },
    Step {
        name: "extra-certificates",
        summary: "The spec's own certificates and their kubeconfigs",
        tags: &["pki"],
        gate: Gate::when(&[LINUX, STATIC, HAS_EXTRA]),
        run: extra_certificates,
    },
];

/// Writes a CA's certificate or a public key.
pub fn write_public(cx: &Context, out: &mut Entries, name: &str) -> Result<()> {
    let path = cx.node.layout.cert(name);
    let text = cx.credentials.cert(name)?;
    out.credential(path, Access::root(0o644), FileKind::Configuration, text)
}

pub fn write_key(cx: &Context, out: &mut Entries, name: &str, readers: &[Name]) -> Result<()> {
    let path = cx.node.layout.key(name);
    let text = cx.credentials.key(name)?;
    out.credential(path, private(readers), FileKind::Secret, text)
}

pub fn write_pair(cx: &Context, out: &mut Entries, name: &str, readers: &[Name]) -> Result<()> {
    let path = cx.node.layout.cert(name);
    let text = cx.credentials.cert(name)?;
    out.credential(path, private(readers), FileKind::Configuration, text)?;
    write_key(cx, out, name, readers)
}

/// Writes a client's certificate and key, and at `path` the kubeconfig that names them. Returns the
/// paths of all that the client reads.
pub fn write_client(
    cx: &Context,
    out: &mut Entries,
    name: &str,
    path: &str,
) -> Result<[String; 4]> {
    let layout = &cx.node.layout;
    let ca = layout.ca();
    let cert = layout.cert(name);
    let key = layout.key(name);
    write_pair(cx, out, name, &[])?;
    out.file(
        path,
        0o600,
        kubeconfig::with_files(cx.node, &ca, name, &cert, &key)?,
    )?;
    Ok([path.to_owned(), ca, cert, key])
}

pub fn refuse_impersonation(node: &Node) -> Result<()> {
    let refusal = |whom| {
        format!(
            "its kubelet's certificate would let this node pose as {whom}; give it another name or address"
        )
    };
    impersonated(node, pki::own_names(node))
        .map_or(Ok(()), |whom| Err(node.fault(&[], refusal(whom))))
}

/// Whom the node could impersonate with a serving certificate for one of these names or addresses.
fn impersonated(node: &Node, names: impl Iterator<Item = String>) -> Option<String> {
    let own: Vec<_> = pki::own_names(node).collect();
    let mut names = names.map(|name| {
        name.parse::<IpAddr>()
            .map_or(name, |address| address.to_string())
    });
    names.find_map(|name| {
        let covers = |other: &str| match name.strip_prefix('*') {
            Some(domain) => other
                .split_once('.')
                .is_some_and(|(_, parent)| domain.strip_prefix('.') == Some(parent)),
            None => other == name,
        };
        if !node.spec.is_control_plane()
            && pki::api_names(node.cluster).any(|api_name| covers(&api_name))
        {
            return Some(format!("the API server, at {name}"));
        }
        // Only a name that looks like an address can be both this node's and another's.
        let is_own_alone =
            own.contains(&name) && (name != node.name || name.parse::<IpAddr>().is_err());
        let mut others = (node.cluster.spec.nodes.iter())
            .take_while(|_| !is_own_alone && !node.spec.is_control_plane());
        let (other, _) = others.find(|(other, spec)| {
            &***other != node.name
                && (covers(other)
                    || spec
                        .address
                        .iter()
                        .any(|address| covers(&address.to_string())))
        })?;
        Some(format!("the node {other}, at {name}"))
    })
}

/// The access rights of a file that only root and the `readers` may read.
pub fn private(readers: &[Name]) -> Access {
    Access {
        readers: readers.iter().map(Name::to_string).collect(),
        ..Access::root(0o600)
    }
}

fn worker_only(cx: &Context, out: &mut Builder) -> Result<()> {
    let layout = &cx.node.layout;
    let keys = names::CONTROL_PLANE.map(|name| format!("{name}-key.pem"));
    out.remove(
        &layout.certs,
        keys.into_iter().chain(["encryption.yaml".into()]),
    )?;
    // The node's own keys stay if the tags leave their steps out, and otherwise go with the record.
    let earlier = cx
        .node
        .base
        .known()
        .and_then(|facts| facts.record.as_ref()?.node.as_ref());
    let is_same_node = earlier.is_some_and(|earlier| {
        earlier.name == cx.node.name && earlier.cluster == *cx.node.cluster.spec.cluster.name
    });
    if !is_same_node {
        out.remove(
            &layout.certs,
            ["node-*.pem", "kube-proxy*.pem", "kubelet-server*.pem"],
        )?;
    }
    out.remove(&layout.config, ["first-boot", "etcd-stand-in"])?;
    out.remove(
        "/etc/systemd/system",
        [
            "nodebake-{apply,disk,etcd}.service",
            "multi-user.target.wants/nodebake-{apply,disk,etcd}.service",
        ],
    )?;
    out.remove(
        &layout.manifests,
        ["{etcd,etcd-stand-in,kube-apiserver,kube-controller-manager,kube-scheduler}.manifest"],
    )
}

fn extra_certificates(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    let node = cx.node;
    let credentials = cx.credentials;
    for (name, extra) in node
        .cluster
        .spec
        .pki
        .certificates
        .iter()
        .filter(|(_, extra)| extra.is_for(node.spec))
    {
        write_pair(cx, out, name, &extra.readers)?;
        if let Some(whom) = impersonated(node, extra.sans.iter().map(ToString::to_string)) {
            cx.warn(node.cluster.spec.warning(
                &["pki", "certificates", name, "sans"],
                format!("with this certificate a worker can pose as {whom}"),
                "leave that name out, or set `roles: [control-plane]`",
            ));
        }
        let Some(file) = &extra.kubeconfig else {
            continue;
        };
        let server = file
            .server
            .clone()
            .map_or_else(|| node.api_endpoint(), Ok)?;
        let user = extra.common_name.as_deref().unwrap_or(name);
        let ca = credentials.cert(&Authority::Cluster.to_string())?;
        let pair = credentials.cert(name)?.zip(credentials.key(name)?);
        let text = ca.zip(pair).map(|(ca, (cert, key))| {
            kubeconfig::embedding(&node.cluster_settings().name, &server, ca, user, cert, key)
        });
        out.credential(
            file.path.0.as_str(),
            private(&extra.readers),
            FileKind::Secret,
            text.transpose()?,
        )?;
    }
    Ok(())
}
