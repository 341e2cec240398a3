//! The commands that make snapshots: `SAVE` and its kin, `SYNC` for `redis-cli --rdb`, and `DEBUG RELOAD`.

use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Duration;

use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Outcome, printable};
use picket_protocol::resp::Reply;
use picket_runtime::net::Stream;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::{dump_file, load, saves};
use crate::commands;
use crate::conditions::LOADING;
use crate::connection::Successor;
use crate::node::Node;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[
        Command::server("save", 1, save, "Saves a snapshot, and replies once it is on disk.")
            .admin()
            .with(Flags::NO_MULTI),
        Command::server("bgsave", -1, bgsave, "Starts to save a snapshot.").admin(),
        Command::server("lastsave", 1, lastsave, "Returns the time of the last save.")
            .fast()
            .about(&["admin"])
            .with(Flags::DANGEROUS),
        Command::server("sync", 1, sync, "Sends a snapshot, and closes the connection.").admin().with(Flags::NO_MULTI),
        Command::server("replconf", -1, replconf, "Takes the options that come before SYNC.").admin(),
        Command::server("psync", -3, psync, "Tells a Redis that it cannot be a replica of Picket.").admin(),
    ],
};

/// After an error with any other code, Redis would fall back on `SYNC`, and load one snapshot after another.
pub const NO_PSYNC: &str = "NOMASTERLINK Only Picket can be a replica of Picket; take a snapshot with redis-cli --rdb";

const ALREADY_SAVING: Error = Error::new("ERR Background save already in progress");
const KEEPALIVE: Duration = Duration::from_secs(1);
const SEND_SIZE: usize = 256 << 10;

fn save(call: &mut Call) -> Outcome {
    let saving = saves::begin(&loaded_node(call)?).ok_or(ALREADY_SAVING)?;
    call.defer(|reply| outcome_of(saving, reply));
    Ok(())
}

/// `SCHEDULE` changes nothing, since a save always waits its turn behind a rewrite or a full sync.
fn bgsave(call: &mut Call) -> Outcome {
    if call.args.len() > 1 || call.args.get(0).is_some_and(|word| !word.eq_ignore_ascii_case(b"schedule")) {
        return Err(Error::SYNTAX);
    }
    drop(saves::begin(&loaded_node(call)?).ok_or(ALREADY_SAVING)?);
    call.reply.status("Background saving started");
    Ok(())
}

fn lastsave(call: &mut Call) -> Outcome {
    call.reply.integer((commands::node(call).snapshots.saves.last_success_unix_ms() / 1000) as i64);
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
    let settings = node.config.get();
    let mut making = std::pin::pin!(node.off_thread(|node| {
        let mut file = tempfile::tempfile_in(&node.config.get().dir)?;
        dump_file::write_to(node, &file)?;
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

/// Takes all the data through its RDB form, in memory and in one step.
pub fn reload(call: &mut Call) -> Outcome {
    commands::debug::check_allowed(call)?;
    if call.args.clone().any(|option| option.eq_ignore_ascii_case(b"nosave")) {
        return Err(Error::new("ERR DEBUG RELOAD loads no file, so it does not take NOSAVE"));
    }
    if !call.can_wait() {
        return Err(Error::new("ERR DEBUG RELOAD is not allowed inside a transaction"));
    }
    let node = loaded_node(call)?;
    call.defer(|reply| outcome_of(node.off_thread(load::reload), reply));
    Ok(())
}

fn loaded_node(call: &Call) -> Outcome<Arc<Node>> {
    Some(commands::node(call)).filter(|node| node.has_all_data()).ok_or(LOADING)
}

async fn outcome_of(work: impl Future<Output = io::Result<()>>, mut reply: Reply) -> Reply {
    match work.await {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(format!("ERR {error}")),
    }
    reply
}
