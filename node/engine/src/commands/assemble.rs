//! `PICKET.ASSEMBLE`: `RESTORE` for a payload that is too long for one request.
//!
//! The payload is first pushed, piece by piece, onto a list in the key's slot. Pieces are then ordinary data, which the
//! log, replicas and slot moves carry in small records, and the key appears whole or not at all, whatever its type.

use picket_protocol::resp::{Args, Reply};

use super::dump;
use crate::command::{Command, Error, Family, Flags, Group, Keys, Outcome};
use crate::keyspace::Db;
use crate::types::list::List;

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[Command::write("picket.assemble", -4, assemble, "RESTORE, from a list of the payload's pieces.")
        .keys(Keys::FIRST_TWO)
        .with(Flags::DANGEROUS)],
};

/// Takes the key, the list, and then `RESTORE`'s time to live and options. The list is deleted if it succeeds.
fn assemble(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let (key, pieces) = (&args[0], &args[1]);
    if key == pieces {
        return Err(Error::new("ERR source and destination objects are the same"));
    }
    let list = db.read::<List>(pieces)?.ok_or(Error::NO_SUCH_KEY)?;
    let payload = list.elements_from(0).collect::<Vec<_>>().concat();
    let is_stored = dump::restore_payload(db, key, &args[2], &payload, args.from(3))?;
    db.remove(pieces);
    if !is_stored {
        db.log_as(&[b"DEL", pieces]);
    }
    reply.ok();
    Ok(())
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
