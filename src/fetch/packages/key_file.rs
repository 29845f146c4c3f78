//! Checks a file of OpenPGP keys. apt passes over a key that is damaged, or joined to the one before it, and
//! then blames the repository's signature.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::node::pki::armor::{self, Block};

const DAMAGED: &str = "is cut short or damaged; download it again";
/// The tag of the packet that starts a key.
const PUBLIC_KEY: u8 = 6;
/// The first byte of every packet has this bit.
const PACKET: u8 = 0x80;
const NEW_FORMAT: u8 = 0x40;

/// Returns the file in a form from which apt and dnf read every key, or else which key is bad.
pub fn whole_keys(bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    let (text, _, is_binary) = encoding_rs::UTF_8.decode(&bytes);
    if bytes.first().and_then(|first| tag(*first)) == Some(PUBLIC_KEY) {
        check_packets(&bytes).map_err(|number| format!("key {number} {DAMAGED}"))?;
        return Ok(bytes);
    }
    let text = text.replace('\r', "");
    let blocks = armor::blocks(&text).map_err(|position| format!("{position} {DAMAGED}"))?;
    if blocks.is_empty() {
        return Err("it holds no OpenPGP key; name the repository's .asc or .gpg file".into());
    }
    if is_binary && text.contains('\0') {
        return Err("it mixes armored and binary keys; convert them to one form with gpg".into());
    }
    for block in &blocks {
        if packets_of(block)
            .is_none_or(|packets| packets.is_empty() || check_packets(&packets).is_err())
        {
            return Err(format!("{} {DAMAGED}", block.position));
        }
    }
    Ok(blocks.iter().map(Block::text).collect::<String>().into())
}

/// Decodes a block without its headers and its checksum.
fn packets_of(block: &Block) -> Option<Vec<u8>> {
    let lines = block.body.lines().map(str::trim);
    let is_checksum = |line: &str| line.starts_with('=') && line.len() == 5;
    let data = lines.filter(|line| !line.contains(':') && !is_checksum(line));
    BASE64_STANDARD.decode(data.collect::<String>()).ok()
}

/// Fails with the number of the key in which the packets break off.
fn check_packets(mut bytes: &[u8]) -> Result<(), usize> {
    let mut keys = 0;
    while !bytes.trim_ascii().is_empty() {
        let starts_key = bytes
            .first()
            .and_then(|first| tag(*first))
            .is_none_or(|tag| tag == PUBLIC_KEY);
        keys += usize::from(starts_key);
        bytes = after_packet(bytes).ok_or(keys.max(1))?;
    }
    Ok(())
}

/// Returns the tag of the packet that starts with this byte, if one can.
fn tag(first: u8) -> Option<u8> {
    let tag = if first & NEW_FORMAT == 0 {
        first >> 2 & 0x0f
    } else {
        first & 0x3f
    };
    (first & PACKET != 0).then_some(tag)
}

/// Returns what follows the first packet, by the lengths of RFC 9580, section 4.2. A key has no packet of
/// partial or unstated length.
fn after_packet(bytes: &[u8]) -> Option<&[u8]> {
    let (first, rest) = bytes.split_first()?;
    tag(*first)?;
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    };
    let (length, body) = match (first & NEW_FORMAT != 0, rest) {
        (true, [length @ ..192, body @ ..]) => (usize::from(*length), body),
        (true, [high @ 192..224, low, body @ ..]) => (number(&[high - 192, *low]) + 192, body),
        (true, [255, a, b, c, d, body @ ..]) => (number(&[*a, *b, *c, *d]), body),
        (false, _) if first & 3 != 3 => {
            let (length, body) = rest.split_at_checked(1 << (first & 3))?;
            (number(length), body)
        }
        _ => return None,
    };
    body.get(length..)
}
