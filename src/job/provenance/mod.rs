//! The files beside an image that say what it was made from. None of them holds a secret.

mod baked;
mod base_search;
mod carried;
mod companions;
mod drafting;
mod manifest;
mod recipe;
mod sbom;
mod statement;

use anyhow::Result;
use rayon::prelude::*;
use time::OffsetDateTime;

pub use base_search::BaseSearch;
pub use carried::Carried;
pub use companions::{companions, files};
pub use manifest::FORMAT_VERSION as MANIFEST_VERSION;
pub use recipe::Recipe;

use crate::fetch::resolve::ResolvedNode;
use crate::node::state::{now, timestamp};
use baked::{Bake, BakedImage};
use companions::Document;
use drafting::FilesBeside;
use nodebake_core::digest::Digest;
use nodebake_core::go::FoundPrograms;
use nodebake_core::plan::Digests;
use nodebake_core::publish::{self, Drafts};
use nodebake_core::report::Reporter;
use nodebake_core::report::Warning;
use nodebake_disk::Base;
use nodebake_disk::export::Exported;

/// Drafts the [`files`] of each exported image. `nodes` has the order of the exported Plans.
pub fn draft(
    (base, of_base, base_programs): (&Base, (Digest, u64), &FoundPrograms),
    nodes: &[(ResolvedNode, &Recipe)],
    sources: &Digests,
    exported: &Exported,
    drafts: &Drafts,
    report: &dyn Reporter,
) -> Result<()> {
    report.stage(drafting::STAGE);
    let images = exported.images.iter().map(|image| {
        let (made @ ResolvedNode { node, plan, record }, recipe) = nodes[image.node];
        BakedImage {
            name: made.name(),
            cluster: made.cluster(),
            node,
            plan,
            record,
            recipe,
            path: &image.draft.output,
            firmware: image.firmware,
            installed: image.packages.as_deref(),
        }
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
        base_programs,
        shared: &exported.shared,
        measured,
        sources,
        build_infos: Default::default(),
        created: timestamp(created),
        seconds: created.unix_timestamp().try_into()?,
    };
    warn_of_gaps(&bake, &images, report);
    images.par_iter().try_for_each(|image| {
        let sbom = sbom::of(&bake, image)?;
        let mut files = FilesBeside::begin(image.path, &sbom.image_digest, drafts)?;
        files.add(Document::Manifest, &manifest::of(&bake, image)?)?;
        files.add(Document::CycloneDx, &sbom::cyclonedx::of(&sbom))?;
        files.add(Document::Spdx, &sbom::spdx::of(&sbom))?;
        files.end_with(statement::Statement::of(&bake, image)?)
    })
}

fn warn_of_gaps(bake: &Bake, images: &[BakedImage], report: &dyn Reporter) {
    let installed = || images.iter().filter_map(|image| image.installed);
    let searches = installed().filter_map(|installed| installed.go_programs.as_ref());
    let mut searches = searches.chain([bake.base_programs]);
    let in_packages = installed().find_map(|installed| installed.gap.as_ref());
    let in_programs = searches.find_map(|found| found.gap.as_ref());
    for (what, gap) in [
        ("the base's packages", in_packages),
        ("all of the image's Go programs", in_programs),
    ] {
        if let Some(gap) = gap {
            report.warn(Warning::new(
                "the SBOM",
                format!("it does not list {what}: {gap}"),
                "scan the image with another tool to list them",
            ));
        }
    }
}
