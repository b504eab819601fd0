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
/// Memory answers sooner when it is asked for several rows side by side.
const ROWS_AT_ONCE: usize = 8;

/// A row, and one that is to be fetched while it is added.
type Pair<'a> = (&'a [u8], &'a [u8]);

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
        ahead: (AHEAD_BYTES / stored_bytes).clamp(ROWS_AT_ONCE, 32),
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

impl<'a, L: Lanes> Group<'a, L> {
    #[inline(always)]
    fn reduce(
        &mut self,
        sums: &mut [[L::Sum; BLOCK]],
        start: impl Fn(L::Sum) -> L::Sum,
        add: impl Fn(L::Sum, L::Sum) -> L::Sum,
    ) {
        let (lanes, members) = (self.lanes, self.members.clone());
        let step = if self.decoder.is_some() { 1 } else { ROWS_AT_ONCE };
        for first in members.clone().step_by(step) {
            let mut pairs: [Pair; ROWS_AT_ONCE] = Default::default();
            let pairs = &mut pairs[..step.min(members.end - first)];
            for (pair, member) in pairs.iter_mut().zip(first..) {
                *pair = self.pair(member);
            }
            let is_first = first == members.start;
            if let Some((codec, decoded)) = &mut self.decoder {
                let is_added = match is_first {
                    true => add_quantised(lanes, codec, pairs[0], sums, |_, value| start(value)),
                    false => add_quantised(lanes, codec, pairs[0], sums, &add),
                };
                if is_added {
                    continue;
                }
                codec.decode(pairs[0].0, decoded);
                pairs[0].0 = decoded;
            }
            add_rows(lanes, pairs, sums, is_first.then_some(&start), &add, self.prefetch_step);
        }
    }

    #[inline(always)]
    fn pair(&self, member: usize) -> Pair<'a> {
        let Self { rows, stored_bytes, ahead, .. } = *self;
        rows.prefetch_ends(member + ahead, stored_bytes);
        let row = rows.get(rows.slots[member], stored_bytes);
        (row, rows.slots.get(member + ahead).map_or(row, |&slot| rows.get(slot, stored_bytes)))
    }
}

/// Adds the rows in their order, a line of each at a time. With `start`, the first begins the sums.
#[inline(always)]
fn add_rows<L: Lanes>(
    lanes: L,
    pairs: &[Pair],
    sums: &mut [[L::Sum; BLOCK]],
    start: Option<impl Fn(L::Sum) -> L::Sum>,
    add: impl Fn(L::Sum, L::Sum) -> L::Sum,
    prefetch_step: usize,
) {
    let block_bytes = size_of::<[L::Stored; BLOCK]>();
    let (lines, each) = (pairs[0].0.len() / LINE_BYTES, LINE_BYTES / block_bytes);
    let (whole, last) = sums.split_at_mut(lines * each);
    let (first, rest) = pairs.split_at(usize::from(start.is_some()));
    for (at, sums) in whole.chunks_exact_mut(each).enumerate() {
        // No type has more blocks in a line. These stay in registers.
        let mut own = [[L::Sum::zeroed(); BLOCK]; 4];
        let own = &mut own[..each];
        own.copy_from_slice(sums);
        if let (Some(start), [(row, soon)]) = (&start, first) {
            prefetch(soon, at * prefetch_step);
            add_line(lanes, &row.as_chunks().0[at], own, |_, value| start(value));
        }
        for (row, soon) in rest {
            prefetch(soon, at * prefetch_step);
            add_line(lanes, &row.as_chunks().0[at], own, &add);
        }
        sums.copy_from_slice(own);
    }
    for (at, (row, _)) in pairs.iter().enumerate() {
        for (bytes, sums) in row[lines * LINE_BYTES..].chunks(block_bytes).zip(&mut *last) {
            let mut stored = [L::Stored::zeroed(); BLOCK];
            if bytes.len() == block_bytes {
                stored = pod_read_unaligned(bytes);
            } else {
                bytes_of_mut(&mut stored)[..bytes.len()].copy_from_slice(bytes);
            }
            match start.as_ref().filter(|_| at == 0) {
                Some(start) => add_block(sums, lanes.widen(stored), |_, value| start(value)),
                None => add_block(sums, lanes.widen(stored), &add),
            }
        }
    }
}

#[inline(always)]
fn add_line<L: Lanes>(
    lanes: L,
    line: &[u8; LINE_BYTES],
    sums: &mut [[L::Sum; BLOCK]],
    add: impl Fn(L::Sum, L::Sum) -> L::Sum,
) {
    let block_bytes = size_of::<[L::Stored; BLOCK]>();
    for (block, sums) in sums.iter_mut().enumerate() {
        let stored = pod_read_unaligned(&line[block * block_bytes..][..block_bytes]);
        add_block(sums, lanes.widen(stored), &add);
    }
}

/// Decodes and adds in one loop. Returns false, having done nothing, if `row` has no blocks.
#[inline(always)]
fn add_quantised<L: Lanes>(
    lanes: L,
    codec: &Codec,
    (row, soon): Pair,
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
