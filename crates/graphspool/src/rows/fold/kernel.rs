//! The loops of a fold. They are inlined into a caller that names the processor's features, and
//! the compiler turns each block of numbers into vectors.
//!
//! A group's sums stay in the first-level cache, and each row is read once, from start to end.

use std::ops::{Add, Div};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, pod_read_unaligned};

use super::{Chunk, Fold, Overflow, Reduction};
use crate::memory::prefetch;
use crate::rows::{Codec, Rows};

pub const BLOCK: usize = 8;
const LINE_BYTES: usize = 64;
/// How far ahead of the row being added the next are fetched.
const AHEAD_BYTES: usize = 4096;

/// A type that sums are taken in.
pub trait Sum: Pod + From<f32> + PartialOrd + Add<Output = Self> + Div<Output = Self> {
    const NAN: Self;
    const INFINITY: Self;

    fn of_count(count: u64) -> Self;
    fn is_nan(self) -> bool;
    fn abs(self) -> Self;
}

macro_rules! sum {
    ($type:ty) => {
        impl Sum for $type {
            const NAN: Self = <$type>::NAN;
            const INFINITY: Self = <$type>::INFINITY;

            #[inline(always)]
            fn of_count(count: u64) -> Self {
                count as Self
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }

            #[inline(always)]
            fn abs(self) -> Self {
                <$type>::abs(self)
            }
        }
    };
}
sum!(f32);
sum!(f64);

/// Converts blocks between a column's type and that of its sums, rounding to the nearest even.
pub trait Lanes: Copy {
    type Stored: Pod;
    type Sum: Sum;

    fn widen(self, block: [Self::Stored; BLOCK]) -> [Self::Sum; BLOCK];
    fn narrow(self, block: [Self::Sum; BLOCK]) -> [Self::Stored; BLOCK];
}

#[inline(always)]
pub(super) fn fold<L: Lanes>(lanes: L, fold: &Fold, chunk: Chunk) -> Result<(), Overflow> {
    let Chunk { out, sizes, rows } = chunk;
    let blocks = fold.row_bytes.div_ceil(size_of::<[L::Stored; BLOCK]>());
    let stored_bytes = fold.codec.map_or(fold.row_bytes, Codec::stored_row_bytes);
    let mut group = Group {
        lanes,
        rows,
        stored_bytes,
        decoder: fold.codec.map(|codec| (codec, vec![0; fold.row_bytes])),
        ahead: (AHEAD_BYTES / stored_bytes).clamp(1, 32),
        prefetch_step: (LINE_BYTES * stored_bytes).div_ceil(fold.row_bytes),
        members: 0..0,
    };
    let mut sums = vec![[L::Sum::zeroed(); BLOCK]; blocks];
    for (out, &size) in out.chunks_exact_mut(fold.row_bytes).zip(sizes) {
        group.members = group.members.end..group.members.end + size as usize;
        match fold.reduction {
            Reduction::Max => group.reduce(&mut sums, |first| first, larger),
            _ => group.reduce(&mut sums, |first| first, |sum, value| sum + value),
        }
        let divisor = L::Sum::of_count(if fold.reduction == Reduction::Mean { size } else { 1 });
        if finish(lanes, &mut sums, divisor, out) {
            let mut largest = sums.clone();
            group.reduce(&mut largest, Sum::abs, |most, value| larger(most, value.abs()));
            let mut places = sums.as_flattened().iter().zip(largest.as_flattened());
            if places.any(|(sum, &most)| sum.abs() == Sum::INFINITY && most < Sum::INFINITY) {
                return Err(Overflow);
            }
        }
    }
    Ok(())
}

/// NaN wins, as in torch.
#[inline(always)]
fn larger<S: Sum>(most: S, value: S) -> S {
    if (value > most) | value.is_nan() { value } else { most }
}

struct Group<'a, L> {
    lanes: L,
    rows: Rows<'a>,
    stored_bytes: usize,
    /// With room for one decoded row.
    decoder: Option<(&'a Codec, Vec<u8>)>,
    /// In rows.
    ahead: usize,
    /// How much of a stored row becomes one line of numbers.
    prefetch_step: usize,
    /// Places in `rows.slots`.
    members: std::ops::Range<usize>,
}

impl<L: Lanes> Group<'_, L> {
    #[inline(always)]
    fn reduce(
        &mut self,
        sums: &mut [[L::Sum; BLOCK]],
        start: impl Fn(L::Sum) -> L::Sum,
        add: impl Fn(L::Sum, L::Sum) -> L::Sum,
    ) {
        self.add_row(sums, self.members.start, |_, value| start(value));
        for member in self.members.start + 1..self.members.end {
            self.add_row(sums, member, &add);
        }
    }

    #[inline(always)]
    fn add_row(
        &mut self,
        sums: &mut [[L::Sum; BLOCK]],
        member: usize,
        add: impl Fn(L::Sum, L::Sum) -> L::Sum,
    ) {
        let Self { lanes, rows, stored_bytes, ahead, prefetch_step, .. } = *self;
        let mut row = rows.get(rows.slots[member], stored_bytes);
        let soon = rows.slots.get(member + ahead).map_or(row, |&slot| rows.get(slot, stored_bytes));
        rows.prefetch_ends(member + ahead, stored_bytes);
        prefetch(soon, stored_bytes.saturating_sub(LINE_BYTES));
        if let Some((codec, decoded)) = &mut self.decoder {
            if add_quantised(lanes, codec, (row, soon), sums, &add) {
                return;
            }
            codec.decode(row, decoded);
            row = decoded;
        }
        let block_bytes = size_of::<[L::Stored; BLOCK]>();
        let ((lines, rest), each) = (row.as_chunks::<LINE_BYTES>(), LINE_BYTES / block_bytes);
        let (whole, last) = sums.split_at_mut(lines.len() * each);
        for (at, (line, sums)) in lines.iter().zip(whole.chunks_exact_mut(each)).enumerate() {
            prefetch(soon, at * prefetch_step);
            for (block, sums) in sums.iter_mut().enumerate() {
                let stored = pod_read_unaligned(&line[block * block_bytes..][..block_bytes]);
                add_block(sums, lanes.widen(stored), &add);
            }
        }
        for (bytes, sums) in rest.chunks(block_bytes).zip(last) {
            let mut stored = [L::Stored::zeroed(); BLOCK];
            if bytes.len() == block_bytes {
                stored = pod_read_unaligned(bytes);
            } else {
                bytes_of_mut(&mut stored)[..bytes.len()].copy_from_slice(bytes);
            }
            add_block(sums, lanes.widen(stored), &add);
        }
    }
}

/// Decodes and adds in one loop. Returns false, having done nothing, if `row` has no blocks.
#[inline(always)]
fn add_quantised<L: Lanes>(
    lanes: L,
    codec: &Codec,
    (row, soon): (&[u8], &[u8]),
    sums: &mut [[L::Sum; BLOCK]],
    add: impl Fn(L::Sum, L::Sum) -> L::Sum,
) -> bool {
    let Some(blocks) = codec.blocks(row) else { return false };
    let (place, bytes) = blocks.kept();
    let kept = lanes.widen([pod_read_unaligned(bytes); BLOCK])[0];
    let sum = add(sums.as_flattened()[place], kept);
    blocks.zip(
        sums,
        soon,
        #[inline(always)]
        |sums, values| add_block(sums, lanes.widen(lanes.narrow(values.map(Into::into))), &add),
    );
    sums.as_flattened_mut()[place] = sum;
    true
}

#[inline(always)]
fn add_block<S: Sum>(sums: &mut [S; BLOCK], values: [S; BLOCK], add: impl Fn(S, S) -> S) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = add(*sum, value);
    }
}

/// Writes the results to `out`, and leaves them in `sums` as they were rounded. Returns whether
/// any is infinite.
#[inline(always)]
fn finish<L: Lanes>(
    lanes: L,
    sums: &mut [[L::Sum; BLOCK]],
    divisor: L::Sum,
    out: &mut [u8],
) -> bool {
    let block_bytes = size_of::<[L::Stored; BLOCK]>();
    let mut largest = [L::Sum::zeroed(); BLOCK];
    let (whole, last) = sums.split_at_mut(out.len() / block_bytes);
    let (blocks, rest) = out.split_at_mut(whole.len() * block_bytes);
    for (sums, out) in whole.iter_mut().zip(blocks.chunks_exact_mut(block_bytes)) {
        out.copy_from_slice(bytes_of(&finish_block(lanes, sums, divisor, &mut largest)));
    }
    if let [sums] = last {
        let stored = finish_block(lanes, sums, divisor, &mut largest);
        rest.copy_from_slice(&bytes_of(&stored)[..rest.len()]);
    }
    largest.contains(&Sum::INFINITY)
}

#[inline(always)]
fn finish_block<L: Lanes>(
    lanes: L,
    sums: &mut [L::Sum; BLOCK],
    divisor: L::Sum,
    largest: &mut [L::Sum; BLOCK],
) -> [L::Stored; BLOCK] {
    // Processors differ in the sign and payload of the NaNs that they make.
    let result = |sum: L::Sum, _| if sum.is_nan() { L::Sum::NAN } else { sum / divisor };
    add_block(sums, *sums, result);
    let stored = lanes.narrow(*sums);
    *sums = lanes.widen(stored);
    add_block(largest, *sums, |most, sum| if sum.abs() > most { sum.abs() } else { most });
    stored
}
