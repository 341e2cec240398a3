//! A node on the simulated disk of `disk.c`.

use std::collections::HashMap;
use std::fs;

use picket_tests::{Program, Server};

use crate::shim::Shim;

pub struct Disk {
    pub node: Server,
    control: Shim,
}

/// It can be made `full`, `hung`, `stalled` or `cramped`.
pub fn simulated_disk() -> Shim {
    Shim::compile(include_str!("disk.c"))
}

impl Disk {
    pub fn with_node(flags: &[&str]) -> Self {
        let control = simulated_disk();
        let node = Server::on(control.host(), Program::Node, &[&["--save", ""], flags].concat());
        node.start();
        Self { node, control }
    }

    pub fn set(&self, condition: &str, is_on: bool) {
        self.control.set(condition, is_on);
    }

    /// Kills the node, and takes from its log all that no fsync had made durable.
    pub fn cut_power(&self) {
        self.node.kill();
        let folder = self.node.dir().join("log").canonicalize().unwrap();
        let journal = fs::read_to_string(self.control.folder().join("journal")).unwrap();
        let (mut sizes, mut names) = (HashMap::new(), Vec::new());
        for line in journal.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["size", inode, size] => drop(sizes.insert(inode, size.parse().unwrap())),
                ["names", path, ref entries @ ..] if folder == *path => names = entries.to_vec(),
                _ => {}
            }
        }
        fs::remove_dir_all(&folder).and_then(|()| fs::create_dir(&folder)).unwrap();
        for (name, inode) in names.iter().filter_map(|entry| entry.split_once('=')) {
            let kept = self.control.folder().join(inode);
            let file = fs::File::options().write(true).open(&kept).unwrap();
            file.set_len(sizes.get(inode).copied().unwrap_or(0)).unwrap();
            fs::hard_link(kept, folder.join(name)).unwrap();
        }
    }
}
