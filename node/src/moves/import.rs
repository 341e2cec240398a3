//! The target's side of a slot move.

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use picket_engine::Engine;
use picket_engine::journal::Journal;
use picket_protocol::resp::encode_command;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::MoveId;
use tokio::io::AsyncWriteExt;

use super::Moves;
use super::code::{self, Library};
use super::flushes::FlushWait;
use super::wire::{Answer, Hello, Message, Request};
use crate::fanout::frame::{self, Frame};
use crate::log::record::{Assembler, Kind, Record};
use crate::persistence::replay;
use crate::shard::LocalShard;
use crate::snapshot::forecast;
use crate::system::net::{self, BlockingStream, Stream};
use crate::system::sync::MutexGuard;
use crate::system::timer::timeout;
use crate::system::{clock, space};

/// How long a source that has heard of a move first is kept waiting for this node to hear of it too.
const LONGEST_PARKING: Duration = Duration::from_secs(5);

/// How far the import may run ahead of the replicas. Heartbeats and clients' writes queue behind that much.
const WINDOW: u64 = 1 << 20;

/// An fsync is started whenever this much has come, so that the last one is short.
const SYNC_STEP: u64 = 16 << 20;

impl Moves {
    fn slots_of(&self, id: MoveId) -> Option<SlotSet> {
        self.expected.borrow().as_ref().filter(|(expected, _)| *expected == id).map(|(_, slots)| slots.clone())
    }

    /// The move does not end while the guard is held.
    fn enter(&self, id: MoveId) -> io::Result<MutexGuard<'_, ()>> {
        let guard = self.applying.lock();
        if is_expected(&self.expected.borrow(), id) { Ok(guard) } else { Err(move_has_ended()) }
    }

    async fn wait_for_start(&self, id: MoveId) {
        let _ = self.expected.subscribe().wait_for(|expected| is_expected(expected, id)).await;
    }

    async fn wait_for_end(&self, id: MoveId) {
        let _ = self.expected.subscribe().wait_for(|expected| !is_expected(expected, id)).await;
    }

    /// Lets the source of this move in. It is turned away if the slots have keys here.
    pub fn expect_import(&self, id: MoveId, slots: SlotSet) {
        self.expected.send_replace(Some((id, slots)));
    }

    /// Closes the link of the expected move. No key arrives after it returns.
    pub async fn end_import(self: &Arc<Self>) {
        self.expected.send_replace(None);
        let moves = self.clone();
        self.shard
            .off_thread(move |shard| {
                drop(moves.applying.lock());
                shard.with_engine(Engine::release_flushes);
            })
            .await;
    }

    /// Serves a source's link until it ends.
    pub async fn serve(self: Arc<Self>, mut socket: Stream) -> io::Result<()> {
        let hello: Hello = timeout(LONGEST_PARKING, frame::read_message(&mut socket)).await??;
        let id = hello.id;
        if self.shard.membership.topology().cluster != Some(hello.cluster) {
            tracing::warn!("turned away slots from a node that is not a member of this cluster");
            return Ok(());
        }
        let _ = timeout(LONGEST_PARKING, self.wait_for_start(id)).await;
        let slots = self.slots_of(id).filter(|slots| *slots == hello.slots);
        let slots = slots.ok_or_else(|| io::Error::other("no such move is expected"))?;

        socket.write_all(&frame::message(&hello)).await?;
        let mut link = net::into_blocking(socket)?;
        let socket = link.socket().try_clone()?;
        let moves = self.clone();
        let mut work = std::pin::pin!(self.shard.off_thread(move |_| {
            let outcome = Receiver::new(&moves, id).run(&mut link, &slots);
            outcome.inspect_err(|error| drop(link.write_all(&Answer::GaveUp(error.to_string()).encode())))
        }));
        tokio::select! {
            biased;
            outcome = &mut work => return outcome,
            () = self.wait_for_end(id) => {}
        }
        let _ = socket.shutdown(Shutdown::Both);
        work.await
    }
}

fn is_expected(expected: &Option<(MoveId, SlotSet)>, id: MoveId) -> bool {
    expected.as_ref().is_some_and(|(expected, _)| *expected == id)
}

fn move_has_ended() -> io::Error {
    io::Error::other("the move has ended")
}

struct Receiver<'a> {
    moves: &'a Moves,
    id: MoveId,
    assembler: Assembler,
    /// The offset that the last fsync covers.
    synced: u64,
    /// The offset at which the disk is next looked at.
    next_space_check: u64,
    flush_wait: FlushWait,
}

impl<'a> Receiver<'a> {
    fn new(moves: &'a Moves, id: MoveId) -> Self {
        Self {
            moves,
            id,
            assembler: Assembler::default(),
            synced: moves.shard.log.end(),
            next_space_check: 0,
            flush_wait: FlushWait::default(),
        }
    }

    fn run(&mut self, link: &mut BlockingStream, slots: &SlotSet) -> io::Result<()> {
        self.check_vacant(slots)?;
        tracing::info!("slots {slots} are arriving");
        let mut link = BufReader::new(link);
        let mut payload = Vec::new();
        while let Some(message) = Message::read(&mut link, &mut payload)? {
            match message {
                Message::Records(bytes) => self.apply(bytes)?,
                Message::Request(request) => link.get_mut().write_all(&self.answer(request)?.encode())?,
            }
        }
        Ok(())
    }

    /// What an earlier move left behind has been dropped by now. Any other keys may be the last copy of something.
    fn check_vacant(&self, slots: &SlotSet) -> io::Result<()> {
        let occupied = self.moves.shard.with_engine(|engine| engine.keyspace.occupied_slots()).intersection(slots);
        if occupied.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it already holds keys in slots {occupied}, which may be their last copy and would be overwritten; \
             its log says why they were kept"
        )))
    }

    fn apply(&mut self, bytes: &[u8]) -> io::Result<()> {
        let moves = self.moves;
        self.assembler.push(bytes);
        while let Some(run) = self.assembler.next_run()? {
            let _entered = moves.enter(self.id)?;
            replay::adopt(&moves.shard, run)?;
        }
        // Arriving keys cannot be evicted, so nothing else would stop them before the kernel does.
        if !moves.shard.with_engine(|engine| engine.reclaimer().make_room()) {
            return Err(io::Error::other("the slots do not fit in its maxmemory; raise that, or move fewer"));
        }
        moves.shard.log.flush();
        let end = moves.shard.log.end();
        self.check_space(end)?;
        if end >= self.synced + SYNC_STEP {
            self.synced = self.ask_for_sync();
        }
        self.wait_until(|| moves.shard.log.marks.acked.get() >= end.saturating_sub(WINDOW))
    }

    /// Giving up while the log can still be rewritten is what lets the node get the space back.
    fn check_space(&mut self, end: u64) -> io::Result<()> {
        if end < self.next_space_check || !self.moves.shard.log.writer.is_persistent() {
            return Ok(());
        }
        self.next_space_check = end + space::CHECK_STEP;
        forecast::check_room(&self.moves.snapshots, self.moves.shard.store.space_to_spare())
            .map_err(|shortage| io::Error::other(format!("with these slots it could not rewrite its log: {shortage}")))
    }

    fn answer(&mut self, request: Request) -> io::Result<Answer> {
        let moves = self.moves;
        match request {
            Request::CheckLibraries(offered) => _ = self.lacking(offered)?,
            Request::Store => self.make_durable()?,
            Request::CacheScripts(scripts) => {
                for script in &scripts {
                    moves.shard.with_engine(|engine| code::cache(engine, script));
                    moves.shard.give_way();
                }
            }
            Request::HoldFlushes => {
                let _entered = moves.enter(self.id)?;
                if !moves.shard.with_engine(|engine| self.flush_wait.is_over(engine)) {
                    return Ok(Answer::NotYet);
                }
            }
            Request::Finish(offered) => {
                for library in self.lacking(offered)? {
                    let mut command = Vec::new();
                    encode_command(&mut command, [&b"FUNCTION"[..], b"LOAD", &library.source]);
                    let body = &Journal::new(&command).encode();
                    let _entered = moves.enter(self.id)?;
                    replay::adopt(&moves.shard, [Record { kind: Kind::Journal, time_ms: clock::unix_ms(), body }])?;
                }
                self.make_durable()?;
            }
        }
        Ok(Answer::Done)
    }

    fn lacking(&self, offered: Vec<Library>) -> io::Result<Vec<Library>> {
        let own = self.moves.shard.with_engine(|engine| code::libraries(engine));
        code::lacking(&own, offered).map_err(io::Error::other)
    }

    /// Starts an fsync here and on the replicas, and returns the offset that it covers.
    fn ask_for_sync(&self) -> u64 {
        let log = &self.moves.shard.log;
        let end = log.flush_then(|end| end);
        self.moves.shard.fanout.send_to_all(Frame::SyncWanted(end));
        log.writer.want_sync(end);
        end
    }

    fn make_durable(&self) -> io::Result<()> {
        let LocalShard { log, fanout, .. } = &*self.moves.shard;
        let end = self.ask_for_sync();
        self.wait_until(|| {
            (!log.writer.is_persistent() || log.marks.synced.get() >= end) && fanout.counted_have_stored(end)
        })
    }

    /// Fails if the move ends first, or the disk fails.
    fn wait_until(&self, is_reached: impl Fn() -> bool) -> io::Result<()> {
        let log = &self.moves.shard.log;
        let reached = log.marks.wait_for(|| {
            let is_reached = is_reached();
            match log.disk_fault() {
                Some(fault) => Some(Err(io::Error::other(format!("it cannot write its log: {fault}")))),
                None => is_reached.then_some(Ok(())),
            }
        });
        self.moves.shard.runtimes.control.block_on(async {
            tokio::select! {
                biased;
                () = self.moves.wait_for_end(self.id) => Err(move_has_ended()),
                outcome = reached => outcome,
            }
        })
    }
}
