//! A large cluster loses a third of its primaries at once.
//!
//! `PICKET_SHARDS=500 cargo test -p picket-simulation third -- --nocapture` prints the figures for that size.

use std::env;

use picket_simulation::world::{Ending, Setup, World, ms};

#[test]
fn a_third_of_the_primaries_are_replaced_in_parallel() {
    let shards = env::var("PICKET_SHARDS").map_or(30, |text| text.parse().expect("PICKET_SHARDS is a number"));
    let mut world = World::new(0, Setup { shards, ..Setup::default() });
    world.run(ms(2000));

    world.network.control_bytes = Some(0);
    world.run(ms(1000));
    let idle_bytes = world.network.control_bytes.replace(0).unwrap();

    (0..shards).step_by(3).for_each(|shard| world.end(2 * shard, Ending::Kill));
    let all_serve = |world: &mut World| world.topology().shards.values().all(|shard| world.serves(shard));
    let outage = world.expect("every shard serves", ms(250), all_serve);
    world.run(ms(1000) - outage);
    let busy_bytes = world.network.control_bytes.unwrap();

    println!("{shards} shards: every shard serves again after {outage:?}");
    println!("control traffic: {idle_bytes} bytes in an idle second, {busy_bytes} in the second of the failovers");
}
