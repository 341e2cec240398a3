//! Raft's calls, carried over peer links.

use std::sync::Arc;
use std::time::Duration;

use openraft::alias::SnapshotOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use picket_protocol::topology::{Address, SentinelId};

use super::{Answer, Call, PeerError, PeerLink, Peers};
use crate::forgotten;
use crate::raft_types::{Types, Vote};
use crate::store::Image;

// openraft suggests deadlines shorter than a heartbeat, which an fsync on a busy disk would miss for ever.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);

type Rpc<T> = Result<T, RPCError<Types>>;

pub struct Network(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = PeerLink;

    async fn new_client(&mut self, id: SentinelId, address: &Address) -> PeerLink {
        PeerLink::new(Arc::clone(&self.0), id, address.clone()).or_spare()
    }
}

impl RaftNetworkV2<Types> for PeerLink {
    type SnapshotData = Arc<Image>;

    async fn append_entries(&mut self, request: AppendEntriesRequest<Types>, _: RPCOption) -> Rpc<AppendResult<Types>> {
        let limit = if request.entries.is_empty() { HEARTBEAT_TIMEOUT } else { WRITE_TIMEOUT };
        match self.call(Call::Append(request), limit).await? {
            Answer::Append(result) => Ok(result.map_err(Into::into)),
            _ => Err(PeerError::Misfit.into()),
        }
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        ask_for_vote(self, Call::PreVote(request)).await
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        let response = ask_for_vote(self, Call::Vote(request.clone())).await?;
        // A candidate votes for itself, and may have learnt only as this link opened that it has no right to.
        if self.peers.forgotten().is_some_and(|forgotten| !forgotten::may_support(forgotten, &request)) {
            return Err(PeerError::Reverted.into());
        }
        Ok(response)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Arc<Image>>,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let answer = tokio::select! {
            answer = self.call(Call::Snapshot { vote, image: snapshot.snapshot }, SNAPSHOT_TIMEOUT) => answer,
            closed = cancelled => return Err(closed.into()),
        };
        match answer.map_err(RPCError::from)? {
            Answer::Snapshot(response) => Ok(response),
            _ => Err(RPCError::from(PeerError::Misfit).into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        match self.call(Call::TransferLeader(request), WRITE_TIMEOUT).await? {
            Answer::TransferLeader(response) => Ok(response),
            _ => Err(PeerError::Misfit.into()),
        }
    }
}

async fn ask_for_vote(link: &mut PeerLink, call: Call) -> Rpc<VoteResponse<Types>> {
    match link.call(call, WRITE_TIMEOUT).await? {
        Answer::Vote(response) => Ok(response),
        _ => Err(PeerError::Misfit.into()),
    }
}

impl From<PeerError> for RPCError<Types> {
    fn from(error: PeerError) -> Self {
        Self::Unreachable(Unreachable::new(&error))
    }
}
