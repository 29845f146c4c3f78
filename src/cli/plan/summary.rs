//! The summary with which `plan` starts: one line for each node.

use std::io::Write;
use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::platform::{Arch, Os, Provider};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::node::Node;
use crate::node::steps::PlannedNode;
use crate::release::Version;
use crate::spec::{Bootstrap, Role};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary<'a> {
    name: &'a str,
    kubernetes_version: &'a Version,
    os: Os,
    arch: Arch,
    bootstrap: Bootstrap,
    /// A node has no roles here if kubeadm gives it its role after boot.
    roles: &'a [Role],
    /// A generic node has no addresses.
    addresses: &'a [IpAddr],
    provider: Option<Provider>,
    groups: &'a [String],
    image: ImageSummary,
}

/// What `bake --all` writes for the node, unless its options say otherwise.
#[derive(Serialize)]
struct ImageSummary {
    name: String,
    /// The size in bytes, if the disk is to grow.
    size: Option<u64>,
    formats: Vec<&'static str>,
    files: Vec<String>,
}

impl ImageSummary {
    fn of(node: &Node) -> Self {
        let name = node.image_name();
        let formats = node.image_formats();
        let files = formats.iter().map(|format| format!("{name}.{format}"));
        Self {
            size: node.spec.image.size.as_ref().map(|size| size.bytes),
            files: files.collect(),
            name,
            formats,
        }
    }
}

impl<'a> NodeSummary<'a> {
    pub fn of(planned: &'a PlannedNode) -> Self {
        let node = &planned.node;
        let has_static_bootstrap = node.cluster.has_static_bootstrap();
        Self {
            name: node.name,
            kubernetes_version: node.version,
            os: node.spec.os,
            arch: node.arch,
            bootstrap: node.cluster.spec.kubernetes.bootstrap,
            roles: if has_static_bootstrap {
                &node.spec.roles
            } else {
                &[]
            },
            addresses: &node.addresses,
            provider: node.spec.provider,
            groups: &node.spec.groups,
            image: ImageSummary::of(node),
        }
    }

    /// The node's row of the table, with tabs between its cells.
    fn row(&self) -> String {
        let cells = [
            self.name.to_owned(),
            self.kubernetes_version.to_string(),
            format!("{}/{}", self.os, self.arch),
            self.bootstrap.to_string(),
            cell(self.roles, "-"),
            cell(self.addresses, "generic"),
            cell(self.provider.as_slice(), "-"),
        ];
        cells.join("\t")
    }
}

fn cell(values: &[impl ToString], if_empty: &str) -> String {
    if values.is_empty() {
        return if_empty.to_owned();
    }
    let values: Vec<_> = values.iter().map(ToString::to_string).collect();
    values.join(",")
}

pub fn print(nodes: &[PlannedNode], out: &mut dyn Write) -> Result<()> {
    let mut table = TabWriter::new(out);
    let shows_images = nodes.iter().any(|planned| {
        let image = &planned.node.spec.image;
        image.name.is_some() || !image.formats.is_empty()
    });
    let last_heading = if shows_images { "\tIMAGE" } else { "" };
    writeln!(
        table,
        "NODE\tKUBERNETES\tPLATFORM\tBOOTSTRAP\tROLES\tADDRESS\tPROVIDER{last_heading}"
    )?;
    for summary in nodes.iter().map(NodeSummary::of) {
        write!(table, "{}", summary.row())?;
        if shows_images {
            write!(table, "\t{}", summary.image.files.join(","))?;
        }
        writeln!(table)?;
    }
    Ok(table.flush()?)
}
