//! The node's links with the sentinels: those that they dial to watch it, and those that it dials to ask something.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::control::{Outcome, Refusal, Report, Request, ToNode};
use picket_protocol::topology::{Address, ClusterId};
use picket_rules::member::Input;
use picket_runtime::link::{DialError, Kind, Redial};

use super::{Cluster, driver};
use crate::system::clock::{self, Instant};
use crate::system::net::{self, Channel, Stream};
use crate::system::timer::{sleep, timeout};

/// A sentinel pings ten times a second, so a link that is quiet for this long leads nowhere.
const QUIET_LIMIT: Duration = Duration::from_secs(10);
/// For each sentinel in turn, and then for each again: one that is cut off costs little, and a far one is still reached.
const DIAL_TIMEOUT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const REGISTRATION_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// Sentinels that start together with the node are not worth a warning.
const COMPLAIN_AFTER: Duration = Duration::from_secs(2);

/// Serves a sentinel's control link until it ends.
pub async fn serve(cluster: Arc<Cluster>, socket: Stream) -> io::Result<()> {
    let own_host = Address::from(socket.socket().local_addr()?).host;
    let (mut channel, mut news) = (Channel::<ToNode, Report>::new(socket), cluster.news.subscribe());
    loop {
        tokio::select! {
            biased;
            message = timeout(QUIET_LIMIT, channel.receive()) => match message?? {
                ToNode::Ping { run, quorum } => driver::feed(&cluster, Input::Ping { run, quorum }),
                ToNode::Topology(update) => driver::feed(&cluster, Input::Topology(update)),
                ToNode::Enrol { cluster: id, sentinels } => enrol(&cluster, own_host.clone(), id, sentinels),
            },
            _ = news.changed() => {}
        }
        news.mark_unchanged();
        timeout(QUIET_LIMIT, channel.send(driver::report(&cluster))).await??;
    }
}

/// The node carries on as it is until the sentinels give it a role.
fn enrol(cluster: &Arc<Cluster>, own_host: String, id: ClusterId, sentinels: Vec<Address>) {
    if cluster.identity.lock().cluster.is_some_and(|own| own != id) {
        tracing::warn!("not joining the cluster {id}, since this node's data folder belongs to another");
    } else if !cluster.shard.membership.is_watched() {
        driver::note_own_host(cluster, own_host);
        cluster.remember(|identity| (identity.sentinels, identity.is_enrolled) = (sentinels, true));
        cluster.alarm.notify_one();
    }
}

pub async fn keep_registered(cluster: &Arc<Cluster>) {
    let registration = || cluster.driver.lock().as_ref()?.member.registration(clock::uptime());
    // The id must be on disk before anyone knows it.
    while let Err(error) = cluster.save_identity().await {
        tracing::error!("cannot store the node's identity, so it cannot register: {error}");
        sleep(ANSWER_TIMEOUT).await;
    }
    let mut troubled_since = None;
    let mut redial = Redial::new(REGISTRATION_PAUSE..=LONGEST_PAUSE);
    loop {
        let is_wanted = registration().is_some() && !cluster.sentinels(&cluster.shard.config.get()).is_empty();
        let outcome = if is_wanted { Some(ask_with(cluster, registration).await) } else { None };
        let Some(Err(refusal)) = outcome else {
            troubled_since = None;
            redial.reset();
            sleep(LONGEST_PAUSE).await;
            continue;
        };
        let troubled_for = troubled_since.get_or_insert_with(Instant::now).elapsed();
        if troubled_for > COMPLAIN_AFTER || !refusal.is_transient() {
            redial.warn_once(format!("not registered with the sentinels: {refusal}"));
        }
        // At first it does not back off, so that a cluster that starts all at once is soon whole.
        sleep(if troubled_for > COMPLAIN_AFTER { redial.take_pause() } else { REGISTRATION_PAUSE }).await;
    }
}

pub async fn ask(cluster: &Cluster, request: Request) -> Outcome {
    ask_with(cluster, || Some(request.clone())).await
}

/// Tries the sentinels in turn. The request is made once one is reached, as it may depend on the way there.
async fn ask_with(cluster: &Cluster, request: impl Fn() -> Option<Request>) -> Outcome {
    let mut sentinels = cluster.sentinels(&cluster.shard.config.get());
    let first = fastrand::usize(..sentinels.len().max(1));
    sentinels.rotate_left(first);
    let mut refusal = Refusal::Invalid("this node has no sentinels".to_owned());
    let attempts: Vec<_> =
        DIAL_TIMEOUT.iter().flat_map(|&max_wait| sentinels.iter().map(move |it| (it, max_wait))).collect();
    for (address, max_wait) in attempts {
        let mut channel = match dial(cluster, address, max_wait).await {
            Ok(channel) => channel,
            Err(_) if refusal == Refusal::NoLeader => continue,
            Err(error) => {
                refusal = Refusal::NotYet(format!("cannot reach the sentinel at {address}: {error}"));
                continue;
            }
        };
        let Some(request) = request() else { break };
        match timeout(ANSWER_TIMEOUT, channel.call(request)).await {
            Ok(Ok(Err(Refusal::NoLeader))) => refusal = Refusal::NoLeader,
            Ok(Ok(outcome)) => return outcome,
            _ => return Err(Refusal::Unknown),
        }
    }
    Err(refusal)
}

async fn dial(
    cluster: &Cluster,
    address: &Address,
    max_wait: Duration,
) -> Result<Channel<Outcome, Request>, DialError> {
    let secret = cluster.shard.config.get().cluster_secret.clone();
    let dialling = timeout(max_wait, net::dial(address.endpoint(), Kind::Admin, secret.as_ref()));
    let socket = dialling.await.map_err(io::Error::from)??;
    driver::note_own_host(cluster, Address::from(socket.socket().local_addr()?).host);
    Ok(Channel::new(socket))
}
