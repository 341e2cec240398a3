//! `cluster-cli backup`, `restore` and `import`.

use std::fs;

use picket_tests::{Deployment, Program, scratch_folder};
use redis::Commands;

use super::{check, fixture, node};

const KEYS: usize = 300;

fn key_count(cluster: &Deployment) -> usize {
    cluster.nodes.iter().map(|node| node.client().call::<usize>("DBSIZE")).sum()
}

#[test]
fn a_backup_of_three_shards_restores_into_two() {
    let (scratch, old, new) = (scratch_folder(), Deployment::cluster(3, 0), Deployment::cluster(2, 0));
    let (folder, mut client) = (scratch.path().join("backup"), old.cluster_client());
    (0..KEYS).for_each(|key| client.set(key, key).unwrap());
    check(old.primary_of("timed"), "HSET timed a 1 \n HPEXPIREAT timed 4102444800000 FIELDS 1 a \n EXPIRE timed 1000");
    check(old.primary_of("filter"), "BF.ADD filter a");

    let (backup, restore) = (format!("backup {}", folder.display()), format!("restore {}", folder.display()));
    assert!(old.cli(&backup).success().contains("Saved 302 keys of 3 shards"));
    assert!(old.cli(&backup).failure().contains("not empty"));
    let for_redis = old.cli(&format!("{backup}-for-redis --for-redis")).success();
    assert!(for_redis.contains("Left out the key \"filter\"") && for_redis.contains("301 keys"), "{for_redis}");

    let plan = new.cli(&format!("{restore}-for-redis --dry-run")).success();
    assert!(plan.contains("made without the key \"filter\""), "{plan}");

    let last = folder.join("shard-3.rdb");
    let whole = fs::read(&last).unwrap();
    fs::write(&last, &whole[..whole.len() - 1]).unwrap();
    assert!(new.cli(&restore).failure().contains("shard-3.rdb"));
    assert_eq!(key_count(&new), 0);
    fs::write(&last, whole).unwrap();

    check(new.primary_of("7"), "SET 7 newer");
    assert!(new.cli(&restore).failure().contains("--replace"));
    check(new.primary_of("7"), "GET 7 => newer");
    new.cli(&format!("{restore} --replace --yes")).success();
    assert_eq!(key_count(&new), KEYS + 2);
    let mut client = new.cluster_client();
    (0..KEYS).for_each(|key| assert_eq!(client.get::<_, usize>(key).unwrap(), key));
    check(new.primary_of("timed"), "HPEXPIRETIME timed FIELDS 1 a => [4102444800000] \n PERSIST timed => 1");
    check(new.primary_of("filter"), "BF.EXISTS filter a => 1");
}

#[test]
fn a_cluster_is_filled_from_a_file_and_from_a_running_server() {
    let (cluster, live) = (Deployment::cluster(2, 0), node(&["--requirepass", "word"]));
    let import = format!("import {}", fixture("valkey-9.1/dump.rdb").display());
    assert!(cluster.cli(&import).failure().contains("\"elsewhere\" is in database 3"));
    assert!(cluster.cli(&format!("{import} --database 0")).success().contains("Loaded 18 keys"));
    cluster.nodes.iter().for_each(|node| check(node, "FCALL answer 0 => 42"));

    check(&live, "AUTH word \n SADD live a");
    let import = format!("import {}", live.address());
    assert!(cluster.cli(&import).failure().contains("NOAUTH"));
    cluster.cli(&format!("{import} --source-password word")).success();
    check(cluster.primary_of("live"), "SMEMBERS live => [a]");
}

#[test]
fn a_standalone_node_takes_every_database() {
    let (node, file) = (node(&[]), fixture("redis-8.8/dump.rdb"));
    Program::Cli.run(&["import", file.to_str().unwrap(), "--node", &node.address().to_string()]).success();
    check(&node, "DBSIZE => 18 \n SELECT 3 \n KEYS * => [elsewhere]");
}
