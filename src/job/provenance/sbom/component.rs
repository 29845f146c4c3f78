//! What an SBOM says, in no particular format.

use nodebake_core::digest::Digest;

pub struct Sbom<'a> {
    /// The node's name and its Kubernetes version.
    pub name: &'a str,
    pub version: String,
    pub image_digest: Digest,
    pub created: &'a str,
    pub components: Vec<Component>,
    /// Whether some of the image's software is known to be missing from the list.
    pub is_incomplete: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    OperatingSystem,
    /// A package of the operating system, or a Go module.
    #[default]
    Library,
    Program,
    Container,
    File,
}

#[derive(Default)]
pub struct Component {
    /// This is unique within an SBOM.
    pub id: String,
    pub kind: Kind,
    pub name: String,
    pub version: Option<String>,
    pub purl: Option<String>,
    pub cpe: Option<String>,
    pub digest: Option<Digest>,
    /// Where it was downloaded from.
    pub url: Option<String>,
    /// Where it is in the image.
    pub path: Option<String>,
    pub source: Option<Source>,
    /// The facts for trivy, by the names that trivy gives them.
    pub for_trivy: Vec<(&'static str, String)>,
    /// Other facts, by their full names as CycloneDX properties.
    pub properties: Vec<(&'static str, String)>,
    /// The packages of a system, or the modules of a program. They have no parts of their own.
    pub parts: Vec<Component>,
}

/// The source package of a package.
pub struct Source {
    pub name: String,
    pub epoch: Option<u32>,
    pub version: String,
    /// The release, which only RPM keeps apart from the version.
    pub release: Option<String>,
}

impl Sbom<'_> {
    /// Yields each component, and then its parts.
    pub fn all(&self) -> impl Iterator<Item = &Component> {
        let components = self.components.iter();
        components.flat_map(|component| std::iter::once(component).chain(&component.parts))
    }
}
