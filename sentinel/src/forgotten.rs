//! Raft's rules for votes, applied to what a sentinel once stored and has [lost](crate::reversion).

use openraft::raft::VoteRequest;

use crate::raft_types::{Types, Vote};
use crate::store::HighWater;

/// Whether a sentinel that had reached `forgotten` could have granted this.
pub fn may_support(forgotten: HighWater, request: &VoteRequest<Types>) -> bool {
    request.last_log_id >= forgotten.log && forgotten_vote(forgotten, request.vote).is_none()
}

/// The forgotten vote, if it rules out `vote`.
pub fn forgotten_vote(forgotten: HighWater, vote: Vote) -> Option<Vote> {
    let leader_id = forgotten.vote.filter(|&leader_id| leader_id > vote.leader_id)?;
    Some(Vote { leader_id, committed: false })
}

#[cfg(test)]
mod tests {
    use openraft::testing::log_id;

    use super::*;

    #[test]
    fn a_candidate_needs_all_that_was_forgotten() {
        let forgotten = HighWater { vote: Some(Vote::new(5, 1).leader_id), log: Some(log_id::<Types>(4, 1, 20)) };
        let supports = |term, index| {
            may_support(forgotten, &VoteRequest::new(Vote::new(term, 2), Some(log_id::<Types>(4, 1, index))))
        };
        assert!(supports(6, 20));
        assert!(!supports(6, 19));
        assert!(!supports(4, 20));
        assert_eq!(forgotten_vote(forgotten, Vote::new_committed(4, 1)), Some(Vote::new(5, 1)));
        assert_eq!(forgotten_vote(forgotten, Vote::new_committed(5, 1)), None);
    }
}
