//! Users from a file, and the users and scripts that a cluster keeps for all its nodes.

use std::fs;

use picket_tests::{Deployment, Program, Server, scratch_folder, until};

#[test]
fn users_are_read_from_their_file_and_saved_to_it() {
    let folder = scratch_folder();
    let path = folder.path().join("users.acl");
    let node = Server::new(Program::Node, &["--aclfile", path.to_str().unwrap()]);
    fs::write(&path, "user app on >secret +pnig").unwrap();
    assert!(node.start_is_refused().contains("users.acl, line 1: '+pnig': Unknown command"));

    fs::write(&path, "user app on >secret +ping").unwrap();
    node.start();
    node.client().text("ACL SETUSER app +echo");
    assert_eq!(node.client().text("ACL SAVE"), "OK");
    assert!(!fs::read_to_string(&path).unwrap().contains("secret"));
    node.restart();
    let mut client = node.client();
    assert_eq!([client.text("AUTH app secret"), client.text("ECHO hi")], ["OK", "hi"]);
}

#[test]
fn the_clusters_users_and_scripts_are_on_every_node_old_new_or_restarted() {
    const SHA: &str = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    let (mut cluster, folder) = (Deployment::cluster(1, 1), scratch_folder());
    let script = folder.path().join("one.lua");
    fs::write(&script, "return 1").unwrap();
    assert!(cluster.cli(&format!("script load {}", script.display())).success().contains(SHA));
    assert!(cluster.cli("acl set app on +nope").failure().contains("Unknown command"));
    cluster.cli("acl set app on >secret +@all").success();
    cluster.cli("acl set app -flushall").success();
    assert!(!cluster.cli("acl list").success().contains("secret"));

    let added = cluster.add_node();
    cluster.cli(&format!("add-node {added} --replica-of {} --yes", cluster.primary().address())).success();
    cluster.nodes[1].restart();
    cluster.wait_until_whole();
    for node in &cluster.nodes {
        let mut client = node.client();
        assert_eq!(client.text("AUTH app secret"), "OK");
        assert_eq!(client.text(&format!("EVALSHA {SHA} 0")), "1");
        assert!(client.text("FLUSHALL").starts_with("NOPERM"));
    }

    cluster.cli("acl delete app --yes").success();
    until("the user to be gone", || cluster.nodes[0].client().text("AUTH app secret").starts_with("WRONGPASS"));
}

#[test]
fn a_node_that_restarts_without_its_sentinels_is_still_locked() {
    for line in ["acl set default >secret", "config set requirepass secret --yes"] {
        let group = Deployment::group(0);
        let node = &group.nodes[0];
        let mut early = node.client();
        assert_eq!(early.text("PING"), "PONG");
        group.cli(line).success();
        assert!(early.text("PING").starts_with("NOAUTH"), "{line}");
        group.sentinels.iter().for_each(Server::kill);
        node.restart();
        assert!(node.client().text("PING").starts_with("NOAUTH"), "{line}");
        assert_eq!(node.client().text("AUTH secret"), "OK");
    }
}
