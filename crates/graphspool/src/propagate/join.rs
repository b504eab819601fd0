//! Results that come a slice at a time, and wait in a file until the last makes their rows whole.
//!
//! A strip is read just before its rows are given out. So the file may be the very one that those
//! rows are then written to.

use std::ops::Range;
use std::path::Path;

use super::Means;
use super::slices::{Strips, copy_parts};
use crate::io::{DataFile, OutputFile, Reader};
use crate::{Error, Result};

/// Few enough to stay in the cache.
const JOINED_BYTES: usize = 256 << 10;

pub struct Join {
    file: OutputFile,
    reader: Reader,
    strips: Strips,
    /// For each strip, the checksum of what waits in it.
    sums: Vec<u32>,
    /// The slice and the strip that are being filled, and what they have so far.
    at: (usize, usize),
    part: Vec<u8>,
    earlier: Vec<u8>,
    joined: Vec<u8>,
}

impl Join {
    pub fn new(
        means: &Means,
        path: &Path,
        rows: u64,
        slices: &[Range<usize>],
        item_bytes: usize,
    ) -> Result<Self> {
        let strips = Strips::new(means, rows, slices, item_bytes);
        let file = OutputFile::resume(&means.io, path)?;
        file.reserve(rows * strips.row_bytes() as u64)?;
        let (reader, sums) =
            (Reader::new(&means.io, means.buffer_bytes()), vec![0; strips.count()]);
        let (at, part, earlier, joined) = Default::default();
        Ok(Self { file, reader, strips, sums, at, part, earlier, joined })
    }

    /// Takes whole rows of a slice: all those of the first, then of the second, and so on.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            let (slice, strip) = self.at;
            let span = self.strips.span(strip, slice);
            let missing = span.bytes - self.part.len();
            self.part
                .extend_from_slice(bytes.split_off(..missing.min(bytes.len())).expect("within"));
            if self.part.len() < span.bytes {
                break;
            }
            if slice + 1 < self.strips.parts.len() {
                self.sums[strip] = crc32c::crc32c_append(self.sums[strip], &self.part);
                self.file.write_behind(&self.part, span.offset)?;
            } else {
                self.join(strip, sink)?;
            }
            self.part.clear();
            self.at = if strip + 1 < self.sums.len() { (slice, strip + 1) } else { (slice + 1, 0) };
        }
        Ok(())
    }

    fn join(&mut self, strip: usize, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (rows, row_bytes) = (self.strips.rows_of(strip), self.strips.row_bytes());
        let (last, others) = self.strips.parts.split_last().expect("there is a slice");
        if strip == 0 {
            self.file.settle()?;
            // Its threads and their buffers go.
            self.file = OutputFile::resume(self.reader.io(), self.file.path())?;
        }
        self.earlier.resize(rows * last.start, 0);
        let written = DataFile::open(&*self.reader.io().disk, self.file.path())?;
        self.reader.read_into(&written, self.strips.span(strip, 0).offset, &mut self.earlier)?;
        if crc32c::crc32c(&self.earlier) != self.sums[strip] {
            return Err(Error::garbled(self.file.path()));
        }
        let step = JOINED_BYTES.div_ceil(row_bytes);
        for first in (0..rows).step_by(step) {
            let count = step.min(rows - first);
            self.joined.resize(count * row_bytes, 0);
            let parts = others.iter().map(|part| (part, &self.earlier[rows * part.start..]));
            for (part, bytes) in parts.chain([(last, &self.part[..])]) {
                let from = (&bytes[first * part.len()..], part.len());
                copy_parts(from, (&mut self.joined[part.start..], row_bytes), part.len(), count);
            }
            sink(&self.joined)?;
        }
        Ok(())
    }
}
