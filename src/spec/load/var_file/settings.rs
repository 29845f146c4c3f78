//! The keys that become settings.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::document::Tree;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::facts::distributions::Distribution;
use serde_json::{Value, json};

use super::{Stated, VarFiles};

const SHA512_HEX_DIGITS: usize = 128;

/// Keys whose text is the setting.
const PLAIN: &[(&str, &str)] = &[
    ("kubernetes_semver", "kubernetes.version"),
    (
        "kubernetes_container_registry",
        "kubernetes.imageRepository",
    ),
    ("pause_image", "kubernetes.images.pause"),
    ("kubernetes_apiserver_port", "cluster.apiPort"),
    ("containerd_version", "defaults.containerd.version"),
    ("runc_version", "artifacts.versions.runc"),
    ("crictl_version", "artifacts.versions.crictl"),
    ("runtime", "defaults.runtime"),
    ("windows_service_manager", "defaults.windows.serviceManager"),
];

/// A key that names a download server.
struct DownloadSource {
    key: &'static str,
    /// The dotted path of the setting.
    path: &'static str,
    /// image-builder's default, which leaves the spec's mirror alone.
    default: &'static str,
}

#[rustfmt::skip]
const SOURCES: &[DownloadSource] = &[
    DownloadSource { key: "kubernetes_http_source", path: "artifacts.mirrors.kubernetes", default: "https://dl.k8s.io/release" },
    DownloadSource { key: "kubernetes_cni_http_source", path: "artifacts.mirrors.cni", default: "https://github.com/containernetworking/plugins/releases/download" },
];

/// How to tell which platform the var files are for.
struct ProviderSigns {
    provider: &'static str,
    /// The platform's folder in image-builder.
    folder: &'static str,
    /// A key that only this platform's files have.
    key: &'static str,
}

#[rustfmt::skip]
const PROVIDERS: &[ProviderSigns] = &[
    ProviderSigns { provider: "kubevirt", folder: "", key: "kubevirt" },
    ProviderSigns { provider: "aws", folder: "ami", key: "ami_filter_name" },
    ProviderSigns { provider: "azure", folder: "azure", key: "image_publisher" },
    ProviderSigns { provider: "gce", folder: "gce", key: "source_image_family" },
    ProviderSigns { provider: "vsphere", folder: "ova", key: "vsphere_guest_os_type" },
    ProviderSigns { provider: "openstack", folder: "openstack", key: "identity_endpoint" },
    ProviderSigns { provider: "proxmox", folder: "proxmox", key: "unmount_iso" },
    ProviderSigns { provider: "nutanix", folder: "nutanix", key: "nutanix_cluster_name" },
    ProviderSigns { provider: "metal", folder: "raw", key: "" },
];

pub fn keys() -> impl Iterator<Item = &'static str> {
    let others = [
        "additional_registry_images",
        "additional_registry_images_list",
        "containerd_additional_settings",
        "load_additional_components",
        "disable_public_repos",
        "ecr_credential_provider",
        "kubevirt",
        "extra_debs",
        "extra_kernel_boot_params",
        "extra_repos",
        "kubernetes_cni_semver",
        "extra_rpms",
        "ubuntu_repo",
        "ubuntu_security_repo",
    ];
    let sources = SOURCES.iter().map(|source| source.key);
    PLAIN
        .iter()
        .map(|(key, _)| *key)
        .chain(sources)
        .chain(others)
}

impl VarFiles {
    /// Returns the keys as a layer of the spec. `alone` says that no spec or inventory lies below.
    pub fn layer(&self, alone: bool) -> Result<Tree> {
        let mut layer = Tree::empty_map(&self.origin);
        if alone {
            layer.set("kubernetes.bootstrap", "kubeadm", &self.origin);
            layer.set("nodes.worker.roles", json!(["worker"]), &self.origin);
        }
        for (key, path) in PLAIN {
            if let Some(Stated { text, origin }) = self.get_public(key)? {
                layer.set(path, text, &origin);
            }
        }
        self.platform(&mut layer)?;
        self.provider(&mut layer)?;
        self.containerd(&mut layer)?;
        self.downloads(&mut layer)?;
        self.base(&mut layer)?;
        self.packages(&mut layer)?;
        Ok(layer)
    }

    /// image-builder upgrades the packages of every image, and then turns automatic upgrades off.
    /// Both apply unless `tree`, the merged spec, says otherwise.
    pub fn add_defaults(&self, tree: &mut Tree) {
        for key in ["upgrade", "freeze"] {
            if tree.at(&["defaults", "osPackages", key]).is_none() {
                tree.set(&format!("defaults.osPackages.{key}"), true, &self.origin);
            }
        }
    }

    /// Gets a value that messages and the lock file will show, and so refuses credentials in it.
    fn get_public(&self, key: &str) -> Result<Option<Stated>> {
        let value = self.get(key)?;
        if let Some(Stated { text, origin }) = &value
            && text.split(',').any(has_credentials)
        {
            refuse!(
                "{origin}: {key}: remove the credentials from this address, as it is shown in messages and recorded"
            );
        }
        Ok(value)
    }

    fn platform(&self, layer: &mut Tree) -> Result<()> {
        for key in ["arch", "distro_arch", "kubernetes_goarch"] {
            if let Some(Stated { text, origin }) = self.get(key)? {
                let arch = match text.as_str() {
                    "x86_64" => "amd64",
                    "aarch64" => "arm64",
                    other => other,
                };
                layer.set("defaults.arch", arch, &origin);
            }
        }
        if let Some(Stated { origin, .. }) = self.get("windows_service_manager")? {
            layer.set("defaults.os", "windows", &origin);
        }
        // Each provider's files name the distribution with a different key.
        for key in ["os_type", "distribution", "distro_name"] {
            let Some(Stated { text, origin }) = self.get(key)? else {
                continue;
            };
            if text.eq_ignore_ascii_case("windows") {
                layer.set("defaults.os", "windows", &origin);
            } else if let Some(family) = Distribution::family_of(&text) {
                layer.set("defaults.osFamily", family.to_string(), &origin);
            }
        }
        if let Some(Stated { text, origin }) = self.get("extra_kernel_boot_params")? {
            layer.set(
                "defaults.kernelArgs",
                Value::from_iter(text.split_whitespace()),
                &origin,
            );
        }
        if let Some(Stated { text, origin }) = self.get("sysusr_prefix")? {
            let folder = format!("{}/bin", text.trim_end_matches('/'));
            layer.set("defaults.paths.bin", folder, &origin);
        }
        Ok(())
    }

    fn provider(&self, layer: &mut Tree) -> Result<()> {
        let target = self.keys.get("build_name").map(|tree| &tree.origin);
        let folder =
            target.and_then(|origin| std::path::Path::new(&*origin.source).parent()?.file_name());
        for ProviderSigns {
            provider,
            folder: own_folder,
            key,
        } in PROVIDERS
        {
            let is_off = *key == "kubevirt" && !self.is_on(key)?;
            let by_key = self.keys.get(*key).filter(|_| !is_off);
            let by_folder = target.filter(|_| folder.is_some_and(|name| name == *own_folder));
            if let Some(origin) = by_key.map(|tree| &tree.origin).or(by_folder) {
                layer.set("defaults.provider", *provider, origin);
                break;
            }
        }
        if let Some(Stated { origin, .. }) = self.get("ecr_credential_provider")?
            && self.is_on("ecr_credential_provider")?
        {
            layer.set("defaults.cloud.credentialProvider", true, &origin);
        }
        Ok(())
    }

    fn containerd(&self, layer: &mut Tree) -> Result<()> {
        const KEY: &str = "containerd_additional_settings";
        let version = self.get("containerd_version")?;
        if let Some(Stated { origin, .. }) = &version {
            layer.set("defaults.containerd.install", true, origin);
        }
        // image-builder sets the timeout for containerd 2 only.
        if version.is_none_or(|version| !version.text.trim_start_matches('v').starts_with("1."))
            && let Some(Stated { text, origin }) =
                self.get("containerd_image_pull_progress_timeout")?
        {
            let images =
                json!({"io.containerd.cri.v1.images": {"image_pull_progress_timeout": text}});
            layer.set("defaults.containerd.config.plugins", images, &origin);
        }
        let Some(Stated { text, origin }) = self.get(KEY)? else {
            return Ok(());
        };
        let toml = (BASE64_STANDARD
            .decode(text.split_whitespace().collect::<String>())
            .ok())
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .ok_or_else(|| {
            bad_input!(
                "{origin}: {KEY}: this is not base64-encoded text; encode the TOML with `base64 -w0`"
            )
        })?;
        // The parser's own message would quote the line, which may hold a registry's password.
        let table: toml::Table = toml::from_str(&toml).map_err(|error| {
            let before = error.span().and_then(|span| toml.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            bad_input!("{origin}: {KEY}: line {line} of the decoded text is not valid TOML; correct it and encode it again")
        })?;
        layer.set(
            "defaults.containerd.config",
            serde_json::to_value(table)?,
            &origin,
        );
        Ok(())
    }

    fn base(&self, layer: &mut Tree) -> Result<()> {
        // image-builder deletes the account that it logs in with.
        if let Some(Stated { text, origin }) = self.get("ssh_username")?
            && !["root", "Administrator"].contains(&text.as_str())
        {
            layer.set("defaults.sysprep.user", text, &origin);
        }
        // Without `disk_image` the URL is that of an installer. A local image is for `--base`.
        let is_download = |url: Stated| url.text.starts_with("http");
        if !self.is_on("disk_image")? || !self.peek("iso_url")?.is_some_and(is_download) {
            return Ok(());
        }
        let Some(url) = self.get_public("iso_url")? else {
            return Ok(());
        };
        let Some(Stated { text, origin }) = self.get_public("iso_checksum")? else {
            refuse!(
                "{}: iso_url: a base needs its checksum; set iso_checksum",
                url.origin
            );
        };
        let checksum = match self.get("iso_checksum_type")? {
            _ if text.contains(':') => text.trim_start_matches("file:").to_owned(),
            Some(kind) => format!("{}:{text}", kind.text),
            None if text.len() == SHA512_HEX_DIGITS => format!("sha512:{text}"),
            None => format!("sha256:{text}"),
        };
        layer.set("base.url", url.text, &url.origin);
        layer.set("base.checksum", checksum, &origin);
        Ok(())
    }

    fn packages(&self, layer: &mut Tree) -> Result<()> {
        // Lists go to Ansible in one string, so people put quotes around them.
        let words = |text: &str| {
            text.split([' ', ',', '"', '\''])
                .filter(|word| !word.is_empty())
                .map(String::from)
                .collect::<Vec<_>>()
        };
        for (key, list) in [("extra_debs", "debs"), ("extra_rpms", "rpms")] {
            if let Some(Stated { text, origin }) = self.get_public(key)? {
                layer.set(
                    &format!("defaults.osPackages.{list}"),
                    words(&text),
                    &origin,
                );
            }
        }
        if let Some(Stated { text, origin }) = self.get_public("extra_repos")? {
            // Packer reads these files relative to the working directory.
            let file = |path| Ok(json!({"file": std::path::absolute(path)?}));
            let files = words(&text)
                .into_iter()
                .map(file)
                .collect::<Result<Value>>()?;
            layer.set("defaults.osPackages.repositories", files, &origin);
        }
        if self.is_on("disable_public_repos")? {
            layer.set("defaults.osPackages.baseRepositories", false, &self.origin);
        }
        for (key, own) in [
            ("ubuntu_repo", "archive.ubuntu.com/ubuntu"),
            ("ubuntu_security_repo", "security.ubuntu.com/ubuntu"),
        ] {
            if let Some(Stated { text, origin }) = self.get_public(key)? {
                layer.set("artifacts.mirrors.packages", json!({own: text}), &origin);
            }
        }
        Ok(())
    }

    fn downloads(&self, layer: &mut Tree) -> Result<()> {
        // When the plugins come from a package, image-builder ignores this version, so its default
        // is stale.
        let is_packaged = self
            .get("kubernetes_cni_source_type")?
            .is_some_and(|source| source.text == "pkg");
        if let Some(Stated { text, origin }) = self
            .get_public("kubernetes_cni_semver")?
            .filter(|_| !is_packaged)
        {
            layer.set("artifacts.versions.cni", text, &origin);
        }
        for DownloadSource { key, path, default } in SOURCES {
            if let Some(Stated { text, origin }) = self.get_public(key)?
                && text.trim_end_matches('/') != *default
            {
                layer.set(path, text, &origin);
            }
        }
        if self.is_on("load_additional_components")?
            && self.is_on("additional_registry_images")?
            && let Some(Stated { text, origin }) =
                self.get_public("additional_registry_images_list")?
        {
            let images = text
                .split(',')
                .map(str::trim)
                .filter(|image| !image.is_empty());
            layer.set("artifacts.pull", images.collect::<Value>(), &origin);
        }
        Ok(())
    }
}

/// Whether `address` has `user:password@host` or is a signed URL. An image's `name@sha256:digest`
/// does not count.
fn has_credentials(address: &str) -> bool {
    let (_, query) = address.split_once('?').unwrap_or_default();
    let query = query.to_lowercase();
    (address.split('@').skip(1)).any(|after| !after.starts_with("sha256:"))
        || ["sig", "token", "key", "pass"]
            .iter()
            .any(|word| query.contains(word))
}
