//! A relation's incoming edges, as the sampler reads them.

use std::path::Path;
use std::sync::Arc;

use crate::Result;
use crate::error::fail;
use crate::fetch::{Catalog, Table};
use crate::io::{Io, Reader};
use crate::memory::{Bytes, prefetch};
use crate::store::{ArrayEntry, Dtype, Manifest, Scratch, Store};

/// An open store.
pub struct Graph {
    pub manifest: Manifest,
    pub catalog: Catalog,
    pub scratch: Scratch,
}

impl Graph {
    pub fn open(path: &Path, scratch: Scratch) -> Result<Self> {
        let Store { manifest, .. } = Store::open(path)?;
        Ok(Self { catalog: Catalog::new(path, &manifest.id, &scratch), manifest, scratch })
    }

    pub fn space_rows(&self, space: super::Space) -> u64 {
        match space {
            super::Space::Nodes(at) => self.manifest.nodes[at].count,
            super::Space::Edges(at) => self.manifest.relations[at].rows,
        }
    }
}

/// Maps tables, and remembers them for the budget.
pub struct Pins<'a> {
    pub io: &'a Io,
    pub graph: &'a Graph,
    pub tables: Vec<Arc<Table>>,
    /// Past this many bytes nothing more is read in, since the loader is about to be refused.
    pub limit_bytes: u64,
}

impl<'a> Pins<'a> {
    pub fn unlimited(io: &'a Io, graph: &'a Graph) -> Self {
        Self { io, graph, tables: Vec::new(), limit_bytes: u64::MAX }
    }

    pub fn table(&mut self, table: Arc<Table>) -> Result<Bytes> {
        if !self.tables.iter().any(|known| Arc::ptr_eq(known, &table)) {
            self.tables.push(table.clone());
        }
        if self.tables.iter().map(|table| table.bytes()).sum::<u64>() > self.limit_bytes {
            return table.map(self.io, &self.graph.scratch);
        }
        table.pin(self.io, &self.graph.scratch)
    }

    fn array(&mut self, array: &ArrayEntry) -> Result<Bytes> {
        self.table(self.graph.catalog.table(self.io, array)?)
    }

    /// The relation as stored. Without `with_rows` its edges stand for their own rows.
    pub fn stored(&mut self, relation: usize, with_rows: bool) -> Result<Adjacency> {
        let relation = &self.graph.manifest.relations[relation];
        let rows = relation.edge_ids.as_ref().filter(|_| with_rows);
        Ok(Adjacency {
            offsets: self.array(&relation.offsets)?,
            sources: self.array(&relation.sources)?,
            rows: rows.map(|rows| self.array(rows).map(|bytes| (bytes, rows.dtype))).transpose()?,
            times: None,
            sums: None,
        })
    }

    pub fn ends(&mut self, relation: usize) -> Result<Ends> {
        let owner = self.graph.manifest.owner(relation);
        Ok(match &self.graph.manifest.relations[owner].ends {
            Some(ends) => {
                let table = self.graph.catalog.table(self.io, ends)?;
                Ends(EndsSource::Stored { table, flipped: owner != relation })
            }
            None => Ends(EndsSource::Merged(self.stored(owner, false)?)),
        })
    }
}

pub struct Adjacency {
    pub offsets: Bytes,
    pub sources: Bytes,
    pub rows: Option<(Bytes, Dtype)>,
    /// Ascending within each destination.
    pub times: Option<Bytes>,
    /// The running total of the weights within each destination.
    pub sums: Option<Bytes>,
}

impl Adjacency {
    pub fn view(&self) -> View<'_> {
        let rows = match &self.rows {
            None => Rows::Positions,
            Some((bytes, Dtype::Uint32)) => Rows::Narrow(bytes.cast()),
            Some((bytes, _)) => Rows::Wide(bytes.cast()),
        };
        View {
            offsets: self.offsets.cast(),
            sources: self.sources.cast(),
            rows,
            times: self.times.as_ref().map(Bytes::cast),
            sums: self.sums.as_ref().map(Bytes::cast),
        }
    }
}

#[derive(Clone, Copy)]
enum Rows<'a> {
    Positions,
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub offsets: &'a [u64],
    pub sources: &'a [u32],
    rows: Rows<'a>,
    pub times: Option<&'a [i64]>,
    pub sums: Option<&'a [f64]>,
}

impl View<'_> {
    #[inline]
    pub fn edges_into(&self, node: u32) -> std::ops::Range<usize> {
        self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize
    }

    #[inline]
    pub fn row(&self, edge: usize) -> u64 {
        match self.rows {
            Rows::Positions => edge as u64,
            Rows::Narrow(rows) => rows[edge].into(),
            Rows::Wide(rows) => rows[edge],
        }
    }

    #[inline]
    pub fn prefetch_row(&self, edge: usize) {
        match self.rows {
            Rows::Positions => {}
            Rows::Narrow(rows) => prefetch(rows, edge),
            Rows::Wide(rows) => prefetch(rows, edge),
        }
    }

    /// Only for a relation as stored, whose sources ascend within each destination.
    pub fn has_edge(&self, src: u32, dst: u32) -> bool {
        self.sources[self.edges_into(dst)].binary_search(&src).is_ok()
    }
}

/// A source and a destination as one key.
#[inline]
pub fn pair_key(src: u32, dst: u32) -> u64 {
    u64::from(dst) << 32 | u64::from(src)
}

/// Finds the source and destination of a relation's rows.
pub struct Ends(EndsSource);

enum EndsSource {
    Stored { table: Arc<Table>, flipped: bool },
    Merged(Adjacency),
}

impl Ends {
    pub fn of(io: &Io, graph: &Graph, relation: usize) -> Result<Self> {
        Pins::unlimited(io, graph).ends(relation)
    }

    /// For a table of `[source, destination]` rows.
    pub fn given(table: Arc<Table>) -> Self {
        Self(EndsSource::Stored { table, flipped: false })
    }

    pub fn table(&self) -> Option<&Arc<Table>> {
        match &self.0 {
            EndsSource::Stored { table, .. } => Some(table),
            EndsSource::Merged(_) => None,
        }
    }

    pub fn read(&self, reader: &mut Reader, rows: &[u64]) -> Result<Vec<[u32; 2]>> {
        match &self.0 {
            EndsSource::Stored { table, flipped } => {
                let ids = table.dtype.to_ints(&table.read(reader, rows)?);
                let pair = |&[src, dst]: &[i64; 2]| if *flipped { [dst, src] } else { [src, dst] };
                Ok(ids.as_chunks().0.iter().map(|ends| pair(ends).map(|id| id as u32)).collect())
            }
            EndsSource::Merged(adjacency) => {
                let View { offsets, sources, .. } = adjacency.view();
                let pair = |&row: &u64| match sources.get(row as usize) {
                    Some(&src) => {
                        Ok([src, offsets.partition_point(|&start| start <= row) as u32 - 1])
                    }
                    None => fail!(
                        OutOfRange,
                        "edge {row} is out of range: there are {}.",
                        sources.len()
                    ),
                };
                rows.iter().map(pair).collect()
            }
        }
    }
}
