//! An open store, and the opening of its relations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::adjacency::{Adjacency, Edges, OnDisk, PerEdge};
use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::Io;
use crate::memory::Bytes;
use crate::rows::{Catalog, Paged, Space, Table, TableId};
use crate::scratch::Scratch;
use crate::store::{ArrayEntry, Manifest, Store, UNITLESS_BYTES};

/// An open store.
pub struct Graph {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub catalog: Catalog,
    pub scratch: Scratch,
}

impl Graph {
    pub fn open(path: &Path, scratch: Scratch) -> Result<Self> {
        let Store { manifest, .. } = Store::open(path)?;
        Ok(Self {
            path: path.into(),
            catalog: Catalog::new(path, &manifest.id, &scratch),
            manifest,
            scratch,
        })
    }

    /// `array` may come from a spool that was written before the store got unit checksums.
    pub fn table(&self, io: &Io, array: &ArrayEntry) -> Result<Arc<Table>> {
        let is_same = |own: &&ArrayEntry| {
            (&own.file.path, &own.shape, own.dtype, &own.extents)
                == (&array.file.path, &array.shape, array.dtype, &array.extents)
        };
        let lacks_units = array.units.is_none() && array.bytes() > UNITLESS_BYTES;
        let own = lacks_units.then(|| self.manifest.arrays().find(is_same)).flatten();
        self.catalog.table(io, own.unwrap_or(array))
    }
}

/// Opens relations, and remembers their tables for the budget.
pub struct Opener<'a> {
    pub io: &'a Io,
    pub graph: &'a Graph,
    /// The tables that are held in memory, and their bytes.
    pub pinned: Vec<Arc<Table>>,
    pub pinned_bytes: u64,
    pub paged: Vec<OnDisk>,
    /// The edges of a relation stay on disk if its sources take this much.
    pub paged_from_bytes: u64,
    /// Past this many bytes nothing more is read in, since the loader is about to be refused.
    pub limit_bytes: u64,
    known: FxHashSet<TableId>,
    numbers: FxHashMap<TableId, usize>,
}

impl<'a> Opener<'a> {
    pub fn new(io: &'a Io, graph: &'a Graph, paged_from_bytes: u64) -> Self {
        let (pinned, pinned_bytes, paged, known, numbers) = Default::default();
        Self {
            io,
            graph,
            pinned,
            pinned_bytes,
            paged,
            paged_from_bytes,
            limit_bytes: u64::MAX,
            known,
            numbers,
        }
    }

    fn pin(&self, table: &Table, is_refused: bool) -> Result<Bytes> {
        match table.file() {
            Some(_) if is_refused => {
                let resident = table.map(self.io, &self.graph.scratch)?;
                if !resident.is_on_demand() {
                    fail!(
                        Budget,
                        "a memory budget of {} is too small for the topology. Give a larger one.",
                        show_bytes(self.limit_bytes)
                    );
                }
                Ok(Bytes::new(resident))
            }
            _ => table.pin(self.io, &self.graph.scratch),
        }
    }

    fn page(&mut self, table: Arc<Table>, space: Space) -> Result<OnDisk> {
        if !self.numbers.contains_key(&table.id) {
            let array = Arc::new(Paged::new(self.io, &self.graph.catalog, table.clone())?);
            self.numbers.insert(table.id, self.paged.len());
            self.paged.push(OnDisk { number: self.paged.len(), array, space });
        }
        Ok(self.paged[self.numbers[&table.id]].clone())
    }

    /// `tables` hold a relation, or an index of one. A damaged index is built again, so a failure
    /// to load leaves no trace here.
    pub(super) fn adjacency(
        &mut self,
        offsets: Arc<Table>,
        tables: PerEdge<Arc<Table>>,
    ) -> Result<Adjacency> {
        let wide_rows = tables.rows.as_ref().is_some_and(|rows| rows.row_bytes == 8);
        let is_paged =
            tables.sources.file().is_some() && tables.sources.bytes() >= self.paged_from_bytes;
        let per_edge = [&tables.sources]
            .into_iter()
            .chain(&tables.rows)
            .chain(&tables.times)
            .chain(&tables.sums);
        let pinned = [&offsets].into_iter().chain(per_edge.filter(|_| !is_paged));
        let new: Vec<_> = pinned.filter(|table| !self.known.contains(&table.id)).cloned().collect();
        let pinned_bytes = self.pinned_bytes + new.iter().map(|table| table.bytes()).sum::<u64>();
        let is_refused = pinned_bytes > self.limit_bytes;
        let offsets = self.pin(&offsets, is_refused)?;
        let edges = if is_paged {
            let space = Space::blocks_of(&tables.sources);
            Edges::Paged(tables.try_map(|table| self.page(table, space))?)
        } else {
            Edges::Resident(tables.try_map(|table| self.pin(&table, is_refused))?)
        };
        self.known.extend(new.iter().map(|table| table.id));
        self.pinned.extend(new);
        self.pinned_bytes = pinned_bytes;
        Ok(Adjacency { offsets, edges, wide_rows })
    }

    /// The relation as stored. Without `with_rows` its edges stand for their own rows.
    pub fn stored(&mut self, at: usize, with_rows: bool) -> Result<Adjacency> {
        let relation = &self.graph.manifest.relations[at];
        let open = |array: &ArrayEntry| self.graph.catalog.table(self.io, array);
        let rows = relation.edge_ids.as_ref().filter(|_| with_rows).map(open).transpose()?;
        let tables = PerEdge { sources: open(&relation.sources)?, rows, times: None, sums: None };
        self.adjacency(open(&relation.offsets)?, tables)
    }
}
