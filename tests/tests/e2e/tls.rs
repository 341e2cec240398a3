//! Who gets in under TLS, and what the others are told.

use picket_tests::{Certificates, Client, Program, Server, TIMEOUT, until};

fn words(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

fn accepts(node: &Server, certificates: &Certificates) -> bool {
    let client = Client::connect_with(node.address(), TIMEOUT, Some(certificates));
    client.and_then(|mut client| client.try_call::<()>("PING")).is_ok()
}

/// What `cluster-cli` says when it cannot get in with these flags.
fn complaint(node: &Server, flags: &[String]) -> String {
    let address = node.address().to_string();
    Program::Cli.run(&[&["status", "--timeout", "1", "--sentinel", &address], &words(flags)[..]].concat()).failure()
}

#[test]
fn each_refusal_names_its_cause() {
    let (trusted, foreign) = (Certificates::trusted().flags(), Certificates::for_host("127.0.0.1"));
    let node = Server::node(&words(&trusted));
    assert_eq!(node.wire().send("PING\r\n").until_closed(), "-ERR this port speaks only TLS\r\n");
    for (flags, cause) in [
        (vec![], "speaks only TLS"),
        (foreign.flags(), "UnknownIssuer"),
        (trusted[..4].to_vec(), "CertificateRequired"),
        ([&trusted[..4], &foreign.flags()[4..]].concat(), "UnknownCA"),
    ] {
        let complaint = complaint(&node, &flags);
        assert!(complaint.contains(cause), "{complaint}");
    }
    until("the node to log why", || node.log().contains("failed: peer sent no certificates"));
}

#[test]
fn a_certificate_must_name_the_host_that_was_dialled() {
    let elsewhere = Certificates::for_host("elsewhere.test");
    let node = Server::new(Program::Node, &words(&elsewhere.flags()));
    node.spawn();
    until("the name to be refused", || complaint(&node, &elsewhere.flags()).contains("not valid for name"));
}

#[test]
fn renewed_files_are_used_without_a_restart() {
    let (own, renewed) = (Certificates::for_host("127.0.0.1"), Certificates::for_host("127.0.0.1"));
    own.replace_with(Certificates::trusted());
    let node = Server::node(&words(&own.flags()));
    let mut old_client = node.client();
    own.replace_with(&renewed);
    until("the new certificate", || accepts(&node, &renewed));
    assert!(!accepts(&node, Certificates::trusted()));
    assert_eq!(old_client.text("PING"), "PONG");
}

#[test]
fn a_node_does_not_start_without_usable_files() {
    let (trusted, foreign) = (Certificates::trusted().flags(), Certificates::for_host("127.0.0.1"));
    for (flags, cause) in [
        (trusted[..4].to_vec(), "TLS needs tls-cert-file"),
        ([&trusted[..6], &foreign.flags()[6..]].concat(), "cannot use the TLS certificate and key"),
        (vec!["--tls-port".into(), "1".into()], "a node has one port"),
    ] {
        let complaint = Server::new(Program::Node, &words(&flags)).start_is_refused();
        assert!(complaint.contains(cause), "{complaint}");
    }
}
