//! Reads a file of certificates. It yields all of them, or an error that names the bad one.

use std::path::Path;

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::text;
use x509_parser::asn1_rs::{Any, Class, FromDer, Oid, Tag};
use x509_parser::parse_x509_certificate;

use super::armor::{self, Block};

/// The purposes `serverAuth` and `anyExtendedKeyUsage`, either of which covers a TLS server.
const SERVER_PURPOSES: [&str; 2] = ["1.3.6.1.5.5.7.3.1", "2.5.29.37.0"];
const DAMAGED: &str = "is cut short or damaged; copy it again from its source";

/// Each certificate of a PEM or DER file, in DER. Whatever else the file holds is left out.
pub fn read_certificates(path: &Path) -> Result<Vec<Vec<u8>>> {
    let name = path.display();
    let bytes = text::bytes(path)?;
    let found = if parse_x509_certificate(&bytes).is_ok() {
        from_der(&bytes)
    } else {
        from_pem(&text::decode(&bytes, "").unwrap_or_default())
    };
    let found = found.map_err(|fault| bad_input!("{name}: {fault}"))?;
    if found.is_empty() {
        refuse!(
            "{name} holds no certificate; name a file of certificates that are all in PEM or all in DER"
        );
    }
    Ok(found)
}

/// Encodes a certificate as PEM.
pub fn certificate_pem(der: Vec<u8>) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", der), style)
}

/// Fails with the position of the first block of a PEM text that cannot be decoded.
pub(super) fn check_blocks(text: &str) -> Result<(), String> {
    blocks(text)?
        .iter()
        .try_for_each(|block| contents(block).map(drop))
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>, String> {
    armor::blocks(text).map_err(|position| format!("{position} {DAMAGED}"))
}

fn contents(block: &Block) -> Result<Vec<u8>, String> {
    let decoded = pem::parse(block.text()).map(pem::Pem::into_contents);
    decoded.map_err(|_| format!("{} {DAMAGED}", block.position))
}

/// Returns the certificate at the start of `bytes`, and what follows it.
fn split_certificate(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, _) = parse_x509_certificate(bytes).ok()?;
    Some(bytes.split_at(bytes.len() - rest.len()))
}

fn from_der(mut bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let mut found = Vec::new();
    while !bytes.trim_ascii().is_empty() {
        let Some((certificate, rest)) = split_certificate(bytes.trim_ascii_start()) else {
            return Err(format!(
                "certificate {} is cut short, or is not in DER as the first is; give it a file of its own",
                found.len() + 1
            ));
        };
        found.push(certificate.to_vec());
        bytes = rest;
    }
    Ok(found)
}

fn from_pem(text: &str) -> Result<Vec<Vec<u8>>, String> {
    let mut found = Vec::new();
    for block in blocks(text)? {
        let position = block.position;
        match block.label {
            "CERTIFICATE" | "X509 CERTIFICATE" => {
                let certificates = from_der(&contents(&block)?).unwrap_or_default();
                if certificates.is_empty() {
                    return Err(format!("{position} {DAMAGED}"));
                }
                found.extend(certificates);
            }
            "TRUSTED CERTIFICATE" => found.push(trusted_certificate(&block)?),
            "PKCS7" | "CMS" => {
                return Err(format!(
                    "{position} is in PKCS #7; convert it with `openssl pkcs7 -print_certs`"
                ));
            }
            _ => {}
        }
    }
    Ok(found)
}

/// Takes the certificate from OpenSSL's own form, in which a list of purposes follows it. The list is lost
/// on the way, so a certificate that it distrusts must not be taken.
fn trusted_certificate(block: &Block) -> Result<Vec<u8>, String> {
    let position = block.position;
    let bytes = contents(block)?;
    let damaged = || format!("{position} {DAMAGED}");
    let (certificate, purposes) = split_certificate(&bytes).ok_or_else(damaged)?;
    if !is_trusted_for_servers(purposes).ok_or_else(damaged)? {
        return Err(format!(
            "{position} is marked as not trusted for TLS servers; remove it, or remove the mark with `openssl x509`"
        ));
    }
    Ok(certificate.to_vec())
}

/// Reads OpenSSL's `X509_CERT_AUX`, which may have a sequence of trusted purposes, and one of rejected
/// purposes with the tag 0. Returns `None` if it is damaged.
fn is_trusted_for_servers(auxiliary: &[u8]) -> Option<bool> {
    let mut is_trusted = true;
    for sequence in items(auxiliary)? {
        for field in items(sequence.data)? {
            match (field.class(), field.tag()) {
                (Class::Universal, Tag::Sequence) => is_trusted &= covers_servers(&field)?,
                (Class::ContextSpecific, Tag(0)) => is_trusted &= !covers_servers(&field)?,
                _ => {}
            }
        }
    }
    Some(is_trusted)
}

fn covers_servers(purposes: &Any) -> Option<bool> {
    let ids = items(purposes.data)?.into_iter();
    let mut ids = ids.map(|id| Oid::new(id.data.into()).to_id_string());
    Some(ids.any(|id| SERVER_PURPOSES.contains(&id.as_str())))
}

/// Splits `bytes` into the DER values that follow one another in it.
fn items(mut bytes: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut found = Vec::new();
    while !bytes.is_empty() {
        let (rest, item) = Any::from_der(bytes).ok()?;
        found.push(item);
        bytes = rest;
    }
    Some(found)
}
