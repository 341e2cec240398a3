//! `PICKET.HOTKEYS`, and the samples that it answers from.

use picket_commands::{Group, Outcome};

use crate::clients::{ClientKey, Origin};
use crate::engine::Engine;
use crate::engine::call::{Call, Command, Family};
use crate::store::keyspace::KeyHash;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("picket.hotkeys", 1, hot_keys, "Returns the keys that were used most of late.").admin()],
};

fn hot_keys(Call { engine, reply, .. }: &mut Call) -> Outcome {
    engine.stats.hot_keys.report(engine.keyspace.now(), reply);
    Ok(())
}

impl Engine {
    #[inline(always)]
    pub(in crate::engine) fn count_key_use(&mut self, client: ClientKey, key: &[u8], key_hash: KeyHash) {
        let now = self.keyspace.now();
        if self.stats.hot_keys.is_due(now) {
            let client = &self.clients[client];
            let key = (client.origin == Origin::User).then_some((client.db, key, key_hash.hash));
            self.stats.hot_keys.sample(now, key, &mut self.keyspace.rng);
        }
    }
}
