//! The offset and the scale of each place in a row, from a sample of the rows.
//!
//! Both are quantiles, so that outliers do not move them. A value that the sample did not foresee
//! widens its own row's step, and is never clipped.

use rayon::prelude::*;

use super::super::Job;
use crate::Result;
use crate::base::random::Random;
use crate::io::Reader;
use crate::rows::Table;
use crate::store::{CodecEntry, Dtype};

/// The sample depends on neither the budget nor the threads, so the column does not.
const SAMPLE_BYTES: usize = 12 << 20;
const SAMPLE_ROWS: usize = 1 << 14;

/// A long tail would make every row that reaches into it coarse.
const TAIL: f64 = 4.0;

struct Place {
    /// A value that occurs, so that constants and the zeros of a sparse place come back exactly.
    median: f64,
    /// Nine in ten of the values that differ from the median lie within this of it, and nearly all
    /// within `TAIL` times this.
    spread: Option<f64>,
    is_sparse: bool,
}

/// Of `values`, which are reordered.
fn quantile(values: &mut [f64], thousandths: usize) -> Option<f64> {
    let at = values.len().checked_sub(1)? * thousandths / 1000;
    Some(*values.select_nth_unstable_by(at, f64::total_cmp).1)
}

impl Place {
    fn of(mut values: Vec<f64>) -> Self {
        values.retain(|value| value.is_finite());
        let (count, median) = (values.len(), quantile(&mut values, 500).unwrap_or(0.0));
        values.retain(|&value| value != median);
        values.iter_mut().for_each(|value| *value = (*value - median).abs().min(f64::MAX));
        let (most, is_sparse) = (quantile(&mut values, 900), 2 * values.len() < count);
        // A mark for missing values, however common, is no tail.
        values.sort_unstable_by(f64::total_cmp);
        values.dedup();
        let spread = most.zip(quantile(&mut values, 999)).map(|(most, all)| most.max(all / TAIL));
        Self { median, spread, is_sparse }
    }
}

/// For a place that never varies in the sample. It is taken for a rare word among other words or,
/// without any, for the finest place: a spread that is too wide would round its values away.
fn unseen_spread(places: &[Place]) -> f64 {
    let mut sparse: Vec<f64> =
        places.iter().filter(|of| of.is_sparse).filter_map(|of| of.spread).collect();
    let finest = places.iter().filter_map(|of| of.spread).reduce(f64::min);
    quantile(&mut sparse, 500).or(finest).unwrap_or(1.0)
}

impl Job<'_> {
    pub(super) fn fit_codec(&self, source: &Table, bits: u8) -> Result<CodecEntry> {
        let (dtype, row_bytes) = (source.decoded_dtype(), source.decoded_row_bytes());
        let sample = self.sample(source)?;
        let place = |at: usize| {
            let mut bytes = Vec::new();
            for row in sample.chunks_exact(row_bytes) {
                bytes.extend_from_slice(&row[at * dtype.bytes()..][..dtype.bytes()]);
            }
            Place::of(dtype.to_floats(&bytes))
        };
        let width = row_bytes / dtype.bytes();
        let places: Vec<Place> =
            self.pool.install(|| (0..width).into_par_iter().map(place).collect());
        // A value at its spread then has the greatest code at a step of 1, as ones among zeros do.
        let (unseen, greatest) =
            (unseen_spread(&places), f64::from(CodecEntry::greatest_code(bits)));
        let scales = places.iter().map(|of| of.spread.unwrap_or(unseen) / greatest);
        let offsets = places.iter().map(|of| of.median);
        let (offsets, scales) = match dtype {
            Dtype::Float64 => (
                offsets.flat_map(f64::to_le_bytes).collect(),
                scales.flat_map(|of| of.max(f64::MIN_POSITIVE).to_le_bytes()).collect(),
            ),
            _ => (
                offsets.flat_map(|of| (of as f32).to_le_bytes()).collect(),
                scales.flat_map(|of| (of as f32).max(f32::MIN_POSITIVE).to_le_bytes()).collect(),
            ),
        };
        Ok(CodecEntry { bits, offsets, scales })
    }

    /// One row at random from each of many equal stretches, since rows may be sorted or periodic.
    fn sample(&self, source: &Table) -> Result<Vec<u8>> {
        let wanted = (SAMPLE_BYTES / source.decoded_row_bytes()).min(SAMPLE_ROWS);
        let (count, mut random) = (source.rows().min(wanted as u64), Random::new(&[]));
        let start =
            |at: u64| (u128::from(at) * u128::from(source.rows()) / u128::from(count)) as u64;
        let rows: Vec<u64> =
            (0..count).map(|at| start(at) + random.below(start(at + 1) - start(at))).collect();
        let mut sample = vec![0; rows.len() * source.decoded_row_bytes()];
        let mut reader = Reader::new(self.io, Reader::ARENA_BYTES);
        source
            .decoding(&rows, &mut sample, |rows, out| source.read_into(&mut reader, rows, out))?;
        Ok(sample)
    }
}
