//! An `hcldec.ObjectSpec` in Go's gob: the definitions of its types, then the value.

use super::{Attribute, Kind};

type Bytes = Vec<u8>;

// The ids of gob's own types.
const BOOL: i64 = 1;
const INT: i64 = 2;
const UINT: i64 = 3;
const STRING: i64 = 6;
const INTERFACE: i64 = 8;

// The ids of our types: the top value, what its interfaces hold, and `cty.Type`, which encodes
// itself.
const OUTER: i64 = 65;
const INNER: i64 = 66;
const TYPE: i64 = 67;

pub fn object_spec(attributes: &[Attribute]) -> Bytes {
    let entry = |attribute: &Attribute| {
        let name = sized(attribute.name.as_bytes());
        let mut fields = vec![(0, name.clone()), (1, sized(&cty_type(attribute.kind)))];
        fields.extend(attribute.is_required.then(|| (2, uint(1))));
        [name, interface("*hcldec.AttrSpec", &record(&fields))].concat()
    };
    let map = [(1, int(STRING)), (2, int(INTERFACE))];
    let fields = [("Name", STRING), ("Type", TYPE), ("Required", BOOL)];
    // A top value that is not a struct comes after a zero.
    let mut value = [int(OUTER), uint(0), uint(attributes.len() as u64)].concat();
    value.extend(attributes.iter().flat_map(entry));
    [
        define(OUTER, "ObjectSpec", Shape::Map, &map),
        define_struct(INNER, "AttrSpec", &fields),
        define(TYPE, "Type", Shape::SelfEncoding, &[]),
        sized(&value),
    ]
    .concat()
}

/// Encodes a `cty.Type`, which is a whole gob stream of its own.
fn cty_type(kind: Kind) -> Bytes {
    let primitive = |letter: u8| {
        let name = "primitiveType";
        let definition = define_struct(INNER, name, &[("Kind", UINT)]);
        (name, definition, uint(letter.into()))
    };
    let collection = |name| {
        let definitions = [
            define_struct(INNER, name, &[("ElementTypeT", TYPE)]),
            define(TYPE, "Type", Shape::SelfEncoding, &[]),
        ];
        (name, definitions.concat(), sized(&cty_type(Kind::String)))
    };
    let (name, definitions, field) = match kind {
        Kind::Bool => primitive(b'B'),
        Kind::String => primitive(b'S'),
        Kind::List => collection("typeList"),
        Kind::Map => collection("typeMap"),
    };
    let name = format!("github.com/zclconf/go-cty/cty.{name}");
    let value = record(&[(1, interface(&name, &record(&[(0, field)])))]);
    [
        define_struct(OUTER, "gobType", &[("Version", INT), ("Impl", INTERFACE)]),
        definitions,
        sized(&[int(OUTER), value].concat()),
    ]
    .concat()
}

/// The field of gob's `wireType` that describes such a type.
enum Shape {
    Struct = 2,
    Map = 3,
    SelfEncoding = 4,
}

fn define(id: i64, name: &str, shape: Shape, details: &[(u64, Bytes)]) -> Bytes {
    let description = record(&[&[(0, named(name, id))], details].concat());
    sized(&[int(-id), record(&[(shape as u64, description)])].concat())
}

fn define_struct(id: i64, name: &str, fields: &[(&str, i64)]) -> Bytes {
    let mut list = uint(fields.len() as u64);
    list.extend(fields.iter().flat_map(|(name, id)| named(name, *id)));
    define(id, name, Shape::Struct, &[(1, list)])
}

fn named(name: &str, id: i64) -> Bytes {
    record(&[(0, sized(name.as_bytes())), (1, int(id))])
}

fn interface(go_type: &str, value: &[u8]) -> Bytes {
    [sized(go_type.as_bytes()), int(INNER), sized(value)].concat()
}

/// Encodes a struct. Each field comes after its distance from the field before.
fn record(fields: &[(u64, Bytes)]) -> Bytes {
    let mut bytes = Vec::new();
    let mut passed = 0;
    for (index, value) in fields {
        bytes.extend(uint(index + 1 - passed));
        bytes.extend(value);
        passed = index + 1;
    }
    bytes.push(0);
    bytes
}

/// Puts the length before `content`.
fn sized(content: &[u8]) -> Bytes {
    [&uint(content.len() as u64), content].concat()
}

/// Encodes a signed number as an unsigned one, with the sign in the lowest bit.
fn int(value: i64) -> Bytes {
    uint((value << 1 ^ value >> 63) as u64)
}

/// Encodes a number below 128 as one byte, and a larger one as its negated length in bytes and then
/// its big-endian bytes.
fn uint(value: u64) -> Bytes {
    if value < 0x80 {
        return vec![value as u8];
    }
    let digits = value.to_be_bytes().into_iter();
    let mut bytes: Bytes = digits.skip_while(|byte| *byte == 0).collect();
    bytes.insert(0, (bytes.len() as u8).wrapping_neg());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_back() {
        assert_eq!(uint(256), [0xfe, 1, 0]);
        assert_eq!(int(-129), [0xfe, 1, 1]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value = rng.i64(..) >> rng.u8(0..64);
            let unsigned = match int(value).as_slice() {
                [small @ ..0x80] => u64::from(*small),
                [count, digits @ ..] => {
                    assert_eq!(usize::from(count.wrapping_neg()), digits.len());
                    (digits.iter()).fold(0, |sum, digit| sum << 8 | u64::from(*digit))
                }
                [] => panic!("nothing for {value}"),
            };
            let half = (unsigned >> 1) as i64;
            assert_eq!(if unsigned & 1 == 0 { half } else { !half }, value);
        }
    }
}
