//! What a primary that is cut off may not say, since its successor would say otherwise.

use picket_tests::{Plan, until};

use super::successor;

/// Each with the last reply that it gets where it runs first.
const IDIOMS: [(&[&str], &str); 10] = [
    (&["SADD seen payment"], "1"),
    (&["ZREM due job"], "1"),
    (&["DEL coupon"], "1"),
    (&["HDEL cart tea"], "1"),
    (&["SETBIT seats 7 1"], "0"),
    (&["RENAME inbox mine"], "OK"),
    (&["RPUSH jobs job"], "1"),
    (&["XADD orders 1-0 item tea"], "1-0"),
    (&["MULTI", "GET code", "DEL code", "EXEC"], "[1234, 1]"),
    (&["MULTI", "GET turn", "SET turn taken", "EXEC"], "[free, OK]"),
];

#[test]
fn nothing_that_the_successor_grants_was_granted_or_shown_by_the_old_primary() {
    // A long lease, so that the old primary runs all of the commands.
    let group = Plan::group(1).relayed().node_flags(&["--replica-max-lag-ms", "2000"]).start();
    let old = group.primary();
    let mut client = old.client();
    client.call::<()>(("MSET", &["coupon", "1", "inbox", "1", "code", "1234", "turn", "free"]));
    client.call::<()>(("HSET", "cart", "tea", 1));
    client.call::<()>(("ZADD", "due", "NX", 1, "job"));

    old.relay().cut();
    assert_eq!(client.text("SET plain 1"), "OK");
    let send = |lines: &[&str]| {
        let mut wire = old.wire();
        wire.send(lines.join("\r\n") + "\r\n");
        wire
    };
    let mut wires: Vec<_> = IDIOMS.iter().map(|(lines, _)| send(lines)).collect();
    until("both DELs to run", || client.text("INFO commandstats").contains("cmdstat_del:calls=2,"));
    wires.extend(["EXISTS coupon", "DBSIZE", "SET plain 2 NX"].map(|witness| send(&[witness])));

    let mut new = successor(&group, old).client();
    for (lines, grant) in IDIOMS {
        let replies: Vec<_> = lines.iter().map(|line| new.text(line)).collect();
        assert_eq!(replies.last().unwrap(), grant, "{lines:?}");
    }
    old.relay().heal();
    for wire in &mut wires {
        let replies = wire.until_closed();
        assert!(replies.lines().all(|line| line.starts_with('-')), "the old primary answered {replies:?}");
    }
}
