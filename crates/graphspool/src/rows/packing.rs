//! The requests of many batches for rows of one table, collected for one sweep.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::sweep::{List, Request};
use super::{Sink, Table};
use crate::io::{Io, OutputFile};
use crate::memory::Sorter;
use crate::{Error, Result};

struct Pack {
    file: usize,
    offset: u64,
    bytes: u64,
}

pub struct Packing {
    pub table: Arc<Table>,
    requests: Sorter<Request>,
    spill: PathBuf,
    packs: Vec<Pack>,
    /// The size that each output file will have.
    pub file_bytes: Vec<u64>,
}

impl Packing {
    /// Requests that outgrow `memory_bytes` wait in the file `spill`.
    pub fn new(io: &Io, table: Arc<Table>, files: usize, spill: &Path, memory_bytes: u64) -> Self {
        let requests = Sorter::new(io, spill, memory_bytes, 1);
        Self { table, requests, spill: spill.into(), packs: Vec::new(), file_bytes: vec![0; files] }
    }

    /// Adds a pack at the end of `file`. `rows` ascend, without repeats.
    pub fn add(&mut self, file: usize, rows: &[u64]) -> Result<()> {
        let pack = self.packs.len();
        self.add_room(file, rows.len() as u64);
        rows.iter().try_for_each(|&row| self.request(row, pack))
    }

    /// Adds a pack whose rows are requested one by one, before or after.
    pub fn add_room(&mut self, file: usize, rows: u64) {
        let bytes = rows * self.table.row_bytes as u64;
        self.packs.push(Pack { file, offset: self.file_bytes[file], bytes });
        self.file_bytes[file] += bytes;
    }

    pub fn request(&mut self, row: u64, pack: usize) -> Result<()> {
        self.requests.push(Request::new(row, pack))
    }

    pub fn rows_in_packs(&self) -> Vec<u64> {
        self.packs.iter().map(|pack| pack.bytes / self.table.row_bytes.max(1) as u64).collect()
    }

    /// Gives `visit` each row in turn with the packs that have it, in order, for one file at a time.
    pub fn for_each_row(self, mut visit: impl FnMut(u64, &[usize]) -> Result<()>) -> Result<()> {
        let Self { table, requests, spill, packs, .. } = self;
        let mut finish = |row: u64, users: &mut Vec<usize>| {
            users.sort_by_key(|&pack| packs[pack].file);
            let mut of_files = users.chunk_by(|&a, &b| packs[a].file == packs[b].file);
            of_files.try_for_each(|users| visit(row, users)).map(|()| users.clear())
        };
        let (mut row, mut users) = (0, Vec::new());
        requests.finish(|requests| {
            for request in requests {
                if request.list() >= packs.len() || !(row..table.rows()).contains(&request.row()) {
                    return Err(Error::garbled(&spill));
                }
                if request.row() > row {
                    finish(row, &mut users)?;
                    row = request.row();
                }
                users.push(request.list());
            }
            Ok(())
        })?;
        finish(row, &mut users)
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
