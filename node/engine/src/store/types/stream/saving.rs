//! Writes a stream in RDB format, at once or in steps while it changes, and takes one in piece by piece.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use picket_rdb::write::{self, StreamWriter};
use picket_rdb::{PendingEntry, StreamId, ValueType};

use super::entries::{Node, SAVED_NODE_LEN};
use super::{Consumer, Delivery, Group, Stream};
use crate::structures::garbage::Garbage;
use crate::structures::undo::UndoMeter;

/// The most bytes of a consumer's pending ids that one step writes.
const IDS_IN_A_STEP: usize = 16 << 10;

/// What a save in steps has still to write, apart from the entries and the pending entries, which have undos.
pub(super) struct Saving {
    writer: StreamWriter,
    /// What comes next once the entries are written.
    encoded: VecDeque<Vec<u8>>,
    groups: VecDeque<SavedGroup>,
}

struct SavedGroup {
    name: Box<[u8]>,
    header: Vec<u8>,
    /// Each consumer's encoding, in steps. Its pending ids are added as the group's pending entries go by.
    consumers: BTreeMap<Arc<[u8]>, Vec<Vec<u8>>>,
}

impl Stream {
    pub(super) fn value_type(&self) -> ValueType {
        let mut consumers = self.groups.values().flat_map(|group| group.consumers().values());
        let has_active_times = consumers.any(|consumer| consumer.active_at != Some(consumer.seen_at));
        StreamWriter::value_type(&self.summary(), self.groups.len(), has_active_times)
    }

    pub(super) fn save_at_once(&self, out: &mut Vec<u8>) {
        let writer = StreamWriter::begin(out, self.value_type(), self.entries.saved_node_count());
        self.entries.nodes().for_each(|node| write_node(&writer, out, node));
        writer.summary(out, &self.summary(), self.groups.len());
        for (name, group) in self.groups.iter() {
            write_group_header(&writer, out, name, group);
            group.pending().iter().for_each(|(&id, delivery)| write_pending_entry(&writer, out, id, delivery));
            write::length(out, group.consumers().len());
            for consumer in group.consumers().values() {
                write_consumer_header(&writer, out, consumer);
                consumer.pending.iter().for_each(|&id| writer.pending_id(out, id));
            }
        }
    }
}

impl Stream {
    pub(super) fn begin_snapshot(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        let writer = StreamWriter::begin(out, self.value_type(), self.entries.saved_node_count());
        let summary = encode(|out| writer.summary(out, &self.summary(), self.groups.len()));
        let groups = self.groups.iter().map(|(name, group)| SavedGroup::new(&writer, name, group)).collect();
        self.saving.begin(Saving { writer, encoded: [summary].into(), groups });
        self.entries.begin_snapshot(meter);
        self.groups.begin_snapshot(meter);
    }

    pub(super) fn read_snapshot(&mut self, out: &mut Vec<u8>) -> bool {
        let Saving { writer, encoded, groups } = self.saving.state();
        if let Some(node) = self.entries.read_snapshot() {
            write_node(writer, out, &node);
            return true;
        }
        if let Some(bytes) = encoded.pop_front() {
            out.extend(bytes);
            return true;
        }
        let Some(group) = groups.front_mut() else { return false };
        out.append(&mut group.header);
        if let Some((id, delivery)) = self.groups.read_snapshot(&group.name) {
            write_pending_entry(writer, out, id, &delivery);
            writer.pending_id(group.room_for_id(&delivery.owner), id);
        } else {
            write::length(out, group.consumers.len());
            encoded.extend(std::mem::take(&mut group.consumers).into_values().flatten());
            groups.pop_front();
        }
        true
    }

    pub(super) fn end_snapshot(&mut self) -> Garbage {
        self.saving.end().followed_by(self.entries.end_snapshot()).followed_by(self.groups.end_snapshot())
    }
}

impl SavedGroup {
    fn new(writer: &StreamWriter, name: &[u8], group: &Group) -> Self {
        let consumers = group.consumers().values().map(|consumer| {
            (Arc::clone(&consumer.name), vec![encode(|out| write_consumer_header(writer, out, consumer))])
        });
        let header = encode(|out| write_group_header(writer, out, name, group));
        Self { name: name.into(), header, consumers: consumers.collect() }
    }

    fn room_for_id(&mut self, owner: &[u8]) -> &mut Vec<u8> {
        let steps = self.consumers.get_mut(owner).expect("the group knew the owner of each pending entry");
        if steps.last().is_some_and(|last| last.len() >= IDS_IN_A_STEP) {
            steps.push(Vec::with_capacity(IDS_IN_A_STEP));
        }
        steps.last_mut().expect("the header is there")
    }
}

fn encode(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

fn write_node(writer: &StreamWriter, out: &mut Vec<u8>, node: &Node) {
    let mut entries = node.entries();
    while entries.len() > 0 {
        writer.node(out, entries.clone().take(SAVED_NODE_LEN).map(|entry| (entry.id, entry.fields())));
        entries.nth(SAVED_NODE_LEN - 1);
    }
}

fn write_group_header(writer: &StreamWriter, out: &mut Vec<u8>, name: &[u8], group: &Group) {
    writer.group(out, name, group.last_delivered, group.entries_read, group.pending().len());
}

fn write_pending_entry(writer: &StreamWriter, out: &mut Vec<u8>, id: StreamId, delivery: &Delivery) {
    writer.pending_entry(out, PendingEntry { id, delivered_at: delivery.at, deliveries: delivery.count });
}

fn write_consumer_header(writer: &StreamWriter, out: &mut Vec<u8>, consumer: &Consumer) {
    writer.consumer(out, &consumer.name, consumer.seen_at, consumer.active_at, consumer.pending.len());
}
