//! Owned bytes behind one machine word, with no spare capacity.
//!
//! The length stands in front of the bytes, in one byte if it is short. The pointer's top 16 bits, which no
//! user-space address uses, carry a tag for whichever table holds the block.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};
use std::slice;

const TAG_SHIFT: u32 = 48;
const ADDRESS_MASK: usize = (1 << TAG_SHIFT) - 1;
/// As the first byte: the length follows, as a `usize`.
const LONG: u8 = u8::MAX;
const LONG_PREFIX: usize = 1 + size_of::<usize>();
/// No allocator has finer size classes, so a change of length within one step need not trouble it.
const GRAIN: usize = 8;
/// So many bytes lie in at most two cache lines, and often in one.
const FETCHED_FIRST: usize = 56;

/// Untagged, the pointer owns an allocation of `layout(len)` whose prefix and `len` bytes are initialised.
pub struct Block(NonNull<u8>);

// SAFETY: a block owns its bytes alone and has no interior mutability, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// The parts, end to end.
    #[inline]
    pub fn concat(parts: &[&[u8]]) -> Self {
        let len = total_len(parts);
        // SAFETY: the layout is never empty. The prefix and the parts fill all that is ever read.
        unsafe {
            let start = checked(alloc::alloc(layout(len)), len);
            copy_parts(write_prefix(start, len), parts);
            Self(start)
        }
    }

    /// Replaces `range` with the parts, and keeps the tag.
    #[inline(always)]
    pub fn splice(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        if total_len(parts) == range.len() {
            // SAFETY: the slice is as long as the parts, which cannot overlap it while `self` is borrowed mutably.
            unsafe { copy_parts(self[range].as_mut_ptr(), parts) }
        } else {
            self.splice_resizing(range, parts);
        }
    }

    #[inline(never)]
    fn splice_resizing(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        let old_len = self.len();
        let tag = self.tag();
        let added = total_len(parts);
        let new_len = old_len - self[range.clone()].len() + added;
        let prefix = prefix_len(new_len);
        if prefix == prefix_len(old_len) {
            let old_layout = layout(old_len);
            let new_size = layout(new_len).size();
            // SAFETY: the tail moves while the allocation has the larger of its two sizes, and the parts fill the gap
            // that it leaves. `range` was checked by the indexing above, and nothing below unwinds.
            unsafe {
                let resize =
                    |start: NonNull<u8>| checked(alloc::realloc(start.as_ptr(), old_layout, new_size), new_len);
                let start = if new_size > old_layout.size() { resize(self.start()) } else { self.start() };
                let bytes = write_prefix(start, new_len);
                ptr::copy(bytes.add(range.end), bytes.add(range.start + added), old_len - range.end);
                copy_parts(bytes.add(range.start), parts);
                self.0 = if new_size < old_layout.size() { resize(start) } else { start };
            }
        } else {
            *self = Self::concat(&[&self[..range.start], &parts.concat(), &self[range.end..]]);
        }
        self.set_tag(tag);
    }

    #[inline]
    pub fn tag(&self) -> u16 {
        !(self.rank() >> TAG_SHIFT) as u16
    }

    /// Falls as the tag rises, and is never zero. So with an absent block as zero, ranks compare without a branch.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub fn set_tag(&mut self, tag: u16) {
        self.0 = self.start().map_addr(|address| address | usize::from(!tag) << TAG_SHIFT);
    }

    /// Starts loading the first bytes, without waiting for them.
    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.start().as_ptr());
        prefetch(self.start().as_ptr().wrapping_add(FETCHED_FIRST - 1));
    }

    /// Whether the two point at the same bytes. Neither is read.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        self.start() == other.start()
    }

    /// Starts loading the bytes that [`prefetch`](Self::prefetch) leaves out, as far as a short copy would have to wait
    /// for them. Says whether there are any.
    #[inline]
    pub fn prefetch_rest(&self) -> bool {
        let rest = self.get(FETCHED_FIRST - 1..self.len().min(512)).unwrap_or_default();
        rest.iter().rev().step_by(64).for_each(|byte| prefetch(byte));
        !rest.is_empty()
    }

    /// Moves the bytes to a new allocation, unless they have pages of their own.
    pub fn reallocate(&mut self) {
        if self.len() < super::OWN_PAGES {
            *self = self.clone();
        }
    }

    /// How many bytes were asked of the allocator.
    #[inline]
    pub fn memory(&self) -> usize {
        layout(self.len()).size()
    }

    #[inline]
    fn start(&self) -> NonNull<u8> {
        // SAFETY: this is the address that the allocator gave, which `checked` found not to be null.
        unsafe { NonNull::new_unchecked(self.0.as_ptr().map_addr(|address| address & ADDRESS_MASK)) }
    }

    #[inline]
    fn bytes(&self) -> (*mut u8, usize) {
        let start = self.start().as_ptr();
        // SAFETY: the allocation starts with what `write_prefix` wrote.
        unsafe {
            match *start {
                LONG => (start.add(LONG_PREFIX), start.add(1).cast::<usize>().read_unaligned()),
                short => (start.add(1), usize::from(short)),
            }
        }
    }
}

/// The highest [`Block::rank`] of a block with this tag.
#[inline]
pub fn highest_rank(tag: u16) -> usize {
    usize::from(!tag) << TAG_SHIFT | ADDRESS_MASK
}

/// Asks the processor to load the cache line at `address`. Any address will do.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[inline]
fn total_len(parts: &[&[u8]]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

#[inline]
fn prefix_len(len: usize) -> usize {
    if len < usize::from(LONG) { 1 } else { LONG_PREFIX }
}

#[inline]
fn layout(len: usize) -> Layout {
    Layout::array::<u8>((prefix_len(len) + len).next_multiple_of(GRAIN))
        .expect("a block is smaller than the address space")
}

/// Ends the process, without unwinding, if the allocator gave nothing or an address that leaves no room for a tag.
#[inline]
fn checked(start: *mut u8, len: usize) -> NonNull<u8> {
    NonNull::new(start)
        .filter(|start| start.addr().get() <= ADDRESS_MASK)
        .unwrap_or_else(|| alloc::handle_alloc_error(layout(len)))
}

/// Returns where the bytes go.
///
/// # Safety
/// `start` has room for the prefix of `len`.
#[inline]
unsafe fn write_prefix(start: NonNull<u8>, len: usize) -> *mut u8 {
    // SAFETY: by the caller's promise.
    unsafe {
        start.write(len.min(usize::from(LONG)) as u8);
        if prefix_len(len) == LONG_PREFIX {
            start.add(1).cast::<usize>().write_unaligned(len);
        }
        start.add(prefix_len(len)).as_ptr()
    }
}

/// # Safety
/// `to` has room for all the parts, and overlaps none of them.
#[inline]
unsafe fn copy_parts(mut to: *mut u8, parts: &[&[u8]]) {
    for part in parts {
        // SAFETY: by the caller's promise.
        unsafe {
            ptr::copy_nonoverlapping(part.as_ptr(), to, part.len());
            to = to.add(part.len());
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let (bytes, len) = self.bytes();
        // SAFETY: the block owns that many initialised bytes.
        unsafe { slice::from_raw_parts(bytes, len) }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let (bytes, len) = self.bytes();
        // SAFETY: as in `deref`, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(bytes, len) }
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        let mut copy = Self::concat(&[self]);
        copy.set_tag(self.tag());
        copy
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the allocation was made with this layout.
        unsafe { alloc::dealloc(self.start().as_ptr(), layout(self.len())) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #[test]
        fn a_block_behaves_like_a_vector(
            edits in prop::collection::vec(any::<(Index, Index, Vec<u8>, Vec<u8>)>(), 0..20),
            tag: u16,
        ) {
            let (mut block, mut model) = (Block::concat(&[]), Vec::new());
            block.set_tag(tag);
            for (start, len, first, second) in edits {
                let start = start.index(model.len() + 1);
                let range = start..start + len.index(model.len() - start + 1);
                block.splice(range.clone(), &[&first, &second]);
                model.splice(range, [first, second].concat());
                let copy = block.clone();
                prop_assert_eq!((&*copy, copy.tag()), (&*model, tag));
            }
        }
    }
}
