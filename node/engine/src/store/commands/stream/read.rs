//! Reading several streams at once, alone or as a group's consumer, and waiting for their next entries.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, KeyPositions, Millis, Outcome};
use picket_protocol::resp::{Args, OwnedArgs, Reply};

use super::groups::as_consumer;
use super::wire::{self, IdText, parse_id, text, write_entry};
use crate::store::keyspace::{Db, Wait};
use crate::store::types::stream::{Entries, Group, Stream, StreamId};
use crate::store::{Kind, Value};

/// The first half of the words after STREAMS.
pub fn keys(request: Args) -> KeyPositions {
    let mut at = 1;
    while let Some(word) = request.get(at) {
        at += match &*keyword(word) {
            b"STREAMS" if (request.len() - at) % 2 == 1 => {
                return KeyPositions { run: at + 1..at + 1 + (request.len() - at) / 2, ..KeyPositions::default() };
            }
            b"GROUP" => 3,
            b"BLOCK" | b"COUNT" => 2,
            b"NOACK" => 1,
            _ => break,
        };
    }
    KeyPositions::default()
}

struct Request<'a> {
    keys: Args<'a>,
    ids: Args<'a>,
    count: usize,
    /// Whether to wait, and until when.
    block: Option<Option<Millis>>,
    /// A group and its consumer.
    names: Option<(&'a [u8], &'a [u8])>,
    acknowledges_at_once: bool,
}

impl<'a> Request<'a> {
    fn parse(mut args: Args<'a>, for_group: bool, now: Millis) -> Outcome<Self> {
        let misplaced =
            |option| format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead.");
        let mut count = 0;
        let mut block = None;
        let mut names = None;
        let mut acknowledges_at_once = false;
        loop {
            match &*keyword(parse::value(&mut args)?) {
                b"COUNT" => count = parse::integer(parse::value(&mut args)?)?,
                b"BLOCK" => block = Some(parse::timeout_millis(parse::value(&mut args)?, now)?),
                b"GROUP" if !for_group && args.len() > 1 => return Err(misplaced("GROUP").into()),
                b"GROUP" => names = Some((parse::value(&mut args)?, parse::value(&mut args)?)),
                b"NOACK" if !for_group => return Err(misplaced("NOACK").into()),
                b"NOACK" => acknowledges_at_once = true,
                b"STREAMS" if !args.is_empty() => break,
                _ => return Err(Error::SYNTAX),
            }
        }
        if args.len() % 2 == 1 {
            let (name, id) = if for_group { ("xreadgroup", "ID or '>'") } else { ("xread", "ID, '+', or '$'") };
            return Err(format!(
                "ERR Unbalanced '{name}' list of streams: for each stream key an {id} must be specified."
            )
            .into());
        }
        let keys = args.slice(0..args.len() / 2);
        let ids = args.from(args.len() / 2);
        let count = if count > 0 { count as usize } else { usize::MAX };
        Ok(Self { keys, ids, count, block, names, acknowledges_at_once })
    }

    /// `serve` writes the entries of one stream, and says whether they belong in the reply. Says whether any did.
    fn reply(
        &self,
        reply: &mut Reply,
        mut serve: impl FnMut(&'a [u8], &'a [u8], &mut Reply) -> Outcome<bool>,
    ) -> Outcome<bool> {
        let open = reply.open();
        let mut served = 0;
        for (key, id) in self.keys.zip(self.ids) {
            let start = reply.len();
            if !reply.is_resp3() {
                reply.array(2);
            }
            reply.bulk(key);
            if serve(key, id, reply)? { served += 1 } else { reply.truncate(start) }
        }
        match served {
            0 => reply.null_array(),
            _ => reply.close(open, if reply.is_resp3() { Reply::map } else { Reply::array }, served),
        }
        Ok(served > 0)
    }
}

pub fn xread(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    const ONLY_FOR_GROUPS: &str =
        "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.";
    let request = Request::parse(args, false, db.now())?;
    let was_served = request.reply(reply, |key, id, reply| {
        let entries = &db.read::<Stream>(key)?.unwrap_or(Value::EMPTY).stream().entries;
        let start = match id {
            b">" => return Err(Error::new(ONLY_FOR_GROUPS)),
            b"$" => None,
            b"+" => entries.last().map(|entry| entry.id),
            _ => parse_id(id)?.next(),
        };
        let write = |start| reply.array_of(entries.rising(start..=StreamId::MAX).take(request.count), write_entry);
        Ok(start.map_or(0, write) > 0)
    })?;
    if let Some(deadline) = request.block.filter(|_| !was_served) {
        let mut retry = OwnedArgs::default();
        retry.begin(1 + args.len());
        retry.push(b"XREAD");
        args.take(args.len() - request.ids.len()).for_each(|word| retry.push(word));
        for (key, id) in request.keys.zip(request.ids) {
            let last = text(db.peek(key).and_then(|entry| entry.value()).unwrap_or(Value::EMPTY).stream().last_id);
            retry.push(if id == b"$" { last.as_ref() } else { id });
        }
        db.block(Wait { retry_as: Some(retry), ..Wait::new(request.keys, Kind::Stream, deadline) });
    }
    Ok(())
}

pub fn xreadgroup(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let request = Request::parse(args, true, db.now())?;
    let now = db.now();
    let (group, consumer) = request.names.ok_or(Error::new("ERR Missing GROUP option for XREADGROUP"))?;
    // Nothing is handed out unless all of the request is right.
    for (key, id) in request.keys.zip(request.ids) {
        if !db.read::<Stream>(key)?.is_some_and(|value| value.stream().groups.contains_key(group)) {
            return Err(wire::no_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        parse_history_start(id)?;
    }
    if request.acknowledges_at_once {
        // Entries that do not stay pending would never be handed out again.
        let unread = request.keys.zip(request.ids).filter(|(_, id)| *id == b">");
        let bytes = unread.map(|(key, _)| room_for_unread(db, key, group, request.count)).sum();
        db.check_reply(reply, bytes)?;
    }
    let was_served = request.reply(reply, |key, id, reply| {
        let history_start = parse_history_start(id)?;
        let delivered = as_consumer(db, key, group, consumer, |entries, summary, group| {
            if let Some(start) = history_start {
                return repeat_pending(entries, group, consumer, start, request.count, now, reply);
            }
            let unread = group.last_delivered.next().map(|start| entries.rising(start..=StreamId::MAX));
            reply.array_of(unread.into_iter().flatten().take(request.count), |reply, entry| {
                write_entry(reply, entry);
                group.advance(entry.id, summary);
                if !request.acknowledges_at_once {
                    group.assign(entry.id, consumer, now, 1);
                }
            })
        })?;
        Ok(delivered > 0 || history_start.is_some())
    })?;
    if let Some(deadline) = request.block.filter(|_| !was_served) {
        db.block(Wait { wake_on_loss: true, ..Wait::new(request.keys, Kind::Stream, deadline) });
    }
    Ok(())
}

/// The room that a reply needs for a stream's key, and the next `count` entries of one of its groups.
fn room_for_unread(db: &Db, key: &[u8], group: &[u8], count: usize) -> usize {
    let stream = db.peek(key).and_then(|entry| entry.value::<Stream>()).expect("the group's stream exists").stream();
    let unread = stream.groups[group].last_delivered.next().map(|start| stream.entries.rising(start..=StreamId::MAX));
    let entries = unread.into_iter().flatten().take(count).map(|entry| {
        let fields = entry.fields().flat_map(|(name, value)| [name.len(), value.len()]);
        Reply::most_bytes_for(fields.chain([size_of::<IdText>()]))
    });
    Reply::most_bytes_for(entries.chain([key.len()]))
}

/// The first id that a consumer wants to see again, or `None` if it wants new entries.
fn parse_history_start(word: &[u8]) -> Outcome<Option<StreamId>> {
    match word {
        b">" => Ok(None),
        &[sign @ (b'$' | b'+')] => Err(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this \
             consumer by specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an \
             empty result set.",
            char::from(sign)
        )
        .into()),
        _ => Ok(parse_id(word)?.next()),
    }
}

/// Writes a consumer's pending entries from `start` on, and says how many.
fn repeat_pending(
    entries: &Entries,
    group: &mut Group,
    consumer: &[u8],
    start: StreamId,
    count: usize,
    now: Millis,
    reply: &mut Reply,
) -> usize {
    let ids: Vec<_> = group.consumers()[consumer].pending.range(start..).take(count).copied().collect();
    reply.array_of(ids, |reply, id| {
        if let Some(entry) = entries.get(id) {
            write_entry(reply, entry);
            group.repeat(id, now);
        } else {
            reply.array(2);
            reply.bulk(text(id));
            reply.null_array();
        }
    })
}
