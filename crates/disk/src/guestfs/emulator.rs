//! Lets the appliance run the programs of a base that is for another architecture.
//!
//! qemu's user-mode emulator is copied from this machine to the appliance's own disk, and registered
//! with the appliance's kernel. Neither the image nor this machine's kernel is changed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use nodebake_core::error::refuse;
use nodebake_core::facts;
use nodebake_core::plan::{Content, HostFile};
use nodebake_core::platform::Arch;
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::ReadFs;

use super::appliance::{Appliance, SYSROOT};

/// Where the appliance mounts its kernel's table of interpreters.
const INTERPRETERS: &str = "/tmp/binfmt_misc";
/// The start of a 64-bit little-endian ELF program, up to its machine number, as binfmt_misc takes it.
const ELF_START: &str = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00";
/// The mask leaves out the ABI, and the bit that makes a program position-independent.
const ELF_MASK: &str =
    r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff";

pub struct Emulator {
    pub arch: Arch,
    /// The program's name. Some distributions add `-static` to it.
    program: &'static str,
    /// The ELF machine number of the programs that it runs.
    machine: u8,
    /// The environment variable that chooses the emulated processor.
    processor: &'static str,
    /// What to say when this machine does not have the emulator.
    pub absence: &'static str,
}

const ARM64: Emulator = Emulator {
    arch: Arch::Arm64,
    program: "qemu-aarch64",
    machine: 0xb7,
    // Before qemu 10, pointer authentication makes programs that use it several times slower.
    processor: "QEMU_CPU=max,pauth=off",
    absence: "packages, scripts and `preload: bake` run an arm64 base's own programs, and there is no statically linked qemu-aarch64-static or qemu-aarch64 on the PATH; install qemu-user-static (Debian, Ubuntu, Fedora)",
};

const AMD64: Emulator = Emulator {
    arch: Arch::Amd64,
    program: "qemu-x86_64",
    machine: 0x3e,
    // The Red Hat family needs more instructions than the default processor of an older qemu has.
    processor: "QEMU_CPU=max",
    absence: "packages, scripts and `preload: bake` run an amd64 base's own programs, and there is no statically linked qemu-x86_64-static or qemu-x86_64 on the PATH; install qemu-user-static (Debian, Ubuntu, Fedora)",
};

impl Emulator {
    /// The emulator for the architecture that this machine does not have.
    pub const FOREIGN: &Self = match Arch::HOST {
        Arch::Amd64 => &ARM64,
        Arch::Arm64 => &AMD64,
    };

    /// The emulator that a base needs, or `None` if this machine runs its programs.
    pub fn needed_for(arch: Option<Arch>) -> Option<&'static Self> {
        (arch == Some(Self::FOREIGN.arch)).then_some(Self::FOREIGN)
    }

    /// Finds the program on the `PATH`. A dynamically linked build is passed over, because it would
    /// look for its libraries in the image.
    pub fn find(&self) -> Result<PathBuf> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        for dir in std::env::split_paths(&search_path) {
            for suffix in ["-static", ""] {
                let path = dir.join(format!("{}{suffix}", self.program));
                if is_static(&path).unwrap_or(false) {
                    return Ok(path);
                }
            }
        }
        refuse!("{}", self.absence)
    }

    /// Has the appliance's kernel run this architecture's programs with the emulator.
    pub fn register(&self, appliance: &Appliance) -> Result<()> {
        let program = self.find()?;
        let file = HostFile::new(&program, &program.metadata()?);
        let mount = format!(
            "modprobe binfmt_misc; mkdir -p {INTERPRETERS} && mount -t binfmt_misc binfmt_misc {INTERPRETERS}"
        );
        appliance.sh(&mount).map_err(|error| {
            anyhow!("the appliance's kernel has no binfmt_misc, which it needs to run {} programs ({error}); install all the modules of this machine's newest kernel, or choose another with SUPERMIN_KERNEL and SUPERMIN_MODULES", self.arch)
        })?;
        // libguestfs writes only below the image's root. Memory is mounted over that root for the
        // copy, so that no block of the image ever holds the emulator.
        appliance.sh(&format!("mount -t tmpfs tmpfs {SYSROOT}"))?;
        appliance.put(Path::new("/emulator"), &Content::Host(file), &drop)?;
        // With the flag F the kernel opens the emulator now, and so finds it from inside the image
        // too. With C, setuid programs such as sudo work.
        let rule = format!(
            r":emulator:M::{ELF_START}\x{:02x}\x00:{ELF_MASK}:/tmp/emulator:FC",
            self.machine
        );
        appliance.sh(&format!(
            "install -m 755 {SYSROOT}/emulator /tmp/emulator && umount {SYSROOT} && printf %s '{rule}' >{INTERPRETERS}/register"
        ))?;
        Ok(())
    }
}

/// Refuses a base whose programs need an emulator that this machine does not have.
pub fn check(fs: &dyn ReadFs) -> Result<()> {
    match Emulator::needed_for(facts::linux::arch(fs)?) {
        Some(emulator) => emulator.find().map(drop),
        None => Ok(()),
    }
}

/// Registers the emulator if the base needs it and the appliance does not have it yet. Returns the
/// environment variable that the base's programs then need.
pub fn provide(
    appliance: &Appliance,
    fs: &dyn ReadFs,
    report: &dyn Reporter,
) -> Result<Option<&'static str>> {
    let Some(emulator) = Emulator::needed_for(facts::linux::arch(fs)?) else {
        return Ok(None);
    };
    let is_registered = format!("test -e {INTERPRETERS}/emulator");
    if appliance.sh(&is_registered).is_err() {
        report.notice(&format!(
            "the base is for {}, so its programs are emulated, which is slower",
            emulator.arch
        ));
        emulator.register(appliance)?;
    }
    Ok(Some(emulator.processor))
}

/// Whether a file is a 64-bit ELF program that names no dynamic loader.
fn is_static(path: &Path) -> io::Result<bool> {
    /// The offsets of `e_phoff`, `e_phentsize` and `e_phnum` in the ELF header.
    const TABLE_START: u64 = 32;
    const ENTRY_SIZE: u64 = 54;
    const ENTRY_COUNT: u64 = 56;
    const PT_INTERP: u64 = 3;

    let file = File::open(path)?;
    let number = |offset: u64, length: usize| -> io::Result<u64> {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..length], offset)?;
        Ok(u64::from_le_bytes(bytes))
    };
    if number(0, 6)?.to_le_bytes() != *b"\x7fELF\x02\x01\0\0" {
        return Ok(false);
    }
    let table_start = number(TABLE_START, 8)?;
    let entry_size = number(ENTRY_SIZE, 2)?;
    for index in 0..number(ENTRY_COUNT, 2)? {
        if number(table_start.saturating_add(index * entry_size), 4)? == PT_INTERP {
            return Ok(false);
        }
    }
    Ok(true)
}
