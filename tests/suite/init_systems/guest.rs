//! This module lays a node's files over the Debian base, so that its scripts can run without a
//! boot.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::Need::{self, All, Lab, Root};
use crate::support::{Outcome, Project, Run, lab};

/// A cluster around the node `n`, with two small images.
pub fn project(node: Value) -> Project {
    let images = ["pause.tar", "busybox.tar"].map(|name| lab::images("1.34").join(name));
    let mut nodes = json!({"n": node});
    if nodes["n"].get("roles").is_none() {
        nodes["cp1"] = json!({"roles": ["control-plane"], "address": "10.77.0.11"});
    }
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": lab::version("1.34")},
        "artifacts": {
            "binaries": lab::binaries("1.34"),
            "images": images,
            "retag": {"docker.io/library": "registry.example.org/mirror"},
        },
        "nodes": nodes,
    });
    Project::new(&spec.to_string())
}

pub struct Guest(pub Project);

impl Guest {
    pub const NEEDS: Need = All(&[Root, Lab("base"), Lab("images/1.34")]);

    pub fn new(node: Value) -> Self {
        Self::of(project(node))
    }

    /// Makes the guest from the project's node `n`.
    pub fn of(project: Project) -> Self {
        project.ok(&["render", "--node", "n", "-o", "overlay.tar"]);
        fs::create_dir(project.path("root")).unwrap();
        for archive in [lab::base("tar"), project.path("overlay.tar")] {
            Command::new("tar")
                .args(["--extract", "--keep-directory-symlink", "--file"])
                .arg(archive)
                .args(["--exclude=./boot", "--exclude=./usr/lib/modules"])
                .args(["--exclude=./usr/lib/cni", "--exclude=./usr/bin/ctr"])
                .current_dir(project.path("root"))
                .succeeds();
        }
        Self(project)
    }

    pub fn install(&self, path: &str, program: impl AsRef<[u8]>) {
        let path = self.0.write(&format!("root{path}"), program);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Runs a shell script with no network. Whatever it leaves running ends with it.
    pub fn shell(&self, script: &str) -> Outcome {
        Command::new("unshare")
            .args(["--net", "--uts", "--pid", "--fork", "--mount-proc"])
            .args(["sh", "-c", ENTER, "enter", script])
            .current_dir(self.0.root())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
            .outcome()
    }

    #[track_caller]
    pub fn succeeds(&self, script: &str) -> String {
        let outcome = self.shell(script);
        assert!(outcome.code == Some(0), "{script}: {outcome}");
        outcome.stdout
    }
}

// /proc is read-only, so that no script can reach this machine's sysctls.
const ENTER: &str = r#"mount -t proc -o ro proc root/proc && exec chroot root sh -ec "$1""#;
