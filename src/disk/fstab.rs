//! What a base mounts at boot.

use std::path::PathBuf;

use crate::report::Reporter;
use crate::rootfs::Changes;

/// The types that hold no disk of the image, and so need no thought.
const UNRELATED: [&str; 5] = ["swap", "proc", "sysfs", "devpts", "ignore"];

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub source: Source,
    pub target: PathBuf,
    pub options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// One of blkid's tags, such as `UUID` or `PARTLABEL`, and its value.
    Tag(String, String),
    /// A partition of the first disk, by number.
    Partition(u32),
    /// A logical volume, by its name in `/dev/mapper`.
    Mapped(String),
    /// Another directory of the same tree.
    Bind(PathBuf),
    /// Memory, the network or another disk.
    Elsewhere,
}

/// The lines other than the root's that are mounted at boot, parents first.
pub fn parse(text: &str) -> Vec<Line> {
    let mut lines: Vec<_> = text.lines().filter_map(line).collect();
    lines.sort_by_key(|line| {
        (
            matches!(line.source, Source::Bind(_)),
            line.target.components().count(),
        )
    });
    lines
}

/// Warns of what was written below `covered`, where something from elsewhere is mounted at boot.
pub fn warn_of_hidden(changes: &Changes, covered: &[PathBuf], report: &dyn Reporter) {
    for dir in covered {
        let mut paths = changes.creations.iter().map(|new| &new.path);
        if let Some(path) = paths.rfind(|it| it.starts_with(dir) && *it != dir) {
            report.warn(&format!(
                "{} will be hidden at boot, as the base's fstab mounts something on {} that is not on this disk",
                path.display(),
                dir.display()
            ));
        }
    }
}

fn line(text: &str) -> Option<Line> {
    let mut fields = text
        .split_whitespace()
        .map(|field| field.replace(r"\040", " "));
    let (spec, target) = (fields.next()?, PathBuf::from(fields.next()?));
    let kind = fields.next().unwrap_or_default();
    let options = fields.next().unwrap_or_default();
    let options: Vec<_> = options.split(',').map(str::to_owned).collect();
    let has = |option: &str| options.iter().any(|it| it == option);
    let is_below_root = target.is_absolute() && target.parent().is_some();
    if spec.starts_with('#')
        || UNRELATED.contains(&kind.as_str())
        || has("noauto")
        || !is_below_root
    {
        return None;
    }
    let source = match has("bind") || has("rbind") {
        true => Source::Bind(spec.into()),
        false => source(&spec).unwrap_or(Source::Elsewhere),
    };
    Some(Line {
        source,
        target,
        options,
    })
}

fn source(spec: &str) -> Option<Source> {
    let Some(device) = spec.strip_prefix("/dev/") else {
        let (tag, value) = spec.split_once('=')?;
        return Some(Source::Tag(
            tag.to_owned(),
            value.trim_matches(['"', '\'']).to_owned(),
        ));
    };
    if let Some(name) = device.strip_prefix("disk/by-id/dm-name-") {
        return Some(Source::Mapped(name.to_owned()));
    }
    if let Some(id) = device.strip_prefix("disk/by-id/dm-uuid-") {
        return Some(Source::Tag("DM_UUID".to_owned(), id.to_owned()));
    }
    Some(match *device.split('/').collect::<Vec<_>>() {
        ["disk", by, value] => Source::Tag(
            by.strip_prefix("by-")?.to_uppercase(),
            value.replace(r"\x20", " "),
        ),
        ["mapper", name] => Source::Mapped(name.to_owned()),
        [group, volume] => {
            Source::Mapped([group, volume].map(|it| it.replace('-', "--")).join("-"))
        }
        _ => {
            let first_disks = ["sda", "vda", "xvda", "hda", "nvme0n1p", "mmcblk0p"];
            let number = first_disks
                .iter()
                .find_map(|disk| device.strip_prefix(disk))?;
            Source::Partition(number.parse().ok()?)
        }
    })
}
