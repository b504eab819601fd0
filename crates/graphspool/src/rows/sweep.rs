//! A sweep: one ordered pass over a table that fills many lists of its rows at once. A list is a
//! tier of a hot file, or the pack of one batch.

use serde::{Deserialize, Serialize};

use super::scan::Scan;
use super::{HotSet, Table};
use crate::io::{Extent, Io, OutputFile, Reader, Stream};
use crate::memory::spawn_scoped;
use crate::{Error, Result};

const LIST_BITS: u32 = 24;
const MAX_BUFFER_BYTES: u64 = 2 << 20;
const CHUNK_REQUESTS: usize = 1 << 16;
/// With this much memory and this much to copy, a second thread sorts the requests meanwhile.
const AHEAD_FROM_BYTES: u64 = 8 << 20;

/// A request for a row to join a list. Requests sort by row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(super) struct Request(u64);

impl Request {
    pub fn new(row: u64, list: usize) -> Self {
        assert!(list < 1 << LIST_BITS && row < 1 << (64 - LIST_BITS));
        Self(row << LIST_BITS | list as u64)
    }

    pub fn row(self) -> u64 {
        self.0 >> LIST_BITS
    }

    pub fn list(self) -> usize {
        self.0 as usize % (1 << LIST_BITS)
    }
}

/// Where a list starts, and the bytes that it will come to.
pub(super) struct List<'a> {
    pub file: &'a OutputFile,
    pub offset: u64,
    pub bytes: u64,
}

/// Lists, and the requests for their rows.
pub struct Sink<'a> {
    pub(super) lists: Vec<List<'a>>,
    /// Gives the next requests in order, and none once it has given all.
    pub(super) requests: Box<dyn FnMut() -> Result<Vec<Request>> + Send + 'a>,
}

impl<'a> Sink<'a> {
    /// A hot file. It has a list for each tier of the ranking.
    pub fn hot(set: &'a HotSet, row_bytes: usize, file: &'a OutputFile) -> Self {
        let (tiers, slots) =
            set.ranking.as_ref().map_or((&[][..], &[][..]), |of| (&of.tiers, of.slots()));
        let (mut lists, mut ends, width) = (Vec::new(), Vec::new(), row_bytes as u64);
        for tier in tiers {
            let start = ends.last().copied().unwrap_or(0);
            let rows = tier.rows.min(set.count - start);
            lists.push(List { file, offset: start * width, bytes: rows * width });
            ends.push(start + rows);
        }
        let slots = slots.iter().map(|&slot| u64::from(slot)).zip(0..);
        let mut requests = (slots.filter(|&(slot, _)| slot < set.count))
            .map(move |(slot, row)| Request::new(row, ends.partition_point(|&end| end <= slot)));
        Self {
            lists,
            requests: Box::new(move || Ok(requests.by_ref().take(CHUNK_REQUESTS).collect())),
        }
    }

    pub fn lists(&self) -> usize {
        self.lists.len()
    }
}

/// How far a sweep has come: every row below `next_row` is in the lists.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Swept {
    pub next_row: u64,
    /// Those of each sink in turn.
    pub lists: Vec<Extent>,
    pub reads: u64,
    pub bytes_read: u64,
}

/// Lets an interrupted sweep go on.
pub struct Checkpoints<'a> {
    pub start: Swept,
    /// `save` is given what has been written, after about each so many bytes.
    pub every_bytes: u64,
    pub save: &'a mut dyn FnMut(Swept) -> Result<()>,
}

pub struct Sweep<'a> {
    pub io: &'a Io,
    pub table: &'a Table,
    pub memory_bytes: u64,
}

/// The requests of several sinks in one order, with their lists numbered through.
struct Merged<'a>(Vec<(Sink<'a>, Vec<Request>)>);

impl Merged<'_> {
    /// Gives `sink` all the requests, some at a time. With `ahead`, the next are sorted meanwhile.
    fn for_each(
        mut self,
        ahead: bool,
        mut sink: impl FnMut(Vec<Request>) -> Result<()>,
    ) -> Result<()> {
        let mut goes_on = true;
        let mut chunks = std::iter::from_fn(move || {
            let requests = goes_on.then(|| Error::catch(|| self.next()))?;
            goes_on = requests.as_ref().is_ok_and(|of| !of.is_empty());
            Some(requests)
        });
        if !ahead {
            return chunks.try_for_each(|requests| sink(requests?));
        }
        std::thread::scope(|scope| {
            let (sender, sorted) = crossbeam_channel::bounded(1);
            let sort = move || chunks.try_for_each(|requests| sender.send(requests).ok());
            spawn_scoped(scope, "gs-sort", sort)?;
            sorted.into_iter().try_for_each(|requests| sink(requests?))
        })
    }

    fn next(&mut self) -> Result<Vec<Request>> {
        for (sink, waiting) in self.0.iter_mut().filter(|(_, waiting)| waiting.is_empty()) {
            *waiting = (sink.requests)()?;
        }
        let bound = self.0.iter().filter_map(|(_, waiting)| Some(waiting.last()?.row())).min();
        let (mut merged, mut first_list) = (Vec::new(), 0);
        for (sink, waiting) in &mut self.0 {
            let count = waiting.partition_point(|request| Some(request.row()) <= bound);
            merged.extend(
                waiting.drain(..count).map(|of| Request::new(of.row(), first_list + of.list())),
            );
            first_list += sink.lists.len();
        }
        // The stable sort merges stretches that are in order.
        merged.sort();
        Ok(merged)
    }
}

impl Sweep<'_> {
    pub fn fill(&self, sinks: Vec<Sink>) -> Result<Swept> {
        let save = &mut |_| Ok(());
        self.resume(sinks, Checkpoints { start: Swept::default(), every_bytes: u64::MAX, save })
    }

    pub fn resume(&self, sinks: Vec<Sink>, checkpoints: Checkpoints) -> Result<Swept> {
        let (&Self { io, table, memory_bytes }, Checkpoints { start, every_bytes, save }) =
            (self, checkpoints);
        let all = || sinks.iter().flat_map(|sink| &sink.lists);
        let (total, done): (u64, u64) =
            (all().map(|of| of.bytes).sum(), start.lists.iter().map(|of| of.bytes).sum());
        let task = io.monitor.task(
            format!("copying rows of {}", table.label),
            total.saturating_sub(done),
            "B",
        );
        let arena_bytes = (memory_bytes / 4).min(2 * Reader::ARENA_BYTES as u64);
        // Buffers in proportion to their lists make the fewest writes.
        let share = ((memory_bytes - arena_bytes) as f64 / total.max(1) as f64).min(1.0);
        let streams = all().enumerate().map(|(at, &List { file, offset, bytes })| {
            let written = start.lists.get(at).cloned().unwrap_or(Extent::at(offset));
            let buffer_bytes = ((bytes as f64 * share) as u64).min(MAX_BUFFER_BYTES);
            Ok((file, Stream::new(file, written, buffer_bytes as usize)?))
        });
        let streams = streams.collect::<Result<_>>()?;
        let mut packer =
            Packer { scan: Scan::new(table, Reader::new(io, arena_bytes as usize)), streams };
        let merged = Merged(sinks.into_iter().map(|sink| (sink, Vec::new())).collect());
        let (mut unsaved, mut last_row) = (0, None);
        let step = (every_bytes / table.row_bytes.max(1) as u64).max(1) as usize;
        merged.for_each(memory_bytes.min(total) >= AHEAD_FROM_BYTES, |requests| {
            let mut rest = &requests[requests.partition_point(|of| of.row() < start.next_row)..];
            while let Some(first) = rest.first() {
                // A saved state must not part the requests for one row.
                if unsaved >= step && last_row != Some(first.row()) {
                    save(packer.flush(first.row())?)?;
                    unsaved = 0;
                }
                let row = rest[step.min(rest.len()) - 1].row();
                let (now, later) = rest.split_at(rest.partition_point(|of| of.row() <= row));
                packer.pack(now)?;
                task.advance((now.len() * table.row_bytes) as u64)?;
                (unsaved, last_row, rest) = (unsaved + now.len(), Some(row), later);
            }
            Ok(())
        })?;
        packer.flush(table.rows())
    }
}

struct Packer<'a> {
    scan: Scan<'a>,
    streams: Vec<(&'a OutputFile, Stream)>,
}

impl Packer<'_> {
    fn pack(&mut self, requests: &[Request]) -> Result<()> {
        let rows: Vec<u64> = requests.iter().map(|request| request.row()).collect();
        self.scan.read(&rows, |at, row| {
            let (file, stream) = &mut self.streams[requests[at].list()];
            stream.push(file, row)
        })
    }

    /// Writes what is buffered, once all of it has been checked.
    fn flush(&mut self, next_row: u64) -> Result<Swept> {
        self.scan.settle()?;
        self.streams.iter_mut().try_for_each(|(file, stream)| stream.pass_on(file))?;
        let lists = self.streams.iter_mut().map(|(file, stream)| stream.flush(file).cloned());
        let Reader { reads, bytes_read, .. } = self.scan.reader;
        Ok(Swept { next_row, lists: lists.collect::<Result<_>>()?, reads, bytes_read })
    }
}
