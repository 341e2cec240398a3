//! `MIGRATE` between two nodes.

use picket_tests::Ports;

use super::{check, node};

#[test]
fn keys_move_with_their_deadlines_and_only_once_the_target_has_them() {
    let (source, target) = (node(&["--appendonly", "yes"]), node(&["--requirepass", "word"]));
    let (mut client, port) = (source.client(), target.port());
    let mut migrate = |options: &str| {
        let words = (("MIGRATE", "127.0.0.1", port, "", 2, 30_000), options.split(' ').collect::<Vec<_>>());
        client.try_call::<String>(words).unwrap_or_else(|error| error.detail().unwrap().into())
    };
    check(&source, "RPUSH list a b \n SET timed 1 EX 1000 \n SET taken mine \n SET copied 1");
    check(&target, "AUTH word \n SELECT 2 \n SET taken theirs");

    assert_eq!(migrate("KEYS missing"), "NOKEY");
    assert!(migrate("KEYS list").starts_with("Target instance replied with error: NOAUTH"));
    assert_eq!(migrate("COPY AUTH2 default word KEYS copied"), "OK");
    assert!(migrate("AUTH word KEYS list taken missing timed").contains("BUSYKEY"));

    source.restart();
    check(&source, "EXISTS list timed => 0 \n MGET taken copied => [mine, 1]");
    check(&target, "AUTH word \n SELECT 2 \n LRANGE list 0 -1 => [a, b] \n GET taken => theirs \n PERSIST timed => 1");
}

#[test]
fn a_target_that_is_not_there_costs_nothing() {
    let (source, nobody) = (node(&[]), Ports::reserve(1));
    let migrate = format!("MIGRATE 127.0.0.1 {} a 0 1000", nobody.first());
    check(&source, &format!("SET a 1 \n {migrate} => IOERR error or timeout connecting to the client \n GET a => 1"));
}
