//! Runs plain loops on wider vector instructions than the build's baseline, where the processor has them.
#![allow(unsafe_code)]

/// Only what is inlined into `work` gains.
#[inline]
pub fn with_wide_vectors(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has this feature.
        return unsafe { with_avx2(work) };
    }
    work();
}
