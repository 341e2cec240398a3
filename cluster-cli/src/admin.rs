//! The link to the sentinels. It finds one that answers, and moves on to another when that one stops.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use picket_protocol::control::{Answer, Outcome, Refusal, Request, Status};
use picket_protocol::link::{self, Channel, DialError, Kind};
use picket_protocol::topology::{Address, Decision};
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
}

enum Failure {
    /// Nothing was changed, and the next attempt may do better.
    ForNow(anyhow::Error),
    Final(anyhow::Error),
}

impl Admin {
    pub fn new(access: Access) -> Self {
        Self { known: access.seeds.iter().cloned().collect(), access, link: None }
    }

    /// Asks until the request is answered or refused for good, or patience runs out.
    pub async fn request(&mut self, request: Request) -> Result<Answer> {
        if !is_question(&request) {
            // The link may have died while the user thought, and a change cannot be sent twice.
            self.link = None;
        }
        let deadline = Instant::now() + self.access.patience;
        loop {
            match self.attempt(&request).await {
                Ok(answer) => return Ok(answer),
                Err(Failure::ForNow(_)) if Instant::now() < deadline => sleep(POLL_PERIOD).await,
                Err(Failure::ForNow(error) | Failure::Final(error)) => return Err(error),
            }
        }
    }

    /// The leader's view. If no leader turns up in the time that an election takes, some other sentinel's.
    pub async fn status(&mut self) -> Result<Status> {
        let mut deadline = None;
        loop {
            let Answer::Status(status) = self.request(Request::Status).await? else { return Err(unexpected()) };
            self.learn(status.topology.sentinels.iter().map(|sentinel| sentinel.address.clone()));
            if status.leader == Some(status.answered_by) && status.topology.cluster.is_some() {
                return Ok(*status);
            }
            self.link = None;
            if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + ELECTION_TIME) {
                return Ok(*status);
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// The newest `limit` decisions with a number above `after`, oldest first.
    pub async fn events(&mut self, after: u64, limit: usize) -> Result<Vec<Decision>> {
        match self.request(Request::Events { after, limit }).await? {
            Answer::Events(decisions) => Ok(decisions),
            _ => Err(unexpected()),
        }
    }

    /// Waits until `what`, which `is_so` recognises, and returns the status that shows it.
    pub async fn until(&mut self, what: &str, mut is_so: impl FnMut(&Status) -> bool) -> Result<Status> {
        let deadline = Instant::now() + EFFECT_TIMEOUT.max(self.access.patience);
        self.watch(|status| match is_so(status) {
            false if Instant::now() > deadline => bail!("gave up waiting until {what}; see `cluster-cli status`"),
            is_so => Ok(is_so),
        })
        .await
    }

    /// Shows `is_over` one status after another, for as long as it takes.
    pub async fn watch(&mut self, mut is_over: impl FnMut(&Status) -> Result<bool>) -> Result<Status> {
        loop {
            let status = self.status().await?;
            if is_over(&status)? {
                return Ok(status);
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// Waits until every node that can be reached knows of all that is committed now.
    pub async fn until_spread(&mut self) -> Result<Status> {
        let version = self.status().await?.topology.version;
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
        match Channel::dial(address.endpoint(), Kind::Admin, self.access.secret.as_ref()).await {
            Ok(link) => Ok(link),
            Err(DialError::Io(error)) => Err(Failure::ForNow(anyhow!(
                "cannot reach a sentinel at {address}: {error}; start it, or name another with --sentinel"
            ))),
            Err(DialError::Refused(reason)) if reason == link::Refusal::Kind.to_string() => {
                Err(self.ask_the_way(&address).await)
            }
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
