//! Changes of role. They happen one at a time, on the control runtime, and finish even if the caller stops waiting.

use std::sync::Arc;

use picket_engine::{Engine, Role as EngineRole};
use picket_protocol::control::Fenced;
use picket_protocol::topology::{Address, Assignment, Epoch, Incarnation, Position};
use picket_rules::lease::Lease;
use tokio::time::timeout;

use super::frame::Frame;
use super::replica::{Follower, Order};
use super::{LinkState, Role, Upstream, configured_primary, nobody};
use crate::Node;
use crate::log::Log;

/// Takes the first role, once the data is loaded.
pub async fn start(node: &Arc<Node>) {
    if node.cluster.is_watched() {
        change(node, Role::Fenced).await;
    } else {
        release(node, configured_primary(&node.config.get())).await;
    }
}

/// Before a shutdown: waits up to `shutdown-timeout` for the replicas to receive the whole log.
pub async fn let_replicas_catch_up(node: &Node) {
    let (log, end) = (&node.log, node.log.end());
    let none_lags = || (log.fanout.count_live(|replica| replica.ack.received < end) == 0).then_some(());
    if timeout(node.config.get().shutdown_timeout, log.marks.wait_for(none_lags)).await.is_err() {
        tracing::warn!("shutting down although a replica lags");
    }
}

/// Becomes the primary of `epoch`, with no lease and nobody counted. Returns the end of the record that says so.
pub async fn lead(node: &Arc<Node>, epoch: Epoch) -> Position {
    change(node, Role::Primary(Some(epoch))).await
}

/// Becomes a replica. Replies that the gate still holds are never sent.
pub async fn follow(node: &Arc<Node>, upstream: Upstream) {
    change(node, Role::Replica(upstream)).await;
}

/// Stops writing and acknowledging, and takes in all that the old primary may have answered for.
pub async fn fence(node: &Arc<Node>, epoch: Epoch) -> Fenced {
    let position = change(node, Role::Fenced).await;
    Fenced { epoch, position, whole: node.replication.is_whole(), has_run_alone: node.log.history().has_run_alone() }
}

/// Goes by standalone rules: as a primary that waits for nobody, or as a plain replica of `primary`.
pub async fn release(node: &Arc<Node>, primary: Option<Address>) {
    change(node, primary.map_or(Role::Primary(None), |address| Role::Replica(Upstream { address, mandate: None })))
        .await;
}

/// Names the replicas that replies wait for, and whether the disk confirms claims in their place.
pub fn count(node: &Node, replicas: &[Incarnation], syncs_claims: bool) {
    // Whatever is stricter goes first.
    node.gate.set_syncs_claims(true);
    node.log.fanout.count(replicas);
    node.gate.set_syncs_claims(syncs_claims);
}

/// Logs a primary's assignment, unless its epoch has ended.
pub async fn record(node: &Arc<Node>, assignment: Assignment) {
    if node.replication.role().led_epoch() != Some(assignment.epoch) {
        return;
    }
    node.off_thread(move |node| {
        node.with_engine(|_| node.log.append_assignment(assignment));
        node.log.flush();
    })
    .await;
}

/// Prepares a planned handover, once the engine holds all work on data: waits until every counted replica has the
/// whole log, and the successor has applied and written it. All replies so far are then released, whatever role comes
/// next.
///
/// Returns `None` if the role changes first.
pub async fn drain(node: &Arc<Node>, successor: Incarnation) -> Option<Position> {
    let end = |node: &Node| {
        let end = node.with_engine(|_| (node.gate.ticket(0), node.log.position()));
        node.log.flush();
        end
    };
    let (ticket, position) = node.off_thread(end).await;
    let Log { fanout, marks, .. } = &*node.log;
    fanout.send_to_all(Frame::ApplyWanted(position.offset));
    node.gate.settle(ticket).await.ok()?;
    marks.wait_for(|| fanout.has_applied(successor, position.offset).then_some(())).await;
    Some(position)
}

async fn change(node: &Arc<Node>, role: Role) -> Position {
    let node = node.clone();
    let task = node.control.clone().spawn(async move {
        let mut follower = node.replication.follower.lock().await;
        let is_watched = |role: &Role| role.led_epoch().is_some();
        let was_watched = is_watched(&node.replication.role());
        if was_watched {
            node.gate.set_lease(Lease::NONE);
        }
        if let Some(follower) = follower.take() {
            follower.end(if role == Role::Fenced { Order::Fence } else { Order::Stop }).await;
        }
        // Between the two roles no replica can attach.
        node.replication.state.send_modify(|state| (state.role, state.link) = (Role::Fenced, LinkState::Down));
        node.log.fanout.detach_all();

        let next = role.clone();
        let position = node.off_thread(move |node| {
            node.with_engine(|engine| switch(node, engine, was_watched, &next));
            node.log.flush();
            node.log.position()
        });
        let position = position.await;
        node.replication.state.send_modify(|state| {
            state.shown_primary = match &role {
                Role::Primary(_) => None,
                Role::Replica(upstream) => Some(upstream.address.clone()),
                Role::Fenced => state.shown_primary.take().or_else(|| Some(nobody())),
            };
            state.role = role.clone();
        });
        node.log.marks.announce();
        if let Role::Replica(upstream) = role {
            *follower = Some(Follower::start(node.clone(), upstream));
        }
        position
    });
    task.await.expect("a change of role does not panic")
}

/// Changes the engine, the gate and the log between two batches.
fn switch(node: &Node, engine: &mut Engine, was_watched: bool, role: &Role) {
    let Node { log, gate, .. } = node;
    if was_watched {
        if !gate.is_settled() {
            engine.withhold_mail();
        }
        gate.void();
    }
    count(node, &[], false);
    gate.set_lease(if role.led_epoch().is_some() { Lease::NONE } else { Lease::Unlimited });
    if *role != Role::Primary(None) {
        log.share();
    }
    if let Role::Primary(epoch) = role {
        log.begin_era(epoch.unwrap_or_default());
        if !node.replication.set_whole(true) {
            // Its files may hold what its memory lacks, so its next save must not replace them.
            node.store.disown_files();
        }
    }
    engine.set_role(if let Role::Primary(_) = role { EngineRole::Primary } else { EngineRole::Replica });
}
