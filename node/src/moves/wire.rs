//! What the two ends of a slot move say to each other, once the link is open.
//!
//! The source opens with [`Hello`], which the target repeats if that is the very move that it expects.
//!
//! The source then sends messages: a tag (1 byte), a length (8) and a payload. After a request it sends nothing until the
//! target has answered with a line of JSON. A target that gives up sends its reason unasked, and closes the link.

use std::io::{self, BufRead, Read};

use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{ClusterId, MoveId};
use serde::{Deserialize, Serialize};

use super::code::{Library, Script};
use crate::log::frame::unexpected;

const RECORDS: u8 = b'l';
const REQUEST: u8 = b'm';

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
        let framed = |tag, payload: &[u8]| [&[tag][..], &(payload.len() as u64).to_le_bytes(), payload].concat();
        match self {
            Self::Records(bytes) => framed(RECORDS, bytes),
            Self::Request(request) => framed(REQUEST, &serde_json::to_vec(request).expect("requests are plain data")),
        }
    }

    /// `None` at the end of the link.
    pub fn read(link: &mut impl BufRead, payload: &'a mut Vec<u8>) -> io::Result<Option<Self>> {
        if link.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = [0; 9];
        link.read_exact(&mut header)?;
        let [tag, length @ ..] = header;
        let length = u64::from_le_bytes(length);
        payload.clear();
        if link.take(length).read_to_end(payload)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match tag {
            RECORDS => Ok(Some(Self::Records(payload))),
            REQUEST => Ok(Some(Self::Request(serde_json::from_slice(payload)?))),
            _ => Err(unexpected()),
        }
    }
}

impl Answer {
    pub fn encode(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("answers are plain data");
        line.push(b'\n');
        line
    }
}
