//! Sparse products over a whole graph.

use std::path::PathBuf;

use graphspool::base::sync::Mutex;
use graphspool::io::Io;
use graphspool::propagate::{self, Input, Means, NodeSet, Norm, Output, Recipe, Running, Shape};
use graphspool::store::Dtype;
use graphspool::topology::{HeldOut, Match};
use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::convert::{Local, from_json, raise, to_json};
use crate::engine::{Engine, Graph};
use crate::table::Table;
use crate::waiting::{Waiting, run};

/// A folder for temporary files, and a share of the budget.
type Share = (PathBuf, u64);

fn means(engine: &Engine, io: &Io, (folder, memory_bytes): Share) -> PyResult<Means> {
    Ok(Means { io: io.clone(), folder, memory_bytes, threads: engine.inner()?.threads(1) })
}

fn node_set(words: PyReadonlyArray1<u64>) -> PyResult<NodeSet> {
    Ok(NodeSet::new(words.as_slice()?.into()))
}

#[derive(Deserialize)]
struct AdjacencyRequest {
    store: PathBuf,
    relation: usize,
    norm: Norm,
    loops: Option<f64>,
    /// For each split, the relation whose rows it has, and how their edges are recognised.
    held_out: Vec<(usize, Match)>,
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Adjacency {
    inner: Local<propagate::Adjacency>,
    engine: Py<Engine>,
}

#[pymethods]
impl Adjacency {
    /// It keeps files in the folder of `share`.
    #[new]
    fn new(
        py: Python<'_>,
        graph: &Graph,
        request: &str,
        weights: Option<&Table>,
        splits: Vec<PyRef<'_, Table>>,
        share: Share,
    ) -> PyResult<Self> {
        let (request, engine): (AdjacencyRequest, _) = (from_json(request)?, graph.engine.get());
        let splits = splits.iter().map(|split| split.inner()).collect::<PyResult<Vec<_>>>()?;
        let held_out = splits.iter().zip(&request.held_out);
        let held_out: Vec<_> =
            held_out.map(|(split, &(of, by))| HeldOut { split, of, by }).collect();
        let weights = weights.map(Table::inner).transpose()?;
        let recipe = Recipe {
            store: (&request.store, &graph.inner.get()?.manifest),
            relation: request.relation,
            incoming: true,
            norm: request.norm,
            loops: request.loops,
            weights: weights.as_deref(),
            held_out: &held_out,
        };
        let means = means(engine, &engine.io()?, share)?;
        let inner = run(py, &means.io, |io| recipe.prepare(&means.cancelled_by(io)))?;
        Ok(Self { inner: Local::new(inner), engine: graph.engine.clone_ref(py) })
    }

    /// The bits of the rows with an edge from `nodes`, or else of the columns with one into them.
    fn neighbours<'py>(
        &self,
        py: Python<'py>,
        nodes: PyReadonlyArray1<u64>,
        are_rows: bool,
        share: Share,
    ) -> PyResult<Bound<'py, PyArray1<u64>>> {
        let (inner, engine, nodes) = (self.inner.get()?, self.engine.get(), node_set(nodes)?);
        let means = means(engine, &engine.io()?, share)?;
        let find = |io: &Io| inner.neighbours(&means.cancelled_by(io), &nodes, are_rows);
        Ok(PyArray1::from_vec(py, run(py, &means.io, find)?))
    }
}

#[derive(Deserialize)]
struct ProductRequest {
    /// The type and the width of the rows that will be fed, if there is no table.
    fed: (Dtype, usize),
    dtype: Dtype,
    label: String,
    named: (String, String),
    file: Option<PathBuf>,
    shape: Option<Shape>,
}

/// What a product would take with the whole budget.
#[pyfunction]
pub fn product_cost(engine: &Engine, outline: &str) -> PyResult<String> {
    let means = means(engine, &engine.io()?, (PathBuf::new(), engine.inner()?.memory_bytes))?;
    to_json(&from_json::<propagate::Outline>(outline)?.cost(&means))
}

/// It runs from when it is made until it is closed.
#[pyclass(frozen, module = "graphspool._core")]
pub struct Product(Local<Mutex<Option<Running>>>);

impl Product {
    /// Repeats `step` until it says that it is done.
    fn wait(
        &self,
        py: Python<'_>,
        mut step: impl FnMut(&mut Running) -> graphspool::Result<bool> + Send,
    ) -> PyResult<()> {
        let (running, mut waiting) = (self.0.get()?, Waiting::new(py));
        loop {
            let monitor = py.detach(|| {
                let mut running = running.lock();
                let running = running.as_mut().expect("it is not used once it is closed");
                Ok((!step(running)?).then(|| running.io.monitor.clone()))
            });
            let Some(monitor) = monitor.map_err(raise)? else { return Ok(()) };
            waiting.poll(&monitor)?;
        }
    }
}

#[pymethods]
impl Product {
    /// `rows` and `columns` are the bits of the nodes that the result and the input have rows for.
    #[new]
    fn new(
        adjacency: &Adjacency,
        request: &str,
        input: Option<&Table>,
        rows: Option<PyReadonlyArray1<u64>>,
        columns: Option<PyReadonlyArray1<u64>>,
        share: Share,
    ) -> PyResult<Self> {
        let ProductRequest { fed, dtype, label, named, file, shape } = from_json(request)?;
        let (input, feed) = match input.map(Table::inner).transpose()? {
            Some(table) => (Input::Table(table), None),
            None => {
                let (input, feed) = Running::fed_input(fed.0, fed.1);
                (input, Some(feed))
            }
        };
        let (rows, columns) = (rows.map(node_set).transpose()?, columns.map(node_set).transpose()?);
        let (whole, engine) = (adjacency.inner.get()?.clone(), adjacency.engine.get());
        let product = move |means: &Means| {
            let adjacency = match (&rows, &columns) {
                (None, None) => whole,
                _ => whole.restricted(means, rows.as_ref(), columns.as_ref())?,
            };
            let output = Output { dtype, label, named, file };
            Ok(propagate::Product { adjacency, input, output, shape })
        };
        let running = Running::start(means(engine, &engine.io()?, share)?, feed, product);
        Ok(Self(Local::new(Some(running.map_err(raise)?).into())))
    }

    /// Takes the next whole rows of the input. All must be fed before any is read.
    fn feed(&self, py: Python<'_>, rows: PyReadonlyArray1<u8>) -> PyResult<()> {
        let mut rows = Some(rows.as_slice()?.to_vec());
        self.wait(py, |running| running.feed(&mut rows).map(|()| rows.is_none()))
    }

    fn read(&self, py: Python<'_>, mut out: PyReadwriteArray1<u8>) -> PyResult<()> {
        let mut out = out.as_slice_mut()?;
        self.wait(py, |running| running.read(&mut out).map(|()| out.is_empty()))
    }

    /// After the last row. Until then, damage to the input may not have been found.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.wait(py, Running::receive)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let running = self.0.get()?;
        py.detach(|| drop(running.lock().take()));
        Ok(())
    }
}
