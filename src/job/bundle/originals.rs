//! The base's original files, which an update restores when the spec no longer overwrites them.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use nodebake_core::contents::Disk;
use nodebake_core::error::refuse;
use nodebake_core::plan::ImagePath;
use nodebake_core::record::Record;
use nodebake_core::rootfs::{Kind, ReadFs, Walk};

const MAX_BASE_PATHS: usize = 100_000;
const MAX_ORIGINAL_MIB: u64 = 1024;

#[derive(Default)]
pub struct Originals {
    /// A line for each path: `file`, `link` or `absent`, its access, and the path.
    pub list: String,
    /// The bytes of each file, and the target of each link.
    pub contents: Vec<(ImagePath, Vec<u8>)>,
}

/// Returns the base's version of each of the `candidates`, the paths that may have been overwritten
/// on a node. `baked` has the files as a bake of the node leaves them, and `record` says which of
/// those are not the base's.
pub fn find(
    baked: &dyn ReadFs,
    record: &Record,
    candidates: &BTreeSet<String>,
) -> Result<Originals> {
    let mut originals = Originals::default();
    let real_paths = candidates.iter().map(|path| baked.resolve_parent(path));
    for real in real_paths.collect::<Result<BTreeSet<_>>>()? {
        let path = ImagePath::new(real.to_string_lossy())?;
        if record.files.contains_key(path.as_str()) || record.links.contains_key(path.as_str()) {
            continue;
        }
        let (kind, access, content) = match baked.stat_if_reachable(&real)? {
            Some(stat) if stat.kind == Kind::Link => {
                let target = baked.read_link(&real)?;
                (
                    "link",
                    "-".to_owned(),
                    target.into_os_string().into_encoded_bytes(),
                )
            }
            Some(stat) if stat.kind == Kind::File => {
                if stat.size > MAX_ORIGINAL_MIB << 20 {
                    refuse!(
                        "the base's {path} is larger than the limit of {MAX_ORIGINAL_MIB} MiB for a file that an update restores; bake the node"
                    );
                }
                let mut bytes = Vec::new();
                baked.copy_out(&real, &mut bytes)?;
                (
                    "file",
                    Disk::linux_access(baked, &real, stat)?.to_string(),
                    bytes,
                )
            }
            _ => {
                writeln!(originals.list, "absent\t-\t{path}")?;
                continue;
            }
        };
        writeln!(originals.list, "{kind}\t{access}\t{path}")?;
        originals.contents.push((path, content));
    }
    Ok(originals)
}

/// Lists the base's paths in `/etc`, one on each line. The script uses the list to recognise a file
/// of the base on a node whose own inventory does not say what it replaced, as after an overlay.
pub fn paths_in_etc(base: &dyn ReadFs) -> Result<String> {
    let mut text = String::new();
    let walk = Walk::new(base, vec!["/etc".into()]).reversed();
    for (count, visited) in (1..).zip(walk) {
        let path = visited?.real;
        if count > MAX_BASE_PATHS {
            refuse!("the base's /etc has more files than the limit of {MAX_BASE_PATHS}");
        }

        if let Some(path) = path.to_str().and_then(|path| ImagePath::new(path).ok()) {
            writeln!(text, "{path}")?;
        }
    }
    Ok(text)
}
