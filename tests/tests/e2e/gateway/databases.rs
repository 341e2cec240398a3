//! Databases that live whole on one shard.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use picket_protocol::slot::database_slot;
use picket_tests::{Deployment, Load};

use super::{EARLY, LATE, check, in_database, move_database_1, move_slot};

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

#[test]
fn no_script_or_transaction_takes_a_part_of_the_data_for_the_whole() {
    let cluster = Deployment::cluster(1, 0);
    let gateway = cluster.gateway(&[]);
    check(
        &mut gateway.client(),
        "EVAL return(redis.call('KEYS','*')) 0 => ERR Script attempted 'keys', which would reach only one shard...
        EVAL return(redis.call('GET','b')) 0 => ERR Script attempted to access a key outside the slot of its KEYS...
        EVAL return(redis.call('GET','b')) 1 a => ERR Script attempted to access a key outside the slot of its KEYS...
        EVAL return(redis.call('GET','{a}b')) 1 a => nil
        SELECT 1 => OK
        EVAL return(redis.call('DBSIZE')) 0 => 0
        EVAL return(redis.call('FLUSHALL')) 0 => ERR Script attempted 'flushall', which would reach only one shard...
        MULTI => OK
        SELECT 2 => ERR 'select' is not allowed inside a transaction through a gateway
        SET a 1 => QUEUED
        EXEC => EXECABORT ...",
    );
}

#[test]
fn messages_and_function_libraries_keep_their_order_while_a_database_moves() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&[]);
    let (mut subscriber, mut publisher) = (in_database(&gateway, 1), in_database(&gateway, 1));
    subscriber.text("SUBSCRIBE news");
    let messages = Load::start(0, move |count: &mut u64| {
        publisher.text(&format!("PUBLISH news {count}"));
        *count += 1;
        true
    });
    let mut admin = gateway.client();
    let libraries = Load::start((), move |()| {
        let code = "#!lua name=kit\nredis.register_function('one', function() return 1 end)";
        assert_eq!(admin.call::<String>(("FUNCTION", "LOAD", code)), "kit");
        check(&mut admin, "FUNCTION DELETE kit => OK");
        true
    });
    for tag in [EARLY, LATE].repeat(2) {
        move_slot(&cluster, database_slot(1), cluster.primary_of(tag));
        messages.advance(100);
    }
    libraries.stop();
    for number in 0..messages.stop() {
        assert_eq!(subscriber.receive(), format!("[message, news, {number}]"));
    }
}
