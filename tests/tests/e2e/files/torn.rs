//! Holes in a log: a torn tail where it was never fsynced, and damage where it was.

use std::fs;

use picket_tests::Server;

use super::{check, count_existing, damage, edit, lineage, log_file, named, only, position_of, write_keys};

const PAGE: usize = 4096;

/// A killed node, the keys that it had fsynced, and those that it had not.
fn killed_between_fsyncs() -> (Server, Vec<String>, Vec<String>) {
    let node = Server::node(&["--appendfsync", "no"]);
    let fsynced = write_keys(&node, "fsynced", 100);
    check(&node, "SET last 1 => OK \n WAITAOF 1 0 0 => [1, 0]");
    let unsynced = write_keys(&node, "unsynced", 100);
    node.kill();
    (node, fsynced, unsynced)
}

fn zero_the_page_after(node: &Server, text: &str) {
    edit(&log_file(node, "tail"), |bytes| {
        let start = position_of(text, bytes).next_multiple_of(PAGE);
        bytes[start..start + PAGE].fill(0);
    });
}

fn pretend_a_reboot(node: &Server) {
    let (note, boot) = (log_file(node, "lineage"), fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap());
    let text = fs::read_to_string(&note).unwrap();
    assert!(text.contains(boot.trim()));
    fs::write(note, text.replace(boot.trim(), "an earlier boot")).unwrap();
}

#[test]
fn a_hole_past_the_last_fsync_ends_the_log_and_what_follows_it_is_kept() {
    for was_rebooted in [true, false] {
        let (node, fsynced, unsynced) = killed_between_fsyncs();
        let old_lineage = lineage(&node);
        zero_the_page_after(&node, "unsynced:10");
        if was_rebooted {
            pretend_a_reboot(&node);
        }
        let tail = fs::read(log_file(&node, "tail")).unwrap();
        node.start();
        assert_eq!(count_existing(&node, &fsynced), fsynced.len());
        let applied = count_existing(&node, &unsynced);
        assert!((10..50).contains(&applied));
        assert_eq!(count_existing(&node, &unsynced[..applied]), applied, "no write is applied without those before it");
        assert_ne!(lineage(&node), old_lineage);

        let [bytes, text] = named(&node.dir(), "trimmed-").try_into().unwrap();
        assert!(tail.ends_with(&fs::read(bytes).unwrap()));
        assert!(fs::read_to_string(&text).unwrap().contains("\nSET unsynced:99 vvv"));
        picket_tests::until("the log to name the file", || node.log().contains(text.to_str().unwrap()));

        check(&node, "SET after 1 => OK");
        node.restart();
        check(&node, "GET after => 1");
    }
}

#[test]
fn a_hole_before_the_last_fsync_is_damage_even_after_a_power_cut() {
    let (node, ..) = killed_between_fsyncs();
    zero_the_page_after(&node, "fsynced:10");
    pretend_a_reboot(&node);
    assert!(node.start_is_refused().contains("is damaged at offset"));
}

#[test]
fn damage_to_the_last_record_is_refused_if_it_was_fsynced() {
    let node = Server::node(&["--appendfsync", "always"]);
    check(&node, "SET first 1 => OK \n SET last 1 => OK");
    node.kill();
    damage(&only(&node.dir().join("log"), "tail"), "last");
    pretend_a_reboot(&node);
    assert!(node.start_is_refused().contains("is damaged at offset"));
}

#[test]
fn a_file_that_has_lost_fsynced_bytes_at_its_end_starts_and_says_so() {
    let (node, ..) = killed_between_fsyncs();
    edit(&log_file(&node, "tail"), |bytes| bytes.truncate(position_of("fsynced:50", bytes)));
    node.start();
    check(&node, "DBSIZE => 50");
    picket_tests::until("the complaint", || node.log().contains("although they were fsynced"));
}
