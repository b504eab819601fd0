//! Rows of any element type as `f64`, and back as floats.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Dtype;
use crate::Error;
use crate::base::error::Kind;

const BLOCK: usize = 256;

#[inline(always)]
fn add_each<const N: usize>(sums: &mut [f64], row: &[u8], read: impl Fn([u8; N]) -> f64) {
    sums.iter_mut().zip(row.as_chunks().0).for_each(|(sum, &bytes)| *sum += read(bytes));
}

/// Adds the elements of `row` to `sums`.
#[inline]
fn add(dtype: Dtype, sums: &mut [f64], row: &[u8]) {
    match dtype {
        Dtype::Float16 => add_halves(sums, row),
        Dtype::Bfloat16 => add_each(sums, row, |[a, b]| f32::from_le_bytes([0, 0, a, b]).into()),
        Dtype::Float32 => add_each(sums, row, |bytes| f32::from_le_bytes(bytes).into()),
        Dtype::Float64 => add_each(sums, row, f64::from_le_bytes),
        Dtype::Bool | Dtype::Uint8 => add_each(sums, row, |[n]| n.into()),
        Dtype::Int8 => add_each(sums, row, |bytes| i8::from_le_bytes(bytes).into()),
        Dtype::Int16 => add_each(sums, row, |bytes| i16::from_le_bytes(bytes).into()),
        Dtype::Int32 => add_each(sums, row, |bytes| i32::from_le_bytes(bytes).into()),
        Dtype::Int64 => add_each(sums, row, |bytes| i64::from_le_bytes(bytes) as f64),
        Dtype::Uint16 => add_each(sums, row, |bytes| u16::from_le_bytes(bytes).into()),
        Dtype::Uint32 => add_each(sums, row, |bytes| u32::from_le_bytes(bytes).into()),
        Dtype::Uint64 => add_each(sums, row, |bytes| u64::from_le_bytes(bytes) as f64),
    }
}

fn add_halves(sums: &mut [f64], row: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") && is_x86_feature_detected!("avx") {
        // SAFETY: the processor has the features that the function is compiled for.
        return unsafe { add_halves_f16c(sums, row) };
    }
    add_each(sums, row, |bytes| f16::from_le_bytes(bytes).into());
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "f16c,avx")]
fn add_halves_f16c(sums: &mut [f64], row: &[u8]) {
    let (blocks, rest) = sums.as_chunks_mut::<8>();
    let (halves, last) = row.as_chunks::<16>();
    for (sums, &halves) in blocks.iter_mut().zip(halves) {
        let floats = std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(halves));
        let floats: [f32; 8] = bytemuck::cast(floats);
        sums.iter_mut().zip(floats).for_each(|(sum, float)| *sum += f64::from(float));
    }
    add_each(rest, last, |bytes| f16::from_le_bytes(bytes).into());
}

/// Replaces `values` by the elements of `bytes`.
pub fn decode(dtype: Dtype, bytes: &[u8], values: &mut Vec<f64>) {
    values.clear();
    // Adding to minus zero keeps the sign of a zero.
    values.resize(bytes.len() / dtype.bytes(), -0.0);
    add(dtype, values, bytes);
}

/// Rounds `values` to a float type. Fails with the place of a finite value that does not fit.
pub fn encode(dtype: Dtype, values: &[f64], out: &mut [u8]) -> Result<(), usize> {
    let (mut floats, mut halves) = ([0f32; BLOCK], [f16::ZERO; BLOCK]);
    // Half a step beyond the largest value, where rounding turns to infinity.
    let limit = match dtype {
        Dtype::Float16 => 65520.0,
        Dtype::Bfloat16 => f32::from_bits(0x7f7f_8000),
        Dtype::Float32 => f32::INFINITY,
        _ => {
            out.copy_from_slice(bytemuck::cast_slice(values));
            return Ok(());
        }
    };
    let blocks = values.chunks(BLOCK).zip(out.chunks_mut(BLOCK * dtype.bytes()));
    for (block, (values, out)) in blocks.enumerate() {
        let floats = &mut floats[..values.len()];
        floats.iter_mut().zip(values).for_each(|(float, &value)| *float = value as f32);
        if floats.iter().fold(false, |any, float| any | (float.abs() >= limit)) {
            let overflows =
                |(float, value): (&f32, &f64)| float.abs() >= limit && value.is_finite();
            if let Some(at) = floats.iter().zip(values).position(overflows) {
                return Err(block * BLOCK + at);
            }
        }
        match dtype {
            Dtype::Float16 => {
                halves[..floats.len()].convert_from_f32_slice(floats);
                out.copy_from_slice(bytemuck::cast_slice(&halves[..floats.len()]));
            }
            Dtype::Bfloat16 => {
                let pairs = out.as_chunks_mut().0.iter_mut().zip(floats);
                pairs.for_each(|(out, float)| *out = bf16::from_f32(*float).to_le_bytes());
            }
            _ => out.copy_from_slice(bytemuck::cast_slice(floats)),
        }
    }
    Ok(())
}

/// For a value that `encode` has refused, in the array `name` at `place`.
pub fn too_large((place, name): (&str, &str), row: u64, value: f64, dtype: Dtype) -> Error {
    let message = format!(
        "{place}: row {row} of {name} would hold {value:e}, which is too large for {}. Choose a \
         wider dtype, or scale the column first.",
        dtype.name()
    );
    Error::new(Kind::Input, message)
}
