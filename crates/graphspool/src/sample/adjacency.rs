//! A relation's incoming edges, mapped whole or left on disk. Offsets are mapped either way.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Space;
use super::view::{Lists, Rows, View};
use crate::Result;
use crate::base::error::fail;
use crate::io::{Io, Reader};
use crate::memory::Bytes;
use crate::rows::{Catalog, Paged, Table};
use crate::scratch::Scratch;
use crate::store::{ArrayEntry, Manifest, Store};

/// The edges that a scan holds at once, unless one node has more.
const STRETCH_EDGES: u64 = 1 << 20;
/// A search on disk halves a list until this few are left, and then reads them.
const SEARCH_EDGES: usize = 4096;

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

    /// `array` may come from a spool that was written before the store got unit checksums.
    pub fn table(&self, io: &Io, array: &ArrayEntry) -> Result<Arc<Table>> {
        let is_same = |own: &&ArrayEntry| {
            (&own.file.path, &own.shape, own.dtype, &own.extents)
                == (&array.file.path, &array.shape, array.dtype, &array.extents)
        };
        self.catalog.table(io, self.manifest.arrays().find(is_same).unwrap_or(array))
    }
}

/// The arrays that have an element for each edge.
pub struct PerEdge<T> {
    pub sources: T,
    /// Absent where edges stand for their own rows.
    pub rows: Option<T>,
    /// Ascending within each destination.
    pub times: Option<T>,
    /// The running total of the weights within each destination.
    pub sums: Option<T>,
}

/// A per-edge array on disk, and its place in the sampler's list of them.
#[derive(Clone)]
pub struct OnDisk {
    pub number: usize,
    pub array: Arc<Paged>,
    pub space: Space,
}

/// Opens tables, and remembers them for the budget.
#[derive(Clone)]
pub struct Pins<'a> {
    pub io: &'a Io,
    pub graph: &'a Graph,
    pub tables: Vec<Arc<Table>>,
    /// Present if per-edge arrays are to stay on disk.
    pub paged: Option<Vec<OnDisk>>,
    /// Past this many bytes nothing more is read in, since the loader is about to be refused.
    pub limit_bytes: u64,
}

impl<'a> Pins<'a> {
    pub fn new(io: &'a Io, graph: &'a Graph, paged: bool) -> Self {
        Self { io, graph, tables: Vec::new(), paged: paged.then(Vec::new), limit_bytes: u64::MAX }
    }

    fn pin(&mut self, table: Arc<Table>) -> Result<Bytes> {
        if !self.tables.iter().any(|known| Arc::ptr_eq(known, &table)) {
            self.tables.push(table.clone());
        }
        if self.tables.iter().map(|table| table.bytes()).sum::<u64>() > self.limit_bytes {
            return table.map(self.io, &self.graph.scratch);
        }
        table.pin(self.io, &self.graph.scratch)
    }

    fn page(&mut self, table: Arc<Table>, space: Space) -> Result<OnDisk> {
        let list = self.paged.get_or_insert_default();
        if let Some(known) = list.iter().find(|of| Arc::ptr_eq(&of.array.elements, &table)) {
            return Ok(known.clone());
        }
        let array = Arc::new(Paged::new(self.io, &self.graph.catalog, table)?);
        list.push(OnDisk { number: list.len(), array, space });
        Ok(list[list.len() - 1].clone())
    }

    /// `tables` hold a relation, or an index of one.
    pub fn adjacency(
        &mut self,
        offsets: Arc<Table>,
        tables: PerEdge<Arc<Table>>,
    ) -> Result<Adjacency> {
        let (offsets, PerEdge { sources, rows, times, sums }) = (self.pin(offsets)?, tables);
        let wide_rows = rows.as_ref().is_some_and(|rows| rows.row_bytes == 8);
        let edges = if self.paged.is_some() {
            let space = Space::blocks_of(&sources);
            let mut page = |table| self.page(table, space);
            Edges::Paged(PerEdge {
                sources: page(sources)?,
                rows: rows.map(&mut page).transpose()?,
                times: times.map(&mut page).transpose()?,
                sums: sums.map(&mut page).transpose()?,
            })
        } else {
            let sources = self.pin(sources)?;
            let [rows, times, sums] =
                [rows, times, sums].map(|table| table.map(|table| self.pin(table)).transpose());
            Edges::Resident(PerEdge { sources, rows: rows?, times: times?, sums: sums? })
        };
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

enum Edges {
    Resident(PerEdge<Bytes>),
    Paged(PerEdge<OnDisk>),
}

pub struct Adjacency {
    offsets: Bytes,
    edges: Edges,
    wide_rows: bool,
}

impl Adjacency {
    /// On disk, it has only the offsets.
    pub fn view(&self) -> View<'_> {
        let bare = View::bare(self.offsets.cast());
        let Edges::Resident(PerEdge { sources, rows, times, sums }) = &self.edges else {
            return bare;
        };
        let rows = match rows {
            None => Rows::Positions,
            Some(bytes) if self.wide_rows => Rows::Wide(bytes.cast()),
            Some(bytes) => Rows::Narrow(bytes.cast()),
        };
        let (times, sums) = (times.as_ref().map(Bytes::cast), sums.as_ref().map(Bytes::cast));
        View { sources: sources.cast(), rows, times, sums, ..bare }
    }

    pub fn paged(&self) -> Option<&PerEdge<OnDisk>> {
        match &self.edges {
            Edges::Paged(arrays) => Some(arrays),
            Edges::Resident(_) => None,
        }
    }

    /// Reads what choosing among the edges of `nodes` looks at: their times and weights, and for
    /// the `wary` ones their sources and rows too. `None` if all is resident.
    pub(super) fn lists(
        &self,
        reader: &mut Reader,
        nodes: &[u32],
        wary: impl Fn(u32) -> bool,
    ) -> Result<Option<Lists>> {
        let Some(PerEdge { sources, rows, times, sums }) = self.paged() else { return Ok(None) };
        let (view, mut lists, mut ranges) = (self.view(), Lists::default(), Vec::new());
        let mut total = 0;
        let mut add = |ranges: &mut Vec<Range<usize>>, node| {
            lists.starts.entry(node).or_insert_with(|| {
                ranges.push(view.positions_into(node));
                let start = total;
                total += view.positions_into(node).len();
                start
            });
        };
        nodes.iter().filter(|&&node| wary(node)).for_each(|&node| add(&mut ranges, node));
        let count = ranges.len();
        if times.is_some() || sums.is_some() {
            nodes.iter().for_each(|&node| add(&mut ranges, node));
        }
        let first = &ranges[..count];
        lists.sources = sources.array.ranges(reader, first)?;
        lists.rows = match rows {
            None => first.iter().cloned().flatten().map(|at| at as u64).collect(),
            Some(rows) if self.wide_rows => rows.array.ranges(reader, first)?,
            Some(rows) => {
                rows.array.ranges::<u32>(reader, first)?.into_iter().map(u64::from).collect()
            }
        };
        lists.times = times.as_ref().map(|of| of.array.ranges(reader, &ranges)).transpose()?;
        lists.sums = sums.as_ref().map(|of| of.array.ranges(reader, &ranges)).transpose()?;
        Ok(Some(lists))
    }

    /// Shows `visit` the sources, and `with_rows` the rows, of each stretch of nodes in turn.
    /// Those that are not `wanted` are skipped.
    pub fn scan(
        &self,
        reader: &mut Reader,
        (wanted, with_rows): (impl Fn(Range<usize>) -> bool, bool),
        mut visit: impl FnMut(Range<usize>, &View) -> Result<()>,
    ) -> Result<()> {
        let (whole, mut start) = (self.view(), 0);
        let (mut sources, mut narrow, mut wide) = (Vec::new(), Vec::new(), Vec::new());
        while start + 1 < whole.offsets.len() {
            let stop = whole.offsets[start] + STRETCH_EDGES;
            let end = (whole.offsets.partition_point(|&at| at <= stop) - 1).max(start + 1);
            let (nodes, edges) = (start..end, whole.offsets[start]..whole.offsets[end]);
            start = end;
            if !wanted(nodes.clone()) {
                continue;
            }
            let Some(paged) = self.paged() else {
                visit(nodes, &whole)?;
                continue;
            };
            paged.sources.array.stretch(reader, edges.clone(), &mut sources)?;
            let rows = match paged.rows.as_ref().filter(|_| with_rows) {
                None => Rows::Positions,
                Some(rows) if self.wide_rows => {
                    rows.array.stretch(reader, edges.clone(), &mut wide)?;
                    Rows::Wide(&wide)
                }
                Some(rows) => {
                    rows.array.stretch(reader, edges.clone(), &mut narrow)?;
                    Rows::Narrow(&narrow)
                }
            };
            visit(nodes, &View { sources: &sources, rows, first: edges.start as usize, ..whole })?;
        }
        Ok(())
    }

    pub fn sources_at(&self, reader: &mut Reader, positions: &[u64]) -> Result<Vec<u32>> {
        let view = self.view();
        let edges = view.offsets.last().copied().unwrap_or(0);
        if let Some(edge) = positions.iter().find(|&&at| at >= edges) {
            fail!(OutOfRange, "edge {edge} is out of range: there are {edges}.");
        }
        let Some(PerEdge { sources: OnDisk { array, .. }, .. }) = self.paged() else {
            return Ok(positions.iter().map(|&at| view.sources[at as usize]).collect());
        };
        let mut sources = vec![0; positions.len()];
        for (positions, out) in positions.chunks(1 << 20).zip(sources.chunks_mut(1 << 20)) {
            let found = array.locate(array.blocks.place(), positions);
            let read = |cold: &mut [u8]| array.read_cold(reader, &found.cold, cold);
            array.take(&found, bytemuck::cast_slice_mut(out), read)?;
        }
        Ok(sources)
    }

    /// Only for a relation as stored, whose sources ascend within each destination.
    pub fn has_edge(&self, reader: &mut Reader, src: u32, dst: u32) -> Result<bool> {
        let view = self.view();
        let mut left = view.positions_into(dst);
        let Some(paged) = self.paged() else {
            return Ok(view.sources[left].binary_search(&src).is_ok());
        };
        while left.len() > SEARCH_EDGES {
            let middle = left.start.midpoint(left.end);
            let found = self.sources_at(reader, &[middle as u64])?[0];
            left = if found <= src { middle..left.end } else { left.start..middle };
        }
        Ok(paged.sources.array.ranges::<u32>(reader, &[left])?.binary_search(&src).is_ok())
    }
}
