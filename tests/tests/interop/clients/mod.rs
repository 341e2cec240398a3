//! Real client libraries and tools, unmodified. `tests/clients/install.sh` fetches them.

mod failover;
mod frameworks;
mod library;
mod redis_rs;
mod tools;
mod work;

use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};

/// Where `install.sh` has put something.
fn installed(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/clients").join(name);
    assert!(path.exists(), "{name} is missing; run tests/clients/install.sh");
    path
}

/// Each of these tests fills a small machine, and some measure time, so they take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}
