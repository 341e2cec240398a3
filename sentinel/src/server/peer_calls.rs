//! Answers the calls of another sentinel.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{SnapshotResponse, StreamAppendError};
use picket_rules::Event;
use picket_runtime::link::Channel;
use picket_runtime::net::Stream;
use tokio::time::timeout;

use crate::elections::{self, Round};
use crate::peers::{Answer, Call};
use crate::{Sentinel, admin, forgotten, raft, reversion};

/// Frees the link of a host that vanished. A caller that was only quiet dials again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn serve(sentinel: &Arc<Sentinel>, socket: Stream) {
    let mut channel = Channel::<Call, Answer>::new(socket);
    while let Ok(Ok(call)) = timeout(IDLE_TIMEOUT, channel.receive()).await {
        // While the disk hangs Raft answers nothing, and each call that is given up would leave its link open.
        let may_be_dropped = !matches!(call, Call::Forward(_) | Call::Ping { .. });
        let answer = tokio::select! {
            answer = answer(sentinel, call) => answer,
            _closed = channel.receive(), if may_be_dropped => None,
        };
        let Some(answer) = answer else { return };
        if channel.send(answer).await.is_err() {
            return;
        }
    }
}

/// `None` once Raft has stopped.
async fn answer(sentinel: &Arc<Sentinel>, call: Call) -> Option<Answer> {
    let Sentinel { raft, peers, .. } = &**sentinel;
    // The founding task notices a little later, and until then another set could take this sentinel for a newcomer.
    if raft::is_attached(raft) {
        peers.attach();
    }
    if !matches!(call, Call::Greet(_) | Call::Ping { .. } | Call::Forward(_)) {
        reversion::until_marks_are_collected(sentinel).await;
    }
    let forgotten_vote = |vote| forgotten::forgotten_vote(peers.forgotten()?, vote);
    Some(match call {
        Call::Greet(card) => {
            peers.record_high_waters(&card);
            Answer::Card(peers.own_card())
        }
        Call::Ping { card, opinion, expects_member } => {
            peers.record_high_waters(&card);
            if expects_member {
                peers.record_expectation();
            }
            if raft::membership(raft).get_node(&card.id).is_some() {
                peers.record_claim(card);
                sentinel.observe(Event::Opinion(opinion));
            }
            Answer::Card(peers.own_card())
        }
        Call::Append(request) => Answer::Append(match forgotten_vote(request.vote) {
            Some(higher) => Err(StreamAppendError::HigherVote(higher)),
            None => raft.append_entries(request).await.ok()?.map_err(Into::into),
        }),
        Call::PreVote(request) => Answer::Vote(elections::answer(sentinel, Round::PreVote, request).await?),
        Call::Vote(request) => Answer::Vote(elections::answer(sentinel, Round::Vote, request).await?),
        Call::Snapshot { vote, image } => Answer::Snapshot(match forgotten_vote(vote) {
            Some(higher) => SnapshotResponse::new(higher),
            None => raft.install_full_snapshot(vote, image.into_snapshot()).await.ok()?,
        }),
        Call::TransferLeader(request) => Answer::TransferLeader(raft.handle_transfer_leader(request).await.ok()?),
        Call::Forward(request) => Answer::Outcome(admin::handle_here(sentinel, request).await),
    })
}
