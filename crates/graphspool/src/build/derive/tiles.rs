//! Results that come a slab at a time, and wait in the column's own file until the last slab.
//!
//! A *tile* is a stretch of rows. At first it holds its part of each slab, one after the other.
//! With the last slab it is read, joined into rows, and written over.

use std::ops::Range;

use crate::io::{DataFile, Io, Reader};
use crate::store::ArrayWriter;
use crate::{Error, Result};

const TILE_BYTES: usize = 6 << 20;

pub struct Tiles<'a> {
    out: &'a mut ArrayWriter,
    reader: Reader,
    /// The bytes of a row that each slab gives.
    slabs: Vec<Range<usize>>,
    rows: usize,
    tile_rows: usize,
    /// For each tile, the checksum of what waits in it.
    sums: Vec<u32>,
    /// The slab and the tile that are being filled, and what they have so far.
    at: (usize, usize),
    part: Vec<u8>,
    earlier: Vec<u8>,
}

impl<'a> Tiles<'a> {
    pub fn new(
        io: &Io,
        out: &'a mut ArrayWriter,
        rows: usize,
        slabs: Vec<Range<usize>>,
    ) -> Result<Self> {
        let row_bytes = slabs.last().map_or(1, |slab| slab.end);
        // A power of two keeps most parts to whole pages.
        let tile_rows = 1 << (TILE_BYTES / row_bytes).max(1).ilog2();
        out.file().reserve((rows * row_bytes) as u64)?;
        let (reader, sums) = (Reader::new(io, 4 << 20), vec![0; rows.div_ceil(tile_rows)]);
        Ok(Self {
            out,
            reader,
            slabs,
            rows,
            tile_rows,
            sums,
            at: (0, 0),
            part: vec![],
            earlier: vec![],
        })
    }

    /// Takes whole rows of a slab: all those of the first, then of the second, and so on.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (slab, tile) = self.at;
            let rows = self.tile_rows.min(self.rows - tile * self.tile_rows);
            let missing = rows * self.slabs[slab].len() - self.part.len();
            let part = bytes.split_off(..missing.min(bytes.len())).expect("within");
            self.part.extend_from_slice(part);
            if part.len() == missing {
                self.write(rows)?;
                self.part.clear();
                self.at = if tile + 1 < self.sums.len() { (slab, tile + 1) } else { (slab + 1, 0) };
            }
        }
        Ok(())
    }

    fn write(&mut self, rows: usize) -> Result<()> {
        let ((slab, tile), file) = (self.at, self.out.file());
        let (last, others) = self.slabs.split_last().expect("there is a slab");
        let start = (tile * self.tile_rows * last.end) as u64;
        if let Some(slab) = others.get(slab) {
            self.sums[tile] = crc32c::crc32c_append(self.sums[tile], &self.part);
            return file.write_behind(&self.part, start + (rows * slab.start) as u64);
        }
        if tile == 0 {
            file.settle()?;
        }
        self.earlier.resize(rows * last.start, 0);
        let written = DataFile::open(&*self.reader.io().disk, file.path())?;
        self.reader.read_into(&written, start, &mut self.earlier)?;
        if crc32c::crc32c(&self.earlier) != self.sums[tile] {
            return Err(Error::garbled(file.path()));
        }
        for (row, end) in self.part.chunks_exact(last.len()).enumerate() {
            for slab in others {
                self.out
                    .push(&self.earlier[rows * slab.start + row * slab.len()..][..slab.len()])?;
            }
            self.out.push(end)?;
        }
        Ok(())
    }
}
