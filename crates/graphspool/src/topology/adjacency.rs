//! A relation's incoming edges, mapped whole or left on disk. Offsets are mapped either way.

use std::ops::Range;
use std::sync::Arc;

use super::view::{Lists, Rows, View};
use crate::Result;
use crate::base::error::fail;
use crate::io::Reader;
use crate::memory::Bytes;
use crate::rows::{Paged, RowReader, Space};

/// The edges that a scan holds at once, unless one node has more.
const STRETCH_EDGES: u64 = 1 << 20;
/// A search on disk halves a list until this few are left, and then reads them.
const SEARCH_EDGES: usize = 4096;

/// The arrays that have an element for each edge.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct PerEdge<T> {
    pub sources: T,
    /// Absent where edges stand for their own rows.
    pub rows: Option<T>,
    /// Ascending within each destination.
    pub times: Option<T>,
    /// The running total of the weights within each destination.
    pub sums: Option<T>,
}

impl<T> PerEdge<T> {
    pub(super) fn try_map<U>(self, mut each: impl FnMut(T) -> Result<U>) -> Result<PerEdge<U>> {
        let sources = each(self.sources)?;
        let [rows, times, sums] =
            [self.rows, self.times, self.sums].map(|of| of.map(&mut each).transpose());
        Ok(PerEdge { sources, rows: rows?, times: times?, sums: sums? })
    }
}

/// A per-edge array on disk, and its place in the sampler's list of them.
#[derive(Clone)]
pub struct OnDisk {
    pub number: usize,
    pub array: Arc<Paged>,
    pub space: Space,
}

pub(super) enum Edges {
    Resident(PerEdge<Bytes>),
    Paged(PerEdge<OnDisk>),
}

pub struct Adjacency {
    pub(super) offsets: Bytes,
    pub(super) edges: Edges,
    pub(super) wide_rows: bool,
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
    pub fn lists(
        &self,
        reader: &mut RowReader,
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

    pub fn sources_at(&self, reader: &mut RowReader, positions: &[u64]) -> Result<Vec<u32>> {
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
            let found = array.locate(reader, positions);
            let read = |reader: &mut _, cold: &mut [u8]| array.read_cold(reader, &found.cold, cold);
            array.take(reader, &found, bytemuck::cast_slice_mut(out), read)?;
        }
        Ok(sources)
    }

    /// Only for a relation as stored, whose sources ascend within each destination.
    pub fn has_edge(&self, reader: &mut RowReader, src: u32, dst: u32) -> Result<bool> {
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
