//! The machine's memory, recycled buffers, and sorting more than fits.

mod machine;
mod pool;
mod sorter;

use std::sync::Arc;

pub use crate::base::limits::{ProcessLimit, reserve};
pub use machine::{Room, budget_bytes, machine_bytes, major_faults, thread_major_faults};
pub use pool::{Buffer, Pool};
pub use sorter::{Sorted, Sorter};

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

/// Hands the allocator's free memory back to the kernel, after a job that used much of it.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    {
        // glibc trims no thread's heap at its top, where up to 64 MiB may be free. Claiming that,
        // untouched, and keeping the last piece makes the rest a hole, which it does trim.
        let claim = |_| {
            let mut piece = Vec::<u8>::new();
            let _ = piece.try_reserve_exact(120 << 10);
            std::hint::black_box(piece)
        };
        let _top = (0..550).map(claim).collect::<Vec<_>>().pop();
        // SAFETY: it only releases what is free.
        unsafe { libc::malloc_trim(0) };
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

/// A pool of our own, since rayon's global one does not survive `fork`.
pub fn thread_pool(threads: usize) -> crate::Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(|_| "gs-work".into());
    builder.num_threads(threads.max(1)).build().map_err(cannot_spawn)
}

pub fn cannot_spawn(cause: impl std::fmt::Display) -> crate::Error {
    let message = format!(
        "cannot start a thread: {cause}. Lower threads=, or raise `ulimit -u` or `ulimit -v`."
    );
    crate::Error::new(crate::base::error::Kind::Io, message)
}
