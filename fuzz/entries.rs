//! What the targets in `fuzz/` call. Compiled only by cargo-fuzz.
//!
//! Any input must be read, or refused as bad input. A panic is a finding.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::node::Cluster;
use crate::release::Version;
use crate::spec::Spec;
use crate::spec::load::var_file::VarFiles;
use nodebake_core::document::{self, Tree};
use nodebake_core::error::Faults;
use nodebake_core::error::exit_status;
use nodebake_core::facts::BaseFacts;
use nodebake_core::platform::{Arch, Os};
use nodebake_core::report::Recorder;

const BELOW: &str = "{apiVersion: nodebake/v1, kubernetes: {version: v1.34.3}}";

/// An INI or YAML inventory.
pub fn inventory(data: &[u8]) {
    with_text(data, |text| {
        let layer = crate::spec::load::inventory::parse(text, "hosts", &Recorder::default())?;
        settle(over_a_spec(layer)?).map(drop)
    });
}

/// A var file of image-builder.
pub fn var_files(data: &[u8]) {
    with_text(data, |text| {
        let mut files = VarFiles::new(|name| Some(name.to_lowercase()));
        files.add(text, "vars.json")?;
        let cluster = settle(over_a_spec(files.layer(true)?)?)?;
        files.review(&cluster.spec, &Recorder::default())
    });
}

/// A version, or a spec followed by any number of `--set PATH=VALUE` lines.
pub fn settings(data: &[u8]) {
    with_text(data, |text| {
        if let Ok(version) = text.trim().parse::<Version>() {
            assert_eq!(version.to_string().parse().as_ref(), Ok(&version));
        }
        let mut parts = text.trim_end().split("\n--set ");
        let mut tree = over_a_spec(document::parse(parts.next().unwrap_or(""), "spec")?)?;
        parts.try_for_each(|setting| document::apply_setting(&mut tree, "--set", setting))?;
        let effective = settle(tree)?.spec.effective()?;
        let printed = document::parse(&document::to_yaml(&effective)?, "printed");
        let read_back =
            Spec::from_tree(printed.unwrap(), PathBuf::new(), &mut Faults::default()).unwrap();
        assert_eq!(read_back.effective()?, effective);
        Ok(())
    });
}

/// A tar, gzipped or not, or members to make one of: `==NAME`, a line feed, and the content.
pub fn image_archive(data: &[u8]) {
    let mut file = std::fs::File::from(memfd_create("archive", MemfdFlags::CLOEXEC).unwrap());
    match data.starts_with(b"==") {
        // Nearly every change to a real header would only break its checksum.
        true => file.write_all(&tar_of(&String::from_utf8_lossy(data))),
        false => file.write_all(data),
    }
    .unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    if let Ok(archive) = nodebake_core::oci::Archive::read(std::fs::File::open(path).unwrap()) {
        assert!(!archive.images.is_empty());
        drop(archive.for_platform(Os::Linux, Arch::Amd64));
    }
}

fn tar_of(members: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in members
        .split("==")
        .filter_map(|member| member.split_once('\n'))
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        drop(tar.append_data(&mut header, name, content.as_bytes()));
    }
    tar.into_inner().unwrap()
}

/// Frames from Packer, or the messages that they carry.
pub fn packer(data: &[u8]) {
    crate::packer::fuzzing::read(data);
}

fn with_text(data: &[u8], read: impl FnOnce(&str) -> Result<()>) {
    if let Err(error) = nodebake_core::text::decode(data, "input").and_then(|text| read(&text)) {
        assert_eq!(exit_status(&error), 2, "{error:#}");
    }
}

fn over_a_spec(layer: Tree) -> Result<Tree> {
    let mut tree = document::parse(BELOW, "spec")?;
    tree.merge(layer);
    Ok(tree)
}

/// As far as a spec goes before the files that it names are read.
fn settle(tree: Tree) -> Result<Cluster> {
    let mut faults = Faults::default();
    let cluster = Cluster::new(
        Spec::from_tree(tree, PathBuf::new(), &mut faults)?,
        &mut faults,
    )?;
    faults.check()?;
    for name in cluster.spec.nodes.keys().take(8) {
        crate::node::pki::requests(&cluster.node(name, BaseFacts::NoBase)?)?;
    }
    Ok(cluster)
}
