//! All the sentinels are put back from backups, and the nodes know more than they do.

use std::rc::Rc;

use picket_protocol::control::{Fault, Request};
use picket_protocol::topology::{Node, Transfer};
use picket_rules::State;
use picket_simulation::world::{Ending, Host, KEYS, Setup, Storm, World, Writes, ms, slots_of};

use crate::check_seeds;
use crate::scenarios::scenario;

fn restore_sentinels(world: &mut World, backup: Rc<State>) {
    world.restore_sentinels(backup);
    world.run(ms(200));
    world.start_all();
}

/// Takes a replica out of its shard, and brings it back empty.
fn make_spare(world: &mut World, host: usize) {
    world.ask(Request::Forget { node: world.id(host) }).unwrap();
    world.end(host, Ending::LostDisk);
    world.start(host);
    world.run(ms(500));
}

fn kill_nodes(world: &mut World) {
    (0..world.hosts.len()).for_each(|host| world.end(host, Ending::Kill));
}

/// The writes to a key that a node still has, in memory or set aside.
fn kept_by(host: &Host, key: usize) -> Writes {
    host.in_memory(key) | host.set_aside(key)
}

#[test]
fn a_member_that_has_led_since_the_backup_is_not_overwritten() {
    for nodes_restart in [false, true] {
        scenario(Setup::default(), |world| {
            let backup = world.sentinels.committed.clone();
            world.end(0, Ending::Kill);
            world.expect_primary(1, ms(200));
            world.run(ms(300));
            if nodes_restart {
                kill_nodes(world);
            }
            restore_sentinels(world, backup);
            world.run(ms(1000));
            world.expect_whole();
            assert_eq!(world.shard().primary, world.id(1));
        });
    }
}

#[test]
fn slots_that_have_moved_since_the_backup_are_kept_and_served_by_nobody() {
    for nodes_restart in [false, true] {
        scenario(Setup::default(), |world| {
            let backup = world.sentinels.committed.clone();
            world.move_key().unwrap();
            world.expect_whole();
            if nodes_restart {
                kill_nodes(world);
            }
            restore_sentinels(world, backup);
            world.run(ms(3000));

            let acknowledged = world.promises.acknowledged(0);
            assert!(kept_by(&world.hosts[2], 0).includes(acknowledged));
            let status = world.sentinels.status().unwrap();
            assert!((0..4).all(|host| status.faults(world.id(host)) == [Fault::OutdatedTopology]));
            assert!(world.topology().shards.keys().all(|&shard| !status.is_serving(shard)));
        });
    }
}

#[test]
fn a_removed_replica_may_join_again_with_its_old_copy() {
    scenario(Setup::default(), |world| {
        let (node, shard) = (world.id(1), world.shard_of_key(3).id);
        world.ask(Request::Forget { node }).unwrap();
        world.run(ms(300));
        assert!(!kept_by(&world.hosts[1], 0).is_empty());
        world.ask(Request::Replicate { node, shard, discard_data: false }).unwrap();
        world.expect_whole();
    });
}

#[test]
fn a_member_that_returns_after_a_stale_one_was_elected_still_wins_with_its_longer_log() {
    scenario(Setup::default(), |world| {
        let backup = world.sentinels.committed.clone();
        world.end(0, Ending::Kill);
        world.expect_primary(1, ms(200));
        world.run(ms(1500));
        // The other shard's nodes too, or they would tell the sentinels.
        (1..4).for_each(|host| world.end(host, Ending::Kill));
        world.restore_sentinels(backup);
        world.run(ms(200));
        // Nobody can know better yet, so what these clients are told is not checked.
        world.promises.ignores_replies = true;
        (0..3).for_each(|index| world.sentinels.start(index, &mut world.network));
        for _ in 0..2 {
            world.end(0, Ending::Kill);
            world.start(0);
            world.expect_primary(0, ms(4000));
        }
        world.start(1);
        world.expect_primary(1, ms(1000));
    });
}

#[test]
fn a_shard_that_was_added_since_the_backup_says_that_it_has_slots() {
    for nodes_restart in [false, true] {
        scenario(Setup::default(), |world| {
            make_spare(world, 1);
            let (backup, primary) = (world.sentinels.committed.clone(), world.id(1));
            world.ask(Request::AddShard { primary, replicas: Vec::new() }).unwrap();
            world.run(ms(100));
            let to = world.topology().shard_of(primary).unwrap().id;
            let transfers = vec![Transfer { slots: slots_of(0), from: world.shard().id, to }];
            world.ask(Request::Reshard { transfers }).unwrap();
            world.expect_whole();
            if nodes_restart {
                kill_nodes(world);
            }
            restore_sentinels(world, backup);
            world.run(ms(4000));

            let acknowledged = world.promises.acknowledged(0);
            assert!(kept_by(&world.hosts[1], 0).includes(acknowledged));
            assert_eq!(world.sentinels.status().unwrap().faults(primary), [Fault::OutdatedTopology]);
        });
    }
}

#[test]
fn a_node_that_has_joined_and_led_since_the_backup_gets_its_shard_back() {
    for replaces_a_member in [false, true] {
        scenario(Setup::default(), |world| {
            if !replaces_a_member {
                make_spare(world, 1);
            }
            let (backup, shard) = (world.sentinels.committed.clone(), world.shard().id);
            if replaces_a_member {
                world.end(1, Ending::LostDisk);
                world.start(1);
            } else {
                world.ask(Request::Replicate { node: world.id(1), shard, discard_data: false }).unwrap();
            }
            world.expect_whole();
            world.end(0, Ending::Kill);
            world.expect_primary(1, ms(200));
            world.run(ms(1000));
            let acknowledged = world.promises.acknowledged(0);
            kill_nodes(world);
            // The stale member may serve until the other is heard.
            world.promises.ignores_replies = true;
            restore_sentinels(world, backup);
            world.run(ms(1000));
            world.expect_primary(1, ms(1000));
            assert!(kept_by(&world.hosts[1], 0).includes(acknowledged));
        });
    }
}

/// After a storm, puts back the sentinels' state from a moment in the middle of it.
fn restore_after_storm(seed: u64) -> Result<(), String> {
    let mut storm = Storm::new(seed, Setup { is_persistent: true, ..Setup::for_storm(seed) });
    storm.run()?;
    let world = &mut storm.world;
    let backup = world.network.rng.choice(&storm.backups).unwrap().clone();
    let has_moved_slots =
        world.topology().shards.values().any(|it| it.slots_revision != backup.topology.shards[&it.id].slots_revision);
    let has_left =
        |node: &Node| world.topology().node_at(&node.profile.address).is_none_or(|it| it.shard != node.shard);
    // Slots that have moved are not served, and a shard waits for a member that has left it.
    let may_stay_down = has_moved_slots || backup.topology.nodes.values().any(has_left);
    let owed: Vec<_> = (0..KEYS).map(|key| world.promises.owed(key)).collect();
    if world.network.rng.bool() {
        kill_nodes(world);
    }
    world.promises.ignores_replies = true;
    restore_sentinels(world, backup);
    world.run(ms(5000));

    for (key, owed) in owed.into_iter().enumerate() {
        let shard = world.shard_of_key(key);
        let has_all = |host: usize| kept_by(&world.hosts[host], key).includes(owed);
        let failure = if !(0..world.hosts.len()).any(has_all) {
            "is whole on no node"
        } else if world.serves(shard) && !has_all(world.host_of(shard.primary)) {
            "is served without some of its writes"
        } else if !world.serves(shard) && !may_stay_down {
            "is not served"
        } else {
            continue;
        };
        return Err(format!("key {key} {failure}: {:?}\n{}", world.sentinels.status().unwrap().waiting, storm.story()));
    }
    Ok(())
}

#[test]
fn a_backup_from_any_moment_loses_no_write() {
    check_seeds(0..200, restore_after_storm);
}
