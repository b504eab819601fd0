//! A relation rewritten for one kind of request, and cached in scratch: held-out and weightless
//! edges dropped, each node's edges in time order, weights summed. With it, every kind of draw
//! is a binary search.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::adjacency::{Adjacency, PerEdge, Pins};
use super::ends::{Ends, pair_key};
use super::request::{Match, Request, TimeRule};
use super::view::View;
use crate::Result;
use crate::base::error::fail;
use crate::io::Reader;
use crate::memory::Bytes;
use crate::rows::Table;
use crate::scratch::Entry;
use crate::store::{ArrayEntry, ArrayWriter, Dtype, fingerprint};

const CHUNK: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
struct Index {
    offsets: ArrayEntry,
    sources: ArrayEntry,
    rows: ArrayEntry,
    times: Option<ArrayEntry>,
    sums: Option<ArrayEntry>,
}

struct Recipe<'a> {
    relation: usize,
    rule: Option<&'a TimeRule>,
    edge_time: Option<&'a Table>,
    source_time: Option<&'a Table>,
    weight: Option<&'a Table>,
    held_out: Vec<(&'a Table, usize, Match)>,
}

/// The edges of `relation` that the request may sample.
pub fn open(
    pins: &mut Pins,
    request: &Request,
    tables: &[Arc<Table>],
    relation: usize,
) -> Result<Adjacency> {
    let (io, graph) = (pins.io, pins.graph);
    let (asked, stored) = (&request.relations[relation], &graph.manifest.relations[relation]);
    let table = |at: Option<usize>| at.map(|at| &*tables[at]);
    let recipe = Recipe {
        relation,
        rule: request.time.as_ref(),
        edge_time: table(asked.time),
        source_time: table(request.node_times[stored.src]),
        weight: table(asked.weight),
        held_out: asked.held_out.iter().map(|of| (&*tables[of.rows], of.of, of.by)).collect(),
    };
    let columns = [recipe.edge_time, recipe.source_time, recipe.weight].map(|t| t.map(Table::key));
    if columns.iter().all(Option::is_none) && recipe.held_out.is_empty() {
        return pins.stored(relation, true);
    }
    let held_out: Vec<_> =
        recipe.held_out.iter().map(|&(rows, of, by)| (rows.key(), of, by)).collect();
    let float = recipe.is_timed() && recipe.rule.is_some_and(|rule| rule.float);
    let key = fingerprint(&(&graph.manifest.id, relation, columns, held_out, float));
    let edge_bytes = 8 * (1 + u64::from(recipe.is_timed()) + u64::from(recipe.weight.is_some()));
    let bytes = stored.offsets.bytes() + stored.sources.rows() * edge_bytes;
    let open = |index: Index, entry: Entry| {
        let table = |array: &ArrayEntry| {
            let table = Table::stored(io, (entry.path(), &key), array, Some(entry.clone()))?;
            Ok(graph.catalog.share(table))
        };
        let tables = PerEdge {
            sources: table(&index.sources)?,
            rows: Some(table(&index.rows)?),
            times: index.times.as_ref().map(table).transpose()?,
            sums: index.sums.as_ref().map(table).transpose()?,
        };
        // A damaged entry is built again, and must leave no trace in the budget.
        let mut pins = pins.clone();
        Ok(Some((pins.adjacency(table(&index.offsets)?, tables)?, pins)))
    };
    let build = |folder: &Path| recipe.build(Pins::new(io, graph, true), folder);
    let (adjacency, opened) = graph.scratch.obtain(io, ("index", &key), bytes, open, build)?;
    *pins = opened;
    Ok(adjacency)
}

/// Held-out edges: a bit for each row, and sorted pairs.
#[derive(Default)]
struct Hidden {
    rows: Vec<u64>,
    pairs: Vec<u64>,
}

impl Hidden {
    fn has(&self, row: u64, src: u32, dst: u32) -> bool {
        self.rows.get(row as usize / 64).is_some_and(|bits| bits >> (row % 64) & 1 == 1)
            || self.pairs.binary_search(&pair_key(src, dst)).is_ok()
    }
}

/// A column held for the length of the build.
struct Column<'a>(&'a Table, Bytes);

impl Column<'_> {
    fn take(&self, rows: impl Iterator<Item = u64>) -> Vec<u8> {
        let (rows, width) = (rows.collect::<Vec<_>>(), self.0.row_bytes);
        let mut out = vec![0; rows.len() * width];
        crate::rows::gather(&mut out, width, &rows, &self.1, &[], None);
        out
    }
}

#[derive(Clone, Copy)]
struct Edge {
    dst: u32,
    src: u32,
    row: u64,
    time: i64,
    weight: f64,
}

impl Recipe<'_> {
    fn is_timed(&self) -> bool {
        self.edge_time.is_some() || self.source_time.is_some()
    }

    fn hidden(&self, pins: &mut Pins) -> Result<Hidden> {
        let mut hidden = Hidden::default();
        let mut reader = Reader::new(pins.io, Reader::ARENA_BYTES);
        for &(table, of, by) in &self.held_out {
            let ends = (by != Match::Row).then(|| Ends::open(pins, of)).transpose()?;
            let task = pins.io.monitor.task("finding the held-out edges", table.rows(), "edges");
            for start in (0..table.rows()).step_by(CHUNK) {
                let bytes = table
                    .read_to_vec(&mut reader, start..table.rows().min(start + CHUNK as u64))?;
                let rows: Vec<u64> = bytemuck::cast_vec(table.dtype.to_ints(&bytes));
                if let Some(ends) = &ends {
                    let flipped = by == Match::FlippedPair;
                    let key =
                        |&[a, b]: &[u32; 2]| if flipped { pair_key(b, a) } else { pair_key(a, b) };
                    hidden.pairs.extend(ends.read(&mut reader, &rows)?.iter().map(key));
                } else {
                    let count = pins.graph.manifest.relations[of].rows;
                    hidden.rows.resize(hidden.rows.len().max(count.div_ceil(64) as usize), 0);
                    rows.iter().for_each(|row| hidden.rows[*row as usize / 64] |= 1 << (row % 64));
                }
                task.advance(rows.len() as u64)?;
            }
        }
        hidden.pairs.sort_unstable();
        Ok(hidden)
    }

    fn build(&self, mut pins: Pins, folder: &Path) -> Result<Index> {
        let (io, graph) = (pins.io, pins.graph);
        let hidden = self.hidden(&mut pins)?;
        let stored = pins.stored(self.relation, true)?;
        let nodes = stored.view().offsets.len() - 1;
        let [edge_time, source_time, weight] = [self.edge_time, self.source_time, self.weight]
            .map(|table| table.map(|t| Ok(Column(t, t.pin(io, &graph.scratch)?))).transpose());
        let columns = [edge_time?, source_time?, weight?];

        let create =
            |name: &str, dtype| ArrayWriter::create(io, &folder.join(format!("{name}.bin")), dtype);
        let (mut offsets, mut sources) =
            (create("offsets", Dtype::Uint64)?, create("sources", Dtype::Uint32)?);
        let mut rows =
            create("rows", Dtype::for_ids(graph.manifest.relations[self.relation].rows))?;
        let mut times = self.is_timed().then(|| create("times", Dtype::Int64)).transpose()?;
        let mut sums = self.weight.map(|_| create("sums", Dtype::Float64)).transpose()?;
        let label = format!("indexing {}", graph.manifest.relation_label(self.relation));
        let task = io.monitor.task(label, stored.view().offsets[nodes], "edges");
        let (mut reader, mut total) = (Reader::new(io, Reader::ARENA_BYTES), 0u64);
        stored.scan(&mut reader, (|_| true, true), |Range { start: first, end }, view| {
            let mut edges = self.describe(view, first..end, &hidden, &columns)?;
            let mut rest = &mut edges[..];
            for dst in first..end {
                offsets.push(&[total])?;
                let count = rest.iter().take_while(|edge| edge.dst == dst as u32).count();
                let own = rest.split_off_mut(..count).expect("counted above");
                total += count as u64;
                own.sort_by_key(|edge| edge.time);
                own.iter_mut().fold(0.0, |sum, edge| {
                    edge.weight += sum;
                    edge.weight
                });
            }
            sources.push_ids(edges.iter().map(|edge| edge.src.into()))?;
            rows.push_ids(edges.iter().map(|edge| edge.row))?;
            if let Some(times) = &mut times {
                times.push_ids(edges.iter().map(|edge| edge.time as u64))?;
            }
            if let Some(sums) = &mut sums {
                sums.push_ids(edges.iter().map(|edge| edge.weight.to_bits()))?;
            }
            task.advance(view.offsets[end] - view.offsets[first])
        })?;
        offsets.push(&[total])?;
        let read =
            pins.tables.iter().map(|table| &**table).chain(columns.iter().flatten().map(|of| of.0));
        read.into_iter().try_for_each(|table| table.check_mapping(io))?;
        Ok(Index {
            offsets: offsets.finish(vec![nodes as u64 + 1])?,
            sources: sources.finish(vec![total])?,
            rows: rows.finish(vec![total])?,
            times: times.map(|times| times.finish(vec![total])).transpose()?,
            sums: sums.map(|sums| sums.finish(vec![total])).transpose()?,
        })
    }

    /// The edges into `nodes` that stay, with their times and weights.
    fn describe(
        &self,
        view: &View,
        nodes: Range<usize>,
        hidden: &Hidden,
        [edge_time, source_time, weight]: &[Option<Column>; 3],
    ) -> Result<Vec<Edge>> {
        let mut edges = Vec::new();
        for dst in nodes.map(|dst| dst as u32) {
            let edge = |at| Edge {
                dst,
                src: view.sources[at],
                row: view.row(at),
                time: i64::MIN,
                weight: 1.0,
            };
            edges.extend(view.edges_into(dst).map(edge).filter(|e| !hidden.has(e.row, e.src, dst)));
        }
        // An edge exists once both it and its source do.
        for (column, by_row) in [(edge_time, true), (source_time, false)] {
            if let (Some(column), Some(rule)) = (column, self.rule) {
                let bytes =
                    column.take(edges.iter().map(|e| if by_row { e.row } else { e.src.into() }));
                let keys = rule.keys(column.0, &bytes)?;
                edges.iter_mut().zip(keys).for_each(|(edge, key)| edge.time = edge.time.max(key));
            }
        }
        if let Some(column) = weight {
            let weights = column.0.dtype.to_floats(&column.take(edges.iter().map(|edge| edge.row)));
            for (edge, weight) in edges.iter_mut().zip(weights) {
                if !(weight >= 0.0 && weight.is_finite()) {
                    let (label, row) = (&column.0.label, edge.row);
                    fail!(
                        Input,
                        "{label}: edge {row} has the weight {weight}. Weights must be finite and not negative."
                    );
                }
                edge.weight = weight;
            }
            edges.retain(|edge| edge.weight > 0.0);
        }
        Ok(edges)
    }
}
