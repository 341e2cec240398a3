use std::sync::atomic::Ordering;
use std::task::Waker;

use picket_commands::Error;
use picket_commands::routes::{Route, Routes};
use picket_protocol::slot::SlotSet;

use crate::store::keyspace::Layout;
use crate::testing::{Fixture, check};

fn route_all(fixture: &mut Fixture, route: Route) {
    let mut routes = Routes::default();
    routes.set(&SlotSet::all(), route);
    fixture.batch(|engine| engine.set_routes(routes));
}

#[test]
fn a_message_reaches_channels_and_patterns_but_not_shard_channels() {
    check(
        r#"b> SUBSCRIBE news news => ["subscribe", "news", 1] ["subscribe", "news", 1]
        b> PSUBSCRIBE n* => ["psubscribe", "n*", 2]
        b> SSUBSCRIBE news => ["ssubscribe", "news", 1]
        b> GET k => -ERR Can't execute 'get': only (P|S)SUBSCRIBE...
        PUBLISH news hi => 2
        SPUBLISH news ho => 1
        b> => ["message", "news", "hi"] ["pmessage", "n*", "news", "hi"] ["smessage", "news", "ho"]
        PUBSUB NUMSUB news none => ["news", 1, "none", 0]
        PUBSUB CHANNELS n?ws => ["news"]
        b> UNSUBSCRIBE => ["unsubscribe", "news", 1]
        b> UNSUBSCRIBE => ["unsubscribe", nil, 1]
        b> PUNSUBSCRIBE n* => ["punsubscribe", "n*", 0]
        b> SUNSUBSCRIBE => ["sunsubscribe", "news", 0]
        b> GET k => nil
        PUBSUB NUMPAT => 0"#,
    );
}

#[test]
fn keyspace_events_are_published_as_the_setting_says() {
    let mut fixture = Fixture::new();
    fixture.check("b> PSUBSCRIBE __key* \n SET k 1 \n b> =>");
    fixture.configure(|settings| settings.notify_keyspace_events = "KEx".parse().unwrap());
    fixture.check("SET k 1 PX 5 \n +6ms \n GET k => nil");
    assert_eq!(
        fixture.run("b>"),
        r#"["pmessage", "__key*", "__keyspace@0__:k", "expired"] ["pmessage", "__key*", "__keyevent@0__:expired", "k"]"#
    );
}

#[test]
fn a_subscriber_that_does_not_read_is_closed_at_its_limit() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.pubsub_output_limit = 60);
    fixture.check("b> SUBSCRIBE c \n PUBLISH c one \n PUBLISH c two \n PUBLISH c three \n b> => (closed)");
}

#[test]
fn a_message_is_logged_only_for_replicas_and_not_delivered_by_a_restart() {
    let mut primary = Fixture::new();
    primary.check("PUBLISH c unheard");
    assert!(primary.log.is_empty());
    primary.host.has_replicas.store(true, Ordering::Relaxed);
    primary.check("PUBLISH c hi");

    let (mut other, (time, journal)) = (Fixture::new(), &primary.log[0]);
    other.check("b> SUBSCRIBE c");
    other.batch(|engine| engine.replay(*time, journal)).unwrap();
    other.check(r#"b> => ["message", "c", "hi"]"#);
    other.engine.change_conditions(|conditions| conditions.data_refusal = Some(Error::new("LOADING")));
    other.batch(|engine| engine.replay(*time, journal)).unwrap();
    other.check("b> =>");
}

#[test]
fn a_cluster_node_posts_messages_and_ends_the_shard_channels_of_a_slot_that_left() {
    let mut fixture = Fixture::with_layout(Layout::Slots);
    route_all(&mut fixture, Route::Serve);
    fixture.engine.take_outbox(Waker::noop());
    fixture.check("b> SSUBSCRIBE foo \n PUBLISH c hi => 0 \n SPUBLISH bar hi => 0");
    assert_eq!(fixture.engine.take_outbox(Waker::noop()).commands, b"*3\r\n$7\r\nPUBLISH\r\n$1\r\nc\r\n$2\r\nhi\r\n");
    route_all(&mut fixture, Route::Replica("there:1".into()));
    fixture.check("b> => \n SPUBLISH foo hi => -MOVED 12182 there:1");
    route_all(&mut fixture, Route::Moved("there:1".into()));
    fixture.check(r#"b> => ["sunsubscribe", "foo", 0]"#);
}
