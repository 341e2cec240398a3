//! Members that are up and cannot do their work. The sick one is left behind, whichever it is.

use picket_protocol::control::Request;
use picket_protocol::topology::DecisionKind;

use crate::host::Ending;
use crate::network::{Place, ms};
use crate::scenarios::scenario;
use crate::world::{Setup, World};

impl World {
    fn stop_applying(&mut self, host: usize, is_stuck: bool) {
        let plane = &mut self.hosts[host].process.as_mut().unwrap().plane;
        plane.stuck_at = is_stuck.then_some(plane.log.end());
    }

    /// Its links stall for half a second at a time, as TCP's do when they lose packets.
    fn lose_packets(&mut self, host: usize, rounds: usize) {
        let others = (0..4).map(Place::Node).chain((0..3).map(Place::Sentinel));
        for _ in 0..rounds {
            others.clone().filter(|&it| it != Place::Node(host)).for_each(|it| self.cut(it, Place::Node(host)));
            self.run(ms(550));
            self.network.cut.retain(|&(from, to)| ![from, to].iter().any(|&it| matches!(it, Place::Sentinel(_))));
            self.deliver_held();
            self.run(ms(150));
            self.network.cut.clear();
            self.deliver_held();
            self.run(ms(5));
        }
    }
}

#[test]
fn a_replica_is_in_sync_only_while_it_applies_what_it_receives() {
    scenario(Setup::default(), |world| {
        let replica = world.id(1);
        world.stop_applying(1, true);
        world.expect("it is out", ms(2300), |world| !world.topology().is_in_sync(replica));
        assert!(!world.run_until(ms(3000), |world| world.topology().is_in_sync(replica)));
        assert!(world.promises.longest_outage <= ms(40));
        world.stop_applying(1, false);
        world.expect_whole();
    });
}

#[test]
fn a_handover_does_not_go_to_a_replica_that_has_stopped_applying() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        world.stop_applying(1, true);
        world.ask(Request::Failover { shard: world.shard().id, to: None, accept_loss: false }).unwrap();
        world.expect_primary(0, ms(2300));
        assert_eq!(world.shard().epoch, epoch);
    });
}

#[test]
fn a_primary_that_loses_packets_gives_way_to_its_healthy_replica() {
    scenario(Setup::default(), |world| {
        world.promises.allows_cut_off = true;
        world.lose_packets(0, 8);
        world.end(0, Ending::PowerCut);
        world.expect_primary(1, ms(2000));
        assert!(world.sentinels.committed.history.iter().all(|decision| decision.kind != DecisionKind::Loss));
    });
}

#[test]
fn a_replica_that_loses_packets_is_dropped_and_its_primary_stays() {
    scenario(Setup::default(), |world| {
        let epoch = world.shard().epoch;
        world.lose_packets(1, 4);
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
        world.hosts[1].process.as_mut().unwrap().stalled_since = Some(world.network.now);
        world.paused.push(Place::Node(0));
        world.run(ms(400));
        world.resume(Place::Node(0));
        world.run(ms(100));
        world.cut(Place::Node(0), Place::Node(1));
        world.expect("it is out", ms(600), |world| world.shard().in_sync.members.len() == 1);
        assert_eq!(world.shard().epoch, epoch);
    });
}
