//! Commands that go to several shards or nodes, as their rows say.

use std::collections::BTreeSet;

use bytes::Bytes;
use picket_commands::{Flags, Merge, Outcome, Reach, Spec};
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, OwnedArgs};
use picket_runtime::client::ErrorCode;

use super::Client;
use super::handle::Ending;
use crate::routing::{Bundle, Failure, merge};
use crate::shards::Upstream;

impl Client {
    pub(super) async fn scatter(&mut self, command: &Spec, request: Args<'_>, how: Merge) -> Outcome {
        let replies = if command.flags.contains(Flags::BLOCKING) {
            tokio::select! {
                biased;
                replies = wait(&mut self.upstream, command, request) => replies?,
                () = self.front.until_interrupted() => {
                    if self.front.handle.ending() != Some(Ending::Drain) {
                        self.is_closing = true;
                        return Ok(());
                    }
                    wait(&mut self.upstream, command, with_least_timeout(request).args()).await?
                }
            }
        } else {
            gather(&mut self.upstream, command, request).await?
        };
        merge::merge(how, replies.iter(), self.reply());
        Ok(())
    }
}

/// WAIT and WAITAOF. A primary that is demoted ends them with an error, and its successor is then asked.
async fn wait(upstream: &mut Upstream, command: &Spec, request: Args<'_>) -> Result<Vec<Bytes>, Failure> {
    loop {
        let replies = gather(upstream, command, request).await?;
        if !replies.iter().any(|reply| ErrorCode::of(&merge::line(reply)) == ErrorCode::Unblocked) {
            return Ok(replies);
        }
    }
}

/// The timeout is the last word of WAIT and WAITAOF.
fn with_least_timeout(request: Args) -> OwnedArgs {
    OwnedArgs::new(request.take(request.len() - 1).chain([&b"1"[..]]).collect::<Vec<_>>())
}

/// There is at least one reply.
async fn gather(upstream: &mut Upstream, command: &Spec, request: Args<'_>) -> Result<Vec<Bytes>, Failure> {
    let map = upstream.directory.map();
    let may_block = command.flags.contains(Flags::BLOCKING);
    let bundle = Bundle { may_block, ..upstream.bundle(request, Bundle::terms_for(command)) };
    match command.reach {
        Reach::EveryNode(_) => {
            Some(upstream.ask_every_node(request).await).filter(|it| !it.is_empty()).ok_or(Failure::Down)
        }
        Reach::Database(_) if !map.is_sharded(bundle.database) => {
            Ok(vec![upstream.ask(map.home_of(bundle.database), bundle).await?])
        }
        Reach::Database(_) | Reach::AllData(_) if map.is_cluster && !may_block => {
            upstream.ask_every_shard(&Bundle { database: 0, terms: bundle.terms | Terms::CHECKS_SLOTS, ..bundle }).await
        }
        Reach::EveryShard(_) if command.flags.contains(Flags::WRITE) => change_libraries(upstream, bundle).await,
        // In another database, most shards would take it for a request about keys that they do not have.
        _ => upstream.ask_every_shard(&Bundle { database: 0, ..bundle }).await,
    }
}

/// Slots take the function libraries along, so the target of a move can have a new library before the command that
/// adds it. A command that some shards refuse has thus still worked if it leaves them all with the same libraries.
async fn change_libraries(upstream: &mut Upstream, bundle: Bundle) -> Result<Vec<Bytes>, Failure> {
    let replies = upstream.ask_every_shard(&Bundle { database: 0, ..bundle }).await?;
    let successes: Vec<_> = replies.iter().filter(|reply| !merge::is_error(reply)).cloned().collect();
    let is_mixed = !successes.is_empty() && successes.len() < replies.len();
    Ok(if is_mixed && have_same_libraries(upstream).await { successes } else { replies })
}

async fn have_same_libraries(upstream: &mut Upstream) -> bool {
    let request = OwnedArgs::new(["FUNCTION", "LIST", "WITHCODE"]);
    let bundle = Bundle { database: 0, ..upstream.bundle(request.args(), Terms::empty()) };
    let Ok(lists) = upstream.ask_every_shard(&bundle).await else { return false };
    let libraries = |list| BTreeSet::from_iter(merge::items(list));
    !lists.iter().any(|list| merge::is_error(list)) && lists.iter().all(|list| libraries(list) == libraries(&lists[0]))
}
