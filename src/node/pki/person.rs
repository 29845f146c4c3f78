//! A certificate for a person, who may be in several groups.

use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::SigningKey;
use time::OffsetDateTime;
use yasna::models::ObjectIdentifier;

use super::{Pair, Request, Signer};
use crate::spec::Pki;

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
/// The subject's index in a certificate, after the version, serial number, algorithm, issuer and
/// validity.
const SUBJECT: usize = 5;

impl Signer {
    /// Issues a client certificate for a user in these groups. rcgen writes only one organization,
    /// so the subject is replaced afterwards, and the certificate is signed again.
    pub fn issue_to_person(
        &self,
        pki: &Pki,
        user: &str,
        groups: &[String],
        lifetime: Duration,
        now: OffsetDateTime,
    ) -> Result<Pair> {
        let request = Request {
            lifetime_seconds: lifetime.as_secs(),
            ..Request::client(pki, user)
        };
        let Pair { cert, key } = self.issue(&request, now)?;
        let parts = fields(pem::parse(cert)?.contents())?;
        let [signed, algorithm, _] = <[_; 3]>::try_from(parts)
            .ok()
            .context("a certificate has three parts")?;
        let mut signed = fields(&signed)?;
        let groups = groups.iter().map(|group| attribute(ORGANIZATION, group));
        *signed
            .get_mut(SUBJECT)
            .context("a certificate has a subject")? =
            sequence(groups.chain([attribute(COMMON_NAME, user)]));
        let signed = sequence(signed);
        let signature = self.issuer.key().sign(&signed)?;
        let signature = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8)
        });
        let cert = pem::Pem::new("CERTIFICATE", sequence([signed, algorithm, signature]));
        Ok(Pair {
            cert: pem::encode(&cert),
            key,
        })
    }
}

fn fields(der: &[u8]) -> Result<Vec<Vec<u8>>> {
    let fields = yasna::parse_der(der, |reader| {
        reader.collect_sequence_of(|field| field.read_der())
    });
    fields.ok().context("a certificate is not a sequence")
}

fn sequence(fields: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|items| {
            fields
                .into_iter()
                .for_each(|field| items.next().write_der(&field))
        })
    })
}

fn attribute(kind: &[u64], text: &str) -> Vec<u8> {
    let kind = yasna::construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(kind)));
    let pair = sequence([
        kind,
        yasna::construct_der(|writer| writer.write_utf8_string(text)),
    ]);
    yasna::construct_der(|writer| writer.write_set(|items| items.next().write_der(&pair)))
}
