//! The out-of-core build of one relation, ordered by (destination, source, row).

use bytemuck::Pod;

use super::{Builder, Input};
use crate::Result;
use crate::memory::Sorter;
use crate::store::{ArrayWriter, Dtype, Relation};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Reverse,
    Both,
}

pub struct Shape<'a> {
    pub input: &'a Input,
    /// The number of sources and of destinations in the input, and what they are called.
    pub limits: &'a [(u64, String); 2],
    pub direction: Direction,
    /// Drop repeats, and with them the rows' identity.
    pub merged: bool,
}

/// An edge as an integer that sorts in CSC order.
trait Record: Pod + Ord + Send {
    fn new(pair: u64, row: u64) -> Self;
    fn pair(self) -> u64;
    fn row(self) -> u64;
}

impl Record for u64 {
    fn new(pair: u64, _: u64) -> Self {
        pair
    }

    fn pair(self) -> u64 {
        self
    }

    fn row(self) -> u64 {
        unreachable!("merged edges have no rows")
    }
}

impl Record for u128 {
    fn new(pair: u64, row: u64) -> Self {
        u128::from(pair) << 64 | u128::from(row)
    }

    fn pair(self) -> u64 {
        (self >> 64) as u64
    }

    fn row(self) -> u64 {
        self as u64
    }
}

impl Builder<'_> {
    /// The caller fills in the relation's name and types.
    pub(super) fn write_csc(&mut self, prefix: &str, shape: &Shape) -> Result<Relation> {
        if shape.merged {
            self.sort_edges::<u64>(prefix, shape)
        } else {
            self.sort_edges::<u128>(prefix, shape)
        }
    }

    fn sort_edges<R: Record>(&mut self, prefix: &str, shape: &Shape) -> Result<Relation> {
        let &Shape { input, limits, direction, merged } = shape;
        let (io, folder, rows) = (self.io, self.folder, input.shape[0]);
        let create = |name, dtype| {
            ArrayWriter::create(io, &folder.join(format!("{prefix}.{name}.bin")), dtype)
        };
        let mut sorter = Sorter::<R>::new(io, &folder.join("runs"), self.sort_bytes, self.threads);
        let keep_ends = !merged && direction != Direction::Reverse;
        let mut ends = keep_ends.then(|| create("ends", Dtype::Uint32)).transpose()?;
        let mut row = 0;
        input.read_ids(&mut self.reader, self.arrays, limits, |ids| {
            for &[src, dst] in ids.as_chunks().0 {
                if direction != Direction::Reverse {
                    sorter.push(R::new(dst << 32 | src, row))?;
                }
                if direction == Direction::Reverse || (direction == Direction::Both && src != dst) {
                    sorter.push(R::new(src << 32 | dst, row))?;
                }
                row += 1;
            }
            ends.as_mut().map_or(Ok(()), |ends| ends.push_ids(ids.iter().copied()))
        })?;
        let ends = ends.map(|ends| ends.finish(vec![rows, 2])).transpose()?;

        let task = io.monitor.task(format!("sorting {}", input.label), sorter.count(), "edges");
        let destinations = limits[usize::from(direction != Direction::Reverse)].0;
        let mut offsets = create("offsets", Dtype::Uint64)?;
        let mut sources = create("sources", Dtype::Uint32)?;
        let mut edge_ids = (!merged).then(|| create("ids", Dtype::for_ids(rows))).transpose()?;
        let (mut edges, mut started, mut last, mut kept) = (0u64, 0, None, Vec::new());
        sorter.finish(|records| {
            kept.clear();
            for &record in records {
                if last.replace(record) == Some(record) {
                    continue;
                }
                while started <= record.pair() >> 32 {
                    offsets.push(&[edges])?;
                    started += 1;
                }
                kept.push(record.pair() as u32);
                edges += 1;
            }
            sources.push(&kept)?;
            if let Some(edge_ids) = &mut edge_ids {
                edge_ids.push_ids(records.iter().map(|record| record.row()))?;
            }
            task.advance(records.len() as u64)
        })?;
        (started..=destinations).try_for_each(|_| offsets.push(&[edges]))?;
        Ok(Relation {
            src: 0,
            name: String::new(),
            dst: 0,
            rows: if merged { edges } else { rows },
            symmetric: direction == Direction::Both,
            reverse_of: None,
            offsets: offsets.finish(vec![destinations + 1])?,
            sources: sources.finish(vec![edges])?,
            edge_ids: edge_ids.map(|ids| ids.finish(vec![edges])).transpose()?,
            ends,
            columns: Default::default(),
            splits: Default::default(),
        })
    }
}
