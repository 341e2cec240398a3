//! The commands that make snapshots: `SAVE` and its kin, `SYNC` for `redis-cli --rdb`, and `DEBUG RELOAD`.

use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Duration;

use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Merge, Outcome, Reach, printable};
use picket_protocol::resp::Reply;
use picket_runtime::net::Stream;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::connection::Successor;
use crate::node::Node;
use crate::persistence::dump_file;
use crate::replication::NO_PSYNC;
use crate::shard::conditions::LOADING;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[
        Command::server("save", 1, save, "Saves a snapshot, and replies once it is on disk.")
            .admin()
            .with(Flags::NO_MULTI)
            .reach(Reach::EveryNode(Merge::First)),
        Command::server("bgsave", -1, bgsave, "Starts to save a snapshot.")
            .admin()
            .reach(Reach::EveryNode(Merge::First)),
        Command::server("lastsave", 1, lastsave, "Returns the time of the last save.")
            .fast()
            .about(&["admin"])
            .with(Flags::DANGEROUS)
            .reach(Reach::EveryShard(Merge::Least)),
        Command::server("sync", 1, sync, "Sends a snapshot, and closes the connection.").admin().with(Flags::NO_MULTI),
        Command::server("replconf", -1, replconf, "Takes the options that come before SYNC.").admin(),
        Command::server("psync", -3, psync, "Tells a Redis that it cannot be a replica of Picket.").admin(),
    ],
};

const ALREADY_SAVING: Error = Error::new("ERR Background save already in progress");
const KEEPALIVE: Duration = Duration::from_secs(1);
const SEND_SIZE: usize = 256 << 10;

fn save(call: &mut Call) -> Outcome {
    let saving = loaded_node(call)?.saves.begin().ok_or(ALREADY_SAVING)?;
    call.defer(|reply| outcome_of(saving, reply));
    Ok(())
}

/// `SCHEDULE` changes nothing, since a save always waits its turn behind a rewrite or a full sync.
fn bgsave(call: &mut Call) -> Outcome {
    if call.args.len() > 1 || call.args.get(0).is_some_and(|word| !word.eq_ignore_ascii_case(b"schedule")) {
        return Err(Error::SYNTAX);
    }
    drop(loaded_node(call)?.saves.begin().ok_or(ALREADY_SAVING)?);
    call.reply.status("Background saving started");
    Ok(())
}

fn lastsave(call: &mut Call) -> Outcome {
    call.reply.integer((super::node(call).saves.status().saved_at_unix_ms / 1000) as i64);
    Ok(())
}

fn sync(call: &mut Call) -> Outcome {
    let node = loaded_node(call)?;
    call.hand_over(Successor(Box::new(|socket| {
        Box::pin(async {
            if let Err(error) = send_snapshot(node, socket).await {
                tracing::warn!("cannot send a snapshot for SYNC: {error}");
            }
        })
    })));
    Ok(())
}

fn replconf(call: &mut Call) -> Outcome {
    const HARMLESS: [&str; 5] = ["capa", "rdb-only", "listening-port", "ip-address", "version"];
    if !call.args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let is_harmless = |name: &[u8]| HARMLESS.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()));
    if let Some((name, _)) = call.args.pairs().find(|(name, _)| !is_harmless(name)) {
        return Err(format!("ERR Unrecognized REPLCONF option: {}", printable(name)).into());
    }
    call.reply.ok();
    Ok(())
}

fn psync(_: &mut Call) -> Outcome {
    Err(Error::new(NO_PSYNC))
}

/// By way of a nameless file: its version and length are then known, and a slow reader holds up no writer.
async fn send_snapshot(node: Arc<Node>, mut socket: Stream) -> io::Result<()> {
    let settings = node.shard.config.get();
    let snapshots = node.snapshots.clone();
    let mut making = std::pin::pin!(node.shard.off_thread(move |shard| {
        let mut file = tempfile::tempfile_in(&shard.config.get().dir)?;
        dump_file::write_to(&snapshots, &file)?;
        file.rewind().and(Ok(file))
    }));
    let made = loop {
        match timeout(KEEPALIVE, &mut making).await {
            Ok(made) => break made,
            Err(_) => socket.write_all(b"\n").await?,
        }
    };
    let file = match made {
        Ok(file) => tokio::fs::File::from_std(file),
        Err(error) => return socket.write_all(format!("-ERR {error}\r\n").as_bytes()).await.and(Err(error)),
    };
    socket.write_all(format!("${}\r\n", file.metadata().await?.len()).as_bytes()).await?;
    let mut file = BufReader::with_capacity(SEND_SIZE, file);
    while let bytes @ [_, ..] = file.fill_buf().await? {
        let sent = timeout(settings.repl_timeout, socket.write(bytes)).await??;
        file.consume(sent);
    }
    socket.shutdown().await
}

pub fn loaded_node(call: &Call) -> Outcome<Arc<Node>> {
    Some(super::node(call)).filter(|node| node.shard.has_all_data()).ok_or(LOADING)
}

pub async fn outcome_of(work: impl Future<Output = io::Result<()>>, mut reply: Reply) -> Reply {
    match work.await {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(format!("ERR {error}")),
    }
    reply
}
