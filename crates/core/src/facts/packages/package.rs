//! One installed package.

#[derive(Debug, PartialEq, Eq)]
pub struct Package {
    /// The type in its package URL.
    pub kind: &'static str,
    pub name: String,
    pub version: String,
    /// The epoch, which RPM keeps apart from the version.
    pub epoch: Option<u32>,
    pub arch: String,
    /// The other names by which it can be asked for.
    pub provides: Vec<String>,
    /// What it was built from, if the database says. Most advisories name the source package.
    pub source: Option<SourcePackage>,
    /// RPM's vendor, or Debian's maintainer.
    pub vendor: Option<String>,
    /// The label of the RPM module that it is part of.
    pub module: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourcePackage {
    pub name: String,
    /// This has the form of [`Package::version`].
    pub version: String,
}
