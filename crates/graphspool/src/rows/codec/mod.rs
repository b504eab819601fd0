//! Quantised rows: floats that are stored in 8 or 4 bits.
//!
//! A value is `offset + code * step * scale`. Each place has an offset and a scale, and each row a
//! step. A row also keeps one value as it was, so that a lone outlier costs the others nothing.
//!
//! A `Table` holds stored bytes, so reads, hot files, packs and spools need no codec. Whoever hands
//! rows out asks `Table::codec()`, and sizes the result by `Table::decoded_*`:
//!
//! - a gather calls `Codec::decode` where it would copy a row;
//! - a fold adds up `Codec::blocks`, rounded to the column's type, which gives the bits of folding
//!   the decoded column. Where there are no blocks it calls `decode`.
//!
//! Every processor gives the same bits: there is no fused multiply-add, and NaN has one form.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod blocks;
mod encode;
mod errors;
mod plain;

pub use errors::{ErrorReport, Errors};
use half::{bf16, f16};

use crate::store::{ArrayEntry, CodecEntry, Dtype};

pub struct Codec {
    entry: CodecEntry,
    dtype: Dtype,
    row_shape: Vec<u64>,
    width: usize,
    places: AnyPlaces,
}

struct Places<T> {
    offsets: Vec<T>,
    scales: Vec<T>,
}

enum AnyPlaces {
    Single(Places<f32>),
    Double(Places<f64>),
}

/// A stored row, taken apart.
#[derive(Clone, Copy)]
struct Row<'a> {
    bits: u8,
    step: f32,
    /// If so, the least code is NaN, the next minus infinity, and the greatest infinity.
    has_non_finite: bool,
    kept_place: usize,
    kept_value: &'a [u8],
    codes: &'a [u8],
}

impl<T: bytemuck::Pod> Places<T> {
    fn of(entry: &CodecEntry) -> Self {
        let read = |bytes: &[u8]| bytemuck::pod_collect_to_vec(bytes);
        Self { offsets: read(&entry.offsets), scales: read(&entry.scales) }
    }
}

impl Codec {
    /// `entry` must fit the type and the shape of a row.
    pub fn new(entry: CodecEntry, dtype: Dtype, row_shape: &[u64]) -> Self {
        let places = match dtype {
            Dtype::Float64 => AnyPlaces::Double(Places::of(&entry)),
            _ => AnyPlaces::Single(Places::of(&entry)),
        };
        let width = row_shape.iter().product::<u64>() as usize;
        Self { entry, dtype, row_shape: row_shape.into(), width, places }
    }

    /// That of a sound array.
    pub(super) fn of(array: &ArrayEntry) -> Option<Self> {
        Some(Self::new(*array.codec.clone()?, array.dtype, &array.shape[1..]))
    }

    pub fn entry(&self) -> &CodecEntry {
        &self.entry
    }

    /// The type of decoded values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// How many values a row has.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The shape of `rows` decoded rows.
    pub fn shape_of(&self, rows: u64) -> Vec<u64> {
        [&[rows], &self.row_shape[..]].concat()
    }

    pub fn stored_row_bytes(&self) -> usize {
        CodecEntry::row_bytes(self.entry.bits, self.dtype, self.width)
    }

    pub fn decoded_row_bytes(&self) -> usize {
        self.width * self.dtype.bytes()
    }

    #[inline]
    fn row<'a>(&self, stored: &'a [u8]) -> Row<'a> {
        assert_eq!(stored.len(), self.stored_row_bytes());
        let step = bf16::from_le_bytes([stored[0], stored[1]]).to_f32();
        let (kept_value, codes) = stored[CodecEntry::KEPT_VALUE_AT..].split_at(self.dtype.bytes());
        // A damaged row may be decoded before its checksum has been compared.
        let kept_place =
            usize::from(u16::from_le_bytes([stored[2], stored[3]])).min(self.width - 1);
        let (bits, has_non_finite) = (self.entry.bits, step.is_sign_negative());
        Row { bits, step: step.abs(), has_non_finite, kept_place, kept_value, codes }
    }

    /// One stored row as values of `dtype()`. Neither side has to be aligned.
    pub fn decode(&self, stored: &[u8], out: &mut [u8]) {
        assert_eq!(out.len(), self.decoded_row_bytes());
        let row = self.row(stored);
        match &self.places {
            AnyPlaces::Single(places) => decode_as(self.dtype, false, row, places, out),
            AnyPlaces::Double(places) => plain::decode_doubles(row, places, out),
        }
        let kept = &mut out[row.kept_place * self.dtype.bytes()..];
        // A constant size turns the copy into one move.
        match row.kept_value.len() {
            2 => kept[..2].copy_from_slice(row.kept_value),
            4 => kept[..4].copy_from_slice(row.kept_value),
            _ => kept[..8].copy_from_slice(row.kept_value),
        }
    }

    /// The values that `decode` gives, widened. `dtype()` must not be float64.
    pub fn decode_f32(&self, stored: &[u8], out: &mut [f32]) {
        assert_eq!(out.len(), self.width);
        let AnyPlaces::Single(places) = &self.places else { panic!("float64 does not fit f32") };
        let row = self.row(stored);
        decode_as(self.dtype, true, row, places, bytemuck::cast_slice_mut(out));
        out[row.kept_place] = match (self.dtype, row.kept_value) {
            (Dtype::Float16, &[low, high]) => f16::from_le_bytes([low, high]).to_f32(),
            (_, &[low, high]) => bf16::from_le_bytes([low, high]).to_f32(),
            (_, bytes) => bytemuck::pod_read_unaligned(bytes),
        };
    }

    /// `decode`, for rows that lie end to end.
    pub fn decode_rows(&self, stored: &[u8], out: &mut [u8]) {
        let (stored_bytes, decoded_bytes) = (self.stored_row_bytes(), self.decoded_row_bytes());
        assert_eq!(stored.len() / stored_bytes * decoded_bytes, out.len());
        let rows = stored.chunks(stored_bytes).zip(out.chunks_exact_mut(decoded_bytes));
        rows.for_each(|(stored, out)| self.decode(stored, out));
    }
}

/// Rounds each value to `dtype`, and writes it as that or, with `widens`, as f32.
#[inline]
fn decode_as(dtype: Dtype, widens: bool, row: Row, places: &Places<f32>, out: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    let done = avx2::decode(dtype, widens, row, places, out);
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    if done < places.offsets.len() {
        plain::decode(dtype, widens, row, places, done, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    /// The format's own words, one value at a time.
    fn reference(codec: &Codec, stored: &[u8]) -> Vec<u8> {
        let (CodecEntry { bits, offsets, scales }, dtype) = (codec.entry(), codec.dtype());
        let [offsets, scales] =
            [offsets, scales].map(|of| CodecEntry::arithmetic(dtype).to_floats(of));
        let step = f32::from_le_bytes([0, 0, stored[0], stored[1] & 0x7f]);
        let (codes, half) = (&stored[4 + dtype.bytes()..], 1 << (bits - 1));
        let value = |at: usize| {
            let code =
                i32::from(if *bits == 8 { codes[at] } else { codes[at / 2] >> (at % 2 * 4) & 15 });
            let code = if code >= half { code - 2 * half } else { code };
            let value = match code {
                _ if stored[1] >= 0x80 && code == -half => f64::NAN,
                _ if stored[1] >= 0x80 && code.abs() == half - 1 => f64::from(code) * f64::INFINITY,
                _ if dtype == Dtype::Float64 => {
                    offsets[at] + f64::from(code) * f64::from(step) * scales[at]
                }
                _ => f64::from(offsets[at] as f32 + code as f32 * step * scales[at] as f32),
            };
            match dtype {
                _ if at == usize::from(stored[2]) => stored[4..4 + dtype.bytes()].to_vec(),
                Dtype::Float16 => f16::from_f32_const(value as f32).to_le_bytes().to_vec(),
                Dtype::Bfloat16 => bf16::from_f32_const(value as f32).to_le_bytes().to_vec(),
                Dtype::Float32 => (value as f32).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            }
        };
        (0..codec.width()).flat_map(value).collect()
    }

    #[test]
    fn every_path_gives_the_bits_of_the_format() {
        let mut random = Random::new(&[7]);
        let dtypes = [Dtype::Float16, Dtype::Bfloat16, Dtype::Float32, Dtype::Float64];
        for (dtype, bits) in dtypes.into_iter().flat_map(|dtype| [(dtype, 8), (dtype, 4)]) {
            for width in [2, 7, 8, 9, 64, 131, 256] {
                // From below float16's least value to beyond its greatest.
                let mut number = |_| {
                    let number = (random.below(2001) as f64 / 1e3 - 1.0)
                        * 2f64.powi(random.below(46) as i32 - 28);
                    if dtype == Dtype::Float64 {
                        number.to_le_bytes().to_vec()
                    } else {
                        (number as f32).to_le_bytes().to_vec()
                    }
                };
                let [offsets, scales] = [0; 2].map(|_| (0..width).flat_map(&mut number).collect());
                let codec = Codec::new(CodecEntry { bits, offsets, scales }, dtype, &[width]);
                for _ in 0..50 {
                    let mut stored: Vec<u8> =
                        (0..codec.stored_row_bytes()).map(|_| random.bits() as u8).collect();
                    (stored[1], stored[2], stored[3]) =
                        (stored[1] & 0x81 | 0x3e, random.below(width) as u8, 0);
                    let (expected, mut out) =
                        (reference(&codec, &stored), vec![0; codec.decoded_row_bytes()]);
                    codec.decode(&stored, &mut out);
                    assert_eq!(out, expected, "{dtype:?}, {bits} bits, {width} wide");
                    let AnyPlaces::Single(places) = &codec.places else { continue };
                    let (row, mut floats) = (codec.row(&stored), vec![0f32; codec.width()]);
                    let bits_of = |dtype: Dtype, bytes: &[u8]| -> Vec<u64> {
                        dtype.to_floats(bytes).into_iter().map(f64::to_bits).collect()
                    };
                    codec.decode_f32(&stored, &mut floats);
                    assert_eq!(
                        bits_of(Dtype::Float32, bytemuck::cast_slice(&floats)),
                        bits_of(dtype, &out)
                    );
                    for widens in [false, true] {
                        let size = if widens { 4 * codec.width() } else { out.len() };
                        let (mut chosen, mut plain) = (vec![0; size], vec![1; size]);
                        decode_as(dtype, widens, row, places, &mut chosen);
                        plain::decode(dtype, widens, row, places, 0, &mut plain);
                        assert_eq!(chosen, plain, "{dtype:?}, {bits} bits, {width} wide");
                    }
                }
            }
        }
    }
}
