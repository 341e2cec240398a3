//! The steps that scenarios are written in. They are about the shard of key 0, whose first primary is host 0.

use std::time::Duration;

use picket_protocol::control::{Answer, Refusal, Request, Wait};
use picket_protocol::topology::{NodeId, Shard, Transfer};

use super::{Ending, Place, World, ms, slots_of};

impl World {
    pub fn shard(&self) -> &Shard {
        self.shard_of_key(0)
    }

    pub fn id(&self, host: usize) -> NodeId {
        self.hosts[host].id
    }

    #[track_caller]
    pub fn expect_primary(&mut self, host: usize, within: Duration) {
        self.expect("the right primary serves", within, |world| {
            world.shard().primary == world.id(host) && world.serves(world.shard())
        });
    }

    #[track_caller]
    pub fn expect_whole(&mut self) {
        self.expect("all is whole", ms(10_000), |world| world.is_whole());
        let since = self.network.now;
        self.expect("every key answers", ms(1000), |world| world.has_answered_since(since));
    }

    pub fn wait(&self) -> Option<Wait> {
        self.sentinels.status().unwrap().waiting.remove(&self.shard().id)
    }

    pub fn evict_replica(&mut self) {
        self.end(1, Ending::Kill);
        self.expect("the replica is out", ms(100), |world| world.shard().in_sync.members.len() == 1);
        self.run(ms(1100));
    }

    pub fn cut(&mut self, one: Place, other: Place) {
        self.network.cut.extend([(one, other), (other, one)]);
    }

    /// Cuts a host off from all other nodes and all sentinels.
    pub fn isolate(&mut self, host: usize) {
        let all = (0..self.hosts.len()).map(Place::Node).chain((0..self.setup.sentinels).map(Place::Sentinel));
        for other in all.filter(|&other| other != Place::Node(host)) {
            self.cut(other, Place::Node(host));
        }
    }

    pub fn heal(&mut self) {
        self.network.cut.clear();
        self.deliver_held();
    }

    pub fn move_key(&mut self) -> Result<Answer, Refusal> {
        let transfer = Transfer { slots: slots_of(0), from: self.shard().id, to: self.shard_of_key(3).id };
        self.ask(Request::Reshard { transfers: vec![transfer] })
    }
}
