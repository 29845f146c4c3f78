//! Reads the CA certificates and the audit policy that the spec names.

use std::path::Path;

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use serde_json::Value;

/// Each certificate in a PEM or DER file, in PEM. Whatever else the file holds stays out of the image.
pub fn certificates(path: &Path, place: &str) -> Result<Vec<String>> {
    let is_certificate = |der: &[u8]| x509_parser::parse_x509_certificate(der).is_ok();
    let bytes = nodebake_core::text::bytes(path).map_err(|error| bad_input!("{place}: {error}"))?;
    let found = if is_certificate(&bytes) {
        vec![bytes]
    } else {
        let text = nodebake_core::text::decode(&bytes, "").unwrap_or_default();
        let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
        blocks
            .filter(|block| block.tag() == "CERTIFICATE")
            .map(pem::Pem::into_contents)
            .collect()
    };
    if found.is_empty() || !found.iter().all(|der| is_certificate(der)) {
        refuse!(
            "{place}: {} holds no certificate, or a damaged one; name a PEM or DER file with the CA's certificate",
            path.display()
        );
    }
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let encoded = |der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der), style);
    Ok(found.into_iter().map(encoded).collect())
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
