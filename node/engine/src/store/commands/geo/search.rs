//! Finding the places within a circle or a box.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, KeyPositions, Keys, Outcome};
use picket_protocol::resp::{Args, Double, OwnedArgs, Reply};

use super::{point, unit, write_distance, write_point};
use crate::store::Value;
use crate::store::commands::sort::keep_first;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::sorted_set::SortedSet;
use crate::structures::geo::{Area, Point, Shape};
use crate::structures::score_index::{Cut, Direction};

pub const FAMILY: Family = Family {
    group: Group::Geo,
    commands: &[
        Command::read("geosearch", -7, geosearch, "Returns the places within a circle or a box."),
        Command::write("geosearchstore", -8, geosearchstore, "Stores the places within a circle or a box.")
            .keys(Keys::FIRST_TWO),
        Command::write("georadius", -6, georadius::<true>, "An old form of GEOSEARCH, around a point.")
            .keys(Keys::Custom(radius_keys)),
        Command::write("georadiusbymember", -5, georadiusbymember::<true>, "An old form of GEOSEARCH, around a place.")
            .keys(Keys::Custom(radius_keys)),
        Command::read("georadius_ro", -6, georadius::<false>, "GEORADIUS without its options to store."),
        Command::read("georadiusbymember_ro", -5, georadiusbymember::<false>, "GEORADIUSBYMEMBER that cannot store."),
    ],
};

/// Which options a command has, besides those that all have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Radius { may_store: bool },
    Search,
    SearchStore,
}

#[derive(Default)]
struct Search<'a> {
    center: Option<Point>,
    /// With the unit of distances, in meters.
    shape: Option<(Shape, f64)>,
    order: Option<Direction>,
    count: Option<usize>,
    /// The first that are found will do, rather than the nearest.
    takes_any: bool,
    with_distance: bool,
    with_score: bool,
    with_point: bool,
    destination: Option<&'a [u8]>,
    stores_distances: bool,
}

struct Hit<'a> {
    name: &'a [u8],
    score: f64,
    distance: f64,
}

fn radius_keys(request: Args) -> KeyPositions {
    let mut options = request.from(5);
    let mut run = 0..0;
    while let Some(option) = options.next() {
        if matches!(&*keyword(option), b"STORE" | b"STOREDIST") && options.next().is_some() {
            let end = request.len() - options.len();
            run = end - 1..end;
        }
    }
    KeyPositions { lone: Some(1), run, gap: 0 }
}

fn geosearch(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    run(db, &args[0], reply, Dialect::Search, args.from(1), |_| Ok(Search::default()))
}

fn geosearchstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let search = Search { destination: Some(args.at(0)), ..Search::default() };
    run(db, &args[1], reply, Dialect::SearchStore, args.from(2), |_| Ok(search))
}

fn georadius<const MAY_STORE: bool>(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    run(db, &args[0], reply, Dialect::Radius { may_store: MAY_STORE }, args.from(5), |_| {
        Ok(Search { center: Some(point(args.from(1))?), shape: Some(circle(args.from(3))?), ..Search::default() })
    })
}

fn georadiusbymember<const MAY_STORE: bool>(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    run(db, &args[0], reply, Dialect::Radius { may_store: MAY_STORE }, args.from(4), |set| {
        let center = Some(place(set, &args[1])?);
        let shape = (!set.is_empty()).then(|| circle(args.from(2))).transpose()?;
        Ok(Search { center, shape, ..Search::default() })
    })
}

/// `begin` reads the words that come before the `options`.
fn run<'a>(
    db: &mut Db,
    key: &[u8],
    reply: &mut Reply,
    dialect: Dialect,
    options: Args<'a>,
    begin: impl FnOnce(Value<SortedSet>) -> Outcome<Search<'a>>,
) -> Outcome {
    let packing = db.settings.packing;
    let set = db.read(key)?.unwrap_or(SortedSet::EMPTY);
    let mut search = begin(set)?;
    search.read_options(options, dialect, set)?;
    search.check(dialect)?;
    let hits = search.find(set);
    let Some(destination) = search.destination else {
        reply.array(hits.len());
        hits.iter().for_each(|hit| search.write(hit, reply));
        return Ok(());
    };
    let score = |hit: &Hit| if search.stores_distances { hit.distance } else { hit.score };
    let found = SortedSet::collect(&mut hits.iter().map(|hit| (hit.name, score(hit))).collect::<Vec<_>>(), &packing);
    reply.count(hits.len());
    let scores: Vec<_> = hits.iter().map(|hit| Double::new(score(hit))).collect();
    let places = scores.iter().zip(&hits).flat_map(|(score, hit)| [score.as_bytes(), hit.name]);
    let adding = OwnedArgs::new([b"ZADD", destination].into_iter().chain(places).collect::<Vec<_>>());
    db.put_or_remove(
        destination,
        found,
        if dialect == Dialect::SearchStore { "geosearchstore" } else { "georadiusstore" },
    );
    // Sines differ in their last bit from one machine to another, so the log gets what was found.
    db.log_as(&[b"DEL", destination]);
    if !scores.is_empty() {
        db.log_as(&adding.args().collect::<Vec<_>>());
    }
    Ok(())
}

impl<'a> Search<'a> {
    fn read_options(&mut self, mut args: Args<'a>, dialect: Dialect, set: Value<SortedSet>) -> Outcome {
        let is_search = !matches!(dialect, Dialect::Radius { .. });
        let mut is_from_member = None;
        while let Some(option) = args.next() {
            match &*keyword(option) {
                b"WITHDIST" => self.with_distance = true,
                b"WITHHASH" => self.with_score = true,
                b"WITHCOORD" => self.with_point = true,
                b"ANY" => self.takes_any = true,
                b"ASC" => self.order = Some(Direction::Rising),
                b"DESC" => self.order = Some(Direction::Falling),
                b"COUNT" => match parse::integer(parse::value(&mut args)?)? {
                    ..=0 => return Err(Error::new("ERR COUNT must be > 0")),
                    count => self.count = Some(count as usize),
                },
                option @ (b"STORE" | b"STOREDIST") if dialect == (Dialect::Radius { may_store: true }) => {
                    (self.destination, self.stores_distances) = (Some(parse::value(&mut args)?), option != b"STORE");
                }
                b"STOREDIST" if dialect == Dialect::SearchStore => self.stores_distances = true,
                b"FROMMEMBER" if is_search && *is_from_member.get_or_insert(true) => {
                    self.center = Some(place(set, parse::value(&mut args)?)?);
                }
                b"FROMLONLAT" if is_search && !*is_from_member.get_or_insert(false) => {
                    self.center = Some(point(parse::values(&mut args, 2)?)?);
                }
                b"BYRADIUS" if is_search && !matches!(self.shape, Some((Shape::Box { .. }, _))) => {
                    self.shape = Some(circle(parse::values(&mut args, 2)?)?);
                }
                b"BYBOX" if is_search && !matches!(self.shape, Some((Shape::Circle { .. }, _))) => {
                    self.shape = Some(rectangle(parse::values(&mut args, 3)?)?);
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(())
    }

    fn check(&self, dialect: Dialect) -> Outcome {
        let (command, store) = match dialect {
            Dialect::SearchStore => ("geosearchstore", "GEOSEARCHSTORE"),
            _ => ("geosearch", "STORE option in GEORADIUS"),
        };
        let mistake = if self.destination.is_some() && self.detail_count() > 0 {
            format!("ERR {store} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if self.center.is_none() {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {command}")
        } else if self.shape.is_none() && !matches!(dialect, Dialect::Radius { .. }) {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {command}")
        } else if self.takes_any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".to_owned()
        } else {
            return Ok(());
        };
        Err(mistake.into())
    }

    /// Distances are in the search's unit.
    fn find<'s>(&self, set: Value<'s, SortedSet>) -> Vec<Hit<'s>> {
        let Some((center, (shape, unit))) = self.center.zip(self.shape) else { return Vec::new() };
        let area = Area { center, shape };
        let count = self.count.unwrap_or(usize::MAX);
        let candidates = area.score_ranges().flat_map(|scores| {
            set.range(
                set.ranks_between(Cut::BeforeScore(scores.start), Cut::BeforeScore(scores.end)),
                Direction::Rising,
            )
        });
        let hits = candidates.filter_map(|(name, score)| {
            area.measure(Point::from_score(score)).map(|distance| Hit { name, score, distance: distance / unit })
        });
        let mut hits: Vec<_> = hits.take(if self.takes_any { count } else { usize::MAX }).collect();
        if let Some(order) = self.order.or((self.count.is_some() && !self.takes_any).then_some(Direction::Rising)) {
            keep_first(&mut hits, count, |one, other| {
                order.direct(one.distance.total_cmp(&other.distance)).then_with(|| one.name.cmp(other.name))
            });
        }
        hits
    }

    fn detail_count(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_score) + usize::from(self.with_point)
    }

    fn write(&self, hit: &Hit, reply: &mut Reply) {
        if self.detail_count() > 0 {
            reply.array(1 + self.detail_count());
        }
        reply.bulk(hit.name);
        if self.with_distance {
            write_distance(reply, hit.distance);
        }
        if self.with_score {
            reply.integer(hit.score as i64);
        }
        if self.with_point {
            write_point(reply, Point::from_score(hit.score));
        }
    }
}

/// In a set that does not exist, any point will do.
fn place(set: Value<SortedSet>, name: &[u8]) -> Outcome<Point> {
    let point = set.score(name).map(Point::from_score).or(set.is_empty().then(Point::default));
    point.ok_or(Error::new("ERR could not decode requested zset member"))
}

fn circle(args: Args) -> Outcome<(Shape, f64)> {
    let radius = length(&args[0], "ERR need numeric radius")?;
    if radius < 0.0 {
        return Err(Error::new("ERR radius cannot be negative"));
    }
    unit(&args[1]).map(|unit| (Shape::Circle { radius: radius * unit }, unit))
}

fn rectangle(args: Args) -> Outcome<(Shape, f64)> {
    let width = length(&args[0], "ERR need numeric width")?;
    let height = length(&args[1], "ERR need numeric height")?;
    if width < 0.0 || height < 0.0 {
        return Err(Error::new("ERR height or width cannot be negative"));
    }
    unit(&args[2]).map(|unit| (Shape::Box { width: width * unit, height: height * unit }, unit))
}

fn length(word: &[u8], error: &'static str) -> Outcome<f64> {
    parse::float(word).map_err(|_| Error::new(error))
}
