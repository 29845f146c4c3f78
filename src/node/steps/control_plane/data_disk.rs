//! The second disk, on which etcd's data outlives the image.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::{Access, FileKind};
use nodebake_core::platform::InitSystem;
use serde_json::json;

use crate::node::steps::gate::conditions;
use crate::node::steps::linux::install_unit;
use crate::node::steps::site::uuid;
use crate::node::steps::when::{CONTROL_PLANE, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

pub const SCRIPT: &str = "nodebake-disk";

conditions! {
    DATA_DISK: "`dataDisk`", |node| node.spec.data_disk.is_some();
}

pub const STEPS: &[Step] = &[Step {
    name: "data-disk",
    summary: "`nodebake-disk`, which formats a blank data disk, and mounts this member's own",
    tags: &["control-plane", "etcd"],
    gate: Gate::when(&[STATIC, CONTROL_PLANE, DATA_DISK]),
    run: script,
}];

fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::Reboot);
    let node = cx.node;
    let layout = &node.layout;
    if node.shared().etcd.external.is_some() {
        let message = "it is for etcd's data, and this cluster's etcd is external; remove it";
        return Err(node.fault(&["dataDisk"], message));
    }
    let text = cx.credentials.cluster_id().map(|cluster| {
        let values = json!({
            "device": node.spec.data_disk.as_ref().map(|disk| &disk.device),
            "folder": node.shared().etcd.data_dir,
            "uuid": uuid(cluster, node.name),
            "owner": node.shared().etcd.owner,
            "mark": format!("{}/formatting", layout.data),
        });
        cx.render(SCRIPT, values)
    });
    let script = layout.program(SCRIPT);
    let access = Access::root(0o755);
    out.credential(&script, access, FileKind::Configuration, text.transpose()?)?;
    match node.init_system {
        InitSystem::Systemd => {
            install_unit(cx, out, "nodebake-disk.service", json!({"script": script}))
        }
        InitSystem::Sysvinit => Ok(()),
    }
}
