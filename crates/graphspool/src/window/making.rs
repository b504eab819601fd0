//! Making a window: its batches are sampled and kept, and then each table is swept once.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Run;
use crate::Result;
use crate::io::{DataFile, Extent, Io, OutputFile, Stream};
use crate::memory::{thread_pool, trim_heap};
use crate::rows::{HotSet, Located, Packing, Residency, Sink, Sweep, Table, TableId};
use crate::sample::{Array, Batches, EdgePacks, Ticket, sample_many};
use crate::scratch::{Entry, Kind};
use crate::spool::record;
use crate::store::fingerprint;

const RECORDS: &str = "subgraphs.rec";
/// Each has a file open. The rows of any others are read directly.
const MAX_TABLES: usize = 64;
/// With less memory for a window, two sweeps at once would make writes too small.
const PAIRS_FROM_BYTES: u64 = 32 << 20;

/// What a window holds, which stays the same whatever becomes of the residency.
pub(super) struct Contents {
    /// For each lookup, its table's place in `tables` and the rows that its packs leave out.
    pub packed: Vec<Option<(usize, HotSet)>>,
    tables: Vec<Arc<Table>>,
}

impl Contents {
    /// `hot` has a set for each lookup.
    pub fn new(run: &Run, hot: Vec<HotSet>) -> Self {
        let lookups = &run.demand.lookups;
        let cold = lookups.iter().zip(&hot).filter(|(of, hot)| hot.count < of.table.rows());
        let mut tables = Table::distinct(cold.map(|(of, _)| &of.table));
        tables.sort_by_key(|table| std::cmp::Reverse(table.bytes()));
        tables.truncate(MAX_TABLES);
        let home = |table: &Table| tables.iter().position(|known| known.id == table.id);
        Self {
            packed: lookups
                .iter()
                .zip(hot)
                .map(|(of, hot)| Some((home(&of.table)?, hot)))
                .collect(),
            tables,
        }
    }
}

/// Where each batch is.
#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    /// The arrays of each record.
    pub keys: Vec<String>,
    pub records: Vec<Extent>,
    /// For each lookup.
    pub packs: Vec<Vec<Extent>>,
}

/// A finished window.
pub(super) struct Made {
    /// The step and the rank of each batch, ascending.
    pub places: Vec<(u64, u64)>,
    pub index: Index,
    pub records: Arc<DataFile>,
    /// For each table.
    pub packs: Vec<Arc<DataFile>>,
    pub entry: Entry,
}

/// A sink that joins a window's sweep of its table, as that of a new hot file does.
pub struct ExtraSink<'a> {
    pub table: TableId,
    pub sink: Option<Sink<'a>>,
    /// Its lists, once they have been filled.
    pub filled: Option<Vec<Extent>>,
}

pub(super) struct Making<'a> {
    pub io: &'a Io,
    pub run: &'a Run,
    pub contents: &'a Contents,
    pub residency: &'a Arc<Residency>,
    pub samplers: usize,
    pub memory_bytes: u64,
}

impl Making<'_> {
    /// Opens the window if another rank has made it. It takes about `bytes` of scratch.
    pub fn obtain(
        &self,
        steps: Range<u64>,
        bytes: u64,
        extra: Option<&mut ExtraSink>,
    ) -> Result<Made> {
        let (&Self { io, run, contents, .. }, (places, tickets)) = (self, self.run.tickets(steps));
        let packed = run.demand.lookups.iter().zip(&contents.packed);
        let packed: Vec<_> = packed
            .map(|(of, packed)| {
                packed.as_ref().map(|(_, hot)| (&of.rows, of.table.key(), hot.name()))
            })
            .collect();
        let key = fingerprint(&(run.demand.source.fingerprint(), &tickets, packed));
        let open = |index, entry: Entry| {
            let file = |name: &str| DataFile::open(&*io.disk, &entry.path().join(name));
            let packs = (0..contents.tables.len())
                .map(|at| file(&packs_name(at)))
                .collect::<Result<_>>()?;
            Ok(Some(Made { places: places.clone(), index, records: file(RECORDS)?, packs, entry }))
        };
        let bytes = bytes.saturating_sub(run.reused.idle_bytes());
        run.probes.scratch.obtain(io, (Kind::Window, &key), bytes, open, |folder| {
            let (mut index, packings) = self.sample(folder, &tickets)?;
            self.sweep(folder, packings, &mut index, extra)?;
            trim_heap();
            Ok(index)
        })
    }

    /// Writes the subgraphs, and collects their requests for rows.
    fn sample(&self, folder: &Path, tickets: &[Ticket]) -> Result<(Index, Vec<Packing>)> {
        let &Self { io, run, contents, residency, samplers: threads, memory_bytes } = self;
        let batches =
            Batches { source: &*run.demand.source, tickets, threads, residency, edges: None };
        let edges = EdgePacks::write(io, batches, folder, memory_bytes)?;
        self.count(edges.reads, edges.bytes_read);
        let share = memory_bytes / 2 / contents.tables.len().max(1) as u64;
        let packing = |(at, table): (usize, &Arc<Table>)| {
            Packing::new(io, table.clone(), 1, &folder.join(format!("requests{at}")), share)
        };
        let mut packings: Vec<Packing> = contents.tables.iter().enumerate().map(packing).collect();
        let prepare = |arrays: Vec<Array>, _: &mut _, pool: &_| {
            let (places, mut cold) = (Array::places(&arrays), Vec::new());
            for (lookup, packed) in run.demand.lookups.iter().zip(&contents.packed) {
                if let Some((home, hot)) = packed {
                    let rows = arrays[places[&*lookup.rows]].data.cast();
                    cold.push((*home, Located::new(rows, hot, None, pool)?.cold));
                }
            }
            let record = record::encode_all(&arrays);
            Ok((arrays.iter().map(|array| array.key.clone()).collect(), record, cold))
        };
        let file =
            self.file(&folder.join(RECORDS), tickets.len() as u64 * run.demand.record_bytes)?;
        let mut stream =
            Stream::new(&file, Extent::default(), (memory_bytes / 8).min(2 << 20) as usize)?;
        let mut index =
            Index { keys: vec![], records: vec![], packs: vec![vec![]; contents.packed.len()] };
        sample_many(
            io,
            Batches { edges: Some(&edges), ..batches },
            prepare,
            |_, (keys, record, cold)| {
                let mut extent = Extent::at(index.records.last().map_or(0, Extent::end));
                extent.extend(&record);
                index.keys = keys;
                index.records.push(extent);
                stream.push(&file, &record)?;
                cold.iter().try_for_each(|(home, rows)| packings[*home].add(0, rows))
            },
        )?;
        file.truncate(stream.flush(&file)?.bytes)?;
        Ok((index, packings))
    }

    /// A sweep waits for the disk and for one core in turn, so two tables are swept at once.
    fn sweep(
        &self,
        folder: &Path,
        packings: Vec<Packing>,
        index: &mut Index,
        mut extra: Option<&mut ExtraSink>,
    ) -> Result<()> {
        let Self { contents, memory_bytes, samplers, .. } = self;
        let is_large = |table: &Arc<Table>| table.bytes() >= contents.tables[0].bytes() / 4;
        let in_pairs = *samplers > 1
            && *memory_bytes >= PAIRS_FROM_BYTES
            && contents.tables.get(1).is_some_and(is_large);
        let memory_bytes = memory_bytes / if in_pairs { 4 } else { 2 };
        let with_extra = |(at, packing): (usize, Packing)| {
            let extra = extra.take_if(|of| of.table == packing.table.id);
            (at, packing, extra)
        };
        let jobs: Vec<_> = packings.into_iter().enumerate().map(with_extra).collect();
        let sweep = |(at, packing, extra)| {
            self.sweep_table(&folder.join(packs_name(at)), packing, extra, memory_bytes)
        };
        let swept: Result<Vec<_>> = if in_pairs {
            thread_pool(2)?.install(|| jobs.into_par_iter().with_max_len(1).map(sweep).collect())
        } else {
            jobs.into_iter().map(sweep).collect()
        };
        for (at, packs) in swept?.into_iter().enumerate() {
            let is_own =
                |&lookup: &usize| contents.packed[lookup].as_ref().is_some_and(|of| of.0 == at);
            let lookups: Vec<usize> = (0..contents.packed.len()).filter(is_own).collect();
            let packs = lookups.iter().cycle().zip(packs);
            packs.for_each(|(&lookup, pack)| index.packs[lookup].push(pack));
        }
        Ok(())
    }

    /// Returns where the packs are in the file at `path`.
    fn sweep_table(
        &self,
        path: &Path,
        packing: Packing,
        extra: Option<&mut ExtraSink>,
        memory_bytes: u64,
    ) -> Result<Vec<Extent>> {
        let (table, file) = (packing.table.clone(), [self.file(path, packing.file_bytes[0])?]);
        let own = packing.into_sink(&file)?;
        let count = own.lists();
        let (joining, filled) = extra.map(|of| (of.sink.take(), &mut of.filled)).unzip();
        let sinks = [own].into_iter().chain(joining.flatten()).collect();
        let mut swept = Sweep { io: self.io, table: &table, memory_bytes }.fill(sinks)?;
        self.count(swept.reads, swept.bytes_read);
        if let Some(filled) = filled {
            *filled = Some(swept.lists.split_off(count));
        }
        Ok(swept.lists)
    }

    /// A file of about `bytes`, with any contents.
    fn file(&self, path: &Path, bytes: u64) -> Result<OutputFile> {
        // Ranks take turns, and one's idle file would take the room of another's window.
        match self.run.pass.shard.local_ranks {
            1 => self.run.reused.file(self.io, &self.run.probes.scratch, path, bytes),
            _ => OutputFile::create(self.io, path),
        }
    }

    fn count(&self, reads: u64, bytes_read: u64) {
        let mut stats = self.run.stats.lock();
        stats.reads += reads;
        stats.bytes_read += bytes_read;
    }
}

fn packs_name(table: usize) -> String {
    format!("packs{table}.bin")
}
