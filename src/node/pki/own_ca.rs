//! Reads and checks a cluster CA of the user's own.

use anyhow::{Context, Result, bail, ensure};
use rcgen::KeyPair;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use time::OffsetDateTime;

use super::{Pair, Signer, read_pem};
use crate::spec::{OwnCa, PemSource, Spec};

const CERT: [&str; 3] = ["pki", "ca", "cert"];
const KEY: [&str; 3] = ["pki", "ca", "key"];

pub fn read_own_ca(spec: &Spec, files: &OwnCa) -> Result<Pair> {
    let key =
        to_pkcs8(&read_pem(spec, &KEY, &files.key)?).map_err(|error| spec.fault(&KEY, error))?;
    checked(
        &read_pem(spec, &CERT, &PemSource::Path(files.cert.clone()))?,
        key,
    )
    .map_err(|error| spec.fault(&CERT, error))
}

/// The public half of a PEM private key, as a certificate holds it.
pub fn raw_public_key(text: &str) -> Result<Vec<u8>> {
    Ok(KeyPair::from_pem(&to_pkcs8(text)?)?
        .public_key_raw()
        .to_vec())
}

/// Converts a private key to PKCS #8. kubeadm, cfssl and older OpenSSL write PKCS #1 and SEC 1.
fn to_pkcs8(text: &str) -> Result<String> {
    const UNUSABLE: &str = "nodebake cannot use this key; give an unencrypted RSA or ECDSA key, converted if need be with `openssl pkcs8 -topk8 -nocrypt`";
    let blocks = pem::parse_many(text)?;
    let block = blocks
        .iter()
        .find(|block| block.tag().ends_with("PRIVATE KEY"))
        .context(UNUSABLE)?;
    let key = match block.tag() {
        "RSA PRIVATE KEY" => rsa::PrivateKey::from_pkcs1_der(block.contents())
            .ok()
            .context(UNUSABLE)?
            .to_pkcs8_pem(LineEnding::LF)?
            .to_string(),
        "EC PRIVATE KEY" => p256::SecretKey::from_sec1_der(block.contents())
            .ok()
            .context(UNUSABLE)?
            .to_pkcs8_pem(LineEnding::LF)?
            .to_string(),
        _ => encode(block),
    };
    KeyPair::from_pem(&key).context(UNUSABLE)?;
    Ok(key)
}

fn checked(text: &str, key: String) -> Result<Pair> {
    let mut blocks = pem::parse_many(text)?;
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    let [block] = blocks.as_slice() else {
        bail!(
            "the file has {} certificates; give only the signing CA's certificate, as the controller manager does not accept a chain",
            blocks.len()
        );
    };
    let (_, certificate) = x509_parser::parse_x509_certificate(block.contents())
        .context("this is not an X.509 certificate")?;
    ensure!(
        certificate.is_ca(),
        "this is not a CA certificate; give one with CA:TRUE"
    );
    ensure!(
        *certificate.public_key().subject_public_key.data == *raw_public_key(&key)?,
        "this certificate does not belong to pki.ca.key; give a matching pair"
    );
    let pair = Pair {
        cert: encode(block),
        key,
    };
    let expiry = Signer::new(&pair)?.expiry;
    ensure!(
        expiry > OffsetDateTime::now_utc(),
        "this CA expired on {}; give a valid one",
        expiry.date()
    );
    Ok(pair)
}

fn encode(block: &pem::Pem) -> String {
    pem::encode_config(
        block,
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}
