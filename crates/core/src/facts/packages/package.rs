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
}
