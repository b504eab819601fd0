//! Consecutive rows of a slice, in memory. A row's scale lies just before it, so that one trip to
//! memory brings both.

use memmap2::MmapMut;

use super::adjacency::Degrees;
use super::slices::copy_parts;
use super::{Means, Norm};
use crate::Result;
use crate::store::Dtype;

/// How many degrees are turned into scales at a time.
const SCALED_ROWS: usize = 1 << 10;

/// What each source's row is multiplied by.
#[derive(Clone, Copy)]
pub enum Scale {
    None,
    Single,
    Double,
}

impl Scale {
    /// For a result of `dtype`.
    pub fn of(norm: Norm, dtype: Dtype) -> Self {
        match (norm, dtype) {
            (Norm::Sym, Dtype::Float64) => Self::Double,
            (Norm::Sym, _) => Self::Single,
            _ => Self::None,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::None => 0,
            Self::Single => 4,
            Self::Double => 8,
        }
    }
}

/// A node without edges sends and gets nothing.
pub fn inverse_root(degree: f64) -> f64 {
    if degree == 0.0 { 0.0 } else { 1.0 / degree.sqrt() }
}

pub struct Sources {
    memory: MmapMut,
    pub dtype: Dtype,
    scale: Scale,
    /// From the start of one source to that of the next.
    stride: usize,
    /// That of the present slice.
    pub width: usize,
}

impl Sources {
    /// With room for `rows` of `width` numbers.
    pub fn new(
        means: &Means,
        (rows, width): (usize, usize),
        dtype: Dtype,
        scale: Scale,
    ) -> Result<Self> {
        let stride = scale.bytes() + width * dtype.bytes();
        Ok(Self { memory: means.huge_zeros(rows * stride)?, dtype, scale, stride, width })
    }

    pub fn row_bytes(&self) -> usize {
        self.width * self.dtype.bytes()
    }

    /// Replaces the rows from `first` on, and returns how many there were.
    pub fn set_rows(&mut self, first: usize, rows: &[u8]) -> usize {
        let (bytes, count) = (self.row_bytes(), rows.len() / self.row_bytes());
        let to = &mut self.memory[first * self.stride + self.scale.bytes()..];
        copy_parts((rows, bytes), (to, self.stride), bytes, count);
        count
    }

    /// Gives the first `count` rows the scales of the next degrees.
    pub fn set_scales(&mut self, count: usize, degrees: &mut Degrees) -> Result<()> {
        let mut some = Vec::new();
        for rows in self.memory[..count * self.stride].chunks_mut(SCALED_ROWS * self.stride) {
            degrees.next(rows.len() / self.stride, &mut some)?;
            for (row, &degree) in rows.chunks_exact_mut(self.stride).zip(&some) {
                let root = inverse_root(degree);
                match self.scale {
                    Scale::None => {}
                    Scale::Single => row[..4].copy_from_slice(&(root as f32).to_le_bytes()),
                    Scale::Double => row[..8].copy_from_slice(&root.to_le_bytes()),
                }
            }
        }
        Ok(())
    }

    pub fn view(&self) -> View<'_> {
        let (scale, stride) = (self.scale, self.stride);
        View { bytes: &self.memory, scale, stride, used: scale.bytes() + self.row_bytes() }
    }
}

/// What the inner loop keeps in registers.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    pub scale: Scale,
    pub stride: usize,
    /// The bytes of a scale and a row.
    pub used: usize,
}

impl<'a> View<'a> {
    /// A source's scale and its row.
    #[inline(always)]
    pub fn get(self, source: u32) -> (f64, &'a [u8]) {
        let own = &self.bytes[source as usize * self.stride..][..self.used];
        match self.scale {
            Scale::None => (1.0, own),
            Scale::Single => {
                let (scale, row) = own.split_first_chunk().expect("it has a scale");
                (f32::from_le_bytes(*scale).into(), row)
            }
            Scale::Double => {
                let (scale, row) = own.split_first_chunk().expect("it has a scale");
                (f64::from_le_bytes(*scale), row)
            }
        }
    }
}
