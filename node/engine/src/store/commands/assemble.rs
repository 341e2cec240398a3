//! `PICKET.ASSEMBLE`: `RESTORE` for a payload that is too long for one request.
//!
//! The payload is first pushed, piece by piece, onto a list in the key's slot. Pieces are then ordinary data, which the
//! log, replicas and slot moves carry in small records, and the key appears whole or not at all, whatever its type.
//! The list is used up while the value is built, so the node needs little more memory than the larger of the two.

use std::io::{self, BufReader, Cursor, Read};

use picket_commands::{Error, Flags, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};
use picket_rdb::{Key, PayloadReader, Seal};

use super::dump::{BAD_FORMAT, Restore, payload_error};
use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Edit, Entry};
use crate::store::types::list::List;
use crate::structures::deque::End;

const PIECE_LEN: usize = 128 << 10;

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[Command::write("picket.assemble", -4, assemble, "RESTORE, from a list of the payload's pieces.")
        .keys(Keys::FIRST_TWO)
        .with(Flags::DANGEROUS)],
};

/// Takes the key, the list, and then `RESTORE`'s time to live and options. The list is deleted once its checksum is
/// found right, even if it then holds no valid value.
fn assemble(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = &args[0];
    let pieces = &args[1];
    if key == pieces {
        return Err(Error::new("ERR source and destination objects are the same"));
    }
    let list = db.read::<List>(pieces)?.ok_or(Error::NO_SUCH_KEY)?;
    let seal = Seal::check(list.elements_from(0));
    let request = Restore::check(db, key, &args[2], args.from(3))?;
    let seal = seal.map_err(payload_error)?;

    let mut list = db.edit::<List>(pieces, "del")?.ok_or(Error::NO_SUCH_KEY)?;
    let built = build(&mut list, seal, &request);
    list.keep_unpublished();
    drop(list);
    let is_stored = built.map(|entry| request.store(db, entry));
    db.remove(pieces);
    if !matches!(is_stored, Ok(true)) {
        db.log_as(&[b"DEL", pieces]);
    }
    is_stored?;
    reply.ok();
    Ok(())
}

fn build(list: &mut Edit<List>, seal: Seal, request: &Restore) -> Outcome<Entry> {
    let packing = list.settings().packing;
    let payload = BufReader::new(Popper { list, element: Cursor::default() });
    let mut reader = PayloadReader::new(payload, seal, PIECE_LEN).map_err(payload_error)?;
    let (value, extent) = reader.next_piece().map_err(payload_error)?.ok_or(BAD_FORMAT)?;
    let first = Key { db: 0, name: request.key, deadline: request.deadline, value };
    let mut entry = Entry::load_first_piece(first, extent, &packing).map_err(|_| BAD_FORMAT)?;
    while let Some((value, extent)) = reader.next_piece().map_err(payload_error)? {
        entry.add_piece(value, extent, &packing).map_err(|_| BAD_FORMAT)?;
    }
    Ok(entry)
}

/// Reads a list's elements end to end, and removes each as it comes to it.
struct Popper<'a, 'db> {
    list: &'a mut Edit<'db, List>,
    element: Cursor<Vec<u8>>,
}

impl Read for Popper<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.element.position() == self.element.get_ref().len() as u64 {
            let Some(next) = self.list.value().elements_from(0).next().map(<[u8]>::to_vec) else { break };
            self.element = Cursor::new(next);
            self.list.pop(End::Left, 1);
        }
        self.element.read(out)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn a_key_appears_only_once_its_payload_is_whole() {
        check(
            r#"
            PICKET.ASSEMBLE k pieces 0 => -ERR no such key
            RPUSH pieces "\x00\x01bP\x00" "\xd9\x0eq\x00"
            PICKET.ASSEMBLE k pieces 0 => -ERR DUMP payload version or checksum are wrong
            SET k old
            RPUSH pieces "8\xb1uw"
            PICKET.ASSEMBLE k pieces 0 => -BUSYKEY Target key name already exists.
            PICKET.ASSEMBLE pieces pieces 0 REPLACE => -ERR source and destination objects are the same
            PICKET.ASSEMBLE k pieces 5000 REPLACE => OK
            GET k => "b"
            PTTL k => 5000
            EXISTS pieces => 0
            RPUSH pieces "\x00\x01bP\x00\xd9\x0eq\x008\xb1uw"
            PICKET.ASSEMBLE k pieces 1 ABSTTL REPLACE => OK
            EXISTS k pieces => 0
            "#,
        );
    }
}
