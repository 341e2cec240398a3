use picket_tests::{Deployment, until};

use super::manual::script_of;
use super::{at_once, everywhere, fail_over, play};

#[test]
fn each_job_goes_to_one_worker() {
    everywhere("jobs", |node| {
        let taken = at_once(node, 5, |client, worker| {
            if worker == 0 {
                (1..=200).chain([0; 4]).for_each(|job| _ = client.call::<u32>(("LPUSH", "{jobs}", job)));
                return Vec::new();
            }
            let take = || client.call::<u32>(("BLMOVE", "{jobs}", "{jobs}:running", "RIGHT", "LEFT", 0));
            std::iter::repeat_with(take).take_while(|&job| job != 0).collect()
        });
        assert!(taken.iter().all(|jobs| jobs.is_sorted()), "first come, first served");
        let mut all = taken.concat();
        all.sort_unstable();
        assert_eq!(all, (1..=200).collect::<Vec<_>>());
    });
}

#[test]
fn waiting_workers_are_served_in_the_order_in_which_they_came() {
    everywhere("line", |node| {
        let mut workers = [(); 3].map(|()| node.client());
        for worker in &mut workers {
            let id = worker.text("CLIENT ID");
            worker.send("BRPOP line 0");
            until("it to wait", || node.client().text(&format!("CLIENT LIST ID {id}")).contains("flags=b"));
        }
        play(node, "LPUSH line first second third");
        assert_eq!(workers.map(|mut worker| worker.receive()), ["[line, first]", "[line, second]", "[line, third]"]);
    });
}

#[test]
fn a_timeline_keeps_its_newest_hundred() {
    everywhere("timeline", |node| {
        let posts: Vec<_> = (1..=250).map(|post| format!("LPUSH timeline {post} \n LTRIM timeline 0 99")).collect();
        play(node, &posts.join("\n"));
        play(node, "LLEN timeline => 100 \n LRANGE timeline 0 2 => [250, 249, 248] \n LINDEX timeline -1 => 151");
    });
}

#[test]
fn a_delayed_job_is_not_taken_early_and_comes_back_until_it_is_acknowledged() {
    let script = script_of("Delay queue");
    everywhere("delayed", |node| {
        let take_at = |now: u64| {
            let taken = at_once(node, 4, |client, _| client.call(("EVAL", &script, 1, "delayed", now, 30)));
            taken.into_iter().flat_map(|job: Option<String>| job).collect::<Vec<_>>().join(" ")
        };
        play(node, "ZADD delayed 1000 soon 2000 later");
        assert_eq!([999, 1500, 1529, 1530].map(take_at), ["", "soon", "", "soon"]);
        play(node, "ZREM delayed soon => 1");
        assert_eq!(take_at(2000), "later");
    });
}

#[test]
fn a_job_that_is_sent_again_after_a_failover_is_queued_once() {
    let cluster = Deployment::cluster(1, 1);
    cluster.primary().client().call::<()>(("FUNCTION", "LOAD", script_of("Run a command once")));
    play(cluster.primary(), "FCALL once 2 {jobs}:op-1 {jobs} LPUSH first => 1");
    fail_over(&cluster, "jobs");
    play(
        cluster.primary(),
        "FCALL once 2 {jobs}:op-2 {jobs} LPUSH second => 2
        FCALL once 2 {jobs}:op-1 {jobs} LPUSH first => 1
        LRANGE {jobs} 0 -1 => [second, first]",
    );
}

#[test]
fn pending_entries_survive_a_failover_and_a_restart() {
    let cluster = Deployment::cluster(1, 1);
    play(
        cluster.primary(),
        "XGROUP CREATE orders workers 0 MKSTREAM
        XADD orders 1-0 item a
        XADD orders 2-0 item b
        XREADGROUP GROUP workers first STREAMS orders >
        XACK orders workers 1-0 => 1",
    );
    fail_over(&cluster, "orders");
    cluster.nodes.iter().for_each(|node| node.kill());
    cluster.nodes.iter().for_each(|node| node.start());
    cluster.wait_until_whole();
    play(cluster.primary(), "XAUTOCLAIM orders workers second 0 0 => [0-0, [[2-0, [item, b]]], []]");
}
