//! How a field of a batch is made of the rows that are fetched for it: by copying or decoding them
//! and, in a folded batch, by reducing the last ones to a row for each stand-in.

use std::ops::Range;

use rayon::ThreadPool;

use super::Table;
use super::fold::{Fold, Reduction};
use super::gather::{Rows, gather, gather_decoded};
use crate::Result;
use crate::base::error::fail;
use crate::budget::Sizes;
use crate::store::Dtype;

const LEAST_SLICE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct StandIns<'a> {
    pub reduction: Reduction,
    /// How many members each has.
    pub sizes: &'a [u64],
}

pub struct Field<'a> {
    table: &'a Table,
    fetched: usize,
    /// How many of the fetched rows are passed on.
    kept: usize,
    /// The stand-ins whose members are the other fetched rows.
    folded: StandIns<'a>,
    /// The stand-ins of a column of integers, which have no members.
    filled: usize,
}

/// Some rows of a field, and the fetched rows that they are made of.
pub struct Slice {
    pub made: Range<usize>,
    pub fetched: Range<usize>,
}

impl<'a> Field<'a> {
    pub fn new(table: &'a Table, fetched: usize, stand_ins: Option<StandIns<'a>>) -> Result<Self> {
        let none = StandIns { reduction: Reduction::Sum, sizes: &[] };
        let (folded, filled) = match stand_ins {
            Some(of) if table.decoded_dtype().is_float() => (of, 0),
            other => (none, other.map_or(0, |of| of.sizes.len())),
        };
        let less = |left: usize, &size: &u64| left.checked_sub(size as usize).filter(|_| size > 0);
        let Some(kept) = folded.sizes.iter().try_fold(fetched, less) else {
            let label = &table.label;
            fail!(
                Damaged,
                "{label}: a batch's stand-ins do not fit its rows. Write the spool again."
            );
        };
        Ok(Self { table, fetched, kept, folded, filled })
    }

    pub fn kept(&self) -> usize {
        self.kept
    }

    pub fn rows(&self) -> usize {
        self.kept + self.folded.sizes.len() + self.filled
    }

    pub fn bytes(&self) -> usize {
        self.rows() * self.table.decoded_row_bytes()
    }

    pub fn is_folded(&self) -> bool {
        !self.folded.sizes.is_empty()
    }

    /// The most cold rows that `slices` puts together. No stand-in is divided.
    fn slice_rows(&self) -> usize {
        let least = (LEAST_SLICE_BYTES / self.table.row_bytes.max(1)).min(self.fetched);
        let largest = self.folded.sizes.iter().max().map_or(0, |&size| size as usize);
        self.fetched.div_ceil(Sizes::SLICES as usize).max(least).max(largest)
    }

    /// What folding needs for cold rows that were not read ahead.
    pub fn slice_bytes(&self) -> usize {
        if self.is_folded() { self.slice_rows() * self.table.row_bytes } else { 0 }
    }

    pub fn whole(&self) -> Slice {
        Slice { made: 0..self.kept + self.folded.sizes.len(), fetched: 0..self.fetched }
    }

    /// Divides `whole` so that each part has few fetched rows of which `is_cold` holds.
    pub fn slices(&self, is_cold: impl Fn(usize) -> bool) -> Vec<Slice> {
        let members = self.folded.sizes.iter().map(|&size| size as usize);
        let (mut slices, most) = (Vec::new(), self.slice_rows());
        let (mut last, mut held) = (Slice { made: 0..0, fetched: 0..0 }, 0);
        for size in std::iter::repeat_n(1, self.kept).chain(members) {
            let (made, fetched) = (last.made.end, last.fetched.end);
            let cold = (fetched..fetched + size).filter(|&at| is_cold(at)).count();
            if held + cold > most {
                let next = Slice { made: made..made, fetched: fetched..fetched };
                slices.push(std::mem::replace(&mut last, next));
                held = 0;
            }
            (last.made.end, last.fetched.end, held) = (made + 1, fetched + size, held + cold);
        }
        slices.push(last);
        slices
    }

    /// Makes a slice of `out`, which is the whole field. `rows` are those that the slice fetches.
    pub fn make(
        &self,
        out: &mut [u8],
        Slice { made, .. }: &Slice,
        rows: Rows,
        threads: Option<&ThreadPool>,
    ) -> Result<()> {
        let (table, row_bytes) = (self.table, self.table.decoded_row_bytes());
        let kept = self.kept.clamp(made.start, made.end) - made.start;
        let out = &mut out[made.start * row_bytes..made.end * row_bytes];
        let ((own, stand_ins), (slots, members)) =
            (out.split_at_mut(kept * row_bytes), rows.slots.split_at(kept));
        match table.codec() {
            Some(codec) => gather_decoded(own, codec, Rows { slots, ..rows }, threads),
            None => gather(own, row_bytes, slots, rows.hot, rows.cold, threads),
        }
        let [first, end] = [made.start, made.end].map(|at| at.saturating_sub(self.kept));
        let fold = Fold {
            reduction: self.folded.reduction,
            dtype: table.decoded_dtype(),
            row_bytes,
            codec: table.codec(),
            label: &table.label,
        };
        let sizes = &self.folded.sizes[first..end];
        fold.run(stand_ins, sizes, Rows { slots: members, ..rows }, threads)
    }

    /// Gives the stand-ins of a column of integers -1, or 0 where that does not fit. Returns the
    /// rest of `out`.
    pub fn fill<'b>(&self, out: &'b mut [u8]) -> &'b mut [u8] {
        use Dtype::{Int8, Int16, Int32, Int64};
        let (rest, filled) = out.split_at_mut(out.len() - self.filled * self.table.row_bytes);
        let is_signed = matches!(self.table.dtype, Int8 | Int16 | Int32 | Int64);
        filled.fill(if is_signed { 0xFF } else { 0 });
        rest
    }
}
