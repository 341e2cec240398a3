//! Changes of role. They happen one at a time, on the control runtime, and finish even if the caller stops waiting.

use std::sync::Arc;

use picket_engine::{Engine, Role as EngineRole};
use picket_protocol::control::Fenced;
use picket_protocol::topology::{Address, Assignment, Epoch, Incarnation, Position};
use picket_rules::lease::Lease;

use super::replica::{Follower, FollowerMode};
use super::{LinkState, Replication, Role, Upstream, configured_primary, nobody};
use crate::fanout::frame::Frame;
use crate::log::Locked;
use crate::shard::LocalShard;
use crate::system::timer::timeout;

impl Replication {
    /// Takes the first role, once the data is loaded.
    pub async fn start(self: &Arc<Self>) {
        if self.shard.membership.is_watched() {
            self.change(Role::Fenced).await;
        } else {
            self.release(configured_primary(&self.shard.config.get())).await;
        }
    }

    /// Before a shutdown: waits up to `shutdown-timeout` for the replicas to receive the whole log.
    pub async fn let_replicas_catch_up(&self) {
        let LocalShard { log, fanout, .. } = &*self.shard;
        let end = log.end();
        let none_lags = || (fanout.count_live(|replica| replica.ack.received < end) == 0).then_some(());
        if timeout(self.shard.config.get().shutdown_timeout, log.marks.wait_for(none_lags)).await.is_err() {
            tracing::warn!("shutting down although a replica lags");
        }
    }

    /// Becomes the primary of `epoch`, with no lease and nobody counted. Returns the end of the record that says so.
    pub async fn lead(self: &Arc<Self>, epoch: Epoch) -> Position {
        self.change(Role::Primary(Some(epoch))).await
    }

    /// Becomes a replica. Replies that the gate still holds are never sent.
    pub async fn follow(self: &Arc<Self>, upstream: Upstream) {
        self.change(Role::Replica(upstream)).await;
    }

    /// Stops writing and acknowledging, and takes in all that the old primary may have answered for.
    pub async fn fence(self: &Arc<Self>, epoch: Epoch) -> Fenced {
        let position = self.change(Role::Fenced).await;
        Fenced {
            epoch,
            position,
            whole: self.shard.conditions.is_whole(),
            has_run_alone: self.shard.log.history().has_run_alone(),
        }
    }

    /// Goes by standalone rules: as a primary that waits for nobody, or as a plain replica of `primary`.
    pub async fn release(self: &Arc<Self>, primary: Option<Address>) {
        self.change(
            primary.map_or(Role::Primary(None), |address| Role::Replica(Upstream { address, follow_order: None })),
        )
        .await;
    }

    /// Names the replicas that replies wait for, and whether the disk confirms claims in their place.
    pub fn count(&self, replicas: &[Incarnation], syncs_claims: bool) {
        // Whatever is stricter goes first.
        self.shard.gate.set_syncs_claims(true);
        self.shard.fanout.count(replicas);
        self.shard.gate.set_syncs_claims(syncs_claims);
    }

    /// Logs a primary's assignment, unless its epoch has ended.
    pub async fn record(self: &Arc<Self>, assignment: Assignment) {
        if self.role().led_epoch() != Some(assignment.epoch) {
            return;
        }
        self.shard
            .off_thread(move |shard| {
                shard.with_lock(|_, locked| shard.log.append_assignment(locked, assignment));
                shard.log.flush();
            })
            .await;
    }

    /// Prepares a planned handover, once the engine holds all work on data: waits until every counted replica has the
    /// whole log, and the successor has applied and written it. All replies so far are then released, whatever role comes
    /// next.
    ///
    /// Returns `None` if the role changes first.
    pub async fn drain(self: &Arc<Self>, successor: Incarnation) -> Option<Position> {
        let end = |shard: &LocalShard| {
            let end = shard.with_lock(|_, locked| (shard.gate.ticket(locked, 0), shard.log.position()));
            shard.log.flush();
            end
        };
        let (ticket, position) = self.shard.off_thread(end).await;
        let LocalShard { log, fanout, .. } = &*self.shard;
        fanout.send_to_all(Frame::ApplyWanted(position.offset));
        self.shard.gate.drain(ticket).await.ok()?;
        log.marks.wait_for(|| fanout.has_applied(successor, position.offset).then_some(())).await;
        Some(position)
    }

    async fn change(self: &Arc<Self>, role: Role) -> Position {
        let task = self.shard.runtimes.control.spawn(self.clone().carry_out_change(role));
        task.await.expect("a change of role does not panic")
    }

    async fn carry_out_change(self: Arc<Self>, role: Role) -> Position {
        let mut follower = self.follower.lock().await;
        let is_watched = |role: &Role| role.led_epoch().is_some();
        let was_watched = is_watched(&self.role());
        if was_watched {
            self.shard.gate.set_lease(Lease::NONE);
        }
        if let Some(follower) = follower.take() {
            follower.end(if role == Role::Fenced { FollowerMode::Fence } else { FollowerMode::Stop }).await;
        }
        // Between the two roles no replica can attach.
        self.state.send_modify(|state| (state.role, state.link) = (Role::Fenced, LinkState::Down));
        self.shard.conditions.set_link_up(false);
        self.shard.fanout.detach_all();

        let next = role.clone();
        let replication = self.clone();
        let position = self.shard.off_thread(move |shard| {
            shard.with_lock(|engine, locked| replication.switch(engine, locked, was_watched, &next));
            shard.log.flush();
            shard.log.position()
        });
        let position = position.await;
        self.state.send_modify(|state| {
            state.shown_primary = match &role {
                Role::Primary(_) => None,
                Role::Replica(upstream) => Some(upstream.address.clone()),
                Role::Fenced => state.shown_primary.take().or_else(|| Some(nobody())),
            };
            state.role = role.clone();
        });
        self.shard.log.marks.notify();
        if let Role::Replica(upstream) = role {
            *follower = Some(Follower::start(self.clone(), upstream));
        }
        position
    }

    /// Changes the engine, the gate and the log between two batches.
    fn switch(&self, engine: &mut Engine, locked: Locked, was_watched: bool, role: &Role) {
        let LocalShard { log, gate, .. } = &*self.shard;
        if was_watched {
            if !gate.is_drained() {
                engine.withhold_pushes();
            }
            gate.invalidate_tickets(locked);
        }
        self.count(&[], false);
        gate.set_lease(if role.led_epoch().is_some() { Lease::NONE } else { Lease::Unlimited });
        if *role != Role::Primary(None) {
            log.share();
        }
        if let Role::Primary(epoch) = role {
            log.begin_era(locked, epoch.unwrap_or_default());
            if !self.shard.conditions.set_whole(true) {
                // Its files may hold what its memory lacks, so its next save must not replace them.
                self.shard.store.disown_files();
            }
        }
        engine.set_role(if let Role::Primary(_) = role { EngineRole::Primary } else { EngineRole::Replica });
    }
}
