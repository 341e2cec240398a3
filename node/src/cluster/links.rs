//! The node's links with the sentinels: those that they dial to watch it, and those that it dials to ask something.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use picket_protocol::control::{Outcome, Refusal, Report, Request, ToNode};
use picket_protocol::topology::{Address, ClusterId};
use picket_rules::member::Input;
use picket_runtime::link::{self, Channel, DialError, Kind};
use picket_runtime::net::Stream;
use tokio::time::{sleep, timeout};

use super::{driver, steward};
use crate::{Node, clock};

/// A sentinel pings ten times a second, so a link that is quiet for this long leads nowhere.
const QUIET_LIMIT: Duration = Duration::from_secs(10);
/// For each sentinel in turn, and then for each again: one that is cut off costs little, and a far one is still reached.
const DIAL_PATIENCE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);
const REGISTRATION_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// Sentinels that start together with the node are not worth a warning.
const COMPLAIN_AFTER: Duration = Duration::from_secs(2);

/// Serves a sentinel's control link until it ends.
pub async fn serve(node: Arc<Node>, socket: Stream) -> io::Result<()> {
    let own_host = Address::from(socket.socket().local_addr()?).host;
    let (mut channel, mut news) = (Channel::<ToNode, Report>::new(socket), node.cluster.news.subscribe());
    loop {
        tokio::select! {
            message = timeout(QUIET_LIMIT, channel.receive()) => match message?? {
                ToNode::Ping { run, quorum } => driver::feed(&node, Input::Ping { run, quorum }),
                ToNode::Topology(update) => driver::feed(&node, Input::Topology(update)),
                ToNode::Enrol { cluster, sentinels } => enrol(&node, own_host.clone(), cluster, sentinels),
            },
            _ = news.changed() => {}
        }
        news.mark_unchanged();
        timeout(QUIET_LIMIT, channel.send(driver::report(&node))).await??;
    }
}

/// The node carries on as it is until the sentinels give it a role.
fn enrol(node: &Arc<Node>, own_host: String, cluster: ClusterId, sentinels: Vec<Address>) {
    if node.cluster.identity.lock().cluster.is_some_and(|own| own != cluster) {
        tracing::warn!("not joining the cluster {cluster}, since this node's data folder belongs to another");
    } else if !node.cluster.is_watched() {
        driver::note_own_host(node, own_host);
        steward::remember(node, |identity| (identity.sentinels, identity.is_enrolled) = (sentinels, true));
        node.cluster.alarm.notify_one();
    }
}

pub async fn keep_registered(node: &Arc<Node>) {
    let registration = || node.cluster.driver.lock().as_ref()?.member.registration(clock::uptime());
    // The id must be on disk before anyone knows it.
    while let Err(error) = node.off_thread(|node| node.cluster.save_identity(&node.config.get())).await {
        tracing::error!("cannot store the node's identity, so it cannot register: {error}");
        sleep(ANSWER_PATIENCE).await;
    }
    let (mut troubled_since, mut complaint) = (None, String::new());
    loop {
        let is_wanted = registration().is_some() && !node.cluster.sentinels(&node.config.get()).is_empty();
        let outcome = if is_wanted { Some(ask_with(node, registration).await) } else { None };
        let Some(Err(refusal)) = outcome else {
            troubled_since = None;
            complaint.clear();
            sleep(LONGEST_PAUSE).await;
            continue;
        };
        let troubled_for = troubled_since.get_or_insert_with(Instant::now).elapsed();
        if (troubled_for > COMPLAIN_AFTER || !refusal.is_transient()) && complaint != refusal.to_string() {
            complaint = refusal.to_string();
            tracing::warn!("not registered with the sentinels: {complaint}");
        }
        sleep(if troubled_for > COMPLAIN_AFTER { LONGEST_PAUSE } else { REGISTRATION_PAUSE }).await;
    }
}

pub async fn ask(node: &Node, request: Request) -> Outcome {
    ask_with(node, || Some(request.clone())).await
}

/// Tries the sentinels in turn. The request is made once one is reached, as it may depend on the way there.
async fn ask_with(node: &Node, request: impl Fn() -> Option<Request>) -> Outcome {
    let mut sentinels = node.cluster.sentinels(&node.config.get());
    let first = fastrand::usize(..sentinels.len().max(1));
    sentinels.rotate_left(first);
    let mut refusal = Refusal::Invalid("this node has no sentinels".to_owned());
    let attempts: Vec<_> =
        DIAL_PATIENCE.iter().flat_map(|&patience| sentinels.iter().map(move |it| (it, patience))).collect();
    for (address, patience) in attempts {
        let mut channel = match dial(node, address, patience).await {
            Ok(channel) => channel,
            Err(_) if refusal == Refusal::NoLeader => continue,
            Err(error) => {
                refusal = Refusal::NotYet(format!("cannot reach the sentinel at {address}: {error}"));
                continue;
            }
        };
        let Some(request) = request() else { break };
        match timeout(ANSWER_PATIENCE, channel.call(request)).await {
            Ok(Ok(Err(Refusal::NoLeader))) => refusal = Refusal::NoLeader,
            Ok(Ok(outcome)) => return outcome,
            _ => return Err(Refusal::Unknown),
        }
    }
    Err(refusal)
}

async fn dial(node: &Node, address: &Address, patience: Duration) -> Result<Channel<Outcome, Request>, DialError> {
    let secret = node.config.get().cluster_secret.clone();
    let dialling = timeout(patience, link::dial(address.endpoint(), Kind::Admin, secret.as_ref()));
    let socket = dialling.await.map_err(io::Error::from)??;
    driver::note_own_host(node, Address::from(socket.socket().local_addr()?).host);
    Ok(Channel::new(socket))
}
