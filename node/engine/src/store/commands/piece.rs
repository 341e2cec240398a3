//! How a huge value reaches the target of a slot move: in many small commands, none of which holds up its clients.

use picket_commands::{Error, Flags, Group, Outcome, parse};
use picket_protocol::resp::{Args, Reply};
use picket_rdb::{Decoder, Extent, Key, Value};

use super::dump::payload_error;
use crate::event::{Event, EventClass};
use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Edit, Entry};
use crate::store::{DataType, InvalidValue, Kind, NewValue, for_kind};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[Command::write("picket.piece", 5, piece, "Adds a piece to a value.").with(Flags::INTERNAL)],
};

/// Subscribers hear no more of a key that arrives in pieces than of one that arrives whole.
const EVENT: Event = Event { class: EventClass::Unpublished, name: "restore" };

/// `key offset whole-length payload`: a [`picket_rdb::Piece`], whose value is as DUMP would give it.
fn piece(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = args.at(0);
    let number = |index| parse::integer_in(args.at(index), 0, i64::MAX).map(i64::cast_unsigned);
    let extent = Extent { offset: number(1)?, whole_len: number(2)? };
    let mut decoder = Decoder::default();
    let value = decoder.payload(&args[3]).map_err(payload_error)?;
    if db.existing(key).is_some() {
        for_kind!(Kind::of(&value).map_err(refusal)?, T => add_to::<T>(db, key, value, extent))?;
    } else {
        let first = Key { db: 0, name: key, deadline: None, value };
        let entry = Entry::load_first_piece(first, extent, &db.settings.packing).map_err(refusal)?;
        db.put_entry(entry, EVENT);
    }
    reply.ok();
    Ok(())
}

fn add_to<T: DataType>(db: &mut Db, key: &[u8], piece: Value, extent: Extent) -> Outcome {
    let packing = db.settings.packing;
    let mut edit = db.edit::<T>(key, EVENT.name)?.ok_or(Error::NO_SUCH_KEY)?;
    make_large(&mut edit).map_err(refusal)?;
    let added = edit.large_mut().add_piece(piece, extent, &packing);
    edit.keep_unpublished();
    added.map_err(refusal)
}

/// The earlier pieces may have been packed by now, if they came back from a snapshot.
fn make_large<T: DataType>(edit: &mut Edit<T>) -> Result<(), InvalidValue> {
    if let packed @ crate::store::Value::Packed(_) = edit.value() {
        let mut body = Vec::new();
        T::save(packed, &mut body);
        let mut decoder = Decoder::default();
        let value = decoder.value(T::rdb_type(packed), &body).expect("what a type saves can be read");
        let packing = edit.settings().packing;
        let mut large = T::empty(&packing);
        large.add_piece(value, Extent::default(), &packing)?;
        edit.repack(NewValue::Large(large));
    }
    Ok(())
}

fn refusal(invalid: InvalidValue) -> Error {
    format!("ERR {invalid}").into()
}
