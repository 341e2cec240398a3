//! `--gateway`: clients that know only the gateways' addresses and never retry, and the check that each command ran once.

mod checks;
mod journal;
mod workload;

use picket_tests::{Load, Server};

use self::checks::Holdings;
use self::journal::{Journal, Operation, Space};
use self::workload::Worker;
use crate::checks::Verdict;
use crate::faults::Episode;
use crate::history::Span;

const BUSY: &[Operation] = &[
    Operation::Count,
    Operation::PushJob,
    Operation::PopJob,
    Operation::PushMail,
    Operation::Transaction,
    Operation::Script,
    Operation::ReadThenPush,
];
/// A client that does nothing else keeps its queue empty, and so is blocked most of the time.
const WAITING: &[Operation] = &[Operation::AwaitMail];

/// The clients of each space.
pub struct Clients(Vec<(Space, Vec<Load<Journal>>)>);

pub struct Findings {
    /// For each space, the commands that succeeded, in the order of their replies.
    pub successes: Vec<Vec<Span>>,
    pub verdicts: Vec<Verdict>,
}

impl Clients {
    /// Three for each hash tag in database 0, and three in a whole database.
    pub fn start(gateways: &[Server], tags: &[&'static str]) -> Self {
        let addresses: Vec<_> = gateways.iter().map(Server::address).collect();
        let spaces = tags.iter().map(|&tag| Space { database: 0, tag }).chain([Space { database: 1, tag: tags[0] }]);
        let mut numbers = 0..;
        let mut start = |space, operations| {
            let mut worker =
                Worker::new(numbers.next().expect("they do not end"), space, addresses.clone(), operations);
            Load::start(Journal::new(), move |journal| worker.step(journal))
        };
        Self(spaces.map(|space| (space, [BUSY, BUSY, WAITING].map(|work| start(space, work)).into())).collect())
    }

    /// Waits until each has had `count` more commands succeed.
    pub fn advance(&self, count: u64) {
        self.0.iter().flat_map(|(_, loads)| loads).for_each(|load| load.advance(count));
    }

    /// Stops them, and compares what they were told with what the data shows.
    pub fn judge(self, gateway: &Server, episodes: &[Episode]) -> Findings {
        let stop = |(space, loads): (_, Vec<_>)| (space, loads.into_iter().flat_map(Load::stop).collect());
        let journals: Vec<(Space, Journal)> = self.0.into_iter().map(stop).collect();
        let kills: Vec<_> = episodes.iter().filter(|it| it.kills_gateway).map(|it| it.span.clone()).collect();
        let mut verdicts = checks::Verdicts::default();
        for (space, journal) in &journals {
            verdicts.check(*space, journal, &Holdings::read(&mut gateway.client(), *space), &kills);
        }
        let successes = journals.iter().map(|(_, journal)| journal::successes(journal)).collect();
        Findings { successes, verdicts: verdicts.into() }
    }
}
