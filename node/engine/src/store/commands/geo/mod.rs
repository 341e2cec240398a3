//! Places, kept as the scores of a sorted set. Searching has a file of its own.

pub mod search;

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::sorted_set::Adding;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::sorted_set::SortedSet;
use crate::structures::geo::Point;

pub const FAMILY: Family = Family {
    group: Group::Geo,
    commands: &[
        Command::write("geoadd", -5, geoadd, "Adds places or moves them.").member_at(4).plain(),
        Command::read("geopos", -2, geopos, "Returns the coordinates of places.").member_at(2),
        Command::read("geohash", -2, geohash, "Returns the geohashes of places.").member_at(2),
        Command::read("geodist", -4, geodist, "Returns the distance between two places.").member_at(2),
    ],
};

fn geoadd(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut adding = Adding::default();
    let mut rest = args.from(1);
    while let Some(option) = rest.get(0) {
        match &*keyword(option) {
            b"NX" => adding.only_new = true,
            b"XX" => adding.only_old = true,
            b"CH" => adding.counts_changes = true,
            _ => break,
        }
        rest.next();
    }
    if !rest.len().is_multiple_of(3) || adding.only_new && adding.only_old {
        return Err(Error::SYNTAX);
    }
    let places = (0..rest.len()).step_by(3).map(|at| Ok((rest.at(at + 2), point(rest.from(at))?.score())));
    adding.apply(db, &args[0], places, reply)
}

fn geopos(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    describe(db, args, reply, |reply, point| match point {
        Some(point) => write_point(reply, point),
        None => reply.null_array(),
    })
}

fn geohash(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    describe(db, args, reply, |reply, point| reply.bulk_or_null(point.map(Point::geohash)))
}

fn describe(db: &mut Db, args: Args, reply: &mut Reply, write: fn(&mut Reply, Option<Point>)) -> Outcome {
    let set = db.read(&args[0])?.unwrap_or(SortedSet::EMPTY);
    reply.array(args.len() - 1);
    args.from(1).for_each(|name| write(reply, set.score(name).map(Point::from_score)));
    Ok(())
}

fn geodist(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 4 {
        return Err(Error::SYNTAX);
    }
    let unit = args.get(3).map_or(Ok(1.0), unit)?;
    let set = db.read(&args[0])?.unwrap_or(SortedSet::EMPTY);
    match set.score(&args[1]).zip(set.score(&args[2])) {
        Some((from, to)) => write_distance(reply, Point::from_score(from).distance(Point::from_score(to)) / unit),
        None => reply.null(),
    }
    Ok(())
}

/// From the first two of `args`.
fn point(args: Args) -> Outcome<Point> {
    let point @ Point { longitude, latitude } =
        Point { longitude: parse::float(&args[0])?, latitude: parse::float(&args[1])? };
    if point.is_on_map() {
        Ok(point)
    } else {
        Err(format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into())
    }
}

/// In meters.
fn unit(word: &[u8]) -> Outcome<f64> {
    match &*keyword(word) {
        b"M" => Ok(1.0),
        b"KM" => Ok(1000.0),
        b"FT" => Ok(0.3048),
        b"MI" => Ok(1609.34),
        _ => Err(Error::new("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn write_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// With four decimals.
fn write_distance(reply: &mut Reply, distance: f64) {
    let (mut text, mut rest) = ([b'.'; 24], (distance * 1e4).round_ties_even() as u64);
    let point = text.len() - 5;
    let mut start = text.len();
    while rest > 0 || start >= point {
        start -= if start == point + 1 { 2 } else { 1 };
        (text[start], rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    reply.bulk(&text[start..]);
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    const SICILY: &str = "GEOADD g 13.361389 38.115556 Palermo 15.087269 37.502669 Catania => 2\n";

    #[test]
    fn places_are_stored_and_measured_as_redis_does_it() {
        check(&format!(
            r#"{SICILY}
            ZSCORE g Palermo => "3479099956230698"
            GEOPOS g Palermo Rome => [["13.361389338970184", "38.1155563954963"], nil]
            GEOHASH g Palermo Catania => ["sqc8b49rny0", "sqdtr74hyu0"]
            GEODIST g Palermo Catania => "166274.1516"
            GEODIST g Palermo Catania mi => "103.3182"
            GEODIST g Palermo Palermo => "0.0000"
            GEOADD g XX CH 0 0 Palermo 0 0 Rome => 1
            GEOADD g 1 1 Rome 0 86 Pole => -ERR invalid longitude,latitude pair 0.000000,86.000000
            ZADD g -inf low inf high
            GEODIST g low high => "..."#
        ));
    }

    #[test]
    fn searches_filter_sort_and_store() {
        check(&format!(
            r#"{SICILY}
            GEORADIUS g 15 37 200 km WITHDIST WITHHASH COUNT 1 => [["Catania", "56.4413", 3479447370796909]]
            GEORADIUS g 15 37 200 km COUNT 1 ANY => ["Palermo"]
            GEORADIUS g 15 37 inf m DESC => ["Palermo", "Catania"]
            GEORADIUSBYMEMBER g Palermo 0 m => ["Palermo"]
            GEORADIUSBYMEMBER g Rome 1 m => -ERR could not decode requested zset member
            GEORADIUSBYMEMBER none Rome x m => []
            GEORADIUS_RO g 15 37 1 m STORE out => -ERR syntax error
            GEOSEARCH g FROMLONLAT 15 37 BYBOX 400 120 km => ["Catania"]
            GEOSEARCH g FROMLONLAT 15 37 ASC ASC => -ERR exactly one of BYRADIUS and BYBOX can be specified for geosearch
            GEOSEARCHSTORE out g FROMMEMBER Catania BYRADIUS 200 km STOREDIST => 2
            ZCOUNT out 166 167 => 1
            GEORADIUS g 0 0 1 m STORE out => 0
            DBSIZE => 1"#
        ));
    }
}
