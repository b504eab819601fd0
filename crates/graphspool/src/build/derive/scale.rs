//! Columns made row by row: scaled ones, and casts.

use serde::Deserialize;

use super::{Job, numbers, width_of};
use crate::Result;
use crate::base::error::fail;
use crate::io::Reader;
use crate::memory::Sorter;
use crate::rows::Table;
use crate::store::{ArrayWriter, Dtype};

/// Each element becomes `(element - shift) / scale`.
#[derive(Deserialize)]
pub struct Scaling {
    pub shift: Vec<f64>,
    pub scale: Vec<f64>,
}

/// Welford's running moments, which lose nothing when the mean dwarfs the spread.
#[derive(Clone, Copy)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
    least: f64,
    most: f64,
}

impl Moments {
    const NONE: Self =
        Self { count: 0.0, mean: 0.0, squares: 0.0, least: f64::MAX, most: f64::MIN };

    fn add(&mut self, value: f64) {
        if value.is_finite() {
            self.count += 1.0;
            let step = value - self.mean;
            self.mean += step / self.count;
            self.squares += step * (value - self.mean);
            (self.least, self.most) = (self.least.min(value), self.most.max(value));
        }
    }

    /// An element that never varies is only shifted.
    fn shift_and_scale(&self, standard: bool) -> (f64, f64) {
        let (shift, scale) = match standard {
            _ if self.count == 0.0 => (0.0, 1.0),
            true => (self.mean, (self.squares / self.count).sqrt()),
            false => (self.least, self.most - self.least),
        };
        (shift, if scale > 0.0 { scale } else { 1.0 })
    }
}

impl Job<'_> {
    /// On the rows of `split`, or on all. NaN and infinities are passed over.
    pub(super) fn fit(
        &self,
        source: &Table,
        split: Option<&Table>,
        standard: bool,
    ) -> Result<Scaling> {
        let (mut moments, mut values) = (vec![Moments::NONE; width_of(source)], Vec::new());
        let mut add = |row: &[u8]| {
            numbers::decode(source.decoded_dtype(), row, &mut values);
            moments.iter_mut().zip(&values).for_each(|(moments, &value)| moments.add(value));
        };
        match split {
            Some(split) => self.read_split(source, split, add)?,
            None => self.read_rows(source, |rows| {
                rows.chunks(source.decoded_row_bytes().max(1)).for_each(&mut add);
                Ok(())
            })?,
        }
        let (shift, scale) = moments.iter().map(|each| each.shift_and_scale(standard)).unzip();
        Ok(Scaling { shift, scale })
    }

    /// Gives `sink` the split's decoded rows, each once.
    fn read_split(&self, source: &Table, split: &Table, mut sink: impl FnMut(&[u8])) -> Result<()> {
        let runs = self.work.join("runs");
        let mut sorter = Sorter::new(self.io, &runs, self.spare_bytes, self.request.threads);
        let mut rows = 0..;
        self.read_rows(split, |bytes| match split.dtype {
            Dtype::Bool => (bytes.iter().zip(&mut rows).filter(|(flag, _)| **flag != 0))
                .try_for_each(|(_, row)| sorter.push(row)),
            _ => bytes.as_chunks().0.iter().try_for_each(|&id| sorter.push(u64::from_le_bytes(id))),
        })?;
        if sorter.count() == 0 {
            fail!(
                Input,
                "{}: the split to fit on is empty. Name another, or fit on every row with --fit all.",
                self.store.path.display()
            );
        }
        let task = self.io.monitor.task("fitting", sorter.count(), "rows");
        let mut reader = Reader::new(self.io, Reader::ARENA_BYTES);
        let (mut last, mut decoded) = (None, Vec::new());
        sorter.finish(|sorted| {
            let is_new = |&row: &u64| last.replace(row) != Some(row);
            let rows: Vec<u64> = sorted.iter().copied().filter(is_new).collect();
            source.check_rows(&rows)?;
            source.read_sorted(&mut reader, &rows, |_, row| {
                sink(source.decoded(row, &mut decoded));
                Ok(())
            })?;
            task.advance(sorted.len() as u64)
        })
    }

    pub(super) fn convert(
        &self,
        source: &Table,
        scaling: Option<&Scaling>,
        out: &mut ArrayWriter,
    ) -> Result<()> {
        let (dtype, width) = (self.request.dtype, width_of(source));
        let step = ((1 << 14) / width.max(1)).max(1) * source.decoded_row_bytes();
        let (mut values, mut encoded, mut done) = (Vec::new(), Vec::new(), 0);
        self.read_rows(source, |rows| {
            rows.chunks(step).try_for_each(|rows| {
                numbers::decode(source.decoded_dtype(), rows, &mut values);
                if let Some(Scaling { shift, scale }) = scaling {
                    for row in values.chunks_exact_mut(width) {
                        for (value, (shift, scale)) in row.iter_mut().zip(shift.iter().zip(scale)) {
                            *value = (*value - shift) / scale;
                        }
                    }
                }
                encoded.resize(values.len() * dtype.bytes(), 0);
                numbers::encode(dtype, &values, &mut encoded)
                    .map_err(|at| self.too_large(((done + at) / width) as u64, values[at]))?;
                done += values.len();
                out.push(&encoded)
            })
        })
    }
}
