//! The copy of scattered rows into a batch: most of the processor time of loading.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::ThreadPool;
use rayon::prelude::*;

use super::Codec;
use crate::memory::{prefetch, thread_major_faults};

const CHUNK_BYTES: usize = 1 << 20;
/// An output this large will not stay in the cache, so it may as well bypass it.
const STREAM_FROM_BYTES: usize = 16 << 20;
const LINE_BYTES: usize = 64;
const PAGES_AT_ONCE: usize = 32;
/// A chunk that waits for the disk this often shows that much of the table has been evicted.
const EVICTED_FAULTS: u64 = 8;

/// Part of the output, and its slots.
type Chunk<'a> = (&'a mut [u8], &'a [u64]);

/// Fills `out` with the row at each slot, counting through `hot` and on into `cold`.
pub fn gather(
    out: &mut [u8],
    width: usize,
    slots: &[u64],
    hot: &[u8],
    cold: &[u8],
    threads: Option<&ThreadPool>,
) {
    gather_with((out, slots), width, (hot, cold), threads, thread_major_faults);
}

fn gather_with(
    (out, slots): Chunk,
    width: usize,
    (hot, cold): (&[u8], &[u8]),
    threads: Option<&ThreadPool>,
    faults: impl Fn() -> u64 + Sync,
) {
    assert_eq!(out.len(), slots.len() * width);
    if out.is_empty() {
        return;
    }
    // Only whole lines are streamed, and a short row that straddles them has few.
    let lines = width >= 8 * LINE_BYTES || width.is_multiple_of(LINE_BYTES);
    let stream = out.len() >= STREAM_FROM_BYTES && lines;
    let copy = |(out, slots): Chunk| {
        let rows = Rows { hot, cold, slots };
        // A constant width turns each copy into one move.
        match width {
            1 => rows.copy(out, 1),
            4 => rows.copy(out, 4),
            8 => rows.copy(out, 8),
            16 => rows.copy(out, 16),
            _ if stream && streaming::copy(&rows, out, width) => {}
            _ => rows.copy(out, width),
        }
    };
    let chunk_rows = (CHUNK_BYTES / width.max(LINE_BYTES)).max(1).next_multiple_of(16);
    if slots.len() <= 2 * chunk_rows {
        return copy((out, slots));
    }
    let is_evicted = AtomicBool::new(false);
    let is_left = |(out, slots): &mut Chunk| {
        is_evicted.load(Relaxed) || {
            let before = faults();
            copy((out, slots));
            is_evicted.fetch_or(faults() - before >= EVICTED_FAULTS, Relaxed);
            false
        }
    };
    let leave = |mut chunk| is_left(&mut chunk).then_some(chunk);
    let left: Vec<Chunk> = match threads {
        Some(threads) => threads.install(|| {
            let chunks = out.par_chunks_mut(chunk_rows * width).zip(slots.par_chunks(chunk_rows));
            chunks.with_max_len(1).filter_map(leave).collect()
        }),
        None => {
            let chunks = out.chunks_mut(chunk_rows * width).zip(slots.chunks(chunk_rows));
            chunks.filter_map(leave).collect()
        }
    };
    Rows { hot, cold, slots }.copy_in_order(left, width);
}

/// As `gather`, for quantised rows.
pub fn gather_decoded(out: &mut [u8], codec: &Codec, rows: Rows, threads: Option<&ThreadPool>) {
    let (width, decoded_bytes) = (codec.stored_row_bytes(), codec.decoded_row_bytes());
    assert_eq!(out.len(), rows.slots.len() * decoded_bytes);
    let decode = |(out, slots): Chunk| {
        let rows = Rows { slots, ..rows };
        for (at, out) in out.chunks_exact_mut(decoded_bytes).enumerate() {
            rows.prefetch_after(at, width);
            codec.decode(rows.get(slots[at], width), out);
        }
    };
    let chunk_rows = CHUNK_BYTES.div_ceil(decoded_bytes);
    match threads.filter(|_| rows.slots.len() > 2 * chunk_rows) {
        Some(threads) => threads.install(|| {
            let chunks = out.par_chunks_mut(chunk_rows * decoded_bytes);
            chunks.zip(rows.slots.par_chunks(chunk_rows)).with_max_len(1).for_each(decode)
        }),
        None => decode((out, rows.slots)),
    }
}

/// The row at each slot, counting through `hot` and on into `cold`.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub hot: &'a [u8],
    pub cold: &'a [u8],
    pub slots: &'a [u64],
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub(super) fn get(&self, slot: u64, width: usize) -> &'a [u8] {
        let at = slot as usize * width;
        match at.checked_sub(self.hot.len()) {
            None => &self.hot[at..at + width],
            Some(at) => &self.cold[at..at + width],
        }
    }

    /// To be called with each `at` in turn. Finding a row's page takes longer than reading the row,
    /// and a processor finds several at once only if it is asked for them together.
    #[inline(always)]
    pub(super) fn prefetch_ends(&self, at: usize, width: usize) {
        if at.is_multiple_of(PAGES_AT_ONCE) {
            for &slot in self.slots.iter().skip(at).take(PAGES_AT_ONCE) {
                let row = self.get(slot, width);
                prefetch(row, 0);
                prefetch(row, width - 1);
            }
        }
    }

    /// At random, each evicted page may be read back for every row in it. In order it is once.
    fn copy_in_order(&self, chunks: Vec<Chunk>, width: usize) {
        let rows = chunks.into_iter().flat_map(|(out, slots)| out.chunks_mut(width).zip(slots));
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable_by_key(|&(_, &slot)| slot);
        rows.into_iter().for_each(|(out, &slot)| out.copy_from_slice(self.get(slot, width)));
    }

    #[inline(always)]
    fn prefetch_after(&self, at: usize, width: usize) {
        if let Some(&slot) = self.slots.get(at + (2048 / width).clamp(2, 64)) {
            let row = self.get(slot, width);
            (0..width.min(2048)).step_by(LINE_BYTES).for_each(|at| prefetch(row, at));
            prefetch(row, width - 1);
        }
    }

    #[inline(always)]
    fn copy(&self, out: &mut [u8], width: usize) {
        for (at, out) in out.chunks_exact_mut(width).enumerate() {
            self.prefetch_after(at, width);
            out.copy_from_slice(self.get(self.slots[at], width));
        }
    }
}

/// Stores that skip the read which an ordinary store makes of its cache line.
#[cfg(target_arch = "x86_64")]
mod streaming {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    use super::{LINE_BYTES, Rows, prefetch};

    /// Returns false, having done nothing, on a processor without AVX.
    pub fn copy(rows: &Rows, out: &mut [u8], width: usize) -> bool {
        let able = is_x86_feature_detected!("avx");
        if able {
            // SAFETY: checked just above.
            unsafe { copy_with_avx(rows, out, width) }
        }
        able
    }

    #[target_feature(enable = "avx")]
    fn copy_with_avx(rows: &Rows, out: &mut [u8], width: usize) {
        let ahead = (3072 / width).max(1);
        for (at, out) in out.chunks_exact_mut(width).enumerate() {
            let row = rows.get(rows.slots[at], width);
            let soon = rows.slots.get(at + ahead).map_or(row, |&slot| rows.get(slot, width));
            rows.prefetch_ends(at + ahead, width);
            let head = out.as_ptr().align_offset(LINE_BYTES).min(width);
            let (lines, tail) = out[head..].as_chunks_mut::<LINE_BYTES>();
            let (sources, last) = row[head..].as_chunks::<LINE_BYTES>();
            for (line, (to, from)) in lines.iter_mut().zip(sources).enumerate() {
                // One prefetch for each line copied is a quarter faster than a row's worth at once.
                prefetch(soon, line * LINE_BYTES);
                // SAFETY: both are 64 bytes long, `to` is aligned, and the fence below follows.
                unsafe {
                    let halves = [0, 32].map(|at| _mm256_loadu_si256(from[at..].as_ptr().cast()));
                    _mm256_stream_si256(to.as_mut_ptr().cast(), halves[0]);
                    _mm256_stream_si256(to[32..].as_mut_ptr().cast(), halves[1]);
                }
            }
            if head > 0 || !tail.is_empty() {
                prefetch(soon, width - LINE_BYTES);
                prefetch(soon, width - 1);
                tail.copy_from_slice(last);
                out[..head].copy_from_slice(&row[..head]);
            }
        }
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod streaming {
    pub fn copy(_: &super::Rows, _: &mut [u8], _: usize) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;
    use crate::base::random::Random;
    use crate::memory::{Pool, thread_pool};

    #[test]
    fn every_path_gives_the_plain_bytes() {
        let threads = thread_pool(3).unwrap();
        let mut random = Random::new(&[1]);
        for (width, count) in [
            (1, 99),
            (3, 70_000),
            (8, 70_000),
            (16, 5),
            (100, 170_000),
            (1536, 12_000),
            (1757, 10_000),
        ] {
            let table: Vec<u8> = (0..500 * width).map(|_| random.bits() as u8).collect();
            let slots: Vec<u64> = (0..count).map(|_| random.below(500)).collect();
            let rows: Vec<_> =
                slots.iter().map(|&s| &table[s as usize * width..][..width]).collect();
            let (hot, cold) = table.split_at(123 * width);
            for (threads, step) in [(None, 0), (Some(&threads), 0), (None, 9), (Some(&threads), 9)]
            {
                let (mut out, total) =
                    (Pool::default().take(count * width).unwrap(), AtomicU64::new(0));
                let faults = || total.fetch_add(step, Relaxed);
                gather_with((&mut out, &slots), width, (hot, cold), threads, faults);
                assert!(*out == rows.concat(), "width {width}");
                // Each thread copies one chunk at most before the rest is put in order.
                assert!(total.into_inner() <= 2 * 3 * step);
            }
        }
    }
}
