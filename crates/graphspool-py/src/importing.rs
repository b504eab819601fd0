//! An import under way.

use std::path::PathBuf;

use graphspool::build;
use graphspool::io::folder::Staging;
use graphspool::sync::Mutex;
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::convert::{Local, borrow, from_json, raise};
use crate::engine::Engine;
use crate::waiting::run;

/// Holds the store's name, and a folder beside it that is removed unless it is published.
#[pyclass(frozen, module = "graphspool._core")]
pub struct Import {
    staging: Local<Mutex<Option<Staging>>>,
    #[pyo3(get)]
    folder: PathBuf,
}

#[pymethods]
impl Import {
    #[new]
    fn new(store: PathBuf) -> PyResult<Self> {
        let staging = Staging::begin(&store, false).map_err(raise)?;
        Ok(Self { folder: staging.path().into(), staging: Local::new(Some(staging).into()) })
    }

    fn build(
        &self,
        py: Python<'_>,
        engine: &Engine,
        recipe: &str,
        arrays: Vec<Bound<'_, PyArray1<u8>>>,
    ) -> PyResult<()> {
        let (recipe, arrays) =
            (from_json(recipe)?, arrays.iter().map(borrow).collect::<PyResult<Vec<_>>>()?);
        let staging = self.staging.get()?.lock().take().expect("an import is built once");
        run(py, &engine.io()?, |io| build::import(io, &recipe, &arrays, staging))
    }

    fn close(&self) -> PyResult<()> {
        self.staging.get()?.lock().take();
        Ok(())
    }
}
