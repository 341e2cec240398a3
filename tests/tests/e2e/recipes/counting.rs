use super::{at_once, everywhere, play};

#[test]
fn likes_and_views_are_exact_under_concurrency() {
    everywhere("post", |node| {
        at_once(node, 8, |client, _| {
            for user in 0..50 {
                client.text("INCR {post}:views");
                client.text(&format!("SADD {{post}}:likes {user}"));
            }
        });
        play(node, "GET {post}:views => 400 \n SCARD {post}:likes => 50 \n SISMEMBER {post}:likes 49 => 1");
    });
}

#[test]
fn common_friends() {
    everywhere("friends", |node| {
        play(
            node,
            "SADD {friends}:a 1 2 3
            SADD {friends}:b 3 4
            SINTER {friends}:a {friends}:b => [3]
            SDIFFSTORE {friends}:new {friends}:b {friends}:a => 1
            SUNION {friends}:new {friends}:none => [4]",
        );
    });
}

#[test]
fn a_leaderboard_breaks_ties_by_name() {
    everywhere("board", |node| {
        play(
            node,
            "ZADD board 10 x 30 y 20 z
            ZINCRBY board 20 x => 30
            ZREVRANGE board 0 -1 WITHSCORES => [y, 30, x, 30, z, 20]
            ZRANK board x => 1",
        );
    });
}

#[test]
fn daily_actives() {
    everywhere("active", |node| {
        play(
            node,
            "SETBIT {active}:mon 7 1
            SETBIT {active}:mon 900000 1
            SETBIT {active}:tue 900000 1
            BITOP AND {active}:both {active}:mon {active}:tue
            BITCOUNT {active}:mon => 2
            BITPOS {active}:both 1 => 900000",
        );
    });
}

#[test]
fn unique_visitors_are_counted_within_the_standard_error() {
    everywhere("visitors", |node| {
        let mut client = node.client();
        for (day, first) in [("{visitors}:mon", 0), ("{visitors}:tue", 10_000)] {
            client.call::<u8>(("PFADD", day, (first..first + 20_000).collect::<Vec<u32>>()));
        }
        play(node, "PFMERGE {visitors} {visitors}:mon {visitors}:tue => OK \n STRLEN {visitors} => 12304");
        assert!(client.call::<u32>(("PFCOUNT", "{visitors}")).abs_diff(30_000) < 30_000 * 3 * 81 / 10_000);
    });
}

#[test]
fn nearby_places() {
    everywhere("hotels", |node| {
        play(
            node,
            "GEOADD hotels 13.361389 38.115556 Palermo 15.087269 37.502669 Catania => 2
            GEODIST hotels Palermo Catania km => 166.2742
            GEOSEARCH hotels FROMLONLAT 15 37 BYRADIUS 100 km ASC WITHDIST => [[Catania, 56.4413]]",
        );
    });
}

#[test]
fn a_block_list_misses_nothing_and_errs_at_the_rate_asked() {
    everywhere("blocked", |node| {
        play(node, "BF.RESERVE blocked 0.01 5000 => OK");
        let mut client = node.client();
        let mut ask = |command, first: u32| {
            let answers: Vec<usize> = client.call((command, "blocked", (first..first + 10_000).collect::<Vec<_>>()));
            answers.iter().sum::<usize>()
        };
        ask("BF.MADD", 0);
        assert_eq!(ask("BF.MEXISTS", 0), 10_000);
        assert!(ask("BF.MEXISTS", 10_000) <= 100);
    });
}
