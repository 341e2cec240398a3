//! Members that are up and cannot do their work. The sick one is left behind, whichever it is.

use picket_protocol::control::Request;
use picket_protocol::topology::DecisionKind;
use picket_simulation::world::{Condition, Ending, Place, Setup, World, ms};

use crate::scenarios::scenario;

/// Its links stall for half a second at a time, as TCP's do when they lose packets.
fn lose_packets(world: &mut World, host: usize, rounds: usize) {
    for _ in 0..rounds {
        world.isolate(host);
        world.run(ms(550));
        world.network.cut.retain(|&(from, to)| ![from, to].iter().any(|&it| matches!(it, Place::Sentinel(_))));
        world.deliver_held();
        world.run(ms(150));
        world.heal();
        world.run(ms(5));
    }
}

#[test]
fn a_primary_that_cannot_write_its_log_is_relieved() {
    for condition in [Condition::Full, Condition::Failing] {
        scenario(Setup::default(), |world| {
            world.hosts[0].set_disk(condition);
            world.expect_primary(1, ms(150));
            world.hosts[0].set_disk(Condition::Sound);
            world.expect_whole();
        });
    }
}

#[test]
fn a_primary_whose_disk_hangs_is_replaced() {
    scenario(Setup::default(), |world| {
        world.hosts[0].set_disk(Condition::Hung);
        world.expect_primary(1, ms(7000));
        world.hosts[0].set_disk(Condition::Sound);
        world.expect_whole();
    });
}

#[test]
fn a_handover_does_not_go_to_a_replica_whose_disk_is_full_or_hung() {
    for condition in [Condition::Full, Condition::Hung] {
        scenario(Setup::default(), |world| {
            let epoch = world.shard().epoch;
            world.hosts[1].set_disk(condition);
            world.ask(Request::Failover { shard: world.shard().id, to: None, accept_loss: false }).unwrap();
            world.expect_primary(0, ms(2300));
            assert_eq!(world.shard().epoch, epoch);
        });
    }
}

#[test]
fn a_replica_is_in_sync_only_while_it_applies_what_it_receives() {
    scenario(Setup::default(), |world| {
        let replica = world.id(1);
        world.hosts[1].wedge_engine();
        world.expect("it is out", ms(2300), |world| !world.topology().is_in_sync(replica));
        assert!(!world.run_until(ms(3000), |world| world.topology().is_in_sync(replica)));
        assert!(world.promises.longest_outage <= ms(40));
        world.hosts[1].free_engine();
        world.expect_whole();
    });
}

#[test]
fn a_handover_does_not_go_to_a_replica_that_has_stopped_applying() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        world.hosts[1].wedge_engine();
        world.ask(Request::Failover { shard: world.shard().id, to: None, accept_loss: false }).unwrap();
        world.expect_primary(0, ms(2300));
        assert_eq!(world.shard().epoch, epoch);
    });
}

#[test]
fn a_primary_that_loses_packets_gives_way_to_its_healthy_replica() {
    scenario(Setup::default(), |world| {
        world.promises.allows_cut_off = true;
        lose_packets(world, 0, 8);
        world.end(0, Ending::PowerCut);
        world.expect_primary(1, ms(2000));
        assert!(world.sentinels.committed.history.iter().all(|decision| decision.kind != DecisionKind::Loss));
    });
}

#[test]
fn a_replica_that_loses_packets_is_dropped_and_its_primary_stays() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        lose_packets(world, 1, 4);
        assert_eq!((world.shard().epoch, world.shard().in_sync.members.len()), (epoch, 1));
    });
}

#[test]
fn a_replica_that_only_its_primary_cannot_reach_is_dropped_after_a_pause() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        world.cut(Place::Node(0), Place::Node(1));
        world.expect("it is out", ms(1300), |world| world.shard().in_sync.members.len() == 1);
        world.expect_primary(0, ms(50));
        assert_eq!(world.shard().epoch, epoch);
    });
}

#[test]
fn a_primary_that_stutters_does_not_give_way_to_a_replica_that_is_stuck() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        world.hosts[1].wedge_engine();
        world.pause(Place::Node(0));
        world.run(ms(400));
        world.resume(Place::Node(0));
        world.run(ms(100));
        world.cut(Place::Node(0), Place::Node(1));
        world.expect("it is out", ms(600), |world| world.shard().in_sync.members.len() == 1);
        assert_eq!(world.shard().epoch, epoch);
    });
}
