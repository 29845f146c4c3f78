//! The kubelet's command line and configuration, as the image would start it.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::platform::Os;
use nodebake_core::rootfs::ReadFs;
use serde_json::Value;

use super::service::{self, image_path};

pub struct Flag {
    /// The name, without its leading dashes.
    pub name: String,
    /// The value, which is `true` for a flag that is given without one.
    pub value: String,
}

pub struct Kubelet {
    pub program: PathBuf,
    /// The flags, in the order of the command line.
    pub flags: Vec<Flag>,
    pub unit_files: Vec<PathBuf>,
    pub is_enabled: bool,
    /// This is `None` if there is no `--config`, or the file is not there yet.
    pub config: Option<Value>,
}

impl Kubelet {
    pub(super) fn read(
        fs: &dyn ReadFs,
        os: Os,
        windows_service: Option<&[String]>,
    ) -> Result<Option<Self>> {
        let service = match os {
            Os::Linux => service::linux(fs)?,
            Os::Windows => service::windows(fs, windows_service)?,
        };
        let Some(service) = service else {
            return Ok(None);
        };
        let Some((program, args)) = service.words.split_first() else {
            return Ok(None);
        };
        let mut kubelet = Self {
            program: image_path(program),
            flags: flags(args),
            unit_files: service.unit_files,
            is_enabled: service.is_enabled,
            config: None,
        };
        if let Some(path) = kubelet.path("config", "")
            && let Some(text) = fs.text(&path)?
        {
            kubelet.config =
                Some(nodebake_core::document::parse(&text, &path.to_string_lossy())?.typed(&[])?);
        }
        Ok(Some(kubelet))
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags
            .iter()
            .rev()
            .find(|flag| flag.name == name)
            .map(|flag| flag.value.as_str())
    }

    /// Returns a setting from its flag, or else from the JSON `pointer` in the configuration.
    pub fn text(&self, flag: &str, pointer: &str) -> Option<String> {
        let configured = || match self.config.as_ref()?.pointer(pointer)? {
            Value::String(text) => Some(text.clone()),
            Value::Null | Value::Object(_) => None,
            value => Some(value.to_string()),
        };
        self.flag(flag).map(str::to_owned).or_else(configured)
    }

    pub fn path(&self, flag: &str, pointer: &str) -> Option<PathBuf> {
        self.text(flag, pointer)
            .filter(|path| !path.is_empty())
            .map(|path| image_path(&path))
    }

    pub fn client_ca(&self) -> Option<PathBuf> {
        self.path("client-ca-file", "/authentication/x509/clientCAFile")
    }

    /// Whether kubeadm has yet to write the configuration.
    pub fn awaits_kubeadm(&self) -> bool {
        self.config.is_none()
            && self
                .path("config", "")
                .is_some_and(|path| path.ends_with("var/lib/kubelet/config.yaml"))
    }
}

pub(super) fn flags(args: &[String]) -> Vec<Flag> {
    let mut flags = Vec::new();
    let mut args = args.iter().peekable();
    while let Some(arg) = args.next() {
        let Some(flag) = arg.strip_prefix("--") else {
            continue;
        };
        let (name, value) = flag.split_once('=').unwrap_or_else(|| {
            (
                flag,
                args.next_if(|next| !next.starts_with('-'))
                    .map_or("true", String::as_str),
            )
        });
        flags.push(Flag {
            name: name.replace('_', "-"),
            value: value.to_owned(),
        });
    }
    flags
}
