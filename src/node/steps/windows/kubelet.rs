//! The kubelet: its programs, service, firewall rule, configuration and credentials.

use anyhow::Result;
use nodebake_core::document::merge_patch;
use nodebake_core::plan::Effect;
use nodebake_core::plan::windows::Action;
use nodebake_core::plan::{Access, FileKind};
use serde_json::json;

use super::layout::{
    BIN, CA, CNI_BIN, CNI_CONFIG, CONFIG, KUBEADM_FLAGS, KUBELET_PKI, MANIFESTS, PKI,
    READABLE_BY_ALL, backslash_path, slash_path,
};
use super::service::{self, LOG_RUNNER, NSSM, Program};
use super::{WINDOWS, add, runtime, script};
use crate::node::pki::{self, Authority, names};
use crate::node::steps::Entries;
use crate::node::steps::kubernetes::{Args, Overrides, feature_gates, kubeconfig, kubelet};
use crate::node::steps::linux::pki::refuse_impersonation;
use crate::node::steps::when::STATIC;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::release::Component;

// These are kubeadm's names, so that one service suits both kinds of bootstrap.
const CONFIG_FILE: &str = "/var/lib/kubelet/config.yaml";
const KUBECONFIG: &str = "kubelet.conf";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const PORT: u16 = 10250;

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-binaries",
        summary: "The programs in `\\k`: the kubelet, what its service needs, kubeadm for `bootstrap: kubeadm`, and kubectl if it is supplied",
        tags: &["kubelet", ARTIFACTS],
        gate: Gate::when(&[WINDOWS]),
        run: binaries,
    },
    Step {
        name: "windows-kubelet-service",
        summary: "The `kubelet` service, and the script that adds kubeadm's flags: `RestartKubelet.ps1`, or under nssm `StartKubelet.ps1`",
        tags: &["kubelet"],
        gate: Gate::when(&[WINDOWS]),
        run: service,
    },
    Step {
        name: "windows-firewall",
        summary: "The firewall rule `kubelet`, which lets the API server reach TCP port 10250",
        tags: &["kubelet"],
        gate: Gate::when(&[WINDOWS]),
        run: firewall,
    },
    Step {
        name: "windows-kubelet-config",
        summary: "The kubelet's `config.yaml`",
        tags: &["kubelet"],
        gate: Gate::when(&[WINDOWS, STATIC]),
        run: config,
    },
    Step {
        name: "windows-kubelet-bootstrap",
        summary: "The cluster CA's certificate, and `bootstrap-kubelet.conf` with the token or the name of its file; or with `join: certificate`, the kubelet's certificates and `kubelet.conf`",
        tags: &["kubelet", "pki"],
        gate: Gate::when(&[WINDOWS, STATIC]),
        run: bootstrap,
    },
];

fn binaries(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let needed = [
        ("kubelet.exe", true),
        ("kubeadm.exe", !node.cluster.has_static_bootstrap()),
        ("kubectl.exe", false),
        (LOG_RUNNER, service::uses_log_runner(cx)),
    ];
    for (name, is_needed) in needed {
        if is_needed || cx.supplied.contains(name) {
            out.program(format!("{BIN}/{name}"), name)?;
        }
    }
    if service::runs_without_nssm(cx) {
        return Ok(());
    }
    let path = format!("{BIN}/{NSSM}");
    let is_a_file = |path: &str| {
        let mut files = node.spec.files.iter();
        files.any(|file| file.path.0.as_str().eq_ignore_ascii_case(path))
    };
    let lack = format!("nssm needs {}", backslash_path(cx, &path));
    let remedy = "put nssm.exe among the binaries, or use windows_service";
    match node.base.known() {
        _ if cx.supplied.contains(NSSM) => out.program(path, NSSM)?,
        _ if is_a_file(&path) => {}
        Some(facts) if facts.has_program("nssm") => {}
        Some(_) => {
            let message = format!("{lack}, which the base does not have; {remedy}");
            return Err(node.fault(&["windows", "serviceManager"], message));
        }
        None => cx.warn(cx.node.warning(
            &["windows", "serviceManager"],
            lack,
            format!("unless the machine has it, {remedy}"),
        )),
    }
    Ok(())
}

fn args(cx: &Context) -> Args {
    let node = cx.node;
    let endpoint = runtime::endpoint(cx);
    let dockershim = kubelet::uses_dockershim(cx);
    let mut args = kubelet::args(cx, endpoint);
    args.set("config", slash_path(cx, CONFIG_FILE))
        .set(
            "kubeconfig",
            slash_path(cx, &format!("{CONFIG}/{KUBECONFIG}")),
        )
        .set_if(
            node.spec.joins_by_token() || !node.cluster.has_static_bootstrap(),
            "bootstrap-kubeconfig",
            slash_path(cx, BOOTSTRAP_KUBECONFIG),
        )
        .set("cert-dir", slash_path(cx, KUBELET_PKI))
        // These are flags, because kubeadm hands every node the configuration of a Linux node.
        .set("cgroups-per-qos", false)
        .set("enforce-node-allocatable", "")
        .set("resolv-conf", "")
        .set_if(dockershim, "image-pull-progress-deadline", "20m")
        .set_if(dockershim, "cni-bin-dir", slash_path(cx, CNI_BIN))
        .set_if(dockershim, "cni-conf-dir", slash_path(cx, CNI_CONFIG));
    if !node.cluster.has_static_bootstrap() {
        args.set_if(!dockershim, "container-runtime-endpoint", endpoint)
            .set_list("register-with-taints", &node.spec.taints)
            .set_feature_gates(&feature_gates(cx, Component::Kubelet, []));
    }
    args
}

fn service(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let program = Program {
        component: Component::Kubelet,
        name: "kubelet",
        depends_on: runtime::service(cx),
        start_script: "StartKubelet.ps1",
    };
    let args = program.args(cx, args(cx));
    kubelet::check_pause_flag(node, &args)?;
    if !node.cluster.has_static_bootstrap() && !node.spec.kubelet.config.0.is_empty() {
        cx.warn(cx.node.warning(
            &["kubelet", "config"],
            "kubeadm writes the configuration of a Windows kubelet, so this is not used",
            "give kubelet.extraArgs",
        ));
    }
    let service = program.install(cx, out, &args)?;
    if !service.takes_kubeadm_flags {
        return Ok(());
    }
    let values = json!({"service": service, "kubeadm_flags": backslash_path(cx, KUBEADM_FLAGS)});
    let name = "RestartKubelet.ps1";
    out.file(
        format!("{BIN}/{name}"),
        READABLE_BY_ALL,
        script(cx, name, values)?,
    )
}

fn firewall(_: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let name = "kubelet";
    let port = PORT;
    add(out, Action::FirewallRule { name, port });
    Ok(())
}

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let mut ours = kubelet::config(cx, runtime::endpoint(cx), &slash_path(cx, CA));
    let [cert, key] = pair_paths(names::KUBELET_SERVER).map(|path| {
        cx.node
            .has_serving_certificate()
            .then(|| slash_path(cx, &path))
    });
    merge_patch(
        &mut ours,
        &json!({"staticPodPath": slash_path(cx, MANIFESTS), "tlsCertFile": cert, "tlsPrivateKeyFile": key}),
    );
    let config = Overrides::of(cx, Component::Kubelet).config_over(&ours);
    out.yaml(
        CONFIG_FILE,
        &config,
        cx.node.secrecy(&["kubelet", "config"]),
    )
}

fn bootstrap(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    if node.cluster_settings().shared_endpoint().is_none() && node.cluster.control_planes.len() > 1
    {
        cx.warn(node.cluster.spec.warning(
            &["cluster", "endpoint"],
            format!(
                "Windows has no local balancer, so Windows nodes reach the API only at {}",
                node.api_endpoint()?
            ),
            "set cluster.vip or cluster.endpoint so that they keep working if that node fails",
        ));
    }
    let ca = cx.credentials.cert(&Authority::Cluster.to_string())?;
    out.credential(CA, Access::root(0o600), FileKind::Configuration, ca)?;
    // The kubelet writes these files itself, and would keep using another node's if the base held them.
    out.remove(CONFIG, [KUBECONFIG])?;
    out.remove(KUBELET_PKI, ["kubelet*"])?;
    if !node.spec.joins_by_token() {
        refuse_impersonation(node)?;
        write_pair(cx, out, names::KUBELET_SERVER)?;
        let [cert, key] = write_pair(cx, out, &pki::kubelet_client(node))?;
        let text = kubeconfig::with_files(node, &slash_path(cx, CA), "kubelet", &cert, &key)?;
        return out.file(format!("{CONFIG}/{KUBECONFIG}"), 0o600, text);
    }
    let token_file = node
        .spec
        .token_file
        .as_ref()
        .map(|path| slash_path(cx, path));
    let (kind, text) = kubeconfig::for_bootstrap(cx, &slash_path(cx, CA), token_file.as_deref())?;
    out.credential(BOOTSTRAP_KUBECONFIG, Access::root(0o600), kind, text)
}

fn pair_paths(name: &str) -> [String; 2] {
    ["crt", "key"].map(|ending| format!("{PKI}/{name}.{ending}"))
}

/// Returns the paths of the certificate and the key, as Kubernetes takes them.
pub fn write_pair(cx: &Context, out: &mut Entries, name: &str) -> Result<[String; 2]> {
    let [cert, key] = &pair_paths(name);
    out.credential(
        cert,
        Access::root(0o600),
        FileKind::Configuration,
        cx.credentials.cert(name)?,
    )?;
    out.credential(
        key,
        Access::root(0o600),
        FileKind::Secret,
        cx.credentials.key(name)?,
    )?;
    Ok([cert, key].map(|path| slash_path(cx, path)))
}
