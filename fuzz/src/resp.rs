//! Requests and replies read the same however they are cut into pieces.

use fastrand::Rng;
use picket_protocol::resp::{Limits, Parser, ProtocolError, Value};

use crate::{Target, commands};

pub const TARGET: Target = Target { name: "resp", check, enrich };

const REPLIES: &[u8] =
    b"*9\r\n%1\r\n+a\r\n,2.5\r\n$2\r\nab\r\n$-1\r\n=6\r\ntxt:hi\r\n~1\r\n#t\r\n>1\r\n_\r\n-ERR\r\n:7\r\n(9\r\n";

fn check(input: &[u8]) {
    // The length decides how it is cut, so that all of the input is RESP.
    let step = 1 + input.len() % 23;
    for authenticated in [true, false] {
        let limits = Limits { max_bulk_len: 1 << 20, authenticated };
        assert_eq!(requests(input, step, limits), requests(input, usize::MAX, limits));
    }
    if let Ok(Some((value, length))) = Value::parse(input) {
        assert!(!value.to_string().contains(char::is_control));
        (0..length).rev().step_by(step).take(16).for_each(|cut| assert_eq!(Value::parse(&input[..cut]), Ok(None)));
    }
}

/// The words of each request in `bytes`, which arrive `step` at a time, and the error that ends them.
fn requests(bytes: &[u8], step: usize, limits: Limits) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
    let mut parser = Parser::default();
    let mut input = Vec::new();
    let mut found = Vec::new();
    for piece in bytes.chunks(step) {
        input.extend_from_slice(piece);
        loop {
            match parser.parse(&input, limits, 3) {
                Err(error) => return (found, Some(error)),
                Ok(()) if parser.waiting() == 0 => break,
                Ok(()) => found.push(parser.requests(&input).at(0).map(<[u8]>::to_vec).collect()),
            }
            parser.consume(1);
            input.drain(..parser.release());
        }
    }
    (found, None)
}

fn enrich(input: &mut Vec<u8>, rng: &mut Rng) {
    let request = commands::requests(rng, 1).remove(0);
    match rng.u8(..4) {
        0 => *input = REPLIES.to_vec(),
        1 => input.extend(format!("{request}\r\n").bytes()),
        _ => input.extend(request.encoded()),
    }
}
