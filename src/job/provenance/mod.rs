//! The files beside an image that say what it was made from. None of them holds a secret.

mod carried;
mod manifest;
mod sbom;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use time::OffsetDateTime;

pub use carried::Carried;

use crate::fetch::resolve::Made;
use crate::node::Node;
use crate::node::inputs::host::file_name;
use crate::node::state::{now, timestamp};
use nodebake_core::digest::Digest;
use nodebake_core::facts::packages::Installed;
use nodebake_core::plan::{Digests, Plan};
use nodebake_core::publish::{self, Drafts};
use nodebake_core::report::Reporter;
use nodebake_core::report::Warning;
use nodebake_disk::Base;
use nodebake_disk::export::{Exported, Measured};

/// One image of a bake.
struct BakedImage<'a> {
    node: &'a Node<'a>,
    plan: &'a Plan,
    path: &'a Path,
    /// This is `None` on a system whose packages nodebake cannot list.
    installed: Option<&'a Installed>,
}

/// What all the images of a bake share.
struct Bake<'a> {
    base: &'a Path,
    /// The layers under thin images.
    shared: &'a [PathBuf],
    /// The digests and sizes of the images and of the base.
    measured: Measured,
    /// The digests of the host files that the Plans name.
    sources: &'a Digests,
    created: String,
    /// The time of `created`, in seconds since 1970.
    seconds: u64,
}

impl Bake<'_> {
    fn measure_of(&self, path: &Path) -> Result<&(Digest, u64)> {
        let measured = self.measured.get(path);
        measured.with_context(|| format!("{} was not measured", path.display()))
    }
}

/// Drafts the [`files`] of each exported image. `nodes` has the order of the exported Plans.
pub fn draft(
    (base, of_base): (&Base, (Digest, u64)),
    nodes: &[Made],
    sources: &Digests,
    exported: &Exported,
    drafts: &Drafts,
    report: &dyn Reporter,
) -> Result<()> {
    report.stage("Writing checksums, manifests and SBOMs");
    let images = exported.images.iter().map(|image| BakedImage {
        node: nodes[image.node].node,
        plan: nodes[image.node].plan,
        path: &image.draft.output,
        installed: image.packages.as_deref(),
    });
    let images = images.collect::<Vec<_>>();
    let created = match publish::source_date()? {
        Some(seconds) => OffsetDateTime::from_unix_timestamp(seconds.try_into()?)?,
        None => now(),
    };
    let mut measured = exported.measured.clone();
    measured.insert(base.path.clone(), of_base);
    let bake = Bake {
        base: &base.path,
        shared: &exported.shared,
        measured,
        sources,
        created: timestamp(created),
        seconds: created.unix_timestamp().try_into()?,
    };
    if let Some(gap) = images
        .iter()
        .find_map(|image| image.installed?.gap.as_ref())
    {
        report.warn(Warning::new(
            "the SBOM",
            format!("it lacks the base's packages: {gap}"),
            "scan the image with another tool to list them",
        ));
    }
    images.par_iter().try_for_each(|image| {
        let [checksum, manifest, sbom] = files(image.path);
        drafts.write(
            &checksum,
            &checksum_line(bake.measure_of(image.path)?.0.hex(), image.path),
        )?;
        drafts.write(&manifest, manifest::text(&bake, image)?.as_bytes())?;
        drafts.write(&sbom, format!("{:#}\n", sbom::of(&bake, image)?).as_bytes())
    })
}

/// Where the provenance of the image at `path` goes.
pub fn files(path: &Path) -> [PathBuf; 3] {
    [".sha256", ".manifest.json", ".cdx.json"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

pub fn companions(outputs: &[Vec<PathBuf>]) -> Vec<PathBuf> {
    outputs
        .iter()
        .flatten()
        .flat_map(|output| files(output))
        .collect()
}

/// As `sha256sum` writes it: a line starts with a backslash if its name has an escape.
fn checksum_line(hex: &str, path: &Path) -> Vec<u8> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let escaped = name.iter().flat_map(|byte| match byte {
        b'\\' => br"\\",
        b'\n' => br"\n",
        _ => std::slice::from_ref(byte),
    });
    let escaped: Vec<_> = escaped.copied().collect();
    let sign = if escaped == name { "" } else { r"\" };
    [format!("{sign}{hex}  ").as_bytes(), &escaped, b"\n"].concat()
}
