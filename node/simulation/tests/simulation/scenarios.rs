//! One fault at a time, with what must follow and how soon. Simulated time is exact, so deadlines can be asserted.

use std::time::Duration;

use picket_protocol::control::{Request, Wait};
use picket_protocol::topology::{DecisionKind, JobState, NodeId, Transfer};
use picket_simulation::world::{Ending, Place, Setup, World, address_of, ms, slots_of};

/// What a client may wait beyond an outage, because it asks only now and then.
const CLIENT_PACE: Duration = ms(20);

/// Runs a scenario on a few seeds. Host 0 is the primary of key 0, and host 1 its replica.
pub fn scenario(setup: Setup, play: impl Fn(&mut World)) {
    for seed in 0..20 {
        let mut world = World::new(seed, setup);
        let warm_up = ms(1100) + world.network.up_to(ms(100));
        world.run(warm_up);
        play(&mut world);
        assert_eq!(world.promises.broken, None, "seed {seed}\n{}", world.story());
    }
}

#[test]
fn a_killed_primary_is_replaced_in_a_blink_and_rejoins() {
    scenario(Setup::default(), |world| {
        world.end(0, Ending::Kill);
        world.expect_primary(1, ms(125));
        world.start(0);
        world.expect_whole();

        let history = &world.sentinels.committed.history;
        let failover = history.iter().find(|decision| decision.kind == DecisionKind::Failover).unwrap();
        assert!(failover.voters.len() >= 2);
        assert_eq!(failover.steps.iter().map(|step| &*step.name).collect::<Vec<_>>(), ["detect", "elect", "resume"]);
    });
}

#[test]
fn a_frozen_primary_is_replaced_just_after_the_timeout() {
    scenario(Setup { replicas: 2, ..Setup::default() }, |world| {
        world.pause(Place::Node(0));
        let old = world.shard().epoch;
        world.expect("a successor serves", ms(1100), |it| it.shard().epoch > old && it.serves(it.shard()));
        assert_eq!(world.shard().in_sync.members.len(), 2);
        world.resume(Place::Node(0));
        world.expect_whole();
    });
}

#[test]
fn a_wedged_engine_is_failed_over_only_after_the_longer_limit() {
    scenario(Setup::default(), |world| {
        world.hosts[0].wedge_engine();
        world.run(ms(29_000));
        assert!(world.shard().is_led_by(world.id(0)));
        world.expect_primary(1, ms(2200));
    });
}

#[test]
fn a_frozen_replica_pauses_its_primary_once() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        world.pause(Place::Node(1));
        world.run(ms(600));
        assert!(std::mem::take(&mut world.promises.longest_outage) <= ms(500));
        world.run(ms(3000));
        world.resume(Place::Node(1));
        world.expect_whole();
        assert!(world.promises.longest_outage <= 2 * CLIENT_PACE);
        assert_eq!(world.shard().epoch, epoch);
    });
}

#[test]
fn a_handover_is_a_short_pause() {
    scenario(Setup { replicas: 2, ..Setup::default() }, |world| {
        for host in [1, 2, 0] {
            let request = Request::Failover { shard: world.shard().id, to: Some(world.id(host)), accept_loss: false };
            world.ask(request).unwrap();
            world.expect_primary(host, ms(60));
            world.run(ms(100));
            assert_eq!(world.shard().in_sync.members.len(), 3);
        }
    });
}

#[test]
fn a_primary_hands_over_before_it_shuts_down() {
    scenario(Setup::default(), |world| {
        world.hosts[0].shut_down();
        world.expect_primary(1, ms(60));
        world.expect("it has stopped", ms(400), |world| !world.hosts[0].is_running());
        world.start(0);
        world.expect_whole();
    });
}

#[test]
fn shards_serve_on_without_any_sentinel() {
    scenario(Setup::default(), |world| {
        world.evict_replica();
        (0..3).for_each(|index| world.sentinels.kill(index));
        world.run(ms(400));
        // Were this replica offered a seat now, its death could not be committed.
        world.start(1);
        world.run(ms(2000));
        world.end(1, Ending::Kill);
        world.promises.longest_outage = Duration::ZERO;
        world.run(ms(2000));
        assert!(world.has_answered_since(world.network.now - 2 * CLIENT_PACE));
        assert!(world.promises.longest_outage <= 2 * CLIENT_PACE);
    });
}

#[test]
fn a_node_that_only_the_leader_cannot_reach_is_served_through_the_others() {
    scenario(Setup::default(), |world| {
        let (leader, epoch) = (Place::Sentinel(world.sentinels.leader.unwrap()), world.shard().epoch);
        world.cut(leader, Place::Node(0));
        world.run(ms(1500));
        world.end(1, Ending::Kill);
        world.run(ms(1000));
        assert!(world.serves(world.shard()));
        assert_eq!((world.shard().epoch, world.shard().in_sync.members.len()), (epoch, 1));
    });
}

#[test]
fn a_stale_replica_is_not_promoted_unless_the_loss_is_accepted() {
    scenario(Setup::default(), |world| {
        world.evict_replica();
        world.end(0, Ending::Kill);
        world.start(1);
        world.run(ms(3000));
        assert_eq!(world.wait(), Some(Wait::Missing { nodes: vec![address_of(Place::Node(0))] }));

        let failover = |world: &World, accept_loss| Request::Failover {
            shard: world.shard().id,
            to: Some(world.id(1)),
            accept_loss,
        };
        assert!(world.ask(failover(world, false)).unwrap_err().to_string().contains("--accept-loss"));
        world.ask(failover(world, true)).unwrap();
        world.expect_primary(1, ms(200));
        assert!(world.sentinels.committed.history.iter().any(|decision| decision.kind == DecisionKind::Loss));
    });
}

#[test]
fn a_primary_that_returns_empty_does_not_overwrite_an_older_copy() {
    for (is_persistent, ending) in [(true, Ending::LostDisk), (false, Ending::Kill)] {
        scenario(Setup { is_persistent, ..Setup::default() }, |world| {
            world.pause(Place::Node(1));
            world.run(ms(2000));
            world.end(0, ending);
            world.start(0);
            world.run(ms(100));
            world.resume(Place::Node(1));
            world.run(ms(3000));
            assert_eq!(world.wait(), Some(Wait::Stale));
            assert!(!world.hosts[1].in_memory(0).is_empty());
        });
    }
}

/// Has host 0 lead again after a backup of its folder, which was taken after a clean shutdown.
fn back_up_closed_log(world: &mut World) {
    world.hosts[0].shut_down();
    world.expect("it has stopped", ms(500), |world| !world.hosts[0].is_running());
    world.hosts[0].back_up();
    world.start(0);
    world.expect_whole();
    world.ask(Request::Failover { shard: world.shard().id, to: Some(world.id(0)), accept_loss: false }).unwrap();
    world.expect_primary(0, ms(60));
    world.run(ms(1100));
}

/// The power cut takes away the witness, so nothing on the host shows that the folder is old.
#[test]
fn a_backup_that_looks_complete_is_known_by_its_position() {
    scenario(Setup::default(), |world| {
        back_up_closed_log(world);
        world.evict_replica();
        world.end(0, Ending::PowerCut);
        world.hosts[0].restore_backup();
        world.start(0);
        world.run(ms(3000));
        assert_eq!(world.wait(), Some(Wait::Stale));
    });
    scenario(Setup::default(), |world| {
        world.promises.allows_cut_off = true;
        back_up_closed_log(world);
        world.end(0, Ending::PowerCut);
        world.hosts[0].restore_backup();
        world.start(0);
        world.expect_primary(1, ms(400));
    });
}

#[test]
fn a_folder_that_is_restored_within_one_boot_is_known_by_its_witness() {
    scenario(Setup::default(), |world| {
        world.hosts[0].back_up();
        world.run(ms(100));
        world.end(1, Ending::Kill);
        world.end(0, Ending::RestoredFolder);
        world.start(0);
        world.run(ms(3000));
        assert!(!world.serves(world.shard()));
        world.start(1);
        world.expect_primary(1, ms(1000));
    });
}

#[test]
fn what_a_cut_off_primary_wrote_alone_is_set_aside() {
    scenario(Setup::default(), |world| {
        world.promises.allows_cut_off = true;
        world.isolate(0);
        world.expect_primary(1, ms(1600));
        let written = world.hosts[0].in_memory(0);
        world.heal();
        world.expect_whole();
        assert!((world.hosts[0].in_memory(0) | world.hosts[0].set_aside(0)).includes(written));
    });
}

#[test]
fn a_cut_off_primary_leaves_no_client_waiting_for_ever() {
    scenario(Setup::default(), |world| {
        world.promises.allows_cut_off = true;
        world.isolate(0);
        world.expect("a reply is held", ms(100), |world| world.hosts[0].unanswered() > 0);
        world.run(ms(2000));
        world.expect("it has given up on all", ms(600), |world| world.hosts[0].unanswered() == 0);
    });
}

#[test]
fn priority_picks_the_successor_and_zero_is_never_waited_for() {
    scenario(Setup { replicas: 3, ..Setup::default() }, |world| {
        for (host, priority) in [(1, 0), (3, 10)] {
            world.end(host, Ending::Kill);
            world.hosts[host].priority = priority;
            world.start(host);
        }
        world.run(ms(500));
        let in_sync =
            |world: &World| (0..4).filter(|&host| world.topology().is_in_sync(world.id(host))).collect::<Vec<_>>();
        assert_eq!(in_sync(world), [0, 2, 3]);
        world.promises.longest_outage = Duration::ZERO;
        world.pause(Place::Node(1));
        world.run(ms(1500));
        assert!(world.promises.longest_outage <= 2 * CLIENT_PACE);
        world.end(0, Ending::Kill);
        world.expect_primary(3, ms(150));
    });
}

#[test]
fn an_empty_node_takes_a_dead_members_place() {
    scenario(Setup::default(), |world| {
        let dead = world.id(0);
        world.end(0, Ending::LostDisk);
        world.start(0);
        world.expect_primary(1, ms(200));
        world.expect_whole();
        assert_eq!(world.shard().members, [world.id(0), world.id(1)].into());
        assert!(!world.topology().nodes.contains_key(&dead));
    });
}

#[test]
fn everything_comes_back_from_a_cold_start_without_the_replica() {
    scenario(Setup::default(), |world| {
        (0..3).for_each(|index| world.sentinels.kill(index));
        // Twice: a complete log stays complete through a run that never got a role.
        for _ in 0..2 {
            (0..4).for_each(|host| world.end(host, Ending::Kill));
            [0, 2, 3].into_iter().for_each(|host| world.start(host));
            world.run(ms(100));
        }
        (0..3).for_each(|index| world.sentinels.start(index, &mut world.network));
        world.expect_primary(0, ms(2000));
        world.start_all();
        world.expect_whole();
    });
}

#[test]
fn a_cold_start_in_any_order_picks_the_freshest_copy() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        scenario(Setup { replicas: 2, ..Setup::default() }, |world| {
            let mut freshest = 0;
            for _ in 0..3 {
                world.expect("a primary serves", ms(1000), |world| world.serves(world.shard()));
                world.run(ms(100));
                freshest = world.host_of(world.shard().primary);
                world.end(freshest, Ending::Kill);
            }
            for host in order {
                world.start(host);
                world.run(ms(300));
            }
            world.expect_primary(freshest, ms(1000));
        });
    }
}

#[test]
fn a_failover_outlives_the_leader_at_any_step_and_the_next_needs_no_rest() {
    scenario(Setup { replicas: 2, ..Setup::default() }, |world| {
        let moment = world.network.up_to(ms(15));
        world.end(0, Ending::Kill);
        world.run(moment);
        world.sentinels.kill(world.sentinels.leader.unwrap());
        world.expect("a successor serves", ms(500), |world| world.serves(world.shard()));
        world.run(ms(200));
        let second = world.host_of(world.shard().primary);
        world.end(second, Ending::Kill);
        world.expect_primary(3 - second, ms(600));
    });
}

#[test]
fn after_a_power_cut_a_shard_waits_for_all_of_its_in_sync_set() {
    scenario(Setup::default(), |world| {
        [0, 1].into_iter().for_each(|host| world.end(host, Ending::PowerCut));
        world.start(0);
        world.run(ms(3000));
        assert_eq!(world.wait(), Some(Wait::Missing { nodes: vec![address_of(Place::Node(1))] }));
        world.start(1);
        world.expect_whole();
    });
}

#[test]
fn a_move_outlives_a_death_at_any_moment() {
    for victim in [Some(0), Some(2), None] {
        scenario(Setup::default(), |world| {
            let (target, moment) = (world.shard_of_key(3).id, world.network.up_to(ms(120)));
            world.move_key().unwrap();
            world.run(moment);
            match victim {
                Some(host) => world.end(host, Ending::Kill),
                None => world.sentinels.kill(world.sentinels.leader.unwrap()),
            }
            world.run(ms(1000));
            world.start_all();
            world.expect_whole();
            assert_eq!(world.shard().id, target);
            assert_eq!(
                world.sentinels.committed.jobs.values().map(|job| &job.state).collect::<Vec<_>>(),
                [&JobState::Done]
            );
        });
    }
}

#[test]
fn removing_a_shards_nodes_hands_over_and_then_drains_it() {
    scenario(Setup::default(), |world| {
        for host in [0, 1] {
            world.ask(Request::RemoveNode { node: world.id(host), transfers: Vec::new() }).unwrap();
            world.expect_whole();
            assert!(world.topology().nodes[&world.id(host)].retired);
        }
        assert_eq!(world.topology().shards.len(), 1);
        world.ask(Request::Forget { node: world.id(3) }).unwrap();
        let refusal = world.ask(Request::RemoveNode { node: world.id(2), transfers: Vec::new() }).unwrap_err();
        assert_eq!(refusal.to_string(), "node2:6379 holds the last copy of the cluster's data");
    });
}

#[test]
fn a_bad_request_is_refused_with_its_reason_and_changes_nothing() {
    let mut world = World::new(0, Setup::default());
    world.run(ms(300));
    world.move_key().unwrap();
    let (one, two) = (world.shard().id, world.shard_of_key(3).id);
    let reshard = |key, from, to| Request::Reshard { transfers: vec![Transfer { slots: slots_of(key), from, to }] };
    let configure = |name: &str, value: &str| Request::Configure {
        shard: None,
        settings: [(name.into(), Some(value.into()))].into(),
    };
    let mut stranger = world.topology().nodes[&world.id(0)].profile.clone();
    stranger.id = NodeId::default();
    let cases = [
        (reshard(0, one, two), "job 1 is moving slots 0-4095"),
        (reshard(3, one, two), "slots 12288-16383 are not in shard 1"),
        (reshard(1, one, one), "slots 4096-8191 are already in shard 1"),
        (Request::Forget { node: world.id(0) }, "node0:6379 is the primary of shard 1"),
        (Request::Forget { node: NodeId::default() }, "no node has the id"),
        (Request::AddShard { primary: world.id(1), replicas: Vec::new() }, "node1:6379 is already a member of shard 1"),
        (Request::CreateCluster { shards: Vec::new() }, "already have a cluster"),
        (
            Request::Failover { shard: one, to: Some(world.id(3)), accept_loss: true },
            "node3:6379 is not a member of shard 1",
        ),
        (Request::Register { cluster: Some(Default::default()), profile: stranger }, "belongs to another cluster"),
        (configure("down-after-milliseconds", "5"), "at least 200"),
        (configure("two words", "1"), "is not the name of a setting"),
    ];
    let before = world.sentinels.committed.clone();
    for (request, reason) in cases {
        let refusal = world.ask(request).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
    world.ask(Request::DryRun(Box::new(reshard(1, one, two)))).unwrap();
    assert_eq!(world.sentinels.committed, before);
}
