//! The budget, recycled buffers, and sorting more than fits.

mod budget;
mod pool;
mod sorter;

use std::sync::Arc;

pub use budget::{default_budget, machine_bytes};
pub use pool::{Buffer, Pool};
pub use sorter::Sorter;

/// Bytes that stay where they are: a mapping, a buffer, or the caller's array.
#[derive(Clone)]
pub struct Bytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl Bytes {
    pub fn new(owner: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        Self(owner)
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

/// A pool of our own, since rayon's global one does not survive `fork`.
pub fn thread_pool(threads: usize) -> crate::Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(|_| "gs-work".into());
    builder.num_threads(threads.max(1)).build().map_err(cannot_spawn)
}

pub fn cannot_spawn(cause: impl std::fmt::Display) -> crate::Error {
    let message = format!("cannot start a thread: {cause}. Lower threads=, or raise `ulimit -u`.");
    crate::Error::new(crate::error::Kind::Io, message)
}
