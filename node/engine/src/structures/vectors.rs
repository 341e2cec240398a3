//! Runs plain loops on wider vector instructions than the build's baseline, where the processor has them.
#![allow(unsafe_code)]

/// Only what is inlined into `work` gains.
#[inline]
pub fn with_wide_vectors<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx512bw,avx512vpopcntdq,popcnt")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        let has_avx512 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vpopcntdq");
        // SAFETY: the processor has the features of the function that is called.
        return unsafe { if has_avx512 { with_avx512(work) } else { with_avx2(work) } };
    }
    work()
}
