//! A circle or box on Earth, and the few ranges of scores that cover it.

use std::ops::Range;

use super::{Cell, EARTH_RADIUS, FINEST, MAX_LATITUDE, Point};

/// Half the width of the Mercator map, in meters.
const HALF_THE_MAP: f64 = 20_037_726.37;
/// Steps east and north. Results that are not sorted come in this order, as they do from Redis.
const NEIGHBOURHOOD: [(i32, i32); 9] = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

/// In meters, none of them negative.
#[derive(Clone, Copy)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy)]
pub struct Area {
    pub center: Point,
    pub shape: Shape,
}

impl Area {
    /// The point's distance from the center, if it is inside.
    #[inline]
    pub fn measure(self, point: Point) -> Option<f64> {
        let north_south = point.distance_north_south(self.center);
        match self.shape {
            // The margin keeps rounding from deciding here what the true distance should.
            Shape::Circle { radius } if north_south > radius * 1.001 + 1.0 => None,
            Shape::Circle { radius } => Some(self.center.distance(point)).filter(|&distance| distance <= radius),
            Shape::Box { width, height } => {
                let east_west = || point.distance(Point { longitude: self.center.longitude, ..point });
                (north_south <= height / 2.0 && east_west() <= width / 2.0).then(|| self.center.distance(point))
            }
        }
    }

    /// Those of the center's cell and of the neighbours that the area reaches into. They do not overlap.
    pub fn score_ranges(self) -> impl Iterator<Item = Range<f64>> {
        let (longitudes, latitudes) = self.bounds();
        let mut home = Cell::around(self.center, self.level(), MAX_LATITUDE);
        let falls_short = home.neighbour(0, 1).latitudes().end < latitudes.end
            || home.neighbour(0, -1).latitudes().start > latitudes.start
            || home.neighbour(1, 0).longitudes().end < longitudes.end
            || home.neighbour(-1, 0).longitudes().start > longitudes.start;
        if falls_short && home.level > 1 {
            home = Cell::around(self.center, home.level - 1, MAX_LATITUDE);
        }
        let is_needless = |step: i32, own: Range<f64>, needed: &Range<f64>| {
            home.level > 1 && (step < 0 && own.start < needed.start || step > 0 && own.end > needed.end)
        };
        let cells = NEIGHBOURHOOD.map(|(east, north)| {
            let skip =
                is_needless(east, home.longitudes(), &longitudes) || is_needless(north, home.latitudes(), &latitudes);
            (!skip).then(|| home.neighbour(east, north))
        });
        (0..cells.len()).filter_map(move |at| cells[at].filter(|_| !cells[..at].contains(&cells[at]))).map(Cell::scores)
    }

    /// The longitudes and the latitudes that it spans.
    fn bounds(self) -> (Range<f64>, Range<f64>) {
        let (half_width, half_height) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
        };
        let Point { longitude, latitude } = self.center;
        let north = (half_height / EARTH_RADIUS).to_degrees();
        let nearest_the_pole = if latitude < 0.0 { latitude - north } else { latitude + north };
        let east = (half_width / EARTH_RADIUS / nearest_the_pole.to_radians().cos()).to_degrees();
        (longitude - east..longitude + east, latitude - north..latitude + north)
    }

    /// That of cells about as large as the area.
    fn level(self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => (width / 2.0).hypot(height / 2.0),
        };
        let doublings = (0..FINEST as i32 + 3).take_while(|&count| reach * 2_f64.powi(count) < HALF_THE_MAP).count();
        let narrowing = [66.0, 80.0].into_iter().filter(|&latitude| self.center.latitude.abs() > latitude).count();
        (doublings.saturating_sub(1 + narrowing) as u32).clamp(1, FINEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_hold_each_point_of_an_area_once() {
        let (mut rng, mut inside) = (fastrand::Rng::with_seed(1), 0);
        let mut within = |most: f64| (rng.f64() * 2.0 - 1.0) * most;
        for round in 0..2000 {
            let center = Point { longitude: within(180.0), latitude: within(70.0) };
            let size = 10_f64.powf(3.5 + within(2.5));
            let shapes = [Shape::Circle { radius: size }, Shape::Box { width: 2.0 * size, height: size }];
            let (area, degrees) = (Area { center, shape: shapes[round % 2] }, size / 100_000.0);
            for _ in 0..10 {
                let longitude = (center.longitude + within(2.0 * degrees) + 540.0) % 360.0 - 180.0;
                let score = Point { longitude, latitude: center.latitude + within(degrees) }.score();
                if area.measure(Point::from_score(score)).is_some() {
                    assert_eq!(area.score_ranges().filter(|range| range.contains(&score)).count(), 1, "{center:?}");
                    inside += 1;
                }
            }
        }
        assert!(inside > 5000);
    }
}
