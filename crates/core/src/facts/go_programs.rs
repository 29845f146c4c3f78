//! Searches an image for the Go programs that its distribution did not supply.
//!
//! A distribution fixes its own programs without changing their modules' versions, so scanners judge
//! those by their packages.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::packages::{Installed, Package, rpm};
use crate::go::{BuildInfo, FoundPrograms};
use crate::plan::{Phase, Plan};
use crate::rootfs::{Kind, ReadFs, Visited, Walk};

/// The folders in which programs are installed. Through libguestfs, a search of the whole image
/// would take longer than the bake.
const FOLDERS: [&str; 10] = [
    "/bin",
    "/home",
    "/opt",
    "/root",
    "/sbin",
    "/srv",
    "/usr/bin",
    "/usr/libexec",
    "/usr/local",
    "/usr/sbin",
];
const MAX_DEPTH: usize = 5;
/// Go's runtime alone is larger than this.
const MIN_BYTES: u64 = 512 << 10;

/// This never fails, as a folder that cannot be read must not stop a bake.
pub fn search(fs: &dyn ReadFs, installed: &Installed) -> FoundPrograms {
    let mut by_path = BTreeMap::new();
    let result = find_all(fs, &mut by_path).and_then(|()| {
        if !by_path.is_empty() {
            let supplied = supplied_by_distribution(fs, &installed.packages)?;
            by_path.retain(|path, _| !supplied.contains(path));
        }
        Ok(())
    });
    let gap = result.err().map(|error| format!("{error:#}"));
    FoundPrograms { by_path, gap }
}

/// Lists what an image has once `plan` is written. Only a script can bring a program that neither
/// the base, a package nor the Plan accounts for, so without one there is no search.
pub fn installed_after(plan: &Plan, fs: &dyn ReadFs) -> Installed {
    let mut installed = Installed::read(fs);
    if plan
        .actions()
        .any(|action| action.phase() == Phase::Scripts)
    {
        installed.go_programs = Some(search(fs, &installed));
    }
    installed
}

fn find_all(fs: &dyn ReadFs, found: &mut BTreeMap<String, BuildInfo>) -> Result<()> {
    // With a merged /usr, two names lead to one folder.
    let folders = FOLDERS.iter().map(|folder| fs.resolve(folder));
    let mut folders = folders.collect::<Result<BTreeSet<_>>>()?;
    folders.retain(|folder| fs.leads_to_directory(folder));
    for visited in Walk::new(fs, folders.into_iter().collect()).max_depth(MAX_DEPTH) {
        let Visited { real, stat } = visited?;
        let could_be_one =
            stat.kind == Kind::File && stat.mode & 0o111 != 0 && stat.size >= MIN_BYTES;
        if could_be_one
            && let Some(info) =
                BuildInfo::read(&|offset, length| fs.read_at(&real, offset, length))?
        {
            found.insert(real.to_string_lossy().into_owned(), info);
        }
    }
    Ok(())
}

/// Returns the paths in the distribution's own packages. Its advisories do not cover a package from
/// another vendor, such as Docker's `containerd.io`.
fn supplied_by_distribution(fs: &dyn ReadFs, packages: &[Package]) -> Result<BTreeSet<String>> {
    if packages.iter().any(|package| package.kind == "rpm") {
        return match commonest_vendor(packages) {
            Some(vendor) => rpm::paths_from(fs, vendor),
            None => Ok(BTreeSet::new()),
        };
    }
    let mut paths = BTreeSet::new();
    for Package { name, arch, .. } in packages.iter().filter(|package| is_debians(package)) {
        let list = match fs.text(format!("/var/lib/dpkg/info/{name}.list"))? {
            Some(list) => Some(list),
            None => fs.text(format!("/var/lib/dpkg/info/{name}:{arch}.list"))?,
        };
        paths.extend(list.unwrap_or_default().lines().map(String::from));
    }
    Ok(paths)
}

/// Some of Debian's maintainers use a private address. Their programs are then listed, which at
/// worst reports an advisory twice.
fn is_debians(package: &Package) -> bool {
    let maintainer = package.vendor.as_deref().unwrap_or_default();
    let domains = ["debian.org>", "debian.net>", "ubuntu.com>"];
    domains.iter().any(|domain| maintainer.ends_with(domain))
}

fn commonest_vendor(packages: &[Package]) -> Option<&str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for vendor in packages
        .iter()
        .filter_map(|package| package.vendor.as_deref())
    {
        *counts.entry(vendor).or_default() += 1;
    }
    let (vendor, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    Some(vendor)
}
