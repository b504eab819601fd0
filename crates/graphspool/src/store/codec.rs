//! How a manifest describes a quantised array. `docs/formats.md` has the layout of its rows.

use serde::{Deserialize, Serialize};

use super::Dtype;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodecEntry {
    /// Of each code: 8 or 4.
    pub bits: u8,
    /// One for each place in a row, as little-endian floats of `CodecEntry::arithmetic`.
    #[serde(with = "hex")]
    pub offsets: Vec<u8>,
    #[serde(with = "hex")]
    pub scales: Vec<u8>,
}

impl CodecEntry {
    /// A row names one of its places in 16 bits.
    pub const MAX_WIDTH: u64 = 1 << 16;
    /// A row starts with its step and the place of its kept value, in two bytes each.
    pub const KEPT_VALUE_AT: usize = 4;

    /// The type in which values of `dtype` are decoded.
    pub fn arithmetic(dtype: Dtype) -> Dtype {
        if dtype == Dtype::Float64 { dtype } else { Dtype::Float32 }
    }

    pub const fn greatest_code(bits: u8) -> i8 {
        i8::MAX >> (8 - bits)
    }

    /// The size of a stored row of `width` values.
    pub fn row_bytes(bits: u8, dtype: Dtype, width: usize) -> usize {
        Self::KEPT_VALUE_AT + dtype.bytes() + (width * usize::from(bits)).div_ceil(8)
    }

    pub(super) fn fits(&self, dtype: Dtype, width: u64) -> bool {
        let arithmetic = Self::arithmetic(dtype);
        let is_sound = |numbers: &&Vec<u8>| {
            numbers.len() == width as usize * arithmetic.bytes()
                && arithmetic.to_floats(numbers).iter().all(|number| number.is_finite())
        };
        // Times and weights are single numbers, and are read without a codec.
        (2..=Self::MAX_WIDTH).contains(&width)
            && dtype.is_float()
            && [4, 8].contains(&self.bits)
            && [&self.offsets, &self.scales].iter().all(is_sound)
    }
}
