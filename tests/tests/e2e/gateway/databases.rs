//! Databases that live whole on one shard.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use picket_tests::{Deployment, Load};

use super::{EARLY, LATE, check, in_database, move_database_1};

#[test]
fn nothing_crosses_slots_in_a_whole_database_and_cluster_clients_do_not_see_it() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&[]);
    let mut client = in_database(&gateway, 1);
    check(
        &mut client,
        "MSET a 1 b 2 => OK
        RENAME a c => OK
        RPUSH second job => 1
        BRPOP first second 0 => [second, job]
        EVAL return(redis.call('GET','b')) 0 => 2
        EVAL return(redis.call('SELECT',0)) 0 => ERR SELECT is not allowed in cluster mode...
        COPY b d DB 0 => ERR Copying to another database is not allowed in cluster mode
        DBSIZE => 2
        SELECT 16 => ERR DB index is out of range
        SELECT 0 => OK
        SET a sharded => OK
        DBSIZE => 1
        FLUSHDB => OK
        SELECT 1 => OK
        MGET b c => [2, 1]",
    );
    check(
        &mut cluster.primary_of(LATE).client(),
        "DBSIZE => 0 \n SELECT 1 => ERR SELECT is not allowed in cluster mode",
    );
    check(&mut cluster.primary_of(EARLY).client(), "PICKET.SELECT 1 => OK \n DBSIZE => MOVED 8192 ...");
    check(&mut client, "FLUSHALL => OK \n DBSIZE => 0");
}

#[test]
fn a_whole_database_moves_under_writes_and_outlives_its_primary_and_a_restart() {
    let cluster = Deployment::cluster(2, 1);
    let gateway = cluster.gateway(&[]);
    let mut client = in_database(&gateway, 1);
    client.call::<()>(("SETRANGE", "big", 3_000_000, "x"));
    client.call::<()>(("EXPIRE", "big", 1000));
    let pushed = Arc::new(AtomicU64::new(0));
    let (mut writer, count) = (in_database(&gateway, 1), pushed.clone());
    let load = Load::start((), move |()| {
        assert_eq!(writer.call::<u64>(("RPUSH", "list", "x")), count.fetch_add(1, SeqCst) + 1);
        true
    });
    load.advance(20);
    move_database_1(&cluster);
    load.advance(20);
    cluster.primary_of(EARLY).kill();
    load.advance(20);
    load.stop();
    assert!(!cluster.primary_of(LATE).client().text("INFO keyspace").contains("db1"));

    cluster.primary_of(EARLY).restart();
    check(&mut client, &format!("LLEN list => {} \n STRLEN big => 3000001 \n PERSIST big => 1", pushed.load(SeqCst)));
}

#[test]
fn a_group_has_its_databases_as_they_are() {
    let group = Deployment::group(1);
    let gateway = group.gateway(&[]);
    let mut client = gateway.client();
    check(
        &mut client,
        "MSET a 1 b 2 => OK
        MULTI => OK
        MOVE a 3 => QUEUED
        SELECT 3 => QUEUED
        EXEC => [1, OK]
        SELECT 99 => ERR DB index is out of range",
    );
    group.primary().kill();
    check(&mut client, "KEYS * => [a]");
}
