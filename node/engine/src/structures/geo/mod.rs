//! Places on Earth as scores: the 52-bit geohashes of Redis, on which nearby places have nearby numbers.
//!
//! The arithmetic is done in the same order as Redis does it, so that coordinates and distances agree to the last digit.

mod area;

use std::ops::Range;

pub use area::{Area, Shape};

const EARTH_RADIUS: f64 = 6_372_797.560_856;
const MAX_LONGITUDE: f64 = 180.0;
/// Where the square Mercator map ends.
const MAX_LATITUDE: f64 = 85.051_128_78;
/// How many times a score halves the map along each axis.
const FINEST: u32 = 26;

/// In degrees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

/// One of the rectangles that come of halving the map `level` times along each axis.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cell {
    column: u32,
    row: u32,
    level: u32,
}

impl Point {
    pub fn is_on_map(self) -> bool {
        self.longitude.abs() <= MAX_LONGITUDE && self.latitude.abs() <= MAX_LATITUDE
    }

    pub fn score(self) -> f64 {
        Cell::around(self, FINEST, MAX_LATITUDE).bits() as f64
    }

    /// The middle of the score's cell. Any score gives some point.
    #[inline]
    pub fn from_score(score: f64) -> Self {
        let bits = if score < 0.0 { (score as i64).cast_unsigned() } else { score as u64 };
        let cell = Cell { column: gather(bits >> 1), row: gather(bits), level: FINEST };
        let middle = |span: Range<f64>, most: f64| ((span.start + span.end) / 2.0).clamp(-most, most);
        Self { longitude: middle(cell.longitudes(), MAX_LONGITUDE), latitude: middle(cell.latitudes(), MAX_LATITUDE) }
    }

    /// The standard geohash, whose map reaches the poles. Its last letter is beyond a score's precision.
    pub fn geohash(self) -> [u8; 11] {
        const LETTERS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let (bits, mut letters) = (Cell::around(self, FINEST, 90.0).bits(), [b'0'; 11]);
        for (index, letter) in letters[..10].iter_mut().enumerate() {
            *letter = LETTERS[(bits >> (47 - 5 * index) & 31) as usize];
        }
        letters
    }

    /// Along a great circle, in meters.
    #[inline]
    pub fn distance(self, other: Self) -> f64 {
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.distance_north_south(other);
        }
        let latitude = self.latitude.to_radians();
        let other_latitude = other.latitude.to_radians();
        let along = ((other_latitude - latitude) / 2.0).sin();
        let haversine = along * along + latitude.cos() * other_latitude.cos() * across * across;
        2.0 * EARTH_RADIUS * haversine.sqrt().min(1.0).asin()
    }

    #[inline]
    fn distance_north_south(self, other: Self) -> f64 {
        EARTH_RADIUS * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }
}

impl Cell {
    /// A point on the map's eastern or northern edge falls in a cell just beyond it.
    fn around(point: Point, level: u32, max_latitude: f64) -> Self {
        let index = |degrees: f64, most: f64| ((degrees + most) / (2.0 * most) * f64::from(1 << level)) as u32;
        Self { column: index(point.longitude, MAX_LONGITUDE), row: index(point.latitude, max_latitude), level }
    }

    /// The map wraps around in both directions.
    fn neighbour(self, east: i32, north: i32) -> Self {
        let step =
            |index: u32, by: i32| if by == 0 { index } else { index.wrapping_add_signed(by) % (1 << self.level) };
        Self { column: step(self.column, east), row: step(self.row, north), ..self }
    }

    fn bits(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST - self.level))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }

    #[inline]
    fn longitudes(self) -> Range<f64> {
        self.span(self.column, MAX_LONGITUDE)
    }

    #[inline]
    fn latitudes(self) -> Range<f64> {
        self.span(self.row, MAX_LATITUDE)
    }

    #[inline]
    fn span(self, index: u32, most: f64) -> Range<f64> {
        let edge = |index: f64| -most + index / f64::from(1 << self.level) * (2.0 * most);
        edge(index.into())..edge(f64::from(index) + 1.0)
    }
}

/// At index `n`, runs of two to the `n` ones between as many zeros.
const STRIPES: [u64; 6] = {
    let (mut stripes, mut n) = ([0; 6], 0);
    while n < 6 {
        stripes[n] = u64::MAX / ((1 << (1 << n)) + 1);
        n += 1;
    }
    stripes
};

/// Puts a zero before each bit.
fn spread(number: u32) -> u64 {
    (0..5).rfold(number.into(), |bits, n| (bits | bits << (1 << n)) & STRIPES[n])
}

/// Keeps every other bit.
#[inline]
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & STRIPES[0], |bits, n| (bits | bits >> (1 << n)) & STRIPES[n + 1]) as u32
}
