//! The copy of scattered rows into a batch: most of the processor time of loading.

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::memory::prefetch;

const CHUNK_BYTES: usize = 1 << 20;
/// An output this large will not stay in the cache, so it may as well bypass it.
const STREAM_FROM_BYTES: usize = 16 << 20;
const LINE_BYTES: usize = 64;

/// Fills `out` with the row at each slot, counting through `hot` and on into `cold`.
pub fn gather(
    out: &mut [u8],
    width: usize,
    slots: &[u64],
    hot: &[u8],
    cold: &[u8],
    threads: Option<&ThreadPool>,
) {
    assert_eq!(out.len(), slots.len() * width);
    if out.is_empty() {
        return;
    }
    let stream = out.len() >= STREAM_FROM_BYTES && width >= LINE_BYTES;
    let copy = |(out, slots): (&mut [u8], &[u64])| {
        let rows = Rows { hot, cold, slots };
        // A constant width turns each copy into one move.
        match width {
            1 => rows.copy(out, 1, <[u8]>::copy_from_slice),
            4 => rows.copy(out, 4, <[u8]>::copy_from_slice),
            8 => rows.copy(out, 8, <[u8]>::copy_from_slice),
            16 => rows.copy(out, 16, <[u8]>::copy_from_slice),
            _ if stream && streaming::fits(out, width) => streaming::copy(&rows, out, width),
            _ => rows.copy(out, width, <[u8]>::copy_from_slice),
        }
    };
    let chunk_rows = (CHUNK_BYTES / width.max(LINE_BYTES)).max(1).next_multiple_of(16);
    match threads.filter(|_| slots.len() > 2 * chunk_rows) {
        Some(threads) => threads.install(|| {
            let chunks = out.par_chunks_mut(chunk_rows * width).zip(slots.par_chunks(chunk_rows));
            chunks.with_max_len(1).for_each(copy);
        }),
        None => copy((out, slots)),
    }
}

struct Rows<'a> {
    hot: &'a [u8],
    cold: &'a [u8],
    slots: &'a [u64],
}

impl Rows<'_> {
    #[inline(always)]
    fn get(&self, slot: u64, width: usize) -> &[u8] {
        let at = slot as usize * width;
        match at.checked_sub(self.hot.len()) {
            None => &self.hot[at..at + width],
            Some(at) => &self.cold[at..at + width],
        }
    }

    #[inline(always)]
    fn copy(&self, out: &mut [u8], width: usize, mut copy_row: impl FnMut(&mut [u8], &[u8])) {
        let ahead = (2048 / width).clamp(2, 32);
        for (at, out) in out.chunks_exact_mut(width).enumerate() {
            if let Some(&slot) = self.slots.get(at + ahead) {
                let row = self.get(slot, width);
                (0..width.min(2048)).step_by(LINE_BYTES).for_each(|at| prefetch(row, at));
            }
            copy_row(out, self.get(self.slots[at], width));
        }
    }
}

/// Stores that skip the read which an ordinary store makes of its cache line.
#[cfg(target_arch = "x86_64")]
mod streaming {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    pub fn fits(out: &[u8], width: usize) -> bool {
        width.is_multiple_of(16) && out.as_ptr().addr().is_multiple_of(16)
    }

    pub fn copy(rows: &super::Rows, out: &mut [u8], width: usize) {
        assert!(fits(out, width));
        rows.copy(out, width, |out, row| {
            for (to, from) in out.as_chunks_mut::<16>().0.iter_mut().zip(row.as_chunks::<16>().0) {
                // SAFETY: both are 16 bytes long, `to` is aligned, and the fence below follows.
                unsafe {
                    _mm_stream_si128(to.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast()))
                }
            }
        });
        // SAFETY: every x86-64 processor has it.
        unsafe { _mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod streaming {
    pub fn fits(_: &[u8], _: usize) -> bool {
        true
    }

    pub fn copy(rows: &super::Rows, out: &mut [u8], width: usize) {
        rows.copy(out, width, <[u8]>::copy_from_slice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Pool, thread_pool};
    use crate::random::Random;

    #[test]
    fn every_path_gives_the_plain_bytes() {
        let threads = thread_pool(3).unwrap();
        let mut random = Random::new(&[1]);
        for (width, count) in
            [(1, 99), (3, 70_000), (8, 70_000), (16, 5), (100, 170_000), (1536, 12_000)]
        {
            let table: Vec<u8> = (0..500 * width).map(|_| random.bits() as u8).collect();
            let slots: Vec<u64> = (0..count).map(|_| random.below(500)).collect();
            let rows: Vec<_> =
                slots.iter().map(|&s| &table[s as usize * width..][..width]).collect();
            let (hot, cold) = table.split_at(123 * width);
            for threads in [None, Some(&threads)] {
                let mut out = Pool::default().take(count * width).unwrap();
                gather(&mut out, width, &slots, hot, cold, threads);
                assert!(*out == rows.concat(), "width {width}");
            }
        }
    }
}
