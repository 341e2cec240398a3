//! The source's side of a slot move.

use std::io::{self, Read, Write};
use std::time::Duration;

use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Address, MoveId};
use picket_runtime::link::Kind;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::Moves;
use super::tail::{Filter, Tail};
use super::wire::{Answer, Hello, Message, Request};
use super::{code, pieces};
use crate::fanout::frame;
use crate::log::record::{self, Record};
use crate::shard::LocalShard;
use crate::snapshot::{Run, Snapshot, Snapshots};
use crate::system::clock::{self, Instant};
use crate::system::net::{self, BlockingStream};
use crate::system::spill::Spill;
use crate::system::sync::mpsc::{self, TryRecvError};
use crate::system::timer;

/// How long the target may take to hear of the move.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

/// A socket that takes nothing for this long no longer slows the writers down.
const SEND_TIMEOUT: Duration = Duration::from_millis(20);
/// How far the writers may run ahead of the reading of the log, once the snapshot is sent.
const TAIL_SLACK: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(2);
/// How often the target is asked whether it is ready, and the move is checked for a stall.
const TICK: Duration = Duration::from_millis(50);
const PIECE_LEN: usize = 256 << 10;

/// A tail this short, or this many rounds of shortening it, make the move ready for its hold.
const SHORT_TAIL: u64 = 256 << 10;
const MOST_ROUNDS: usize = 8;

/// Slots to send, and the primary that expects them.
#[derive(Clone, Debug)]
pub struct Export {
    pub id: MoveId,
    pub slots: SlotSet,
    pub target: Address,
}

/// What has been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub keys: u64,
    pub bytes: u64,
}

#[derive(Clone, Default)]
struct Status {
    progress: Progress,
    is_caught_up: bool,
    outcome: Option<Result<(), String>>,
}

/// A move in progress. Dropping the last clone aborts it.
#[derive(Clone)]
pub struct Exporter {
    status: watch::Receiver<Status>,
    finish: mpsc::Sender<()>,
}

impl Exporter {
    pub fn progress(&self) -> Progress {
        self.status.borrow().progress
    }

    /// Waits until the bulk is durable on the target, and what is left to send is short.
    pub async fn caught_up(&self) -> Result<(), String> {
        self.wait_for(|status| status.is_caught_up).await
    }

    /// Once the slots' commands are held: waits until everything is durable on the target and its counted replicas.
    pub async fn finish(&self) -> Result<(), String> {
        let _ = self.finish.send(());
        self.wait_for(|_| false).await
    }

    async fn wait_for(&self, is_enough: impl Fn(&Status) -> bool) -> Result<(), String> {
        let mut status = self.status.clone();
        let status = status.wait_for(|status| status.outcome.is_some() || is_enough(status)).await;
        status.map_err(|_| "the node is shutting down")?.outcome.clone().unwrap_or(Ok(()))
    }
}

impl Moves {
    /// Starts to send.
    pub fn export(&self, export: Export) -> Exporter {
        let (report, status) = watch::channel(Status::default());
        let (finish, orders) = mpsc::channel();
        let shard = self.shard.clone();
        let snapshots = self.snapshots.clone();
        self.shard.runtimes.control.spawn(async move {
            let outcome = match open(&shard, &export).await {
                Ok(socket) => {
                    let report = report.clone();
                    let sending = shard.off_thread(move |_| send(&snapshots, socket, export.slots, report, orders));
                    guard_writers(&shard, sending).await
                }
                Err(error) => Err(error),
            };
            report.send_modify(|status| status.outcome = Some(outcome.map_err(|error| error.to_string())));
        });
        Exporter { status, finish }
    }
}

/// The sender paces the writers. If it gets stuck, as on the disk that its tail overflows to, it must let them go.
async fn guard_writers<T>(shard: &LocalShard, sending: impl Future<Output = T>) -> T {
    let mut sending = std::pin::pin!(sending);
    loop {
        match timer::timeout(TICK, &mut sending).await {
            Ok(outcome) => return outcome,
            Err(_) => shard.fanout.drop_stalled(shard.config.get().repl_timeout),
        }
    }
}

async fn open(shard: &LocalShard, Export { id, slots, target }: &Export) -> io::Result<BlockingStream> {
    let secret = shard.config.get().cluster_secret.clone();
    let cluster = shard.membership.topology().cluster.expect("a move comes after the topology that has it");
    let hello = Hello { cluster, id: *id, slots: slots.clone() };
    let opening = async {
        let mut socket = net::dial(target.endpoint(), Kind::Move, secret.as_ref()).await.map_err(io::Error::other)?;
        socket.write_all(&frame::message(&hello)).await?;
        frame::read_message::<Hello>(&mut socket).await?;
        net::into_blocking(socket)
    };
    let socket = timer::timeout(DIAL_TIMEOUT, opening).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let socket =
        socket.map_err(|error| io::Error::other(format!("the target {target} does not take the slots: {error}")))?;
    socket.socket().set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.socket().set_read_timeout(Some(POLL))?;
    Ok(socket)
}

fn send(
    snapshots: &Snapshots,
    socket: BlockingStream,
    slots: SlotSet,
    report: watch::Sender<Status>,
    orders: mpsc::Receiver<()>,
) -> io::Result<()> {
    let shard = &snapshots.shard;
    let commands = shard.with_engine(|engine| engine.commands.clone());
    let mut tap = None;
    let snapshot = Snapshot::begin(snapshots, Some(&slots), || tap = shard.fanout.tap(shard.log.end()));
    let tap = tap.expect("the backlog reaches the log's end");
    let queue = Spill::new(&shard.config.get().dir, shard.store.space_to_spare());
    let tail = Tail::new(tap, Filter { slots, commands }, queue);
    let mut sender = Sender { shard, socket, tail, report, orders, is_finishing: false, heard_at: Instant::now() };
    sender.ask(Request::CheckLibraries(shard.with_engine(|engine| code::libraries(engine))))?;

    snapshot.runs(|run| sender.send_run(run))?;
    sender.catch_up()?;
    sender.finish()
}

struct Sender<'a> {
    shard: &'a LocalShard,
    socket: BlockingStream,
    tail: Tail,
    report: watch::Sender<Status>,
    orders: mpsc::Receiver<()>,
    is_finishing: bool,
    /// When the target last took bytes or answered.
    heard_at: Instant,
}

impl Sender<'_> {
    fn send_run(&mut self, run: Run) -> io::Result<()> {
        let keys = match run {
            Run::Whole { records, keys } => self.send_record(record::Kind::Entries, records).and(Ok(keys))?,
            Run::Long(key) => pieces::split(key, |body| self.send_record(record::Kind::Journal, body)).and(Ok(1))?,
        };
        self.report.send_modify(|status| status.progress.keys += keys);
        Ok(())
    }

    fn send_record(&mut self, kind: record::Kind, body: &[u8]) -> io::Result<()> {
        let mut encoded = Vec::new();
        Record { kind, time_ms: clock::unix_ms(), body }.encode(&mut encoded);
        encoded.chunks(PIECE_LEN).try_for_each(|piece| self.write(Message::Records(piece), |_| u64::MAX))
    }

    /// Sends the tail in rounds. Each lets the writers add half as much as it sends, so they get shorter.
    fn catch_up(&mut self) -> io::Result<()> {
        self.ask(Request::CacheScripts(self.shard.with_engine(|engine| code::scripts(engine))))?;
        self.gather(u64::MAX)?;
        self.tail.tap.set_slack(TAIL_SLACK);
        for _ in 0..MOST_ROUNDS {
            self.send_tail()?;
            self.ask(Request::Store)?;
            if self.tail.queued() < SHORT_TAIL {
                break;
            }
        }
        while self.ask(Request::HoldFlushes)? == Answer::NotYet {
            let ask_again_at = Instant::now() + TICK;
            while Instant::now() < ask_again_at {
                self.keep_up()?;
            }
        }
        self.report.send_modify(|status| status.is_caught_up = true);
        Ok(())
    }

    /// Keeps up until the slots are held, and then sends the rest.
    fn finish(&mut self) -> io::Result<()> {
        while !self.is_finishing {
            self.keep_up()?;
        }
        // A batch that began before the hold has ended once the lock is free.
        let libraries = self.shard.with_engine(|engine| code::libraries(engine));
        self.shard.log.flush();
        self.gather(u64::MAX)?;
        self.send_tail()?;
        self.ask(Request::Finish(libraries)).map(drop)
    }

    /// Sends what is queued, and waits a moment for more.
    fn keep_up(&mut self) -> io::Result<()> {
        self.send_tail()?;
        self.is_finishing |= self.orders.recv_timeout(POLL).is_ok();
        self.heard_at = Instant::now();
        self.gather(u64::MAX)
    }

    /// Sends what is queued now.
    fn send_tail(&mut self) -> io::Result<()> {
        let mut left = self.tail.queued() as usize;
        let mut piece = Vec::new();
        while left > 0 {
            piece.resize(left.min(PIECE_LEN), 0);
            self.tail.read_exact(&mut piece)?;
            left -= piece.len();
            self.write(Message::Records(&piece), |sent| sent / 2)?;
        }
        Ok(())
    }

    fn ask(&mut self, request: Request) -> io::Result<Answer> {
        self.write(Message::Request(request), |_| u64::MAX)?;
        self.read_answer()
    }

    /// Fails if the target has given up.
    fn read_answer(&mut self) -> io::Result<Answer> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 512]);
        let answer = loop {
            if let Some(answer) = Answer::parse(&bytes)? {
                break answer;
            }
            match self.socket.read(&mut buffer) {
                Ok(length @ 1..) => bytes.extend_from_slice(&buffer[..length]),
                Err(error) if is_timeout(&error) => self.gather(u64::MAX)?,
                Ok(0) | Err(_) => return Err(io::Error::other("the target closed the link")),
            }
        };
        self.heard_at = Instant::now();
        match answer {
            Answer::GaveUp(reason) => {
                Err(io::Error::other(format!("the target gave up: {}", reason.as_bytes().escape_ascii())))
            }
            answer => Ok(answer),
        }
    }

    /// Sends `message`, and gathers as much of the tail as `earned` allows for the bytes sent.
    fn write(&mut self, message: Message, earned: impl Fn(u64) -> u64) -> io::Result<()> {
        let encoded = message.encode();
        let mut bytes = &encoded[..];
        while !bytes.is_empty() {
            let budget = match self.socket.write(&bytes[..bytes.len().min(PIECE_LEN)]) {
                Ok(count) => {
                    (bytes, self.heard_at) = (&bytes[count..], Instant::now());
                    self.report.send_modify(|status| status.progress.bytes += count as u64);
                    earned(count as u64)
                }
                Err(error) if is_timeout(&error) => u64::MAX,
                // The target may have said why.
                Err(error) => return self.read_answer().and(Err(error)),
            };
            self.gather(budget)?;
        }
        Ok(())
    }

    /// Reads on in the log. It runs all the time, so it is also where an abort or a dead target is noticed.
    fn gather(&mut self, budget: u64) -> io::Result<()> {
        match self.orders.try_recv() {
            Ok(()) => self.is_finishing = true,
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err(io::Error::other("the move was aborted")),
        }
        if self.heard_at.elapsed() > self.shard.config.get().repl_timeout {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the target has gone silent"));
        }
        self.tail.gather(self.shard.log.marks.flushed.get(), budget)
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
