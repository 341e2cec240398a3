//! The entries that a group has handed out: listing them, acknowledging them, and handing them to someone else.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Millis, Outcome, printable};
use picket_protocol::resp::{Args, Reply, parse_integer};

use super::groups::{as_consumer, progress};
use super::wire::{self, parse_id, text, write_entry};
use crate::store::keyspace::Db;
use crate::store::types::stream::{Delivery, Entries, Group, Stream, StreamId};

/// The group that the first two words name.
fn group<'a>(db: &'a mut Db, args: Args) -> Outcome<&'a Group> {
    let group = db.read::<Stream>(&args[0])?.and_then(|value| value.stream().groups.get(&args[1]));
    group.ok_or_else(|| wire::no_key_or_group(&args[0], &args[1], ""))
}

pub fn xack(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let Some(mut edit) = db.edit::<Stream>(args.at(0), "xack")? else {
        reply.count(0);
        return Ok(());
    };
    let acknowledge =
        |group: &mut Group| wire::parse_ids(args.from(2)).map(|ids| ids.filter(|&id| group.acknowledge(id)).count());
    reply.count(edit.try_large(|stream| stream.groups.change(&args[1], acknowledge).unwrap_or(Ok(0)))?);
    edit.note_result(edit.stream().groups.get(&args[1]).map_or(0, progress));
    edit.keep_quiet();
    Ok(())
}

pub fn xpending(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut rest = args.from(2);
    let mut least_idle = 0;
    let now = db.now();
    if rest.is_empty() {
        summarise(group(db, args)?, reply);
        return Ok(());
    }
    if (3..=6).contains(&rest.len()) && rest[0].eq_ignore_ascii_case(b"IDLE") {
        (least_idle, rest) = (parse::integer(&rest[1])?.max(0) as Millis, rest.from(2));
    }
    if !(3..=6).contains(&rest.len()) {
        return Err(Error::SYNTAX);
    }
    let count = parse::integer(&rest[2])?.max(0) as usize;
    let (start, end) = wire::parse_range(&rest[0], &rest[1])?.into_inner();
    let group = group(db, args)?;
    let owner = rest.get(3);
    let of_all = owner.is_none().then(|| group.pending().range(start..));
    let of_owner = owner.and_then(|name| group.consumers().get(name)).map(|owner| owner.pending.range(start..));
    let pending =
        of_all.into_iter().flatten().chain(of_owner.into_iter().flatten().map(|id| (id, &group.pending()[id])));
    let listed = pending.take_while(|(id, _)| **id <= end).filter(|(_, delivery)| delivery.idle(now) >= least_idle);
    reply
        .array_of(listed.take(count), |reply, (id, delivery)| write_delivery(reply, *id, delivery, delivery.idle(now)));
    Ok(())
}

pub fn write_delivery(reply: &mut Reply, id: StreamId, delivery: &Delivery, time: Millis) {
    reply.array(4);
    reply.bulk(text(id));
    reply.bulk(&delivery.owner);
    reply.integer(time as i64);
    reply.integer(delivery.count as i64);
}

fn summarise(group: &Group, reply: &mut Reply) {
    let ids = group.pending().keys().copied();
    reply.array(4);
    reply.count(ids.len());
    reply.bulk_or_null(ids.clone().next().map(text));
    reply.bulk_or_null(ids.clone().next_back().map(text));
    if ids.len() == 0 {
        return reply.null_array();
    }
    reply.array_of(group.consumers().values().filter(|consumer| !consumer.pending.is_empty()), |reply, consumer| {
        reply.array(2);
        reply.bulk(&consumer.name);
        reply.bulk_integer(consumer.pending.len());
    });
}

/// The terms on which a consumer takes entries over.
struct Claim<'a> {
    consumer: &'a [u8],
    now: Millis,
    least_idle: Millis,
    delivered_at: Millis,
    count: Option<u64>,
    /// Whether it takes entries that are not pending too.
    is_forced: bool,
    wants_only_ids: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Claimed {
    No,
    Yes,
    /// The entry was deleted, and so is no longer pending.
    Gone,
}

impl<'a> Claim<'a> {
    fn new(args: Args<'a>, now: Millis, error: &'static str) -> Outcome<Self> {
        let least_idle = parse_integer(&args[3]).ok_or(Error::new(error))?.max(0) as Millis;
        let consumer = args.at(2);
        Ok(Self { consumer, now, least_idle, delivered_at: now, count: None, is_forced: false, wants_only_ids: false })
    }

    /// Writes the entry if it gets it.
    fn take(&self, id: StreamId, entries: &Entries, group: &mut Group, reply: &mut Reply) -> Claimed {
        let Some(entry) = entries.get(id) else {
            return if group.acknowledge(id) { Claimed::Gone } else { Claimed::No };
        };
        let (count, next_count) = match group.pending().get(&id) {
            Some(delivery) if delivery.idle(self.now) >= self.least_idle => (delivery.count, delivery.next_count()),
            None if self.is_forced => (1, 2),
            _ => return Claimed::No,
        };
        let count = self.count.unwrap_or(if self.wants_only_ids { count } else { next_count });
        group.assign(id, self.consumer, self.delivered_at, count);
        if self.wants_only_ids {
            reply.bulk(text(id))
        } else {
            write_entry(reply, entry)
        }
        Claimed::Yes
    }
}

pub fn xclaim(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    group(db, args)?;
    let now = db.now();
    let mut claim = Claim::new(args, now, "ERR Invalid min-idle-time argument for XCLAIM")?;
    let ids = args.from(4).map_while(|word| parse_id(word).ok());
    let mut options = args.from(4 + ids.clone().count());
    let mut last_id = StreamId::MIN;
    let number =
        |word, option| parse_integer(word).ok_or_else(|| format!("ERR Invalid {option} option argument for XCLAIM"));
    let past_or_now = |time: i64| Millis::try_from(time).map_or(now, |time| time.min(now));
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"FORCE" => claim.is_forced = true,
            b"JUSTID" => claim.wants_only_ids = true,
            b"IDLE" if let Some(word) = options.next() => {
                claim.delivered_at = past_or_now((now as i64).saturating_sub(number(word, "IDLE")?));
            }
            b"TIME" if let Some(word) = options.next() => claim.delivered_at = past_or_now(number(word, "TIME")?),
            b"RETRYCOUNT" if let Some(word) = options.next() => {
                claim.count = number(word, "RETRYCOUNT")?.try_into().ok()
            }
            b"LASTID" if let Some(word) = options.next() => last_id = parse_id(word)?,
            _ => return Err(format!("ERR Unrecognized XCLAIM option '{}'", printable(option)).into()),
        }
    }
    let work = |entries: &Entries, _: &_, group: &mut Group| {
        let open = reply.open();
        let mut taken = 0;
        let mut has_changed = last_id > group.last_delivered;
        group.last_delivered = group.last_delivered.max(last_id);
        for id in ids {
            let claimed = claim.take(id, entries, group, reply);
            taken += usize::from(claimed == Claimed::Yes);
            has_changed |= claimed != Claimed::No;
        }
        reply.close(open, Reply::array, taken);
        has_changed
    };
    as_consumer(db, &args[0], &args[1], claim.consumer, work).map(drop)
}

pub fn xautoclaim(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    /// It looks at this many pending entries for each that it may take.
    const LOOKS: usize = 10;
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    let mut claim = Claim::new(args, db.now(), "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let start = wire::parse_start(&args[4])?;
    let mut options = args.from(5);
    let mut count = 100;
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"COUNT" => count = parse::at_least(parse::value(&mut options)?, 1, BAD_COUNT)?,
            b"JUSTID" => claim.wants_only_ids = true,
            _ => return Err(Error::SYNTAX),
        }
        if count > i64::MAX as usize / 16 {
            return Err(Error::new(BAD_COUNT));
        }
    }
    group(db, args)?;
    let work = |entries: &Entries, _: &_, group: &mut Group| {
        let first_from = |group: &Group, id| group.pending().range(id..).next().map(|(id, _)| *id);
        let mut items = reply.new_part();
        let mut taken = 0;
        let mut gone = Vec::new();
        let mut cursor = first_from(group, start);
        for _ in 0..count * LOOKS {
            let Some(id) = cursor.filter(|_| taken + gone.len() < count) else { break };
            match claim.take(id, entries, group, &mut items) {
                Claimed::No => {}
                Claimed::Yes => taken += 1,
                Claimed::Gone => gone.push(id),
            }
            cursor = id.next().and_then(|next| first_from(group, next));
        }
        reply.array(3);
        reply.bulk(text(cursor.unwrap_or_default()));
        reply.array(taken);
        reply.append(&items);
        reply.bulks(gone.iter().copied().map(text));
        taken + gone.len()
    };
    as_consumer(db, &args[0], &args[1], claim.consumer, work).map(drop)
}
