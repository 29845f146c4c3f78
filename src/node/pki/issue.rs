//! Makes keys and signs certificates.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use nodebake_core::digest::Digest;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rsa::pkcs8::EncodePrivateKey;
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::ParsedExtension;

use super::requests::Usage;
use super::{Authority, Pair, Request};
use crate::spec::{KeyAlgorithm, Pki};

/// How far a certificate's start is moved into the past. A node's clock may be behind, or in local
/// time, until the node finds a time server.
pub const BACKDATE: Duration = Duration::days(1);

/// The time from which a certificate that expires at `end` is due for renewal.
pub fn renewal_time(end: OffsetDateTime, lifetime: Duration) -> OffsetDateTime {
    end - (lifetime / 4_i32).min(Duration::days(30))
}

/// Makes a private key, in PKCS #8 PEM.
pub fn new_key(algorithm: KeyAlgorithm) -> Result<String> {
    let rsa = |bits| -> Result<String> {
        let key = rsa::PrivateKey::new(&mut getrandom::SysRng, bits)?;
        Ok(key.to_pkcs8_pem(rsa::pkcs8::LineEnding::LF)?.to_string())
    };
    let ecdsa = |curve| Ok(KeyPair::generate_for(curve)?.serialize_pem());
    match algorithm {
        KeyAlgorithm::EcdsaP256 => ecdsa(&rcgen::PKCS_ECDSA_P256_SHA256),
        KeyAlgorithm::EcdsaP384 => ecdsa(&rcgen::PKCS_ECDSA_P384_SHA384),
        KeyAlgorithm::Rsa2048 => rsa(2048),
        KeyAlgorithm::Rsa3072 => rsa(3072),
        KeyAlgorithm::Rsa4096 => rsa(4096),
    }
}

pub fn public_key(key: &str) -> Result<String> {
    Ok(KeyPair::from_pem(key)?.public_key_pem())
}

/// The period in which the first certificate in the text is valid.
pub fn validity(cert: &str) -> Result<Range<OffsetDateTime>> {
    let block = pem::parse(cert)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(block.contents())?;
    let valid = certificate.validity();
    Ok(valid.not_before.to_datetime()..valid.not_after.to_datetime())
}

pub fn expiry(cert: &str) -> Result<OffsetDateTime> {
    Ok(validity(cert)?.end)
}

/// The ID of the first certificate's key, in hex, which is also in each certificate that it signs.
pub fn key_id(cert: &[u8]) -> Result<Option<String>> {
    let block = pem::parse(cert)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(block.contents())?;
    let mut extensions = certificate.iter_extensions();
    Ok(
        extensions.find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(hex::encode(id.0)),
            _ => None,
        }),
    )
}

pub fn new_authority(authority: Authority, pki: &Pki, now: OffsetDateTime) -> Result<Pair> {
    let name = match authority {
        Authority::Cluster => "kubernetes".to_owned(),
        other => other.to_string(),
    };
    let mut params = params(Vec::new(), &name, None, now, now + pki.ca_lifetime.0)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .key_usages
        .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    let key = new_key(pki.key_algorithm)?;
    Ok(Pair {
        cert: params.self_signed(&KeyPair::from_pem(&key)?)?.pem(),
        key,
    })
}

/// A CA, ready to sign.
pub struct Signer {
    pub(super) issuer: Issuer<'static, KeyPair>,
    pub expiry: OffsetDateTime,
    /// The SHA-256 of the CA's certificate, which tells whether a stored leaf came from this CA.
    pub fingerprint: String,
}

impl Signer {
    pub fn new(ca: &Pair) -> Result<Self> {
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(&ca.cert, KeyPair::from_pem(&ca.key)?)?,
            expiry: expiry(&ca.cert)?,
            fingerprint: Digest::of(pem::parse(&ca.cert)?.contents())
                .hex()
                .to_owned(),
        })
    }

    pub fn issue(&self, request: &Request, now: OffsetDateTime) -> Result<Pair> {
        ensure!(self.expiry > now, "its CA has expired");
        let lifetime = Duration::seconds(request.lifetime_seconds.try_into()?);
        let until = now
            .checked_add(lifetime)
            .context("its lifetime is too long")?
            .min(self.expiry);
        let sans = request.sans.iter().cloned().collect();
        let mut params = params(
            sans,
            &request.common_name,
            request.organization.as_deref(),
            now,
            until,
        )?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        if !matches!(
            request.key_algorithm,
            KeyAlgorithm::EcdsaP256 | KeyAlgorithm::EcdsaP384
        ) {
            params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
        }
        params.extended_key_usages = match request.usage {
            Usage::Client => vec![ClientAuth],
            Usage::Server => vec![ServerAuth],
            Usage::Both => vec![ServerAuth, ClientAuth],
        };
        let key = new_key(request.key_algorithm)?;
        Ok(Pair {
            cert: params
                .signed_by(&KeyPair::from_pem(&key)?, &self.issuer)?
                .pem(),
            key,
        })
    }
}

fn params(
    sans: Vec<String>,
    common_name: &str,
    organization: Option<&str>,
    now: OffsetDateTime,
    until: OffsetDateTime,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(sans)?;
    let mut subject = DistinguishedName::new();
    if let Some(organization) = organization {
        subject.push(DnType::OrganizationName, organization);
    }
    subject.push(DnType::CommonName, common_name);
    params.distinguished_name = subject;
    params.not_before = now - BACKDATE;
    params.not_after = until;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}
