//! Host names, however long and however slow to resolve.

use picket_tests::Plan;

use super::{assert_none_lost, fill, successor};
use crate::shim::Shim;

#[test]
fn a_resolver_that_hangs_on_the_dead_primarys_long_name_stops_no_failover() {
    let resolver = Shim::compile(include_str!("resolver.c"));
    let name = format!("{}test", format!("{}.", "n".repeat(48)).repeat(4));
    let group = Plan::group(1).hosts(vec![resolver.host(); 5]).start_processes();
    let [old, new] = &group.nodes[..] else { panic!("a primary and a replica") };
    old.add_flags(&["--cluster-announce-ip", &name]);
    old.restart();
    let named = format!("{name}:{}", old.port());
    let create = format!("create --replicas 1 --name mymaster --yes {named} {}", new.address());
    group.cli_on(&resolver.host(), &create).success();
    group.wait_until_whole();
    let ask = || group.leader().client().text("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster");
    assert_eq!(ask(), format!("[{name}, {}]", old.port()));

    let keys = fill(old, "key");
    resolver.set("hung", true);
    old.kill();
    assert_none_lost(successor(&group, old), &keys);
    assert_eq!(ask(), format!("[127.0.0.1, {}]", new.port()));
}
