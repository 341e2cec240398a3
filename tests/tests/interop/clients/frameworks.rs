//! Frameworks and libraries on a gateway's plain URL, with their default settings, notice neither a killed primary nor a
//! reshard: they log no error, and every job or increment happens exactly once.

use picket_protocol::slot::{Slot, slot_of};
use picket_tests::{Deployment, Load, Server, eventually, until};

use super::library::{Foreign, Library, Target};
use super::take_turn;

const SHARDED_DATABASE: usize = 0;
const WHOLE_DATABASE: usize = 1;

const JOBS_A_BATCH: usize = 10;
/// The list to which each job adds its number.
const LEDGER: &str = "ran";
const COUNTER: &str = "visits";

/// Kills the primary of `slot`, moves the slot to the other shard, and kills the primary there. The load makes `steps`
/// steps around each.
fn cause_trouble<T: Send + 'static>(cluster: &Deployment, slot: Slot, load: &Load<T>, steps: u64) {
    let key = (0..).map(|number: u32| number.to_string()).find(|key| slot_of(0, key.as_bytes()) == slot).unwrap();
    let kill_primary = || {
        let primary = cluster.primary_of(&key);
        load.advance(steps);
        primary.kill();
        load.advance(steps);
        primary
    };
    kill_primary().start();
    cluster.wait_until_whole();

    let source = cluster.primary_of(&key).address();
    let other_shard = if source == cluster.primary().address() { 2 } else { 1 };
    cluster.cli(&format!("reshard --slots {slot} --to {other_shard} --yes")).success();
    until("the slot to have moved", || cluster.primary_of(&key).address() != source);
    kill_primary();
}

fn start_cluster() -> (Deployment, Server) {
    let cluster = Deployment::cluster(2, 1);
    let gateway = cluster.gateway(&[]);
    (cluster, gateway)
}

fn each_job_runs_once(producer: &'static str, worker: &'static str) {
    let (_turn, (cluster, gateway)) = (take_turn(), start_cluster());
    let target = Target::gateway(&gateway, WHOLE_DATABASE);
    let (worker, producer) = (Foreign::start(worker, &target), Foreign::start(producer, &target));
    let connect = || {
        let mut client = gateway.client();
        client.call::<()>(("SELECT", WHOLE_DATABASE));
        client
    };

    let mut watcher = connect();
    let load = Load::start((producer, 0), move |(producer, submitted)| {
        producer.ask(&format!("submit {submitted} {JOBS_A_BATCH}")).unwrap();
        // Waiting only for the batch before keeps the worker busy, and the queue short.
        until("the worker to keep up", || watcher.call::<usize>(("LLEN", LEDGER)) >= *submitted);
        *submitted += JOBS_A_BATCH;
        true
    });
    load.advance(2);
    let greeting = worker.log();
    cause_trouble(&cluster, slot_of(WHOLE_DATABASE, b""), &load, 5);
    let (producer, submitted) = load.stop();

    let mut client = connect();
    let mut ran = eventually("the last jobs", || {
        let ran: Vec<usize> = client.call(("LRANGE", LEDGER, 0, -1));
        let missing: Vec<_> = (0..submitted).filter(|number| !ran.contains(number)).collect();
        if missing.is_empty() { Ok(ran) } else { Err(missing) }
    });
    ran.sort_unstable();
    assert_eq!(ran, (0..submitted).collect::<Vec<_>>());
    assert_eq!((producer.log(), worker.log()), (vec![], greeting));
}

fn each_increment_counts_once(name: &'static str, database: usize) {
    let (_turn, (cluster, gateway)) = (take_turn(), start_cluster());
    let mut library = Foreign::start(name, &Target::gateway(&gateway, database));
    library.ask("tour {before}").unwrap();
    let load = Load::start((library, 0_u64), |(library, count)| {
        *count += 1;
        assert_eq!(library.ask(&format!("incr {COUNTER}")), Ok(count.to_string()));
        true
    });
    cause_trouble(&cluster, slot_of(database, COUNTER.as_bytes()), &load, 50);
    let (mut library, _) = load.stop();
    library.ask("tour {after}").unwrap();
    assert_eq!(library.log(), [""; 0]);
}

#[test]
fn celery_with_chords() {
    each_job_runs_once("celery", "celery-worker");
}

#[test]
fn sidekiq() {
    each_job_runs_once("sidekiq", "sidekiq-worker");
}

#[test]
fn dramatiq() {
    each_job_runs_once("dramatiq", "dramatiq-worker");
}

#[test]
fn bullmq() {
    each_job_runs_once("bullmq-on-url", "bullmq-on-url-worker");
}

#[test]
fn django_cache_and_sessions() {
    each_increment_counts_once("django", WHOLE_DATABASE);
}

#[test]
fn lettuce() {
    each_increment_counts_once("lettuce", SHARDED_DATABASE);
}

#[test]
fn node_redis() {
    each_increment_counts_once("node-redis", SHARDED_DATABASE);
}
