//! The engine's one way out: to the allocator, the clock and the node's other clients.

use std::any::Any;
use std::io;
use std::sync::Arc;

use picket_protocol::resp::MemoryBudget;

use super::Engine;
use crate::clients::acl::Anonymous;
use crate::structures::garbage::Garbage;

/// What the engine needs from the program around it.
pub trait Host: Any + Send + Sync {
    /// The bytes that count against `maxmemory`. It is asked before each write, so it must be quick.
    fn used_memory(&self) -> usize;

    /// Whether the process would be killed if it took much more memory. It is asked as often.
    fn is_near_cgroup_limit(&self) -> bool {
        false
    }

    /// How much more it can take and be safe from that; negative if it has more. It is an estimate, and as quick.
    fn spare_memory(&self) -> isize {
        isize::MAX
    }

    /// What keeps one large reply, or one command's work, from getting the process killed.
    fn memory_budget(&self) -> Option<Arc<dyn MemoryBudget>> {
        None
    }

    /// Takes what is too big to free under the engine's lock. It counts as used until it is freed.
    fn free_later(&self, _garbage: Garbage) {}

    /// Whether any of that is left.
    fn is_freeing(&self) -> bool {
        false
    }

    /// Frees a piece of it on this thread. False if none was left.
    fn free_piece(&self) -> bool {
        false
    }

    /// A clock that never goes back, in microseconds.
    fn micros(&self) -> u64;

    /// Called again and again by a script that has run too long. The host should have other clients answered, through
    /// [`Engine::answer_while_busy`].
    fn script_is_slow(&self, _engine: &mut Engine) {}

    fn slow_script_has_ended(&self) {}

    /// Whether anyone follows the log. If not, a message need not be in it.
    fn has_replicas(&self) -> bool {
        false
    }

    /// For what scripts have to say.
    fn log(&self, _level: LogLevel, _text: &str) {}

    fn users_have_changed(&self, _access: Anonymous) {}

    /// `None` if the node has no such file, here and below.
    fn read_acl_file(&self) -> Option<io::Result<Vec<u8>>> {
        None
    }

    fn write_acl_file(&self, _text: &[u8]) -> Option<io::Result<()>> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
}
