//! The requests of many batches for rows of one table, collected and then served in one sweep.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pack::record_row;
use super::{HotFile, Packer, Ranking, Table, pack_record, push_hot_rows};
use crate::Result;
use crate::io::{Extent, Io, OutputFile};
use crate::memory::Sorter;

/// How far a sweep has come: every row below `next_row` is in the lists.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Swept {
    pub next_row: u64,
    pub lists: Vec<Extent>,
    pub reads: u64,
    pub bytes_read: u64,
}

struct List {
    file: usize,
    offset: u64,
    bytes: u64,
}

pub struct Packing {
    pub table: Arc<Table>,
    requests: Sorter<u64>,
    lists: Vec<List>,
    /// The size that each output file will have.
    pub file_bytes: Vec<u64>,
}

impl Packing {
    /// Requests that outgrow `memory_bytes` wait in the file `spill`.
    pub fn new(io: &Io, table: Arc<Table>, files: usize, spill: &Path, memory_bytes: u64) -> Self {
        let requests = Sorter::new(io, spill, memory_bytes, 1);
        Self { table, requests, lists: Vec::new(), file_bytes: vec![0; files] }
    }

    fn open_list(&mut self, file: usize, bytes: u64) {
        self.lists.push(List { file, offset: self.file_bytes[file], bytes });
        self.file_bytes[file] += bytes;
    }

    /// Adds the tiers of a hot file of `count` rows. They must be the first lists.
    pub fn add_hot(&mut self, file: usize, ranking: &Ranking, count: u64) -> Result<()> {
        assert!(self.lists.is_empty());
        for (_, bytes) in HotFile::layout(ranking, count, self.table.row_bytes) {
            self.open_list(file, bytes);
        }
        push_hot_rows(ranking, count, |record| self.requests.push(record))
    }

    /// Adds a list at the end of `file`. `rows` ascend, without repeats.
    pub fn add(&mut self, file: usize, rows: &[u64]) -> Result<()> {
        let list = self.lists.len();
        self.open_list(file, (rows.len() * self.table.row_bytes) as u64);
        rows.iter().try_for_each(|&row| self.requests.push(pack_record(row, list)))
    }

    /// Which file each list is in.
    pub fn files(&self) -> Vec<usize> {
        self.lists.iter().map(|list| list.file).collect()
    }

    /// Fills the files, from where `start` left off. `save` is called after about each
    /// `save_bytes` of output, with what has been written.
    pub fn sweep(
        self,
        io: &Io,
        (files, memory_bytes): (&[&OutputFile], u64),
        start: Swept,
        (save_bytes, mut save): (u64, impl FnMut(Swept) -> Result<()>),
    ) -> Result<Swept> {
        let Self { table, requests, lists, file_bytes } = self;
        files.iter().zip(&file_bytes).try_for_each(|(file, &bytes)| file.reserve(bytes))?;
        let done: u64 = start.lists.iter().map(|list| list.bytes).sum();
        let left = file_bytes.iter().sum::<u64>().saturating_sub(done);
        let task = io.monitor.task(format!("packing rows of {}", table.label), left, "B");
        let lists = lists.iter().enumerate().map(|(at, list)| {
            let written = start.lists.get(at).cloned().unwrap_or(Extent::at(list.offset));
            (files[list.file], written, list.bytes)
        });
        let mut packer = Packer::new(io, &table, lists.collect(), memory_bytes)?;
        let state = |packer: &mut Packer, next_row| {
            let (reads, bytes_read) = packer.traffic();
            packer.flush().map(|lists| Swept { next_row, lists, reads, bytes_read })
        };
        let (mut unsaved, mut last_row) = (0, None);
        let step = (save_bytes / table.row_bytes.max(1) as u64).max(1) as usize;
        requests.finish(|records| {
            let mut rest = &records[records.partition_point(|&r| record_row(r) < start.next_row)..];
            while let Some(&first) = rest.first() {
                // A saved state must not part the requests for one row.
                if unsaved >= step && last_row != Some(record_row(first)) {
                    save(state(&mut packer, record_row(first))?)?;
                    unsaved = 0;
                }
                let row = record_row(rest[step.min(rest.len()) - 1]);
                let (now, later) = rest.split_at(rest.partition_point(|&r| record_row(r) <= row));
                packer.pack(now, &task)?;
                (unsaved, last_row, rest) = (unsaved + now.len(), Some(row), later);
            }
            Ok(())
        })?;
        state(&mut packer, table.rows())
    }
}
