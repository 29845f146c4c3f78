//! Says whether this machine can bake, and what to do if it cannot.

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use nodebake_core::report::Recorder;

use super::device::RawFile;
use super::guestfs::emulator::Emulator;
use super::guestfs::sys::{Handle, LIBRARY};
use super::guestfs::{Appliance, host};
use super::working::WorkingDisk;
use super::{direct, qemu_img};

/// Prints a line for each thing that `bake` needs. Returns whether the default engine works.
pub fn run(starts_appliance: bool, out: &mut dyn Write) -> Result<bool> {
    let mut line = |name: &str, found: Result<String>| -> Result<bool> {
        match &found {
            Ok(detail) => writeln!(out, "ok       {name:<11} {detail}")?,
            Err(remedy) => writeln!(out, "missing  {name:<11} {remedy:#}")?,
        }
        out.flush()?;
        Ok(found.is_ok())
    };
    line("render", Ok("needs nothing but nodebake".into()))?;
    let formats = line("qemu-img", qemu_img::version("qemu-img"))?
        & line("qemu-nbd", qemu_img::version("qemu-nbd"))?;
    line("libext2fs", direct::version())?;
    let library = line("libguestfs", Handle::new().map(|_| LIBRARY.into()))?;
    if !library {
        return Ok(false);
    }
    let kernel = host::kernel().map(|kernel| match kernel {
        Some(path) => path.display().to_string(),
        None => "chosen by libguestfs".into(),
    });
    if !line("kernel", kernel)? {
        return Ok(false);
    }
    let mut appliance = None;
    if starts_appliance {
        let started = try_appliance().map(|(running, detail)| {
            appliance = Some(running);
            detail
        });
        if !line("appliance", started)? {
            return Ok(false);
        }
    }
    // Only bases of the other architecture need the emulator, so the result does not depend on it.
    line("emulator", try_emulator(appliance.as_ref()))?;
    Ok(formats)
}

/// Only a launch shows that qemu, the kernel and KVM work together.
fn try_appliance() -> Result<(Appliance, String)> {
    let file = nodebake_core::tool::memory_file()?;
    let size = 1 << 20;
    let blank = WorkingDisk::new(Arc::new(RawFile { file, size }));
    let started = Instant::now();
    let appliance = Appliance::launch(&Arc::new(blank), &Recorder::default())?;
    let seconds = started.elapsed().as_secs_f32();
    appliance
        .sh("true")
        .map_err(|error| anyhow!("it starts, but runs no commands: {error}"))?;
    let detail = match appliance.emulated {
        None => format!("starts in {seconds:.0} s, with KVM"),
        Some(reason) => format!("starts in {seconds:.0} s, emulated: {reason}"),
    };
    Ok((appliance, detail))
}

/// Finds the emulator. With an appliance, it also checks that the appliance's kernel can use it.
fn try_emulator(appliance: Option<&Appliance>) -> Result<String> {
    let emulator = Emulator::FOREIGN;
    let path = emulator.find()?;
    if let Some(appliance) = appliance {
        emulator.register(appliance)?;
    }
    Ok(format!("{}, for {} bases", path.display(), emulator.arch))
}
