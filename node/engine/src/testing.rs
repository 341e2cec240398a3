//! An engine to test commands on. When it is dropped it checks that the log and a snapshot both reproduce its data.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use picket_commands::Millis;
use picket_protocol::resp::{
    Limits, MemoryBudget, OwnedArgs, Parser, Protocol, Reply, Value, encode_command, split_words,
};
use picket_rdb::{Checksum, Reader, Record, Version, write};

use crate::clients::{ClientKey, Peer};
use crate::journal::Journal;
use crate::settings::Settings;
use crate::store::keyspace::{Entry, Layout, Slice};
use crate::{Batch, Engine, Garbage, Host, Next, ReplayError};

#[derive(Default)]
pub struct TestHost {
    pub used_memory: AtomicUsize,
    /// Takes the place of `used_memory`.
    pub meter: Mutex<Option<Box<dyn Fn() -> usize + Send>>>,
    /// Only the engine frees it, as if the node's thread for that never ran.
    pub garbage: Mutex<VecDeque<Garbage>>,
    /// The most values that it has held at once.
    pub most_garbage: AtomicUsize,
    pub has_replicas: AtomicBool,
    pub is_near_cgroup_limit: AtomicBool,
    pub budget: Arc<TestBudget>,
    micros: AtomicU64,
    requests_while_busy: Mutex<Vec<(ClientKey, OwnedArgs)>>,
    pub replies_while_busy: Mutex<Vec<String>>,
}

/// Has no limit until it is given one, which then holds for each allocation alone.
#[derive(Default)]
pub struct TestBudget(pub Mutex<Option<usize>>);

impl MemoryBudget for TestBudget {
    fn available(&self, _: usize) -> usize {
        self.0.lock().unwrap().unwrap_or(usize::MAX)
    }
}

impl Host for TestHost {
    fn memory_budget(&self) -> Option<Arc<dyn MemoryBudget>> {
        Some(self.budget.clone())
    }

    fn used_memory(&self) -> usize {
        self.meter.lock().unwrap().as_ref().map_or(self.used_memory.load(Ordering::Relaxed), |meter| meter())
    }

    fn is_near_cgroup_limit(&self) -> bool {
        self.is_near_cgroup_limit.load(Ordering::Relaxed)
    }

    fn free_later(&self, garbage: Garbage) {
        let mut queue = self.garbage.lock().unwrap();
        queue.push_back(garbage);
        self.most_garbage.fetch_max(queue.len(), Ordering::Relaxed);
    }

    fn is_freeing(&self) -> bool {
        !self.garbage.lock().unwrap().is_empty()
    }

    fn free_piece(&self) -> bool {
        let mut queue = self.garbage.lock().unwrap();
        let Some(garbage) = queue.front_mut() else { return false };
        if !garbage.free_piece() {
            queue.pop_front();
        }
        true
    }

    /// Each look at the clock takes a millisecond.
    fn micros(&self) -> u64 {
        self.micros.fetch_add(1000, Ordering::Relaxed)
    }

    fn script_is_slow(&self, engine: &mut Engine) {
        let mut replies = self.replies_while_busy.lock().unwrap();
        for (client, request) in self.requests_while_busy.lock().unwrap().drain(..) {
            let mut reply = Reply::default();
            engine.answer_while_busy(client, request.args(), &mut reply);
            replies.push(Value::parse(reply.since(0)).unwrap().unwrap().0.to_string());
        }
    }

    fn has_replicas(&self) -> bool {
        self.has_replicas.load(Ordering::Relaxed)
    }
}

pub struct Fixture {
    pub engine: Engine,
    pub host: Arc<TestHost>,
    pub now: Millis,
    /// Each record's time and journal.
    pub log: Vec<(Millis, Vec<u8>)>,
    /// Whether the replies of the last batch would wait for a claim that it made or saw.
    pub claimed: bool,
    /// How many records the replicas have confirmed. `None` for all that there are.
    pub confirmed: Option<u64>,
    clients: BTreeMap<String, (ClientKey, Reply)>,
    layout: Layout,
}

impl Default for Fixture {
    fn default() -> Self {
        Self::with_layout(Layout::Databases(16))
    }
}

impl Fixture {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_layout(layout: Layout) -> Self {
        let host = Arc::new(TestHost::default());
        let engine = Engine::new(layout, Settings::default(), host.clone(), &[]);
        Self {
            engine,
            host,
            now: 1_700_000_000_000,
            log: Vec::new(),
            claimed: false,
            confirmed: None,
            clients: BTreeMap::new(),
            layout,
        }
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.engine.keyspace.settings.clone();
        change(&mut settings);
        self.engine.set_settings(settings);
    }

    /// Runs a transcript. Each line is `COMMAND => replies`, as [`Value`] prints them, or a command whose reply must
    /// only not be an error. `b> COMMAND` is sent by client `b`, and a bare `b> => ...` collects its pushes. A line such
    /// as `+1500ms` moves the clock. Expected text that ends in `...` is a prefix.
    #[track_caller]
    pub fn check(&mut self, transcript: &str) {
        for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(millis) = line.strip_prefix('+').and_then(|rest| rest.strip_suffix("ms")) {
                self.now += millis.parse::<Millis>().unwrap();
                continue;
            }
            let (request, expected) =
                line.split_once(" =>").map_or((line, None), |(left, right)| (left, Some(right.trim())));
            let actual = self.run(request);
            match expected {
                Some(expected) if let Some(start) = expected.strip_suffix("...") => {
                    assert!(actual.starts_with(start), "{line}\n but got {actual}");
                }
                Some(expected) => assert_eq!(actual, expected, "{request}"),
                None => assert!(!actual.starts_with('-'), "{line}\n but got {actual}"),
            }
        }
    }

    /// The replies to one typed line, printed and joined by blanks: `(blocked)` or `(held)` if there is none yet.
    pub fn run(&mut self, line: &str) -> String {
        let (client, line) = match line.as_bytes() {
            [_, b'>', ..] => (&line[..1], &line[2..]),
            _ => ("a", line),
        };
        let (replies, next) = self.send(client, &split_words(line.as_bytes()).unwrap());
        let state = match next {
            Next::Blocked(_) => Some("(blocked)"),
            Next::Held => Some("(held)"),
            Next::Close => Some("(closed)"),
            _ => None,
        };
        replies.iter().map(Value::to_string).chain(state.map(str::to_owned)).collect::<Vec<_>>().join(" ")
    }

    /// The one reply to a command of client `a`.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Value {
        let (mut replies, _) = self.send("a", words);
        assert_eq!(replies.len(), 1);
        replies.remove(0)
    }

    pub fn send(&mut self, name: &str, words: &[impl AsRef<[u8]>]) -> (Vec<Value>, Next) {
        let (bytes, next) = self.exchange(name, words);
        let mut replies = Vec::new();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let (value, length) = Value::parse(rest).unwrap().expect("a whole reply");
            replies.push(value);
            rest = &rest[length..];
        }
        (replies, next)
    }

    /// The bytes that the client `name` gets for a command.
    pub fn exchange(&mut self, name: &str, words: &[impl AsRef<[u8]>]) -> (Vec<u8>, Next) {
        let mut input = Vec::new();
        let mut parser = Parser::default();
        encode_command(&mut input, words);
        parser.parse(&input, Limits::NONE, 1).unwrap();
        let (client, mut reply) = self.clients.remove(name).unwrap_or_else(|| {
            (
                self.batch(|engine| engine.connect(Peer::default(), Waker::noop().clone())),
                self.engine.new_reply(Protocol::Resp2),
            )
        });
        let progress = self.batch(|engine| engine.execute(client, parser.requests(&input), &mut reply));
        let bytes = reply.take().into_vec();
        self.clients.insert(name.to_owned(), (client, reply));
        (bytes, progress.next)
    }

    /// Has a new client send these lines once a script is slow.
    pub fn send_while_busy(&mut self, lines: &[&str]) {
        let client = self.batch(|engine| engine.connect(Peer::default(), Waker::noop().clone()));
        let requests = lines.iter().map(|line| (client, OwnedArgs::new(line.split(' ').collect::<Vec<_>>())));
        self.host.requests_while_busy.lock().unwrap().extend(requests);
    }

    /// Runs `work` as one batch, and logs what it changed.
    pub fn batch<R>(&mut self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let log_end = self.log.len() as u64;
        self.engine.begin_batch(Batch {
            now: self.now,
            micros: self.host.micros(),
            log_end: Some(log_end),
            confirmed: self.confirmed.unwrap_or(log_end),
            ..Batch::default()
        });
        let result = work(&mut self.engine);
        let end = self.engine.end_batch();
        self.claimed = end.touched_data && end.claim != 0;
        if !end.journal.is_empty() {
            self.log.push((self.now, end.journal.to_vec()));
        }
        result
    }

    /// Runs a journal from elsewhere as one batch, as the target of a slot move does.
    pub fn adopt(&mut self, time: Millis, body: &[u8]) -> Result<(), ReplayError> {
        let at = self.log.len();
        let mut adopted = None;
        let outcome = self.batch(|engine| engine.adopt(time, body, |body| adopted = Some((time, body.to_vec()))));
        self.log.splice(at..at, adopted);
        outcome
    }

    /// A name that is used again is then a new client's.
    pub fn disconnect_all(&mut self) {
        let clients = std::mem::take(&mut self.clients);
        self.batch(|engine| clients.into_values().for_each(|(client, _)| engine.disconnect(client)));
    }

    /// The commands of the last record, a line each.
    pub fn last_logged(&self) -> String {
        let journal = Journal::parse(&self.log.last().unwrap().1).unwrap().commands;
        let mut parser = Parser::default();
        parser.parse(journal, Limits::NONE, usize::MAX).unwrap();
        let text = |word: &[u8]| word.escape_ascii().to_string();
        parser
            .requests(journal)
            .iter()
            .map(|args| args.map(text).collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn fresh_engine(&self) -> Engine {
        Engine::new(self.layout, Settings::default(), self.host.clone(), &[])
    }

    /// A new engine that holds what the slices of a snapshot do.
    pub fn restore(&self, mut slices: Vec<Slice>) -> Engine {
        let mut file = Vec::new();
        write::header(&mut file, Version::REDIS_7_4);
        slices.sort_by_key(|slice| slice.sequence);
        slices.into_iter().for_each(|slice| file.extend(slice.bytes));
        write::end(&mut file, Checksum::default());
        let mut engine = self.fresh_engine();
        let mut reader = Reader::new(&file[..]).unwrap();
        while let Some(record) = reader.next_record().unwrap() {
            if let Record::Key(key) = record {
                let entry = Entry::load(key.name, key.value, key.deadline, &engine.keyspace.settings.packing).unwrap();
                engine.keyspace.load(key.db as usize, [entry]);
            }
        }
        engine
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.engine.keyspace.show_only(|_| true);
        let mut replica = self.fresh_engine();
        self.log.iter().for_each(|(time, journal)| replica.replay(*time, journal).unwrap());
        assert_eq!(replica.keyspace.digest(), self.engine.keyspace.digest(), "the log does not reproduce the data");

        let mut pieces = Vec::new();
        self.engine.keyspace.begin_snapshot(None).unwrap();
        while self.engine.keyspace.advance_snapshot(1 << 16, &mut pieces) {}
        assert_eq!(
            self.restore(pieces).keyspace.digest(),
            self.engine.keyspace.digest(),
            "a snapshot does not reproduce the data"
        );
    }
}

/// Runs a transcript on a new engine. See [`Fixture::check`].
#[track_caller]
pub fn check(transcript: &str) {
    Fixture::new().check(transcript);
}
