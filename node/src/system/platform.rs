//! What is particular to Linux, with weaker stand-ins that let other systems build for development.

pub use system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::{ffi::CStr, fs, fs::File, io, ops::Range, os::fd::AsRawFd};

    use rustix::fs::FallocateFlags;
    use rustix::io::Errno;
    use rustix::time::ClockId;

    pub const UPTIME_CLOCK: ClockId = ClockId::Boottime;

    /// Freed pages go back to the system within half a second, also while the node is idle. New memory may have huge
    /// pages; `memory::huge_pages` takes that back where some is freed. The record of a slab is never given back,
    /// so small sizes get few and large slabs.
    pub const ALLOCATOR_OPTIONS: &CStr =
        c"background_thread:true,dirty_decay_ms:500,narenas:1,thp:always,slab_sizes:1-512:15";

    /// Whether the kernel grants memory without setting it aside. If not, jemalloc unmaps what it does not use.
    pub fn overcommits() -> bool {
        fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| matches!(mode[..], [b'0' | b'1', ..]))
    }

    /// For the whole process, whatever its memory is marked with.
    #[allow(unsafe_code)]
    pub fn disable_huge_pages() -> io::Result<()> {
        const UNUSED: libc::c_ulong = 0;
        // SAFETY: it takes no pointer, and changes no content.
        match unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1 as libc::c_ulong, UNUSED, UNUSED, UNUSED) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// It is advice, which a kernel without huge pages refuses.
    #[allow(unsafe_code)]
    pub fn allow_huge_pages(addresses: Range<usize>, is_allowed: bool) {
        let advice = if is_allowed { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: this advice changes no content, at any address.
        unsafe { libc::madvise(addresses.start as *mut _, addresses.len(), advice) };
    }

    pub fn resident_memory() -> Option<usize> {
        let pages: usize = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * rustix::param::page_size())
    }

    /// The part of the resident memory that no file backs.
    pub fn anonymous_memory() -> Option<usize> {
        let statm = fs::read_to_string("/proc/self/statm").ok()?;
        let mut pages = statm.split(' ').skip(1).map(|pages| pages.parse::<usize>().ok());
        let resident = pages.next()??;
        let of_files = pages.next()??;
        Some(resident.saturating_sub(of_files) * rustix::param::page_size())
    }

    /// In user mode and in the kernel.
    pub fn cpu_seconds() -> Option<[f64; 2]> {
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        let mut ticks = stat.rsplit_once(')')?.1.split(' ').skip(12).map(|ticks| ticks.parse::<f64>().ok());
        Some([ticks.next()??, ticks.next()??].map(|ticks| ticks / rustix::param::clock_ticks_per_second() as f64))
    }

    /// Differs after every start of the kernel, and so after every loss of the page cache.
    pub fn boot_id() -> Option<String> {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    }

    /// A folder whose files are only in memory, and outlast the process that made them.
    pub const SHARED_MEMORY: Option<&str> = Some("/dev/shm");

    /// Sets disk space aside for a range of a file without changing its length, if the file system can.
    pub fn reserve(file: &File, start: u64, length: u64) -> io::Result<()> {
        match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, length) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives back the disk space of a range that will not be read again, if the file system can.
    pub fn punch_hole(file: &File, start: u64, length: u64) {
        _ = rustix::fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, length);
    }

    /// Has the disk start on what a range holds unwritten, and drops from the page cache what the disk has already.
    pub fn start_writeback(file: &File, start: u64, length: u64) {
        _ = rustix::fs::fadvise(file, start, length.try_into().ok(), rustix::fs::Advice::DontNeed);
    }

    /// Waits until the disk has taken a range, if the system can. Unlike an fsync, that makes nothing durable.
    #[allow(unsafe_code)]
    pub fn finish_writeback(file: &File, start: u64, length: u64) -> io::Result<()> {
        let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        // SAFETY: it takes no pointer, and changes no content.
        if unsafe { libc::sync_file_range(file.as_raw_fd(), start.cast_signed(), length.cast_signed(), flags) } == 0 {
            return Ok(());
        }
        match io::Error::last_os_error() {
            error if error.kind() == io::ErrorKind::Unsupported => Ok(()),
            error => Err(error),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::ffi::CStr;
    use std::fs::File;
    use std::io;
    use std::ops::Range;

    use rustix::time::ClockId;

    pub const UPTIME_CLOCK: ClockId = ClockId::Monotonic;

    pub const ALLOCATOR_OPTIONS: &CStr = c"dirty_decay_ms:500,narenas:1";

    pub fn overcommits() -> bool {
        false
    }

    pub fn disable_huge_pages() -> io::Result<()> {
        Ok(())
    }

    pub fn allow_huge_pages(_addresses: Range<usize>, _is_allowed: bool) {}

    pub fn resident_memory() -> Option<usize> {
        None
    }

    pub fn anonymous_memory() -> Option<usize> {
        None
    }

    pub fn cpu_seconds() -> Option<[f64; 2]> {
        None
    }

    pub fn boot_id() -> Option<String> {
        None
    }

    pub const SHARED_MEMORY: Option<&str> = None;

    pub fn reserve(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
        Ok(())
    }

    pub fn punch_hole(_file: &File, _start: u64, _length: u64) {}

    pub fn start_writeback(_file: &File, _start: u64, _length: u64) {}

    pub fn finish_writeback(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
        Ok(())
    }
}
