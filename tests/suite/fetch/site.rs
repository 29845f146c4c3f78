//! This module makes a project whose every download source is a mirror on loopback.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::content::{ServedImage, program};
use super::mirror::Mirror;
use crate::support::{Project, Run};

pub const PAUSE: &str = "registry.k8s.io/pause:3.10.1";
pub const PLATFORMS: [&str; 3] = ["linux/amd64", "linux/arm64", "windows/amd64"];

/// These options select the one step whose only download is the kubelet.
pub const KUBELET: [&str; 2] = ["--tags", "kubelet-binary"];
pub const KUBELET_URL: &str = "https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet";

pub struct Upstreams {
    pub project: Project,
    pub mirror: Mirror,
    spec: Value,
}

/// Returns `nodebake ARGS`, which may download, and does not see this machine's proxies and logins.
pub fn online(project: &Project, args: &[&str]) -> Command {
    let mut command = project.command(args);
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command.env_remove("NODEBAKE_OFFLINE");
    command.env("NODEBAKE_CACHE", project.path(".cache"));
    command.env("DOCKER_CONFIG", project.path("docker"));
    command
}

impl Upstreams {
    /// The spec has one worker, which needs the kubelet and the images of the sandbox and of
    /// kube-proxy.
    pub fn new() -> Self {
        let mirror = Mirror::start();
        mirror.kubernetes("1.34.3", "linux/amd64", "kubelet", &kubelet());
        for name in [PAUSE, "registry.k8s.io/kube-proxy:v1.34.3"] {
            mirror.image(name, &ServedImage::multi_platform(name, &PLATFORMS));
        }
        let spec = json!({
            "apiVersion": "nodebake/v1",
            "kubernetes": {"version": "v1.34.3"},
            "cluster": {"endpoint": "api.example.org:6443", "dns": {"coredns": false}},
            "artifacts": {"mirrors": mirror.settings()},
            "nodes": {"w1": {"roles": ["worker"], "address": "10.77.0.21"}},
        });
        let project = Project::new(&spec.to_string());
        Self {
            project,
            mirror,
            spec,
        }
    }

    /// Sets the value at a path of keys joined by spaces.
    pub fn set(&mut self, keys: &str, value: Value) {
        *keys.split(' ').fold(&mut self.spec, |at, key| &mut at[key]) = value;
        self.project.write("nodebake.yaml", self.spec.to_string());
    }

    pub fn command(&self, args: &[&str]) -> Command {
        online(&self.project, args)
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.command(args).succeeds()
    }

    /// Asserts the exit status, and returns stderr.
    #[track_caller]
    pub fn exits(&self, code: i32, args: &[&str]) -> String {
        let outcome = self.command(args).outcome();
        assert!(outcome.code == Some(code), "nodebake {args:?}: {outcome}");
        outcome.stderr
    }

    /// The files at any depth in a folder of the project, which need not exist.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let all = walkdir::WalkDir::new(self.project.path(folder)).sort_by_file_name();
        let files = all
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        files.map(|entry| entry.into_path()).collect()
    }

    /// The one file under `folder` whose name starts with `start`.
    #[track_caller]
    pub fn find(&self, folder: &str, start: &str) -> PathBuf {
        let mut files = self.files(folder);
        files.retain(|file| {
            file.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with(start)
        });
        assert_eq!(files.len(), 1, "{start}: {files:?}");
        files.remove(0)
    }

    /// Whether any file under `folder` holds exactly `bytes`.
    pub fn holds(&self, folder: &str, bytes: &[u8]) -> bool {
        self.files(folder)
            .iter()
            .any(|file| std::fs::read(file).unwrap() == bytes)
    }

    pub fn clear_cache(&self) {
        std::fs::remove_dir_all(self.project.path(".cache")).unwrap();
    }
}

pub fn kubelet() -> Vec<u8> {
    program(&"kubelet".repeat(1000), "linux/amd64")
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
