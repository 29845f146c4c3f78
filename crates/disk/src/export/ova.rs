//! An OVA, as vSphere takes it: a descriptor, a list of digests and a stream-optimized VMDK.

use std::path::Path;

use anyhow::Context;
use minijinja::Environment;
use minijinja::value::Serde;
use nodebake_core::digest::Digest;
use nodebake_core::platform::{Arch, Os};
use nodebake_core::tar_writer::{Dialect, TarWriter};
use serde_json::json;

use super::Machine;
use super::save::{Image, Saved, Saver};
use super::stream::StreamOptions;
use crate::Firmware;

const DESCRIPTOR: &str = "machine.ovf";
const DISK: &str = "disk.vmdk";

pub fn save(saver: &Saver, Image { disk, machine }: &Image, path: &Path) -> Saved {
    let vmdk = tempfile::tempfile_in(&saver.work_dir)?;
    let stream_options = StreamOptions {
        is_hashed: true,
        will_be_synced: false,
    };
    let digest = super::vmdk::write(saver, disk, DISK, &vmdk, stream_options)?;
    let digest = digest.context("the VMDK was not hashed")?;
    let size = vmdk.metadata()?.len();
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let values = json!({
        "name": name.replace(char::is_control, " "),
        "disk": {"name": DISK, "size": size, "capacity": disk.size()},
        "guest": guest(machine),
        "is_efi": machine.firmware(disk) == Firmware::Uefi,
        "is_arm64": machine.arch == Arch::Arm64,
        "is_windows": machine.os == Os::Windows,
        "properties": {
            "KUBERNETES_SEMVER": machine.kubernetes,
            "DISTRO_NAME": machine.distribution.replace(char::is_control, " "),
            "DISTRO_VERSION": machine.release.replace(char::is_control, " "),
            "DISTRO_ARCH": machine.arch,
            "BUILD_TIMESTAMP": saver.time,
        },
    });
    // A name that ends in `.xml` makes minijinja escape the values.
    let descriptor = Environment::new().render_named_str(
        "ovf.xml",
        include_str!("ovf.xml.j2"),
        Serde(values),
    )?;
    let line = |name, digest: Digest| format!("SHA256({name})= {}\n", digest.hex());
    let digests = line(DESCRIPTOR, Digest::of(&descriptor)) + &line(DISK, digest);

    saver.stream(path, |out| {
        let mut archive = TarWriter::new(out, Dialect::Posix, saver.time);
        archive.text(DESCRIPTOR, &descriptor)?;
        archive.text("machine.mf", &digests)?;
        archive.file(DISK, size, saver.reader(&vmdk)?)?;
        archive.finish().map(drop)
    })
}

/// Returns the operating system's CIM ID and its VMware guest type. The descriptor's hardware version
/// for the architecture knows all of these.
fn guest(machine: &Machine) -> (u32, &'static str) {
    let linux = machine.vmware_guest;
    match (machine.os, machine.arch) {
        (Os::Windows, Arch::Amd64) => (112, "windows9Server64Guest"),
        (Os::Windows, Arch::Arm64) => (112, "arm-windows11-64"),
        (Os::Linux, Arch::Amd64) => (linux.cim_id, linux.on_amd64),
        (Os::Linux, Arch::Arm64) => (linux.cim_id, linux.on_arm64),
    }
}
