//! Reducing groups of scattered rows to one row each, where they lie.
//!
//! Each place of a row is reduced on its own, in the order of its group. So the bits depend on
//! neither the width of the vectors nor the number of threads.

mod kernel;
mod lanes;

use rayon::ThreadPool;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Codec;
use super::gather::Rows;
use crate::Result;
use crate::base::error::fail;
use crate::store::Dtype;

/// About how much one thread reads before it looks for more work.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reduction {
    Mean,
    Sum,
    Max,
}

impl Reduction {
    pub const ALL: [Self; 3] = [Self::Mean, Self::Sum, Self::Max];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::Sum => "sum",
            Self::Max => "max",
        }
    }
}

/// How the rows of one column of floats are folded.
#[derive(Clone, Copy)]
pub struct Fold<'a> {
    pub reduction: Reduction,
    pub dtype: Dtype,
    pub row_bytes: usize,
    /// Turns each stored row into one of that type and size.
    pub codec: Option<&'a Codec>,
    /// How messages name the column.
    pub label: &'a str,
}

/// Some groups, and a row of `out` for each.
struct Chunk<'a> {
    out: &'a mut [u8],
    sizes: &'a [u64],
    rows: Rows<'a>,
}

/// Finite numbers gave an infinite result.
struct Overflow;

impl Fold<'_> {
    /// Fills `out` with a row for each group. The groups follow one another in `rows`, and none
    /// is empty.
    pub fn run(
        &self,
        out: &mut [u8],
        sizes: &[u64],
        rows: Rows,
        threads: Option<&ThreadPool>,
    ) -> Result<()> {
        assert_eq!(out.len(), sizes.len() * self.row_bytes);
        if out.is_empty() {
            return Ok(());
        }
        let fold = |chunk| lanes::fold_fastest(self, chunk);
        let folded = match threads {
            Some(threads) if rows.slots.len() * self.row_bytes > 2 * CHUNK_BYTES => {
                let chunks = self.split(Chunk { out, sizes, rows });
                threads.install(|| chunks.into_par_iter().with_max_len(1).try_for_each(fold))
            }
            _ => fold(Chunk { out, sizes, rows }),
        };
        if folded.is_err() {
            let (label, dtype) = (self.label, self.dtype.name());
            let (held, wider) = match (self.dtype, self.reduction) {
                (Dtype::Float16, _) => (&*dtype, "`graphspool derive cast` it to float32, or "),
                (Dtype::Float64, _) => (&*dtype, ""),
                (_, Reduction::Mean) => ("float32", "`graphspool derive cast` it to float64, or "),
                _ => (&*dtype, "`graphspool derive cast` it to float64, or "),
            };
            fail!(
                Input,
                "{label}: the sum of a node's neighbours is too large for {held}. To fold this \
                 column, {wider}scale it down. Otherwise leave it out with columns=."
            );
        }
        Ok(())
    }

    fn split<'a>(&self, Chunk { mut out, mut sizes, rows }: Chunk<'a>) -> Vec<Chunk<'a>> {
        let (mut chunks, mut slots) = (Vec::new(), rows.slots);
        while !sizes.is_empty() {
            let (mut groups, mut members) = (0, 0);
            while groups < sizes.len() && members * self.row_bytes.max(64) < CHUNK_BYTES {
                members += sizes[groups] as usize;
                groups += 1;
            }
            chunks.push(Chunk {
                out: out.split_off_mut(..groups * self.row_bytes).expect("a row for each"),
                sizes: sizes.split_off(..groups).expect("counted above"),
                rows: Rows { slots: slots.split_off(..members).expect("a slot for each"), ..rows },
            });
        }
        chunks
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;
    use crate::base::random::Random;
    use crate::memory::thread_pool;
    use crate::store::CodecEntry;

    const FLOATS: [Dtype; 4] = [Dtype::Float16, Dtype::Bfloat16, Dtype::Float32, Dtype::Float64];

    fn bytes_of(dtype: Dtype, value: f64) -> Vec<u8> {
        let single = if value.is_nan() { f32::NAN } else { value as f32 };
        match dtype {
            Dtype::Float16 => f16::from_f32_const(single).to_le_bytes().into(),
            Dtype::Bfloat16 => bf16::from_f32_const(single).to_le_bytes().into(),
            Dtype::Float32 => single.to_le_bytes().into(),
            _ => if value.is_nan() { f64::NAN } else { value }.to_le_bytes().into(),
        }
    }

    /// One number at a time. f64 holds enough of a sum or quotient of f32s to round it right.
    fn plain(fold: &Fold, sizes: &[u64], mut slots: &[u64], table: &[u8]) -> Vec<u8> {
        let round = |sum: f64| if fold.dtype == Dtype::Float64 { sum } else { (sum as f32).into() };
        let (numbers, width) = (fold.dtype.to_floats(table), fold.row_bytes / fold.dtype.bytes());
        let mut out = Vec::new();
        for &size in sizes {
            let group = slots.split_off(..size as usize).unwrap();
            for place in 0..width {
                let values = group.iter().map(|&slot| numbers[slot as usize * width + place]);
                let result = values.reduce(|a, b| match fold.reduction {
                    Reduction::Max if b > a || b.is_nan() => b,
                    Reduction::Max => a,
                    _ => round(a + b),
                });
                let divisor = if fold.reduction == Reduction::Mean { size as f64 } else { 1.0 };
                out.extend(bytes_of(fold.dtype, result.unwrap() / divisor));
            }
        }
        out
    }

    #[test]
    fn every_path_gives_the_plain_bits() {
        let (threads, mut random) = (thread_pool(3).unwrap(), Random::new(&[1]));
        let odd = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 6e-8, 1e-40];
        for (width, groups) in [(1, 6000), (7, 40), (8, 40), (33, 40), (100, 40), (771, 250)] {
            for (dtype, reduction) in FLOATS.iter().flat_map(|&a| Reduction::ALL.map(|b| (a, b))) {
                let mut number = |_| match random.below(600) as usize {
                    at @ ..8 => bytes_of(dtype, odd[at]),
                    at => {
                        bytes_of(dtype, (random.fraction() - 0.5) * 2f64.powi(9 - at as i32 % 30))
                    }
                };
                let table: Vec<u8> = (0..50 * width).flat_map(&mut number).collect();
                let sizes: Vec<u64> = (0..groups).map(|_| 1 + random.below(12)).collect();
                let slots: Vec<u64> = (0..sizes.iter().sum()).map(|_| random.below(50)).collect();
                let fold = Fold {
                    reduction,
                    dtype,
                    row_bytes: width * dtype.bytes(),
                    codec: None,
                    label: "x",
                };
                let (hot, cold) = table.split_at(19 * fold.row_bytes);
                let (rows, expected) =
                    (Rows { hot, cold, slots: &slots }, plain(&fold, &sizes, &slots, &table));
                let mut outs = [1, 2, 3].map(|byte| vec![byte; expected.len()]);
                fold.run(&mut outs[0], &sizes, rows, None).unwrap();
                fold.run(&mut outs[1], &sizes, rows, Some(&threads)).unwrap();
                let chunk = Chunk { out: &mut outs[2], sizes: &sizes, rows };
                assert!(lanes::fold_portably(&fold, chunk).is_ok());
                assert!(outs.iter().all(|out| *out == expected), "{dtype:?} {reduction:?} {width}");
            }
        }
    }

    #[test]
    fn quantised_rows_fold_as_their_decoded_values() {
        let mut random = Random::new(&[2]);
        for (dtype, bits) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 8), (dtype, 4)]) {
            for width in [2, 7, 8, 9, 131, 256] {
                let mut number = |_| bytes_of(CodecEntry::arithmetic(dtype), random.fraction());
                let [offsets, scales] = [0; 2].map(|_| (0..width).flat_map(&mut number).collect());
                let codec = Codec::new(CodecEntry { bits, offsets, scales }, dtype, &[width]);
                let (stored_bytes, row_bytes) =
                    (codec.stored_row_bytes(), codec.decoded_row_bytes());
                let mut stored: Vec<u8> =
                    (0..40 * stored_bytes).map(|_| random.bits() as u8).collect();
                for (at, row) in stored.chunks_mut(stored_bytes).enumerate() {
                    // A step near 1, whose sign marks the first row as not finite, and a kept place.
                    let step = if at == 0 { 0xbf } else { 0x3f };
                    row[1..4].copy_from_slice(&[step, random.below(width) as u8, 0]);
                    let kept = bytes_of(dtype, 900.0 * random.fraction());
                    row[CodecEntry::KEPT_VALUE_AT..][..kept.len()].copy_from_slice(&kept);
                }
                let mut table = vec![0; 40 * row_bytes];
                codec.decode_rows(&stored, &mut table);
                let sizes: Vec<u64> = (0..20).map(|_| 1 + random.below(9)).collect();
                let slots: Vec<u64> = (0..sizes.iter().sum()).map(|_| random.below(40)).collect();
                let (hot, cold) = stored.split_at(13 * stored_bytes);
                let rows = Rows { hot, cold, slots: &slots };
                for reduction in Reduction::ALL {
                    let codec = Some(&codec);
                    let fold = Fold { reduction, dtype, row_bytes, codec, label: "x" };
                    let expected = plain(&fold, &sizes, &slots, &table);
                    let mut outs = [1, 2].map(|byte| vec![byte; expected.len()]);
                    fold.run(&mut outs[0], &sizes, rows, None).unwrap();
                    let chunk = Chunk { out: &mut outs[1], sizes: &sizes, rows };
                    assert!(lanes::fold_portably(&fold, chunk).is_ok());
                    assert!(outs.iter().all(|out| *out == expected), "{dtype:?} {bits} {width}");
                }
            }
        }
    }

    #[test]
    fn only_finite_numbers_can_overflow() {
        for (dtype, large) in FLOATS.into_iter().zip([6e4, 3e38, 3e38, 1e308]) {
            let run = |reduction, values: [f64; 4]| {
                let hot: Vec<u8> = values.iter().flat_map(|&of| bytes_of(dtype, of)).collect();
                let fold = Fold {
                    reduction,
                    dtype,
                    row_bytes: 2 * dtype.bytes(),
                    codec: None,
                    label: "x",
                };
                let rows = Rows { hot: &hot, cold: &[], slots: &[0, 1] };
                fold.run(&mut vec![0; fold.row_bytes], &[2], rows, None).is_ok()
            };
            assert!(!run(Reduction::Sum, [1.0, -large, 1.0, -large]));
            assert!(!run(Reduction::Sum, [f64::INFINITY, large, 1.0, large]));
            assert!(run(Reduction::Sum, [1.0, large, 1.0, f64::INFINITY]));
            assert!(run(Reduction::Max, [1.0, large, 1.0, large]));
            assert_eq!(run(Reduction::Mean, [1.0, large, 1.0, large]), dtype == Dtype::Float16);
        }
    }
}
