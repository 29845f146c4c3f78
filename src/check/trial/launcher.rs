//! Makes the machines' disks, and starts the machines on one network segment.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::platform::Arch;
use nodebake_core::publish::{self, Scratch};
use nodebake_core::report::Reporter;
use nodebake_disk::export::{Backing, write_qcow2};
use nodebake_disk::{self as disk, View};

use super::TrialOptions;
use super::candidate::Candidate;
use super::fitting::{self, Hardware};
use super::machine::Machine;
use super::qemu::Qemu;
use super::segment::{PortForward, Segment};

pub struct Launcher<'a> {
    candidates: &'a [Candidate],
    options: &'a TrialOptions,
    pub segment: Segment,
    /// The hardware and disk of each candidate, in the same order.
    prepared: Vec<Prepared>,
    /// The folder of the machines' disks. It can be removed while a machine runs, as qemu keeps its files open.
    scratch: Scratch,
}

struct Prepared {
    hardware: Hardware,
    /// The image, with the agent written over it.
    view: View,
}

impl<'a> Launcher<'a> {
    pub fn new(
        candidates: &'a [Candidate],
        options: &'a TrialOptions,
        scripts: &[String],
        report: &dyn Reporter,
    ) -> Result<Self> {
        let segment = Segment::of(candidates)?;
        let scratch = Scratch::for_disk_images()?;
        let prepare = |(index, candidate): (usize, &Candidate)| {
            let hardware = Hardware::of(candidate, index, &segment);
            let plan = fitting::plan(
                candidate,
                &hardware,
                &segment,
                scripts,
                !options.attach.is_empty(),
            )?;
            let view = disk::amended(&candidate.image, &plan, scratch.path(), report)?;
            Ok(Prepared { hardware, view })
        };
        let prepared = candidates
            .iter()
            .enumerate()
            .map(prepare)
            .collect::<Result<_>>()?;
        Ok(Self {
            candidates,
            options,
            segment,
            prepared,
            scratch,
        })
    }

    /// Starts every machine, each time on new disks.
    pub fn start(
        &self,
        has_kvm: bool,
        logs: &Path,
        forward: Option<PortForward>,
    ) -> Result<Vec<Machine>> {
        let cables = (1..self.candidates.len()).map(|_| UnixStream::pair());
        let (hub_ends, mut far_ends): (Vec<_>, Vec<_>) = cables.collect::<Result<_, _>>()?;
        let mut hub_ends = Some(hub_ends);
        let mut machines = Vec::new();
        for (candidate, Prepared { hardware, view }) in self.candidates.iter().zip(&self.prepared) {
            let machine_dir = self.scratch.path().join(&candidate.label);
            fs::create_dir_all(&machine_dir)?;
            let system = self.system_disk(
                candidate,
                view,
                if self.options.keep_disks {
                    logs
                } else {
                    &machine_dir
                },
            )?;
            let mut qemu = Qemu::new(candidate, has_kvm, self.options.memory);
            if self.options.uefi || candidate.arch() == Arch::Arm64 || disk::needs_uefi(view) {
                qemu.boot_by_uefi(candidate.arch(), &machine_dir)?;
            }
            qemu.add_disks(&system, hardware, &machine_dir, &self.options.attach)?;
            qemu.add_cards(hardware);
            if hub_ends.is_some() {
                qemu.plug(&self.segment.option(forward));
            }
            for end in hub_ends
                .take()
                .unwrap_or_else(|| Vec::from_iter(far_ends.pop()))
            {
                qemu.plug_cable(end.into())?;
            }
            machines.push(Machine::start(
                qemu,
                &logs.join(&candidate.label),
                self.options.keep,
            )?);
        }
        Ok(machines)
    }

    fn system_disk(&self, candidate: &Candidate, view: &View, dir: &Path) -> Result<PathBuf> {
        let path = dir.join(format!("{}.qcow2", candidate.label));
        let (file, format) = candidate.image.file();
        let _ = fs::remove_file(&path);
        let name = &std::path::absolute(file)?.to_string_lossy().into_owned();
        write_qcow2(
            view,
            Some(Backing { name, format }),
            &publish::create(&path, true)?,
        )?;
        Ok(path)
    }
}
