//! Arguments for the kernel.

use anyhow::Result;
use nodebake_core::plan::Edit;
use nodebake_core::plan::Effect;

use super::SITE;
use crate::node::guards::MEMORY_CGROUP;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

/// GRUB's configuration is generated from this file whenever a kernel is installed.
pub const GRUB_DEFAULTS: &str = "/etc/default/grub.d/zz-nodebake.cfg";

conditions! {
    ARGS: "`kernelArgs`, or arguments that SELinux or a Raspberry Pi needs", |node| !node.kernel_args().is_empty();
    UNREACHED_PI: "a Raspberry Pi's kernel, and no `cmdline.txt`", |node| node.base.known().is_some_and(|facts| {
        let release = facts.equipment.kernel.as_ref().map_or("", |kernel| &kernel.release);
        let is_of_a_pi = release.contains("-rpi-") || release.ends_with("-v8+");
        is_of_a_pi && facts.boot_files.iter().all(|file| file.starts_with("/etc"))
    });
}

pub const STEPS: &[Step] = &[
    Step {
        name: "kernel-args",
        summary: "The kernel arguments, in the boot loader's entries and in its defaults for kernels that are installed later",
        tags: &["site", "kernel"],
        gate: Gate::when(&[LINUX, ARGS]),
        run: kernel_args,
    },
    Step {
        name: "memory-cgroup",
        summary: "Warns that the kernel's memory controller could not be turned on",
        tags: &["site", "kernel"],
        gate: Gate::when(&[LINUX, UNREACHED_PI]),
        run: warn_of_memory_cgroup,
    },
];

fn warn_of_memory_cgroup(cx: &Context, _: &mut Builder) -> Result<()> {
    cx.warn(cx.node.warning(
        &["kernelArgs"],
        format!("the base has a Raspberry Pi's kernel, on which the kubelet needs {MEMORY_CGROUP}, but nodebake finds no cmdline.txt"),
        "use the guestfs engine, or give that argument to whatever loads the kernel",
    ));
    Ok(())
}

fn kernel_args(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change([Effect::ApplySiteSettings, Effect::Reboot]);
    let node = cx.node;
    let words = node.kernel_args().join(" ");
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
        let cause = format!(
            "nodebake finds no entries of GRUB, systemd-boot or extlinux in the base, and no cmdline.txt, to add `{words}` to"
        );
        let remedy = "if they are on its EFI partition, use the guestfs engine, and otherwise give the arguments to whatever loads the kernel";
        if !node.spec.kernel_args.is_empty() {
            return Err(node.fault(&["kernelArgs"], format!("{cause}; {remedy}")));
        }
        cx.warn(node.warning(&["selinux"], cause, remedy));
        return Ok(());
    }
    files
        .iter()
        .try_for_each(|file| out.edit(file, Edit::AddKernelArgs(words.clone())))
}
