//! What the two ends of a slot move say to each other, once the link is open.
//!
//! The source opens with [`Hello`], which the target repeats if that is the very move that it expects.
//!
//! The source then sends records and requests. After a request it sends nothing until the target has answered. A target
//! that gives up sends its reason unasked, and closes the link. Requests and answers are JSON.

use std::io::{self, BufRead};

use picket_protocol::frame::{HEADER_LEN, Header, MESSAGE, RawFrame, unexpected};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{ClusterId, MoveId};
use serde::{Deserialize, Serialize};

use super::code::{Library, Script};
use crate::fanout::frame::{self, LONGEST_PAYLOAD};

const RECORDS: u8 = b'l';
/// A part of a request that goes on in the next frame.
const MESSAGE_PART: u8 = b'p';

/// Ids are small numbers. Another cluster's node at a reused address may well expect the same one, and sentinels that
/// were restored from a backup hand them out again.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub cluster: ClusterId,
    pub id: MoveId,
    pub slots: SlotSet,
}

pub enum Message<'a> {
    /// The next bytes of the log records. They may end anywhere.
    Records(&'a [u8]),
    Request(Request),
}

/// In the order in which they come.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Give up now if these could not be added.
    CheckLibraries(Vec<Library>),
    /// Make all that has come durable, here and on the counted replicas.
    Store,
    CacheScripts(Vec<Script>),
    /// Hold flushes until the move ends. It is repeated for as long as the answer is [`Answer::NotYet`].
    HoldFlushes,
    /// The slots are held, and all their changes have come. Add these libraries, and then store.
    Finish(Vec<Library>),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    NotYet,
    GaveUp(String),
}

impl<'a> Message<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Records(bytes) => {
                for payload in bytes.chunks(LONGEST_PAYLOAD) {
                    RawFrame { tag: RECORDS, payload }.encode(&mut out);
                }
            }
            Self::Request(request) => {
                let json = serde_json::to_vec(request).expect("requests are plain data");
                let mut parts = json.chunks(LONGEST_PAYLOAD).peekable();
                while let Some(payload) = parts.next() {
                    let tag = if parts.peek().is_some() { MESSAGE_PART } else { MESSAGE };
                    RawFrame { tag, payload }.encode(&mut out);
                }
            }
        }
        out
    }

    /// `None` at the end of the link.
    pub fn read(link: &mut impl BufRead, payload: &'a mut Vec<u8>) -> io::Result<Option<Self>> {
        if link.fill_buf()?.is_empty() {
            return Ok(None);
        }
        payload.clear();
        loop {
            let mut header = [0; HEADER_LEN];
            link.read_exact(&mut header)?;
            let Header { tag, payload_len } = Header::decode(header, LONGEST_PAYLOAD)?;
            let start = payload.len();
            payload.resize(start + payload_len, 0);
            link.read_exact(&mut payload[start..])?;
            match tag {
                RECORDS if start == 0 => return Ok(Some(Self::Records(payload))),
                MESSAGE => return Ok(Some(Self::Request(serde_json::from_slice(payload)?))),
                MESSAGE_PART => {}
                _ => return Err(unexpected()),
            }
        }
    }
}

impl Answer {
    pub fn encode(&self) -> Vec<u8> {
        frame::message(self)
    }

    /// The answer at the start of `bytes`, once it is whole.
    pub fn parse(bytes: &[u8]) -> io::Result<Option<Self>> {
        match RawFrame::parse(bytes, LONGEST_PAYLOAD)? {
            Some(RawFrame { tag: MESSAGE, payload }) => Ok(Some(serde_json::from_slice(payload)?)),
            Some(_) => Err(unexpected()),
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_may_be_longer_than_a_frame() {
        let source = vec![b'x'; LONGEST_PAYLOAD];
        let library = serde_json::json!({ "name": "big", "functions": [], "source": source });
        let library = serde_json::from_value(library).unwrap();
        let bytes = Message::Request(Request::Finish(vec![library])).encode();
        let mut payload = Vec::new();
        let message = Message::read(&mut &bytes[..], &mut payload).unwrap();
        assert!(matches!(message, Some(Message::Request(Request::Finish(read))) if read[0].source == source));
    }
}
