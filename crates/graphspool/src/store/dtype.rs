//! Element types, under numpy's names, and reading them as numbers.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
}

fn each<'a, const N: usize, T: 'a>(
    bytes: &'a [u8],
    read: impl Fn([u8; N]) -> T + 'a,
) -> impl Iterator<Item = T> + 'a {
    bytes.as_chunks().0.iter().map(move |&element| read(element))
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// For a float, the number up to which it holds every whole number.
    pub fn exact_up_to(self) -> Option<f64> {
        let bits = match self {
            Self::Bfloat16 => 8,
            Self::Float16 => 11,
            Self::Float32 => 24,
            Self::Float64 => 53,
            _ => return None,
        };
        Some((1u64 << bits) as f64)
    }

    pub fn is_float(self) -> bool {
        self.exact_up_to().is_some()
    }

    /// The type for ids below `count`.
    pub fn for_ids(count: u64) -> Self {
        if count <= 1 << 32 { Self::Uint32 } else { Self::Uint64 }
    }

    /// Floats are truncated, and what does not fit is saturated.
    pub fn to_ints(self, bytes: &[u8]) -> Vec<i64> {
        match self {
            Self::Bool | Self::Uint8 => bytes.iter().map(|&n| n.into()).collect(),
            Self::Int8 => each(bytes, i8::from_le_bytes).map(i64::from).collect(),
            Self::Int16 => each(bytes, i16::from_le_bytes).map(i64::from).collect(),
            Self::Int32 => each(bytes, i32::from_le_bytes).map(i64::from).collect(),
            Self::Int64 => each(bytes, i64::from_le_bytes).collect(),
            Self::Uint16 => each(bytes, u16::from_le_bytes).map(i64::from).collect(),
            Self::Uint32 => each(bytes, u32::from_le_bytes).map(i64::from).collect(),
            Self::Uint64 => {
                each(bytes, u64::from_le_bytes).map(|n| n.try_into().unwrap_or(i64::MAX)).collect()
            }
            _ => self.to_floats(bytes).into_iter().map(|n| n as i64).collect(),
        }
    }

    pub fn to_floats(self, bytes: &[u8]) -> Vec<f64> {
        match self {
            Self::Float16 => each(bytes, f16::from_le_bytes).map(f64::from).collect(),
            Self::Bfloat16 => each(bytes, bf16::from_le_bytes).map(f64::from).collect(),
            Self::Float32 => each(bytes, f32::from_le_bytes).map(f64::from).collect(),
            Self::Float64 => each(bytes, f64::from_le_bytes).collect(),
            _ => self.to_ints(bytes).into_iter().map(|n| n as f64).collect(),
        }
    }
}
