//! What a Windows node needs of its base.

use anyhow::Result;
use nodebake_core::facts::Facts;
use nodebake_core::plan::{MissingRequirement, Remedy};

use super::{WINDOWS, runtime};
use crate::node::Node;
use crate::node::steps::{Builder, Context, Gate, Step};

/// The state in which `sysprep /generalize /oobe` leaves Windows.
const GENERALIZED: &str = "IMAGE_STATE_GENERALIZE_RESEAL_TO_OOBE";
/// In this state Setup still runs the first-boot script, but gives the machine no new name.
const SPECIALIZED: &str = "IMAGE_STATE_SPECIALIZE_RESEAL_TO_OOBE";
const CLOUDBASE_INIT: &str = "cloudbase-init";

pub const STEPS: &[Step] = &[Step {
    name: "windows-needs",
    summary: "Looks in the base for the runtime, the Containers feature, Cloudbase-Init and sysprep's seal",
    tags: &["system"],
    gate: Gate::when(&[WINDOWS]),
    run: needs,
}];

fn needs(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    if let Some(facts) = node.base.known() {
        let lacks = [
            container_runtime(cx, facts),
            containers_feature(facts),
            generalization(node, facts),
            cloudbase_init(node, facts),
        ];
        out.outline.lacks.extend(lacks.into_iter().flatten());
    }
    Ok(())
}

fn container_runtime(cx: &Context, facts: &Facts) -> Option<MissingRequirement> {
    let (is_present, advice) = if cx.node.spec.runtime.is_docker() {
        (facts.has_program("dockerd"), "install Docker in the base")
    } else {
        let is_present = facts.has_program("containerd") || runtime::is_supplied(cx);
        (
            is_present,
            "set containerd.install, or install it in the base",
        )
    };
    (!is_present).then(|| MissingRequirement {
        what: format!("the service {}", runtime::service(cx)),
        effect: "the kubelet does not start",
        remedy: Remedy::Advice(advice),
        is_vital: true,
        is_optional: false,
    })
}

/// The feature is known only by its service, so its absence is not certain enough for a refusal.
fn containers_feature(facts: &Facts) -> Option<MissingRequirement> {
    (!facts.has_program("vmcompute")).then(|| MissingRequirement {
        what: "the Containers feature".into(),
        effect: "no pod starts",
        remedy: Remedy::Advice(
            "run `Install-WindowsFeature Containers` in the base, and restart it",
        ),
        is_vital: false,
        is_optional: false,
    })
}

fn generalization(node: &Node, facts: &Facts) -> Option<MissingRequirement> {
    let state = facts.windows_image_state.as_deref()?;
    let runs_first_boot = [GENERALIZED, SPECIALIZED].contains(&state);
    let clones_share_name =
        state != GENERALIZED && node.spec.is_generic() && !facts.has_program(CLOUDBASE_INIT);
    let (effect, is_vital) = if clones_share_name {
        ("all clones have one name", true)
    } else if runs_first_boot {
        return None;
    } else if node.spec.network.is_some() {
        (
            "Windows does not run the first-boot script, which sets the node's addresses",
            true,
        )
    } else {
        (
            r"Windows does not run \nodebake\first-boot.ps1 by itself",
            false,
        )
    };
    Some(MissingRequirement {
        what: "generalization".into(),
        effect,
        remedy: Remedy::Advice("run `sysprep /generalize /oobe /shutdown` in the base"),
        is_vital,
        is_optional: false,
    })
}

/// A person or an answer file can run `kubeadm join` too, so the node can work without it.
fn cloudbase_init(node: &Node, facts: &Facts) -> Option<MissingRequirement> {
    let is_wanted = !node.cluster.has_static_bootstrap() && node.spec.is_generic();
    (is_wanted && !facts.has_program(CLOUDBASE_INIT)).then(|| MissingRequirement {
        what: "Cloudbase-Init".into(),
        effect: "Cluster API cannot set up a clone",
        remedy: Remedy::Advice("install it in the base"),
        is_vital: false,
        is_optional: false,
    })
}
