//! The link to the sentinels. It finds one that answers, and moves on to another when that one stops.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use picket_protocol::control::{Answer, Outcome, Refusal, Request, Status};
use picket_protocol::topology::{Address, ClusterId, Decision};
use picket_runtime::link::{Channel, DialError, Kind};
use tokio::time::{Instant, sleep, timeout};

use crate::access::{Access, is_refusal};

/// Between two looks at something that is about to happen.
pub const POLL_PERIOD: Duration = Duration::from_millis(20);

const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(90);
const ELECTION_TIME: Duration = Duration::from_secs(2);

/// How long a committed change may take to show, unless it involves copying data.
const EFFECT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Admin {
    pub access: Access,
    /// Whom to dial, the next one first.
    known: VecDeque<Address>,
    link: Option<Channel<Outcome, Request>>,
    /// The sentinel that was dialled last.
    dialled: Option<Address>,
    /// The cluster of the first sentinel that had one. Another's may have taken over an address.
    cluster: Option<ClusterId>,
    /// The newest version of the topology that any answer has shown to be committed.
    newest_version: u64,
}

enum Failure {
    /// Nothing was changed, and the next attempt may do better.
    ForNow(anyhow::Error),
    Final(anyhow::Error),
}

impl Admin {
    pub fn new(access: Access) -> Self {
        let known = access.seeds.iter().cloned().collect();
        Self { access, known, link: None, dialled: None, cluster: None, newest_version: 0 }
    }

    /// Asks until the request is answered or refused for good, or the timeout is over.
    pub async fn request(&mut self, request: Request) -> Result<Answer> {
        if !is_question(&request) {
            // The link may have died while the user thought, and a change cannot be sent twice.
            self.link = None;
        }
        let deadline = Instant::now() + self.access.timeout;
        loop {
            match self.attempt(&request).await {
                Ok(answer) => {
                    if let Answer::Done { version } = &answer
                        && !is_question(&request)
                    {
                        self.newest_version = self.newest_version.max(*version);
                    }
                    return Ok(answer);
                }
                Err(Failure::ForNow(_)) if Instant::now() < deadline => sleep(POLL_PERIOD).await,
                Err(Failure::ForNow(error) | Failure::Final(error)) => return Err(error),
            }
        }
    }

    /// The leader's view. If no leader turns up in the time that an election takes, that of the sentinel which knows
    /// most: one that has lost its disk, or has been cut off, answers as readily as any.
    pub async fn status(&mut self) -> Result<Status> {
        let mut status = self.any_status().await?;
        let deadline = Instant::now() + ELECTION_TIME;
        let mut best: Option<(Status, Option<Address>)> = None;
        let mut answers = 0;
        while !self.is_leaders(&status) {
            if best.as_ref().is_none_or(|(best, _)| self.knowledge(&status) >= self.knowledge(best)) {
                best = Some((status, self.dialled.clone()));
            }
            self.link = None;
            answers += 1;
            // They are dialled in turn, so each has had its chance by now.
            if answers >= self.known.len() && Instant::now() > deadline {
                let (status, sentinel) = best.expect("one has answered");
                let place = self.known.iter().position(|known| Some(known) == sentinel.as_ref());
                self.known.rotate_left(place.unwrap_or(0));
                return Ok(status);
            }
            sleep(POLL_PERIOD).await;
            status = self.any_status().await?;
        }
        Ok(status)
    }

    /// The leader's view, or an error. Only that can show that there is nothing to do.
    pub async fn leaders_status(&mut self) -> Result<Status> {
        let deadline = Instant::now() + self.access.timeout;
        loop {
            let status = self.status().await?;
            if self.is_leaders(&status) {
                return Ok(status);
            }
            if Instant::now() > deadline {
                // The sentinels know best why they have no leader.
                self.request(Request::DryRun(Box::new(Request::Status))).await?;
                bail!(Refusal::NoLeader);
            }
        }
    }

    async fn any_status(&mut self) -> Result<Status> {
        let Answer::Status(status) = self.request(Request::Status).await? else { return Err(unexpected()) };
        self.cluster = self.cluster.or(status.topology.cluster);
        if status.topology.cluster == self.cluster {
            self.newest_version = self.newest_version.max(status.topology.version);
            self.learn(status.topology.sentinels.iter().map(|sentinel| sentinel.address.clone()));
        }
        Ok(*status)
    }

    fn is_current(&self, status: &Status) -> bool {
        status.topology.cluster == self.cluster && status.topology.version >= self.newest_version
    }

    fn is_leaders(&self, status: &Status) -> bool {
        status.leader == Some(status.answered_by) && status.topology.cluster.is_some() && self.is_current(status)
    }

    /// More is better.
    fn knowledge(&self, status: &Status) -> (bool, u64, usize) {
        let heard_from = status.nodes.keys().filter(|&&node| status.is_reachable(node)).count();
        (status.topology.cluster == self.cluster, status.topology.version, heard_from)
    }

    /// The newest `limit` decisions with a number above `after`, oldest first.
    pub async fn events(&mut self, after: u64, limit: usize) -> Result<Vec<Decision>> {
        if self.dialled.is_none() {
            // That settles which sentinel to ask.
            self.status().await?;
        }
        match self.request(Request::Events { after, limit }).await? {
            Answer::Events(decisions) => Ok(decisions),
            _ => Err(unexpected()),
        }
    }

    /// Waits until `what`, which `is_so` recognises, and returns the status that shows it.
    pub async fn until(&mut self, what: &str, mut is_so: impl FnMut(&Status) -> bool) -> Result<Status> {
        let deadline = Instant::now() + EFFECT_TIMEOUT.max(self.access.timeout);
        self.watch(|status| match is_so(status) {
            false if Instant::now() > deadline => bail!("gave up waiting until {what}; see `cluster-cli status`"),
            is_so => Ok(is_so),
        })
        .await
    }

    /// Shows `is_over` one status after another, for as long as it takes.
    pub async fn watch(&mut self, mut is_over: impl FnMut(&Status) -> Result<bool>) -> Result<Status> {
        let mut current_at = Instant::now();
        loop {
            let status = self.status().await?;
            if self.is_current(&status) {
                if is_over(&status)? {
                    return Ok(status);
                }
                current_at = Instant::now();
            } else if current_at.elapsed() > self.access.timeout {
                bail!("the sentinels that answer have missed changes; check that a majority of them is running");
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// Waits until every node that can be reached knows of all that is committed now.
    pub async fn until_spread(&mut self) -> Result<Status> {
        self.status().await?;
        let version = self.newest_version;
        self.until("every node knows of the change", |status| status.has_spread(version)).await
    }

    async fn attempt(&mut self, request: &Request) -> Result<Answer, Failure> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.dial().await?,
        };
        let is_question = is_question(request);
        let limit = if is_question { QUESTION_TIMEOUT } else { CHANGE_TIMEOUT };
        let outcome = timeout(limit, link.call(request.clone())).await.ok().and_then(Result::ok);
        let outcome = outcome.unwrap_or(Err(Refusal::Unknown));
        if !matches!(outcome, Err(Refusal::NoLeader | Refusal::Unknown)) {
            self.link = Some(link);
        }
        outcome.map_err(|refusal| match refusal {
            Refusal::Unknown if is_question => Failure::ForNow(anyhow!("the sentinels do not answer")),
            refusal if refusal.is_transient() => Failure::ForNow(refusal.into()),
            refusal => Failure::Final(refusal.into()),
        })
    }

    async fn dial(&mut self) -> Result<Channel<Outcome, Request>, Failure> {
        let address = self.known[0].clone();
        self.known.rotate_left(1);
        self.dialled = Some(address.clone());
        match Channel::dial(address.endpoint(), Kind::Admin, self.access.secret.as_ref()).await {
            Ok(link) => Ok(link),
            Err(DialError::Io(error)) => Err(Failure::ForNow(anyhow!(
                "cannot reach a sentinel at {address}: {error}; start it, or name another with --sentinel"
            ))),
            Err(DialError::WrongKind) => Err(self.ask_the_way(&address).await),
            Err(DialError::Foreign) => {
                Err(Failure::Final(anyhow!("{address} is not a Picket process; name one with --sentinel")))
            }
            Err(error @ DialError::Unproven) => Err(Failure::ForNow(anyhow!("{address} is no sentinel: {error}"))),
            Err(DialError::Refused(reason)) => Err(Failure::Final(anyhow!("{address} refused: {reason}"))),
        }
    }

    /// Learns the sentinels from a node, for the next attempt.
    async fn ask_the_way(&mut self, node: &Address) -> Failure {
        match async { self.access.connect(node).await?.sentinels().await }.await {
            Ok(sentinels) if sentinels.is_empty() => {
                Failure::Final(anyhow!("{node} is a standalone node; name a sentinel with --sentinel"))
            }
            Ok(sentinels) => {
                self.known.retain(|known| known != node);
                self.learn(sentinels);
                Failure::ForNow(anyhow!("cannot reach the sentinels of {node}"))
            }
            Err(error) if is_refusal(&error) => Failure::Final(error),
            Err(error) => Failure::ForNow(error),
        }
    }

    fn learn(&mut self, sentinels: impl IntoIterator<Item = Address>) {
        for address in sentinels {
            if !self.known.contains(&address) {
                self.known.push_front(address);
            }
        }
    }
}

fn is_question(request: &Request) -> bool {
    matches!(request, Request::Status | Request::Events { .. } | Request::DryRun(_))
}

/// The error for an answer of the wrong kind.
pub fn unexpected() -> anyhow::Error {
    anyhow!("the sentinel's answer makes no sense; use a cluster-cli of the same release")
}
