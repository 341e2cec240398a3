//! The longest that a writer to large values waits while they are saved, sent to a new replica, or moved.

use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Host, Load, Plan, Server, until};

use crate::rows::{Row, print_heading};
use crate::subject::{Subject, pinned_to};
use crate::template::Template;

const TAG: &str = "{big}";
const CONTROL: Duration = Duration::from_secs(3);
/// Leaves the second core to the new replica, which shares it with the writer.
const BETWEEN_WRITES: Duration = Duration::from_micros(200);

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Longest wait in ms (seconds of work)", "Control", "Save", "Full sync", "Slot move"]);
    for row in rows {
        let mut cluster = two_shards();
        let spare = cluster.add_node();
        let source = cluster.primary_of(TAG).address();
        let target = cluster.nodes[..2].iter().map(Server::address).find(|&node| node != source).expect("two shards");
        let subject = Subject::member_of(cluster, source);
        subject.fill(row.text(1)).await?;

        let cluster = subject.deployment();
        let phases: [&dyn Fn(); 4] =
            [&|| thread::sleep(CONTROL), &|| save(subject.server()), &|| add_replica(cluster, spare, source), &|| {
                move_slot(cluster, target)
            }];
        let mut cells = Vec::new();
        for work in phases {
            let (longest, time) = longest_wait_during(subject.server(), row.text(2), work);
            cells.push(format!("{:.1} ({:.1})", longest.as_secs_f64() * 1000.0, time.as_secs_f64()));
        }
        println!("| {} | {} |", row.name(), cells.join(" | "));
    }
    Ok(())
}

/// The primaries are on the first core, and log their writes. No rewrite of the log falls into a phase.
fn two_shards() -> Deployment {
    let plan = Plan::cluster(2, 0).sentinels(1).hosts(vec![Host::default(), pinned_to("0"), pinned_to("0")]);
    plan.node_flags(&["--save", "", "--auto-aof-rewrite-percentage", "0"]).start()
}

fn save(node: &Server) {
    node.client().call::<()>("BGSAVE");
    until("the save to end", || node.reports("rdb_bgsave_in_progress", "0"));
    assert!(node.reports("rdb_last_bgsave_status", "ok"));
}

fn add_replica(cluster: &Deployment, spare: SocketAddr, primary: SocketAddr) {
    cluster.cli(&format!("add-node {spare} --replica-of {primary} --yes")).success();
    cluster.wait_until_whole();
}

fn move_slot(cluster: &Deployment, target: SocketAddr) {
    cluster.cli(&format!("reshard --slots {} --to {target} --yes", key_slot(TAG.as_bytes()))).success();
}

/// Also says how long the work took. A writer that is redirected has had its last wait.
fn longest_wait_during(node: &Server, writes: &str, work: impl FnOnce()) -> (Duration, Duration) {
    let mut wire = node.wire();
    let mut template = Template::new(writes);
    let mut has_moved = false;
    let writer = Load::start(Duration::ZERO, move |longest| {
        thread::sleep(BETWEEN_WRITES);
        if has_moved {
            return true;
        }
        let mut request = Vec::new();
        let commands = template.append_to(&mut request);
        let sent = Instant::now();
        wire.send(request);
        for _ in 0..commands {
            let (_, reply) = wire.reply();
            has_moved |= reply.starts_with(b"-MOVED");
            assert!(has_moved || reply[0] != b'-', "{}", reply.escape_ascii());
        }
        *longest = sent.elapsed().max(*longest);
        true
    });
    writer.advance(1);
    let start = Instant::now();
    work();
    let time = start.elapsed();
    (writer.stop(), time)
}
