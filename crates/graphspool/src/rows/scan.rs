//! Reading scattered rows of a table from its start to its end, every one of them checked.

use std::ops::Range;

use super::Table;
use super::checks::block_at;
use super::reads::BlockCheck;
use super::table::FileSource;
use crate::Result;
use crate::io::{Reader, Span};

/// Without unit checksums, each block that holds a wanted row is read whole. A row is then given
/// out before its block has been compared, so nothing is to be trusted before `settle`.
pub struct Scan<'a> {
    table: &'a Table,
    pub reader: Reader,
    /// The next byte of the file, and the checksum of its block up to there.
    position: u64,
    blocks: BlockCheck,
    /// The latest row, which may be asked for again, or as much of it as has been read.
    row: Option<u64>,
    bytes: Vec<u8>,
}

impl<'a> Scan<'a> {
    pub fn new(table: &'a Table, reader: Reader) -> Self {
        Self {
            table,
            reader,
            position: 0,
            blocks: BlockCheck::default(),
            row: None,
            bytes: Vec::new(),
        }
    }

    /// As `Table::read_sorted`. Rows also ascend from one call to the next.
    pub fn read(
        &mut self,
        rows: &[u64],
        mut sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (table, width) = (self.table, self.table.row_bytes as u64);
        if width == 0
            || table.unit_checksums(&mut self.reader)?.is_some()
            || !table.lacks_checksums()
        {
            return table.read_sorted(&mut self.reader, rows, sink);
        }
        let source = table.file_source().expect("it lacks checksums");
        let mut next = rows.partition_point(|&row| Some(row) == self.row);
        (0..next).try_for_each(|at| sink(at, &self.bytes))?;
        let start_of = |at: usize| rows.get(at).map(|row| source.offset + row * width);
        let mut stretches: Vec<Range<u64>> = Vec::new();
        let mut reached = self.position;
        for start in (next..rows.len()).filter_map(start_of) {
            let block = block_at(&source.extents, start).0;
            if block.start > reached {
                stretches.push(reached..Self::block_end(source, reached));
                reached = block.start;
            }
            match stretches.last_mut().filter(|last| last.end == reached) {
                Some(last) => last.end = start + width,
                None => stretches.push(reached..start + width),
            }
            reached = start + width;
        }
        let (mut row, mut bytes) = (self.row, std::mem::take(&mut self.bytes));
        let result = self.pass_over(source, stretches, |offset, piece| {
            let end = offset + piece.len() as u64;
            while let Some(start) = start_of(next).filter(|&start| start < end) {
                if row != Some(rows[next]) {
                    row = Some(rows[next]);
                    bytes.clear();
                }
                let wanted = start + bytes.len() as u64..end.min(start + width);
                if !wanted.is_empty() {
                    let [from, to] = [wanted.start, wanted.end].map(|at| (at - offset) as usize);
                    bytes.extend_from_slice(&piece[from..to]);
                }
                if start + width > end {
                    break;
                }
                sink(next, &bytes)?;
                next += 1;
            }
            Ok(())
        });
        (self.row, self.bytes) = (row, bytes);
        result
    }

    /// Reads the rest of the present block, after which all that was given out has been compared.
    pub fn settle(&mut self) -> Result<()> {
        let Some(source) = self.table.file_source().filter(|_| self.position > 0) else {
            return Ok(());
        };
        let rest = self.position..Self::block_end(source, self.position);
        self.pass_over(source, vec![rest], |_, _| Ok(()))?;
        (self.position, self.row) = (0, None);
        Ok(())
    }

    /// The end of the block that has been read up to `position`.
    fn block_end(source: &FileSource, position: u64) -> u64 {
        if position > source.offset {
            block_at(&source.extents, position - 1).0.end
        } else {
            position
        }
    }

    /// Each stretch goes on from the last, or starts a block.
    fn pass_over(
        &mut self,
        source: &FileSource,
        stretches: Vec<Range<u64>>,
        mut sink: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let step = self.reader.max_span_bytes();
        let spans = stretches.into_iter().flat_map(|Range { start, end }| {
            let span = move |offset| Span { offset, bytes: step.min((end - offset) as usize) };
            (start..end).step_by(step).map(span)
        });
        source.read(&mut self.reader, spans, |span, piece| {
            self.position = span.offset + span.bytes as u64;
            self.blocks.add(source, span.offset, piece)?;
            sink(span.offset, piece)
        })?;
        self.table.check_file(self.reader.io())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::base::error::Kind;
    use crate::base::random::Random;
    use crate::io::Io;
    use crate::store::{ArrayWriter, Dtype};

    /// Every way of reading gives the rows, and once a bit has flipped in one of them an error.
    #[test]
    fn rows_are_right_or_refused_with_and_without_unit_checksums() {
        let (root, io) = (tempfile::tempdir().unwrap(), Io::default());
        let (path, mut random) = (root.path().join("x.bin"), Random::new(&[5]));
        let words: Vec<u64> = (0..2_200_000).map(|_| random.bits()).collect();
        for (width, has_units) in [(12, true), (12, false), (1000, true), (70_001, false)] {
            let bytes: &[u8] = bytemuck::cast_slice(&words);
            let (count, mut rows) = ((bytes.len() / width) as u64, Vec::new());
            let mut writer = ArrayWriter::for_rows(&io, &path, Dtype::Uint8, width as u64).unwrap();
            writer.push(&bytes[..count as usize * width]).unwrap();
            let mut array = writer.finish(vec![count, width as u64]).unwrap();
            array.units.take_if(|_| !has_units);
            // Some repeat, and the second block has none.
            for _ in 0..150 {
                let row = random.below(count);
                rows.extend(vec![row; 1 + usize::from(row % 5 == 0)]);
            }
            rows.retain(|row| (row * width as u64) >> 22 != 1);
            rows.extend([0, count - 1]);
            rows.sort_unstable();
            let row = |row: u64| &bytes[row as usize * width..][..width];
            let expected: Vec<u8> = rows.iter().flat_map(|&at| row(at)).copied().collect();
            let table = || Table::stored(&io, (root.path(), ""), &array, None).unwrap();
            let scan = |step: usize| {
                let (table, mut found) = (table(), Vec::new());
                let mut scan = Scan::new(&table, Reader::new(&io, 1 << 20));
                for rows in rows.chunks(step) {
                    scan.read(rows, |_, row| {
                        found.extend_from_slice(row);
                        Ok(())
                    })?;
                }
                scan.settle().map(|()| found)
            };
            assert!([1, 7, 1000].iter().all(|&step| scan(step).unwrap() == expected));
            let victim = rows[random.below(rows.len() as u64) as usize];
            let range = victim.saturating_sub((300 << 10) / width as u64 + 1)
                ..count.min(victim + 1 + (300 << 10) / width as u64);
            let read_range = || table().read_to_vec(&mut Reader::new(&io, 1 << 16), range.clone());
            assert!(
                read_range().unwrap()
                    == bytes[range.start as usize * width..range.end as usize * width]
            );

            let file = std::fs::File::options().write(true).open(&path).unwrap();
            file.write_at(&[row(victim)[0] ^ 4], victim * width as u64).unwrap();
            assert_eq!([scan(7), read_range()].map(|of| of.unwrap_err().kind), [Kind::Damaged; 2]);
            let single = table().read(&mut Reader::new(&io, 1 << 16), &[victim]);
            assert_eq!(single.is_err(), has_units);
        }
    }
}
