//! The files beside an image that say what it was made from. None of them holds a secret.

mod manifest;
mod packages;
mod rpm;
mod sbom;

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rayon::prelude::*;
use time::OffsetDateTime;

use packages::Installed;
pub use packages::Inventory;

use crate::digest::Digest;
use crate::node::Node;
use crate::plan::Plan;
use crate::publish;
use crate::report::Reporter;
use crate::state::{now, timestamp};

const CHECKSUM: &str = ".sha256";
const MANIFEST: &str = ".manifest.json";
const SBOM: &str = ".cdx.json";

/// One image of a bake.
pub struct Image<'a> {
    pub node: &'a Node<'a>,
    pub plan: &'a Plan,
    pub path: &'a Path,
    pub installed: Arc<Installed>,
}

/// What all the images of a bake share.
pub struct Bake<'a> {
    pub base: &'a Path,
    /// The layers under thin images.
    pub shared: &'a [PathBuf],
}

/// The SHA-256, in hex, and the size of each file that the records name.
#[derive(Default)]
pub struct Digests(HashMap<PathBuf, (String, u64)>);

impl Digests {
    pub fn of(&self, path: &Path) -> Result<&(String, u64)> {
        self.0
            .get(path)
            .with_context(|| format!("{} was not measured", path.display()))
    }
}

pub fn write(bake: &Bake, images: &[Image], report: &dyn Reporter) -> Result<Digests> {
    report.stage("Writing checksums, manifests and SBOMs");
    let inputs = images
        .iter()
        .flat_map(|image| image.plan.actions())
        .filter(|action| !action.is_secret())
        .flat_map(|action| action.host_files());
    let mut paths: BTreeSet<_> = inputs.map(|file| file.path.as_path()).collect();
    paths.extend(
        images
            .iter()
            .map(|image| image.path)
            .chain(bake.shared.iter().map(PathBuf::as_path))
            .chain([bake.base]),
    );
    let measure = |path: &Path| {
        let measured = (std::fs::File::open(path).map_err(anyhow::Error::from))
            .and_then(|file| Digest::of_file(&file, report.cancellation()))
            .map(|(digest, size)| (digest.hex().to_owned(), size));
        report.cancellation().check()?;
        let measured = measured.with_context(|| format!("reading {}", path.display()))?;
        Ok((path.to_owned(), measured))
    };
    let digests = Digests(paths.into_par_iter().map(measure).collect::<Result<_>>()?);
    let created = match publish::source_date()? {
        Some(seconds) => OffsetDateTime::from_unix_timestamp(seconds.try_into()?)?,
        None => now(),
    };
    if let Some(gap) = images
        .iter()
        .filter(|image| image.node.is_linux())
        .find_map(|image| image.installed.gap.as_ref())
    {
        report.warn(&format!("the SBOM lacks the base's packages: {gap}"));
    }
    images.par_iter().try_for_each(|image| {
        let write = |suffix, text: String| {
            publish::write_file(&beside(image.path, suffix), text.as_bytes(), 0o644, true)
        };
        write(
            MANIFEST,
            format!(
                "{:#}\n",
                manifest::of(bake, image, &digests, &timestamp(created))?
            ),
        )?;
        write(
            SBOM,
            format!(
                "{:#}\n",
                sbom::of(bake, image, &digests, &timestamp(created))?
            ),
        )?;
        write(
            CHECKSUM,
            format!("{}  {}\n", digests.of(image.path)?.0, file_name(image.path)),
        )
    })?;
    Ok(digests)
}

/// Removes the records of an earlier image at `path`, which would describe the new one wrongly.
pub fn remove(path: &Path) -> Result<()> {
    for file in files(path) {
        match std::fs::remove_file(&file) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("removing {}", file.display()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Where the records of the image at `path` go.
pub fn files(path: &Path) -> [PathBuf; 3] {
    [CHECKSUM, MANIFEST, SBOM].map(|suffix| beside(path, suffix))
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Records name files without their folders, which belong to the machine that baked them.
fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Digest::of(bytes).hex().to_owned()
}
