//! When a connection's buffers give memory back. They grow with what really arrives, and shrink when it is over.

/// A buffer keeps up to this much between requests.
pub(super) const KEPT: usize = 128 * 1024;
/// The same while clients are short of memory.
pub(super) const KEPT_WHEN_SCARCE: usize = 16 * 1024;
/// A larger buffer is not kept for its next use.
pub(super) const HUGE: usize = 4 << 20;

/// Whether a buffer should be cut down to [`KEPT`] after a use of `used` bytes.
#[inline]
pub(super) fn is_oversized(capacity: usize, used: usize) -> bool {
    capacity > HUGE || capacity > KEPT.max(8 * used)
}

/// Whether a buffer that has needed no more than `peak` bytes for a while should be replaced by one that just fits.
pub(super) fn is_underused(capacity: usize, peak: usize) -> bool {
    capacity > 4 * peak
}
