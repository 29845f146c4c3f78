//! What becomes of the keys that give no setting.

use nodebake_core::values::switch;

use super::VarFiles;

/// A key that changes what image-builder puts in an image, and that nodebake does not follow.
struct Unsupported {
    key: &'static str,
    /// The values that ask for nothing, besides empty and false ones. One that ends in `/` is a prefix.
    harmless: &'static [&'static str],
    remedy: &'static str,
}

#[rustfmt::skip]
const UNSUPPORTED: &[Unsupported] = &[
    Unsupported { key: "additional_executables", harmless: &[], remedy: "place them with `files`" },
    Unsupported { key: "additional_s3", harmless: &[], remedy: "download the object, and place it with `files`" },
    Unsupported { key: "additional_url_images", harmless: &[], remedy: "download the archives, and name them in `artifacts.images`" },
    Unsupported { key: "ansible_extra_vars", harmless: &["ansible_python_interpreter=/usr/bin/python3"], remedy: "only custom roles get these variables, and there are none" },
    Unsupported { key: "ansible_user_vars", harmless: &[], remedy: "only custom roles get these variables, and there are none" },
    Unsupported { key: "block_nouveau_loading", harmless: &[], remedy: "add a modprobe.d file with `files`" },
    Unsupported { key: "cloudbase_init_version", harmless: &[], remedy: "install Cloudbase-Init in the base" },
    Unsupported { key: "containerd_cri_socket", harmless: &["/var/run/containerd/containerd.sock", "/run/containerd/containerd.sock"], remedy: "containerd keeps its usual socket" },
    Unsupported { key: "containerd_enable_limit_no_file", harmless: &[], remedy: "add a drop-in for containerd.service with `files`" },
    Unsupported { key: "containerd_gvisor_runtime", harmless: &[], remedy: "place runsc with `files`, and declare it in `containerd.config`" },
    Unsupported { key: "containerd_sha256", harmless: &[], remedy: "the published checksum is used, and recorded in nodebake.lock" },
    Unsupported { key: "containerd_url", harmless: &["https://github.com/containerd/"], remedy: "use `artifacts.mirrors`" },
    Unsupported { key: "containerd_wasm_shims_runtimes", harmless: &[], remedy: "place the shims with `files`, and declare them in `containerd.config`" },
    Unsupported { key: "crictl_url", harmless: &["https://github.com/kubernetes-sigs/"], remedy: "use `artifacts.mirrors`" },
    Unsupported { key: "debug_tools", harmless: &[], remedy: "name the tools in `osPackages.install`" },
    Unsupported { key: "disk_compression", harmless: &[], remedy: "pass --compress to `bake`" },
    Unsupported { key: "disk_size", harmless: &[], remedy: "pass --size to `bake`" },
    Unsupported { key: "enable_containerd_audit", harmless: &[], remedy: "name auditd in `osPackages.install`, and place its rules with `files`" },
    Unsupported { key: "http_proxy", harmless: &[], remedy: "set it in nodebake's environment, and for the running node in `proxy`" },
    Unsupported { key: "https_proxy", harmless: &[], remedy: "set it in nodebake's environment, and for the running node in `proxy`" },
    Unsupported { key: "immutable_data_partition", harmless: &[], remedy: "partition the base" },
    Unsupported { key: "immutable_read_only_root", harmless: &[], remedy: "prepare the base that way" },
    Unsupported { key: "iso_url", harmless: &[], remedy: "nodebake uses a disk image at a URL, but not an installer; give `bake` an image with --base" },
    Unsupported { key: "kubeadm_template", harmless: &["etc/kubeadm.yml"], remedy: "place kubeadm's configuration with `files`" },
    Unsupported { key: "kubernetes_base_url", harmless: &[], remedy: "use `artifacts.mirrors`" },
    Unsupported { key: "kubernetes_deb_repo", harmless: &["https://pkgs.k8s.io/"], remedy: "nodebake uses the upstream release binaries; name a mirror of those in `artifacts.mirrors.kubernetes`" },
    Unsupported { key: "kubernetes_enable_automatic_resource_sizing", harmless: &[], remedy: "reserve resources in kubeadm's configuration" },
    Unsupported { key: "kubernetes_rpm_repo", harmless: &["https://pkgs.k8s.io/"], remedy: "nodebake uses the upstream release binaries; name a mirror of those in `artifacts.mirrors.kubernetes`" },
    Unsupported { key: "netplan_removal_excludes", harmless: &[], remedy: "place the netplan files with `files`" },
    Unsupported { key: "no_proxy", harmless: &[], remedy: "set it in nodebake's environment, and for the running node in `proxy`" },
    Unsupported { key: "nssm_url", harmless: &["https://upstreamartifacts.azureedge.net/"], remedy: "download nssm.exe, and put it among `artifacts.binaries`" },
    Unsupported { key: "pip_conf_file", harmless: &[], remedy: "place it with `files`" },
    Unsupported { key: "runc_url", harmless: &["https://github.com/opencontainers/"], remedy: "use `artifacts.mirrors`" },
    Unsupported { key: "ssh_source_url", harmless: &[], remedy: "install OpenSSH in the base" },
    Unsupported { key: "systemd_prefix", harmless: &["/usr/lib/systemd"], remedy: "units go in /etc/systemd/system" },
    Unsupported { key: "sysusrlocal_prefix", harmless: &["/usr/local"], remedy: "use `paths.bin`" },
    Unsupported { key: "windows_updates_categories", harmless: &[], remedy: "update the base" },
    Unsupported { key: "windows_updates_kbs", harmless: &[], remedy: "update the base" },
];

impl VarFiles {
    /// What to do about `key`, if it asks for something that nodebake does not do.
    pub(super) fn remedy(&self, key: &str) -> Option<&'static str> {
        let Unsupported {
            harmless, remedy, ..
        } = UNSUPPORTED.iter().find(|row| row.key == key)?;
        let switched_off = |key| {
            let text = self.text_or_template(key);
            text.is_empty() || switch(&text) == Some(false)
        };
        let text = self.text_or_template(key);
        let is_harmless =
            |value: &&str| text == *value || (value.ends_with('/') && text.starts_with(value));
        let asks_for_nothing = switched_off(key)
            || harmless.iter().any(is_harmless)
            || (key.starts_with("additional_") && switched_off("load_additional_components"));
        (!asks_for_nothing).then_some(remedy)
    }

    /// Returns the key's expanded text, or its template if that fails. A key that nodebake does not
    /// use must not cause an error.
    pub(super) fn text_or_template(&self, key: &str) -> String {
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

/// Returns the known key of which `key` is a misspelling.
pub fn misspelling_of(key: &str) -> Option<&'static str> {
    let unsupported = UNSUPPORTED.iter().map(|row| row.key);
    let known: Vec<_> = super::settings::keys()
        .chain(unsupported)
        .chain(super::roles::keys())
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

/// Whether [`UNSUPPORTED`] has `key`, or the switch that `key` is a detail of.
pub fn is_listed_as_unsupported(key: &str) -> bool {
    UNSUPPORTED.iter().any(|row| key.starts_with(row.key))
}
