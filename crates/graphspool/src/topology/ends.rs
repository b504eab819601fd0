//! The source and destination of a relation's rows.

use std::sync::Arc;

use super::{Adjacency, Graph, Opener};
use crate::Result;
use crate::rows::{RowReader, Table};

/// A source and a destination as one key.
#[inline]
pub fn pair_key(src: u32, dst: u32) -> u64 {
    u64::from(dst) << 32 | u64::from(src)
}

pub struct Ends(Source);

enum Source {
    Stored { table: Arc<Table>, flipped: bool },
    Merged(Adjacency),
}

impl Ends {
    /// The ends of some rows, for a caller that has no sampler.
    pub fn read_once(
        reader: &mut RowReader,
        graph: &Graph,
        relation: usize,
        rows: &[u64],
    ) -> Result<Vec<[u32; 2]>> {
        let io = reader.io().clone();
        let mut opener = Opener::new(&io, graph, 0);
        let ends = Self::open(&mut opener, relation)?;
        let read = crate::Error::catch(|| ends.read(reader, rows));
        opener.pinned.iter().try_for_each(|table| table.check_mapping(&io)).and(read)
    }

    pub fn open(opener: &mut Opener, relation: usize) -> Result<Self> {
        let owner = opener.graph.manifest.owner(relation);
        Ok(Self(match &opener.graph.manifest.relations[owner].ends {
            Some(ends) => {
                let table = opener.graph.catalog.table(opener.io, ends)?;
                Source::Stored { table, flipped: owner != relation }
            }
            None => Source::Merged(opener.stored(owner, false)?),
        }))
    }

    /// For a table of `[source, destination]` rows.
    pub fn given(table: Arc<Table>) -> Self {
        Self(Source::Stored { table, flipped: false })
    }

    pub fn table(&self) -> Option<&Arc<Table>> {
        match &self.0 {
            Source::Stored { table, .. } => Some(table),
            Source::Merged(_) => None,
        }
    }

    pub fn read(&self, reader: &mut RowReader, rows: &[u64]) -> Result<Vec<[u32; 2]>> {
        match &self.0 {
            Source::Stored { table, flipped } => {
                let ids = table.dtype.to_ints(&table.read(reader, rows)?);
                let pair = |&[src, dst]: &[i64; 2]| if *flipped { [dst, src] } else { [src, dst] };
                Ok(ids.as_chunks().0.iter().map(|ends| pair(ends).map(|id| id as u32)).collect())
            }
            Source::Merged(adjacency) => {
                let (offsets, sources) =
                    (adjacency.view().offsets, adjacency.sources_at(reader, rows)?);
                let dst = |row: u64| offsets.partition_point(|&start| start <= row) as u32 - 1;
                Ok(sources.into_iter().zip(rows).map(|(src, &row)| [src, dst(row)]).collect())
            }
        }
    }
}
