//! An array of narrow elements that stays on disk, such as a relation's sources.
//!
//! A slot for each element would be as large as the array, so what is resident is chosen in
//! *blocks*. They form a table of their own, which gets a ranking and a hot file like any column.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::locate::number_cold;
use super::{Catalog, HotRows, HotSet, RowReader, Table, gather};
use crate::Result;
use crate::io::{Io, Reader};
use crate::memory::prefetch;

const BLOCK: u64 = Paged::BLOCK_ELEMENTS;

pub struct Paged {
    pub elements: Arc<Table>,
    pub blocks: Arc<Table>,
    /// The elements after the last whole block.
    tail: Vec<u8>,
}

/// Where some elements are. Slots count through the resident blocks, the tail and then `cold`.
pub struct Found {
    hot: HotRows,
    slots: Vec<u64>,
    /// Ascending, without repeats.
    pub cold: Vec<u64>,
}

impl Paged {
    pub const BLOCK_ELEMENTS: u64 = 32;

    pub fn new(io: &Io, catalog: &Catalog, elements: Arc<Table>) -> Result<Self> {
        catalog.add_checksums(io, &elements)?;
        let blocks = catalog.share(elements.in_blocks(BLOCK));
        let tail = blocks.rows() * BLOCK..elements.rows();
        let tail = elements.read_to_vec(&mut Reader::new(io, 1 << 16), tail)?;
        Ok(Self { elements, blocks, tail })
    }

    pub fn is_resident(&self, hot: &HotSet, position: u64) -> bool {
        position / BLOCK >= self.blocks.rows() || hot.slot(position / BLOCK).is_some()
    }

    pub fn locate(&self, reader: &RowReader, positions: &[u64]) -> Found {
        let (whole, width, hot) =
            (self.blocks.rows(), self.elements.row_bytes, reader.residency.of(&self.blocks));
        let (held, ranked) =
            (hot.set.count, hot.set.ranking.as_ref().map_or(&[][..], |of| of.slots()));
        let mut missed = Vec::new();
        let slot = |(at, &position): (usize, &u64)| {
            prefetch(ranked, positions.get(at + 64).map_or(0, |&soon| (soon / BLOCK) as usize));
            let block = position / BLOCK;
            let block_slot = match ranked.get(block as usize) {
                _ if block >= whole => return held * BLOCK + position % BLOCK,
                Some(&slot) => slot.into(),
                None => block,
            };
            if block_slot >= held {
                missed.push((position, at));
            }
            block_slot * BLOCK + position % BLOCK
        };
        let mut slots: Vec<u64> = positions.iter().enumerate().map(slot).collect();
        let cold = number_cold(missed, held * BLOCK + (self.tail.len() / width) as u64, &mut slots);
        Found { hot, slots, cold }
    }

    /// Copies the elements that were located into `out`. `read` supplies the cold ones.
    pub fn take(
        &self,
        reader: &mut Reader,
        found: &Found,
        out: &mut [u8],
        read: impl FnOnce(&mut Reader, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (width, mut rest) = (self.elements.row_bytes, self.tail.clone());
        rest.resize(self.tail.len() + found.cold.len() * width, 0);
        read(reader, &mut rest[self.tail.len()..])?;
        gather(out, width, &found.slots, found.hot.bytes(self.blocks.row_bytes), &rest, None);
        found.hot.finish_copy(reader.io(), self.blocks.row_bytes)
    }

    /// Reads the elements at `positions`, which ascend, from the file.
    pub fn read_cold(&self, reader: &mut Reader, positions: &[u64], out: &mut [u8]) -> Result<()> {
        let width = self.elements.row_bytes;
        self.elements.read_sorted(reader, positions, |at, element| {
            out[at * width..][..width].copy_from_slice(element);
            Ok(())
        })
    }

    /// The elements of these ranges, one range after the other.
    pub fn ranges<T: Pod>(
        &self,
        reader: &mut RowReader,
        ranges: &[Range<usize>],
    ) -> Result<Vec<T>> {
        let (hot, width, block) =
            (reader.residency.of(&self.blocks), size_of::<T>(), BLOCK as usize);
        assert_eq!(width, self.elements.row_bytes);
        let mut items = vec![T::zeroed(); ranges.iter().map(Range::len).sum()];
        let (mut rest, mut cold): (&mut [u8], _) = (bytemuck::cast_slice_mut(&mut items), vec![]);
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            for number in range.start / block..range.end.div_ceil(block) {
                let [start, end] = [range.start, range.end]
                    .map(|at| (at.saturating_sub(number * block)).min(block) * width);
                let out = rest.split_off_mut(..end - start).expect("sized above");
                let resident = match number as u64 {
                    number if number == self.blocks.rows() => Some(&self.tail[..]),
                    number => hot.row(number, self.blocks.row_bytes),
                };
                match resident {
                    Some(bytes) => out.copy_from_slice(&bytes[start..end]),
                    None => cold.push((number as u64, start..end, out)),
                }
            }
        }
        cold.sort_by_key(|&(number, ..)| number);
        let numbers: Vec<u64> = cold.iter().map(|&(number, ..)| number).collect();
        self.blocks.read_sorted(reader, &numbers, |at, bytes| {
            let (_, part, out) = &mut cold[at];
            out.copy_from_slice(&bytes[part.clone()]);
            Ok(())
        })?;
        hot.finish_copy(reader.io(), self.blocks.row_bytes)?;
        Ok(items)
    }

    /// One long range, read in order whatever is resident.
    pub fn stretch<T: Pod>(
        &self,
        reader: &mut Reader,
        range: Range<u64>,
        out: &mut Vec<T>,
    ) -> Result<()> {
        out.resize((range.end - range.start) as usize, T::zeroed());
        let mut rest: &mut [u8] = bytemuck::cast_slice_mut(out);
        self.elements.read_range(reader, range, |bytes| {
            rest.split_off_mut(..bytes.len()).expect("sized above").copy_from_slice(bytes);
            Ok(())
        })
    }
}
