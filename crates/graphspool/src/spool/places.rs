//! Where a batch finds its cold rows in a column whose batches share them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::sharing::Use;
use crate::io::{Extent, Io, OutputFile, Stream};
use crate::memory::Sorter;
use crate::rows::PackBytes;
use crate::store::Dtype;
use crate::{Error, Result};

/// Collects the places of all packs' rows, which come in the order of the copies.
pub struct Places {
    /// The pack and its row, and then the place.
    sorter: Sorter<[u64; 2]>,
    spill: PathBuf,
    buffer_bytes: usize,
    /// For each pack.
    parts: Vec<usize>,
    rows: Vec<u64>,
}

impl Places {
    pub fn new(
        io: &Io,
        spill: &Path,
        memory_bytes: u64,
        parts: Vec<usize>,
        rows: Vec<u64>,
    ) -> Self {
        let (sorter, buffer_bytes) =
            (Sorter::new(io, spill, memory_bytes, 1), memory_bytes.min(2 << 20) as usize);
        Self { sorter, spill: spill.into(), buffer_bytes, parts, rows }
    }

    pub fn add(&mut self, of: Use, place: u64) -> Result<()> {
        self.sorter.push([u64::from(of.pack) << 32 | u64::from(of.row), place])
    }

    pub fn dtype(&self) -> Dtype {
        Dtype::for_ids(self.rows.iter().sum())
    }

    /// Writes an extent for each pack into its part's file: its entry of `sums`, then its places.
    pub fn write(self, files: &[OutputFile], sums: &[u32]) -> Result<Vec<Vec<Extent>>> {
        let (width, mut extents) = (self.dtype().bytes(), vec![Vec::new(); files.len()]);
        let (mut sorted, mut waiting) = (self.sorter.into_sorted()?, Vec::new().into_iter());
        for (pack, (&part, &rows)) in self.parts.iter().zip(&self.rows).enumerate() {
            let (file, extents) = (&files[part], &mut extents[part]);
            let start = Extent::at(extents.last().map_or(0, Extent::end));
            let buffer_bytes = self.buffer_bytes.min((1 + rows as usize) * width);
            let mut stream = Stream::new(file, start, buffer_bytes)?;
            stream.push(file, &u64::from(sums[pack]).to_le_bytes()[..width])?;
            for row in 0..rows {
                if waiting.len() == 0 {
                    waiting = Vec::from(sorted.next_chunk()?).into_iter();
                }
                let next = waiting.next().filter(|&[key, _]| key == (pack as u64) << 32 | row);
                let [_, place] = next.ok_or_else(|| Error::garbled(&self.spill))?;
                stream.push(file, &place.to_le_bytes()[..width])?;
            }
            extents.push(stream.flush(file)?.clone());
        }
        Ok(extents)
    }
}

/// The rows of a part's packs.
pub struct Stored {
    pub offset: u64,
    pub rows: u64,
    pub row_bytes: u64,
}

/// Takes one pack's extent of places, and renumbers the slots from `hot_rows` on so that they count
/// through its rows in the order of the file. `None` if the places or the slots are malformed.
pub fn locate(
    extent: &[i64],
    stored: Stored,
    hot_rows: u64,
    slots: &mut [u64],
) -> Option<PackBytes> {
    let (&sum, places) = extent.split_first()?;
    let mut order: Vec<(u64, u64)> = places.iter().map(|&place| place as u64).zip(0..).collect();
    radsort::sort_by_key(&mut order, |&(place, _)| place);
    let (mut renumbered, mut stretches) = (vec![0; order.len()], Vec::<Range<u64>>::new());
    for (slot, (place, row)) in (hot_rows..).zip(order) {
        renumbered[row as usize] = slot;
        let start = (place < stored.rows).then(|| stored.offset + place * stored.row_bytes)?;
        match stretches.last_mut() {
            Some(last) if last.end > start => return None,
            Some(last) if last.end == start => last.end += stored.row_bytes,
            _ => stretches.push(start..start + stored.row_bytes),
        }
    }
    for slot in slots.iter_mut().filter(|slot| **slot >= hot_rows) {
        *slot = *renumbered.get((*slot - hot_rows) as usize)?;
    }
    Some(PackBytes::Apart { stretches, crc32c: sum.try_into().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_that_repeat_or_lie_outside_are_refused() {
        let locate = |extent: &[i64], slots: &mut [u64]| {
            locate(extent, Stored { offset: 0, rows: 9, row_bytes: 10 }, 2, slots)
        };
        let mut slots = [2, 1, 4, 3, 2];
        let Some(PackBytes::Apart { stretches, crc32c }) = locate(&[77, 8, 3, 4], &mut slots)
        else {
            panic!("these are sound");
        };
        assert_eq!((stretches, crc32c, slots), (vec![30..50, 80..90], 77, [4, 1, 3, 2, 4]));
        for extent in [&[][..], &[0, 9], &[0, -1], &[0, 3, 3], &[0], &[1 << 32, 3]] {
            assert!(locate(extent, &mut [2]).is_none(), "{extent:?}");
        }
    }
}
