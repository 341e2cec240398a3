//! Sentinels are added, removed, replaced and wiped, and there is only ever one set.

use std::thread;

use picket_tests::{Client, Deployment, Plan, Program, Server, until};

use super::{loner, trio, wait_for_voters};

/// A running sentinel that waits to be admitted to the set.
fn newcomer(set: &Deployment) -> Server {
    let sentinel = Server::new(Program::Sentinel, &[]);
    sentinel.add_flags(&["--peers", &format!("{},{}", set.peers(), sentinel.address())]);
    sentinel.start();
    sentinel
}

#[test]
fn sentinels_that_lose_their_disks_rejoin_and_can_still_fail_over() {
    let group = Deployment::group(1);
    for sentinel in &group.sentinels {
        let old_id = sentinel.client().text("SENTINEL MYID");
        sentinel.lose_disk();
        sentinel.start();
        wait_for_voters([sentinel], 3);
        assert_ne!(sentinel.client().text("SENTINEL MYID"), old_id);
    }
    let old = group.primary();
    group.leader().kill();
    old.kill();
    assert_ne!(group.primary().address(), old.address());
}

#[test]
fn a_sentinel_that_was_away_for_long_catches_up_from_a_snapshot() {
    let group = Plan::group(0).start();
    let absent = &group.sentinels[0];
    assert!(absent.terminate().success());
    let set = |client: &mut Client, value: u64| {
        until("a change", || client.text(&format!("SENTINEL SET mymaster down-after-milliseconds {value}")) == "OK");
    };
    // More changes than the log keeps, from several clients so that they share their fsyncs.
    thread::scope(|scope| {
        for mut client in (0..20).map(|_| group.leader().client()) {
            scope.spawn(move || (0..30).for_each(|_| set(&mut client, 5000)));
        }
    });
    set(&mut group.leader().client(), 4321);

    let knows_it = || absent.client().text("SENTINEL MASTER mymaster").contains("down-after-milliseconds, 4321");
    absent.start();
    until("it to catch up", knows_it);
    group.sentinels.iter().for_each(Server::kill);
    absent.start();
    assert!(absent.client().info("raft_applied_index").parse::<u64>().unwrap() > 400, "the snapshot was not kept");
}

#[test]
fn a_flag_of_a_sentinel_that_is_catching_up_overrides_no_setting() {
    let group = Plan::group(0).start();
    let mut client = group.leader().client();
    let absent = group.sentinels.iter().find(|sentinel| sentinel.reports("raft_role", "follower")).unwrap();
    absent.kill();
    group.cli("config set down-after-milliseconds 5000 --yes").success();
    absent.add_flags(&["--down-after-milliseconds", "2000", "--busy-after-milliseconds", "9000"]);
    absent.start();
    until("its flags to be weighed", || group.cli("events").stdout.contains("busy-after-milliseconds"));
    assert!(client.text("SENTINEL MASTER mymaster").contains("down-after-milliseconds, 5000"));
}

#[test]
fn two_that_lost_their_disks_found_no_rival_set() {
    let trio = trio();
    let [survivor, wiped @ ..] = &trio.sentinels[..] else { unreachable!() };
    trio.sentinels.iter().for_each(Server::kill);
    wiped.iter().for_each(Server::lose_disk);
    wiped.iter().for_each(Server::start);
    for sentinel in wiped {
        until("its complaint", || {
            sentinel.log().contains(&format!("waiting for the sentinel at {}", survivor.address()))
        });
        assert_eq!(sentinel.client().info("raft_role"), "outsider");
    }
}

#[test]
fn the_whole_set_can_be_replaced_one_by_one() {
    let mut group = Deployment::group(1);
    for _ in 0..4 {
        let (new, old) = (newcomer(&group), &group.sentinels[0]);
        group.cli(&format!("sentinel replace {} {} --yes", old.address(), new.address())).success();
        group.sentinels.remove(0);
        group.sentinels.push(new);
        wait_for_voters(&group.sentinels, 3);
    }
    // The node was started with none of these sentinels, and must remember them.
    let old = group.primary();
    old.kill();
    assert_ne!(group.primary().address(), old.address());
    old.start();
    old.wait_for("master_link_status", "up");
}

#[test]
fn a_set_grows_and_shrinks_and_refuses_what_would_break_it() {
    let mut set = trio();
    let (fourth, stranger) = (newcomer(&set), loner(&[]));
    stranger.start();
    stranger.wait_for("raft_role", "leader");
    let change =
        |set: &Deployment, verb, sentinel: &Server| set.cli(&format!("sentinel {verb} {} --yes", sentinel.address()));
    let refusal = change(&set, "add", &stranger).failure();
    assert!(refusal.contains("empty --dir"), "{refusal}");
    assert!(change(&set, "remove", &stranger).failure().contains("not one of the sentinels"));

    change(&set, "add", &fourth).success();
    set.sentinels.push(fourth);
    wait_for_voters(&set.sentinels, 4);

    let leader = set.leader().address();
    let removed = set.sentinels.extract_if(.., |sentinel| sentinel.address() == leader).next().unwrap();
    change(&set, "remove", &removed).success();
    wait_for_voters(&set.sentinels, 3);

    set.sentinels[2].kill();
    until("its death to be noticed", || set.sentinels[..2].iter().all(|sentinel| sentinel.log().contains("is down")));
    assert!(change(&set, "remove", &set.sentinels[1]).failure().contains("no majority"));
}
