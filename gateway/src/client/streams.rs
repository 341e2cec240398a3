//! What XREAD needs beyond other commands that block.

use bytes::Bytes;
use picket_commands::{Outcome, Spec};
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, OwnedArgs};

use super::Client;
use crate::routing::{CROSS_SLOT, Location, merge};

/// A name that looks like the option does no harm: the request then only goes alone.
pub fn has_block_option(command: &Spec, request: Args) -> bool {
    let keys_and_ids = 2 * command.keys.of(request).count();
    request.take(request.len() - keys_and_ids).any(|word| word.eq_ignore_ascii_case(b"BLOCK"))
}

impl Client {
    /// Replaces each `$` with the id that it stands for now. Sent again after a failover, it would stand for a later one,
    /// and the entries between would be missed.
    pub(super) async fn pin_last_ids(&mut self, command: &Spec, request: Args<'_>) -> Outcome<OwnedArgs> {
        let slot = match self.upstream.directory.map().locate(self.upstream.database, command, request) {
            Location::Slot(slot) if command.name == "xread" => slot,
            Location::SeveralSlots => return Err(CROSS_SLOT),
            _ => return Ok(request.into()),
        };
        let mut words: Vec<_> = request.map(Bytes::copy_from_slice).collect();
        let keys: Vec<_> = command.keys.of(request).collect();
        let ids = &mut words[request.len() - keys.len()..];
        for (key, id) in keys.into_iter().zip(ids).filter(|(_, id)| *id == "$") {
            let question = OwnedArgs::new([&b"XREAD"[..], b"STREAMS", key, b"+"]);
            let bundle = self.upstream.bundle(question.args(), Terms::empty());
            let reply = self.upstream.ask(slot, bundle).await?;
            // The request itself will get the same error.
            if !merge::is_error(&reply) {
                *id = id_of_only_entry(&reply).unwrap_or("0-0".into());
            }
        }
        Ok(OwnedArgs::new(words))
    }
}

/// The reply is `[[key, [[id, fields]]]]`, or in RESP3 `{key: [[id, fields]]}`.
fn id_of_only_entry(reply: &Bytes) -> Option<Bytes> {
    let stream = if reply[0] == b'%' { reply.clone() } else { merge::items(reply).pop()? };
    let entry = merge::items(&merge::items(&stream).pop()?).pop()?;
    merge::string(merge::items(&entry).first()?).map(Bytes::copy_from_slice)
}
