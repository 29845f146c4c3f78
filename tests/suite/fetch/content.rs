//! This module makes what the servers hand out: programs, release archives and images.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", sha256(bytes))
}

/// Returns just enough of a header to pass for a program of `platform`, followed by `name`.
pub fn program(name: &str, platform: &str) -> Vec<u8> {
    let mut header = vec![0; 128];
    match platform {
        "windows/amd64" => {
            header[..2].copy_from_slice(b"MZ");
            header[0x3c] = 0x40;
            header[0x40..0x46].copy_from_slice(b"PE\0\0\x64\x86");
        }
        _ => {
            header[..4].copy_from_slice(b"\x7fELF");
            header[18] = if platform == "linux/arm64" { 183 } else { 62 };
        }
    }
    [&header, name.as_bytes()].concat()
}

/// Names are written as they are, even where they hold `..`.
pub fn tar(members: &[(impl AsRef<str>, Vec<u8>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = header(name.as_ref(), bytes.len());
        header.set_cksum();
        builder.append(&header, &bytes[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn header(name: &str, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub fn gzip(bytes: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn members(archive: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut archive = tar::Archive::new(std::fs::File::open(archive).unwrap());
    let read = |mut entry: tar::Entry<_>| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        let name = entry.path().unwrap().display().to_string();
        (name.trim_start_matches("./").to_owned(), bytes)
    };
    archive
        .entries()
        .unwrap()
        .map(|entry| read(entry.unwrap()))
        .collect()
}

/// What a registry holds of an image.
#[derive(Clone, Default)]
pub struct ServedImage {
    /// The manifest that the tag names comes last.
    pub manifests: Vec<Value>,
    /// Each configuration is followed by its layers.
    pub blobs: Vec<Vec<u8>>,
}

impl ServedImage {
    /// The image has one layer, whose file holds the label and the platform. A platform may end in
    /// `/VARIANT` or `/OS-VERSION`.
    pub fn new(label: &str, platform: &str) -> Self {
        let layer = tar(&[("label", format!("{label} {platform}").into_bytes())]);
        let mut config = describe(platform);
        config["rootfs"] = json!({"type": "layers", "diff_ids": [digest(&layer)]});
        Self::of(config.to_string().into_bytes(), vec![gzip(&layer, 0)])
    }

    pub fn multi_platform(label: &str, platforms: &[&str]) -> Self {
        let mut all = Self::default();
        let mut listed = Vec::new();
        for platform in platforms {
            let one = Self::new(label, platform);
            let mut entry = descriptor(OCI_MANIFEST, one.root().as_bytes());
            entry["platform"] = describe(platform);
            listed.push(entry);
            all.manifests.extend(one.manifests);
            all.blobs.extend(one.blobs);
        }
        all.manifests
            .push(json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": listed}));
        all
    }

    fn of(config: Vec<u8>, layers: Vec<Vec<u8>>) -> Self {
        let layer =
            |bytes: &Vec<u8>| descriptor("application/vnd.oci.image.layer.v1.tar+gzip", bytes);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": descriptor("application/vnd.oci.image.config.v1+json", &config),
            "layers": layers.iter().map(layer).collect::<Vec<_>>(),
        });
        Self {
            manifests: vec![manifest],
            blobs: [vec![config], layers].concat(),
        }
    }

    /// The same image under the media types of Docker's schema 2.
    pub fn in_docker_format(mut self) -> Self {
        let [manifest] = &mut self.manifests[..] else {
            panic!("this is an index");
        };
        manifest["mediaType"] = json!("application/vnd.docker.distribution.manifest.v2+json");
        manifest["config"]["mediaType"] = json!("application/vnd.docker.container.image.v1+json");
        manifest["layers"][0]["mediaType"] =
            json!("application/vnd.docker.image.rootfs.diff.tar.gzip");
        self
    }

    /// The manifest or index that the image's tag names.
    pub fn root(&self) -> String {
        self.manifests.last().unwrap().to_string()
    }
}

fn describe(platform: &str) -> Value {
    match platform.split('/').collect::<Vec<_>>()[..] {
        [os, arch] => json!({"os": os, "architecture": arch}),
        ["windows", arch, version] => {
            json!({"os": "windows", "architecture": arch, "os.version": version})
        }
        [os, arch, variant] => json!({"os": os, "architecture": arch, "variant": variant}),
        _ => panic!("{platform} is not a platform"),
    }
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
}
