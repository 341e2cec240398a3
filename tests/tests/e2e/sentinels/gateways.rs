//! What sentinels tell operators of the gateways that follow them.

use picket_tests::{Deployment, GROUP_NAME, Plan, eventually, until};
use serde_json::{Value, json};

fn listed(deployment: &Deployment, command: &str) -> Value {
    deployment.cli(&format!("{command} --json")).json()["gateways"].take()
}

#[test]
fn a_gateway_is_listed_until_it_falls_silent() {
    let group = Plan::group(0).sentinels(1).start();
    let gateway = group.gateway(&[]);
    let mut client = gateway.client();
    assert_eq!(client.text("SET key value"), "OK");
    let expected = [json!(gateway.address().to_string()), json!(GROUP_NAME), json!(1)];
    let line = format!("{} for {GROUP_NAME}, 1 client, ", gateway.address());
    for command in ["status", "top --interval 100"] {
        eventually("the gateway and its client", || {
            let (found, text) = (listed(&group, command), group.cli(command).success());
            let fields = ["address", "group", "clients"].map(|field| found[0][field].clone());
            if fields == expected && text.contains(&line) { Ok(()) } else { Err((found, text)) }
        });
    }
    gateway.kill();
    until("it to be forgotten", || listed(&group, "status") == json!([]));
}

#[test]
fn a_report_cannot_spoil_the_status() {
    let group = Plan::group(0).sentinels(1).start();
    let mut client = group.sentinels[0].client();
    let mut report = |request: Value| client.try_call::<String>(("PICKET.SHARDS", request.to_string()));
    report(json!({ "gateway": { "address": "\x1b[2J:1" } })).unwrap_err();
    let text = eventually("a report to be shown", || {
        report(json!({})).unwrap();
        report(json!({ "group": "x".repeat(1000), "gateway": { "address": "long.example:1" } })).unwrap();
        report(json!({ "group": "\x1b[2J", "gateway": { "address": "odd.example:1" } })).unwrap();
        let text = group.cli("status").success();
        if text.contains(r"odd.example:1 for \u{1b}[2J") { Ok(text) } else { Err(text) }
    });
    assert!(text.matches("Gateway:").count() == 1 && !text.contains('\x1b'), "{text}");
}
