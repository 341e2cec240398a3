//! One client of the gateways. It sends each command once, and turns to the next gateway when its connection breaks.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use picket_tests::{Client, TIMEOUT};
use redis::{RedisError, RedisResult};

use super::journal::{Call, Fate, Journal, Operation, Space};

const PAUSE: Duration = Duration::from_millis(3);
const LONGEST_BLOCK_SECONDS: &str = "0.5";
const PUSH_SCRIPT: &str = "return redis.call('RPUSH', KEYS[1], ARGV[1])";

pub struct Worker {
    space: Space,
    /// The first is the one in use.
    gateways: Vec<SocketAddr>,
    /// Each step is one of these, at random.
    operations: &'static [Operation],
    token: u64,
    client: Option<Client>,
}

impl Worker {
    pub fn new(number: u64, space: Space, mut gateways: Vec<SocketAddr>, operations: &'static [Operation]) -> Self {
        let first = number as usize % gateways.len();
        gateways.rotate_left(first);
        Self { space, gateways, operations, token: number * 1_000_000_000, client: None }
    }

    /// Tries one operation, and returns whether it succeeded.
    pub fn step(&mut self, journal: &mut Journal) -> bool {
        thread::sleep(PAUSE);
        let Some(mut client) = self.client.take().or_else(|| self.connect().ok()) else {
            self.gateways.rotate_left(1);
            return false;
        };
        self.token += 1;
        let operation = self.operations[fastrand::usize(..self.operations.len())];
        let sent = Instant::now();
        let outcome = self.send(operation, &mut client);
        let is_success = outcome.is_ok();
        let fate = outcome.unwrap_or_else(|error| fate_of(&error));
        journal.push(Call { operation, token: self.token, span: sent..Instant::now(), fate });
        self.client = is_success.then_some(client);
        is_success
    }

    fn connect(&self) -> RedisResult<Client> {
        let mut client = Client::connect(self.gateways[0], TIMEOUT)?;
        client.try_call::<()>(("SELECT", self.space.database))?;
        Ok(client)
    }

    fn send(&self, operation: Operation, client: &mut Client) -> RedisResult<Fate> {
        let Self { space, token, .. } = *self;
        let key = &space.key(operation);
        let answer = match operation {
            Operation::Count => client.try_call(("INCR", key))?,
            Operation::PushJob | Operation::PushMail => client.try_call(("RPUSH", key, token))?,
            Operation::PopJob => client.try_call(("LPOP", key))?,
            Operation::AwaitMail => {
                let popped: Option<(String, u64)> = client.try_call(("BLPOP", key, LONGEST_BLOCK_SECONDS))?;
                popped.map(|(_key, token)| token)
            }
            Operation::Transaction => {
                let mut transaction = redis::pipe();
                transaction.atomic().rpush(key, token).incr(space.tally_key(), 1);
                transaction.query::<(_, u64)>(client.connection())?.0
            }
            Operation::Script => client.try_call(("EVAL", PUSH_SCRIPT, 1, key, token))?,
            Operation::ReadThenPush => {
                let mut pipeline = redis::pipe();
                pipeline.cmd("LPOS").arg(key).arg(token).rpush(key, token);
                match pipeline.query(client.connection())? {
                    (Some(index), _) => return Ok(Fate::SawItsOwnPush(index)),
                    (None, len) => len,
                }
            }
        };
        Ok(Fate::Answered(answer))
    }
}

fn fate_of(error: &RedisError) -> Fate {
    // That of a pipeline tells of all its errors.
    let text = format!("{} {error}", error.code().unwrap_or_default());
    if error.is_io_error() {
        Fate::Disconnected
    } else if text.to_uppercase().contains("CLUSTERDOWN") && !text.contains("UNCERTAIN") {
        Fate::NotRun
    } else {
        Fate::Failed(text)
    }
}
