//! What is particular to Linux, with weaker stand-ins that let other systems build for development.

pub use system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::{fs, fs::File, io};

    use rustix::{fs::FallocateFlags, io::Errno, time::ClockId};

    pub const UPTIME_CLOCK: ClockId = ClockId::Boottime;

    /// Differs after every start of the kernel, and so after every loss of the page cache.
    pub fn boot_id() -> Option<String> {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    }

    /// Sets disk space aside for a range of a file without changing its length, if the file system can.
    pub fn reserve(file: &File, start: u64, length: u64) -> io::Result<()> {
        match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, length) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{fs::File, io};

    use rustix::time::ClockId;

    pub const UPTIME_CLOCK: ClockId = ClockId::Monotonic;

    pub fn boot_id() -> Option<String> {
        None
    }

    pub fn reserve(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
        Ok(())
    }
}
