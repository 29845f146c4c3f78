//! The user's `packages` and `run` scripts.

use anyhow::Result;
use nodebake_core::plan::{Action, Effect, Script};
use nodebake_core::platform::OsFamily;

use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

conditions! {
    PACKAGES: "`packages`", |node| !node.spec.packages.is_empty();
    SCRIPTS: "`run`", |node| !node.spec.run.is_empty();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "packages",
        summary: "Installs the spec's `.deb` or `.rpm` files, with no network and no service started",
        tags: &["guest-code"],
        gate: Gate::when(&[LINUX, PACKAGES]),
        run: packages,
    },
    Step {
        name: "run",
        summary: "Runs the spec's scripts and Ansible playbooks inside the image, after its files are written",
        tags: &["guest-code"],
        gate: Gate::when(&[LINUX, SCRIPTS]),
        run: scripts,
    },
];

fn packages(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let packages = &cx.user_files.packages;
    let family = node
        .base
        .known()
        .and_then(|facts| facts.os_family)
        .or(node.spec.os_family);
    for package in packages {
        let other = packages.iter().find(|other| other.kind != package.kind);
        let clash = match (family, other) {
            (Some(family), _) if !package.kind.suits(family) => {
                format!("the node's OS family is {family}")
            }
            (None | Some(OsFamily::Other), Some(other)) => {
                format!("{} is not", other.file.path.display())
            }
            _ => continue,
        };
        let path = package.file.path.display();
        let kind = package.kind;
        let message = format!(
            "{path} is a {kind} package, but {clash}; list only packages of the kind that the base uses"
        );
        return Err(node.fault(&["packages"], message));
    }
    for name in ["kubeadm", "kubelet"] {
        let Some(package) = cx.user_files.package(name) else {
            continue;
        };
        let version = node.version;
        if node.cluster.has_static_bootstrap() {
            cx.warn(node.warning(
                &["packages"],
                format!(
                    "under static bootstrap the node uses the artifacts, not the package {name}"
                ),
                "leave it out",
            ));
        } else if !package.is_of(version) {
            cx.warn(node.warning(
                &["packages"],
                format!(
                    "{} does not seem to be version {version}, for which the container images are chosen",
                    package.file.path.display()
                ),
                "use the package of that release",
            ));
        }
    }
    let files = packages.iter().map(|package| package.file.clone());
    out.add(Action::Packages(files.collect()));
    Ok(())
}

fn scripts(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let provider = node.spec.provider.map(|provider| provider.to_string());
    let variables = [
        ("NODEBAKE_NODE", node.name.to_owned()),
        ("NODEBAKE_KUBERNETES_VERSION", node.version.to_string()),
        ("NODEBAKE_ARCH", node.arch.to_string()),
        ("NODEBAKE_PROVIDER", provider.unwrap_or_default()),
    ];
    for (name, script) in &cx.user_files.scripts {
        out.add(Action::Run {
            name: name.clone(),
            script: Box::new(Script {
                variables: variables.clone().into(),
                ..script.clone()
            }),
        });
    }
    Ok(())
}
