//! The sum or mean of each node's neighbours' rows.
//!
//! Neighbours are scattered, so their rows must be in memory. A column too large for that is cut
//! into *slabs* of a few elements of every row. Each is loaded and gathered from in turn.
//! The first pass over the source splits off the later slabs, unless the disk reads so much faster
//! than it writes that a pass for each is cheaper. Every read and write is a long one.

use std::ops::Range;
use std::time::Duration;

use memmap2::{Advice, MmapMut};
use rayon::prelude::*;

use super::super::tape::Tape;
use super::tiles::Tiles;
use super::{FIXED_BYTES, HeldOutSplit, Job, numbers, width_of};
use crate::base::error::{fail, show_bytes};
use crate::io::{DataFile, Reader, folder, measure_reads, measure_writes};
use crate::memory::{Sorter, prefetch};
use crate::rows::Table;
use crate::store::{ArrayWriter, Dtype};
use crate::topology::{EdgeFilter, HeldOut, Visible};
use crate::{Error, Result};

const SUMS_PER_BATCH: usize = 1 << 18;
const NODES_PER_BATCH: usize = 1 << 16;
const WINDOW_ITEMS: u64 = 1 << 18;
const PREFETCH_EDGES: usize = 4;

/// A stretch of an array of integers that is read from its start to its end.
struct Window<'a, T> {
    table: &'a Table,
    start: u64,
    items: Vec<T>,
}

impl<'a, T: bytemuck::Pod> Window<'a, T> {
    fn new(table: &'a Table) -> Self {
        Self { table, start: 0, items: Vec::new() }
    }

    fn get(&mut self, reader: &mut Reader, range: Range<u64>) -> Result<&[T]> {
        if range.end > self.start + self.items.len() as u64 {
            let end = (range.start + WINDOW_ITEMS).min(self.table.rows());
            let bytes = self.table.read_to_vec(reader, range.start..end)?;
            (self.start, self.items) = (range.start, bytemuck::pod_collect_to_vec(&bytes));
        }
        Ok(&self.items[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }
}

/// The neighbours of each node, in CSC form.
pub(super) struct Neighbours {
    offsets: Table,
    nodes: Table,
}

/// `width` elements of every source row.
struct Slab<'a> {
    bytes: &'a [u8],
    dtype: Dtype,
    width: usize,
}

impl Job<'_> {
    pub(super) fn neighbours(
        &self,
        relation: usize,
        incoming: bool,
        held_out: &[HeldOutSplit],
    ) -> Result<Neighbours> {
        let stored = &self.store.manifest.relations[relation];
        let neighbours = if held_out.is_empty() {
            self.checked(self.table(&stored.offsets)?, self.table(&stored.sources)?)?
        } else {
            let Visible { offsets, sources, .. } = self.visible(relation, held_out)?;
            self.checked(offsets, sources)?
        };
        if incoming {
            return Ok(neighbours);
        }
        self.transpose(&neighbours, self.store.manifest.nodes[stored.src].count)
    }

    fn visible(&self, relation: usize, held_out: &[HeldOutSplit]) -> Result<Visible> {
        let splits = held_out.iter().map(|of| self.table(&of.split)).collect::<Result<Vec<_>>>()?;
        let paired = splits.iter().zip(held_out);
        let held_out: Vec<_> =
            paired.map(|(split, &HeldOutSplit { of, by, .. })| HeldOut { split, of, by }).collect();
        let filter = EdgeFilter {
            io: self.io,
            store: (&self.store.path, &self.store.manifest),
            work: &self.work,
            memory_bytes: self.spare_bytes,
            threads: self.request.threads,
        };
        filter.write(relation, &held_out, false)
    }

    pub(super) fn gather_neighbours(
        &self,
        source: &Table,
        neighbours: &Neighbours,
        mean: bool,
        out: &mut ArrayWriter,
    ) -> Result<()> {
        let (item, out_item) = (source.decoded_dtype().bytes(), self.request.dtype.bytes());
        // An eighth goes to the tapes' buffers, if there are tapes.
        let slabs = self.plan_slabs(source, self.spare_bytes / 8 * 7)?;
        let rereads = self.rereads(source, slabs.len())?;
        let slabs = if rereads { self.plan_slabs(source, self.spare_bytes)? } else { slabs };
        let Some(widest) = slabs.first().map(Range::len) else { return Ok(()) };

        let tape_bytes = (self.spare_bytes as usize / 8 / slabs.len()).min(16 << 20);
        let tape = |at| Tape::new(self.io, self.work.join(format!("source-{at}")), tape_bytes);
        let mut memory = MmapMut::map_anon((source.rows() as usize * widest * item).max(1))
            .map_err(|e| Error::io(&self.work, "get memory for it", e))?;
        let _ = memory.advise(Advice::HugePage);
        let split = if rereads { 1 } else { slabs.len() };
        let mut waiting: Vec<Tape> = (1..split).map(tape).collect();

        let count = neighbours.offsets.rows() - 1;
        let label = format!("gathering {}", self.request.name);
        let task = self.io.monitor.task(label, count * slabs.len() as u64, "rows");
        let in_bytes = |slab: &Range<usize>, item| slab.start * item..slab.end * item;
        let parts = slabs.iter().map(|slab| in_bytes(slab, out_item)).collect();
        let mut tiles = Tiles::new(self.io, out, count as usize, parts)?;
        for (at, range) in slabs.iter().enumerate() {
            let mut rest = &mut memory[..source.rows() as usize * range.len() * item];
            let mut fill = |bytes: &[u8]| {
                rest.split_off_mut(..bytes.len()).expect("sized above").copy_from_slice(bytes);
            };
            if at == 0 || waiting.is_empty() {
                self.read_rows(source, |rows| {
                    for row in rows.chunks_exact(source.decoded_row_bytes()) {
                        fill(&row[in_bytes(range, item)]);
                        for (tape, slab) in waiting.iter_mut().zip(&slabs[1..]) {
                            tape.append(slab.len() * item)?
                                .copy_from_slice(&row[in_bytes(slab, item)]);
                        }
                    }
                    Ok(())
                })?;
                waiting.iter_mut().try_for_each(Tape::park)?;
            } else {
                let (mut tape, mut reader) =
                    (waiting.remove(0), Reader::new(self.io, Reader::ARENA_BYTES));
                while !tape.is_empty() {
                    fill(tape.take_some(&mut reader)?);
                }
            }
            let bytes = &memory[..source.rows() as usize * range.len() * item];
            let slab = Slab { bytes, dtype: source.decoded_dtype(), width: range.len() };
            self.gather(neighbours, &slab, mean, |rows| {
                tiles.push(rows)?;
                task.advance((rows.len() / (range.len() * out_item)) as u64)
            })?;
        }
        Ok(())
    }

    /// Whether a pass over the source for each slab beats writing the later ones and reading those.
    fn rereads(&self, source: &Table, slabs: usize) -> Result<bool> {
        let Some(file) = source.file().filter(|_| slabs > 1) else { return Ok(true) };
        if let Some(forced) = self.request.reread {
            return Ok(forced);
        }
        let (time, probe) = (Duration::from_millis(100), self.work.join("probe"));
        let read = measure_reads(self.io, &file.open()?, time)?.bytes_per_s;
        let written = measure_writes(self.io, &probe, time, source.bytes().min(64 << 20))?;
        let back = measure_reads(self.io, &DataFile::open(&*self.io.disk, &probe)?, time / 4)?;
        folder::remove(&probe)?;
        let read_share = source.row_bytes as f64 / source.decoded_row_bytes() as f64;
        Ok(slabs as f64 * read_share / read < 1.0 / written + 1.0 / back.bytes_per_s)
    }

    /// The fewest slabs that fit, of nearly equal width, the widest first.
    fn plan_slabs(&self, source: &Table, room_bytes: u64) -> Result<Vec<Range<usize>>> {
        let width = width_of(source);
        let element_bytes = (source.rows() * source.decoded_dtype().bytes() as u64).max(1);
        let fitting = (room_bytes / element_bytes) as usize;
        let widest =
            if element_bytes * width as u64 <= self.spare_bytes { width.max(1) } else { fitting };
        if widest == 0 {
            let least = show_bytes(FIXED_BYTES + (element_bytes / 49 + 2) * 64);
            let given = show_bytes(self.request.memory_bytes);
            fail!(
                Budget,
                "a memory budget of {given} is too small for this. Give at least {least}."
            );
        }
        let step = width.div_ceil(width.div_ceil(widest).max(1)).max(1);
        Ok((0..width).step_by(step).map(|start| start..width.min(start + step)).collect())
    }

    /// Gives `sink` each node's row of results, some rows at a time.
    fn gather(
        &self,
        neighbours: &Neighbours,
        slab: &Slab,
        mean: bool,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut reader = Reader::new(self.io, 2 << 20);
        let mut offsets = Window::<u64>::new(&neighbours.offsets);
        let mut nodes = Window::<u32>::new(&neighbours.nodes);
        let (count, width, dtype) = (neighbours.offsets.rows() - 1, slab.width, self.request.dtype);
        let batch = (SUMS_PER_BATCH / width).clamp(1, NODES_PER_BATCH);
        let share = batch.div_ceil(4 * self.request.threads.max(1));
        let (mut sums, mut encoded) = (Vec::new(), Vec::new());
        for first in (0..count).step_by(batch) {
            let bounds = offsets.get(&mut reader, first..count.min(first + batch as u64) + 1)?;
            let (mut start, end) = (bounds[0], bounds[bounds.len() - 1]);
            sums.resize((bounds.len() - 1) * width, 0.0);
            encoded.resize(sums.len() * dtype.bytes(), 0);
            // A batch with a hub in it takes several stretches of edges.
            loop {
                let edges = start..end.min(start + WINDOW_ITEMS);
                let stretch = nodes.get(&mut reader, edges.clone())?;
                let parts = sums.par_chunks_mut(share * width);
                let parts = parts.zip(encoded.par_chunks_mut(share * width * dtype.bytes()));
                let work = |(part, (sums, encoded)): (usize, (&mut [f64], &mut [u8]))| {
                    let bounds = &bounds[part * share..];
                    slab.add_rows(sums, bounds, stretch, &edges);
                    if edges.end < end {
                        return None;
                    }
                    for (sums, pair) in sums.chunks_exact_mut(width).zip(bounds.windows(2)) {
                        if mean && pair[1] - pair[0] > 1 {
                            let degree = (pair[1] - pair[0]) as f64;
                            sums.iter_mut().for_each(|sum| *sum /= degree);
                        }
                    }
                    let failed = numbers::encode(dtype, sums, encoded).err();
                    let failed = failed.map(|at| (part * share + at / width, sums[at]));
                    sums.fill(0.0);
                    failed
                };
                if let Some((row, value)) =
                    self.pool.install(|| parts.enumerate().find_map_first(work))
                {
                    return Err(self.too_large(first + row as u64, value));
                }
                self.io.monitor.check()?;
                start = edges.end;
                if start == end {
                    break;
                }
            }
            sink(&encoded)?;
        }
        Ok(())
    }

    /// The same edges, grouped by their other end, of which there are `count`.
    fn transpose(&self, given: &Neighbours, count: u64) -> Result<Neighbours> {
        let runs = self.work.join("runs");
        let mut sorter = Sorter::new(self.io, &runs, self.spare_bytes, self.request.threads);
        let (mut reader, mut offsets) =
            (Reader::new(self.io, 2 << 20), Window::<u64>::new(&given.offsets));
        let (mut edge, mut next_node, mut end) = (0, 0, 0);
        self.read_rows(&given.nodes, |others| {
            others.as_chunks().0.iter().try_for_each(|&other| {
                while edge == end {
                    next_node += 1;
                    end = offsets.get(&mut reader, next_node..next_node + 1)?[0];
                }
                edge += 1;
                sorter.push(u64::from(u32::from_le_bytes(other)) << 32 | (next_node - 1))
            })
        })?;
        let task = self.io.monitor.task("reversing the edges", sorter.count(), "edges");
        let mut offsets = ArrayWriter::create(self.io, &self.work.join("offsets"), Dtype::Uint64)?;
        let mut nodes = ArrayWriter::create(self.io, &self.work.join("nodes"), Dtype::Uint32)?;
        let (mut edges, mut started) = (0u64, 0);
        sorter.finish(|pairs| {
            for pair in pairs {
                while started <= pair >> 32 {
                    offsets.push(&[edges])?;
                    started += 1;
                }
                edges += 1;
            }
            nodes.push_ids(pairs.iter().copied())?;
            task.advance(pairs.len() as u64)
        })?;
        (started..=count).try_for_each(|_| offsets.push(&[edges]))?;
        let open = |array| Table::stored(self.io, (&self.work, ""), &array, None);
        self.checked(open(offsets.finish(vec![count + 1])?)?, open(nodes.finish(vec![edges])?)?)
    }

    /// Damaged topology would otherwise index out of range.
    fn checked(&self, offsets: Table, nodes: Table) -> Result<Neighbours> {
        [&offsets, &nodes].into_iter().try_for_each(|table| self.read_rows(table, |_| Ok(())))?;
        Ok(Neighbours { offsets, nodes })
    }
}

impl Slab<'_> {
    /// Adds to each row of `sums` its neighbours among `nodes`, which are those of `edges`.
    fn add_rows(&self, sums: &mut [f64], bounds: &[u64], nodes: &[u32], edges: &Range<u64>) {
        let row_bytes = self.width * self.dtype.bytes();
        let place = |edge: u64| (edge.clamp(edges.start, edges.end) - edges.start) as usize;
        for (sums, pair) in sums.chunks_exact_mut(self.width).zip(bounds.windows(2)) {
            for at in place(pair[0])..place(pair[1]) {
                if let Some(&later) = nodes.get(at + PREFETCH_EDGES) {
                    for line in (0..row_bytes.min(512)).step_by(64) {
                        prefetch(self.bytes, later as usize * row_bytes + line);
                    }
                }
                let row = &self.bytes[nodes[at] as usize * row_bytes..][..row_bytes];
                numbers::add(self.dtype, sums, row);
            }
        }
    }
}
