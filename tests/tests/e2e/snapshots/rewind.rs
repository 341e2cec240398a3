//! `picket-node log`: finding an accident, and restoring the data from just before it.

use picket_tests::{Outcome, Program, Server};

use super::{check, new_node, node};

fn tool(node: &Server, words: &[&str]) -> Outcome {
    Program::Node.run(&[&["log", "--dir", node.dir().to_str().unwrap()], words].concat())
}

#[test]
fn a_flush_is_undone_in_a_new_folder_while_the_node_runs() {
    let original = node(&["--appendonly", "yes"]);
    check(&original, "SET in-base 1 \n BGREWRITEAOF");
    original.wait_for("aof_rewrite_in_progress", "0");
    check(&original, "RPUSH in-tail a \n MULTI \n SET beside 1 \n FLUSHALL \n EXEC \n SET after 1");

    let listing = tool(&original, &["list"]).success();
    let record =
        listing.split("# offset ").find(|record| record.contains("\nSET beside 1\nFLUSHALL\n")).expect(&listing);
    let offset = record.split(',').next().unwrap();

    for (keep, found) in [("0", "[1, nil, nil]"), ("1", "[1, 1, nil]")] {
        let restored = new_node(&["--appendonly", "yes"]);
        let into = restored.dir().display().to_string();
        let restore = |before| tool(&original, &["restore", "--before", before, "--keep", keep, "--into", &into]);
        assert!(restore(offset).failure().contains("exists"));
        std::fs::remove_dir(&into).unwrap();
        assert!(restore("1").failure().contains("no record starts at offset 1"));
        restore(offset).success();
        restored.start();
        check(&restored, &format!("MGET in-base beside after => {found} \n LLEN in-tail => 1"));
    }
    check(&original, "KEYS * => [after]");
}
