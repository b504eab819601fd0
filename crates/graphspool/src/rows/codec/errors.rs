//! How far decoded values lie from those that were encoded.

use serde::Serialize;

use super::Codec;
use crate::store::CodecEntry;

/// Ordinary rows have steps of 1 to 3.
const COARSE_STEP: f32 = 16.0;

/// Sums for each place, over its finite values and in its scale.
#[derive(Clone)]
pub struct Errors {
    rows: u64,
    coarse_rows: u64,
    non_finite: Vec<u64>,
    deviations: Vec<f64>,
    squared_deviations: Vec<f64>,
    squared_errors: Vec<f64>,
    /// The bits of an f32, which are ordered as it is.
    largest_errors: Vec<u32>,
}

/// `docs/derived.md` says what each figure means.
#[derive(Default, Serialize)]
pub struct ErrorReport {
    pub relative: f64,
    worst_relative: f64,
    worst_place: usize,
    rms: f64,
    max: f64,
    pub coarse_rows: u64,
}

impl Errors {
    pub fn new(width: usize) -> Self {
        Self {
            rows: 0,
            coarse_rows: 0,
            non_finite: vec![0; width],
            deviations: vec![0.0; width],
            squared_deviations: vec![0.0; width],
            squared_errors: vec![0.0; width],
            largest_errors: vec![0; width],
        }
    }

    #[inline(always)]
    pub(super) fn add_row(&mut self, step: f32, deviations: &[f32], errors: &[f32]) {
        self.rows += 1;
        self.coarse_rows += u64::from(step > COARSE_STEP);
        let sums = self.deviations.iter_mut().zip(&mut self.squared_deviations);
        for ((sum, squares), &deviation) in sums.zip(deviations) {
            *sum += f64::from(deviation);
            *squares += f64::from(deviation) * f64::from(deviation);
        }
        let sums = self.squared_errors.iter_mut().zip(&mut self.largest_errors);
        for ((squares, largest), &error) in sums.zip(errors) {
            *squares += f64::from(error) * f64::from(error);
            *largest = error.abs().to_bits().max(*largest);
        }
    }

    /// Says which places of the latest row are not finite, and were added as zeros.
    #[inline(always)]
    pub(super) fn leave_out(&mut self, places: impl Iterator<Item = bool>) {
        self.non_finite
            .iter_mut()
            .zip(places)
            .for_each(|(count, is_out)| *count += u64::from(is_out));
    }

    /// For all the rows of `parts`.
    pub fn report(parts: &[Self], codec: &Codec) -> ErrorReport {
        let scales = CodecEntry::arithmetic(codec.dtype).to_floats(&codec.entry.scales);
        // Squares are taken in this unit, since they might overflow.
        let unit = scales.iter().copied().fold(0.0, f64::max);
        let coarse_rows = parts.iter().map(|of| of.coarse_rows).sum();
        let mut report = ErrorReport { coarse_rows, ..ErrorReport::default() };
        let (mut values, mut squares, mut varying, mut relative_squares) = (0.0, 0.0, 0.0, 0.0);
        for (at, scale) in scales.iter().enumerate() {
            let total = |of: &dyn Fn(&Self) -> f64| parts.iter().map(of).sum::<f64>();
            let count = total(&|of| (of.rows - of.non_finite[at]) as f64);
            let errors = total(&|of| of.squared_errors[at]);
            let largest = parts.iter().map(|of| of.largest_errors[at]).fold(0, u32::max);
            report.max = report.max.max(f64::from(f32::from_bits(largest)) * scale);
            (values, squares) = (values + count, squares + errors * (scale / unit).powi(2));
            let variation = total(&|of| of.squared_deviations[at])
                - total(&|of| of.deviations[at]).powi(2) / count;
            if variation > 0.0 {
                (varying, relative_squares) =
                    (varying + 1.0, relative_squares + errors / variation);
                let relative = (errors / variation).sqrt();
                if relative > report.worst_relative {
                    (report.worst_relative, report.worst_place) = (relative, at);
                }
            }
        }
        report.relative = (relative_squares / f64::max(varying, 1.0)).sqrt();
        report.rms = (squares / f64::max(values, 1.0)).sqrt() * unit;
        report
    }
}
