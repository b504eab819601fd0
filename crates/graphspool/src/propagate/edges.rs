//! A matrix's edges in order, a stretch at a time. A hub takes as many stretches as it needs.

use super::cursor::Cursor;
use super::{Adjacency, Means};
use crate::Result;
use crate::io::Io;

/// Edges that lie together and go into one row. They start where those of the run before end.
#[derive(Clone, Copy)]
pub struct Run {
    pub row: u32,
    pub end: u32,
}

/// Some edges. Its runs ascend by row.
#[derive(Default)]
pub struct Stretch {
    pub runs: Vec<Run>,
    pub sources: Vec<u32>,
    /// Empty if there are none.
    pub weights: Vec<f64>,
}

impl Stretch {
    /// The threads meet after each stretch, which costs as much as some thousands of edges.
    pub fn most_edges(means: &Means) -> usize {
        (means.buffer_bytes() / 8).min(1 << 17)
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.sources.clear();
        self.weights.clear();
    }
}

pub struct Walk {
    io: Io,
    offsets: Cursor<u64>,
    sources: Cursor<u32>,
    weights: Option<Cursor<f64>>,
    columns: u64,
    edges: u64,
    most_edges: usize,
    /// Where the edges of each of the latest rows start, and where those of the last end.
    bounds: Vec<u64>,
    stretch: Stretch,
}

impl Walk {
    pub fn new(means: &Means, of: &Adjacency) -> Result<Self> {
        let mut offsets = Cursor::new(means, &of.offsets)?;
        if offsets.next()? != 0 {
            return Err(offsets.damaged());
        }
        Ok(Self {
            io: means.io.clone(),
            offsets,
            sources: Cursor::new(means, &of.sources)?,
            weights: of.weights.as_ref().map(|of| Cursor::of_floats(means, of)).transpose()?,
            columns: of.columns,
            edges: of.sources.rows(),
            most_edges: Stretch::most_edges(means),
            bounds: vec![0],
            stretch: Stretch::default(),
        })
    }

    /// Gives `sink` the edges of the next `count` rows, which are numbered from 0.
    pub fn next_rows(&mut self, count: usize, mut sink: impl FnMut(&Stretch)) -> Result<()> {
        let Self { bounds, stretch, .. } = self;
        bounds.drain(..bounds.len() - 1);
        self.offsets.append(count, bounds)?;
        if !bounds.is_sorted() || bounds[count] > self.edges {
            return Err(self.offsets.damaged());
        }
        let mut row = 0;
        for start in (bounds[0]..bounds[count]).step_by(self.most_edges) {
            let end = bounds[count].min(start + self.most_edges as u64);
            stretch.clear();
            self.sources.append((end - start) as usize, &mut stretch.sources)?;
            if u64::from(stretch.sources.iter().fold(0, |most, &of| of.max(most))) >= self.columns {
                return Err(self.sources.damaged());
            }
            if let Some(weights) = &mut self.weights {
                weights.append((end - start) as usize, &mut stretch.weights)?;
            }
            let mut reached = start;
            while reached < end {
                if bounds[row + 1] > reached {
                    reached = bounds[row + 1].min(end);
                    stretch.runs.push(Run { row: row as u32, end: (reached - start) as u32 });
                }
                row += usize::from(bounds[row + 1] <= end);
            }
            sink(stretch);
            self.io.monitor.check()?;
        }
        Ok(())
    }

    /// Gives `sink` the row, among the next `count`, the source and the weight of each edge.
    pub fn for_each(
        &mut self,
        count: u64,
        mut sink: impl FnMut(u32, u32, f64) -> Result<()>,
    ) -> Result<()> {
        let step = self.most_edges as u64;
        for first in (0..count).step_by(step as usize) {
            let mut result = Ok(());
            self.next_rows(step.min(count - first) as usize, |stretch| {
                let mut start = 0;
                let mut visit = |&Run { row, end }| {
                    (std::mem::replace(&mut start, end as usize)..end as usize).try_for_each(|at| {
                        let weight = stretch.weights.get(at).copied().unwrap_or(1.0);
                        sink(first as u32 + row, stretch.sources[at], weight)
                    })
                };
                if result.is_ok() {
                    result = stretch.runs.iter().try_for_each(&mut visit);
                }
            })?;
            result?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.offsets.finish()?;
        self.sources.finish()?;
        self.weights.as_mut().map_or(Ok(()), Cursor::finish)
    }
}
