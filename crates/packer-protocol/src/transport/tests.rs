use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use fastrand::Rng;

use super::frame::{ACK, Body, FIN, Frame, RST, SYN, WINDOW};
use super::session::{MAX_STREAMS, Session};

fn any_frame(rng: &mut Rng) -> Frame {
    let body = match rng.u8(0..4) {
        0 => Body::Data((0..rng.usize(0..300)).map(|_| rng.u8(..)).collect()),
        1 => Body::Credit(rng.u32(..)),
        2 => Body::Ping(rng.u32(..)),
        _ => Body::GoAway(rng.u32(0..2)),
    };
    Frame::new(rng.u32(0..6), rng.u16(0..16), body)
}

/// A session, and Packer's end of its socket.
fn connect() -> (Session, BufReader<UnixStream>) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Session::serve(ours).unwrap(), BufReader::new(theirs))
}

fn send(peer: &BufReader<UnixStream>, stream: u32, flags: u16, body: Body) {
    let bytes = Frame::new(stream, flags, body).encode();
    peer.get_ref().write_all(&bytes).unwrap();
}

fn next(peer: &mut BufReader<UnixStream>) -> Frame {
    Frame::decode(peer).unwrap().unwrap()
}

#[test]
fn frames_survive_a_round_trip_and_no_prefix_decodes() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let frame = any_frame(&mut rng);
        let bytes = frame.encode();
        assert_eq!(Frame::decode(&mut &bytes[..]).unwrap(), Some(frame));
        assert!(Frame::decode(&mut &bytes[..rng.usize(1..bytes.len())]).is_err());
    }
}

#[test]
fn a_damaged_frame_is_an_error_or_exactly_what_was_sent() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..5000 {
        let mut bytes = any_frame(&mut rng).encode();
        bytes[rng.usize(0..12)] = rng.u8(..);
        if let Ok(Some(frame)) = Frame::decode(&mut &bytes[..]) {
            assert!(bytes.starts_with(&frame.encode()));
        }
    }
}

#[test]
fn an_oversized_frame_is_refused_by_its_header() {
    let header = [0, 0, 0, 0, 0, 0, 0, 1, 255, 255, 255, 255];
    let error = Frame::decode(&mut &header[..]).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[test]
fn pings_are_answered_while_nothing_reads_a_stream() {
    let (_session, mut peer) = connect();
    send(&peer, 1, SYN, Body::Data(vec![0; WINDOW as usize]));
    send(&peer, 0, SYN, Body::Ping(7));
    assert_eq!(next(&mut peer), Frame::new(1, ACK, Body::Credit(0)));
    assert_eq!(next(&mut peer), Frame::new(0, ACK, Body::Ping(7)));
}

#[test]
fn a_long_write_stays_within_its_credit() {
    let (session, mut peer) = connect();
    let message: Vec<_> = (0..1_500_000_u32).map(|n| (n % 251) as u8).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| (&session.open().unwrap()).write_all(&message).unwrap());
        assert_eq!(next(&mut peer), Frame::new(2, SYN, Body::Credit(0)));
        let mut received = Vec::new();
        let mut credit = WINDOW;
        while let Body::Data(data) = next(&mut peer).body {
            credit = credit.checked_sub(data.len() as u32).expect("an overrun");
            received.extend(data);
            if credit == 0 {
                credit = 100_000;
                send(&peer, 2, 0, Body::Credit(credit));
            }
        }
        assert!(received == message);
    });
}

#[test]
fn a_stream_ends_after_its_data_and_a_reset_is_an_error() {
    let (session, peer) = connect();
    send(&peer, 1, SYN | FIN, Body::Data(b"last".to_vec()));
    send(&peer, 3, SYN | RST, Body::Credit(0));
    let read = || std::io::read_to_string(&session.accept().unwrap());
    assert_eq!(read().unwrap(), "last");
    assert!(read().is_err());
}

#[test]
fn a_peer_that_claims_too_much_is_cut_off() {
    let full = Frame::new(1, SYN, Body::Data(vec![0; WINDOW as usize]));
    let open = |n| Frame::new(2 * n as u32 + 1, SYN, Body::Credit(0));
    for (frames, cause) in [
        (vec![full, Frame::new(1, 0, Body::Data(vec![0]))], "overran"),
        ((0..=MAX_STREAMS).map(open).collect(), "more than"),
        (vec![open(0), open(0)], "twice"),
    ] {
        let (session, mut peer) = connect();
        for frame in frames {
            send(&peer, frame.stream, frame.flags, frame.body);
        }
        peer.read_to_end(&mut Vec::new()).unwrap();
        let error = (&session.accept().unwrap()).read_to_end(&mut Vec::new());
        assert!(error.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn any_run_of_frames_ends_every_stream() {
    let mut rng = Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..200 {
        let (session, peer) = connect();
        let frames = (0..20).flat_map(|_| any_frame(&mut rng).encode());
        let bytes: Vec<_> = frames.collect();
        peer.get_ref().write_all(&bytes).unwrap();
        peer.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        while let Ok(stream) = session.accept() {
            let mut received = Vec::new();
            let _ = (&stream).read_to_end(&mut received);
            assert!(received.len() < bytes.len());
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}
