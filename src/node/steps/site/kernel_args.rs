//! Arguments for the kernel.

use anyhow::Result;
use nodebake_core::plan::Edit;
use nodebake_core::plan::Effect;

use super::SITE;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

/// GRUB's configuration is generated from this file whenever a kernel is installed.
pub const GRUB_DEFAULTS: &str = "/etc/default/grub.d/zz-nodebake.cfg";

conditions! {
    ARGS: "`kernelArgs`", |node| !node.spec.kernel_args.is_empty();
}

pub const STEPS: &[Step] = &[Step {
    name: "kernel-args",
    summary: "The kernel arguments, in the boot loader's entries and in its defaults for kernels that are installed later",
    tags: &["site", "kernel"],
    gate: Gate::when(&[LINUX, ARGS]),
    run: kernel_args,
}];

fn kernel_args(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change([Effect::ApplySiteSettings, Effect::Reboot]);
    let node = cx.node;
    let words = node
        .spec
        .kernel_args
        .iter()
        .map(|arg| &**arg)
        .collect::<Vec<_>>()
        .join(" ");
    out.file(format!("{SITE}/kernel-args"), 0o644, format!("{words}\n"))?;
    out.file(
        GRUB_DEFAULTS,
        0o644,
        format!("GRUB_CMDLINE_LINUX=\"${{GRUB_CMDLINE_LINUX:-}} {words}\"\n"),
    )?;
    let Some(files) = node.base.known().map(|facts| &facts.boot_files) else {
        return Ok(());
    };
    // A file in /etc affects only the kernels that are installed later.
    if files.iter().all(|file| file.starts_with("/etc")) {
        let message = "nodebake finds no entries of GRUB, systemd-boot or extlinux in the base; if they are on its EFI partition, use the guestfs engine, and otherwise give the arguments to whatever loads the kernel";
        return Err(node.fault(&["kernelArgs"], message));
    }
    files
        .iter()
        .try_for_each(|file| out.edit(file, Edit::AddKernelArgs(words.clone())))
}
