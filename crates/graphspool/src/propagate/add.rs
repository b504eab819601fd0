//! The inner loop: adding the rows of each run's sources to its sums.

use std::ops::Range;

use half::f16;
use rayon::prelude::*;

use super::edges::{Run, Stretch};
use super::sources::{Sources, View};
use crate::memory::prefetch;
use crate::store::Dtype;

/// Fewer are not worth waking another thread for.
const LEAST_PART_NUMBERS: usize = 1 << 15;
const PREFETCH_BYTES: usize = 512;

/// One thread's share of a stretch.
struct Part<'a> {
    runs: &'a [Run],
    /// The first edge of the first run, and the row that `sums` starts with.
    first_edge: usize,
    first_row: usize,
    sums: &'a mut [f64],
    width: usize,
}

/// A stretch's edges, and the rows that they come from.
#[derive(Clone, Copy)]
struct Terms<'a> {
    rows: View<'a>,
    sources: &'a [u32],
    weights: &'a [f64],
    /// How many edges ahead a row is fetched, and how much of it.
    ahead: usize,
    fetched_bytes: usize,
}

impl Sources {
    /// To be called in the pool whose threads are to work.
    pub fn add(&self, stretch: &Stretch, mut sums: &mut [f64]) {
        let (width, terms) = (self.width, Terms::new(self.view(), stretch));
        let share = (stretch.sources.len() / (4 * rayon::current_num_threads()))
            .max(LEAST_PART_NUMBERS / (width + 32));
        let (mut parts, mut runs) = (Vec::new(), &stretch.runs[..]);
        let (mut first_edge, mut first_row) = (0, 0);
        while !runs.is_empty() {
            let count = runs.partition_point(|run| run.end as usize <= first_edge + share).max(1);
            let own = runs.split_off(..count).expect("within");
            let (end, next_row) = (own[count - 1].end as usize, own[count - 1].row as usize + 1);
            let sums = sums.split_off_mut(..(next_row - first_row) * width).expect("within");
            parts.push(Part { runs: own, first_edge, first_row, sums, width });
            (first_edge, first_row) = (end, next_row);
        }
        parts.into_par_iter().with_max_len(1).for_each(|part| part.add(self.dtype, terms));
    }
}

impl<'a> Terms<'a> {
    fn new(rows: View<'a>, Stretch { sources, weights, .. }: &'a Stretch) -> Self {
        let fetched_bytes = rows.used.min(PREFETCH_BYTES);
        Self { rows, sources, weights, ahead: (2048 / fetched_bytes).clamp(4, 64), fetched_bytes }
    }

    /// Gives `add` the row of each edge, and what it is to be multiplied by.
    #[inline(always)]
    fn for_each(self, edges: Range<usize>, mut add: impl FnMut(&[u8], f64)) {
        for (at, &source) in (edges.start..).zip(&self.sources[edges]) {
            if let Some(&later) = self.sources.get(at + self.ahead) {
                let start = later as usize * self.rows.stride;
                let last = start + self.fetched_bytes - 1;
                prefetch(self.rows.bytes, start);
                prefetch(self.rows.bytes, last);
                let mut place = start + 64;
                while place < last {
                    prefetch(self.rows.bytes, place);
                    place += 64;
                }
            }
            let (scale, row) = self.rows.get(source);
            add(row, self.weights.get(at).map_or(scale, |weight| scale * weight));
        }
    }
}

impl Part<'_> {
    fn add(self, dtype: Dtype, terms: Terms) {
        #[cfg(target_arch = "x86_64")]
        if self.width >= 4 && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            // SAFETY: the processor has the features that the function is compiled for.
            return unsafe { vectors::add(self, dtype, terms) };
        }
        self.add_numbers(dtype, terms)
    }

    #[inline(always)]
    fn add_numbers(self, dtype: Dtype, terms: Terms) {
        macro_rules! each {
            ($read:expr) => {
                self.for_each(|sums, edges| {
                    terms.for_each(edges, |row, factor| {
                        for (sum, &bytes) in sums.iter_mut().zip(row.as_chunks().0) {
                            *sum += $read(bytes) as f64 * factor;
                        }
                    })
                })
            };
        }
        match dtype {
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

    /// Gives `add` the sums and the edges of each run.
    #[inline(always)]
    fn for_each(self, mut add: impl FnMut(&mut [f64], Range<usize>)) {
        let Self { runs, mut first_edge, first_row, sums, width } = self;
        for (number, &Run { row, end }) in runs.iter().enumerate() {
            if let Some(later) = runs.get(number + 8) {
                prefetch(sums, (later.row as usize - first_row) * width);
            }
            let edges = std::mem::replace(&mut first_edge, end as usize)..end as usize;
            add(&mut sums[(row as usize - first_row) * width..][..width], edges);
        }
    }
}

/// Four numbers at a time. With no fused multiply-add, they get the bits of `add_numbers`.
#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Dtype, Part, Terms};

    #[target_feature(enable = "avx2,f16c")]
    pub fn add(part: Part, dtype: Dtype, terms: Terms) {
        let low = |bytes: [u8; 8]| _mm_cvtsi64_si128(i64::from_le_bytes(bytes));
        let widen = |bytes| _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), low(bytes)));
        match dtype {
            Dtype::Float16 => by_width(part, terms, |bytes| _mm_cvtph_ps(low(bytes))),
            Dtype::Bfloat16 => by_width(part, terms, widen),
            Dtype::Float32 => by_width(part, terms, cast::<[u8; 16], __m128>),
            _ => part.add_numbers(dtype, terms),
        }
    }

    /// `read` turns the `N` bytes of four numbers into floats.
    #[target_feature(enable = "avx2,f16c")]
    fn by_width<const N: usize>(part: Part, terms: Terms, read: impl Fn([u8; N]) -> __m128) {
        let add = |sums, bytes, factor| {
            _mm256_add_pd(sums, _mm256_mul_pd(_mm256_cvtps_pd(read(bytes)), _mm256_set1_pd(factor)))
        };
        // The fours before the last one, which may overlap them.
        match (part.width - 1) / 4 {
            0 => in_registers::<0, N>(part, terms, add),
            1 => in_registers::<1, N>(part, terms, add),
            2 => in_registers::<2, N>(part, terms, add),
            3 => in_registers::<3, N>(part, terms, add),
            4 => in_registers::<4, N>(part, terms, add),
            5 => in_registers::<5, N>(part, terms, add),
            6 => in_registers::<6, N>(part, terms, add),
            7 => in_registers::<7, N>(part, terms, add),
            _ => in_memory(part, terms, add),
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    fn in_registers<const FOURS: usize, const N: usize>(
        part: Part,
        terms: Terms,
        add: impl Fn(__m256d, [u8; N], f64) -> __m256d,
    ) {
        part.for_each(|sums, edges| {
            let mut last = cast(*sums.last_chunk::<4>().expect("four wide"));
            let own = sums.as_chunks_mut::<4>().0.first_chunk_mut::<FOURS>().expect("so wide");
            let mut fours: [__m256d; FOURS] = own.map(cast);
            terms.for_each(edges, |row, factor| {
                let packed = row.as_chunks::<N>().0.first_chunk::<FOURS>().expect("so wide");
                for (four, &bytes) in fours.iter_mut().zip(packed) {
                    *four = add(*four, bytes, factor);
                }
                last = add(last, *row.last_chunk().expect("four wide"), factor);
            });
            *own = fours.map(cast);
            *sums.last_chunk_mut::<4>().expect("four wide") = cast(last);
        })
    }

    #[target_feature(enable = "avx2,f16c")]
    fn in_memory<const N: usize>(
        part: Part,
        terms: Terms,
        add: impl Fn(__m256d, [u8; N], f64) -> __m256d,
    ) {
        let fours = (part.width - 1) / 4;
        part.for_each(|sums, edges| {
            let mut last = cast(*sums.last_chunk::<4>().expect("four wide"));
            let own = &mut sums.as_chunks_mut::<4>().0[..fours];
            terms.for_each(edges, |row, factor| {
                for (four, &bytes) in own.iter_mut().zip(row.as_chunks::<N>().0) {
                    *four = cast(add(cast(*four), bytes, factor));
                }
                last = add(last, *row.last_chunk().expect("four wide"), factor);
            });
            *sums.last_chunk_mut::<4>().expect("four wide") = cast(last);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::sources::Scale;
    use super::*;
    use crate::base::random::Random;
    use crate::store::numbers;

    #[test]
    fn vectors_give_the_bits_of_plain_numbers() {
        let mut random = Random::new(&[7]);
        for dtype in [Dtype::Float16, Dtype::Bfloat16, Dtype::Float32] {
            for width in 1..42 {
                let mut draw = |count| -> Vec<f64> {
                    (0..count).map(|_| random.below(1 << 30) as f64 / 1e7 - 50.0).collect()
                };
                let (stride, before) = (width * dtype.bytes(), draw(3 * width));
                let mut bytes = vec![0; 9 * stride];
                numbers::encode(dtype, &draw(9 * width), &mut bytes).unwrap();
                let runs = vec![Run { row: 0, end: 4 }, Run { row: 2, end: 6 }];
                let stretch = Stretch { runs, sources: vec![1, 3, 3, 8, 0, 5], weights: draw(6) };
                let rows = View { bytes: &bytes, scale: Scale::None, stride, used: stride };
                let [fast, plain] = [true, false].map(|is_fast| {
                    let mut sums = before.clone();
                    let (runs, terms) = (&stretch.runs, Terms::new(rows, &stretch));
                    let part = Part { runs, first_edge: 0, first_row: 0, sums: &mut sums, width };
                    if is_fast {
                        part.add(dtype, terms)
                    } else {
                        part.add_numbers(dtype, terms)
                    }
                    sums
                });
                assert!(fast == plain && fast[0] != before[0] && fast[width] == before[width]);
            }
        }
    }
}
