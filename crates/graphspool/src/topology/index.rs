//! A relation rewritten for one kind of request: held-out and weightless edges dropped, each
//! node's edges in time order, weights summed. With it, every kind of draw is a binary search.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::adjacency::PerEdge;
use super::{Adjacency, EdgeFilter, HeldOut, Opener, TimeRule};
use crate::Result;
use crate::base::error::fail;
use crate::budget::{Granter, Need};
use crate::io::Reader;
use crate::memory::Bytes;
use crate::rows::Table;
use crate::scratch::{Entry, Kind};
use crate::store::{ArrayEntry, ArrayWriter, Dtype, fingerprint};

/// A smaller index is made anew in memory, which is quicker than an entry in scratch.
const KEPT_FROM_BYTES: u64 = 256 << 10;
/// The buffers and threads of five files.
const WRITER_BYTES: u64 = 32 << 20;
/// What an edge takes while its times and weights are looked up.
const EDGE_BYTES: u64 = 96;

#[derive(Serialize, Deserialize)]
struct Index<T> {
    offsets: T,
    edges: PerEdge<T>,
}

/// What decides the edges of a relation that may be sampled, and their order.
pub struct Recipe<'a> {
    pub relation: usize,
    pub rule: Option<&'a TimeRule>,
    pub edge_time: Option<&'a Table>,
    pub source_time: Option<&'a Table>,
    pub weight: Option<&'a Table>,
    pub held_out: Vec<HeldOut<'a>>,
}

#[derive(Clone, Copy)]
struct Edge {
    dst: u32,
    src: u32,
    row: u64,
    time: i64,
    weight: f64,
}

/// An array of the index, as it is made.
trait Numbers {
    fn add(&mut self, numbers: impl Iterator<Item = u64>) -> Result<()>;
}

impl Numbers for ArrayWriter {
    fn add(&mut self, numbers: impl Iterator<Item = u64>) -> Result<()> {
        self.push_ids(numbers)
    }
}

impl Numbers for (Dtype, Vec<u64>) {
    fn add(&mut self, numbers: impl Iterator<Item = u64>) -> Result<()> {
        self.1.extend(numbers);
        Ok(())
    }
}

impl Recipe<'_> {
    fn is_timed(&self) -> bool {
        self.edge_time.is_some() || self.source_time.is_some()
    }

    fn columns(&self) -> [Option<&Table>; 3] {
        [self.edge_time, self.source_time, self.weight]
    }

    /// The edges of the relation that may be sampled.
    pub fn open(&self, opener: &mut Opener, granter: Granter) -> Result<Adjacency> {
        let (io, graph) = (opener.io, opener.graph);
        if self.columns().iter().all(Option::is_none) && self.held_out.is_empty() {
            return opener.stored(self.relation, true);
        }
        let stored = &graph.manifest.relations[self.relation];
        let held_out: Vec<_> =
            self.held_out.iter().map(|of| (of.split.key(), of.of, of.by)).collect();
        let float = self.is_timed() && self.rule.is_some_and(|rule| rule.float);
        let columns = self.columns().map(|table| table.map(Table::key));
        let key = fingerprint(&(&graph.manifest.id, self.relation, columns, held_out, float));
        let edge_bytes = 8 * (1 + u64::from(self.is_timed()) + u64::from(self.weight.is_some()));
        let bytes = stored.offsets.bytes() + stored.sources.rows() * edge_bytes;
        let hidden_bytes: u64 = self.held_out.iter().map(|of| 8 * of.split.rows()).sum();
        if bytes + hidden_bytes < KEPT_FROM_BYTES
            && stored.sources.bytes() < opener.paged_from_bytes
        {
            return self.open_in_memory(opener, &key);
        }
        let (builder, pinned_bytes) = (Opener::new(io, graph, 0), opener.pinned_bytes);
        let open = |index: Index<ArrayEntry>, entry: Entry| {
            let table = |array: ArrayEntry| {
                let table = Table::stored(io, (entry.path(), &key), &array, Some(entry.clone()))?;
                Ok(graph.catalog.share(table))
            };
            opener.adjacency(table(index.offsets)?, index.edges.try_map(table)?).map(Some)
        };
        let build = |folder: &Path| {
            let columns: u64 = self.columns().iter().flatten().map(|table| table.bytes()).sum();
            let least_bytes =
                EdgeFilter::least_bytes(&graph.manifest, self.relation, &self.held_out);
            // What this loader has read in so far is not in the ledger yet.
            let useful_bytes = least_bytes + pinned_bytes + 2 * (columns + WRITER_BYTES.min(bytes));
            let grant = granter(Need {
                least_bytes,
                useful_bytes,
                most_bytes: useful_bytes + 4 * hidden_bytes,
            })?;
            let memory_bytes = grant.bytes.saturating_sub(pinned_bytes).max(least_bytes);
            let create = |name: &str, dtype| {
                ArrayWriter::create(io, &folder.join(format!("{name}.bin")), dtype)
            };
            let (index, count) = self.build(&builder, folder, memory_bytes, create)?;
            let offsets = index.offsets.finish(stored.offsets.shape.clone())?;
            Ok(Index { offsets, edges: index.edges.try_map(|writer| writer.finish(vec![count]))? })
        };
        graph.scratch.obtain(io, (Kind::Index, &key), bytes, open, build)
    }

    fn open_in_memory(&self, opener: &mut Opener, key: &str) -> Result<Adjacency> {
        // So little is sorted that nothing is written to the folder.
        let memory_bytes =
            EdgeFilter::least_bytes(&opener.graph.manifest, self.relation, &self.held_out)
                + (4 << 20);
        let (index, _) =
            self.build(opener, opener.graph.scratch.root(), memory_bytes, |_, dtype| {
                Ok((dtype, Vec::new()))
            })?;
        let table = |(dtype, numbers): (Dtype, Vec<u64>)| {
            let shape = vec![numbers.len() as u64];
            let bytes = match dtype {
                Dtype::Uint32 => Bytes::from_vec(numbers.into_iter().map(|id| id as u32).collect()),
                _ => Bytes::from_vec(numbers),
            };
            Ok(opener.graph.catalog.share(Table::in_memory(
                format!("index {key}"),
                dtype,
                shape,
                bytes,
            )))
        };
        let (offsets, edges): (Arc<Table>, _) =
            (table(index.offsets)?, index.edges.try_map(table)?);
        opener.adjacency(offsets, edges)
    }

    /// Returns the arrays, and the number of edges.
    fn build<T: Numbers>(
        &self,
        &Opener { io, graph, .. }: &Opener,
        work: &Path,
        memory_bytes: u64,
        create: impl Fn(&str, Dtype) -> Result<T>,
    ) -> Result<(Index<T>, u64)> {
        let stored = &graph.manifest.relations[self.relation];
        let edges = PerEdge {
            sources: create("sources", Dtype::Uint32)?,
            rows: Some(create("rows", Dtype::for_ids(stored.rows))?),
            times: self.is_timed().then(|| create("times", Dtype::Int64)).transpose()?,
            sums: self.weight.map(|_| create("sums", Dtype::Float64)).transpose()?,
        };
        let bits = EdgeFilter::least_bytes(&graph.manifest, self.relation, &self.held_out);
        let mut left = memory_bytes - bits;
        left -= WRITER_BYTES.min(left / 2);
        // A column that is held is read from memory, and any other from disk.
        let mut held = Vec::new();
        for table in self.columns().into_iter().flatten().filter(|table| table.file().is_some()) {
            if table.bytes() <= left - left / 4 {
                left -= table.bytes();
                held.push(table.pin(io, &graph.scratch)?);
            } else {
                graph.catalog.add_checksums(io, table)?;
            }
        }
        let most_edges = (left / 2 / EDGE_BYTES).clamp(1 << 12, 1 << 18) as usize;
        let index = Index { offsets: create("offsets", Dtype::Uint64)?, edges };
        let mut out = Output { index, reader: Reader::new(io, 1 << 20), started: 0, count: 0 };
        let (store, mut waiting) = ((&*graph.path, &graph.manifest), Vec::<Edge>::new());
        let filter = EdgeFilter { io, store, work, memory_bytes: bits + left / 2, threads: 1 };
        filter.for_each(self.relation, &self.held_out, |pair, row| {
            let (dst, src) = ((pair >> 32) as u32, pair as u32);
            if waiting.len() >= most_edges && waiting.last().is_some_and(|last| last.dst != dst) {
                self.write(&mut waiting, &mut out)?;
            }
            waiting.push(Edge { dst, src, row, time: i64::MIN, weight: 1.0 });
            Ok(())
        })?;
        self.write(&mut waiting, &mut out)?;
        out.start_lists(stored.offsets.rows())?;
        Ok((out.index, out.count))
    }

    /// Takes `edges`, which are whole lists.
    fn write<T: Numbers>(&self, edges: &mut Vec<Edge>, out: &mut Output<T>) -> Result<()> {
        self.look_up(&mut out.reader, edges)?;
        for list in edges.chunk_by_mut(|a, b| a.dst == b.dst) {
            out.start_lists(u64::from(list[0].dst) + 1)?;
            out.count += list.len() as u64;
            list.sort_by_key(|edge| edge.time);
            list.iter_mut().fold(0.0, |sum, edge| {
                edge.weight += sum;
                edge.weight
            });
        }
        let PerEdge { sources, rows, times, sums } = &mut out.index.edges;
        sources.add(edges.iter().map(|edge| edge.src.into()))?;
        rows.iter_mut().try_for_each(|rows| rows.add(edges.iter().map(|edge| edge.row)))?;
        times
            .iter_mut()
            .try_for_each(|times| times.add(edges.iter().map(|edge| edge.time as u64)))?;
        sums.iter_mut()
            .try_for_each(|sums| sums.add(edges.iter().map(|edge| edge.weight.to_bits())))?;
        edges.clear();
        Ok(())
    }

    /// Gives the edges their times and weights, and drops those that have no weight.
    fn look_up(&self, reader: &mut Reader, edges: &mut Vec<Edge>) -> Result<()> {
        let mut read = |table: &Table, edges: &[Edge], by_row: bool| {
            let rows = edges.iter().map(|edge| if by_row { edge.row } else { edge.src.into() });
            table.read(reader, &rows.collect::<Vec<_>>())
        };
        // An edge exists once both it and its source do.
        for (table, by_row) in [(self.edge_time, true), (self.source_time, false)] {
            if let (Some(table), Some(rule)) = (table, self.rule) {
                let keys = rule.keys(table, &read(table, edges, by_row)?)?;
                edges.iter_mut().zip(keys).for_each(|(edge, key)| edge.time = edge.time.max(key));
            }
        }
        if let Some(table) = self.weight {
            let weights = table.dtype.to_floats(&read(table, edges, true)?);
            for (edge, weight) in edges.iter_mut().zip(weights) {
                if !(weight >= 0.0 && weight.is_finite()) {
                    let (label, row) = (&table.label, edge.row);
                    fail!(
                        Input,
                        "{label}: edge {row} has the weight {weight}. Weights must be finite and not negative."
                    );
                }
                edge.weight = weight;
            }
            edges.retain(|edge| edge.weight > 0.0);
        }
        Ok(())
    }
}

struct Output<T> {
    index: Index<T>,
    reader: Reader,
    /// How many offsets there are so far, and how many edges.
    started: u64,
    count: u64,
}

impl<T: Numbers> Output<T> {
    /// Starts the lists of the destinations below `end`, where the edges have come to.
    fn start_lists(&mut self, end: u64) -> Result<()> {
        while self.started < end {
            let count = (end - self.started).min(1 << 16);
            self.index.offsets.add(std::iter::repeat_n(self.count, count as usize))?;
            self.started += count;
        }
        Ok(())
    }
}
