//! Adding to a store: a column, or checksums.

use std::path::PathBuf;

use graphspool::budget::Need;
use graphspool::build;
use pyo3::prelude::*;

use crate::convert::{from_json, to_json};
use crate::engine::Engine;
use crate::importing::copy_span;
use crate::waiting::run;

/// Returns the record of the new column. `arrays` are as for an import.
#[pyfunction]
#[pyo3(signature = (engine, store, request, arrays = Vec::new()))]
pub fn derive(
    py: Python<'_>,
    engine: &Engine,
    store: PathBuf,
    request: &str,
    arrays: Vec<Py<PyAny>>,
) -> PyResult<String> {
    let request = from_json(request)?;
    let arrays: Vec<_> = arrays.into_iter().map(copy_span).collect();
    let inner = engine.inner()?;
    to_json(&run(py, &inner.io(), |io| {
        let _grant = inner.grant(io, Need::exactly(inner.memory_bytes), true)?;
        build::derive(io, &store, &request, &arrays)
    })?)
}

/// Returns how many arrays got unit checksums.
#[pyfunction]
pub fn upgrade(py: Python<'_>, engine: &Engine, store: PathBuf) -> PyResult<usize> {
    run(py, &engine.io()?, |io| build::upgrade(io, &store))
}
