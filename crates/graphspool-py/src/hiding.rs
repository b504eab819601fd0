//! A relation without its held-out edges.

use std::path::PathBuf;

use graphspool::topology::{EdgeFilter, HeldOut, Match, Visible};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::convert::from_json;
use crate::engine::Graph;
use crate::table::Table;
use crate::waiting::run;

#[derive(Deserialize)]
struct Request {
    store: PathBuf,
    work: PathBuf,
    relation: usize,
    /// For each split, the relation whose rows it has, and how their edges are recognised.
    held_out: Vec<(usize, Match)>,
    with_rows: bool,
    memory_bytes: u64,
}

/// Returns the number of edges that stay, and their offsets, sources and rows.
#[pyfunction]
pub fn visible_edges(
    py: Python<'_>,
    graph: &Graph,
    request: &str,
    splits: Vec<PyRef<'_, Table>>,
) -> PyResult<(u64, Table, Table, Option<Table>)> {
    let (request, engine): (Request, _) = (from_json(request)?, graph.engine.get());
    let (manifest, threads) = (&graph.inner.get()?.manifest, engine.inner()?.threads(1));
    let splits = splits.iter().map(|split| split.inner()).collect::<PyResult<Vec<_>>>()?;
    let Visible { offsets, sources, rows } = run(py, &engine.io()?, |io| {
        let held_out = splits.iter().zip(&request.held_out);
        let held_out: Vec<_> =
            held_out.map(|(split, &(of, by))| HeldOut { split, of, by }).collect();
        let (store, memory_bytes) = ((&*request.store, manifest), request.memory_bytes);
        let filter = EdgeFilter { io, store, work: &request.work, memory_bytes, threads };
        filter.write(request.relation, &held_out, request.with_rows)
    })?;
    let wrap = |table: graphspool::rows::Table| Table::new(table.into(), engine);
    Ok((sources.rows(), wrap(offsets)?, wrap(sources)?, rows.map(wrap).transpose()?))
}
