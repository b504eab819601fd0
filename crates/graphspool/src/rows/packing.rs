//! The requests of many batches for rows of one table, collected for one sweep.

use std::path::Path;
use std::sync::Arc;

use super::sweep::{List, Request};
use super::{Sink, Table};
use crate::Result;
use crate::io::{Io, OutputFile};
use crate::memory::Sorter;

struct Pack {
    file: usize,
    offset: u64,
    bytes: u64,
}

pub struct Packing {
    pub table: Arc<Table>,
    requests: Sorter<Request>,
    packs: Vec<Pack>,
    /// The size that each output file will have.
    pub file_bytes: Vec<u64>,
}

impl Packing {
    /// Requests that outgrow `memory_bytes` wait in the file `spill`.
    pub fn new(io: &Io, table: Arc<Table>, files: usize, spill: &Path, memory_bytes: u64) -> Self {
        let requests = Sorter::new(io, spill, memory_bytes, 1);
        Self { table, requests, packs: Vec::new(), file_bytes: vec![0; files] }
    }

    /// Adds a pack at the end of `file`. `rows` ascend, without repeats.
    pub fn add(&mut self, file: usize, rows: &[u64]) -> Result<()> {
        let (list, bytes) = (self.packs.len(), (rows.len() * self.table.row_bytes) as u64);
        self.packs.push(Pack { file, offset: self.file_bytes[file], bytes });
        self.file_bytes[file] += bytes;
        rows.iter().try_for_each(|&row| self.requests.push(Request::new(row, list)))
    }

    /// Which file each pack is in.
    pub fn files(&self) -> Vec<usize> {
        self.packs.iter().map(|pack| pack.file).collect()
    }

    pub fn into_sink(self, files: &[OutputFile]) -> Result<Sink<'_>> {
        files.iter().zip(&self.file_bytes).try_for_each(|(file, &bytes)| file.reserve(bytes))?;
        let list = |Pack { file, offset, bytes }| List { file: &files[file], offset, bytes };
        let mut sorted = self.requests.into_sorted()?;
        let requests = Box::new(move || Ok(sorted.next_chunk()?.to_vec()));
        Ok(Sink { lists: self.packs.into_iter().map(list).collect(), requests })
    }
}
