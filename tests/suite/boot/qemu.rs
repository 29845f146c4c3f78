//! The demo's image, booted in qemu on its own boot loader and kernel.

use std::fs;
use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::api::Api;
use super::site::Site;
use super::{roots, workload};
use crate::support::{Project, Run, has_tools, lab, repository};

const MINOR: &str = "1.34";
const NETWORK: &str = "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:6443-:6443";

/// Killed when dropped; prints the end of its console first if the test is failing.
pub struct Machine<'a> {
    qemu: Child,
    project: &'a Project,
}

impl<'a> Machine<'a> {
    /// The API is forwarded to 127.0.0.1 of the site. `extra` holds more arguments for qemu.
    pub fn boot(site: &Site, project: &'a Project, disk: &str, extra: &[&str]) -> Self {
        // Emulation works everywhere, which KVM inside a virtual machine does not.
        let qemu = (site.network.command("qemu-system-x86_64"))
            .args(["-accel", "tcg,thread=multi", "-machine", "q35"])
            .args(["-smp", "2", "-m", "2048", "-display", "none", "-no-reboot"])
            .args(["-drive", &format!("file={disk},if=virtio,cache=unsafe")])
            .args(["-nic", NETWORK])
            .args(["-device", "virtio-rng-pci", "-serial", "file:console.log"])
            .args(extra)
            .current_dir(project.root())
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        Self { qemu, project }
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
