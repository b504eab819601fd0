//! The inner loop: adding the rows of each run's sources to its sums.

use half::f16;
use rayon::prelude::*;

use super::edges::{Run, Stretch};
use crate::memory::prefetch;
use crate::store::Dtype;

/// Fewer are not worth waking another thread for.
const LEAST_PART_NUMBERS: usize = 1 << 15;
const PREFETCH_BYTES: usize = 512;

/// Consecutive rows of a slice, in memory.
pub struct Sources<'a> {
    pub bytes: &'a [u8],
    pub dtype: Dtype,
    pub width: usize,
    pub scales: &'a Scales,
}

/// What each source's row is multiplied by.
pub enum Scales {
    None,
    Single(Vec<f32>),
    Double(Vec<f64>),
}

/// One thread's share of a stretch.
struct Part<'a> {
    runs: &'a [Run],
    /// The first edge of the first run, and the row that `sums` starts with.
    first_edge: usize,
    first_row: usize,
    sums: &'a mut [f64],
}

impl Sources<'_> {
    /// To be called in the pool whose threads are to work.
    pub fn add(&self, stretch: &Stretch, mut sums: &mut [f64]) {
        let share = (stretch.sources.len() / (4 * rayon::current_num_threads()))
            .max(LEAST_PART_NUMBERS / (self.width + 32));
        let (mut parts, mut runs) = (Vec::new(), &stretch.runs[..]);
        let (mut first_edge, mut first_row) = (0, 0);
        while !runs.is_empty() {
            let count = runs.partition_point(|run| run.end as usize <= first_edge + share).max(1);
            let own = runs.split_off(..count).expect("within");
            let (end, next_row) = (own[count - 1].end as usize, own[count - 1].row as usize + 1);
            let sums = sums.split_off_mut(..(next_row - first_row) * self.width).expect("within");
            parts.push(Part { runs: own, first_edge, first_row, sums });
            (first_edge, first_row) = (end, next_row);
        }
        parts.into_par_iter().with_max_len(1).for_each(|part| {
            let edges = part.first_edge..part.runs[part.runs.len() - 1].end as usize;
            let sources = &stretch.sources[edges.clone()];
            let weights = stretch.weights.get(edges).unwrap_or_default();
            let scaled = self.scales.times(sources, weights);
            self.add_part(part, sources, scaled.as_deref().unwrap_or(weights));
        });
    }

    fn add_part(&self, part: Part, sources: &[u32], factors: &[f64]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            // SAFETY: the processor has the features that the function is compiled for.
            return unsafe { self.add_vectors(part, sources, factors) };
        }
        self.add_numbers(part, sources, factors)
    }

    /// It has no fused multiply-add, so it gives the bits of `add_numbers`.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,f16c")]
    fn add_vectors(&self, part: Part, sources: &[u32], factors: &[f64]) {
        use std::arch::x86_64::*;

        use bytemuck::cast;

        macro_rules! by_fours {
            ($bytes:literal, $four:expr, $one:expr) => {
                self.each_edge(part, sources, factors, |sums, row, factor| {
                    let (fours, rest) = sums.as_chunks_mut::<4>();
                    let (packed, last) = row.as_chunks::<{ 4 * $bytes }>();
                    let wide = _mm256_set1_pd(factor);
                    for (sums, &packed) in fours.iter_mut().zip(packed) {
                        let product = _mm256_mul_pd(_mm256_cvtps_pd($four(packed)), wide);
                        *sums = cast(_mm256_add_pd(cast(*sums), product));
                    }
                    for (sum, &bytes) in rest.iter_mut().zip(last.as_chunks::<$bytes>().0).take(3) {
                        *sum += f64::from($one(bytes)) * factor;
                    }
                })
            };
        }
        let low = |bytes: [u8; 8]| _mm_cvtsi64_si128(i64::from_le_bytes(bytes));
        match self.dtype {
            Dtype::Float16 => by_fours!(2, |bytes| _mm_cvtph_ps(low(bytes)), |bytes| {
                _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(u16::from_le_bytes(bytes).into())))
            }),
            Dtype::Bfloat16 => by_fours!(
                2,
                |bytes| _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), low(bytes))),
                |[a, b]: [u8; 2]| f32::from_le_bytes([0, 0, a, b])
            ),
            Dtype::Float32 => by_fours!(4, cast::<[u8; 16], __m128>, f32::from_le_bytes),
            _ => self.add_numbers(part, sources, factors),
        }
    }

    #[inline(always)]
    fn add_numbers(&self, part: Part, sources: &[u32], factors: &[f64]) {
        macro_rules! each {
            ($read:expr) => {
                self.each_edge(part, sources, factors, |sums, row, factor| {
                    for (sum, &bytes) in sums.iter_mut().zip(row.as_chunks().0) {
                        *sum += $read(bytes) as f64 * factor;
                    }
                })
            };
        }
        match self.dtype {
            Dtype::Float16 => each!(|bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::Bfloat16 => each!(|[a, b]: [u8; 2]| f32::from_le_bytes([0, 0, a, b])),
            Dtype::Float32 => each!(f32::from_le_bytes),
            Dtype::Float64 => each!(f64::from_le_bytes),
            Dtype::Bool | Dtype::Uint8 => each!(u8::from_le_bytes),
            Dtype::Int8 => each!(i8::from_le_bytes),
            Dtype::Int16 => each!(i16::from_le_bytes),
            Dtype::Int32 => each!(i32::from_le_bytes),
            Dtype::Int64 => each!(i64::from_le_bytes),
            Dtype::Uint16 => each!(u16::from_le_bytes),
            Dtype::Uint32 => each!(u32::from_le_bytes),
            Dtype::Uint64 => each!(u64::from_le_bytes),
        }
    }

    /// `sources` and `factors`, which may be empty, are those of the part's edges.
    #[inline(always)]
    fn each_edge(
        &self,
        Part { runs, first_edge, first_row, sums }: Part,
        sources: &[u32],
        factors: &[f64],
        add: impl Fn(&mut [f64], &[u8], f64),
    ) {
        let (width, row_bytes) = (self.width, self.width * self.dtype.bytes());
        let fetched = row_bytes.min(PREFETCH_BYTES);
        let ahead = (2048 / fetched).clamp(4, 24);
        let mut start = 0;
        for (number, run) in runs.iter().enumerate() {
            if let Some(later) = runs.get(number + 8) {
                prefetch(sums, (later.row as usize - first_row) * width);
            }
            let sums = &mut sums[(run.row as usize - first_row) * width..][..width];
            let end = run.end as usize - first_edge;
            for at in std::mem::replace(&mut start, end)..end {
                if let Some(&later) = sources.get(at + ahead) {
                    let (mut place, last) = (later as usize * row_bytes, fetched - 1);
                    prefetch(self.bytes, place + last);
                    for _ in 0..last.div_ceil(64) {
                        prefetch(self.bytes, place);
                        place += 64;
                    }
                }
                let row = &self.bytes[sources[at] as usize * row_bytes..][..row_bytes];
                add(sums, row, factors.get(at).copied().unwrap_or(1.0));
            }
        }
    }
}

impl Scales {
    /// Those of the symmetric norm, for a result of `dtype`.
    pub fn for_results(dtype: Dtype) -> Self {
        if dtype == Dtype::Float64 { Self::Double(Vec::new()) } else { Self::Single(Vec::new()) }
    }

    pub fn item_bytes(&self) -> u64 {
        match self {
            Self::None => 0,
            Self::Single(_) => 4,
            Self::Double(_) => 8,
        }
    }

    /// Empties it, with room for `count`.
    pub fn reset(&mut self, count: usize) {
        match self {
            Self::None => {}
            Self::Single(scales) => *scales = Vec::with_capacity(count),
            Self::Double(scales) => *scales = Vec::with_capacity(count),
        }
    }

    pub fn extend(&mut self, degrees: &[f64]) {
        let roots = degrees.iter().map(|&degree| inverse_root(degree));
        match self {
            Self::None => {}
            Self::Single(scales) => scales.extend(roots.map(|root| root as f32)),
            Self::Double(scales) => scales.extend(roots),
        }
    }

    /// The scale of each source, times its weight if there are weights.
    fn times(&self, sources: &[u32], weights: &[f64]) -> Option<Vec<f64>> {
        let mut factors: Vec<f64> = match self {
            Self::None => return None,
            Self::Single(scales) => sources.iter().map(|&at| scales[at as usize].into()).collect(),
            Self::Double(scales) => sources.iter().map(|&at| scales[at as usize]).collect(),
        };
        factors.iter_mut().zip(weights).for_each(|(factor, weight)| *factor *= weight);
        Some(factors)
    }
}

/// A node without edges sends and gets nothing.
pub fn inverse_root(degree: f64) -> f64 {
    if degree == 0.0 { 0.0 } else { 1.0 / degree.sqrt() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;
    use crate::store::numbers;

    #[test]
    fn vectors_give_the_bits_of_plain_numbers() {
        let mut random = Random::new(&[7]);
        for dtype in [Dtype::Float16, Dtype::Bfloat16, Dtype::Float32] {
            for width in 1..20 {
                let mut draw = |count| -> Vec<f64> {
                    (0..count).map(|_| random.below(1 << 30) as f64 / 1e7 - 50.0).collect()
                };
                let (mut bytes, factors) = (vec![0; 9 * width * dtype.bytes()], draw(6));
                numbers::encode(dtype, &draw(9 * width), &mut bytes).unwrap();
                let rows = Sources { bytes: &bytes, dtype, width, scales: &Scales::None };
                let runs = [Run { row: 0, end: 4 }, Run { row: 2, end: 6 }];
                let [fast, plain] = [true, false].map(|is_fast| {
                    let (mut sums, sources) = (vec![0.0; 3 * width], [1, 3, 3, 8, 0, 5]);
                    let part = Part { runs: &runs, first_edge: 0, first_row: 0, sums: &mut sums };
                    match is_fast {
                        true => rows.add_part(part, &sources, &factors),
                        false => rows.add_numbers(part, &sources, &factors),
                    }
                    sums
                });
                assert!(fast == plain && fast[0] != 0.0 && fast[width] == 0.0);
            }
        }
    }
}
