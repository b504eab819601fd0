//! Entries of scratch that Python fills, and that later runs find again.

use std::path::PathBuf;

use graphspool::base::sync::Mutex;
use graphspool::io::Io;
use graphspool::scratch::{Entry, Found, Kind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::Local;
use crate::engine::Engine;
use crate::waiting::run;

/// The folder of a key. Until it is ready, other processes that ask for it wait.
#[pyclass(frozen, module = "graphspool._core")]
pub struct Kept(Local<(Io, Mutex<Option<Found<Entry>>>)>);

#[pymethods]
impl Kept {
    /// If the entry is missing, room is made for about `bytes`.
    #[new]
    fn new(py: Python<'_>, engine: &Engine, key: &str, bytes: u64) -> PyResult<Self> {
        let (scratch, io) = (&engine.inner()?.scratch, engine.io()?);
        let open = |(), entry| Ok(Some(entry));
        let found = run(py, &io, |io| scratch.find(io, (Kind::Kept, key), bytes, open))?;
        Ok(Self(Local::new((io, Some(found).into()))))
    }

    #[getter]
    fn is_ready(&self) -> PyResult<bool> {
        Ok(matches!(*self.0.get()?.1.lock(), Some(Found::Ready(_))))
    }

    /// It changes with `publish`.
    #[getter]
    fn path(&self) -> PyResult<PathBuf> {
        match &*self.0.get()?.1.lock() {
            Some(Found::Ready(entry)) => Ok(entry.path().into()),
            Some(Found::Missing(building)) => Ok(building.folder().into()),
            None => Err(PyValueError::new_err("the folder is closed")),
        }
    }

    fn publish(&self, py: Python<'_>) -> PyResult<()> {
        let (io, found) = self.0.get()?;
        let Some(Found::Missing(building)) = found.lock().take() else {
            return Err(PyValueError::new_err("the folder is not being filled"));
        };
        let entry = run(py, io, |io| building.publish(io, &()))?;
        *found.lock() = Some(Found::Ready(entry));
        Ok(())
    }

    /// An unfinished folder is removed, and with `discard` a ready one too.
    fn close(&self, discard: bool) -> PyResult<()> {
        if let Some(Found::Ready(entry)) = self.0.get()?.1.lock().take()
            && discard
        {
            entry.discard();
        }
        Ok(())
    }
}
