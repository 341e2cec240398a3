//! Keeps a sentinel whose store has gone back in time to the promises that it has forgotten.
//!
//! Raft relies on a member to remember its votes and the entries that it acknowledged. One that runs from an older copy
//! of its folder could elect a leader that lacks a committed entry, or help a deposed leader to commit.
//!
//! It cannot know that by itself, so the others remember for it: every card carries the highest vote and entry that each
//! sentinel is known to have stored. Cards are exchanged as a link opens, before any call of Raft's. A sentinel that
//! finds itself below its own high-water mark applies Raft's rules to the mark, until the leader has brought it up to
//! there again. It can still vote for a candidate that has all that it once had.
//!
//! Whoever calls first may know as little as it does. So after a start it takes no part in Raft until each of the others
//! has answered a greeting, or has failed to.
//!
//! The marks are held in memory and travel with the pings, so they miss what a sentinel stored in its last tenth of a
//! second, and they are lost if all the sentinels stop at once.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::{Sentinel, raft};

/// Asks every other sentinel for its marks, once.
pub async fn collect_marks(sentinel: Arc<Sentinel>) {
    let places = sentinel.peers.places(&raft::membership(&sentinel.raft));
    join_all(places.iter().map(|address| sentinel.peers.greet(address))).await;
    sentinel.has_collected_marks.send_replace(true);
}

pub async fn until_marks_are_collected(sentinel: &Sentinel) {
    sentinel.has_collected_marks.subscribe().wait_for(|&is_done| is_done).await.expect("the sentinel holds the sender");
}
