//! The commands about the log and its replicas.

use std::sync::Arc;
use std::time::Duration;

use picket_engine::command::parse::{self, keyword};
use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Merge, Outcome, Reach, printable};
use picket_protocol::resp::Reply;
use picket_protocol::topology::Address;

use crate::fanout::frame::Frame;
use crate::node::Node;
use crate::replication::{LinkState, Role};
use crate::shard::LocalShard;
use crate::shard::conditions::LOADING;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[
        Command::server("bgrewriteaof", 1, bgrewriteaof, "Replaces the log with a snapshot and a new tail.")
            .admin()
            .reach(Reach::EveryNode(Merge::First)),
        Command::server("replicaof", 3, replicaof, "Follows another server, or stops to.")
            .admin()
            .with(Flags::NO_MULTI),
        Command::server("slaveof", 3, replicaof, "The old name of REPLICAOF.").admin().with(Flags::NO_MULTI),
        Command::server("role", 1, role, "Returns the node's role and offsets.")
            .about(&["admin"])
            .fast()
            .with(Flags::NOSCRIPT)
            .with(Flags::DANGEROUS),
        Command::server("wait", 3, wait, "Waits until replicas have the writes so far.")
            .about(&["connection"])
            .blocking()
            .reach(Reach::Database(Merge::Least)),
        Command::server("waitaof", 4, waitaof, "Waits until the writes so far are fsynced.")
            .about(&["connection"])
            .blocking()
            .reach(Reach::Database(Merge::Least)),
    ],
};

const DEMOTED: &str = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";

fn bgrewriteaof(call: &mut Call) -> Outcome {
    let node = super::node(call);
    if !node.shard.has_all_data() {
        return Err(LOADING);
    }
    if !node.rewriter.request_rewrite() {
        return Err(Error::new("ERR Background append only file rewriting already in progress"));
    }
    call.reply.status("Background append only file rewriting started");
    Ok(())
}

fn replicaof(call: &mut Call) -> Outcome {
    let node = super::node(call);
    let host = call.args.at(0);
    let port = call.args.at(1);
    if call.engine.keyspace.is_cluster() {
        return Err(Error::new("ERR REPLICAOF not allowed in cluster mode."));
    }
    if node.shard.membership.is_watched() {
        return Err(Error::new("ERR REPLICAOF not allowed while sentinels watch this node; use SENTINEL FAILOVER"));
    }
    let primary = if &*keyword(host) == b"NO" && &*keyword(port) == b"ONE" {
        None
    } else {
        let port = parse::integer_in(port, 0, u16::MAX.into()).map_err(|_| Error::new("ERR Invalid master port"))?;
        let address = format!("{}:{port}", String::from_utf8_lossy(host)).parse::<Address>();
        Some(address.map_err(|_| format!("ERR Invalid master host '{}'", printable(host)))?)
    };
    match (node.replication.role(), &primary) {
        (Role::Fenced, _) if node.shard.conditions.is_loading() => return Err(LOADING),
        (Role::Primary(_), None) => call.reply.ok(),
        (Role::Replica(upstream), Some(address)) if upstream.address == *address => {
            call.reply.status("OK Already connected to specified master");
        }
        _ => call.defer(|mut reply| async move {
            node.replication.release(primary).await;
            reply.ok();
            reply
        }),
    }
    Ok(())
}

fn role(call: &mut Call) -> Outcome {
    let node = super::node(call);
    let reply = &mut *call.reply;
    let Some(primary) = node.replication.shown_primary() else {
        let replicas: Vec<_> = node.shard.fanout.replicas().into_iter().filter(|replica| replica.ack.is_live).collect();
        reply.array(3);
        reply.bulk("master");
        reply.integer(node.shard.log.end() as i64);
        reply.array(replicas.len());
        for replica in replicas {
            reply.bulks([replica.address.host, replica.address.port.to_string(), replica.ack.received.to_string()]);
        }
        return Ok(());
    };
    let (state, offset) = match node.replication.link() {
        LinkState::Down => ("connect", -1),
        LinkState::Syncing => ("sync", -1),
        LinkState::Up => ("connected", node.shard.log.end() as i64),
    };
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(primary.host);
    reply.integer(primary.port.into());
    reply.bulk(state);
    reply.integer(offset);
    Ok(())
}

fn wait(call: &mut Call) -> Outcome {
    let node = super::node(call);
    if node.replication.shown_primary().is_some() {
        return Err(Error::new("ERR WAIT cannot be used with replica instances."));
    }
    let wanted = parse::integer(call.args.at(0))?;
    let count = |shard: &LocalShard, end| [shard.fanout.count_live(|replica| replica.ack.applied >= end)];
    let ask = |shard: &LocalShard, end| shard.fanout.send_to_all(Frame::ApplyWanted(end));
    await_counts(call, node, [wanted], ask, count)
}

fn waitaof(call: &mut Call) -> Outcome {
    let node = super::node(call);
    let wanted = [parse::integer_in(call.args.at(0), 0, 1)?, parse::count(call.args.at(1))? as i64];
    if node.replication.shown_primary().is_some() {
        return Err(Error::new("ERR WAITAOF cannot be used with replica instances."));
    }
    if wanted[0] > 0 && !node.shard.config.get().appendonly {
        return Err(Error::new("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled."));
    }
    let ask = move |shard: &LocalShard, end| {
        if wanted[0] > 0 {
            shard.log.writer.want_sync(end);
        }
        if wanted[1] > 0 {
            shard.fanout.send_to_all(Frame::SyncWanted(end));
        }
    };
    let count = |shard: &LocalShard, end| {
        let is_synced_here = shard.log.writer.is_persistent() && shard.log.marks.synced.get() >= end;
        [is_synced_here.into(), shard.fanout.count_live(|replica| replica.ack.synced >= Some(end))]
    };
    await_counts(call, node, wanted, ask, count)
}

/// Replies with the counts of who has the log up to its present end, once they are as `wanted` or the timeout in the
/// last argument is over.
fn await_counts<const N: usize>(
    call: &mut Call,
    node: Arc<Node>,
    wanted: [i64; N],
    ask: impl FnOnce(&LocalShard, u64) + Send + 'static,
    count: fn(&LocalShard, u64) -> [usize; N],
) -> Outcome {
    let now = call.engine.keyspace.now();
    let max_wait =
        parse::timeout_millis(call.args.at(N), now)?.map_or(Duration::MAX, |end| Duration::from_millis(end - now));
    if !call.can_wait() {
        write_counts(call.reply, &count(&node.shard, node.shard.log.end()));
        return Ok(());
    }
    call.defer(|mut reply| async move {
        let end = node.shard.log.end();
        node.shard.log.try_flush();
        let is_enough = || count(&node.shard, end).iter().zip(wanted).all(|(&count, wanted)| count as i64 >= wanted);
        if !is_enough() {
            ask(&node.shard, end);
        }
        let is_demoted = || node.replication.shown_primary().is_some();
        // A primary that is cut off may never hear that it has been demoted.
        let is_over = || is_enough() || is_demoted() || node.shard.gate.is_cut_off();
        let _ = tokio::time::timeout(max_wait, node.shard.log.marks.wait_as_client(|| is_over().then_some(()))).await;
        if is_demoted() {
            reply.error(DEMOTED)
        } else {
            write_counts(&mut reply, &count(&node.shard, end))
        }
        reply
    });
    Ok(())
}

fn write_counts(reply: &mut Reply, counts: &[usize]) {
    if counts.len() > 1 {
        reply.array(counts.len());
    }
    counts.iter().for_each(|&count| reply.count(count));
}
