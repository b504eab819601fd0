//! Checksums fine enough for single rows. A *unit* is a row, or a sector if rows are narrower.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{ArrayEntry, ArrayWriter, Dtype};
use crate::Result;
use crate::io::{Io, OutputFile};

/// A direct read brings whole sectors, so checking one costs no more reading.
const SECTOR_BYTES: u64 = 512;
/// An array up to this size is read whole to be checked, and gets no file of unit checksums.
pub const UNITLESS_BYTES: u64 = 16 << 10;
const BUFFER_BYTES: usize = 64 << 10;

/// How an array's bytes fall into units. Places count from the array's first byte.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Units {
    pub bytes: u64,
    /// How much shorter the first is, so that the rest start where the file's sectors do.
    pub lead: u64,
    /// Each checksum goes on from it. It is random, so that another store's files do not pass.
    pub seed: u32,
}

impl Units {
    /// For rows that start at `offset` in their file.
    pub fn new(row_bytes: u64, offset: u64) -> Self {
        let seed = u32::from_str_radix(&super::unique_id()[..8], 16).expect("ids are hex");
        let lead = if row_bytes < SECTOR_BYTES { offset % SECTOR_BYTES } else { 0 };
        Self { bytes: row_bytes.max(SECTOR_BYTES), lead, seed }
    }

    /// The units that a stretch of bytes lies in.
    #[inline]
    pub fn covering(&self, bytes: Range<u64>) -> Range<u64> {
        (bytes.start + self.lead) / self.bytes..(bytes.end + self.lead).div_ceil(self.bytes)
    }

    /// The bytes of `units`, in an array of `total_bytes`.
    #[inline]
    pub fn span(&self, units: Range<u64>, total_bytes: u64) -> Range<u64> {
        let start = |unit: u64| (unit * self.bytes).saturating_sub(self.lead).min(total_bytes);
        start(units.start)..start(units.end)
    }

    #[inline]
    pub fn checksum(&self, unit: &[u8]) -> u32 {
        crc32c::crc32c_append(self.seed, unit)
    }
}

/// What a manifest says of an array's unit checksums.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitsEntry {
    #[serde(flatten)]
    pub units: Units,
    pub crc32c: ArrayEntry,
}

impl UnitsEntry {
    pub(super) fn fits(&self, total_bytes: u64) -> bool {
        let Self { units, crc32c } = self;
        (SECTOR_BYTES..1 << 62).contains(&units.bytes)
            && units.lead < SECTOR_BYTES
            && (crc32c.units.is_none() && crc32c.is_sound() && !crc32c.file.is_external())
            && (crc32c.dtype, crc32c.offset()) == (Dtype::Uint32, 0)
            && crc32c.shape == [units.covering(0..total_bytes).end]
    }
}

/// Computes the checksums of an array that it is shown in order.
pub struct UnitSums {
    pub units: Units,
    /// Those that are complete. The owner may take them.
    pub sums: Vec<u32>,
    seen_bytes: u64,
    begun: Option<u32>,
}

impl UnitSums {
    pub fn new(units: Units) -> Self {
        Self { units, sums: Vec::new(), seen_bytes: 0, begun: None }
    }

    pub fn extend(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let left = self.units.bytes - (self.seen_bytes + self.units.lead) % self.units.bytes;
            let part = bytes.split_off(..bytes.len().min(left as usize)).expect("within");
            let sum = crc32c::crc32c_append(self.begun.take().unwrap_or(self.units.seed), part);
            self.seen_bytes += part.len() as u64;
            if part.len() as u64 == left { self.sums.push(sum) } else { self.begun = Some(sum) }
        }
    }

    /// Completes the last unit.
    pub fn end(&mut self) {
        self.sums.extend(self.begun.take());
    }
}

/// Writes those checksums to a file, unless the array turns out to be small.
pub struct UnitsWriter {
    io: Io,
    path: PathBuf,
    sums: UnitSums,
    out: Option<Box<ArrayWriter>>,
}

impl UnitsWriter {
    /// The file is named as `beside` is, with another extension.
    pub fn new(io: &Io, beside: &Path, units: Units) -> Self {
        let path = beside.with_extension("crc");
        Self { io: io.clone(), path, sums: UnitSums::new(units), out: None }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.sums.extend(bytes);
        if 4 * self.sums.sums.len() >= BUFFER_BYTES { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> Result<()> {
        if self.out.is_none() {
            let out = ArrayWriter::bare(
                OutputFile::create(&self.io, &self.path)?,
                Dtype::Uint32,
                BUFFER_BYTES,
            )?;
            self.out = Some(out.into());
        }
        self.out.as_mut().expect("made above").push(&std::mem::take(&mut self.sums.sums))
    }

    pub fn finish(mut self) -> Result<Option<Box<UnitsEntry>>> {
        let UnitSums { units, seen_bytes, .. } = self.sums;
        if seen_bytes <= UNITLESS_BYTES {
            return Ok(None);
        }
        self.sums.end();
        self.drain()?;
        let shape = vec![units.covering(0..seen_bytes).end];
        Ok(Some(UnitsEntry { units, crc32c: self.out.expect("drained").finish(shape)? }.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn pieces_of_any_size_give_each_units_checksum() {
        let mut random = Random::new(&[3]);
        for _ in 0..200 {
            let units = Units::new(1 + random.below(900), random.below(2000));
            let bytes: Vec<u8> = (0..1 + random.below(5000)).map(|_| random.bits() as u8).collect();
            let (mut sums, total) = (UnitSums::new(units), bytes.len() as u64);
            bytes.chunks(1 + random.below(1500) as usize).for_each(|piece| sums.extend(piece));
            sums.end();
            let plain = units.covering(0..total).map(|unit| units.span(unit..unit + 1, total));
            let plain = plain.map(|of| units.checksum(&bytes[of.start as usize..of.end as usize]));
            assert_eq!(sums.sums, plain.collect::<Vec<_>>());
        }
    }
}
