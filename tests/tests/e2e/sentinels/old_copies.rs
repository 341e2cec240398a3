//! Sentinels that run from an older copy of their folder, or from another's.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use picket_tests::{Deployment, Outcome, Plan, Program, Server, eventually, until};

use super::{loner, trio, wait_for_voters};

fn store(sentinel: &Server) -> PathBuf {
    sentinel.dir().join("sentinel.redb")
}

/// Stops the sentinel, and gives its store.
fn back_up(sentinel: &Server) -> Vec<u8> {
    assert!(sentinel.terminate().success());
    fs::read(store(sentinel)).unwrap()
}

fn start_from(backup: &[u8], sentinel: &Server) {
    sentinel.kill();
    fs::write(store(sentinel), backup).unwrap();
    sentinel.start();
}

/// The leader, and then its followers.
fn by_role<const N: usize>(group: &Deployment) -> [&Server; N] {
    let leader = group.leader();
    let mut sentinels = std::array::from_fn(|at| &group.sentinels[at]);
    sentinels.sort_by_key(|sentinel| sentinel.address() != leader.address());
    sentinels
}

fn quorum(sentinel: &Server) -> String {
    sentinel.client().text("SENTINEL CKQUORUM mymaster")
}

#[test]
fn one_from_an_old_copy_never_names_the_old_primary_and_catches_up() {
    let group = Deployment::group(1);
    let [_, restored, other] = by_role(&group);
    let backup = back_up(restored);
    restored.start();
    let old = group.primary();
    let new = group.replicas_of(old)[0];
    group.cli(&format!("failover --yes --to {}", new.address())).success();
    let named = || group.primary_according_to(restored, "");
    until("it to follow", || named().is_ok_and(|named| named == Some(new.address())));
    group.wait_until_whole();

    start_from(&backup, restored);
    assert_eq!(eventually("its first answer", named), Some(new.address()));
    until("it to be usable", || quorum(restored).starts_with("OK 3 usable"));

    other.kill();
    new.kill();
    assert_eq!(group.primary().address(), old.address());
}

#[test]
fn one_that_forgot_a_commit_elects_nobody_who_lacks_it() {
    let group = Plan::group(0).sentinels(5).start();
    let [restored, absent, witness, keeper, other_keeper] = by_role(&group);
    // As a snapshot of its machine would, this leaves it the leader.
    restored.freeze();
    let backup = fs::read(store(restored)).unwrap();
    restored.thaw();
    // They will be asked about the group with no leader to tell them, and a kill could lose that it was committed.
    for sentinel in [absent, witness] {
        sentinel.wait_for("sentinel_masters", "1");
        assert!(sentinel.terminate().success());
    }
    let change = "SENTINEL SET mymaster down-after-milliseconds 4321";
    until("a commit by a bare majority", || restored.client().text(change) == "OK");
    [keeper, other_keeper].into_iter().for_each(Server::kill);
    // A leader would send the witness the commit itself, and not only word of it.
    restored.restart();
    witness.start();
    until("the two to have met", || quorum(witness).starts_with("NOQUORUM 2 usable"));

    // These three are a majority, and none of them has the commit.
    start_from(&backup, restored);
    absent.start();
    until("seconds without a commit", || absent.log().contains("has applied no commit"));
    assert!(quorum(absent).contains("has an older store"), "{}", quorum(absent));
    assert!(group.cli("check").stdout.contains("has an older store"));

    keeper.start();
    for sentinel in [restored, absent, witness] {
        let record = || sentinel.client().text("SENTINEL MASTER mymaster");
        until("the commit to reach it", || record().contains("down-after-milliseconds, 4321"));
    }
}

#[test]
fn one_that_forgot_a_commit_hears_a_slow_witness_before_it_votes() {
    /// Enough for an election, and well short of the time for which a greeting waits.
    const SLOWNESS: Duration = Duration::from_millis(700);
    let group = Deployment::group(0);
    let [keeper, restored, absent] = by_role(&group);
    absent.wait_for("sentinel_masters", "1");
    assert!(absent.terminate().success());
    let backup = back_up(restored);
    restored.start();
    until("a commit", || keeper.client().text("SENTINEL SET mymaster down-after-milliseconds 4321") == "OK");
    // Its greeting tells the keeper how far it has come.
    restored.restart();
    until("the two to have met", || quorum(restored).starts_with("OK 2 usable"));

    restored.kill();
    keeper.freeze();
    absent.start();
    start_from(&backup, restored);
    let began = Instant::now();
    while began.elapsed() < SLOWNESS {
        assert!(![restored, absent].iter().any(|sentinel| sentinel.reports("raft_role", "leader")));
    }
    keeper.thaw();
    for sentinel in [restored, absent] {
        let record = || sentinel.client().text("SENTINEL MASTER mymaster");
        until("the commit to reach it", || record().contains("down-after-milliseconds, 4321"));
    }
}

#[test]
fn a_copy_of_a_running_sentinel_stops_and_leaves_it_its_place() {
    let trio = trio();
    let [_, original, copy] = by_role(&trio);
    let backup = back_up(original);
    original.start();
    copy.kill();
    fs::write(store(copy), backup).unwrap();
    copy.spawn();
    assert!(!copy.wait_for_exit().success());
    assert!(copy.log().contains(&format!("a copy of the folder of the sentinel that runs at {}", original.address())));

    copy.lose_disk();
    copy.start();
    wait_for_voters(&trio.sentinels, 3);
}

#[test]
fn the_founder_of_a_set_that_has_grown_starts_no_rival() {
    let founder = loner(&[]);
    founder.start();
    founder.wait_for("raft_role", "leader");
    let backup = back_up(&founder);
    founder.start();
    let newcomers = [(); 2].map(|()| Server::new(Program::Sentinel, &[]));
    let peers = format!("{},{},{}", founder.address(), newcomers[0].address(), newcomers[1].address());
    for newcomer in &newcomers {
        newcomer.add_flags(&["--peers", &peers]);
        newcomer.start();
        let words = ["-s", &founder.address().to_string(), "sentinel", "add", "--yes", &newcomer.address().to_string()];
        Outcome::of(Program::Cli.command().args(words)).success();
    }
    wait_for_voters(&newcomers, 3);

    start_from(&backup, &founder);
    wait_for_voters([&founder], 3);

    founder.lose_disk();
    founder.start();
    until("its complaint", || founder.log().contains("has a member at this address"));
    assert_eq!(founder.client().info("raft_role"), "outsider");
    founder.set_flags(&["--peers", &peers]);
    founder.restart();
    wait_for_voters([&founder], 3);
}
