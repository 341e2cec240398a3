//! Stands in for the gateway's sockets and timers. What is sent where, and when again, is up to its real `routing`.

mod link;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use picket_commands::CommandTable;
use picket_protocol::resp::{OwnedArgs, Reply};
use picket_protocol::topology::{ClusterId, ShardId};
use tokio::sync::{oneshot, watch};

use self::link::Link;
use crate::routing::{Answer, Batch, Bundle, Map};
use crate::system::clock::Instant;
use crate::system::timer::timeout;

/// After a bounce, unless a new map comes sooner.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(|| picket_engine::command_table(&[]));

#[derive(Clone, Copy, Debug)]
pub struct GatewaySetup {
    pub shard_timeout: Duration,
    /// Sends what is unanswered again in a new session, as a proxy without sessions would, to show that the checks
    /// notice.
    pub resends_blindly: bool,
}

pub struct Gateway {
    pub map: watch::Sender<Rc<Map>>,
    setup: GatewaySetup,
    links: RefCell<BTreeMap<ShardId, Link>>,
}

impl Gateway {
    pub fn new(setup: GatewaySetup, is_cluster: bool) -> Self {
        let map = Map::new(ClusterId::default(), Vec::new(), is_cluster);
        Self { map: watch::Sender::new(Rc::new(map)), setup, links: RefCell::default() }
    }

    /// The replies to one client's pipeline. It goes in rounds, as in `gateway/src/client/forward.rs`.
    pub async fn forward(&self, database: usize, requests: &[OwnedArgs]) -> Vec<u8> {
        let mut batch = Batch::default();
        for request in requests.iter().map(OwnedArgs::args) {
            let command = COMMANDS.resolve(request).expect("it is a command").command;
            assert_eq!(batch.add(&self.map.borrow(), database, command, request), Ok(true));
        }
        let mut replies = Reply::default();
        let mut first_bounce = None;
        while !batch.is_empty() {
            let map = self.map.borrow().clone();
            if self.run_round(&mut batch, &map, database).await {
                if first_bounce.get_or_insert_with(Instant::now).elapsed() >= self.setup.shard_timeout {
                    batch.give_up();
                } else {
                    _ = timeout(RETRY_PAUSE, self.map.subscribe().wait_for(|new| !Rc::ptr_eq(new, &map))).await;
                }
            }
            batch.write_replies(&mut replies);
        }
        replies.into_vec()
    }

    /// Says whether the next round must wait.
    async fn run_round(&self, batch: &mut Batch, map: &Map, database: usize) -> bool {
        let bundles = batch.plan(map, &Bundle { database, ..Bundle::default() }).into_iter();
        let in_flight: Vec<_> = bundles.map(|(share, bundle)| (self.send(share.shard, bundle), share)).collect();
        let mut must_wait = in_flight.is_empty();
        for (answer, share) in in_flight {
            must_wait |= batch.absorb(&share, answer.await.expect("a link answers every bundle")).is_some();
        }
        must_wait
    }

    fn send(&self, shard: ShardId, bundle: Bundle) -> oneshot::Receiver<Answer> {
        let new = || Link::new(shard, self.map.subscribe(), self.setup);
        self.links.borrow_mut().entry(shard).or_insert_with(new).send(bundle)
    }
}
