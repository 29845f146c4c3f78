//! The state, encrypted with age.

use std::io::{Read, Write};
use std::path::Path;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::{DecryptError, Decryptor, Encryptor, IdentityFile};
use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::secrets;

use crate::spec::age_key;

const VARIABLE: &str = "NODEBAKE_AGE_KEY";

/// The private keys, from the file of `--identity` or else the variable.
pub struct Identities<'a>(pub Option<&'a Path>);

impl Identities<'_> {
    pub fn are_given(&self) -> bool {
        self.0.is_some() || secrets::variable(VARIABLE).is_ok()
    }

    /// Decrypts the state. `name` is the state's file, for messages.
    pub fn open(&self, sealed: &[u8], name: &str) -> Result<Vec<u8>> {
        let (source, text) = match (self.0, secrets::variable(VARIABLE)) {
            (Some(path), _) if secrets::has_private_key(path.as_os_str().as_encoded_bytes()) => {
                refuse!(
                    "--identity takes the path of a file, and was given the key itself; put the key in a file or in {VARIABLE}"
                )
            }
            (Some(path), _) => (path.display().to_string(), nodebake_core::text::read(path)?),
            (None, Ok(text)) => (VARIABLE.into(), text.replace('\r', "")),
            (None, Err(_)) => refuse!(
                "{name}: the state is encrypted; pass --identity with a file that holds its age key, or put the key in {VARIABLE}"
            ),
        };
        let remedy = "give what `age-keygen` writes, with its line AGE-SECRET-KEY-1…";
        // age's error has the number of the bad line, and none of its text.
        let file = IdentityFile::from_buffer(text.trim().as_bytes())
            .map_err(|cause| bad_input!("{source}: this is not an age key: {cause}; {remedy}"))?;
        let keys = file.into_identities().ok().filter(|keys| !keys.is_empty());
        let keys = keys.ok_or_else(|| bad_input!("{source}: this is not an age key; {remedy}"))?;
        let damaged = || {
            bad_input!(
                "{name}: the state is damaged; restore it from a backup, as a new state would create a different cluster"
            )
        };
        let decryptor =
            Decryptor::new_buffered(ArmoredReader::new(sealed)).map_err(|_| damaged())?;
        let mut reader = decryptor.decrypt(keys.iter().map(|key| key.as_ref() as _)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => bad_input!("{name}: the key in {source} does not decrypt it; use the key of one of `state.recipients`"),
            _ => damaged(),
        })?;
        let mut plain = Vec::new();
        reader.read_to_end(&mut plain).map_err(|_| damaged())?;
        Ok(plain)
    }
}

/// Encrypts the state as ASCII, which survives a CI system's variables and git's line endings.
pub fn seal(plain: &[u8], recipients: &[String]) -> Result<Vec<u8>> {
    let keys: Vec<_> = recipients
        .iter()
        .filter_map(|recipient| age_key(recipient))
        .collect();
    let encryptor = Encryptor::with_recipients(keys.iter().map(AsRef::as_ref))
        .map_err(|cause| bad_input!("state.recipients: {cause}; use keys of one kind"))?;
    let mut writer =
        encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
    writer.write_all(plain)?;
    Ok(writer.finish()?.finish()?)
}
