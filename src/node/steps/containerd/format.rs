//! The layouts of `config.toml`. Format 3 spreads the keys of format 2's one CRI plugin over three,
//! and format 4 makes plugins of the servers.

use std::fmt;

use serde_json::{Value, json};

use crate::release::Version;

pub const CRI: &str = "io.containerd.grpc.v1.cri";
pub const IMAGES: &str = "io.containerd.cri.v1.images";
pub const RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// The keys that stay in the CRI plugin in format 3.
const SERVER_KEYS: [&str; 6] = [
    "disable_tcp_service",
    "enable_tls_streaming",
    "stream_idle_timeout",
    "stream_server_address",
    "stream_server_port",
    "x509_key_pair_streaming",
];

/// The keys that move to the image plugin, as format 2 and format 3 name them. The rest move to
/// the runtime plugin.
const IMAGE_KEYS: [(&[&str], &[&str]); 10] = [
    (&["sandbox_image"], &["pinned_images", "sandbox"]),
    (&["containerd", "snapshotter"], &["snapshotter"]),
    (
        &["containerd", "disable_snapshot_annotations"],
        &["disable_snapshot_annotations"],
    ),
    (
        &["containerd", "discard_unpacked_layers"],
        &["discard_unpacked_layers"],
    ),
    (&["image_decryption"], &["image_decryption"]),
    (
        &["image_pull_progress_timeout"],
        &["image_pull_progress_timeout"],
    ),
    (&["image_pull_with_sync_fs"], &["image_pull_with_sync_fs"]),
    (&["max_concurrent_downloads"], &["max_concurrent_downloads"]),
    (&["registry"], &["registry"]),
    (&["stats_collect_period"], &["stats_collect_period"]),
];

pub const GRPC: &str = "io.containerd.server.v1.grpc";
const TTRPC: &str = "io.containerd.server.v1.ttrpc";
const TCP: &str = "io.containerd.server.v1.grpc-tcp";
const DEBUG: &str = "io.containerd.server.v1.debug";

/// The servers' keys, as the earlier formats and format 4 name them. The first pair that matches is used.
#[rustfmt::skip]
const SERVERS: [(&[&str], &[&str]); 11] = [
    (&["grpc", "tcp_address"], &["plugins", TCP, "address"]),
    (&["grpc", "tcp_tls_ca"], &["plugins", TCP, "tls_ca"]),
    (&["grpc", "tcp_tls_cert"], &["plugins", TCP, "tls_cert"]),
    (&["grpc", "tcp_tls_common_name"], &["plugins", TCP, "tls_common_name"]),
    (&["grpc", "tcp_tls_key"], &["plugins", TCP, "tls_key"]),
    (&["grpc"], &["plugins", GRPC]),
    (&["ttrpc"], &["plugins", TTRPC]),
    (&["debug", "address"], &["plugins", DEBUG, "address"]),
    (&["debug", "gid"], &["plugins", DEBUG, "gid"]),
    (&["debug", "uid"], &["plugins", DEBUG, "uid"]),
    (&["metrics", "address"], &["plugins", "io.containerd.server.v1.metrics", "address"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Two,
    /// From containerd 2.1, `cni.bin_dirs` takes the place of `cni.bin_dir`.
    Three {
        has_bin_dirs: bool,
    },
    Four,
}

/// An error in one of the user's keys. The key is named as the user wrote it.
#[derive(Debug)]
pub struct Fault {
    keys: Vec<String>,
    message: String,
}

impl Fault {
    pub fn at(keys: &[&str], message: impl Into<String>) -> Self {
        Self {
            keys: keys.iter().map(|key| (*key).to_owned()).collect(),
            message: message.into(),
        }
    }

    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl Format {
    /// Returns the newest format that this version reads. An unknown version gets format 2, which every
    /// containerd from 1.3 on reads.
    pub fn of(version: Option<&Version>) -> Self {
        match version.filter(|version| version.major >= 2) {
            Some(version) if version.triple() >= (2, 3, 0) => Self::Four,
            Some(version) => Self::Three {
                has_bin_dirs: version.triple() >= (2, 1, 0),
            },
            None => Self::Two,
        }
    }

    /// The format of an existing file. The containerd that came with the file can read at least that format.
    pub fn of_file(settings: &Value) -> Self {
        match settings["version"].as_u64() {
            Some(4..) => Self::Four,
            Some(3) => Self::Three {
                has_bin_dirs: !settings["plugins"][RUNTIME]["cni"]["bin_dirs"].is_null(),
            },
            _ => Self::Two,
        }
    }

    /// Whether images are pulled by the transfer service, as they are from containerd 2.1. That service reads
    /// `config_path` as one folder, not as a list.
    pub fn pulls_by_transfer_service(self) -> bool {
        matches!(self, Self::Three { has_bin_dirs: true } | Self::Four)
    }

    pub fn number(self) -> u8 {
        match self {
            Self::Two => 2,
            Self::Three { .. } => 3,
            Self::Four => 4,
        }
    }

    pub fn runtime_plugin(self) -> &'static str {
        if self == Self::Two { CRI } else { RUNTIME }
    }

    pub fn image_plugin(self) -> &'static str {
        if self == Self::Two { CRI } else { IMAGES }
    }

    /// Moves the keys of a merge patch in any format to their places in this one.
    pub fn relocate(self, patch: &Value) -> Result<Value, Fault> {
        let mut moved = json!({});
        for (keys, value) in leaves(patch) {
            if let Some((keys, value)) = self.relocate_one(&keys, value)? {
                put(&mut moved, &keys, value);
            }
        }
        Ok(moved)
    }

    /// Moves a server's key, and leaves any other key where it is. Returns `None` if this format
    /// has no place for the key.
    fn place_of_server<'a>(self, keys: &[&'a str]) -> Option<Vec<&'a str>> {
        let moved = match self {
            Self::Four => swap(keys, SERVERS),
            _ => swap(keys, SERVERS.map(|(earlier, four)| (four, earlier))),
        };
        let is_of_four =
            matches!(keys, ["plugins", name, ..] if name.starts_with("io.containerd.server."));
        moved.or((self == Self::Four || !is_of_four).then(|| keys.to_vec()))
    }

    fn relocate_one<'a>(
        self,
        keys: &[&'a str],
        value: &Value,
    ) -> Result<Option<(Vec<&'a str>, Value)>, Fault> {
        let (plugin, rest) = match keys {
            ["version"] => return Ok(None),
            // Before format 4 an empty address means the default. From then on it turns the server off.
            ["grpc" | "ttrpc", "address"] | ["plugins", GRPC | TTRPC, "address"] if value == "" => {
                return Ok(None);
            }
            // Format 2 has only the image plugin's key of this name, which is a number.
            ["plugins", RUNTIME, "stats_collect_period"] if self == Self::Two => {
                return if value == "" {
                    Ok(None)
                } else {
                    Err(too_new(keys, "2.3"))
                };
            }
            ["plugins", CRI | IMAGES | RUNTIME] if is_empty_table(value) => return Ok(None),
            ["plugins", plugin @ (CRI | IMAGES | RUNTIME), rest @ ..] => (*plugin, rest),
            _ => return Ok(self.place_of_server(keys).map(|keys| (keys, value.clone()))),
        };
        self.relocate_cri_key(keys, plugin, rest, value)
    }

    /// Moves a key of one of the CRI plugins. `rest` is the part of `keys` below that `plugin`.
    fn relocate_cri_key<'a>(
        self,
        keys: &[&str],
        plugin: &'a str,
        rest: &[&'a str],
        value: &Value,
    ) -> Result<Option<(Vec<&'a str>, Value)>, Fault> {
        let (plugin, mut rest) = match (self, plugin) {
            (Self::Two, IMAGES) => match swap(rest, IMAGE_KEYS.map(|(two, three)| (three, two))) {
                Some(rest) => (CRI, rest),
                None if is_empty_table(value) => return Ok(None),
                None => return Err(too_new(keys, "2.0")),
            },
            (Self::Two, _) => (CRI, rest.to_vec()),
            (_, CRI) => match swap(rest, IMAGE_KEYS) {
                Some(rest) => (IMAGES, rest),
                None if SERVER_KEYS.iter().any(|key| rest.starts_with(&[key])) => {
                    (CRI, rest.to_vec())
                }
                None => (RUNTIME, rest.to_vec()),
            },
            _ => (plugin, rest.to_vec()),
        };
        let has_bin_dirs = matches!(self, Self::Three { has_bin_dirs: true } | Self::Four);
        let mut value = value.clone();
        match rest.as_mut_slice() {
            [
                "containerd",
                "runtimes",
                _,
                key @ ("sandbox_mode" | "sandboxer"),
            ] => {
                *key = match self {
                    Self::Two => "sandbox_mode",
                    _ => "sandboxer",
                }
            }
            // `containerd config default` writes an empty `bin_dir` beside `bin_dirs`.
            ["cni", "bin_dir"] if value == "" => return Ok(None),
            ["cni", key @ "bin_dir"] if has_bin_dirs => {
                *key = "bin_dirs";
                if !value.is_null() {
                    value = json!([value]);
                }
            }
            ["cni", key @ "bin_dirs"] if !has_bin_dirs => {
                *key = "bin_dir";
                value = match value.as_array().map(Vec::as_slice) {
                    Some([only]) => only.clone(),
                    Some(_) => return Err(too_new(keys, "2.1")),
                    None => value,
                };
            }
            _ => {}
        }
        Ok(Some(([vec!["plugins", plugin], rest].concat(), value)))
    }
}

fn is_empty_table(value: &Value) -> bool {
    value.as_object().is_some_and(|table| table.is_empty())
}

fn too_new(keys: &[&str], since: &str) -> Fault {
    let message = format!(
        "only containerd {since} and later have this; remove it, or set containerd.version to the release that the node runs"
    );
    Fault::at(keys, message)
}

/// Replaces the first of a pair, at the start of `keys`, with the second.
fn swap<'a>(
    keys: &[&'a str],
    pairs: impl IntoIterator<Item = (&'static [&'static str], &'static [&'static str])>,
) -> Option<Vec<&'a str>> {
    let mut pairs = pairs.into_iter();
    pairs.find_map(|(from, to)| Some([to, keys.strip_prefix(from)?].concat()))
}

/// Returns each leaf value with the keys that lead to it. An empty table counts as a leaf.
pub fn leaves(table: &Value) -> Vec<(Vec<&str>, &Value)> {
    let mut found = Vec::new();
    for (key, value) in table.as_object().into_iter().flatten() {
        match leaves(value) {
            below if below.is_empty() => found.push((vec![key.as_str()], value)),
            below => found.extend(below.into_iter().map(|(mut keys, leaf)| {
                keys.insert(0, key);
                (keys, leaf)
            })),
        }
    }
    found
}

/// Sets the value at `keys`. Unlike a merge, this function keeps a null.
fn put(table: &mut Value, keys: &[&str], value: Value) {
    let Some((key, rest)) = keys.split_first() else {
        if !(table.is_object() && value.is_object()) {
            *table = value;
        }
        return;
    };
    if !table.is_object() {
        *table = json!({});
    }
    if let Value::Object(table) = table {
        put(table.entry(*key).or_insert(Value::Null), rest, value);
    }
}
