//! A matrix's edges in tiles: by block of rows, then by chunk of sources, and then as before.

use std::sync::Arc;

use super::cursor::Cursor;
use super::edges::{Run, Stretch, Walk};
use super::{Adjacency, List, Means};
use crate::Result;
use crate::memory::Sorter;
use crate::rows::Table;
use crate::store::Dtype;

/// An edge's chunk, its row in its block, and its source's place in the chunk, in that order.
#[derive(Clone, Copy)]
struct Keys {
    chunk_bits: u32,
}

impl Keys {
    fn of(self, row: u32, source: u32) -> u64 {
        let (chunk, place) = (source >> self.chunk_bits, source & ((1 << self.chunk_bits) - 1));
        (u64::from(chunk) << 32 | u64::from(row)) << self.chunk_bits | u64::from(place)
    }

    fn chunk(self, key: u64) -> u64 {
        key >> self.chunk_bits >> 32
    }

    fn row(self, key: u64) -> u32 {
        (key >> self.chunk_bits) as u32
    }

    fn place(self, key: u64) -> u32 {
        key as u32 & ((1 << self.chunk_bits) - 1)
    }
}

pub struct Tiles {
    keys: Keys,
    edges: Arc<Table>,
    weights: Option<Arc<Table>>,
    /// How many edges each block has.
    counts: Vec<u64>,
}

impl Tiles {
    /// `chunk_rows` is a power of two, below 2^32.
    pub fn sort(means: &Means, of: &Adjacency, block_rows: u64, chunk_rows: usize) -> Result<Self> {
        let keys = Keys { chunk_bits: chunk_rows.ilog2() };
        let mut edges = means.new_list("tile-edges", Dtype::Uint64)?;
        let weights = of.weights.as_ref().map(|of| means.new_list("tile-weights", of.dtype));
        let (mut weights, mut walk) = (weights.transpose()?, Walk::new(means, of)?);
        let task = means.io.monitor.task("sorting the edges into tiles", of.rows(), "rows");
        let mut counts = Vec::new();
        for first in (0..of.rows()).step_by(block_rows as usize) {
            let (rows, before) = (block_rows.min(of.rows() - first), edges.count);
            match &mut weights {
                None => sort_block::<1>(means, (&mut walk, rows), keys, &mut edges, None)?,
                weights => {
                    sort_block::<3>(means, (&mut walk, rows), keys, &mut edges, weights.as_mut())?
                }
            }
            counts.push(edges.count - before);
            task.advance(rows)?;
        }
        walk.finish()?;
        let weights = weights.map(|list| list.finish(means)).transpose()?;
        Ok(Self { keys, edges: edges.finish(means)?, weights, counts })
    }

    pub fn walk(&self, means: &Means) -> Result<TileWalk<'_>> {
        Ok(TileWalk {
            tiles: self,
            edges: Cursor::new(means, &self.edges)?,
            weights: self.weights.as_ref().map(|of| Cursor::of_floats(means, of)).transpose()?,
            most_edges: Stretch::most_edges(means),
            left: 0,
            stretch: Stretch::default(),
        })
    }
}

/// A record is a key, and with weights also the edge's position, so that repeats keep their order.
fn sort_block<const WORDS: usize>(
    means: &Means,
    (walk, rows): (&mut Walk, u64),
    keys: Keys,
    edges: &mut List,
    mut weights: Option<&mut List>,
) -> Result<()>
where
    [u64; WORDS]: bytemuck::Pod,
{
    let (path, room_bytes) = (means.folder.join("tile-runs"), means.room_bytes().max(1 << 20));
    let mut sorter = Sorter::<[u64; WORDS]>::new(&means.io, &path, room_bytes, means.threads);
    walk.for_each(rows, |row, source, weight| {
        let words = [keys.of(row, source), sorter.count(), weight.to_bits()];
        sorter.push(std::array::from_fn(|at| words[at]))
    })?;
    sorter.finish(|records| {
        records.iter().try_for_each(|record| {
            let weight = f64::from_bits(record[WORDS - 1]);
            weights.as_mut().map_or(Ok(()), |list| list.push_float(weight))?;
            edges.push(record[0])
        })?;
        means.io.monitor.check()
    })
}

pub struct TileWalk<'a> {
    tiles: &'a Tiles,
    edges: Cursor<u64>,
    weights: Option<Cursor<f64>>,
    most_edges: usize,
    /// The edges of this block that are yet to come.
    left: u64,
    stretch: Stretch,
}

impl TileWalk<'_> {
    pub fn start_block(&mut self, block: usize) -> Result<()> {
        match std::mem::replace(&mut self.left, self.tiles.counts[block]) {
            0 => Ok(()),
            _ => Err(self.edges.damaged()),
        }
    }

    /// Gives `sink` the edges of the next tile, which has so many rows and sources.
    pub fn next_tile(
        &mut self,
        chunk: u64,
        (rows, sources): (usize, usize),
        mut sink: impl FnMut(&Stretch),
    ) -> Result<()> {
        let (keys, stretch, mut is_over) = (self.tiles.keys, &mut self.stretch, self.left == 0);
        while !is_over {
            stretch.clear();
            while !is_over && stretch.sources.len() < self.most_edges {
                let some = self.edges.peek()?;
                let some = &some[..some.len().min(self.left as usize).min(self.most_edges / 4)];
                let count = some.iter().take_while(|&&key| keys.chunk(key) == chunk).count();
                is_over = count < some.len() || count as u64 == self.left;
                let mut is_sound = true;
                for &key in &some[..count] {
                    let (row, place) = (keys.row(key), keys.place(key));
                    stretch.sources.push(place);
                    let end = stretch.sources.len() as u32;
                    is_sound &= (row as usize) < rows && (place as usize) < sources;
                    match stretch.runs.last_mut() {
                        Some(run) if run.row >= row => {
                            (is_sound, run.end) = (is_sound && run.row == row, end)
                        }
                        _ => stretch.runs.push(Run { row, end }),
                    }
                }
                if !is_sound {
                    return Err(self.edges.damaged());
                }
                self.edges.skip(count);
                self.left -= count as u64;
            }
            if let Some(weights) = &mut self.weights {
                weights.append(stretch.sources.len(), &mut stretch.weights)?;
            }
            sink(stretch);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.edges.finish()?;
        self.weights.as_mut().map_or(Ok(()), Cursor::finish)
    }
}
