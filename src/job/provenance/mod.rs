//! The files beside an image that say what it was made from. None of them holds a secret.

mod baked;
mod carried;
mod companions;
mod manifest;
mod sbom;

use anyhow::Result;
use rayon::prelude::*;
use time::OffsetDateTime;

pub use carried::Carried;
pub use companions::{companions, files};

use crate::fetch::resolve::ResolvedNode;
use crate::node::state::{now, timestamp};
use baked::{Bake, BakedImage};
use companions::checksum_line;
use nodebake_core::digest::Digest;
use nodebake_core::plan::Digests;
use nodebake_core::publish::{self, Drafts};
use nodebake_core::report::Reporter;
use nodebake_core::report::Warning;
use nodebake_disk::Base;
use nodebake_disk::export::Exported;

/// Drafts the [`files`] of each exported image. `nodes` has the order of the exported Plans.
pub fn draft(
    (base, of_base): (&Base, (Digest, u64)),
    nodes: &[ResolvedNode],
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
        firmware: image.firmware,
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
            format!("it does not list the base's packages: {gap}"),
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
