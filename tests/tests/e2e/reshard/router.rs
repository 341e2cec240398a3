//! The strictest cluster client: it follows MOVED, and hands every other reply to the test.

use std::collections::HashMap;
use std::net::SocketAddr;

use picket_tests::{Client, TIMEOUT};

/// Real clients give up after about this many, which they follow without a pause.
const MOST_REDIRECTS: usize = 5;

pub struct Router {
    seed: SocketAddr,
    owners: HashMap<String, SocketAddr>,
    clients: HashMap<SocketAddr, Client>,
}

impl Router {
    pub fn new(seed: SocketAddr) -> Self {
        Self { seed, owners: HashMap::new(), clients: HashMap::new() }
    }

    /// Sends one command, or a transaction's separated by `;`, for keys with this hash tag. Returns the last reply.
    pub fn ask(&mut self, tag: &str, request: &str) -> String {
        let mut redirects = Vec::new();
        while redirects.len() <= MOST_REDIRECTS {
            let client = self.client_for(tag);
            request.split(';').for_each(|command| client.send(command));
            let mut replies: Vec<_> = request.split(';').map(|_| client.receive()).collect();
            let Some(moved) = replies.iter().find(|reply| reply.starts_with("MOVED")) else {
                return replies.pop().unwrap();
            };
            self.owners.insert(tag.to_owned(), moved.rsplit(' ').next().unwrap().parse().unwrap());
            redirects.push(moved.clone());
        }
        panic!("{request} was bounced around: {redirects:?}");
    }

    /// Follows a shard channel from node to node. Returns the first message, and how often the channel moved.
    pub fn listen(&mut self, channel: &str) -> (String, usize) {
        let mut moves = 0;
        loop {
            assert!(self.ask(channel, &format!("SSUBSCRIBE {channel}")).contains("ssubscribe"));
            match self.client_for(channel).receive() {
                push if push.contains("sunsubscribe") => moves += 1,
                message => return (message, moves),
            }
        }
    }

    fn client_for(&mut self, tag: &str) -> &mut Client {
        let owner = *self.owners.get(tag).unwrap_or(&self.seed);
        self.clients.entry(owner).or_insert_with(|| Client::connect(owner, TIMEOUT).unwrap())
    }
}
