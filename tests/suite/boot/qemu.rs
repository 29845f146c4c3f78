//! The demo's image, booted in qemu on its own boot loader and kernel.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::api::Api;
use super::site::Site;
use super::{roots, workload};
use crate::support::{Project, Run, has_tools, lab, repository};

const MINOR: &str = "1.34";
const NETWORK: &str = "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:6443-:6443";

pub const UEFI: &str = "/usr/share/ovmf/OVMF.fd";
pub const PATIENCE: Duration = Duration::from_secs(1800);

/// Makes a NoCloud disk of these files, and returns qemu's arguments for it.
pub fn seed(project: &Project, files: &[(&str, String)]) -> [&'static str; 2] {
    let _ = fs::remove_dir_all(project.path("seed"));
    for (name, text) in files {
        project.write(&format!("seed/{name}"), text);
    }
    let mut iso = Command::new("genisoimage");
    iso.args([
        "-volid", "cidata", "-joliet", "-rock", "-o", "seed.iso", "seed",
    ]);
    iso.current_dir(project.root()).succeeds();
    ["-drive", "file=seed.iso,format=raw,if=virtio,readonly=on"]
}

/// Killed when dropped; prints the end of its console first if the test is failing.
pub struct Machine<'a> {
    qemu: Child,
    project: &'a Project,
    started: Instant,
}

impl<'a> Machine<'a> {
    /// The API is forwarded to 127.0.0.1 of the site. `extra` holds more arguments for qemu.
    pub fn boot(site: &Site, project: &'a Project, disk: &str, extra: &[&str]) -> Self {
        Self::start(site, project, disk, &[&["-nic", NETWORK], extra].concat())
    }

    /// The same by UEFI, with a DHCP server that names a gateway. It leads only to the site.
    pub fn boot_by_uefi(site: &Site, project: &'a Project, disk: &str, extra: &[&str]) -> Self {
        let network = NETWORK.replace("restrict=on,", "");
        Self::start(
            site,
            project,
            disk,
            &[&["-nic", &network, "-bios", UEFI], extra].concat(),
        )
    }

    /// The console, once it shows one of these texts.
    #[track_caller]
    pub fn console_with(&self, texts: &[&str]) -> String {
        loop {
            let console = fs::read(self.project.path("console.log")).unwrap_or_default();
            let (console, waited) = (String::from_utf8_lossy(&console), self.started.elapsed());
            if let Some(text) = texts.iter().find(|text| console.contains(**text)) {
                println!("{:>4} s  {text}", waited.as_secs());
                return console.into_owned();
            }
            assert!(waited < PATIENCE, "never shown: {texts:?}");
            thread::sleep(Duration::from_secs(2));
        }
    }

    /// With no network but what `extra` gives it.
    pub fn start(site: &Site, project: &'a Project, disk: &str, extra: &[&str]) -> Self {
        project.write("console.log", "");
        // Emulation works everywhere, which KVM inside a virtual machine does not.
        let qemu = (site.network.command("qemu-system-x86_64"))
            .args(["-accel", "tcg,thread=multi", "-machine", "q35"])
            .args(["-smp", "2", "-m", "2048", "-display", "none", "-no-reboot"])
            .args(["-drive", &format!("file={disk},if=virtio,cache=unsafe")])
            .args(["-device", "virtio-rng-pci", "-serial", "file:console.log"])
            .args(extra)
            .current_dir(project.root())
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        Self {
            qemu,
            project,
            started: Instant::now(),
        }
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
        if thread::panicking() {
            let console = fs::read(self.project.path("console.log")).unwrap_or_default();
            let end = &console[console.len().saturating_sub(6000)..];
            eprintln!("===== console\n{}", String::from_utf8_lossy(end));
        }
    }
}

#[test]
#[ignore = "make test-boot"]
fn the_demo_image_boots_and_runs_pods() {
    if !roots::can_boot(MINOR) || !has_tools(&["qemu-system-x86_64"]) {
        return;
    }
    let project =
        Project::new(&fs::read_to_string(repository("examples/demo/nodebake.yaml")).unwrap());
    std::os::unix::fs::symlink(lab::path(""), project.path("lab")).unwrap();
    let started = Instant::now();
    project
        .command(&["bake", "-o", "demo.qcow2", "--base"])
        .arg(lab::base("qcow2"))
        .succeeds();
    println!("baked in {} s", started.elapsed().as_secs());

    let site = Site::create();
    let _machine = Machine::boot(&site, &project, "demo.qcow2", &[]);
    let mut api = Api::new(&site, &project, MINOR);
    api.server = Some("127.0.0.1");
    api.patience = Duration::from_secs(1200);
    api.wait_for_nodes(&["demo"]);
    workload::serve(&api, "demo");
    workload::visit(&api, "visitor", "demo");
}
