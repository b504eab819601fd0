//! Decoding eight values at a time, with AVX2 and F16C.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Places, Row};
use crate::store::{CodecEntry, Dtype};

pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
}

/// As `decode_as`. Returns how many places it did: whole eights, or none on another processor.
#[inline]
pub fn decode(dtype: Dtype, widens: bool, row: Row, places: &Places<f32>, out: &mut [u8]) -> usize {
    if !is_available() {
        return 0;
    }
    // SAFETY: the processor has the features that the function is compiled for.
    unsafe { decode_eights(dtype, widens, row, places, out) };
    places.offsets.len() / 8 * 8
}

#[target_feature(enable = "avx2,f16c")]
fn decode_eights(dtype: Dtype, widens: bool, row: Row, places: &Places<f32>, out: &mut [u8]) {
    let to_f16 = |values| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
    // To the nearest, and on a tie to the even one. The result is in the upper half of each lane.
    let to_bf16 = |values| {
        let bits = _mm256_castps_si256(values);
        let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd)
    };
    match (dtype, widens) {
        (Dtype::Float16, false) => write::<16>(row, places, out, |values| cast(to_f16(values))),
        (Dtype::Float16, true) => {
            write::<32>(row, places, out, |values| cast(_mm256_cvtph_ps(to_f16(values))))
        }
        (Dtype::Bfloat16, false) => write::<16>(row, places, out, |values| {
            let [low, high]: [__m128i; 2] = cast(_mm256_srli_epi32::<16>(to_bf16(values)));
            cast(_mm_packus_epi32(low, high))
        }),
        (Dtype::Bfloat16, true) => write::<32>(row, places, out, |values| {
            cast(_mm256_and_si256(to_bf16(values), _mm256_set1_epi32(!0xffff)))
        }),
        _ => write::<32>(row, places, out, cast),
    }
}

/// Reads float16 values, and returns how many, as `decode` does.
#[inline]
pub fn widen(halves: &[u8], out: &mut [f32]) -> usize {
    if !is_available() {
        return 0;
    }
    // SAFETY: the processor has the features that the function is compiled for.
    unsafe { widen_eights(halves, out) };
    out.len() / 8 * 8
}

#[target_feature(enable = "avx2,f16c")]
fn widen_eights(halves: &[u8], out: &mut [f32]) {
    for (out, &halves) in out.as_chunks_mut::<8>().0.iter_mut().zip(halves.as_chunks::<16>().0) {
        *out = cast(_mm256_cvtph_ps(cast(halves)));
    }
}

/// `convert` turns eight values into their bytes.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn write<const BYTES: usize>(
    row: Row,
    places: &Places<f32>,
    out: &mut [u8],
    convert: impl Fn(__m256) -> [u8; BYTES],
) {
    if row.bits == 8 {
        let unpack = |codes| _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(codes)));
        return write_unpacked(row, places, out, unpack, convert);
    }
    let shifts = _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0);
    let unpack = |codes| {
        let all = _mm256_set1_epi32(i32::from_le_bytes(codes));
        _mm256_srai_epi32::<28>(_mm256_sllv_epi32(all, shifts))
    };
    write_unpacked(row, places, out, unpack, convert);
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
fn write_unpacked<const BITS: usize, const BYTES: usize>(
    row: Row,
    places: &Places<f32>,
    out: &mut [u8],
    unpack: impl Fn([u8; BITS]) -> __m256i,
    convert: impl Fn(__m256) -> [u8; BYTES],
) {
    let step = _mm256_set1_ps(row.step);
    let places = places.offsets.as_chunks::<8>().0.iter().zip(places.scales.as_chunks::<8>().0);
    let decoded =
        row.codes.as_chunks().0.iter().zip(places).map(|(&codes, (&offsets, &scales))| {
            let codes = _mm256_cvtepi32_ps(unpack(codes));
            let deviations = _mm256_mul_ps(_mm256_mul_ps(codes, step), cast(scales));
            (codes, _mm256_add_ps(cast(offsets), deviations))
        });
    let eights = out.as_chunks_mut().0.iter_mut().zip(decoded);
    if !row.has_non_finite {
        for (out, (_, values)) in eights {
            *out = convert(values);
        }
        return;
    }
    let greatest = f32::from(CodecEntry::greatest_code(BITS as u8));
    let meanings =
        [(-greatest - 1.0, f32::NAN), (-greatest, f32::NEG_INFINITY), (greatest, f32::INFINITY)];
    for (out, (codes, mut values)) in eights {
        for (code, value) in meanings {
            let has_code = _mm256_cmp_ps::<_CMP_EQ_OQ>(codes, _mm256_set1_ps(code));
            values = _mm256_blendv_ps(values, _mm256_set1_ps(value), has_code);
        }
        *out = convert(values);
    }
}
