//! Sweep and pack: one ordered pass over a table that fills many lists of its rows at once.
//! A list is a tier of a hot file, or the cold rows of one batch.

use super::Table;
use super::scan::Scan;
use crate::Result;
use crate::base::progress::Task;
use crate::io::{Extent, Io, OutputFile, Reader, Stream};

const LIST_BITS: u32 = 24;
const MAX_BUFFER_BYTES: u64 = 2 << 20;

/// A request for `row` to join `list`. Requests sort by row.
pub fn pack_record(row: u64, list: usize) -> u64 {
    assert!(list < Packer::MAX_LISTS && row < 1 << (64 - LIST_BITS));
    row << LIST_BITS | list as u64
}

pub fn record_row(record: u64) -> u64 {
    record >> LIST_BITS
}

pub struct Packer<'a> {
    table: &'a Table,
    scan: Scan<'a>,
    lists: Vec<(&'a OutputFile, Stream)>,
}

impl<'a> Packer<'a> {
    pub const MAX_LISTS: usize = 1 << LIST_BITS;

    /// Each list is its file, what it holds already, and the bytes that it will come to.
    pub fn new(
        io: &Io,
        table: &'a Table,
        lists: Vec<(&'a OutputFile, Extent, u64)>,
        memory_bytes: u64,
    ) -> Result<Self> {
        let arena_bytes = (memory_bytes / 4).min(2 * Reader::ARENA_BYTES as u64);
        let total: u64 = lists.iter().map(|(_, _, bytes)| bytes).sum();
        // Buffers in proportion to their lists make the fewest writes.
        let share = ((memory_bytes - arena_bytes) as f64 / total.max(1) as f64).min(1.0);
        let lists = lists.into_iter().map(|(file, written, bytes)| {
            let buffer_bytes = ((bytes as f64 * share) as u64).min(MAX_BUFFER_BYTES);
            Ok((file, Stream::new(file, written, buffer_bytes as usize)?))
        });
        let scan = Scan::new(table, Reader::new(io, arena_bytes as usize));
        Ok(Self { table, scan, lists: lists.collect::<Result<_>>()? })
    }

    /// Serves requests, which ascend within a call and from one call to the next.
    pub fn pack(&mut self, records: &[u64], task: &Task) -> Result<()> {
        let rows: Vec<u64> = records.iter().copied().map(record_row).collect();
        self.scan.read(&rows, |at, row| {
            let (file, stream) = &mut self.lists[records[at] as usize % Self::MAX_LISTS];
            stream.push(file, row)
        })?;
        task.advance((rows.len() * self.table.row_bytes) as u64)
    }

    /// Writes what is buffered, and returns what each list holds so far.
    pub fn flush(&mut self) -> Result<Vec<Extent>> {
        self.scan.settle()?;
        self.lists.iter_mut().try_for_each(|(file, stream)| stream.pass_on(file))?;
        self.lists.iter_mut().map(|(file, stream)| stream.flush(file).cloned()).collect()
    }

    /// The reads made so far, and their bytes.
    pub fn traffic(&self) -> (u64, u64) {
        (self.scan.reader.reads, self.scan.reader.bytes_read)
    }
}
