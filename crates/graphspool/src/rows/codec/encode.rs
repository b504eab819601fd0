//! Turning rows of floats into stored rows. Each is decoded again, to measure its error.
//!
//! The loops compare floats by their bits, since the compiler vectorises only the greatest of
//! integers. Only the speed depends on the processor.

use std::ops::{Mul, Sub};

use half::{bf16, f16};

use super::{AnyPlaces, Codec, Errors, Places};
use crate::store::{CodecEntry, Dtype};

const SIGN: u32 = 1 << 31;
/// So that its inverse is finite.
const LEAST_STEP: f32 = 1e-30;
/// Adding this rounds a small number, and leaves it in the lowest bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// A row whose values lie so far from their offsets that no step reaches them.
pub struct TooFar {
    pub row: usize,
}

/// The type in which a codec computes.
trait Float: bytemuck::Pod + Sub<Output = Self> + Mul<Output = Self> {
    fn inverse(self) -> Self;
    fn is_finite(self) -> bool;
    fn to_f32(self) -> f32;
    fn read(dtype: Dtype, bytes: &[u8], out: &mut [Self]);
    fn decode(codec: &Codec, stored: &[u8], out: &mut [Self]);
}

impl Float for f32 {
    fn inverse(self) -> Self {
        1.0 / self
    }

    #[inline(always)]
    fn is_finite(self) -> bool {
        self.is_finite()
    }

    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline(always)]
    fn read(dtype: Dtype, bytes: &[u8], out: &mut [Self]) {
        let halves = bytes.as_chunks().0;
        match dtype {
            Dtype::Float16 => {
                #[cfg(target_arch = "x86_64")]
                let done = super::avx2::widen(bytes, out);
                #[cfg(not(target_arch = "x86_64"))]
                let done = 0;
                for (out, &half) in out[done..].iter_mut().zip(&halves[done..]) {
                    *out = f16::from_le_bytes(half).to_f32();
                }
            }
            Dtype::Bfloat16 => {
                for (out, &half) in out.iter_mut().zip(halves) {
                    *out = f32::from_bits(u32::from(u16::from_le_bytes(half)) << 16);
                }
            }
            _ => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
        }
    }

    fn decode(codec: &Codec, stored: &[u8], out: &mut [Self]) {
        codec.decode_f32(stored, out);
    }
}

impl Float for f64 {
    fn inverse(self) -> Self {
        1.0 / self
    }

    #[inline(always)]
    fn is_finite(self) -> bool {
        self.is_finite()
    }

    #[inline(always)]
    fn to_f32(self) -> f32 {
        self as f32
    }

    fn read(_: Dtype, bytes: &[u8], out: &mut [Self]) {
        bytemuck::cast_slice_mut(out).copy_from_slice(bytes);
    }

    fn decode(codec: &Codec, stored: &[u8], out: &mut [Self]) {
        codec.decode(stored, bytemuck::cast_slice_mut(out));
    }
}

impl Codec {
    /// What one call of `encode_rows` holds for each place in a row, with its `Errors`.
    pub const ENCODING_BYTES_PER_PLACE: usize = 72;

    /// Encodes rows of `dtype()` that lie end to end, and adds them to `errors`.
    pub fn encode_rows(
        &self,
        rows: &[u8],
        out: &mut [u8],
        errors: &mut Errors,
    ) -> Result<(), TooFar> {
        assert_eq!(rows.len() / self.decoded_row_bytes() * self.stored_row_bytes(), out.len());
        #[cfg(target_arch = "x86_64")]
        if super::avx2::is_available() {
            // SAFETY: the processor has the features that the function is compiled for.
            return unsafe { self.encode_with_avx2(rows, out, errors) };
        }
        self.encode_plainly(rows, out, errors)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,f16c")]
    fn encode_with_avx2(
        &self,
        rows: &[u8],
        out: &mut [u8],
        errors: &mut Errors,
    ) -> Result<(), TooFar> {
        self.encode_plainly(rows, out, errors)
    }

    #[inline(always)]
    fn encode_plainly(
        &self,
        rows: &[u8],
        out: &mut [u8],
        errors: &mut Errors,
    ) -> Result<(), TooFar> {
        match &self.places {
            AnyPlaces::Single(places) => Encoder::new(self, places).encode_rows(rows, out, errors),
            AnyPlaces::Double(places) => Encoder::new(self, places).encode_rows(rows, out, errors),
        }
    }
}

/// The row in hand, in each of its forms.
struct Encoder<'a, T> {
    codec: &'a Codec,
    offsets: &'a [T],
    inverse_scales: Vec<T>,
    values: Vec<T>,
    /// From the offsets, in scales. Zero where the value is not finite.
    deviations: Vec<f32>,
    /// An even number of them.
    codes: Vec<i8>,
    decoded: Vec<T>,
    /// In scales too.
    differences: Vec<f32>,
}

impl<'a, T: Float> Encoder<'a, T> {
    fn new(codec: &'a Codec, Places { offsets, scales }: &'a Places<T>) -> Self {
        Self {
            codec,
            offsets,
            inverse_scales: scales.iter().map(|scale| scale.inverse()).collect(),
            values: offsets.clone(),
            deviations: vec![0.0; codec.width],
            codes: vec![0; codec.width.next_multiple_of(2)],
            decoded: offsets.clone(),
            differences: vec![0.0; codec.width],
        }
    }

    #[inline(always)]
    fn encode_rows(
        &mut self,
        rows: &[u8],
        out: &mut [u8],
        errors: &mut Errors,
    ) -> Result<(), TooFar> {
        let Self { codec, .. } = *self;
        let (item, outs) = (codec.dtype.bytes(), out.chunks_mut(codec.stored_row_bytes()));
        for (row, (bytes, out)) in rows.chunks(codec.decoded_row_bytes()).zip(outs).enumerate() {
            T::read(codec.dtype, bytes, &mut self.values);
            let has_non_finite = self.find_deviations();
            let kept = self.farthest_place();
            let kept_deviation = std::mem::take(&mut self.deviations[kept]);
            let step = self.find_codes(has_non_finite).ok_or(TooFar { row })?;
            self.deviations[kept] = kept_deviation.clamp(f32::MIN, f32::MAX);
            out[..2].copy_from_slice(&if has_non_finite { -step } else { step }.to_le_bytes());
            out[2..4].copy_from_slice(&(kept as u16).to_le_bytes());
            out[CodecEntry::KEPT_VALUE_AT..][..item].copy_from_slice(&bytes[kept * item..][..item]);
            while !self.write_codes(out) {
                self.lower_overflowing_codes();
            }
            errors.add_row(step.to_f32(), &self.deviations, &self.differences);
            if has_non_finite {
                errors.leave_out(self.values.iter().map(|value| !value.is_finite()));
            }
        }
        Ok(())
    }

    /// Returns whether a value is not finite.
    #[inline(always)]
    fn find_deviations(&mut self) -> bool {
        let (places, mut non_finite) = (self.offsets.iter().zip(&self.inverse_scales), 0u32);
        for ((out, &value), (&offset, &inverse)) in
            self.deviations.iter_mut().zip(&self.values).zip(places)
        {
            let deviation = ((value - offset) * inverse).to_f32();
            *out = if value.is_finite() { deviation } else { 0.0 };
            non_finite |= u32::from(!value.is_finite());
        }
        non_finite != 0
    }

    /// To within a hundredth: the place stands in for the lower bits.
    #[inline(always)]
    fn farthest_place(&self) -> usize {
        let key = |(at, deviation): (usize, &f32)| deviation.to_bits() & 0x7fff_0000 | at as u32;
        (self.deviations.iter().enumerate().map(key).fold(0, u32::max) & 0xffff) as usize
    }

    /// Returns the least step that reaches every deviation, if one does.
    #[inline(always)]
    fn find_codes(&mut self, has_non_finite: bool) -> Option<bf16> {
        let (mut above, mut below) = (0i32, SIGN);
        for deviation in &self.deviations {
            (above, below) =
                (above.max(deviation.to_bits() as i32), below.max(deviation.to_bits()));
        }
        let greatest = CodecEntry::greatest_code(self.codec.entry.bits);
        let (least, most) =
            if has_non_finite { (1 - greatest, greatest - 1) } else { (-greatest - 1, greatest) };
        let (least, most) = (f32::from(least), f32::from(most));
        let needed = (f32::from_bits(above as u32) / most).max(f32::from_bits(below) / least);
        // Rounding it down leaves the farthest value within half a step of the last code.
        let step = bf16::from_f32(needed.max(LEAST_STEP));
        let inverse = 1.0 / step.to_f32();
        for (code, deviation) in self.codes.iter_mut().zip(&self.deviations) {
            let rounded = ((deviation * inverse + ROUNDER).to_bits() as i32)
                .wrapping_sub(ROUNDER.to_bits() as i32);
            *code = rounded.max(least as i32).min(most as i32) as i8;
        }
        if has_non_finite {
            for (code, value) in self.codes.iter_mut().zip(&self.values) {
                *code = match value.to_f32() {
                    _ if value.is_finite() => *code,
                    f32::INFINITY => greatest,
                    f32::NEG_INFINITY => -greatest,
                    _ => -greatest - 1,
                };
            }
        }
        step.is_finite().then_some(step)
    }

    /// Completes the stored row, and decodes it. Returns whether every finite value stayed finite.
    #[inline(always)]
    fn write_codes(&mut self, stored: &mut [u8]) -> bool {
        let out = &mut stored[CodecEntry::KEPT_VALUE_AT + self.codec.dtype.bytes()..];
        let codes: &[u8] = bytemuck::cast_slice(&self.codes);
        if self.codec.entry.bits == 8 {
            out.copy_from_slice(&codes[..out.len()]);
        } else {
            for (out, &[low, high]) in out.iter_mut().zip(codes.as_chunks().0) {
                *out = low & 15 | high << 4;
            }
        }
        T::decode(self.codec, stored, &mut self.decoded);
        let (pairs, mut overflows) = (self.decoded.iter().zip(&self.values), 0u32);
        for ((out, &inverse), (&decoded, &value)) in
            self.differences.iter_mut().zip(&self.inverse_scales).zip(pairs)
        {
            let difference = ((decoded - value) * inverse).to_f32();
            *out = if value.is_finite() { difference } else { 0.0 };
            overflows |= u32::from(value.is_finite() & !decoded.is_finite());
        }
        overflows == 0
    }

    /// The nearest code to a value at the end of its type's range may lie beyond that.
    #[cold]
    fn lower_overflowing_codes(&mut self) {
        for (code, (decoded, value)) in
            self.codes.iter_mut().zip(self.decoded.iter().zip(&self.values))
        {
            if value.is_finite() && !decoded.is_finite() {
                *code -= code.signum();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn any_float16_comes_back_within_a_step_and_the_same_on_any_processor() {
        let mut random = Random::new(&[11]);
        for (bits, width) in [(8, 3), (8, 45), (4, 3), (4, 45)] {
            let offsets: Vec<f32> = (0..width).map(|at| at as f32 * 1024.0).collect();
            let scales: Vec<f32> = (0..width).map(|at| 1.0 + at as f32).collect();
            let [offset_bytes, scale_bytes] =
                [&offsets, &scales].map(|of| bytemuck::pod_collect_to_vec(of));
            let entry = CodecEntry { bits, offsets: offset_bytes, scales: scale_bytes };
            let codec = Codec::new(entry, Dtype::Float16, &[width as u64]);
            let odd = [f16::MAX, f16::MIN, f16::INFINITY, f16::NEG_INFINITY, f16::NAN];
            let mut value = |_| {
                *odd.get(random.below(60) as usize).unwrap_or(&f16::from_bits(random.bits() as u16))
            };
            let values: Vec<f16> = (0..300 * width).map(&mut value).collect();
            let (rows, mut errors) = (bytemuck::cast_slice(&values), Errors::new(width));
            let [mut stored, mut plain] =
                [0, 1].map(|byte| vec![byte; 300 * codec.stored_row_bytes()]);
            assert!(codec.encode_rows(rows, &mut stored, &mut errors).is_ok());
            assert!(codec.encode_plainly(rows, &mut plain, &mut errors).is_ok());
            assert!(stored == plain);
            let mut decoded = vec![0.0; width];
            for (stored, values) in
                stored.chunks(codec.stored_row_bytes()).zip(values.chunks(width))
            {
                codec.decode_f32(stored, &mut decoded);
                for ((found, value), scale) in decoded.iter().zip(values).zip(&scales) {
                    let (value, step) = (value.to_f32(), codec.row(stored).step * scale);
                    // Only at the ends of the range may the nearest code be passed over.
                    let steps = if value.abs() + step < 65504.0 { 0.501 } else { 1.0 };
                    let is_near =
                        (found - value).abs() <= steps * step + found.abs() / 2000.0 + 0.01;
                    let is_same = *found == value || (found.is_nan() && value.is_nan());
                    assert!(is_same || (is_near && found.is_finite()), "{value} became {found}");
                }
            }
        }
    }
}
