//! A node on the simulated disk of `disk.c`.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use picket_tests::{Host, Program, Server, scratch_folder};
use tempfile::TempDir;

pub struct Disk {
    pub node: Server,
    control: Controls,
}

/// A simulated disk, for any node that runs on its [`host`](Self::host).
pub struct Controls(TempDir);

impl Controls {
    pub fn new() -> Self {
        let control = scratch_folder();
        let (source, library) = (control.path().join("disk.c"), control.path().join("disk.so"));
        fs::write(&source, include_str!("disk.c")).unwrap();
        assert!(
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success()
        );
        Self(control)
    }

    pub fn host(&self) -> Host {
        let folder = self.0.path().display();
        let wrapper = vec!["env".into(), format!("LD_PRELOAD={folder}/disk.so"), format!("DISK={folder}")];
        Host { wrapper, ..Host::default() }
    }

    /// Turns `full` or `hung` on or off.
    pub fn set(&self, condition: &str, is_on: bool) {
        let path = self.0.path().join(condition);
        if is_on { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }
}

impl Disk {
    pub fn with_node(flags: &[&str]) -> Self {
        let control = Controls::new();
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
        let journal = fs::read_to_string(self.control.0.path().join("journal")).unwrap();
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
            let kept = self.control.0.path().join(inode);
            let file = fs::File::options().write(true).open(&kept).unwrap();
            file.set_len(sizes.get(inode).copied().unwrap_or(0)).unwrap();
            fs::hard_link(kept, folder.join(name)).unwrap();
        }
    }
}
