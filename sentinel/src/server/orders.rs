//! The SENTINEL commands that change something. Each becomes a request to the leader, and so binds all the sentinels.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::control::{Answer, Refusal, Request};
use picket_protocol::resp::{Args, parse_integer};
use picket_protocol::topology::{Address, NodeId, Topology};
use picket_rules::Policy;
use tokio::time::{Instant, sleep, timeout};

use super::groups::named;
use super::rejection::{Done, Rejection, shown};
use super::session::Session;
use crate::{Sentinel, admin, nodes};

/// Long enough for an election, or for a node to register.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Options of Redis Sentinel that tools set out of habit. A majority always decides, failovers need no time limit or
/// pacing, and links use the cluster secret.
const IGNORED_OPTIONS: [&str; 6] =
    ["quorum", "failover-timeout", "parallel-syncs", "auth-pass", "auth-user", "master-reboot-down-after-period"];

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self(format!("ERR {refusal}"))
    }
}

pub async fn failover(session: &mut Session, args: Args<'_>) -> Done {
    let topology = &session.sentinel.image().state.topology;
    let group = named(topology, &args[0])?;
    if group.election.is_some() || group.handover.is_some() {
        return Err("INPROG Failover already in progress".into());
    }
    if !group.replicas().any(|replica| topology.is_in_sync(replica)) {
        return Err("NOGOODSLAVE No suitable replica to promote".into());
    }
    order(session, Request::Failover { shard: group.id, to: None, accept_loss: false }).await
}

pub async fn remove(session: &mut Session, args: Args<'_>) -> Done {
    named(&session.sentinel.image().state.topology, &args[0])?;
    order(session, Request::RemoveGroup { name: text(&args[0]) }).await
}

pub async fn set(session: &mut Session, args: Args<'_>) -> Done {
    let shard = Some(named(&session.sentinel.image().state.topology, &args[0])?.id);
    let mut settings = BTreeMap::new();
    let mut words = args.from(1);
    while let Some(option) = words.next() {
        let name = text(option).to_ascii_lowercase();
        match words.next() {
            Some(value) if Policy::owns(&name) => drop(settings.insert(name, Some(text(value)))),
            Some(_) if IGNORED_OPTIONS.contains(&name.as_str()) => {}
            _ => {
                let option = shown(option);
                return Err(Rejection(format!(
                    "ERR Unknown option or number of arguments for SENTINEL SET '{option}'"
                )));
            }
        }
    }
    if settings.is_empty() {
        session.reply.ok();
        return Ok(());
    }
    order(session, Request::Configure { shard, settings }).await
}

/// Takes a running primary, and the replicas that follow it, under watch.
pub async fn monitor(session: &mut Session, args: Args<'_>) -> Done {
    let sentinel = &session.sentinel;
    let name = text(&args[0]);
    if parse_integer(&args[3]).is_none_or(|quorum| quorum < 1) {
        return Err("ERR Quorum must be 1 or greater.".into());
    }
    if !parse_integer(&args[2]).is_some_and(|port| (1..=65535).contains(&port)) {
        return Err("ERR Invalid port".into());
    }
    let address = address(&args[1], &args[2]).ok_or("ERR Invalid IP address or hostname specified")?;

    // Set-up scripts send this to every sentinel, and the first has already told the rest.
    let topology = &sentinel.image().state.topology;
    if let Some(group) = topology.group(&name) {
        if topology.node_at(&address).is_none_or(|node| node.shard != Some(group.id)) {
            return Err("ERR Duplicate master name.".into());
        }
        session.reply.ok();
        return Ok(());
    }

    let followers = timeout(TIMEOUT, followers_of(sentinel, &address)).await;
    let followers = followers.unwrap_or_else(|_| Err(Rejection(format!("ERR {address} does not answer"))))?;
    // If one of them is refused, none is enrolled.
    for address in followers.iter().chain([&address]).cloned() {
        ask_patiently(sentinel, Request::DryRun(Box::new(Request::Meet { address }))).await?;
    }
    let primary = enrol(sentinel, address).await?;
    let mut replicas = Vec::new();
    for follower in followers {
        replicas.push(enrol(sentinel, follower).await?);
    }
    order(session, Request::CreateGroup { name, primary, replicas, adopt: true }).await
}

/// The replicas of a standalone primary.
async fn followers_of(sentinel: &Sentinel, primary: &Address) -> Result<Vec<Address>, Rejection> {
    let report = nodes::ask_for_report(sentinel, primary).await;
    let report = report.map_err(|error| Rejection(format!("ERR cannot ask {primary} for its replicas: {error}")))?;
    report
        .vitals
        .followers
        .ok_or_else(|| Rejection(format!("ERR {primary} is not a primary, or has sentinels already")))
}

/// Has the node at `address` register, and gives its id.
async fn enrol(sentinel: &Arc<Sentinel>, address: Address) -> Result<NodeId, Rejection> {
    ask_patiently(sentinel, Request::Meet { address: address.clone() }).await?;
    let find = |topology: &Topology| topology.node_at(&address).map(|node| node.profile.id);
    wait_for(sentinel, |topology| find(topology).is_some()).await;
    let unregistered =
        || Rejection(format!("ERR no node has registered as {address}; use the address that it announces"));
    find(&sentinel.image().state.topology).ok_or_else(unregistered)
}

/// Replies once this sentinel's own answers show the change.
async fn order(session: &mut Session, request: Request) -> Done {
    if let Answer::Done { version } = ask_patiently(&session.sentinel, request).await? {
        wait_for(&session.sentinel, |topology| topology.version >= version).await;
    }
    session.reply.ok();
    Ok(())
}

async fn ask_patiently(sentinel: &Arc<Sentinel>, request: Request) -> Result<Answer, Refusal> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match admin::handle(sentinel, request.clone()).await {
            Err(refusal) if refusal.is_transient() && Instant::now() < deadline => sleep(admin::RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
}

async fn wait_for(sentinel: &Sentinel, holds: impl Fn(&Topology) -> bool) {
    timeout(TIMEOUT, sentinel.committed.clone().wait_for(|image| holds(&image.state.topology))).await.ok();
}

fn address(host: &[u8], port: &[u8]) -> Option<Address> {
    format!("{}:{}", text(host), text(port)).parse().ok()
}

fn text(word: &[u8]) -> String {
    String::from_utf8_lossy(word).into_owned()
}
