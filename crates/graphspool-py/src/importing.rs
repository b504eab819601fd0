//! An import under way.

use std::path::PathBuf;

use graphspool::base::error::Kind;
use graphspool::base::sync::Mutex;
use graphspool::build;
use graphspool::io::{Io, Staging};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::convert::{Local, from_json, raise};
use crate::engine::Engine;
use crate::waiting::run;

/// Holds the store's name, and a folder beside it that is removed unless it is published.
#[pyclass(frozen, module = "graphspool._core")]
pub struct Import {
    staging: Local<Mutex<Option<Staging>>>,
    #[pyo3(get)]
    folder: PathBuf,
}

/// `read(offset, count)` gives so many bytes of an array.
pub fn copy_span(read: Py<PyAny>) -> build::CopySpan {
    Box::new(move |span| {
        Python::attach(|py| {
            let copy = || -> PyResult<Vec<u8>> {
                let bytes = read.bind(py).call1((span.offset, span.bytes))?;
                Ok(bytes.extract::<PyReadonlyArray1<u8>>()?.as_slice()?.to_vec())
            };
            copy().map_err(|cause| graphspool::Error::new(Kind::Input, cause.value(py).to_string()))
        })
    })
}

#[pymethods]
impl Import {
    #[new]
    fn new(store: PathBuf) -> PyResult<Self> {
        let staging = Staging::begin(&Io::default(), &store, false).map_err(raise)?;
        Ok(Self { folder: staging.path().into(), staging: Local::new(Some(staging).into()) })
    }

    fn build(
        &self,
        py: Python<'_>,
        engine: &Engine,
        recipe: &str,
        arrays: Vec<Py<PyAny>>,
    ) -> PyResult<()> {
        let recipe = from_json(recipe)?;
        let arrays: Vec<_> = arrays.into_iter().map(copy_span).collect();
        let staging = self.staging.get()?.lock().take().expect("an import is built once");
        run(py, &engine.io()?, |io| build::import(io, &recipe, &arrays, staging))
    }

    fn close(&self) -> PyResult<()> {
        self.staging.get()?.lock().take();
        Ok(())
    }
}
