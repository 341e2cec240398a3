//! The nodes decide who may do what, whichever link a request takes.

use picket_tests::{Certificates, Client, Deployment, Plan, TIMEOUT, until};

use super::{EARLY, LATE, check};

#[test]
fn each_client_has_its_own_users_permissions() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&[]);
    let mut admin = gateway.client();
    check(&mut admin, "ACL SETUSER reader on >word ~{a}* &news +get +subscribe +multi +exec +incr => OK");
    let mut reader = gateway.client();
    check(
        &mut reader,
        &format!(
            "AUTH reader wrong => WRONGPASS ...
            AUTH reader word => OK
            GET {LATE} => nil
            GET {EARLY} => NOPERM ...
            SELECT 1 => NOPERM ...
            CLIENT KILL TYPE normal => NOPERM ...
            SUBSCRIBE secrets => NOPERM ...
            PICKET.SESSION ISOPEN => ERR 'picket.session|isopen' is about one node...
            MULTI => OK
            INCR {LATE} => QUEUED
            DEL {LATE} => QUEUED
            EXEC => EXECABORT Transaction discarded because of: NOPERM ..."
        ),
    );
    check(&mut admin, "ACL SETUSER reader -multi => OK");
    check(&mut reader, &format!("MULTI => OK \n INCR {LATE} => QUEUED \n EXEC => NOPERM ... \n GET {LATE} => nil"));
    check(&mut admin, "ACL DELUSER reader => 1");
    check(&mut reader, &format!("GET {LATE} => WRONGPASS ..."));
    assert!(reader.try_call::<()>("PING").is_err());
}

#[test]
fn a_new_client_does_not_inherit_a_link_from_before_the_password() {
    let group = Deployment::group(0);
    let gateway = group.gateway(&[]);
    let mut old = gateway.client();
    check(&mut old, "SET k v => OK \n CONFIG SET requirepass first => OK \n GET k => v");
    let mut first = gateway.client();
    check(&mut first, "GET k => NOAUTH ... \n AUTH first => OK \n CONFIG SET requirepass second => OK");
    check(
        &mut gateway.client(),
        "AUTH first => WRONGPASS ... \n GET k => NOAUTH ... \n AUTH second => OK \n GET k => v",
    );
    check(&mut first, "RESET => RESET \n GET k => NOAUTH ...");
}

#[test]
fn it_speaks_tls_on_both_sides() {
    let group = Plan::group(0).tls().start();
    let flags = Certificates::trusted().flags();
    let gateway = group.gateway(&flags.iter().map(String::as_str).collect::<Vec<_>>());
    let mut client = Client::connect_with(gateway.address(), TIMEOUT, Some(Certificates::trusted())).unwrap();
    let value = vec![7_u8; 1 << 20];
    client.call::<()>(("SET", "k", &value));
    assert!(client.call::<Vec<u8>>(("GET", "k")) == value);
}

#[test]
fn a_new_client_can_kill_a_slow_script() {
    let group = Plan::group(0).node_flags(&["--busy-reply-threshold", "50"]).start();
    let gateway = group.gateway(&[]);
    let mut stuck = gateway.wire();
    stuck.send("EVAL 'while true do end' 0\r\n");
    until("the script to be killed", || gateway.client().text("SCRIPT KILL") == "OK");
    assert!(stuck.line().starts_with("-ERR Script killed"));
}

#[test]
fn a_watch_does_not_outlive_a_client_that_may_not_unwatch() {
    let group = Deployment::group(0);
    let gateway = group.gateway(&[]);
    check(&mut gateway.client(), "ACL SETUSER narrow on >word ~* +watch +multi +exec +discard +incr => OK");
    check(
        &mut gateway.client(),
        "AUTH narrow word => OK
        WATCH a => OK
        MULTI => OK
        DISCARD => OK
        INCR a => 1
        WATCH b => OK
        MULTI => OK
        INCR b => QUEUED
        EXEC => [1]",
    );
}
