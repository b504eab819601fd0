//! From a store's relation to its matrix. That is the stored topology itself, unless it takes
//! held-out edges, weights, loops or the other direction.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::adjacency::Writer;
use super::{Adjacency, List, Means};
use crate::io::Reader;
use crate::memory::{Sorter, trim_heap};
use crate::rows::Table;
use crate::store::{ArrayEntry, Dtype, Manifest};
use crate::topology::{EdgeFilter, HeldOut};
use crate::{Error, Result};

/// A degree is the sum of the weights of a node's incoming edges.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Norm {
    Sum,
    /// Divided by the destination's degree.
    Mean,
    /// Divided by the number of the destination's edges, whatever they weigh.
    Count,
    /// Divided by the roots of the degrees of both ends, which must be of one type.
    Sym,
}

pub struct Recipe<'a> {
    pub store: (&'a Path, &'a Manifest),
    pub relation: usize,
    /// Whether rows are the relation's destinations. Otherwise they are its sources.
    pub incoming: bool,
    pub norm: Norm,
    /// Gives each node just one loop: its last, or else a new one of this weight.
    pub loops: Option<f64>,
    /// One number for each row of the relation.
    pub weights: Option<&'a Table>,
    pub held_out: &'a [HeldOut<'a>],
}

impl Recipe<'_> {
    /// The result has files in the folder of `means`.
    pub fn prepare(&self, means: &Means) -> Result<Adjacency> {
        let (path, manifest) = self.store;
        let stored = &manifest.relations[self.relation];
        let [src, dst] = [stored.src, stored.dst].map(|at| manifest.nodes[at].count);
        let (rows, columns) = if self.incoming { (dst, src) } else { (src, dst) };
        let is_plain = self.loops.is_none() && self.weights.is_none() && self.held_out.is_empty();
        if is_plain && self.incoming {
            let open = |array: &ArrayEntry| {
                Table::stored(&means.io, (path, &manifest.id), array, None).map(Arc::new)
            };
            return Ok(Adjacency {
                offsets: open(&stored.offsets)?,
                sources: open(&stored.sources)?,
                weights: None,
                columns,
                norm: self.norm,
                row_degrees: None,
                column_degrees: None,
            });
        }
        let is_narrow = |of: &Table| of.dtype.bytes() <= 2 || of.dtype == Dtype::Float32;
        let dtype =
            self.weights.map(|of| if is_narrow(of) { Dtype::Float32 } else { Dtype::Float64 });
        let has_degrees = dtype.is_some() && matches!(self.norm, Norm::Mean | Norm::Sym);
        let mut out = Rows {
            writer: Writer::new(means, dtype)?,
            degrees: has_degrees.then(|| means.new_list("degrees", Dtype::Float64)).transpose()?,
            loops: self.loops,
            row: 0,
            degree: 0.0,
            pending_loop: self.loops,
        };
        self.for_each(means, |pair, weight| {
            let (row, source) = (pair >> 32, pair as u32);
            // A sort finds damage only at its end.
            if !(out.row..rows).contains(&row) {
                return Err(Error::garbled(&means.folder));
            }
            out.push(row, source, weight)
        })?;
        out.reach(rows)?;
        // The product is about to take the memory that the sorts have freed.
        trim_heap();
        Ok(Adjacency {
            row_degrees: out.degrees.map(|list| list.finish(means)).transpose()?,
            ..out.writer.finish(means, rows, columns, self.norm)?
        })
    }

    /// Gives `sink` each edge in order: its row and source in one key, and its weight.
    fn for_each(&self, means: &Means, mut sink: impl FnMut(u64, f64) -> Result<()>) -> Result<()> {
        let Means { io, folder, threads, .. } = means;
        let sorts = !self.incoming || self.weights.is_some();
        // Two sorts are open at a time, of which one may be the filter's.
        let memory_bytes = means.room_bytes() / if sorts { 2 } else { 1 };
        let filter =
            EdgeFilter { io, store: self.store, work: folder, memory_bytes, threads: *threads };
        let visit = |sink: &mut dyn FnMut(u64, u64) -> Result<()>| {
            let turn = if self.incoming { 0 } else { 32 };
            filter
                .for_each(self.relation, self.held_out, |pair, id| sink(pair.rotate_left(turn), id))
        };
        if !sorts {
            return visit(&mut |pair, _| sink(pair, 1.0));
        }
        let sort_bytes = memory_bytes.max(1 << 20);
        let Some(weights) = self.weights else {
            let mut by_pair = Sorter::new(io, &folder.join("by-pair"), sort_bytes, *threads);
            visit(&mut |pair, _| by_pair.push(pair))?;
            let task = io.monitor.task("reversing the edges", by_pair.count(), "edges");
            return by_pair.finish(|pairs| {
                pairs.iter().try_for_each(|&pair| sink(pair, 1.0))?;
                task.advance(pairs.len() as u64)
            });
        };
        let mut by_id = Sorter::new(io, &folder.join("by-id"), sort_bytes, *threads);
        visit(&mut |pair, id| by_id.push([id, pair]))?;
        let task = io.monitor.task("weighing the edges", 2 * by_id.count(), "edges");
        let mut by_pair = Sorter::new(io, &folder.join("by-pair"), sort_bytes, *threads);
        let (mut sorted, mut next) = (by_id.into_sorted()?, 0);
        let (mut chunk, mut first_id) = (sorted.next_chunk()?.to_vec(), 0);
        let merge = |bytes: &[u8]| {
            for bytes in bytes.chunks(weights.row_bytes << 16) {
                let numbers = weights.dtype.to_floats(bytes);
                while let Some(&[id, pair]) = chunk.get(next)
                    && let Some(weight) = numbers.get(id.wrapping_sub(first_id) as usize)
                {
                    by_pair.push([pair, id, weight.to_bits()])?;
                    next += 1;
                    if next == chunk.len() {
                        task.advance(next as u64)?;
                        (chunk, next) = (sorted.next_chunk()?.to_vec(), 0);
                    }
                }
                first_id += numbers.len() as u64;
            }
            Ok(())
        };
        let mut reader = Reader::new(io, means.buffer_bytes());
        let merge = crate::rows::whole_rows(weights.row_bytes, merge);
        weights.read_range(&mut reader, 0..weights.rows(), merge)?;
        if !chunk.is_empty() {
            return Err(Error::garbled(folder));
        }
        drop(sorted);
        by_pair.finish(|edges| {
            edges.iter().try_for_each(|&[pair, _, weight]| sink(pair, f64::from_bits(weight)))?;
            task.advance(edges.len() as u64)
        })
    }
}

/// Sets loops and adds up degrees, on the edges' way to a writer.
struct Rows {
    writer: Writer,
    degrees: Option<List>,
    loops: Option<f64>,
    row: u64,
    degree: f64,
    /// The weight of this row's loop, until that has taken its place among the sources.
    pending_loop: Option<f64>,
}

impl Rows {
    #[inline]
    fn push(&mut self, row: u64, source: u32, weight: f64) -> Result<()> {
        self.reach(row)?;
        if self.loops.is_some() && u64::from(source) == row {
            self.pending_loop = Some(weight);
            return Ok(());
        }
        if u64::from(source) > row {
            self.write_loop()?;
        }
        self.write(source, weight)
    }

    #[inline]
    fn write(&mut self, source: u32, weight: f64) -> Result<()> {
        self.degree += weight;
        self.writer.push(self.row as u32, source, weight)
    }

    #[inline]
    fn write_loop(&mut self) -> Result<()> {
        self.pending_loop.take().map_or(Ok(()), |weight| self.write(self.row as u32, weight))
    }

    /// Ends all rows before this one.
    #[inline]
    fn reach(&mut self, row: u64) -> Result<()> {
        while self.row < row {
            self.write_loop()?;
            self.degrees.as_mut().map_or(Ok(()), |list| list.push(self.degree))?;
            (self.row, self.degree, self.pending_loop) = (self.row + 1, 0.0, self.loops);
        }
        Ok(())
    }
}
