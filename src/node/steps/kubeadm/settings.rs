//! Warns of each setting that belongs to kubeadm, and so has no effect in an image.

use anyhow::Result;

use crate::node::reach::Column;
use crate::node::steps::when::KUBEADM;
use crate::node::steps::{Builder, Context, Gate, Step};

pub const STEPS: &[Step] = &[Step {
    name: "kubeadm-settings",
    summary: "Warns of each setting that belongs in kubeadm's own configuration",
    tags: &["kubeadm"],
    gate: Gate::when(&[KUBEADM]),
    run: warn,
}];

const ON_THE_PATH: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];

fn warn(cx: &Context, _: &mut Builder) -> Result<()> {
    let node = cx.node;
    let spec = &node.cluster.spec;
    for warning in node.check_reach(Column::Kubeadm)? {
        cx.warn(warning);
    }
    if node.is_linux() && !ON_THE_PATH.contains(&node.layout.bin.as_str()) {
        cx.warn(node.warning(
            &["paths", "bin"],
            format!(
                "cloud-init and kubeadm look for programs on the PATH, which does not include {}",
                node.layout.bin
            ),
            "use /usr/local/bin or /usr/bin",
        ));
    }
    if node.is_linux() && node.images.pause != node.kubeadm_pause() {
        cx.warn(spec.warning(
            &["kubernetes", "images", "pause"],
            format!(
                "the runtime will use {}, but kubeadm asks for {}, so the image needs both",
                node.images.pause,
                node.kubeadm_pause()
            ),
            "remove this to use only kubeadm's pause image",
        ));
    }
    Ok(())
}
