//! Sampling many batches hop by hop. Each round takes every batch one hop further, and then one
//! ordered pass over each array packs the edges that they chose and that are not resident.

use std::path::Path;
use std::sync::Arc;

use super::Workspace;
use super::many::{Batches, for_each_ticket};
use super::pager::{Progress, Script};
use crate::Result;
use crate::io::{DataFile, Extent, Io, OutputFile, folder};
use crate::memory::Pool;
use crate::rows::{Packing, Sweep};

/// Each array has a file for each hop, and a process may have only so many open.
const MAX_FILES: usize = 128;

#[derive(Default)]
pub struct EdgePacks {
    io: Io,
    /// For each call, its file and each batch's answer.
    calls: Vec<(Arc<DataFile>, Vec<Extent>)>,
    /// What making them read.
    pub reads: u64,
    pub bytes_read: u64,
}

impl EdgePacks {
    /// Writes the packs into `folder`. Their files go when the result does.
    pub fn write(io: &Io, batches: Batches, folder: &Path, memory_bytes: u64) -> Result<Self> {
        let ((arrays, hops), mut packs) = (batches.source.paged(), Self::default());
        packs.io = io.clone();
        for _ in 0..hops.min(MAX_FILES / arrays.len().max(1)) {
            let advance = |at: usize, space: &mut Workspace, pool: &Pool| {
                space.pager.script = Some(Script { stops: true, ..packs.script(at) });
                batches.source.advance(&batches.tickets[at], space, pool)
            };
            let mut packings = Vec::new();
            for_each_ticket(io, batches, advance, |_, progress| {
                let Progress::Needs(calls) = progress else { return Ok(()) };
                let share = memory_bytes / 2 / calls.len() as u64;
                calls.into_iter().enumerate().try_for_each(|(at, (array, positions))| {
                    if at == packings.len() {
                        let spill = folder.join(format!("edge-requests{at}"));
                        let table = arrays[array].array.elements.clone();
                        packings.push(Packing::new(io, table, 1, &spill, share));
                    }
                    packings[at].add(0, &positions)
                })
            })?;
            for packing in packings {
                let (path, table) =
                    (folder.join(format!("edges{}.bin", packs.calls.len())), packing.table.clone());
                let file = [OutputFile::create(io, &path)?];
                let sweep = Sweep { io, table: &table, memory_bytes: memory_bytes / 2 };
                let swept = sweep.fill(vec![packing.into_sink(&file)?])?;
                packs.reads += swept.reads;
                packs.bytes_read += swept.bytes_read;
                packs.calls.push((DataFile::open(&*io.disk, &path)?, swept.lists));
            }
        }
        Ok(packs)
    }

    /// For the batch at this place among those that were packed.
    pub fn script(&self, at: usize) -> Script {
        let answers = self.calls.iter().map(|(file, lists)| (file.clone(), lists[at].clone()));
        Script { answers: answers.collect(), stops: false }
    }
}

impl Drop for EdgePacks {
    fn drop(&mut self) {
        let paths: Vec<_> = self.calls.drain(..).map(|(file, _)| file.path().to_owned()).collect();
        paths.iter().for_each(|path| drop(folder::remove(&self.io, path)));
    }
}
