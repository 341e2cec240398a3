//! The requests of operators and nodes. Any sentinel takes them, and the leader decides them.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{ClientWriteError, RaftError};
use picket_protocol::control::{Answer, Outcome, Refusal, Request};
use picket_protocol::topology::SentinelId;
use picket_rules::{Command, Handling};
use picket_runtime::link::Channel;
use picket_runtime::net::Stream;
use tokio::time::timeout;

use crate::peers::{self, Call, PeerError, PeerLink};
use crate::sentinel::{COMMIT_TIMEOUT, ROUND_TRIPS_TO_CALL};
use crate::{Sentinel, cancellation, enrolment, membership, nodes, raft};

/// Between attempts at a request that was refused for now.
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// A frozen leader must not keep an operator from looking.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(1);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves one admin link.
pub async fn serve(sentinel: &Arc<Sentinel>, socket: Stream) {
    let mut channel = Channel::<Request, Outcome>::new(socket);
    loop {
        let outcome = match channel.receive().await {
            Ok(request) => handle(sentinel, request).await,
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                let reason = "this sentinel does not understand the request; upgrade it to the caller's release";
                channel.send(Err(Refusal::Invalid(reason.into()))).await.ok();
                return;
            }
            Err(_) => return,
        };
        if channel.send(outcome).await.is_err() {
            return;
        }
    }
}

/// Has the leader decide a request. Questions are answered from here if it cannot be reached.
pub async fn handle(sentinel: &Arc<Sentinel>, request: Request) -> Outcome {
    // One that belongs to no set would say that there is no cluster, so it leaves questions to one that does.
    let stand_in =
        || sentinel.peers.attached_seed().filter(|_| is_question(&request) && !raft::is_attached(&sentinel.raft));
    let Some(leader) = sentinel.leader().filter(|&leader| leader != sentinel.id).or_else(stand_in) else {
        return handle_here(sentinel, request).await;
    };
    let question_time = QUESTION_TIMEOUT + ROUND_TRIPS_TO_CALL * sentinel.peers.round_trip(leader);
    let limit = if is_question(&request) { question_time } else { CHANGE_TIMEOUT };
    let abandoned = async {
        sentinel.committed.clone().wait_for(|image| !image.was_led_by(leader)).await.ok();
        // A deposed leader that still runs will soon know what became of the request.
        tokio::time::sleep(question_time).await;
    };
    let outcome = tokio::select! {
        biased;
        outcome = timeout(limit, forward(sentinel, leader, request.clone())) => outcome.unwrap_or(Err(Refusal::Unknown)),
        () = abandoned => Err(Refusal::Unknown),
    };
    match outcome {
        Err(Refusal::NoLeader | Refusal::Unknown) if is_question(&request) => handle_here(sentinel, request).await,
        outcome => outcome,
    }
}

/// Decides a request without passing it on.
pub async fn handle_here(sentinel: &Arc<Sentinel>, request: Request) -> Outcome {
    if !is_question(&request) && !sentinel.is_leader() {
        return Err(membership::why_leaderless(sentinel));
    }
    if request == Request::Status {
        return Ok(Answer::Status(Box::new(sentinel.status())));
    }
    if let Some(change) = membership::Change::asked_by(&request) {
        return change.make(sentinel).await;
    }
    enrolment::check_room(sentinel, &request).await?;
    cancellation::check_sources_answer(sentinel, &request).await?;
    match sentinel.consult(|watcher, now, state| watcher.request(now, state, request)) {
        Handling::Answer(outcome) => outcome,
        Handling::Commit(command) => commit(sentinel, command).await,
        Handling::Enrol(address, message) => match nodes::call(sentinel, &address, message).await {
            Ok(_) => Ok(sentinel.done()),
            Err(error) => Err(enrolment::out_of_reach(&address, &error)),
        },
    }
}

fn is_question(request: &Request) -> bool {
    matches!(request, Request::Status | Request::Events { .. })
}

async fn forward(sentinel: &Sentinel, leader: SentinelId, request: Request) -> Outcome {
    let address = sentinel.peers.locate(leader).ok_or(Refusal::NoLeader)?;
    let link = PeerLink::new(Arc::clone(&sentinel.peers), leader, address);
    let mut link = if is_question(&request) { link.or_spare() } else { link };
    match link.call(Call::Forward(request), CHANGE_TIMEOUT).await {
        Ok(peers::Answer::Outcome(outcome)) => outcome,
        Err(PeerError::Dial(_) | PeerError::Stranger) => Err(Refusal::NoLeader),
        _ => Err(Refusal::Unknown),
    }
}

async fn commit(sentinel: &Sentinel, command: Command) -> Outcome {
    match timeout(COMMIT_TIMEOUT, sentinel.raft.client_write(command)).await {
        Ok(Ok(response)) => response.data.expect("every command has an outcome"),
        // With a successor named, the entry may have been written before the lead was lost.
        Ok(Err(RaftError::APIError(ClientWriteError::ForwardToLeader(to)))) if to.leader_id.is_none() => {
            Err(Refusal::NoLeader)
        }
        _ => Err(Refusal::Unknown),
    }
}
