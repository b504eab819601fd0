//! The machine's memory, recycled buffers, and sorting more than fits.

mod heap;
mod machine;
mod pool;
mod sorter;
mod threads;

use std::sync::Arc;

pub use crate::base::limits::{ProcessLimit, reserve};
pub use heap::trim_heap;
pub use machine::{Room, budget_bytes, machine_bytes, major_faults, thread_major_faults};
pub use pool::{Buffer, Pool};
pub use sorter::{Sorted, Sorter};
pub use threads::{spawn, spawn_scoped, thread_pool};

/// Bytes that stay where they are: a mapping, a buffer, or the caller's array.
#[derive(Clone)]
pub struct Bytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl Bytes {
    pub fn new(owner: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        Self(owner)
    }

    pub fn from_vec<T: bytemuck::Pod + Send + Sync>(items: Vec<T>) -> Self {
        struct Items<T>(Vec<T>);
        impl<T: bytemuck::Pod> AsRef<[u8]> for Items<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self(Arc::new(Items(items)))
    }

    /// For mappings and buffers, which are aligned for any number.
    pub fn cast<T: bytemuck::Pod>(&self) -> &[T] {
        if self.is_empty() { &[] } else { bytemuck::cast_slice(self) }
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// Starts loading `items[at]` into the cache. `at` may be out of range.
#[inline(always)]
pub fn prefetch<T>(items: &[T], at: usize) {
    let address = items.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect but on timing, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Zeros that will be touched at random, and so are much faster in huge pages.
pub fn scattered_zeros<T: bytemuck::Zeroable>(count: usize) -> Vec<T> {
    const HUGE_BYTES: usize = 2 << 20;
    let mut zeros: Vec<T> = bytemuck::zeroed_vec(count);
    let start = zeros.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_BYTES);
    let bytes = size_of_val(&zeros[..]).saturating_sub(skipped) / HUGE_BYTES * HUGE_BYTES;
    if bytes > 0 {
        // SAFETY: the range lies within the vector, and the advice does not change its contents.
        unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
    zeros
}
