//! `config`, `acl` and `script` succeed only if every node takes the change.

use std::fs;

use picket_tests::{Plan, scratch_folder, until};

use super::assert_refused;

#[test]
fn a_password_that_nodes_would_not_take_is_no_success() {
    let group = Plan::group(0).sentinels(1).start();
    let (mut client, node) = (group.nodes[0].client(), group.nodes[0].address().to_string());

    assert_eq!(client.text("CONFIG SET requirepass own"), "OK");
    assert_refused(group.cli("--password own config set requirepass new --yes"), &[&node, "its own requirepass wins"]);
    group.cli("--password own config set requirepass own --yes").success();
    group.cli("--password own config unset requirepass --yes").success();

    assert_refused(group.cli("--password own acl set default >new"), &[&node, "its own requirepass or default user"]);
    assert_refused(group.cli("--password own config set requirepass new --yes"), &["nothing was changed", "acl set"]);
}

#[test]
fn a_nodes_own_users_are_neither_overwritten_nor_passed_over_in_silence() {
    let group = Plan::group(0).sentinels(1).start();
    let (mut client, node) = (group.nodes[0].client(), group.nodes[0].address().to_string());
    assert_eq!(client.text("ACL SETUSER app on >own"), "OK");
    assert_refused(group.cli("acl set app on >shared"), &["is stored", &node, "its own user"]);
    assert_refused(group.cli("acl delete app --yes"), &[&node, "its own user"]);

    assert_eq!(client.text("ACL SETUSER default >own"), "OK");
    assert_refused(group.cli("--password own config set requirepass new --yes"), &[&node, "its own default user"]);
}

#[test]
fn a_shards_own_value_and_a_node_that_is_down_are_named() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let [first, second] = [0, 1].map(|at| cluster.nodes[at].address().to_string());
    cluster.cli("config set slowlog-max-len 5 --shard 1 --yes").success();
    assert_refused(cluster.cli("config set slowlog-max-len 6 --yes"), &[&first, "of shard 1 wins", "--shard 1"]);

    cluster.nodes[1].kill();
    until("the sentinels to miss it", || cluster.cli("status").stdout.contains("down"));
    let folder = scratch_folder();
    let script = folder.path().join("one.lua");
    fs::write(&script, "return 1").unwrap();
    for line in ["config set timeout 9 --yes", "acl set app on", &format!("script load {}", script.display())] {
        assert_refused(cluster.cli(line), &["is stored", &format!("{second} (down")]);
    }
    cluster.cli("config set timeout 9 --shard 1 --yes").success();
    cluster.cli("config set down-after-milliseconds 2000 --yes").success();
}
