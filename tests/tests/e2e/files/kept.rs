//! A file is overwritten or deleted only if the data is known to have grown from it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use picket_tests::{Program, Server, until};

use super::{check, contents, edit, log_file, named, node_from, node_on, only, position_of, rewrite, write_over};

fn stop(node: &Server) {
    assert!(node.terminate().success());
}

fn names(node: &Server) -> Vec<String> {
    named(&node.dir(), "").iter().map(|path| path.file_name().unwrap().to_string_lossy().into()).collect()
}

#[test]
fn a_nodes_own_files_are_replaced_without_a_trace() {
    let node = Server::node(&[]);
    for _ in 0..2 {
        check(&node, "SET key 1 => OK \n SAVE => OK");
        rewrite(&node);
        node.restart();
        stop(&node);
        node.start();
    }
    stop(&node);
    fs::remove_dir_all(node.dir().join("log")).unwrap();
    node.start();
    node.restart();
    check(&node, "SAVE => OK");
    assert_eq!(names(&node), ["dump.rdb", "log", "picket.lock"]);
}

#[test]
fn a_backup_that_was_put_beside_the_log_survives_the_next_save() {
    for appendonly in ["yes", "no"] {
        let node = Server::node(&[]);
        let dump = node.dir().join("dump.rdb");
        check(&node, "SET precious 1 => OK \n SAVE => OK");
        let backup = fs::read(&dump).unwrap();
        check(&node, "FLUSHALL => OK");
        stop(&node);

        fs::write(&dump, backup).unwrap();
        node.add_flags(&["--appendonly", appendonly]);
        node.start();
        until("the warning", || node.log().contains("which a save will keep"));
        stop(&node);
        check(&node_from(&only(&node.dir(), "dump.rdb.kept")), "GET precious => 1");
    }
}

#[test]
fn a_snapshot_that_arrives_while_the_node_runs_survives_the_next_save() {
    let (source, node) = (Server::node(&[]), Server::node(&["--appendonly", "no"]));
    check(&source, "SET precious 1 => OK \n SAVE => OK");
    check(&node, "SAVE => OK");
    for name in ["dump.rdb", "dump.rdb.new"] {
        fs::copy(source.dir().join("dump.rdb"), node.dir().join(name)).unwrap();
    }
    stop(&node);
    for name in ["dump.rdb.kept", "dump.rdb.new"] {
        check(&node_from(&node.dir().join(name)), "GET precious => 1");
    }
}

#[test]
fn a_snapshot_that_has_more_than_a_shortened_log_survives_the_next_save() {
    let node = Server::node(&[]);
    check(&node, "SET precious 1 => OK \n SAVE => OK");
    node.kill();
    edit(&log_file(&node, "tail"), |bytes| bytes.truncate(position_of("precious", bytes)));
    node.start();
    check(&node, &format!("SET other {} => OK", "x".repeat(200)));
    node.restart();
    stop(&node);
    check(&node_from(&only(&node.dir(), "dump.rdb.kept")), "GET precious => 1");
}

#[test]
fn a_log_that_was_not_loaded_survives_appendonly_being_switched_on() {
    let (node, source) = (Server::node(&[]), Server::node(&[]));
    check(&node, "SET precious 1 => OK");
    node.kill();
    let killed_at = SystemTime::now();
    until("a later instant", || killed_at.elapsed().is_ok_and(|elapsed| elapsed > Duration::from_millis(2)));
    check(&source, "SET theirs 1 => OK \n SAVE => OK");
    fs::copy(source.dir().join("dump.rdb"), node.dir().join("dump.rdb")).unwrap();
    // As after a copy of the folder, which makes every file look new.
    File::open(log_file(&node, "tail")).unwrap().set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();

    node.add_flags(&["--appendonly", "no"]);
    node.start();
    check(&node, "KEYS * => [theirs] \n CONFIG SET appendonly yes => OK");
    stop(&node);
    let reader = Server::new(Program::Node, &[]);
    write_over(&reader.dir().join("log"), &contents(&node.dir().join("log.outdated")));
    reader.start();
    check(&reader, "KEYS * => [precious]");
}

#[test]
fn a_snapshot_that_outdates_the_log_wins_even_if_the_log_was_not_renamed() {
    let node = Server::node(&[]);
    check(&node, "SET key logged => OK \n CONFIG SET appendonly no => OK");
    until("the log to stop", || named(&node.dir().join("log"), "lineage").is_empty());
    check(&node, "SET key saved => OK \n SAVE => OK");
    node.kill();
    // As if it had been killed a moment sooner.
    fs::rename(node.dir().join("log.outdated"), node.dir().join("log")).unwrap();
    node.start();
    check(&node, "GET key => saved \n SET key newest => OK");
    node.restart();
    check(&node, "GET key => newest");
}

#[test]
fn a_log_survives_an_older_one_being_copied_over_it() {
    let node = Server::node(&[]);
    node.kill();
    let older = contents(&node.dir().join("log"));
    node.start();
    check(&node, "SET precious 1 => OK");
    rewrite(&node);
    node.kill();
    write_over(&node.dir().join("log"), &older);
    node.start();
    check(&node, "DBSIZE => 0");

    let reader = node_on(&only(&node.dir(), "unlisted-"), &[]);
    Program::Node.run(&["--salvage", "--dir", reader.dir().to_str().unwrap()]).success();
    reader.start();
    check(&reader, "GET precious => 1");
}

#[test]
fn files_that_a_crash_kept_a_rewrite_from_deleting_are_deleted_at_the_next_start() {
    let node = Server::node(&[]);
    let log = node.dir().join("log");
    check(&node, "SET key 1 => OK");
    let mut replaced = contents(&log);
    replaced.retain(|name, _| name == "base-1.rdb" || name == "tail-1.log");
    rewrite(&node);
    node.kill();
    write_over(&log, &replaced);
    fs::write(log.join("base-3.rdb"), "REDIS0012").unwrap();
    node.start();
    assert_eq!((named(&log, "base").len(), named(&log, "tail").len()), (1, 1));
    assert_eq!(names(&node), ["log", "picket.lock"]);
}

#[test]
fn an_edited_acl_file_or_rewritten_config_survives_being_saved_over() {
    let node = Server::new(Program::Node, &["--aclfile", "users.acl"]);
    fs::write(node.dir().join("users.acl"), "user alice on nopass\n").unwrap();
    node.start();
    for (name, command, line) in
        [("users.acl", "ACL SAVE", "user bob on nopass\n"), ("rewritten.conf", "CONFIG REWRITE", "timeout 7\n")]
    {
        let kept = format!("{name}.kept");
        check(&node, &format!("{command} => OK \n CONFIG SET maxmemory 1gb => OK \n {command} => OK"));
        assert!(named(&node.dir(), &kept).is_empty());
        edit(&node.dir().join(name), |text| text.extend(line.bytes()));
        check(&node, &format!("{command} => OK"));
        assert!(fs::read_to_string(only(&node.dir(), &kept)).unwrap().ends_with(line));
    }
}

#[test]
fn a_stored_setting_survives_a_rewrite_while_a_flag_overrides_it() {
    let node = Server::node(&[]);
    check(&node, "CONFIG SET timeout 70 => OK \n CONFIG REWRITE => OK");
    node.set_flags(&["--timeout", "80"]);
    node.restart();
    check(&node, "CONFIG SET maxmemory 1gb => OK \n CONFIG REWRITE => OK");
    assert!(named(&node.dir(), "rewritten.conf.kept").is_empty());
    node.set_flags(&[]);
    node.restart();
    assert_eq!(node.client().call::<(String, u64)>(("CONFIG", "GET", "timeout")).1, 70);
}
