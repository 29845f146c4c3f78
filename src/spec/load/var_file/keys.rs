//! What becomes of the keys that give no setting.

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::values::switch;

use super::VarFiles;

/// Keys that change what image-builder puts in an image, the values at which they ask for nothing
/// (as do empty and false ones; one that ends in `/` is a prefix), and what to do here.
#[rustfmt::skip]
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("additional_executables", &[], "place them with `files`"),
    ("additional_s3", &[], "download the object, and place it with `files`"),
    ("additional_url_images", &[], "download the archives, and name them in `artifacts.images`"),
    ("ansible_extra_vars", &["ansible_python_interpreter=/usr/bin/python3"], "nodebake runs no Ansible"),
    ("ansible_user_vars", &[], "nodebake runs no Ansible"),
    ("block_nouveau_loading", &[], "add a modprobe.d file with `files`"),
    ("cloudbase_init_version", &[], "install Cloudbase-Init in the base"),
    ("containerd_cri_socket", &["/var/run/containerd/containerd.sock", "/run/containerd/containerd.sock"], "containerd keeps its usual socket"),
    ("containerd_enable_limit_no_file", &[], "add a drop-in for containerd.service with `files`"),
    ("containerd_gvisor_runtime", &[], "place runsc with `files`, and declare it in `containerd.config`"),
    ("containerd_sha256", &[], "the published checksum is used, and recorded in nodebake.lock"),
    ("containerd_url", &["https://github.com/containerd/"], "use `artifacts.mirrors`"),
    ("containerd_wasm_shims_runtimes", &[], "place the shims with `files`, and declare them in `containerd.config`"),
    ("crictl_url", &["https://github.com/kubernetes-sigs/"], "use `artifacts.mirrors`"),
    ("debug_tools", &[], "name the tools in `osPackages.install`"),
    ("disk_compression", &[], "pass --compress to `bake`"),
    ("disk_size", &[], "pass --size to `bake`"),
    ("enable_containerd_audit", &[], "name auditd in `osPackages.install`, and place its rules with `files`"),
    ("http_proxy", &[], "set it in nodebake's environment, and for the running node in `proxy`"),
    ("https_proxy", &[], "set it in nodebake's environment, and for the running node in `proxy`"),
    ("immutable_data_partition", &[], "partition the base"),
    ("immutable_read_only_root", &[], "prepare the base that way"),
    ("iso_url", &[], "only a disk image at a URL is used, and no installer; give `bake` an image with --base"),
    ("kubeadm_template", &["etc/kubeadm.yml"], "place kubeadm's configuration with `files`"),
    ("kubernetes_base_url", &[], "use `artifacts.mirrors`"),
    ("kubernetes_deb_repo", &["https://pkgs.k8s.io/"], "nodebake takes the release's own programs; name a mirror of those in `artifacts.mirrors.kubernetes`"),
    ("kubernetes_enable_automatic_resource_sizing", &[], "reserve resources in kubeadm's configuration"),
    ("kubernetes_rpm_repo", &["https://pkgs.k8s.io/"], "nodebake takes the release's own programs; name a mirror of those in `artifacts.mirrors.kubernetes`"),
    ("netplan_removal_excludes", &[], "place the netplan files with `files`"),
    ("no_proxy", &[], "set it in nodebake's environment, and for the running node in `proxy`"),
    ("nssm_url", &["https://upstreamartifacts.azureedge.net/"], "download nssm.exe, and put it among `artifacts.binaries`"),
    ("pip_conf_file", &[], "place it with `files`"),
    ("runc_url", &["https://github.com/opencontainers/"], "use `artifacts.mirrors`"),
    ("ssh_source_url", &[], "install OpenSSH in the base"),
    ("systemd_prefix", &["/usr/lib/systemd"], "units go in /etc/systemd/system"),
    ("sysusrlocal_prefix", &["/usr/local"], "use `paths.bin`"),
    ("windows_updates_categories", &[], "update the base"),
    ("windows_updates_kbs", &[], "update the base"),
];

const ROLES: [&str; 6] = [
    "custom_role_names",
    "firstboot_custom_roles_pre",
    "firstboot_custom_roles_post",
    "node_custom_roles_pre",
    "node_custom_roles_post",
    "node_custom_roles_post_sysprep",
];

impl VarFiles {
    /// A role may be what hardens the image, so leaving it out with a warning is not enough.
    pub(super) fn refuse_roles(&self) -> Result<()> {
        let passed_on = regex::Regex::new(r#"custom_role\w*["']?\s*[=:]["']?[^\s"']"#)?;
        for (key, tree) in &self.keys {
            let has_role = if ROLES.contains(&key.to_lowercase().as_str()) {
                self.peek(key)?.is_some()
            } else if ["ansible_user_vars", "ansible_extra_vars"].contains(&key.as_str()) {
                passed_on.is_match(&self.text_or_template(key))
            } else {
                false
            };
            if has_role {
                refuse!(
                    "{}: {key}: nodebake runs no Ansible role; do the role's work with `files`, `packages` and `run` in a spec, then empty this key",
                    tree.origin
                );
            }
        }
        Ok(())
    }

    /// What to do about `key`, if it asks for something that nodebake does not do.
    pub(super) fn remedy(&self, key: &str) -> Option<&'static str> {
        let (_, harmless, remedy) = UNSUPPORTED.iter().find(|(name, ..)| *name == key)?;
        let switched_off = |key| {
            let text = self.text_or_template(key);
            text.is_empty() || switch(&text) == Some(false)
        };
        let text = self.text_or_template(key);
        let is_harmless =
            |value: &&str| text == *value || (value.ends_with('/') && text.starts_with(value));
        let idle = switched_off(key)
            || harmless.iter().any(is_harmless)
            || (key.starts_with("additional_") && switched_off("load_additional_components"));
        (!idle).then_some(remedy)
    }

    /// A key that nodebake does not use is never an error for failing to expand.
    fn text_or_template(&self, key: &str) -> String {
        match self.peek(key) {
            Ok(value) => value.map(|value| value.text).unwrap_or_default(),
            Err(_) => (self
                .keys
                .get(key)
                .and_then(|tree| tree.text())
                .unwrap_or("[]"))
            .to_owned(),
        }
    }
}

/// The key that matters which `key` is a slip of the pen for.
pub fn misspelling_of(key: &str) -> Option<&'static str> {
    let unsupported = UNSUPPORTED.iter().map(|(name, ..)| *name);
    let known: Vec<_> = super::settings::keys()
        .chain(unsupported)
        .chain(ROLES)
        .collect();
    let lower = key.to_lowercase().replace('-', "_");
    let is_near = |name: &&str| {
        let allowed = usize::from(name.len() > 10);
        name.len().abs_diff(lower.len()) <= allowed && strsim::osa_distance(&lower, name) <= allowed
    };
    known
        .iter()
        .copied()
        .find(is_near)
        .filter(|_| !known.contains(&key))
}

/// Whether the table has `key`, or the switch that it is a detail of.
pub fn is_judged(key: &str) -> bool {
    UNSUPPORTED.iter().any(|(name, ..)| key.starts_with(name))
}
