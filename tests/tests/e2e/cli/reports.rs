//! The commands that look at a cluster.

use std::fs;

use picket_tests::{Deployment, Load, Outcome, Plan, Program, Server, eventually, until};
use serde_json::json;

const HOSTILE_KEY: &[u8] = b"{b}\x1b[2J\xff\n";
const ESCAPED: &str = r"{b}\x1b[2J\xff\x0a";

fn kinds(check: Outcome) -> Vec<String> {
    let report: serde_json::Value = serde_json::from_str(&check.stdout).unwrap();
    assert_eq!(report["ok"], check.succeeded());
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn reports_show_the_keys_and_print_them_harmlessly() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (primary, replica) = (cluster.nodes[0].address().to_string(), cluster.nodes[2].address().to_string());
    let mut client = cluster.nodes[0].client();
    client.call::<()>(("RPUSH", HOSTILE_KEY, (0..5000).collect::<Vec<_>>()));
    client.call::<()>(("MSET", (0..3000).map(|number| (format!("{{b}}{number}"), number)).collect::<Vec<_>>()));
    let load = Load::start(client, |client| client.call::<u64>(("LLEN", HOSTILE_KEY)) == 5000);
    load.advance(100);

    let hottest = &cluster.cli("hotkeys --json").json()[0];
    assert_eq!((&hottest["key"], &hottest["node"]), (&json!(ESCAPED), &json!(primary)));
    let sizes = cluster.cli("bigkeys --json").json();
    assert_eq!((&sizes["keys"][0]["key"], &sizes["keys"][0]["length"]), (&json!(ESCAPED), &json!(5000)));
    assert_eq!((&sizes["slots"][0]["slot"], &sizes["types"]["string"]["keys"]), (&json!(3300), &json!(3000)));
    let place =
        json!({ "key": "{b}", "slot": 3300, "shard": 1, "primary": primary, "replicas": [replica], "moving_to": null });
    assert_eq!(cluster.cli("locate {b} --json").json(), json!([place]));
    assert_eq!(
        cluster.cli("call --primaries --json DBSIZE").json()[0],
        json!({ "node": primary, "reply": 3001, "error": null })
    );
    assert!(cluster.cli("call NONSENSE").failure().contains("failed on 4 nodes"));
    until("top to see the load", || cluster.cli("top --json --interval 100").json()["shards"][0]["hit_rate"] == 1.0);
    for line in
        ["hotkeys", "bigkeys", "call KEYS *J*", "locate \x1b[2J", "status", "check", "events", "top --interval 100"]
    {
        let text = cluster.cli(line).success();
        assert!(!text.is_empty() && !text.contains('\x1b'), "{line}: {text:?}");
    }
    load.stop();

    let status = eventually("the keys to be counted", || {
        let status = Outcome::of(Program::Cli.command().arg("status").env("PICKET_SENTINEL", &replica)).success();
        if status.contains("3,001") { Ok(status) } else { Err(status) }
    });
    assert!(
        status.contains(&format!("{}{}", "1".repeat(32), "2".repeat(32))) && status.contains("(leader)"),
        "{status}"
    );
    let coloured = |no_color| {
        let mut command = Program::Cli.command();
        Outcome::of(command.args(["-s", &primary, "status"]).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color))
            .success()
    };
    assert!(coloured("").contains('\x1b') && !coloured("1").contains('\x1b'));
    assert!(Program::Cli.run(&["completions", "bash"]).success().contains("rebalance"));
}

#[test]
fn check_and_events_explain_a_failure() {
    let cluster = Deployment::cluster(1, 1);
    assert_eq!(kinds(cluster.cli("check --json")), ["local"]);
    cluster.cli("check --strict").failure();

    cluster.nodes[0].kill();
    until("the failover", || kinds(cluster.cli("check --json")) == ["no-replica", "node-down", "local"]);
    let story = eventually("its last step", || {
        let story = cluster.cli("events").success();
        if story.contains("resume") { Ok(story) } else { Err(story) }
    });
    assert!(
        ["failover", "refused connections", "votes", "detect", "elect"].iter().all(|it| story.contains(it)),
        "{story}"
    );

    cluster.nodes[1].kill();
    until("the outage", || kinds(cluster.cli("check --json")).contains(&"uncovered".into()));
    assert!(cluster.cli("status").success().contains("--accept-loss"));
}

#[test]
fn check_lists_the_files_that_nodes_have_kept() {
    let cluster = Plan::cluster(1, 1).sentinels(1).start();
    let (node, dir) = (cluster.nodes[1].address().to_string(), cluster.nodes[1].dir());
    assert_eq!(cluster.cli("check --json").json()["kept_files"], json!([]));

    fs::create_dir_all(dir.join("replaced-5/log")).unwrap();
    for name in ["replaced-5/log/base-1.rdb", "replaced-5/log/tail-1.log", "unreplicated-7.txt", "\x1b[2J.kept"] {
        fs::write(dir.join(name), [b'#'; 1024]).unwrap();
    }
    let file = |kind, name, bytes| json!({ "node": node, "kind": kind, "path": dir.join(name), "bytes": bytes });
    let expected = [
        file("kept", "\x1b[2J.kept", 1024),
        file("replaced", "replaced-5", 2048),
        file("unreplicated", "unreplicated-7.txt", 1024),
    ];
    assert_eq!(cluster.cli("check --json").json()["kept_files"], json!(expected));
    let text = cluster.cli("check").success();
    let line = format!("kept: {node} has {}/unreplicated-7.txt (1.0 KB)", dir.display());
    assert!(text.contains(&line) && !text.contains('\x1b'), "{text}");
}

#[test]
fn check_compares_data_under_load_and_finds_a_replica_that_differs() {
    let group = Plan::group(1).sentinels(1).start();
    let (primary, replica) = (&group.nodes[0], &group.nodes[1]);
    let load = Load::start(primary.client(), |client| client.text("INCR counter").parse::<u64>().is_ok());
    for _ in 0..3 {
        load.advance(50);
        assert!(group.cli("check --data").success().contains("has the same 1 key"));
    }
    load.stop();

    // The replica's log is made to start from a snapshot with one key too many.
    let forger = Server::node(&[]);
    assert_eq!(["SET foo stray", "SAVE"].map(|line| forger.client().text(line)), ["OK", "OK"]);
    replica.terminate();
    let mut files = fs::read_dir(replica.dir().join("log")).unwrap().map(|file| file.unwrap().path());
    let base = files.find(|path| path.extension().is_some_and(|extension| extension == "rdb")).unwrap();
    fs::copy(forger.dir().join("dump.rdb"), base).unwrap();
    replica.start();
    group.wait_until_whole();
    let check = group.cli("check --data");
    assert!(check.stdout.contains("slots 12182") && !check.succeeded(), "{check:?}");
}
