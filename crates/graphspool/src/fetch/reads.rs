//! Reading a table: in ranges, by scattered rows, or whole against its checksums.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::table::{FileSource, Source};
use super::{Place, Table, gather};
use crate::Result;
use crate::error::{Error, Kind, fail};
use crate::io::{BLOCK_BYTES, DataFile, Extent, Reader, Span};
use crate::progress::Task;

pub(super) fn mismatch(path: &Path, bytes: Range<u64>) -> Error {
    let message = format!(
        "{}: changed or damaged: bytes {} to {} do not match their checksum. Restore the file, \
         or make it again.",
        path.display(),
        bytes.start,
        bytes.end
    );
    Error::new(Kind::Damaged, message)
}

impl Table {
    /// Gives `sink` the bytes of a range of rows, in pieces of any size.
    pub fn read_range(
        &self,
        reader: &mut Reader,
        rows: Range<u64>,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        assert!(rows.end <= self.rows());
        let [start, end] = [rows.start, rows.end].map(|row| row * self.row_bytes as u64);
        match &self.source {
            Source::Memory(bytes) => sink(&bytes[start as usize..end as usize]),
            Source::File(FileSource { file, offset, .. }) => {
                reader.read_range(file, offset + start..offset + end, sink)?;
                self.check_unchanged()
            }
        }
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
        let offset_of = |at: usize| rows.get(at).map(|row| source.offset + row * width as u64);
        let (gap_bytes, max_bytes) = (self.gap_bytes(), reader.max_span_bytes() as u64);
        let mut planned = 0;
        let spans = std::iter::from_fn(|| {
            let offset = offset_of(planned)?;
            let mut end = offset + width as u64;
            planned += 1;
            while let Some(next) = offset_of(planned)
                && (next < end
                    || (next - end <= gap_bytes && next + width as u64 - offset <= max_bytes))
            {
                end = next + width as u64;
                planned += 1;
            }
            Some(Span { offset, bytes: (end - offset) as usize })
        });
        let mut delivered = 0;
        reader.read(&source.file, spans, |span, bytes| {
            while let Some(at) = offset_of(delivered).map(|offset| (offset - span.offset) as usize)
                && at < span.bytes
            {
                sink(delivered, &bytes[at..at + width])?;
                delivered += 1;
            }
            Ok(())
        })?;
        self.check_unchanged()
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
        const STEP_ROWS: usize = 1 << 22;
        self.check_rows(rows)?;
        let (width, place) = (self.row_bytes, self.place());
        if width == 0 {
            return Ok(());
        }
        if let Place::Whole(bytes) = &place {
            gather(out, width, rows, bytes, &[], None);
            return Ok(());
        }
        let task =
            reader.io().monitor.task(format!("reading {}", self.label), out.len() as u64, "B");
        for (rows, out) in rows.chunks(STEP_ROWS).zip(out.chunks_mut(STEP_ROWS * width)) {
            let mut cold = Vec::new();
            for (at, &row) in rows.iter().enumerate() {
                match place.row(row, width) {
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
        Ok(())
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
            Source::File(FileSource { file, extents, .. }) if !extents.is_empty() => extents
                .iter()
                .try_for_each(|extent| Self::read_extent(reader, file, extent, &mut sink)),
            _ => self.read_range(reader, 0..self.rows(), sink),
        }
    }

    pub fn read_extent_into(
        reader: &mut Reader,
        file: &Arc<DataFile>,
        extent: &Extent,
        mut out: &mut [u8],
    ) -> Result<()> {
        if out.len() as u64 != extent.bytes {
            return Err(mismatch(file.path(), extent.offset..extent.end()));
        }
        Self::read_extent(reader, file, extent, |bytes| {
            out.split_off_mut(..bytes.len()).expect("sized above").copy_from_slice(bytes);
            Ok(())
        })
    }

    /// `sink` may be given damaged bytes before the error that says so.
    pub fn read_extent(
        reader: &mut Reader,
        file: &Arc<DataFile>,
        extent: &Extent,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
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
