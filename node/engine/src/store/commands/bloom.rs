//! Bloom filters, with the replies of the RedisBloom module.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Outcome};
use picket_protocol::resp::{Args, Reply, parse_integer};

use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Edit};
use crate::store::types::bloom::{Bloom, NoRoom};
use crate::store::{DataType, NewValue, Value};

pub const FAMILY: Family = Family {
    group: Group::Bloom,
    commands: &[
        Command::read("bf.exists", 3, exists, "Says whether an item may have been added.").fast().member_at(2),
        Command::read("bf.mexists", -3, mexists, "Says that of several items.").fast().member_at(2),
        Command::read("bf.card", 2, card, "Returns how many items were new when they were added.").fast(),
        Command::read("bf.info", -2, info, "Describes a filter.").fast(),
        Command::write("bf.reserve", -4, reserve, "Creates a filter with an error rate and a capacity.").fast(),
        Command::write("bf.add", 3, add, "Adds an item, and says whether it is new.").member_at(2),
        Command::write("bf.madd", -3, madd, "Adds several items.").member_at(2),
        Command::write("bf.insert", -4, insert, "Adds several items, to a filter made as asked if there is none."),
    ],
};

const NOT_FOUND: Error = Error::new("ERR not found");

/// How a new filter is made.
#[derive(Clone, Copy)]
struct Shape {
    capacity: u64,
    error_rate: f64,
    expansion: u64,
}

impl Shape {
    const USUAL: Self = Self { capacity: 100, error_rate: 0.01, expansion: 2 };

    fn error_rate(word: &[u8]) -> Outcome<f64> {
        let rate = Some(parse::float(word).map_err(|_| Error::new("ERR bad error rate"))?);
        let rate = rate.filter(|&rate| rate > 0.0 && rate < 1.0);
        rate.ok_or(Error::new("ERR error rate must be in the range (0.000000, 1.000000)"))
    }

    fn capacity(word: &[u8]) -> Outcome<u64> {
        Self::number(word, "capacity", 1, Bloom::LARGEST_CAPACITY)
    }

    fn expansion(word: &[u8]) -> Outcome<u64> {
        Self::number(word, "expansion", 0, Bloom::LARGEST_EXPANSION)
    }

    fn number(word: &[u8], name: &str, least: u64, most: u64) -> Outcome<u64> {
        let number = parse_integer(word).ok_or_else(|| format!("ERR bad {name}"))?;
        let number = u64::try_from(number).ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("ERR {name} must be in the range [{least}, {most}]").into())
    }

    /// Makes the filter if the key is new.
    #[inline]
    fn open<'a>(self, db: &'a mut Db, key: &'a [u8], event: &'static str) -> Outcome<Edit<'a, Bloom>> {
        let mut edit = db.edit_or_create::<Bloom>(key, event)?;
        if edit.is_new() {
            let filter = Bloom::new(self.capacity, self.error_rate, self.expansion);
            edit.set(NewValue::Large(filter.map_err(|_| Error::new("ERR Insufficient memory to create filter"))?));
        }
        Ok(edit)
    }
}

fn refusal(reason: NoRoom) -> &'static str {
    match reason {
        NoRoom::DoesNotScale => "ERR non scaling filter is full",
        NoRoom::TooLarge => "ERR problem inserting into filter",
    }
}

/// As in the module, a key of another type holds no item.
fn holder<'a>(db: &'a mut Db, key: &[u8]) -> impl Fn(&[u8]) -> bool + use<'a> {
    let filter = db.read::<Bloom>(key).ok().flatten().map(Value::filter);
    move |item| filter.is_some_and(|filter| filter.may_hold(item))
}

fn exists(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.boolean(holder(db, &args[0])(&args[1]));
    Ok(())
}

fn mexists(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.array_of(args.from(1).map(holder(db, &args[0])), Reply::boolean);
    Ok(())
}

fn card(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.read::<Bloom>(&args[0])?.map_or(0, |value| value.filter().items() as i64));
    Ok(())
}

fn info(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 2 {
        return Err(Error::ARITY);
    }
    let filter = db.read::<Bloom>(&args[0])?.ok_or(NOT_FOUND)?.filter();
    let facts = [
        ("CAPACITY", "Capacity", Some(filter.capacity())),
        ("SIZE", "Size", Some(filter.memory() as u64)),
        ("FILTERS", "Number of filters", Some(filter.layer_count() as u64)),
        ("ITEMS", "Number of items inserted", Some(filter.items())),
        ("EXPANSION", "Expansion rate", Some(filter.expansion).filter(|&expansion| expansion > 0)),
    ];
    let asked = args.get(1).map(|word| {
        let index = facts.iter().position(|(option, ..)| word.eq_ignore_ascii_case(option.as_bytes()));
        index.map(|index| &facts[index..=index]).ok_or(Error::new("ERR Invalid information value"))
    });
    let facts = asked.unwrap_or(Ok(&facts))?;
    let has_names = facts.len() > 1 || reply.is_resp3();
    if has_names {
        reply.map(facts.len())
    } else {
        reply.array(1)
    }
    for (_, name, number) in facts {
        if has_names {
            reply.status(name);
        }
        match number {
            Some(number) => reply.integer(*number as i64),
            None => reply.null(),
        }
    }
    Ok(())
}

fn reserve(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let error_rate = Shape::error_rate(&args[1])?;
    let capacity = Shape::capacity(&args[2])?;
    let mut options = args.from(3);
    let mut expansion = None;
    let mut scales = true;
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"NONSCALING" => scales = false,
            b"EXPANSION" => expansion = Some(Shape::expansion(options.next().ok_or(Error::new("ERR no expansion"))?)?),
            _ => return Err(Error::SYNTAX),
        }
    }
    let expansion = match expansion {
        Some(1..) if !scales => return Err(Error::new("ERR Nonscaling filters cannot expand")),
        _ if !scales => 0,
        _ => expansion.unwrap_or(Shape::USUAL.expansion),
    };
    if !(Shape { capacity, error_rate, expansion }).open(db, args.at(0), "bf.reserve")?.is_new() {
        return Err(Error::new("ERR item exists"));
    }
    reply.ok();
    Ok(())
}

fn add(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let is_new = Shape::USUAL.open(db, args.at(0), "bf.add")?.try_large(|filter| filter.add(&args[1]));
    reply.boolean(is_new.map_err(|reason| Error::new(refusal(reason)))?);
    Ok(())
}

fn madd(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    add_all(Shape::USUAL.open(db, args.at(0), "bf.add")?, args.from(1), reply);
    Ok(())
}

/// The reply ends with the first item that finds no room.
fn add_all(mut edit: Edit<Bloom>, items: Args, reply: &mut Reply) {
    let mut has_room = true;
    let results = items.map_while(|item| {
        has_room.then(|| edit.try_large(|filter| filter.add(item))).inspect(|result| has_room = result.is_ok())
    });
    reply.array_of(results, |reply, result| match result {
        Ok(is_new) => reply.boolean(is_new),
        Err(reason) => reply.error(refusal(reason)),
    });
}

fn insert(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut rest = args.from(1);
    let mut shape = Shape::USUAL;
    let mut may_create = true;
    let mut scales = true;
    loop {
        let mut next = || rest.next().ok_or(Error::ARITY);
        match &*keyword(next()?) {
            b"CAPACITY" => shape.capacity = Shape::capacity(next()?)?,
            b"ERROR" => shape.error_rate = Shape::error_rate(next()?)?,
            b"EXPANSION" => shape.expansion = Shape::expansion(next()?)?,
            b"NOCREATE" => may_create = false,
            b"NONSCALING" => scales = false,
            b"ITEMS" => break,
            _ => return Err(Error::new("ERR Unknown argument received")),
        }
    }
    if rest.is_empty() {
        return Err(Error::ARITY);
    }
    if !may_create && db.existing(&args[0]).is_none() {
        return Err(NOT_FOUND);
    }
    let shape = Shape { expansion: if scales { shape.expansion } else { 0 }, ..shape };
    add_all(shape.open(db, args.at(0), "bf.add")?, rest, reply);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn a_filter_grows_unless_it_is_told_not_to() {
        check(
            r#"BF.RESERVE f 0.001 2 EXPANSION 3
            BF.RESERVE f 0.001 2 => -ERR item exists
            BF.MADD f a b a c => [1, 1, 0, 1]
            BF.MEXISTS f a d => [1, 0]
            BF.INFO f CAPACITY => [8]
            BF.CARD f => 3
            BF.INSERT g NOCREATE ITEMS a => -ERR not found
            BF.INSERT g CAPACITY 1 NONSCALING ITEMS a b c => [1, -ERR non scaling filter is full]
            BF.ADD g b => -ERR non scaling filter is full
            BF.INFO g => [Capacity, 1, Size, 96, Number of filters, 1, Number of items inserted, 1, Expansion rate, nil]"#,
        );
    }

    #[test]
    fn no_shape_takes_unbounded_memory() {
        check(
            r#"BF.RESERVE f 1e-300 1000000000 => -ERR Insufficient memory to create filter
            BF.RESERVE f 5e-324 1 => -ERR Insufficient memory to create filter
            BF.RESERVE f 0 1 => -ERR error rate must be in the range...
            BF.RESERVE f 0.1 0 => -ERR capacity must be in the range [1, 1073741824]
            DBSIZE => 0
            BF.INSERT f ERROR 1e-323 CAPACITY 1 ITEMS a b => [1, -ERR problem inserting into filter]"#,
        );
    }
}
