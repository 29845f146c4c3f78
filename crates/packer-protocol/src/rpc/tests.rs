use std::io::{self, BufReader, Read};

use fastrand::Rng;

use super::{Message, Value};

fn any_text(rng: &mut Rng) -> String {
    (0..rng.usize(0..40)).map(|_| rng.char(..)).collect()
}

fn any_value(rng: &mut Rng, depth: u8) -> Value {
    let count = 0..rng.usize(0..5);
    match rng.u8(0..if depth == 0 { 6 } else { 8 }) {
        0 => Value::Nil,
        1 => rng.bool().into(),
        2 => (rng.i64(..) >> rng.u8(0..64)).into(),
        3 => rng.f64().into(),
        4 => any_text(rng).into(),
        5 => Value::Binary(any_text(rng).into_bytes()),
        6 => Value::Array(count.map(|_| any_value(rng, depth - 1)).collect()),
        _ => Value::Map(
            count
                .map(|_| (any_text(rng).into(), any_value(rng, depth - 1)))
                .collect(),
        ),
    }
}

fn any_message(rng: &mut Rng) -> Message {
    Message {
        method: any_text(rng),
        sequence: rng.u64(..) >> rng.u8(0..64),
        error: rng.bool().then(|| any_text(rng)),
        body: any_value(rng, 3),
    }
}

/// The bytes of a call, up to its body.
fn header() -> Vec<u8> {
    b"\x82\xadServiceMethod\xa6Ui.Say\xa3Seq\x05".to_vec()
}

#[test]
fn a_call_has_gos_field_names() {
    let bytes = [header(), b"\xa2hi".to_vec()].concat();
    let call = Message::decode(&mut &bytes[..]).unwrap().unwrap();
    assert_eq!((call.method.as_str(), call.sequence), ("Ui.Say", 5));
    assert_eq!(call.encode().unwrap(), bytes);
}

#[test]
fn messages_in_a_row_survive_a_round_trip_and_no_prefix_decodes() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let sent = [any_message(&mut rng), any_message(&mut rng)];
        let [first, second] = sent.each_ref().map(|message| message.encode().unwrap());
        assert!(Message::decode(&mut &first[..rng.usize(1..first.len())]).is_err());
        let bytes = [first, second].concat();
        let mut input = &bytes[..];
        let received: Vec<_> =
            std::iter::from_fn(|| Message::decode(&mut input).unwrap()).collect();
        assert_eq!(received, sent);
    }
}

#[test]
fn a_damaged_message_is_an_error_or_a_message() {
    let mut rng = Rng::with_seed(2);
    let mut errors = 0;
    for _ in 0..5000 {
        let mut bytes = any_message(&mut rng).encode().unwrap();
        for _ in 0..3 {
            let at = rng.usize(0..bytes.len());
            bytes[at] = rng.u8(..);
        }
        match Message::decode(&mut &bytes[..]) {
            Ok(message) => assert!(message.is_some()),
            Err(_) => errors += 1,
        }
    }
    assert!(errors > 1000);
}

#[test]
fn a_claimed_length_is_not_believed() {
    // Text, bytes, an extension, a list and a map, each of 4 Gi items.
    for marker in [0xdb, 0xc6, 0xc9, 0xdd, 0xdf] {
        let bytes = [header(), vec![marker, 255, 255, 255, 255]].concat();
        assert!(Message::decode(&mut &bytes[..]).is_err());
        let mut endless = BufReader::new(bytes.chain(io::repeat(0xcf)));
        let error = Message::decode(&mut endless).unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }
}

#[test]
fn endless_nesting_is_an_error() {
    let bytes = [header(), vec![0x91; 1 << 20]].concat();
    let error = Message::decode(&mut &bytes[..]).unwrap_err();
    assert!(format!("{error:#}").contains("depth"), "{error:#}");
}
