//! `cluster-cli backup`, `restore` and `import`.

use std::fs;

use picket_protocol::slot::database_slot;
use picket_tests::{Deployment, Plan, Program, Server, scratch_folder};
use redis::Commands;

use super::{check, fixture, node};

const KEYS: usize = 300;

fn key_count(cluster: &Deployment) -> usize {
    cluster.nodes.iter().map(|node| node.client().call::<usize>("DBSIZE")).sum()
}

fn primary_of_database(cluster: &Deployment, database: usize) -> &Server {
    cluster.node_at(cluster.nodes[0].client().owner_of(database_slot(database)).unwrap().unwrap())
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
fn whole_databases_are_backed_up_restored_and_imported_into_another_shape() {
    const DATABASES: [usize; 4] = [1, 2, 3, 15];
    let limited = Plan::cluster(2, 0).sentinels(1).node_flags(&["--proto-max-bulk-len", "1mb"]);
    let (scratch, old, new) = (scratch_folder(), Plan::cluster(3, 0).sentinels(1).start(), limited.start());
    let client_in = |cluster, database| {
        let mut client = primary_of_database(cluster, database).client();
        client.call::<()>(("PICKET.SELECT", database));
        client
    };
    // It has to be sent in pieces.
    let long: Vec<u8> = (0..900_000).map(|_| fastrand::u8(..)).collect();
    for database in DATABASES {
        let pairs: Vec<_> = (0..KEYS).map(|key| (key, database)).collect();
        client_in(&old, database).call::<()>(("MSET", pairs));
    }
    client_in(&old, 2).call::<()>(("SET", "long", &long));
    check(old.primary_of("7"), "SET 7 zero");

    let folder = scratch.path().join("backup");
    assert!(old.cli(&format!("backup {}", folder.display())).success().contains("Saved 1,202 keys"));
    let sources: Vec<_> = old.nodes.iter().map(|node| node.address().to_string()).collect();
    for line in [format!("restore {}", folder.display()), format!("import {}", sources.join(" "))] {
        let text = new.cli(&line).success();
        assert!(text.contains("Database 2 gets 301") && text.contains("Loaded 1,202 keys"), "{text}");
        for database in DATABASES {
            let mut client = client_in(&new, database);
            assert_eq!(client.call::<Vec<usize>>(("MGET", (0..KEYS).collect::<Vec<_>>())), [database; KEYS]);
            assert_eq!(client.call::<usize>("DBSIZE"), KEYS + usize::from(database == 2));
        }
        assert!(client_in(&new, 2).call::<Vec<u8>>(("GET", "long")) == long);
        check(new.primary_of("7"), "GET 7 => zero");
        assert_eq!(key_count(&new), 1);
        new.nodes.iter().for_each(|node| check(node, "FLUSHALL"));
    }
}

#[test]
fn a_cluster_is_filled_from_a_file_and_from_a_running_server() {
    let (cluster, live) = (Deployment::cluster(2, 0), node(&["--requirepass", "word", "--databases", "17"]));
    let import = format!("import {}", fixture("valkey-9.1/dump.rdb").display());
    assert!(cluster.cli(&import).success().contains("Loaded 19 keys"));
    check(primary_of_database(&cluster, 3), "PICKET.SELECT 3 \n KEYS * => [elsewhere]");
    cluster.nodes.iter().for_each(|node| check(node, "FCALL answer 0 => 42"));

    check(&live, "AUTH word \n SADD live a");
    let import = format!("import {}", live.address());
    assert!(cluster.cli(&import).failure().contains("NOAUTH"));
    cluster.cli(&format!("{import} --source-password word")).success();
    check(cluster.primary_of("live"), "SMEMBERS live => [a]");

    check(&live, "AUTH word \n SELECT 16 \n SET beyond 1");
    let import = format!("{import} --source-password word");
    assert!(cluster.cli(&import).failure().contains("\"beyond\" is in database 16"));
    assert!(cluster.cli(&format!("{import} --database 16")).success().contains("Loaded 1 key."));
    check(cluster.primary_of("beyond"), "GET beyond => 1");
}

#[test]
fn a_standalone_node_takes_every_database() {
    let (node, file) = (node(&[]), fixture("redis-8.8/dump.rdb"));
    Program::Cli.run(&["import", file.to_str().unwrap(), "--node", &node.address().to_string()]).success();
    check(&node, "DBSIZE => 18 \n SELECT 3 \n KEYS * => [elsewhere]");
}
