//! The second disk, on which etcd's data outlives the image.

use anyhow::Result;
use nodebake_core::plan::Effect;

use crate::node::steps::gate::conditions;
use crate::node::steps::linux::install_script;
use crate::node::steps::script::{ScriptSettings, write_settings_from_credentials};
use crate::node::steps::site::uuid;
use crate::node::steps::when::{CONTROL_PLANE, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

pub const SCRIPT: &str = "nodebake-disk";

conditions! {
    DATA_DISK: "`dataDisk`", |node| node.spec.data_disk.is_some();
}

pub const STEPS: &[Step] = &[Step {
    name: "data-disk",
    summary: "`nodebake-disk`, which formats the data disk if it is blank, and mounts it if it belongs to this member",
    tags: &["control-plane", "etcd"],
    gate: Gate::when(&[STATIC, CONTROL_PLANE, DATA_DISK]),
    run: script,
}];

fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::Reboot);
    let node = cx.node;
    let layout = &node.layout;
    if node.cluster_settings().etcd.external.is_some() {
        let message =
            "the data disk is for etcd's data, but this cluster's etcd is external; remove it";
        return Err(node.fault(&["dataDisk"], message));
    }
    let etcd = &node.cluster_settings().etcd;
    let device = node.spec.data_disk.as_ref().map(|disk| &disk.device);
    let settings = cx.credentials.cluster_id().map(|cluster| {
        ScriptSettings::default()
            .optional("DEVICE", device)
            .set("FOLDER", &etcd.data_dir)
            .set("UUID", uuid(cluster, node.name))
            .optional("OWNER", etcd.owner)
            .set("FORMATTING", format!("{}/formatting", layout.data))
    });
    write_settings_from_credentials(out, SCRIPT, settings)?;
    install_script(cx, out, SCRIPT)
}
