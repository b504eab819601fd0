//! Handing the allocator's free memory back to the kernel.
//!
//! glibc gives each thread a heap, and keeps up to 64 MiB that is free at its top, even once the
//! thread has ended. Each pass starts new threads, so in time every heap would keep that much.

use super::ProcessLimit;

const PIECE_BYTES: usize = 1 << 20;
const PIECES: usize = 64;

/// Releases what is free in this thread's heap, by claiming it in pieces and discarding their pages.
pub(super) fn release_own_heap() {
    // Under a limit all threads share one heap, and the claim could take what another one needs.
    if !cfg!(target_env = "gnu") || ProcessLimit::find().is_some() {
        return;
    }
    let page_bytes = rustix::param::page_size();
    let claim = |_| {
        let mut piece = Vec::<u8>::new();
        piece.try_reserve_exact(PIECE_BYTES).ok()?;
        let start = piece.as_mut_ptr();
        // SAFETY: these whole pages lie within the piece, which holds nothing.
        unsafe {
            let first_page = start.add(start.align_offset(page_bytes));
            libc::madvise(first_page.cast(), PIECE_BYTES - page_bytes, libc::MADV_DONTNEED);
        }
        Some(piece)
    };
    drop((0..PIECES).map_while(claim).collect::<Vec<_>>());
}

/// After a job that used much memory. It also releases the holes in other threads' heaps.
pub fn trim_heap() {
    release_own_heap();
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases what is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
