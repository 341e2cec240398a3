//! The recipes of `docs/recipes.md`, each on a standalone node and on a cluster.

mod caching;
mod coordination;
mod counting;
mod keys;
mod limits;
mod manual;
mod queues;

use std::sync::LazyLock;

use picket_tests::{Client, Deployment, Server};

/// Runs a recipe on both, against the node that owns `tag`. No two recipes share a tag.
fn everywhere(tag: &str, recipe: impl Fn(&Server)) {
    static CLUSTER: LazyLock<Deployment> = LazyLock::new(|| Deployment::cluster(2, 0));
    recipe(&Server::node(&[]));
    recipe(CLUSTER.primary_of(tag));
}

/// Each line is `COMMAND => reply`, or a command whose reply does not matter.
#[track_caller]
fn play(node: &Server, transcript: &str) {
    let mut client = node.client();
    for line in transcript.lines().map(str::trim) {
        match line.split_once(" => ") {
            Some((command, expected)) => assert_eq!(client.text(command), expected, "{command}"),
            None => _ = client.call::<redis::Value>(line.split(' ').collect::<Vec<_>>()),
        }
    }
}

/// What each of so many clients found, working at the same time.
fn at_once<T: Send>(node: &Server, clients: usize, work: impl Fn(&mut Client, usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..clients).map(|index| scope.spawn(move || work(&mut node.client(), index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Kills the primary of `key`, and brings it back as a replica of its successor.
fn fail_over(cluster: &Deployment, key: &str) {
    let old = cluster.primary_of(key);
    old.kill();
    assert_ne!(cluster.primary_of(key).address(), old.address());
    old.start();
    cluster.wait_until_whole();
}
