//! The files beside an image that say what it was made from. None of them holds a secret.

mod manifest;
mod sbom;

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use time::OffsetDateTime;

use crate::digest::Digest;
use crate::disk::Base;
use crate::export::Exported;
use crate::facts::packages::Installed;
use crate::node::Node;
use crate::plan::Plan;
use crate::publish::{self, Draft, Drafts};
use crate::report::Reporter;
use crate::state::{now, timestamp};

/// One image of a bake.
struct BakedImage<'a> {
    node: &'a Node<'a>,
    plan: &'a Plan,
    path: &'a Path,
    /// `None` on a system whose packages nodebake cannot list.
    installed: Option<&'a Installed>,
}

/// What the records of all the images of a bake share.
struct Bake<'a> {
    base: &'a Path,
    /// The layers under thin images.
    shared: &'a [PathBuf],
    digests: Digests,
    archives: sbom::Archives<'a>,
    created: String,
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

/// Drafts the [`files`] of each exported image. There is one node and one Plan for each.
pub fn draft(
    base: &Base,
    nodes: &[Node],
    plans: &[Plan],
    exported: &Exported,
    drafts: &Drafts,
    report: &dyn Reporter,
) -> Result<Digests> {
    report.stage("Writing checksums, manifests and SBOMs");
    let images: Vec<_> = (nodes.iter().zip(plans).zip(&exported.images))
        .map(|((node, plan), (draft, installed))| BakedImage {
            node,
            plan,
            path: &draft.output,
            installed: installed.as_deref(),
        })
        .collect();
    let created = match publish::source_date()? {
        Some(seconds) => OffsetDateTime::from_unix_timestamp(seconds.try_into()?)?,
        None => now(),
    };
    let bake = Bake {
        base: &base.path,
        shared: &exported.shared,
        digests: measure(base, &images, exported, drafts, report)?,
        archives: sbom::Archives::read(&images)?,
        created: timestamp(created),
    };
    if let Some(gap) = images
        .iter()
        .find_map(|image| image.installed?.gap.as_ref())
    {
        report.warn(&format!("the SBOM lacks the base's packages: {gap}"));
    }
    images.par_iter().try_for_each(|image| {
        let [checksum, manifest, sbom] = files(image.path);
        drafts.write(
            &checksum,
            &checksum_line(&bake.digests.of(image.path)?.0, image.path),
        )?;
        drafts.write(
            &manifest,
            format!("{:#}\n", manifest::of(&bake, image)?).as_bytes(),
        )?;
        drafts.write(&sbom, format!("{:#}\n", sbom::of(&bake, image)?).as_bytes())
    })?;
    Ok(bake.digests)
}

fn measure(
    base: &Base,
    images: &[BakedImage],
    exported: &Exported,
    drafts: &Drafts,
    report: &dyn Reporter,
) -> Result<Digests> {
    let inputs = images
        .iter()
        .flat_map(|image| image.plan.actions())
        .filter(|action| !action.is_secret())
        .flat_map(|action| action.host_files());
    let inputs = inputs.map(|file| &file.path).chain([&base.path]);
    // Each path that the records name, and where its bytes are now.
    let mut paths: BTreeMap<_, _> = inputs.map(|path| (path.clone(), path.clone())).collect();
    for Draft { output, .. } in exported.drafts() {
        paths.insert(output.clone(), drafts.path(&output));
    }
    let measure = |(path, file): (PathBuf, PathBuf)| {
        let measured = (std::fs::File::open(file).map_err(anyhow::Error::from))
            .and_then(|file| Digest::of_file(&file, report.cancellation()))
            .map(|(digest, size)| (digest.hex().to_owned(), size));
        report.cancellation().check()?;
        let measured = measured.with_context(|| format!("reading {}", path.display()))?;
        Ok((path, measured))
    };
    let digests = paths.into_par_iter().map(measure).collect::<Result<_>>();
    base.check_unchanged().and(digests).map(Digests)
}

/// Where the records of the image at `path` go.
pub fn files(path: &Path) -> [PathBuf; 3] {
    [".sha256", ".manifest.json", ".cdx.json"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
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

/// Records name files without their folders, which belong to the machine that baked them.
fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
