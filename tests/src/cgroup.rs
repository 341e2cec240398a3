//! A memory limit that the kernel enforces, as in a container.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Host, Program, Server, run_at_exit};

/// The shell joins the cgroup whose `cgroup.procs` is `$0`, and becomes the program.
const JOIN: &str = r#"echo $$ > "$0" && exec "$@""#;
/// A cgroup can be removed only once its killed processes are gone.
const REMOVE: &str = r#"for try in 1 2 3 4 5; do [ ! -d "$0" ] || rmdir "$0" || sleep 1; done"#;

/// A cgroup whose processes are killed when they need more than its limit. They cannot swap.
///
/// Making one takes root, or a delegated cgroup. Without that it panics, so no test passes without its limit.
pub struct MemoryCgroup {
    folder: PathBuf,
    files: &'static Files,
}

/// The names that differ between the two versions of cgroups.
struct Files {
    limit: &'static str,
    peak: &'static str,
    /// Has the line `oom_kill N`.
    events: &'static str,
    /// Zero in it forbids swapping.
    swap: &'static str,
}

const V1: Files = Files {
    limit: "memory.limit_in_bytes",
    peak: "memory.max_usage_in_bytes",
    events: "memory.oom_control",
    swap: "memory.swappiness",
};
const V2: Files = Files { limit: "memory.max", peak: "memory.peak", events: "memory.events", swap: "memory.swap.max" };

impl MemoryCgroup {
    #[track_caller]
    pub fn new(limit_bytes: u64) -> Self {
        let (parent, files) = parent_of_new_cgroups();
        let cgroup = Self::within(&parent, files);
        cgroup.set_limit(limit_bytes);
        cgroup.write(files.swap, "0");
        cgroup
    }

    /// A cgroup inside this one, with no limit of its own. Drop it first.
    #[track_caller]
    pub fn child(&self) -> Self {
        if self.files.limit == V2.limit {
            // Or the child would have no memory files.
            self.write("cgroup.subtree_control", "+memory");
        }
        Self::within(&self.folder, self.files)
    }

    #[track_caller]
    pub fn set_limit(&self, bytes: u64) {
        self.write(self.files.limit, &bytes.to_string());
    }

    /// For [`Server::on`]. A server there is in the cgroup from its first instruction, after a restart too.
    pub fn host(&self) -> Host {
        let members = self.folder.join("cgroup.procs").display().to_string();
        Host { wrapper: vec!["sh".into(), "-c".into(), JOIN.into(), members], ..Host::default() }
    }

    /// A running node in the cgroup.
    #[track_caller]
    pub fn node(&self, flags: &[&str]) -> Server {
        let node = Server::on(self.host(), Program::Node, flags);
        node.start();
        node
    }

    /// How many processes the kernel has killed here for lack of memory.
    #[track_caller]
    pub fn oom_kills(&self) -> u64 {
        let events = self.read(self.files.events);
        let count = events.lines().find_map(|line| line.strip_prefix("oom_kill "));
        count.and_then(|count| count.parse().ok()).expect("the kernel counts its kills")
    }

    /// The most that was ever charged. That includes the page cache, which fills whatever room there is.
    #[track_caller]
    pub fn peak_bytes(&self) -> u64 {
        self.read(self.files.peak).trim().parse().expect("a number of bytes")
    }

    #[track_caller]
    fn within(parent: &Path, files: &'static Files) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let folder = parent.join(format!("picket-tests-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed)));
        if let Err(error) = fs::create_dir(&folder) {
            panic!("cannot make the cgroup {folder:?}: {error}; run this test as root, or in a delegated cgroup");
        }
        // Its parents are named again, since they cannot go before it.
        for leftover in folder.ancestors().take_while(|path| path.to_string_lossy().contains("/picket-tests-")) {
            run_at_exit(&["sh", "-c", REMOVE, &leftover.to_string_lossy()]);
        }
        Self { folder, files }
    }

    #[track_caller]
    fn read(&self, file: &str) -> String {
        let path = self.folder.join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
    }

    #[track_caller]
    fn write(&self, file: &str, text: &str) {
        let path = self.folder.join(file);
        fs::write(&path, text).unwrap_or_else(|error| panic!("cannot write {text} to {path:?}: {error}"));
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        // If a server is still in it, the janitor removes it.
        _ = fs::remove_dir(&self.folder);
    }
}

/// In version 1, this process's own cgroup, so that its limits still hold. In version 2 a cgroup that has processes
/// cannot limit its children, so it is the nearest one above that does.
#[track_caller]
fn parent_of_new_cgroups() -> (PathBuf, &'static Files) {
    let memberships = fs::read_to_string("/proc/self/cgroup").expect("a kernel with cgroups");
    let path_after = |marker| memberships.lines().find_map(|line| Some(line.split_once(marker)?.1));
    if let Some(path) = path_after(":memory:/") {
        return (Path::new("/sys/fs/cgroup/memory").join(path), &V1);
    }
    let own = Path::new("/sys/fs/cgroup").join(path_after("0::/").expect("this process is in a cgroup"));
    let limits_children = |folder: &&Path| {
        fs::read_to_string(folder.join("cgroup.subtree_control"))
            .is_ok_and(|controllers| controllers.contains("memory"))
    };
    (own.ancestors().find(limits_children).expect("a cgroup that hands down the memory controller").into(), &V2)
}
