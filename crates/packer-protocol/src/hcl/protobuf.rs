//! The SDK's `HCL2Spec` message.

use super::{Attribute, Kind};

/// Field 3, `required`, as a varint with the value true.
const REQUIRED: &[u8] = &[3 << 3, 1];

pub fn object_spec(attributes: &[Attribute]) -> Vec<u8> {
    let entry = |attribute: &Attribute| {
        let name = field(1, attribute.name.as_bytes());
        let kind = field(2, &cty_type(attribute.kind));
        let required = if attribute.is_required { REQUIRED } else { &[] };
        let spec = field(2, &[&name, &kind, required].concat());
        field(1, &[name, field(2, &spec)].concat())
    };
    field(1, &attributes.iter().flat_map(entry).collect::<Vec<_>>())
}

fn cty_type(kind: Kind) -> Vec<u8> {
    let (choice, inner) = match kind {
        Kind::Bool => (1, b"cty.Bool".to_vec()),
        Kind::String => (1, b"cty.String".to_vec()),
        Kind::List => (2, cty_type(Kind::String)),
        Kind::Map => (3, cty_type(Kind::String)),
    };
    field(choice, &field(1, &inner))
}

/// A length-delimited field.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    // The low three bits are the wire type, which is 2 for a length-delimited field.
    let mut bytes = vec![number << 3 | 2];
    let mut length = content.len();
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(content);
    bytes
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fields_length_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..200).map(|_| rng.usize(0..40_000));
        for length in random.chain([0, 127, 128, 16_383, 16_384]) {
            let bytes = super::field(2, &vec![0; length]);
            let (last, rest) = bytes[1..bytes.len() - length].split_last().unwrap();
            assert!(*last < 0x80 && rest.iter().all(|byte| *byte >= 0x80));
            let add = |sum, byte: &u8| sum << 7 | usize::from(byte & 0x7f);
            assert_eq!(rest.iter().rev().fold(usize::from(*last), add), length);
        }
    }
}
