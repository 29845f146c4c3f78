//! KubeVirt's containerDisk: an OCI archive of one layer, which holds a qcow2 in `/disk`.

use std::io::{self, Write};
use std::path::Path;

use nodebake_core::compress::{self, Codec};
use nodebake_core::digest::{Digest, Hasher};
use serde_json::json;

use super::save::{Image, Saved, Saver};
use super::tar_writer::TarWriter;

/// The user that KubeVirt runs qemu as.
const QEMU: u64 = 107;

struct HashingWriter<W> {
    out: W,
    hasher: Hasher,
}

impl<W> HashingWriter<W> {
    fn new(out: W) -> Self {
        let hasher = Hasher::default();
        Self { out, hasher }
    }

    fn finish(self) -> (W, Digest) {
        (self.out, self.hasher.finish())
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub fn save(saver: &Saver, image: &Image, path: &Path) -> Saved {
    let qcow2 = tempfile::tempfile_in(&saver.work_dir)?;
    saver.whole_qcow2(&image.disk, &qcow2, Default::default())?;
    let layer = HashingWriter::new(tempfile::tempfile_in(&saver.work_dir)?);
    let unpacked = HashingWriter::new(compress::Writer::new(Codec::Gzip, layer)?);
    let mut files = TarWriter::new(saver, unpacked, QEMU);
    files.directory("disk/")?;
    files.file("disk/disk.qcow2", &qcow2)?;
    drop(qcow2);
    let (gzip, unpacked) = files.finish()?.finish();
    let (layer, packed) = gzip.finish()?.finish();

    let media_type = |kind: &str| format!("application/vnd.oci.image.{kind}");
    let named = |kind, digest: &Digest, size: u64| json!({"mediaType": media_type(kind), "digest": digest, "size": size});
    let document = |kind, text: &String| named(kind, &Digest::of(text), text.len() as u64);
    let config = json!({
        // This is the OS of the node that pulls the image, whatever the guest's is.
        "os": "linux",
        "architecture": image.machine.arch,
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": [unpacked]},
    })
    .to_string();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": document("config.v1+json", &config),
        "layers": [named("layer.v1.tar+gzip", &packed, layer.metadata()?.len())],
    })
    .to_string();
    let index = json!({"schemaVersion": 2, "manifests": [document("manifest.v1+json", &manifest)]});

    saver.stream(path, |out| {
        let mut archive = TarWriter::new(saver, out, 0);
        archive.text("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        archive.text("index.json", &index.to_string())?;
        archive.directory("blobs/")?;
        archive.directory("blobs/sha256/")?;
        for text in [manifest, config] {
            archive.text(&Digest::of(&text).member(), &text)?;
        }
        archive.file(&packed.member(), &layer)?;
        archive.finish().map(drop)
    })
}
