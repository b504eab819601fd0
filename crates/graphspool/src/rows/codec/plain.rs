//! Decoding for any processor, in short loops that the compiler turns into vector instructions.

use std::ops::{Add, Mul};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Places, Row};
use crate::store::{CodecEntry, Dtype};

const BLOCK: usize = 64;

/// Gives `sink` the values from the even place `first` on, a block at a time with its first place.
#[inline(always)]
fn blocks<T>(row: Row, places: &Places<T>, first: usize, mut sink: impl FnMut(usize, &mut [T]))
where
    T: Copy + From<f32> + From<i8> + Add<Output = T> + Mul<Output = T>,
{
    let (step, greatest) = (T::from(row.step), CodecEntry::greatest_code(row.bits));
    let (mut unpacked, mut values) = ([0i8; BLOCK], [step; BLOCK]);
    for start in (first..places.offsets.len()).step_by(BLOCK) {
        let values = &mut values[..BLOCK.min(places.offsets.len() - start)];
        let codes: &[i8] = if row.bits == 8 {
            bytemuck::cast_slice(&row.codes[start..])
        } else {
            for (pair, &byte) in unpacked.as_chunks_mut().0.iter_mut().zip(&row.codes[start / 2..])
            {
                *pair = [(byte << 4) as i8 >> 4, byte as i8 >> 4];
            }
            &unpacked
        };
        let places = places.offsets[start..].iter().zip(&places.scales[start..]);
        for ((value, &code), (&offset, &scale)) in values.iter_mut().zip(codes).zip(places) {
            *value = offset + T::from(code) * step * scale;
        }
        if row.has_non_finite {
            for (value, &code) in values.iter_mut().zip(codes) {
                *value = match code {
                    _ if code < -greatest => f32::NAN.into(),
                    _ if code == -greatest => f32::NEG_INFINITY.into(),
                    _ if code == greatest => f32::INFINITY.into(),
                    _ => *value,
                };
            }
        }
        sink(start, values);
    }
}

#[inline(always)]
fn put<T: bytemuck::Pod>(out: &mut [u8], start: usize, values: &[T]) {
    out[start * size_of::<T>()..][..size_of_val(values)]
        .copy_from_slice(bytemuck::cast_slice(values));
}

pub fn decode_doubles(row: Row, places: &Places<f64>, out: &mut [u8]) {
    blocks(row, places, 0, |start, values| put(out, start, values));
}

/// As `decode_as`, for the places from `first` on.
pub fn decode(
    dtype: Dtype,
    widens: bool,
    row: Row,
    places: &Places<f32>,
    first: usize,
    out: &mut [u8],
) {
    match dtype {
        Dtype::Float16 => decode_halves::<f16>(widens, row, places, first, out),
        Dtype::Bfloat16 => decode_halves::<bf16>(widens, row, places, first, out),
        _ => blocks(row, places, first, |start, values| put(out, start, values)),
    }
}

fn decode_halves<H>(widens: bool, row: Row, places: &Places<f32>, first: usize, out: &mut [u8])
where
    H: bytemuck::Pod,
    [H]: HalfFloatSliceExt,
{
    let mut halves = [H::zeroed(); BLOCK];
    blocks(row, places, first, |start, values| {
        let halves = &mut halves[..values.len()];
        halves.convert_from_f32_slice(values);
        if widens {
            halves.convert_to_f32_slice(values);
            put(out, start, values);
        } else {
            put(out, start, halves);
        }
    });
}
