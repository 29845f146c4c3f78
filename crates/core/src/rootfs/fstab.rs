//! `/etc/fstab`: what a base mounts at boot, and its swap.

use std::path::PathBuf;

use super::Changes;
use crate::report::Reporter;
use crate::report::Warning;

/// The tag for the device mapper's own UUID of a logical volume, which blkid does not tell.
pub const DM_UUID: &str = "DM_UUID";

/// The filesystem types that hold no data of the image, and so are ignored.
const UNRELATED: [&str; 5] = ["swap", "proc", "sysfs", "devpts", "ignore"];

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub source: Source,
    pub target: PathBuf,
    kind: String,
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

impl Line {
    /// Parses one line. The result is `None` for a comment, or for a line with no target.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text
            .split_whitespace()
            .map(|field| field.replace(r"\040", " "));
        let spec = fields.next().filter(|spec| !spec.starts_with('#'))?;
        let target = fields.next()?.into();
        let kind = fields.next().unwrap_or_default();
        let options = fields.next().unwrap_or_default();
        let options: Vec<_> = options.split(',').map(str::to_owned).collect();
        let source = if options
            .iter()
            .any(|option| option == "bind" || option == "rbind")
        {
            Source::Bind(spec.into())
        } else {
            source(&spec).unwrap_or(Source::Elsewhere)
        };
        Some(Self {
            source,
            target,
            kind,
            options,
        })
    }

    pub fn is_swap(&self) -> bool {
        self.kind == "swap"
    }

    pub fn is_used_at_boot(&self) -> bool {
        !self.options.iter().any(|option| option == "noauto")
    }
}

/// The lines other than the root's that are mounted at boot, parents first.
pub fn mounts(text: &str) -> Vec<Line> {
    let mut lines: Vec<_> = text.lines().filter_map(Line::parse).collect();
    lines.retain(|line| {
        let is_below_root = line.target.is_absolute() && line.target.parent().is_some();
        is_below_root && line.is_used_at_boot() && !UNRELATED.contains(&line.kind.as_str())
    });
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
        if let Some(path) = paths.rfind(|path| path.starts_with(dir) && *path != dir) {
            report.warn(Warning::new(path.display(), format!("it will be hidden at boot, as the base's fstab mounts something on {} that is not on this disk", dir.display()), "choose another path, or take that line out of the base"));
        }
    }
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
        return Some(Source::Tag(DM_UUID.to_owned(), id.to_owned()));
    }
    Some(match *device.split('/').collect::<Vec<_>>() {
        ["disk", by, value] => Source::Tag(
            by.strip_prefix("by-")?.to_uppercase(),
            value.replace(r"\x20", " "),
        ),
        ["mapper", name] => Source::Mapped(name.to_owned()),
        [group, volume] => Source::Mapped(
            [group, volume]
                .map(|name| name.replace('-', "--"))
                .join("-"),
        ),
        _ => {
            let first_disks = ["sda", "vda", "xvda", "hda", "nvme0n1p", "mmcblk0p"];
            let number = first_disks
                .iter()
                .find_map(|disk| device.strip_prefix(disk))?;
            Source::Partition(number.parse().ok()?)
        }
    })
}
