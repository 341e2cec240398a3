//! An enum that threads share without a lock.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

pub trait Variants: Copy + PartialEq + 'static {
    const ALL: &[Self];
}

/// Unlike a flag for each variant, it can never show two of them at once, or none.
pub struct AtomicEnum<T>(AtomicU8, PhantomData<T>);

impl<T: Variants> AtomicEnum<T> {
    pub fn new(value: T) -> Self {
        Self(AtomicU8::new(index_of(value)), PhantomData)
    }

    #[inline]
    pub fn get(&self) -> T {
        T::ALL[usize::from(self.0.load(SeqCst))]
    }

    pub fn set(&self, value: T) {
        self.0.store(index_of(value), SeqCst);
    }
}

fn index_of<T: Variants>(value: T) -> u8 {
    T::ALL.iter().position(|&variant| variant == value).expect("every variant is listed") as u8
}
