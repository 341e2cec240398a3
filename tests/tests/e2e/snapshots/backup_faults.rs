//! A backup has every slot's keys from the primary that served them, or is not made.

use std::fs;
use std::path::Path;
use std::thread;

use picket_tests::{Deployment, Plan, Program, Server, scratch_folder, until};

use super::{check, copy_into, node};
use crate::reshard::{hold_snapshots, release_snapshots};

fn saved_keys(folder: &Path) -> u64 {
    let manifest: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("manifest.json")).unwrap()).unwrap();
    manifest["shards"].as_array().unwrap().iter().map(|shard| shard["keys"].as_u64().unwrap()).sum()
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).into_iter().flatten().next().is_none()
}

#[test]
fn a_shard_that_waits_for_its_data_is_not_saved_as_empty() {
    let (cluster, folder) = (Plan::cluster(1, 0).sentinels(1).start(), scratch_folder());
    let (primary, backup) = (&cluster.nodes[0], format!("backup {} --timeout 1", folder.path().display()));
    check(primary, "SET precious data");
    primary.lose_disk();
    primary.start();
    assert!(cluster.cli(&backup).failure().contains("primary"));
    assert!(cluster.cli(&format!("{backup} --node {}", primary.address())).failure().contains("part of a cluster"));
    assert!(is_empty(folder.path()));
}

#[test]
fn the_one_sentinel_that_kept_its_disk_is_believed() {
    let (cluster, scratch) = (Deployment::cluster(1, 0), scratch_folder());
    check(&cluster.nodes[0], "SET precious data");
    let (survivor, lost) = cluster.sentinels.split_last().unwrap();
    until("the survivor to know the shard", || survivor.reports("sentinel_shards", "1"));
    lost.iter().for_each(Server::lose_disk);
    lost.iter().for_each(Server::start);
    for (attempt, seeds) in [cluster.peers(), survivor.address().to_string()].iter().enumerate() {
        let folder = scratch.path().join(attempt.to_string());
        Program::Cli.run(&["--sentinel", seeds, "backup", folder.to_str().unwrap()]).success();
        assert_eq!(saved_keys(&folder), 1);
    }
}

#[test]
fn a_backup_starts_over_after_a_failover_and_keeps_a_second_one_out() {
    let (group, folder) = (Plan::group(1).sentinels(1).start(), scratch_folder());
    let (old, backup) = (group.primary(), format!("backup {} --name mymaster --timeout 60", folder.path().display()));
    check(old, "SET before 1");
    hold_snapshots(old, 1);
    thread::scope(|scope| {
        let first = scope.spawn(|| group.cli(&backup));
        until("the backup to begin", || !is_empty(folder.path()));
        assert!(group.cli(&backup).failure().contains("another backup"));
        group.cli("failover --shard mymaster --yes").success();
        check(group.primary(), "SET after 1");
        old.kill();
        assert!(first.join().unwrap().success().contains("starts over"));
    });
    assert_eq!(saved_keys(folder.path()), 2);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_backup_starts_over_when_slots_have_moved_between_its_snapshots() {
    let (cluster, folder) = (Plan::cluster(3, 0).sentinels(1).start(), scratch_folder());
    ["a", "b", "c"].iter().for_each(|key| check(cluster.primary_of(key), &format!("SET {key} 1")));
    let bystander = cluster.primary_of("a");
    hold_snapshots(bystander, 1);
    thread::scope(|scope| {
        let backup = scope.spawn(|| cluster.cli(&format!("backup {} --timeout 60", folder.path().display())));
        until("the backup to begin", || !is_empty(folder.path()));
        // The slot of "b" leaves and comes back.
        cluster.cli("reshard --slots 3300 --to 2 --yes").success();
        cluster.cli("reshard --slots 3300 --to 1 --yes").success();
        release_snapshots(bystander, 1);
        assert!(backup.join().unwrap().success().contains("starts over"));
    });
    assert_eq!(saved_keys(folder.path()), 3);
}

#[test]
fn a_backup_of_format_1_restores_unless_a_shard_is_missing_from_it() {
    let (target, scratch) = (node(&[]), scratch_folder());
    copy_into(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/backup-1"), scratch.path());
    let folder = scratch.path().join("backup-1");
    let restore = || Program::Cli.run(&["restore", folder.to_str().unwrap(), "--node", &target.address().to_string()]);
    restore().success();
    check(
        &target,
        "DBSIZE => 7 \n GET string => text \n PEXPIRETIME string => 4102444800000 \n LRANGE list 0 -1 => [a, b]
         SMEMBERS set => [a] \n ZSCORE zset a => 1.5 \n HPEXPIRETIME hash FIELDS 1 a => [4102444800000]
         XPENDING stream readers => [1, 1-0, 1-0, [[reader, 1]]] \n BF.EXISTS filter a => 1 \n FCALL answer 0 => 42",
    );

    let path = folder.join("manifest.json");
    let mut manifest: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest["shards"].as_array_mut().unwrap().remove(0);
    fs::write(path, manifest.to_string()).unwrap();
    assert!(restore().failure().contains("no shard has the slots 0-8191"));
}
