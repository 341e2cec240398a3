//! What the node may serve at the moment, whoever asks: by its role, its routes, its lease, its health and any pause.

use std::collections::BTreeSet;

use picket_commands::routes::Routes;
use picket_commands::{Error, Flags, Millis, Outcome};
use picket_protocol::topology::{ClusterId, ShardId};

use crate::clients::ClientKey;
use crate::store::keyspace::{Keyspace, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// Refuses writes, and neither expires nor evicts.
    Replica,
}

/// What the node knows that keeps commands from running.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// Commands that touch data wait: the node has no role yet, or is handing it over.
    pub awaits_role: bool,
    /// They also wait while it shuts down.
    pub is_stopping: bool,
    /// The reply to commands that touch data, such as LOADING or MASTERDOWN.
    pub data_refusal: Option<Error>,
    /// The reply to writes, such as MISCONF or NOREPLICAS.
    pub write_refusal: Option<Error>,
    /// Whether commands that only delete keys are exempt from that.
    pub admits_deletions: bool,
    /// Writes that add data wait, since a rewrite of the log needs the disk space that they would take.
    pub awaits_rewrite: bool,
    /// Writes are refused while the host [is near that limit](crate::Host::is_near_cgroup_limit).
    pub has_cgroup_limit: bool,
}

/// The shard that the node leads, as the sentinels have committed it.
#[derive(Clone, Copy, Debug)]
pub struct LedShard {
    pub cluster: ClusterId,
    pub id: ShardId,
    /// That of the routes.
    pub slots_revision: u64,
}

/// What CLIENT PAUSE holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Writes,
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub hold: Hold,
    pub until: Millis,
}

pub(super) struct Availability {
    role: Role,
    conditions: Conditions,
    pause: Option<Pause>,
    lease_has_lapsed: bool,
    /// Whether none of those stands in the way of a write. Each command asks, so it is worked out as they change.
    is_unhindered: bool,
    /// `None` outside a cluster.
    pub routes: Option<Routes>,
    pub led_shard: Option<LedShard>,
    /// The clients to wake when a reason for holding them may have ended.
    pub held: BTreeSet<ClientKey>,
}

impl Availability {
    pub fn new(layout: Layout) -> Self {
        Self {
            role: Role::Primary,
            conditions: Conditions::default(),
            pause: None,
            lease_has_lapsed: false,
            is_unhindered: true,
            routes: (layout == Layout::Slots).then(Routes::default),
            led_shard: None,
            held: BTreeSet::new(),
        }
    }

    #[inline]
    pub fn role(&self) -> Role {
        self.role
    }

    #[inline]
    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    #[inline]
    pub fn pause(&self) -> Option<Pause> {
        self.pause
    }

    pub fn set_role(&mut self, role: Role) {
        self.role = role;
        self.review();
    }

    pub fn change_conditions(&mut self, change: impl FnOnce(&mut Conditions)) {
        change(&mut self.conditions);
        self.review();
    }

    pub fn set_pause(&mut self, pause: Option<Pause>) {
        self.pause = pause;
        self.review();
    }

    #[inline]
    pub fn set_lease_lapsed(&mut self, has_lapsed: bool) {
        self.lease_has_lapsed = has_lapsed;
        self.review();
    }

    /// Whether the engine may expire and evict.
    #[inline]
    pub fn may_write_unasked(&self, keyspace: &Keyspace) -> bool {
        self.is_unhindered && keyspace.replayed_version().is_none()
    }

    /// Whether CLIENT PAUSE holds a command with these flags.
    #[inline]
    pub fn is_paused_for(&self, flags: Flags) -> bool {
        let is_write = flags.intersects(Flags::WRITE | Flags::MAY_WRITE | Flags::PUBLISHES);
        self.pause.is_some_and(|pause| is_write || pause.hold == Hold::All)
    }

    /// Whether the data is changing hands, so that commands that touch it must wait.
    #[inline]
    pub fn holds_data(&self) -> bool {
        self.conditions.awaits_role
            || self.conditions.is_stopping
            || self.lease_has_lapsed && self.role == Role::Primary
    }

    /// For a write with these flags.
    #[inline]
    pub fn check_writable(&self, flags: Flags) -> Outcome {
        match &self.conditions.write_refusal {
            _ if self.role == Role::Replica => Err(Error::READ_ONLY),
            Some(_) if self.conditions.admits_deletions && flags.contains(Flags::DELETES) => Ok(()),
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    #[inline]
    fn review(&mut self) {
        self.is_unhindered = self.role == Role::Primary
            && self.pause.is_none()
            && !self.holds_data()
            && self.conditions.data_refusal.is_none();
    }
}
