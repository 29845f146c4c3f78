//! The command that starts one machine.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nodebake_core::platform::{Arch, OsFamily};

use super::candidate::Candidate;
use super::fitting::{Card, Hardware};

/// What qemu needs for one architecture.
struct Board {
    program: &'static str,
    machine: &'static str,
    /// What to do if the program is missing.
    remedy: &'static str,
    /// What to do if the UEFI firmware is missing.
    firmware_remedy: &'static str,
}

impl Board {
    fn of(arch: Arch) -> Self {
        match arch {
            Arch::Amd64 => Self {
                program: "qemu-system-x86_64",
                // Without graphics the BIOS writes to the serial port.
                machine: "q35,graphics=off",
                remedy: "install qemu-system-x86 (Debian, Ubuntu, Fedora)",
                firmware_remedy: "install ovmf (Debian, Ubuntu) or edk2-ovmf (Fedora)",
            },
            Arch::Arm64 => Self {
                program: "qemu-system-aarch64",
                machine: "virt,gic-version=max",
                remedy: "install qemu-system-arm (Debian, Ubuntu) or qemu-system-aarch64 (Fedora)",
                firmware_remedy: "install qemu-efi-aarch64 (Debian, Ubuntu) or edk2-aarch64 (Fedora)",
            },
        }
    }
}

/// The paths of UEFI's code and its variables, below `/usr/share`.
struct Firmware {
    arch: Arch,
    code: &'static str,
    variables: &'static str,
}

/// The places where distributions keep the firmware.
#[rustfmt::skip]
const FIRMWARE: [Firmware; 6] = [
    Firmware { arch: Arch::Amd64, code: "OVMF/OVMF_CODE_4M.fd", variables: "OVMF/OVMF_VARS_4M.fd" },
    Firmware { arch: Arch::Amd64, code: "OVMF/OVMF_CODE.fd", variables: "OVMF/OVMF_VARS.fd" },
    Firmware { arch: Arch::Amd64, code: "edk2/ovmf/OVMF_CODE.fd", variables: "edk2/ovmf/OVMF_VARS.fd" },
    Firmware { arch: Arch::Amd64, code: "edk2/x64/OVMF_CODE.4m.fd", variables: "edk2/x64/OVMF_VARS.4m.fd" },
    Firmware { arch: Arch::Arm64, code: "AAVMF/AAVMF_CODE.fd", variables: "AAVMF/AAVMF_VARS.fd" },
    Firmware { arch: Arch::Arm64, code: "edk2/aarch64/QEMU_EFI-pflash.raw", variables: "edk2/aarch64/vars-template-pflash.raw" },
];

/// qemu's command line. It holds the sockets that qemu inherits, so drop it once qemu has started.
pub struct Qemu {
    pub command: Command,
    /// What to do if the program is missing.
    pub remedy: &'static str,
    sockets: Vec<OwnedFd>,
    ports: usize,
}

impl Qemu {
    pub fn new(candidate: &Candidate, has_kvm: bool, memory: u32) -> Self {
        let board = Board::of(candidate.arch());
        let is_amazon_linux = candidate.facts.installed.distribution == "amzn";
        // Emulated vector instructions are slow, but the Red Hat family requires them.
        let (accelerator, processor) = match (candidate.arch(), candidate.facts.os_family) {
            _ if has_kvm => ("kvm", "host"),
            // Amazon Linux 2023 requires Armv8.2. The other model is in every version of qemu.
            (Arch::Arm64, _) if is_amazon_linux => ("tcg,thread=multi", "neoverse-n1"),
            (Arch::Arm64, _) => ("tcg,thread=multi", "cortex-a72"),
            (_, Some(OsFamily::Redhat)) => ("tcg,thread=multi", "max"),
            // Model 54 is an Atom, which never speculates. On other models Linux switches page tables at each system
            // call, which empties qemu's TLB.
            _ => ("tcg,thread=multi", "Nehalem,model=54"),
        };
        let mut command = Command::new(board.program);
        command.args([
            "-nodefaults",
            "-no-user-config",
            "-display",
            "none",
            "-smp",
            "2",
        ]);
        command.args([
            "-machine",
            board.machine,
            "-accel",
            accelerator,
            "-cpu",
            processor,
            "-m",
            &memory.to_string(),
        ]);
        command.args(["-device", "virtio-rng-pci", "-device", "virtio-serial-pci"]);
        // Under a BIOS, the GRUB of Debian's cloud images hangs where there is no graphics card.
        if candidate.arch() == Arch::Amd64 {
            command.args(["-vga", "std"]);
        }
        Self {
            command,
            remedy: board.remedy,
            sockets: Vec::new(),
            ports: 0,
        }
    }

    fn add(&mut self, option: &str, value: impl AsRef<str>) {
        self.command.args([option, value.as_ref()]);
    }

    pub fn boot_by_uefi(&mut self, arch: Arch, scratch: &Path) -> Result<()> {
        let share = Path::new("/usr/share");
        let found = FIRMWARE
            .iter()
            .find(|firmware| firmware.arch == arch && share.join(firmware.code).exists());
        let Firmware {
            code, variables, ..
        } = found.with_context(|| {
            let remedy = Board::of(arch).firmware_remedy;
            format!("the image boots by UEFI, and there is no firmware for {arch}; {remedy}")
        })?;
        let copy = scratch.join("variables");
        std::fs::write(&copy, std::fs::read(share.join(variables))?)?;
        self.add(
            "-drive",
            format!(
                "if=pflash,format=raw,readonly=on,file={}",
                quoted(&share.join(code))?
            ),
        );
        self.add(
            "-drive",
            format!("if=pflash,format=raw,file={}", quoted(&copy)?),
        );
        Ok(())
    }

    /// Adds the system's disk, the blank disks in `scratch`, and the user's disks.
    pub fn add_disks(
        &mut self,
        system: &Path,
        hardware: &Hardware,
        scratch: &Path,
        attached: &[PathBuf],
    ) -> Result<()> {
        let mut disks = vec![(
            system.to_owned(),
            "format=qcow2,discard=unmap",
            "bootindex=0".to_owned(),
        )];
        for (index, disk) in hardware.disks.iter().enumerate() {
            let path = scratch.join(format!("blank{index}"));
            std::fs::File::create(&path)?.set_len(disk.gib << 30)?;
            disks.push((path, "format=raw", format!("serial=blank{index}")));
        }
        disks.extend(attached.iter().map(|path| {
            (
                path.clone(),
                "format=raw,readonly=on",
                "serial=attached".into(),
            )
        }));
        for (index, (path, drive, device)) in disks.iter().enumerate() {
            self.add(
                "-drive",
                format!(
                    "if=none,id=disk{index},cache=unsafe,{drive},file={}",
                    quoted(path)?
                ),
            );
            self.add(
                "-device",
                format!("virtio-blk-pci,drive=disk{index},{device}"),
            );
        }
        Ok(())
    }

    /// Adds the network cards. They share one hub with every network that [`Self::plug`] adds.
    pub fn add_cards(&mut self, hardware: &Hardware) {
        for (index, Card { mac, .. }) in hardware.cards.iter().enumerate() {
            self.add("-netdev", format!("hubport,id=card{index},hubid=0"));
            self.add(
                "-device",
                format!("virtio-net-pci,netdev=card{index},mac={mac},romfile="),
            );
        }
    }

    pub fn plug(&mut self, network: &str) {
        self.ports += 1;
        let id = self.ports;
        self.add("-netdev", format!("{network},id=net{id}"));
        self.add(
            "-netdev",
            format!("hubport,id=port{id},hubid=0,netdev=net{id}"),
        );
    }

    /// Connects the hub to another machine, through one end of a socket pair.
    pub fn plug_cable(&mut self, end: OwnedFd) -> Result<()> {
        let number = self.inherit(end)?;
        self.plug(&format!("socket,fd={number}"));
        Ok(())
    }

    pub fn log_console(&mut self, path: &Path) -> Result<()> {
        self.add(
            "-chardev",
            format!("file,id=console,path={}", quoted(path)?),
        );
        self.add("-serial", "chardev:console");
        Ok(())
    }

    /// Adds a port that the guest knows by `name`, and whose output goes to a file.
    pub fn log_port(&mut self, name: &str, path: &Path) -> Result<()> {
        self.add_port(name, &format!("file,path={}", quoted(path)?));
        Ok(())
    }

    pub fn connect_port(&mut self, name: &str, socket: OwnedFd) -> Result<()> {
        let number = self.inherit(socket)?;
        self.add_port(name, &format!("socket,fd={number}"));
        Ok(())
    }

    fn add_port(&mut self, name: &str, device: &str) {
        self.add("-chardev", format!("{device},id={name}"));
        self.add(
            "-device",
            format!("virtserialport,chardev={name},name={name}"),
        );
    }

    fn inherit(&mut self, socket: OwnedFd) -> Result<i32> {
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::empty())?;
        let number = socket.as_raw_fd();
        self.sockets.push(socket);
        Ok(number)
    }
}

/// Formats a path for a qemu option. It is made absolute so that qemu cannot take it for a protocol, and its commas are
/// doubled to escape them.
fn quoted(path: &Path) -> Result<String> {
    let whole = std::path::absolute(path)?;
    let text = whole
        .to_str()
        .with_context(|| format!("{}: qemu needs a path that is valid UTF-8", path.display()))?;
    Ok(text.replace(',', ",,"))
}
