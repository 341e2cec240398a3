//! Writes a stream: its entries in listpacks, then its summary and its consumer groups.

use super::{length, number, string, time};
use crate::format::{listpack_trailer_len, prefix, stream_flag};
use crate::{PendingEntry, StreamId, StreamSummary, ValueType};

/// Writes the body of a stream. The calls go in this order:
///
/// 1. [`begin`](Self::begin), then each [`node`](Self::node), then [`summary`](Self::summary);
/// 2. for each group: [`group`](Self::group), each [`pending_entry`](Self::pending_entry),
///    [`length`] with the number of consumers, and each [`consumer`](Self::consumer) followed by its
///    [`pending_id`](Self::pending_id)s.
pub struct StreamWriter {
    value_type: ValueType,
}

impl StreamWriter {
    /// The oldest encoding that loses nothing. `has_active_times` says whether some consumer's
    /// last successful read is not also its last attempt.
    pub fn value_type(summary: &StreamSummary, groups: usize, has_active_times: bool) -> ValueType {
        let has_history = summary.entries_added != summary.length || summary.max_deleted_id != StreamId::default();
        if has_active_times {
            ValueType::StreamWithActiveTimes
        } else if has_history || groups > 0 {
            ValueType::StreamWithHistory
        } else {
            ValueType::Stream
        }
    }

    pub fn begin(out: &mut Vec<u8>, value_type: ValueType, nodes: usize) -> Self {
        length(out, nodes);
        Self { value_type }
    }

    /// Writes a run of at least one entry. Redis keeps a node in one allocation, of some 100 entries.
    pub fn node<Fields, Bytes>(&self, out: &mut Vec<u8>, entries: impl Iterator<Item = (StreamId, Fields)> + Clone)
    where
        Fields: Iterator<Item = (Bytes, Bytes)> + Clone,
        Bytes: AsRef<[u8]>,
    {
        let (base, shared) = entries.clone().next().expect("a stream node has an entry");
        let shared_names = shared.map(|(name, _)| name);
        let shared_count = shared_names.clone().count();
        length(out, 16);
        raw_id(out, base);

        let mut pack = Listpack::begin(out);
        pack.integers([entries.clone().count() as i64, 0, shared_count as i64]);
        shared_names.clone().for_each(|name| pack.string(name.as_ref()));
        pack.integers([0]);
        for (id, fields) in entries {
            let count = fields.clone().count();
            let same_names = count == shared_count
                && fields.clone().zip(shared_names.clone()).all(|((own, _), shared)| own.as_ref() == shared.as_ref());
            let first_element = pack.elements;
            let flags = if same_names { stream_flag::SAME_FIELDS } else { 0 };
            pack.integers([flags, id.ms.wrapping_sub(base.ms) as i64, id.seq.wrapping_sub(base.seq) as i64]);
            if !same_names {
                pack.integers([count as i64]);
            }
            for (name, value) in fields {
                if !same_names {
                    pack.string(name.as_ref());
                }
                pack.string(value.as_ref());
            }
            pack.integers([(pack.elements - first_element) as i64]);
        }
        pack.finish();
    }

    pub fn summary(&self, out: &mut Vec<u8>, summary: &StreamSummary, groups: usize) {
        number(out, summary.length);
        id(out, summary.last_id);
        if self.value_type != ValueType::Stream {
            id(out, summary.first_id);
            id(out, summary.max_deleted_id);
            number(out, summary.entries_added);
        }
        length(out, groups);
    }

    pub fn group(
        &self,
        out: &mut Vec<u8>,
        name: &[u8],
        last_delivered: StreamId,
        entries_read: Option<u64>,
        pending_entries: usize,
    ) {
        string(out, name);
        id(out, last_delivered);
        number(out, entries_read.unwrap_or(u64::MAX));
        length(out, pending_entries);
    }

    pub fn pending_entry(&self, out: &mut Vec<u8>, entry: PendingEntry) {
        raw_id(out, entry.id);
        time(out, entry.delivered_at);
        number(out, entry.deliveries);
    }

    pub fn consumer(&self, out: &mut Vec<u8>, name: &[u8], seen_at: u64, active_at: Option<u64>, pending_ids: usize) {
        string(out, name);
        time(out, seen_at);
        if self.value_type == ValueType::StreamWithActiveTimes {
            time(out, active_at.unwrap_or(u64::MAX));
        }
        length(out, pending_ids);
    }

    pub fn pending_id(&self, out: &mut Vec<u8>, id: StreamId) {
        raw_id(out, id);
    }
}

fn id(out: &mut Vec<u8>, id: StreamId) {
    number(out, id.ms);
    number(out, id.seq);
}

fn raw_id(out: &mut Vec<u8>, id: StreamId) {
    out.extend(id.ms.to_be_bytes());
    out.extend(id.seq.to_be_bytes());
}

/// A listpack inside an RDB string, built in place; the lengths of both are filled in at the end.
struct Listpack<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    elements: usize,
}

impl<'a> Listpack<'a> {
    fn begin(out: &'a mut Vec<u8>) -> Self {
        out.extend([prefix::LENGTH_32, 0, 0, 0, 0]);
        let start = out.len();
        out.extend([0; 6]);
        Self { out, start, elements: 0 }
    }

    fn integers<const N: usize>(&mut self, values: [i64; N]) {
        for value in values {
            let bytes = value.to_le_bytes();
            match value {
                0..0x80 => self.element(&bytes[..1], &[]),
                -0x1000..0x1000 => self.element(&[0xC0 | bytes[1] & 0x1F], &bytes[..1]),
                -0x8000..0x8000 => self.element(&[0xF1], &bytes[..2]),
                -0x8000_0000..0x8000_0000 => self.element(&[0xF3], &bytes[..4]),
                _ => self.element(&[0xF4], &bytes),
            }
        }
    }

    fn string(&mut self, bytes: &[u8]) {
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        match bytes.len() {
            0..0x40 => self.element(&[0x80 | a], bytes),
            0x40..0x1000 => self.element(&[0xE0 | b, a], bytes),
            _ => self.element(&[0xF0, a, b, c, d], bytes),
        }
    }

    /// Each element ends in its own length, seven bits a byte, so that it can be read backwards.
    fn element(&mut self, head: &[u8], body: &[u8]) {
        self.out.extend_from_slice(head);
        self.out.extend_from_slice(body);
        let len = head.len() + body.len();
        let width = listpack_trailer_len(len);
        self.out.extend((0..width).rev().map(|place| {
            let continues = if place + 1 < width { 0x80 } else { 0 };
            (len >> (7 * place)) as u8 & 0x7F | continues
        }));
        self.elements += 1;
    }

    fn finish(self) {
        self.out.push(0xFF);
        let len = u32::try_from(self.out.len() - self.start).expect("a stream node is under 4 GiB");
        let elements = u16::try_from(self.elements).unwrap_or(u16::MAX);
        self.out[self.start - 4..][..4].copy_from_slice(&len.to_be_bytes());
        self.out[self.start..][..4].copy_from_slice(&len.to_le_bytes());
        self.out[self.start + 4..][..2].copy_from_slice(&elements.to_le_bytes());
    }
}
