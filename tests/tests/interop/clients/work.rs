//! Locks and job queues, across a failover.

use std::thread;
use std::time::Duration;

use picket_tests::{Deployment, Load, eventually, until};

use super::library::{Foreign, Library, Target};
use super::take_turn;

const JOBS: usize = 1000;

/// More than fit in a lease, so the lock would have lapsed without them.
const RENEWALS: usize = 4;

fn a_lock_stays_with_its_holder(deployment: &Deployment) {
    let [mut holder, mut rival] = [(); 2].map(|()| Foreign::start("redisson", &Target::of(deployment)));
    rival.ask("incr warm").unwrap();
    assert_eq!(holder.ask("lock door").unwrap(), "true");
    let first = deployment.primary_of("door");
    first.kill();
    let rival = Load::start(rival, |rival| {
        thread::sleep(Duration::from_millis(10));
        rival.ask("lock door").map(|answer| assert_eq!(answer, "false", "two hold the lock")).is_ok()
    });
    rival.advance(10);
    first.start();
    deployment.wait_until_whole();
    deployment.primary_of("door").kill();
    rival.advance(10);

    let mut client = deployment.primary_of("door").client();
    for _ in 0..RENEWALS {
        let deadline: i64 = client.call(("PEXPIRETIME", "door"));
        until("the watchdog to renew the lease", || client.call::<i64>(("PEXPIRETIME", "door")) > deadline);
    }
    let mut rival = rival.stop();
    holder.ask("unlock door").unwrap();
    assert_eq!(rival.ask("lock door").unwrap(), "true");
}

#[test]
fn redisson_keeps_mutual_exclusion_across_two_failovers() {
    let _turn = take_turn();
    thread::scope(|scope| {
        scope.spawn(|| a_lock_stays_with_its_holder(&Deployment::group(1)));
        a_lock_stays_with_its_holder(&Deployment::cluster(2, 1));
    });
}

fn all_jobs_are_done(library: &'static str, deployment: &Deployment, queue_key: &str) {
    let mut queue = Foreign::start(library, &Target::of(deployment));
    assert_eq!(queue.ask(&format!("enqueue {JOBS}")), Ok(JOBS.to_string()));
    queue.ask("work").unwrap();
    let key = format!("done:{library}");
    let done = || eventually("a count", || deployment.primary_of(&key).probe::<usize>(("SCARD", &key)));
    let primary = deployment.primary_of(queue_key);
    until("work to begin", || done() >= JOBS / 20);
    primary.kill();
    let mut progress = done();
    assert!(progress < JOBS, "the failover came too late");
    while progress < JOBS {
        until(&format!("more than {progress} jobs"), || done() > progress + (JOBS - progress) / 4);
        progress = done();
    }
}

#[test]
fn bullmq_works_through_its_jobs_across_a_failover() {
    let _turn = take_turn();
    all_jobs_are_done("bullmq", &Deployment::group(1), "");
    all_jobs_are_done("bullmq", &Deployment::cluster(2, 1), "{jobs}");
}

#[test]
fn rq_works_through_its_jobs_across_a_failover() {
    let _turn = take_turn();
    all_jobs_are_done("rq", &Deployment::group(1), "");
}
