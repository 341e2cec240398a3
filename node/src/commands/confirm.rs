//! `PICKET.CONFIRM`: how `cluster-cli` learns that what it wrote or copied will survive a failover.
//!
//! `WAIT` cannot tell that. It counts any replica, in sync or not, and says nothing of who leads.

use std::sync::Arc;
use std::time::Duration;

use picket_engine::Role;
use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Outcome};
use tokio::time::timeout;

use crate::log::{Era, History};
use crate::node::Node;
use crate::shard::LocalShard;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("picket.confirm", -1, confirm, "Waits until the log so far would survive a failover.")
        .admin()
        .with(Flags::NO_MULTI)],
};

const TIMEOUT: Duration = Duration::from_millis(2500);

const NOT_SERVING: &str = "MASTERDOWN this node is not a serving primary";
const NOT_YET: &str = "TRYAGAIN the replicas or the disk have not confirmed the log yet";
const LOST: &str = "LOST this node lacks writes that were confirmed earlier";

/// Replies with the era and the offset at which the log ends, once all of it is confirmed as a claim would be, whatever
/// `confirm-writes` says. Given an earlier reply, of any member of the shard, it checks that this log holds that one.
fn confirm(call: &mut Call) -> Outcome {
    let number = |word: &[u8]| str::from_utf8(word).ok().and_then(|text| text.parse().ok()).ok_or(Error::SYNTAX);
    let earlier = match call.args.len() {
        0 => None,
        2 => {
            let era = Era { id: number(call.args.at(0))?, epoch: Default::default(), start: 0 };
            Some(History { eras: vec![era], end: number(call.args.at(1))?, assignment: None })
        }
        _ => return Err(Error::SYNTAX),
    };
    let node = super::node(call);
    call.defer(|mut reply| async move {
        match confirmed_history(&node).await {
            Ok(history) if earlier.is_some_and(|earlier| !earlier.is_prefix_of(&history)) => reply.error(LOST),
            Ok(history) => {
                let era = history.eras.last().map_or(0, |era| era.id);
                reply.bulks([era.to_string(), history.end.to_string()]);
            }
            Err(text) => reply.error(text),
        }
        reply
    });
    Ok(())
}

async fn confirmed_history(node: &Arc<Node>) -> Result<History, &'static str> {
    let shard = &node.shard;
    let look = |shard: &LocalShard| {
        shard.with_lock(|engine, locked| (engine.role(), shard.gate.ticket(locked, 0), shard.log.history()))
    };
    let (role, mut ticket, history) = shard.off_thread(look).await;
    if role != Role::Primary || !shard.has_all_data() {
        return Err(NOT_SERVING);
    }
    ticket.confirmed = ticket.written;
    match timeout(TIMEOUT, shard.gate.pass(ticket)).await {
        Ok(Ok(())) => Ok(history),
        Err(_) if shard.gate.has_lease() => Err(NOT_YET),
        _ => Err(NOT_SERVING),
    }
}
