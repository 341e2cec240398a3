//! Sets: packed while they are small, then a hash table.

mod integers;
mod member;
mod small;

use std::borrow::Cow;

use fastrand::Rng;
pub use integers::combine_integers;
pub use member::Member;
use picket_rdb::{self as rdb, Extent, ValueType, write};
use small::Small;

use super::repeats;
use super::sampler::Sampler;
use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::digest::unordered;
use crate::store::keyspace::Edit;
use crate::store::{DataType, InvalidValue, Kind, NewValue, Value, ValueDigest};
use crate::structures::block::Block;
use crate::structures::garbage::Garbage;
use crate::structures::packed;
use crate::structures::table::{Bucket, Fetch, Table, block_item};
use crate::structures::undo::{InSnapshot, Part, TableUndo, UndoMeter};

const REPEATED_MEMBER: InvalidValue = InvalidValue("a set repeats a member");

#[derive(Clone)]
pub struct Set {
    table: Table<Stored>,
    /// Of the members.
    bytes: usize,
    undo: InSnapshot<TableUndo<Stored>>,
}

#[derive(Clone)]
struct Stored(Block);

impl Stored {
    #[inline]
    fn key(&self) -> &[u8] {
        &self.0
    }
}

block_item!(Stored);

impl Part for Stored {
    fn memory(&self) -> usize {
        self.0.memory()
    }
}

impl Set {
    /// What a missing key reads as.
    pub const EMPTY: Value<'static, Self> = Value::Packed(&[]);

    /// A set of `members`, which all differ, in the smallest form that suits them.
    pub fn collect(members: &[Member], packing: &Packing) -> NewValue<'static, Self> {
        small::pack(members, packing).map(|bytes| NewValue::Packed(Cow::Owned(bytes))).unwrap_or_else(|| {
            let mut set = Self { table: Table::with_capacity(members.len()), ..Self::empty(packing) };
            for group in members.chunks(16) {
                group.iter().for_each(|member| set.prefetch(member, Fetch::Slots));
                group.iter().for_each(|member| _ = set.insert(member));
            }
            NewValue::Large(set)
        })
    }

    /// The same from integers in rising order.
    pub fn collect_integers(numbers: &[i64], packing: &Packing) -> NewValue<'static, Self> {
        if numbers.len() <= packing.set_max_intset_entries {
            return NewValue::Packed(Cow::Owned(small::pack_integers(numbers)));
        }
        Self::collect(&numbers.iter().map(|&number| number.into()).collect::<Vec<_>>(), packing)
    }

    #[inline]
    fn insert(&mut self, member: &[u8]) -> bool {
        let hash = self.table.hash(member);
        let is_new = self.table.find(hash, member).is_none();
        if is_new {
            self.before_change(member);
            let block = Block::concat(&[member]);
            self.bytes += block.memory();
            self.table.insert(hash, Stored(block));
        }
        is_new
    }

    #[inline]
    fn remove(&mut self, member: &[u8]) -> bool {
        let Some(stored) = self.table.remove_key(member) else { return false };
        self.bytes -= stored.memory();
        if let Some(undo) = self.undo.running() {
            undo.note_removed(&self.table, stored);
        }
        true
    }

    #[inline]
    fn before_change(&mut self, member: &[u8]) {
        if let Some(undo) = self.undo.running() {
            undo.before_change(&self.table, member);
        }
    }
}

impl<'a> Value<'a, Set> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Self::Packed(bytes) => Small::new(bytes).len,
            Self::Large(set) => set.table.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.count() == 0
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        match self {
            Self::Packed(bytes) => Small::new(bytes).find(member).is_ok(),
            Self::Large(set) => set.table.get(member).is_some(),
        }
    }

    #[inline]
    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        let (packed, table) = match self {
            Self::Packed(bytes) => (bytes, None),
            Self::Large(set) => (&[][..], Some(set.table.iter())),
        };
        Small::new(packed).members().chain(table.into_iter().flatten().map(|stored| Member::Text(stored.key())))
    }

    /// As [`Table::scan`]. A packed set is one page.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> u64 {
        if let Self::Large(set) = self {
            return set.table.scan(cursor, count, |_, stored| visit(Member::Text(stored.key())));
        }
        self.members().for_each(visit);
        0
    }
}

impl<'a> Sampler for Value<'a, Set> {
    type Item = Member<'a>;

    fn size(self) -> usize {
        self.count()
    }

    fn items(self) -> impl Iterator<Item = Member<'a>> {
        self.members()
    }

    fn draw(self, rng: &mut Rng) -> Option<(Bucket, Member<'a>)> {
        let Self::Large(Set { table, .. }) = self else { return None };
        table.random(rng).map(|position| (position, Member::Text(table.at(position).key())))
    }

    fn item_at(self, index: usize) -> Option<Member<'a>> {
        let Self::Packed(bytes) = self else { return self.members().nth(index) };
        Small::new(bytes).member_at(index)
    }
}

impl Edit<'_, Set> {
    /// Says whether the member is new.
    #[inline]
    pub fn add(&mut self, member: &[u8]) -> bool {
        let Value::Packed(bytes) = self.value() else { return self.try_large(|set| set.insert(member)) };
        let small = Small::new(bytes);
        let packing = &self.settings().packing;
        match small.find(member) {
            Ok(_) => return false,
            Err(Some(gap)) if small.has_room(member, packing) => {
                let header = small.header_for(small.len + 1);
                match small.as_integer(member) {
                    Some(integer) => self.splice(gap..gap, &[&integer]),
                    None => self.splice(gap..gap, &[&packed::prefix(member), member]),
                }
                self.splice(header.0, &[&header.1]);
            }
            Err(_) => {
                let members: Vec<_> = small.members().chain([Member::Text(member)]).collect();
                self.set(Set::collect(&members, packing));
            }
        }
        true
    }

    /// Says whether the member was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let Value::Packed(bytes) = self.value() else {
            return self.try_large(|set| set.remove(member));
        };
        let small = Small::new(bytes);
        let Ok(range) = small.find(member) else { return false };
        let header = small.header_for(small.len - 1);
        self.splice(range, &[]);
        self.splice(header.0, &[&header.1]);
        true
    }
}

impl DataType for Set {
    const KIND: Kind = Kind::Set;
    const NAME: &str = "set";
    const EVENT_CLASS: EventClass = EventClass::Set;

    #[inline]
    fn is_empty(value: Value<Self>) -> bool {
        value.is_empty()
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        value.count() as u64
    }

    fn encoding(value: Value<Self>) -> &'static str {
        match value {
            Value::Packed(bytes) if Small::new(bytes).holds_integers() => "intset",
            Value::Packed(_) => "listpack",
            Value::Large(_) => "hashtable",
        }
    }

    fn memory(&self) -> usize {
        self.table.memory() + self.bytes
    }

    fn into_garbage(self) -> Garbage {
        Garbage::in_parts(self.table.into_items())
    }

    fn reallocate(&mut self, piece: usize) -> bool {
        self.table.reallocate(piece, |stored| stored.0.reallocate())
    }

    fn rdb_type(_: Value<Self>) -> ValueType {
        ValueType::Set
    }

    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        write::length(out, value.count());
        value.members().for_each(|member| write::string(out, &member));
    }

    #[inline]
    fn prefetch(&self, member: &[u8], fetch: Fetch) {
        self.table.prefetch(self.table.hash(member), fetch);
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        write::length(out, self.table.len());
        self.undo.begin(TableUndo::new(meter));
    }

    #[inline]
    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        self.undo.state().read(&self.table, |member| write::string(out, member.key()))
    }

    fn end_save(&mut self) -> Garbage {
        self.undo.end()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::Set(_))
    }

    fn load<'a>(saved: rdb::Value<'a>, packing: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let rdb::Value::Set(members) = saved else { return Err(InvalidValue::OTHER_TYPE) };
        let members: Vec<_> = members.map(Member::Text).collect();
        let set = Self::collect(&members, packing);
        let has_repeats = match &set {
            NewValue::Packed(_) => repeats(members.iter().map(|member| &member[..])),
            NewValue::Large(set) => set.table.len() < members.len(),
        };
        if has_repeats { Err(REPEATED_MEMBER) } else { Ok(set) }
    }

    fn empty(_: &Packing) -> Self {
        Self { table: Table::default(), bytes: 0, undo: InSnapshot::NONE }
    }

    fn add_piece(&mut self, piece: rdb::Value, _: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::Set(mut members) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        if members.all(|member| self.insert(member)) { Ok(()) } else { Err(REPEATED_MEMBER) }
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::Set(members) = piece else { unreachable!("the piece is of this type") };
        sum.add_up(unordered(members))
    }
}
