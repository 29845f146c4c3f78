//! Keeps the base's drop-ins and masks from changing the services that nodebake writes.

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::facts::units::{DropIns, Takeover, assignments};
use nodebake_core::plan::Effect;

use crate::node::steps::linux::runtime;
use crate::node::steps::when::{LINUX, STATIC, SYSTEMD};
use crate::node::steps::{Builder, Context, Gate, Step};

const KUBELET: &str = "kubelet.service";
/// The variable in which the static kubelet's unit gets its flags.
const OWN_FLAGS: &str = "KUBELET_ARGS";
const HIDING_TEXT: &str = "# nodebake keeps this file empty, because a drop-in of this name would replace the kubelet's command.\n";

pub const STEPS: &[Step] = &[
    Step {
        name: "kubelet-drop-ins",
        summary: "Hides each drop-in that would start the kubelet without nodebake's flags, such as the kubeadm package's",
        tags: &["kubelet", "init"],
        gate: Gate::when(&[LINUX, STATIC, SYSTEMD]),
        run: hide_commands,
    },
    Step {
        name: "base-units",
        summary: "Warns of the base's drop-ins that change nodebake's services, and of masked services that the node needs",
        tags: &["init"],
        gate: Gate::when(&[LINUX, SYSTEMD]),
        run: warn,
    },
];

fn written_paths(out: &Builder) -> BTreeSet<String> {
    let claims = out.outline.claims();
    claims.map(|claim| claim.path.to_string()).collect()
}

fn hide_commands(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let mut names = BTreeSet::new();
    if node.wants_package("kubeadm") || cx.user_files.package("kubeadm").is_some() {
        names.insert("10-kubeadm.conf");
    }
    let written = written_paths(out);
    let of_base = node.base.known().map(|facts| facts.drop_ins.of(KUBELET));
    for (path, text) in of_base.unwrap_or_default() {
        let mut settings = assignments(text).into_iter();
        let command = settings.rfind(|(key, _)| key == "ExecStart");
        let loses_flags = command.is_some_and(|(_, command)| !command.contains(OWN_FLAGS));
        if loses_flags && !written.contains(path) {
            names.extend(path.rsplit('/').next());
        }
    }
    for name in names {
        let path = format!("/etc/systemd/system/{KUBELET}.d/{name}");
        if !written.contains(&path) {
            out.on_change(Effect::RestartKubelet)
                .file(path, 0o600, HIDING_TEXT)?;
        }
    }
    Ok(())
}

/// The drop-ins that the image will have. One whose text the Plan does not hold counts as empty.
fn planned_drop_ins(of_base: &DropIns, out: &Builder) -> DropIns {
    let mut drop_ins = of_base.clone();
    for claim in out.outline.claims() {
        drop_ins.put(claim.path.as_str(), "");
    }
    for file in out.files().filter(|file| file.path.ends_with(".conf")) {
        drop_ins.put(file.path, &String::from_utf8_lossy(file.bytes));
    }
    drop_ins
}

fn warn(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let Some(facts) = node.base.known() else {
        return Ok(());
    };
    let written = written_paths(out);
    let drop_ins = planned_drop_ins(&facts.drop_ins, out);
    for unit in out.outline.services.keys() {
        for Takeover { path, key } in drop_ins.takeovers(unit) {
            if !written.contains(path) {
                cx.warn(node.warning(
                    &["files"],
                    format!("the base's {path} sets {key} for {unit}, so that service may not run as nodebake wrote it"),
                    "give that path here, with `link: /dev/null` to drop the file or with its content to keep it",
                ));
            }
        }
    }
    let needed = runtime::services(cx).iter();
    for service in needed.chain(&["systemd-modules-load", "systemd-sysctl"]) {
        let unit = format!("{service}.service");
        let is_replaced = written.contains(&format!("/etc/systemd/system/{unit}"));
        if let Some(mask) = facts.masks.get(&unit).filter(|_| !is_replaced) {
            cx.warn(node.warning(
                &["base"],
                format!("the base's {mask} masks {service}, which the node needs"),
                "remove that file from the base",
            ));
        }
    }
    Ok(())
}
