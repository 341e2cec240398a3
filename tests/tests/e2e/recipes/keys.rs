use picket_tests::{Deployment, Load, until};

use super::{everywhere, play};

#[test]
fn a_key_with_a_third_of_the_load_is_named_as_hot() {
    let cluster = Deployment::cluster(2, 0);
    let mut client = cluster.cluster_client();
    let load = Load::start(0, move |count| {
        *count += 1;
        let key = if *count % 3 == 0 { "hot".to_owned() } else { format!("cold:{count}") };
        redis::cmd("GET").arg(key).exec(&mut client).is_ok()
    });
    load.advance(3000);
    assert_eq!(cluster.cli("hotkeys --json").json()[0]["key"], "hot");
    load.stop();
}

#[test]
fn a_huge_key_is_gone_at_once_and_freed_afterwards() {
    everywhere("huge", |node| {
        node.client().call::<()>(("SADD", "{huge}", (0..50_000).collect::<Vec<u32>>()));
        play(node, "KEYS {huge}* => [{huge}] \n UNLINK {huge} => 1 \n KEYS {huge}* => []");
        until("its memory to be freed", || node.reports("lazyfree_pending_objects", "0"));
    });
}
