//! Reading a table: in ranges, by scattered rows, or whole. What has checksums is compared.

use std::ops::Range;
use std::sync::Arc;

use super::checks::{UnitChecksums, block_at, mismatch};
use super::table::{FileSource, Source};
use super::{HotRows, Table, gather};
use crate::Result;
use crate::base::error::fail;
use crate::base::progress::Task;
use crate::io::{BLOCK_BYTES, DataFile, Extent, Reader, Span};

/// Without unit checksums, a range this long is widened to whole blocks so as to be checked.
const WIDENED_FROM_BYTES: u64 = 256 << 10;
/// How many units' checksums a long range holds at once.
const STEP_UNITS: usize = 1 << 17;

/// Turns a sink of whole rows, some at a time, into one of pieces of any size.
pub fn whole_rows(
    width: usize,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> impl FnMut(&[u8]) -> Result<()> {
    let (width, mut started) = (width.max(1), Vec::new());
    move |mut bytes| {
        if !started.is_empty() {
            let count = bytes.len().min(width - started.len());
            started.extend_from_slice(bytes.split_off(..count).expect("within"));
            if started.len() < width {
                return Ok(());
            }
            sink(&started)?;
            started.clear();
        }
        let (whole, rest) = bytes.split_at(bytes.len() / width * width);
        started.extend_from_slice(rest);
        if whole.is_empty() { Ok(()) } else { sink(whole) }
    }
}

impl FileSource {
    fn spans(&self, reader: &Reader, bytes: Range<u64>) -> impl Iterator<Item = Span> + use<> {
        let (step, end) = (reader.max_span_bytes(), self.offset + bytes.end);
        let span = move |offset| Span { offset, bytes: step.min((end - offset) as usize) };
        (self.offset + bytes.start..end).step_by(step).map(span)
    }

    /// The span that holds these units.
    fn span_of(&self, checksums: &UnitChecksums, units: Range<u64>) -> Span {
        let Range { start, end } = checksums.units.span(units, self.bytes);
        Span { offset: self.offset + start, bytes: (end - start) as usize }
    }

    /// `bytes` are those of `span`, which holds the unit.
    #[inline]
    fn check_unit(
        &self,
        checksums: &UnitChecksums,
        (unit, sum): (u64, u32),
        span: Span,
        bytes: &[u8],
    ) -> Result<()> {
        let own = self.span_of(checksums, unit..unit + 1);
        if checksums.units.checksum(&bytes[(own.offset - span.offset) as usize..][..own.bytes])
            == sum
        {
            return Ok(());
        }
        self.file.check_stamp().map_err(|error| self.blame(error))?;
        Err(self.blame(mismatch(self.file.path(), own.offset..own.offset + own.bytes as u64)))
    }

    /// Reads the whole units around `bytes`, and gives `sink` each piece with its place.
    fn read_units(
        &self,
        reader: &mut Reader,
        checksums: &UnitChecksums,
        bytes: Range<u64>,
        mut sink: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let all = checksums.units.covering(bytes);
        let step = (reader.max_span_bytes() / checksums.units.bytes as usize).max(1);
        for first in all.clone().step_by(STEP_UNITS) {
            let numbers: Vec<u64> = (first..all.end).take(STEP_UNITS).collect();
            let sums = checksums.of(reader, &numbers)?;
            let span = |of: &[u64]| self.span_of(checksums, of[0]..of[0] + of.len() as u64);
            let mut units = numbers.iter().copied().zip(sums);
            self.read(reader, numbers.chunks(step).map(span), |span, bytes| {
                let check = |unit| self.check_unit(checksums, unit, span, bytes);
                units.by_ref().take(step).try_for_each(check)?;
                sink(span.offset - self.offset, bytes)
            })?;
        }
        Ok(())
    }

    /// The same with whole blocks. `sink` may be given damaged bytes before the error.
    fn read_blocks(
        &self,
        reader: &mut Reader,
        bytes: Range<u64>,
        mut sink: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let block = |place: u64| block_at(&self.extents, self.offset + place);
        let whole =
            block(bytes.start).0.start - self.offset..block(bytes.end - 1).0.end - self.offset;
        let mut blocks = BlockCheck::default();
        self.read(reader, self.spans(reader, whole), |span, bytes| {
            blocks.add(self, span.offset, bytes)?;
            sink(span.offset - self.offset, bytes)
        })
    }
}

/// Compares blocks that are read piece by piece, each from its start.
#[derive(Default)]
pub(super) struct BlockCheck(u32);

impl BlockCheck {
    pub fn add(&mut self, source: &FileSource, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (block, expected) = block_at(&source.extents, offset);
            let count = bytes.len().min((block.end - offset) as usize);
            let so_far = if offset > block.start { self.0 } else { 0 };
            self.0 = crc32c::crc32c_append(so_far, bytes.split_off(..count).expect("within"));
            offset += count as u64;
            if offset == block.end && self.0 != expected {
                return Err(source.blame(mismatch(source.file.path(), block)));
            }
        }
        Ok(())
    }
}

impl Table {
    /// Gives `sink` the bytes of a range of rows, in pieces of any size. It may be given damaged
    /// ones before the error that says so.
    pub fn read_range(
        &self,
        reader: &mut Reader,
        rows: Range<u64>,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        assert!(rows.end <= self.rows());
        let [start, end] = [rows.start, rows.end].map(|row| row * self.row_bytes as u64);
        let source = match &self.source {
            Source::Memory(bytes) => return sink(&bytes[start as usize..end as usize]),
            Source::File(_) if start >= end => return Ok(()),
            Source::File(source) => source,
        };
        let mut wanted = |place: u64, bytes: &[u8]| {
            let within = |at: u64| (at.saturating_sub(place) as usize).min(bytes.len());
            Some(&bytes[within(start)..within(end)])
                .filter(|of| !of.is_empty())
                .map_or(Ok(()), &mut sink)
        };
        if source.is_checked() && end - start == source.bytes {
            source.read_blocks(reader, start..end, wanted)?;
        } else if let Some(checksums) = self.unit_checksums(reader)? {
            source.read_units(reader, checksums, start..end, wanted)?;
        } else if source.is_checked() && end - start >= WIDENED_FROM_BYTES {
            source.read_blocks(reader, start..end, wanted)?;
        } else {
            let spans = source.spans(reader, start..end);
            source.read(reader, spans, |span, bytes| wanted(span.offset - source.offset, bytes))?;
        }
        self.check_file(reader.io())
    }

    pub fn read_to_vec(&self, reader: &mut Reader, rows: Range<u64>) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity((rows.end - rows.start) as usize * self.row_bytes);
        self.read_range(reader, rows, |bytes| {
            out.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(out)
    }

    /// Gives `sink` the place in `rows` and the bytes of each row. `rows` ascend and may repeat.
    /// Rows that lie close together share a read.
    pub fn read_sorted(
        &self,
        reader: &mut Reader,
        rows: &[u64],
        mut sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let width = self.row_bytes;
        let source = match &self.source {
            _ if width == 0 || rows.is_empty() => return Ok(()),
            Source::File(source) => source,
            Source::Memory(bytes) => {
                let row = |&row: &u64| &bytes[row as usize * width..][..width];
                return rows.iter().map(row).enumerate().try_for_each(|(at, row)| sink(at, row));
            }
        };
        let bytes_of =
            |at: usize| rows.get(at).map(|row| row * width as u64..(row + 1) * width as u64);
        let checksums = self.unit_checksums(reader)?;
        let (mut numbers, mut sums) = (Vec::new(), Vec::new());
        if let Some(checksums) = checksums {
            for units in (0..rows.len()).filter_map(bytes_of).map(|of| checksums.units.covering(of))
            {
                numbers
                    .extend(units.start.max(numbers.last().map_or(0, |last| last + 1))..units.end);
            }
            sums = checksums.of(reader, &numbers)?;
        }
        let widened = |at: usize| match checksums {
            Some(UnitChecksums { units, .. }) => {
                Some(units.span(units.covering(bytes_of(at)?), source.bytes))
            }
            None => bytes_of(at),
        };
        let (gap_bytes, max_bytes) = (self.gap_bytes(), reader.max_span_bytes() as u64);
        let mut planned = 0;
        let spans = std::iter::from_fn(|| {
            let Range { start, mut end } = widened(planned)?;
            planned += 1;
            while let Some(next) = widened(planned)
                && (next.end <= end
                    || (next.start <= end + gap_bytes && next.end - start <= max_bytes))
            {
                end = next.end;
                planned += 1;
            }
            Some(Span { offset: source.offset + start, bytes: (end - start) as usize })
        });
        let (mut delivered, mut next) = (0, 0);
        source.read(reader, spans, |span, bytes| {
            let start = span.offset - source.offset;
            let end = start + span.bytes as u64;
            if let Some(checksums) = checksums {
                let within = checksums.units.covering(start..end);
                // Two spans can share a unit, and each has its own copy of it.
                while next > 0 && numbers[next - 1] >= within.start {
                    next -= 1;
                }
                while let Some(&number) = numbers.get(next).filter(|&&of| of < within.end) {
                    source.check_unit(checksums, (number, sums[next]), span, bytes)?;
                    next += 1;
                }
            }
            while let Some(row) = bytes_of(delivered).filter(|row| row.end <= end) {
                sink(delivered, &bytes[(row.start - start) as usize..][..width])?;
                delivered += 1;
            }
            Ok(())
        })?;
        self.check_file(reader.io())
    }

    pub fn check_rows(&self, rows: &[u64]) -> Result<()> {
        if let Some(&row) = rows.iter().find(|&&row| row >= self.rows()) {
            let (label, count) = (&self.label, self.rows());
            fail!(OutOfRange, "{label}: row {} is out of range: there are {count}.", row as i64);
        }
        Ok(())
    }

    /// Copies rows, given in any order, into `out`.
    pub fn read_into(&self, reader: &mut Reader, rows: &[u64], out: &mut [u8]) -> Result<()> {
        self.read_beside(&self.held_rows(), reader, rows, out)
    }

    /// The same, taking from `hot` those that it has.
    pub fn read_beside(
        &self,
        hot: &HotRows,
        reader: &mut Reader,
        rows: &[u64],
        out: &mut [u8],
    ) -> Result<()> {
        const STEP_ROWS: usize = 1 << 20;
        self.check_rows(rows)?;
        let width = self.row_bytes;
        if width == 0 || hot.is_all_of(self) {
            gather(out, width, rows, hot.bytes(width), &[], None);
            return hot.finish_copy(reader.io(), width);
        }
        let task =
            reader.io().monitor.task(format!("reading {}", self.label), out.len() as u64, "B");
        for (rows, out) in rows.chunks(STEP_ROWS).zip(out.chunks_mut(STEP_ROWS * width)) {
            let mut cold = Vec::new();
            for (at, &row) in rows.iter().enumerate() {
                match hot.row(row, width) {
                    Some(bytes) => out[at * width..][..width].copy_from_slice(bytes),
                    None => cold.push((row, at)),
                }
            }
            task.advance(((rows.len() - cold.len()) * width) as u64)?;
            cold.sort_unstable();
            let sorted: Vec<u64> = cold.iter().map(|&(row, _)| row).collect();
            self.read_sorted(reader, &sorted, |at, row| {
                out[cold[at].1 * width..][..width].copy_from_slice(row);
                task.advance(width as u64)
            })?;
        }
        hot.finish_copy(reader.io(), width)
    }

    pub fn read(&self, reader: &mut Reader, rows: &[u64]) -> Result<Vec<u8>> {
        let mut out = vec![0; rows.len() * self.row_bytes];
        self.read_into(reader, rows, &mut out)?;
        Ok(out)
    }

    /// Reads everything, comparing it with its checksums where it has some.
    pub fn read_checked(
        &self,
        reader: &mut Reader,
        task: &Task,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut sink = |bytes: &[u8]| task.advance(bytes.len() as u64).and_then(|()| sink(bytes));
        match &self.source {
            Source::File(source) if source.bytes > 0 && !source.extents.is_empty() => {
                source.read_blocks(reader, 0..source.bytes, |_, bytes| sink(bytes))
            }
            _ => self.read_range(reader, 0..self.rows(), sink),
        }
    }

    pub fn read_extent_into(
        reader: &mut Reader,
        file: &Arc<DataFile>,
        extent: &Extent,
        mut out: &mut [u8],
    ) -> Result<()> {
        Self::read_extent(reader, file, extent, out.len(), |bytes| {
            out.split_off_mut(..bytes.len()).expect("sized above").copy_from_slice(bytes);
            Ok(())
        })
    }

    /// It must have `bytes`. `sink` may be given damaged ones before the error that says so.
    pub fn read_extent(
        reader: &mut Reader,
        file: &Arc<DataFile>,
        extent: &Extent,
        bytes: usize,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if bytes as u64 != extent.bytes {
            return Err(mismatch(file.path(), extent.offset..extent.end()));
        }
        let (mut found, mut checked) = (Extent::at(extent.offset), 0);
        reader.read_range(file, extent.offset..extent.end(), |bytes| {
            found.extend(bytes);
            let whole = found.crc32c.0.len() - usize::from(found.bytes < extent.bytes);
            while checked < whole {
                if extent.crc32c.0.get(checked) != Some(&found.crc32c.0[checked]) {
                    let start = extent.offset + checked as u64 * BLOCK_BYTES;
                    return Err(mismatch(
                        file.path(),
                        start..extent.end().min(start + BLOCK_BYTES),
                    ));
                }
                checked += 1;
            }
            sink(bytes)
        })
    }
}
