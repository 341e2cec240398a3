//! Keeps transparent huge pages to the parts of the heap that have hardly any holes.
//!
//! Huge pages spare a large keyspace most of its TLB misses. But the kernel's `khugepaged` fills every range that may
//! have one and holds a single page, so it undoes what the allocator gives back between survivors.
//!
//! So jemalloc's extent hooks note which pages of each range of 2 MB it has given up:
//!
//! - A few stay in memory, since giving one back would break the huge page up, and nearly every range has some.
//! - With more, the range is denied huge pages, and all of them go back to the system.
//! - It is allowed them again once it is nearly full, or empty. The kernel leaves an empty range alone, and the
//!   allocator fills it from one end, like a new one.
#![allow(unsafe_code)]

use std::ffi::{CString, c_uint, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use tikv_jemalloc_ctl::raw;
use tikv_jemalloc_sys::extent_hooks_t;

use crate::system::platform;

const HUGE_PAGE: usize = 2 << 20;
/// No system has smaller pages.
const PAGE: usize = 4096;
const PAGES: usize = HUGE_PAGE / PAGE;
/// How many free pages a range may keep in memory.
const TOLERATED: usize = PAGES / 16;
/// Enough for half a terabyte on each side of the first. Only the part that is used takes memory.
const RANGES: usize = 1 << 19;

static HOOKS: OnceLock<extent_hooks_t> = OnceLock::new();
/// The hooks run inside the allocator, so they must not allocate. `parking_lot`'s mutex can.
static HEAP: Mutex<Heap> = Mutex::new(Heap { first: 0, ranges: [HugeRange::UNTOUCHED; RANGES] });

struct Heap {
    /// The number of the first of `ranges`. Zero until something is given up.
    first: usize,
    ranges: [HugeRange; RANGES],
}

impl Heap {
    fn range_at(&mut self, address: usize) -> Option<&mut HugeRange> {
        if self.first == 0 {
            self.first = (address / HUGE_PAGE).saturating_sub(RANGES / 2).max(1);
        }
        self.ranges.get_mut((address / HUGE_PAGE).wrapping_sub(self.first))
    }
}

#[derive(Clone, Copy)]
struct HugeRange {
    /// A bit for each page that the allocator has given up.
    free: [u64; PAGES / 64],
    is_denied: bool,
}

impl HugeRange {
    const UNTOUCHED: Self = Self { free: [0; PAGES / 64], is_denied: false };

    /// Returns how many pages are free now.
    fn mark(&mut self, pages: Range<usize>, is_free: bool) -> usize {
        for page in pages {
            let word = &mut self.free[page / 64];
            *word = *word & !(1 << (page % 64)) | u64::from(is_free) << (page % 64);
        }
        self.free.iter().map(|word| word.count_ones() as usize).sum()
    }

    fn free_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let is_free = |page: usize| self.free[page / 64] >> (page % 64) & 1 == 1;
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = (end..PAGES).find(|&page| is_free(page))?;
            end = (start..PAGES).find(|&page| !is_free(page)).unwrap_or(PAGES);
            Some(start..end)
        })
    }

    fn set_denied(&mut self, start: usize, is_denied: bool) {
        if std::mem::replace(&mut self.is_denied, is_denied) != is_denied {
            platform::allow_huge_pages(start..start + HUGE_PAGE, !is_denied);
        }
    }
}

/// Hooks into one arena. The system must [overcommit](platform::overcommits), since the hooks never map anything.
pub(super) fn watch(arena: u32) -> tikv_jemalloc_ctl::Result<()> {
    let name = CString::new(format!("arena.{arena}.extent_hooks")).expect("it has no zero byte");
    // SAFETY: the setting is a pointer to hooks that outlive the arena, as jemalloc's own and `HOOKS` do.
    unsafe {
        let own = *raw::read::<*const extent_hooks_t>(name.as_bytes_with_nul())?;
        // Memory that is "decommitted" is announced before it is used again, which memory that is only purged is not.
        // With no `dalloc`, addresses are kept for reuse, as they are by default.
        let hooks = extent_hooks_t { dalloc: None, decommit: Some(decommit), commit: Some(commit), ..own };
        raw::write(name.as_bytes_with_nul(), ptr::from_ref(HOOKS.get_or_init(|| hooks)))
    }
}

/// Like every hook, it returns false for success. jemalloc takes the memory to read as zeros afterwards.
unsafe extern "C" fn decommit(
    hooks: *mut extent_hooks_t,
    extent: *mut c_void,
    _size: usize,
    offset: usize,
    length: usize,
    arena: c_uint,
) -> bool {
    for (start, pages) in ranges_under(extent.expose_provenance() + offset, length) {
        let address = |page: usize| ptr::with_exposed_provenance_mut::<c_void>(start + page * PAGE);
        // SAFETY: both closures get only pages that the allocator has given up. It cannot take those of this extent
        // back before this returns, nor the others of the range without the lock.
        let zero =
            |pages: Range<usize>| unsafe { address(pages.start).cast::<u8>().write_bytes(0, pages.len() * PAGE) };
        let give_back = |pages: Range<usize>| {
            let len = pages.len() * PAGE;
            // SAFETY: as above. `hooks` is `HOOKS`, whose `purge_forced` is jemalloc's own.
            if unsafe {
                (*hooks).purge_forced.is_none_or(|purge| purge(hooks, address(pages.start), len, 0, len, arena))
            } {
                zero(pages);
            }
        };

        // Most of a large extent goes without the lock, which a thread that allocates may be waiting for.
        let is_whole = pages.len() == PAGES;
        if is_whole {
            give_back(pages.clone());
        }
        let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(range) = heap.range_at(start) else {
            platform::allow_huge_pages(start..start + HUGE_PAGE, false);
            give_back(pages);
            continue;
        };
        match range.mark(pages.clone(), true) {
            PAGES => {
                if !is_whole {
                    give_back(0..PAGES);
                }
                range.set_denied(start, false);
            }
            _ if range.is_denied => give_back(pages),
            ..=TOLERATED => zero(pages),
            _ => {
                range.set_denied(start, true);
                range.free_runs().for_each(give_back);
            }
        }
    }
    false
}

unsafe extern "C" fn commit(
    _: *mut extent_hooks_t,
    extent: *mut c_void,
    _size: usize,
    offset: usize,
    length: usize,
    _arena: c_uint,
) -> bool {
    for (start, pages) in ranges_under(extent.expose_provenance() + offset, length) {
        if let Some(range) = HEAP.lock().unwrap_or_else(PoisonError::into_inner).range_at(start)
            && range.mark(pages, false) <= TOLERATED
        {
            range.set_denied(start, false);
        }
    }
    false
}

/// The start of each range that some memory touches, and which pages of it the memory covers.
fn ranges_under(start: usize, length: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let end = start + length;
    (start - start % HUGE_PAGE..end)
        .step_by(HUGE_PAGE)
        .map(move |range| (range, start.saturating_sub(range) / PAGE..PAGES.min((end - range) / PAGE)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_divided_among_the_ranges_that_it_touches() {
        let found: Vec<_> = ranges_under(2 * HUGE_PAGE - PAGE, HUGE_PAGE + 3 * PAGE).collect();
        assert_eq!(found, [(HUGE_PAGE, 511..512), (2 * HUGE_PAGE, 0..512), (3 * HUGE_PAGE, 0..2)]);
    }

    #[test]
    fn only_pages_that_are_still_free_are_found() {
        let mut range = HugeRange::UNTOUCHED;
        assert_eq!(range.mark(60..200, true), 140);
        assert_eq!(range.mark(500..PAGES, true), 152);
        assert_eq!(range.mark(63..65, false), 150);
        assert_eq!(range.free_runs().collect::<Vec<_>>(), [60..63, 65..200, 500..PAGES]);
    }
}
