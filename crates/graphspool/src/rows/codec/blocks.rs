//! A row's values eight at a time, for a caller that adds them up at once. All of it is inlined
//! there, so it becomes the vector instructions that the caller is compiled for.

use std::array::from_fn;

use super::{AnyPlaces, Codec, Places, Row};
use crate::memory::prefetch;

pub struct Blocks<'a> {
    row: Row<'a>,
    places: &'a Places<f32>,
}

impl Codec {
    /// `None` for float64, and for a row with codes for values that are not finite.
    #[inline(always)]
    pub fn blocks<'a>(&'a self, stored: &'a [u8]) -> Option<Blocks<'a>> {
        let (AnyPlaces::Single(places), row) = (&self.places, self.row(stored)) else {
            return None;
        };
        (!row.has_non_finite).then_some(Blocks { row, places })
    }
}

impl Blocks<'_> {
    /// The place that `zip` gets wrong, and the bytes of its value.
    pub fn kept(&self) -> (usize, &[u8]) {
        (self.row.kept_place, self.row.kept_value)
    }

    /// Gives `sink` each target with eight values, which are still to be rounded to the column's
    /// type. The last eight are filled up with zeros. Meanwhile it fetches the stored row `soon`.
    #[inline(always)]
    pub fn zip<T>(&self, targets: &mut [T], soon: &[u8], sink: impl Fn(&mut T, [f32; 8])) {
        match self.row.bits {
            8 => self.zip_in::<T, 8>(targets, soon, sink),
            _ => self.zip_in::<T, 4>(targets, soon, sink),
        }
    }

    #[inline(always)]
    fn zip_in<T, const BITS: usize>(
        &self,
        targets: &mut [T],
        soon: &[u8],
        sink: impl Fn(&mut T, [f32; 8]),
    ) {
        let (Places { offsets, scales }, Row { codes, step, .. }) = (self.places, self.row);
        let ((offsets, last_offsets), (scales, last_scales)) =
            (offsets.as_chunks(), scales.as_chunks());
        let (whole, last) = targets.split_at_mut(offsets.len());
        let (codes, last_codes) = codes.split_at(offsets.len() * BITS);
        let blocks = codes.as_chunks::<BITS>().0.iter().zip(offsets.iter().zip(scales));
        for (at, (target, (codes, (offsets, scales)))) in whole.iter_mut().zip(blocks).enumerate() {
            if at % (64 / BITS) == 0 {
                prefetch(soon, at * BITS);
            }
            sink(target, values(codes, step, offsets, scales));
        }
        if let [target] = last {
            let (offsets, scales) = (padded(last_offsets), padded(last_scales));
            sink(target, values::<BITS>(&padded(last_codes), step, &offsets, &scales));
        }
    }
}

#[inline(always)]
fn padded<T: Copy + Default, const N: usize>(first: &[T]) -> [T; N] {
    from_fn(|at| first.get(at).copied().unwrap_or_default())
}

#[inline(always)]
fn values<const BITS: usize>(
    codes: &[u8; BITS],
    step: f32,
    offsets: &[f32; 8],
    scales: &[f32; 8],
) -> [f32; 8] {
    let nibbles = i32::from_le_bytes([codes[0], codes[1], codes[2], codes[3]]);
    let mut values = [0.0; 8];
    for (at, value) in values.iter_mut().enumerate() {
        let code =
            if BITS == 8 { (codes[at] as i8).into() } else { nibbles << (28 - 4 * at) >> 28 };
        *value = offsets[at] + code as f32 * step * scales[at];
    }
    values
}
