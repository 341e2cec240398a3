//! Scalable Bloom filters: when a layer is full, a larger one with half its error rate goes on top.
//!
//! The bits are stored and replicated, so the way from an item to its bits must never change.

use std::f64::consts::LN_2;
use std::ops::Range;

use picket_rdb::{self as rdb, BloomLayer, Extent, ValueType, write};
use xxhash_rust::xxh3::xxh3_128;

use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::digest::digest;
use crate::store::{DataType, InvalidValue, Kind, Value, ValueDigest};
use crate::structures::block::prefetch;
use crate::structures::garbage::Garbage;
use crate::structures::table::Fetch;
use crate::structures::undo::{ByteUndo, InSnapshot, UndoMeter};

/// In bytes. It is no setting, since a replay must refuse what the primary refused.
const LARGEST_LAYER: usize = 512 << 20;
/// As many as the least positive error rate asks for.
const MOST_HASHES: u64 = 1074;

#[derive(Clone)]
pub struct Bloom {
    /// At least one.
    layers: Vec<Layer>,
    /// How many times larger each layer is than the one before; zero if there is only ever one.
    pub expansion: u64,
    saving: InSnapshot<Saving>,
}

/// A save in steps.
struct Saving {
    /// For each layer that there was: its header, until that is written, and the undo of its bits.
    layers: Vec<(Vec<u8>, ByteUndo)>,
    /// The layer that is being written.
    current: usize,
}

#[derive(Clone)]
struct Layer {
    capacity: u64,
    items: u64,
    hashes: u64,
    error_rate: f64,
    bits: Box<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    DoesNotScale,
    TooLarge,
}

const OUT_OF_RANGE: InvalidValue = InvalidValue("a Bloom filter's numbers are out of range");

/// Whether a saved layer's numbers make sense for `size` bytes of bits.
fn is_sound(layer: &BloomLayer, size: usize) -> bool {
    size <= LARGEST_LAYER
        && (1..=8 * size as u64).contains(&layer.capacity)
        && layer.items <= layer.capacity
        && (1..=MOST_HASHES).contains(&layer.hashes)
        && layer.error_rate > 0.0
        && layer.error_rate < 1.0
}

impl Layer {
    fn new(capacity: u64, error_rate: f64) -> Result<Self, NoRoom> {
        let hashes = -error_rate.log2();
        let size = (capacity as f64 * hashes / LN_2 / 64.0).ceil() * 8.0;
        if size > LARGEST_LAYER as f64 {
            return Err(NoRoom::TooLarge);
        }
        Ok(Self { capacity, items: 0, hashes: hashes.ceil() as u64, error_rate, bits: vec![0; size as usize].into() })
    }

    /// With the numbers of `saved`, and `size` bytes of bits that are still to be filled in.
    fn blank(saved: &BloomLayer, size: usize) -> Result<Self, InvalidValue> {
        let &BloomLayer { capacity, items, hashes, error_rate, .. } = saved;
        if !is_sound(saved, size) {
            return Err(OUT_OF_RANGE);
        }
        Ok(Self { capacity, items, hashes, error_rate, bits: vec![0; size].into() })
    }

    fn write_header(&self, out: &mut Vec<u8>) {
        let &Self { capacity, items, hashes, error_rate, ref bits } = self;
        write::bloom_layer(out, &BloomLayer { capacity, items, hashes, error_rate, bits });
    }

    /// The byte and the mask of each of an item's bits.
    #[inline]
    fn places(&self, hash: u128) -> impl Iterator<Item = (usize, u8)> + use<> {
        const MULTIPLIER: u64 = 0xD134_2543_DE82_EF95;
        let mut state = hash as u64;
        let step = (hash >> 64) as u64;
        let bit_count = 8 * self.bits.len() as u128;
        (0..self.hashes).map(move |_| {
            state = state.wrapping_mul(MULTIPLIER).wrapping_add(step);
            let bit = ((u128::from(state) * bit_count) >> 64) as usize;
            (bit / 8, 1 << (bit % 8))
        })
    }
}

impl Bloom {
    pub const LARGEST_CAPACITY: u64 = 1 << 30;
    pub const LARGEST_EXPANSION: u64 = 1 << 15;

    /// The capacity is positive, and the error rate between 0 and 1.
    pub fn new(capacity: u64, error_rate: f64, expansion: u64) -> Result<Self, NoRoom> {
        // The rates of all the layers that may follow add up to that of the first.
        let first_rate = error_rate.min(0.25) / if expansion == 0 { 1.0 } else { 2.0 };
        Ok(Self { layers: vec![Layer::new(capacity, first_rate)?], expansion, saving: InSnapshot::NONE })
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.capacity).sum()
    }

    pub fn items(&self) -> u64 {
        self.layers.iter().map(|layer| layer.items).sum()
    }

    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    #[inline]
    pub fn may_hold(&self, item: &[u8]) -> bool {
        self.has_bits(xxh3_128(item))
    }

    /// Says whether the item is surely new.
    #[inline]
    pub fn add(&mut self, item: &[u8]) -> Result<bool, NoRoom> {
        let hash = xxh3_128(item);
        if self.has_bits(hash) {
            return Ok(false);
        }
        let Layer { capacity, items, error_rate, .. } = *self.top();
        if items == capacity {
            if self.expansion == 0 {
                return Err(NoRoom::DoesNotScale);
            }
            self.layers.push(Layer::new(capacity * self.expansion, error_rate / 2.0)?);
        }
        for (byte, mask) in self.top().places(hash) {
            self.top_bits_mut(byte..byte + 1)[0] |= mask;
        }
        self.layers.last_mut().expect("a filter has a layer").items += 1;
        Ok(true)
    }

    /// Only the top layer ever changes.
    #[inline]
    fn top_bits_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let top = self.layers.len() - 1;
        let bits = &mut self.layers[top].bits;
        if let Some((_, undo)) = self.saving.running().and_then(|saving| saving.layers.get_mut(top)) {
            undo.before_change(bits, range.clone());
        }
        &mut bits[range]
    }

    #[inline]
    fn has_bits(&self, hash: u128) -> bool {
        self.layers.iter().rev().any(|layer| layer.places(hash).all(|(byte, mask)| layer.bits[byte] & mask != 0))
    }

    #[inline]
    fn top(&self) -> &Layer {
        self.layers.last().expect("a filter has a layer")
    }
}

impl<'a> Value<'a, Bloom> {
    #[inline]
    pub fn filter(self) -> &'a Bloom {
        let Self::Large(filter) = self else { unreachable!("a filter is stored only once it is made") };
        filter
    }
}

impl DataType for Bloom {
    const KIND: Kind = Kind::Bloom;
    const NAME: &str = "MBbloom--";
    const EVENT_CLASS: EventClass = EventClass::Module;

    #[inline]
    fn is_empty(_: Value<Self>) -> bool {
        false
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        if let Value::Large(bloom) = value { bloom.top().items } else { 0 }
    }

    fn encoding(_: Value<Self>) -> &'static str {
        "raw"
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.layers.iter().map(|layer| size_of::<Layer>() + layer.bits.len()).sum::<usize>()
    }

    fn rdb_type(_: Value<Self>) -> ValueType {
        ValueType::Module
    }

    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        let filter = value.filter();
        write::bloom_header(out, filter.expansion, filter.layers.len());
        for layer in &filter.layers {
            layer.write_header(out);
            out.extend_from_slice(&layer.bits);
        }
        write::module_end(out);
    }

    #[inline]
    fn prefetch(&self, item: &[u8], fetch: Fetch) {
        if fetch == Fetch::Item {
            self.top().places(xxh3_128(item)).take(8).for_each(|(byte, _)| prefetch(&self.top().bits[byte]));
        }
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        write::bloom_header(out, self.expansion, self.layers.len());
        let layers = self.layers.iter().map(|layer| {
            let mut header = Vec::new();
            layer.write_header(&mut header);
            (header, ByteUndo::new(layer.bits.len(), meter))
        });
        self.saving.begin(Saving { layers: layers.collect(), current: 0 });
    }

    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        let Saving { layers, current } = self.saving.state();
        let Some((header, undo)) = layers.get_mut(*current) else {
            write::module_end(out);
            return false;
        };
        out.append(header);
        if !undo.read(&self.layers[*current].bits, out) {
            *current += 1;
        }
        true
    }

    fn end_save(&mut self) -> Garbage {
        self.saving.end()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::Bloom(_))
    }

    fn empty(_: &Packing) -> Self {
        Self { layers: Vec::new(), expansion: 0, saving: InSnapshot::NONE }
    }

    fn add_piece(&mut self, piece: rdb::Value, extent: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::Bloom(saved) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        if saved.expansion > Self::LARGEST_EXPANSION {
            return Err(OUT_OF_RANGE);
        }
        self.expansion = saved.expansion;
        for layer in &saved.layers {
            if extent.offset == 0 {
                self.layers.push(Layer::blank(layer, layer.bits.len().max(extent.whole_len as usize))?);
            }
            let range = extent.offset as usize..(extent.offset as usize).saturating_add(layer.bits.len());
            if self.layers.last().is_none_or(|top| range.end > top.bits.len()) {
                return Err(InvalidValue::OUT_OF_PLACE);
            }
            self.top_bits_mut(range).copy_from_slice(layer.bits);
        }
        Ok(())
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::Bloom(bloom) = piece else { unreachable!("the piece is of this type") };
        let layers = bloom.layers.iter().map(|layer| (layer.capacity, layer.items, layer.hashes, layer.bits));
        digest((bloom.expansion, sum.add_in_order(layers)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_filter_forgets_nothing_and_keeps_its_error_rate() {
        let mut filter = Bloom::new(100, 0.01, 2).unwrap();
        let items = |numbers: std::ops::Range<u32>| numbers.map(u32::to_le_bytes);
        items(0..10_000).for_each(|item| _ = filter.add(&item).unwrap());
        assert_eq!(filter.layer_count(), 7);
        assert!(items(0..10_000).all(|item| filter.may_hold(&item)));
        assert!(items(10_000..30_000).filter(|item| filter.may_hold(item)).count() < 240);
    }

    #[test]
    fn the_bits_of_an_item_are_the_same_in_every_version() {
        let mut filter = Bloom::new(4, 0.01, 0).unwrap();
        filter.add(b"picket").unwrap();
        assert_eq!(*filter.top().bits, [16, 66, 16, 4, 2, 0, 0, 0]);
    }
}
