//! Reads the CA certificates and the audit policy that the spec names.

use std::path::Path;

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use serde_json::Value;

use crate::node::pki;

/// Each certificate in a PEM or DER file, in PEM. Whatever else the file holds stays out of the image.
pub fn certificates(path: &Path, place: &str) -> Result<Vec<String>> {
    let found = pki::read_certificates(path).map_err(|error| bad_input!("{place}: {error}"))?;
    Ok(found.into_iter().map(pki::certificate_pem).collect())
}

pub fn audit_policy(path: &Path, place: &str) -> Result<Value> {
    let tree =
        nodebake_core::document::read(path).map_err(|error| bad_input!("{place}: {error}"))?;
    let policy: Value = tree.typed(&[])?;
    if policy["apiVersion"] != "audit.k8s.io/v1" || policy["kind"] != "Policy" {
        refuse!(
            "{place}: {} is not an audit policy; it must have `apiVersion: audit.k8s.io/v1` and `kind: Policy`",
            path.display()
        );
    }
    Ok(policy)
}
