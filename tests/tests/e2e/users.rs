//! Users from a file, and the users and scripts that a cluster keeps for all its nodes.

use std::fs;

use picket_tests::{Deployment, Plan, Program, Server, scratch_folder, until};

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

#[test]
fn the_clusters_password_locks_a_nodes_own_default_user_only_if_that_has_none() {
    let (mut group, folder) = (Plan::group(0).sentinels(1).start(), scratch_folder());
    group.cli("config set requirepass shared --yes").success();
    let [locked, open] = [("locked", ">own"), ("open", "nopass")].map(|(name, login)| {
        let (address, path) = (group.add_node(), folder.path().join(name));
        fs::write(&path, format!("user default on {login} ~* +@all -flushall")).unwrap();
        group.node_at(address).add_flags(&["--aclfile", path.to_str().unwrap()]);
        let copy = group.node_at(address).dir().join("cluster-users.acl");
        until("the node to have the cluster's users", || copy.exists());
        group.node_at(address).restart();
        address
    });
    let (locked, open) = (group.node_at(locked), group.node_at(open));
    let mut client = open.client();
    assert!(client.text("PING").starts_with("NOAUTH"));
    assert_eq!(client.text("AUTH shared"), "OK");
    assert!(client.text("FLUSHALL").starts_with("NOPERM"));
    assert_eq!([client.text("ACL SETUSER default -keys"), client.text("ACL SAVE")], ["OK", "OK"]);
    assert!(fs::read_to_string(folder.path().join("open")).unwrap().contains("nopass"));

    group.cli("config set down-after-milliseconds 2000 --yes --password shared").success();
    assert!(locked.client().text("AUTH shared").starts_with("WRONGPASS"));
    group.cli("config unset requirepass --yes --password shared").success();
    until("the password to go", || open.client().text("PING") == "PONG");
    assert!(locked.client().text("PING").starts_with("NOAUTH"));
    assert_eq!(locked.client().text("AUTH own"), "OK");
}

#[test]
fn a_node_stays_locked_after_its_group_is_removed() {
    for scope in ["", " --shard mymaster"] {
        let group = Plan::group(0).sentinels(1).start();
        let node = &group.nodes[0];
        assert_eq!(node.client().text("SET private 1"), "OK");
        group.cli(&format!("config set requirepass secret --yes{scope}")).success();
        assert_eq!(group.leader().client().text("SENTINEL REMOVE mymaster"), "OK");
        until("it to be let go", || node.log().contains("carries on by itself"));
        assert!(node.client().text("GET private").starts_with("NOAUTH"), "before a restart{scope}");

        node.set_flags(&[]);
        node.restart();
        let mut client = node.client();
        assert!(client.text("GET private").starts_with("NOAUTH"), "after a restart{scope}");
        assert_eq!(client.text("AUTH secret"), "OK");
        until("it to serve", || client.text("GET private") == "1");

        fs::remove_file(node.dir().join("cluster-users.acl")).unwrap();
        node.restart();
        assert_eq!(node.client().text("GET private"), "1");
    }
}

#[test]
fn a_removed_node_that_returns_as_a_spare_keeps_its_groups_password() {
    let group = Plan::group(0).sentinels(1).start();
    let node = &group.nodes[0];
    // It shows when the node has heard from the sentinels.
    group.cli("config set maxmemory-samples 7 --yes").success();
    group.cli("config set requirepass secret --yes --shard mymaster").success();
    assert_eq!(group.leader().client().text("SENTINEL REMOVE mymaster"), "OK");
    until("it to be let go", || node.log().contains("carries on by itself"));

    node.restart();
    until("it to be a spare", || {
        let mut client = node.client();
        client.text("AUTH secret");
        client.text("CONFIG GET maxmemory-samples") == "[maxmemory-samples, 7]"
    });
    node.terminate();
    node.start();
    assert!(node.client().text("PING").starts_with("NOAUTH"));
}
