//! The engine, and the stores and spools opened with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use graphspool::base::sync::Mutex;
use graphspool::budget::{Grant, Need};
use graphspool::io::{DataFile, Io, Reader, Volume, measure_reads, measure_writes};
use graphspool::memory::{Bytes, machine_bytes};
use graphspool::rows::RowReader;
use graphspool::scratch::Entry;
use graphspool::store::ArrayEntry;
use graphspool::{loader, spool, topology};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use serde_json::json;

use crate::convert::{Local, from_json, raise, to_json};
use crate::table::{Readers, Table};
use crate::waiting::run;

#[pyclass(frozen, module = "graphspool._core")]
pub struct Engine(Local<(Arc<loader::Engine>, Arc<Readers>)>);

impl Engine {
    pub fn inner(&self) -> PyResult<&Arc<loader::Engine>> {
        Ok(&self.0.get()?.0)
    }

    pub fn readers(&self) -> PyResult<Arc<Readers>> {
        Ok(self.0.get()?.1.clone())
    }

    /// A monitor of its own for one call or one loader.
    pub fn io(&self) -> PyResult<Io> {
        Ok(self.inner()?.io())
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(options: &str) -> PyResult<Self> {
        let engine = Arc::new(loader::Engine::new(from_json(options)?));
        let readers = Readers::new(engine.clone());
        Ok(Self(Local::new((engine, readers))))
    }

    #[getter]
    fn memory_bytes(&self) -> PyResult<u64> {
        Ok(self.inner()?.memory_bytes)
    }

    #[getter]
    fn threads(&self) -> PyResult<usize> {
        Ok(self.inner()?.threads(1))
    }

    fn temporary_folder(&self, py: Python<'_>) -> PyResult<Folder> {
        let scratch = &self.inner()?.scratch;
        run(py, &self.io()?, |io| scratch.temporary(io)).map(|entry| Folder(Local::new(entry)))
    }

    /// A share of the budget for work in Python: at least `least_bytes`, and up to `useful_bytes`.
    fn tenant(&self, py: Python<'_>, least_bytes: u64, useful_bytes: u64) -> PyResult<Tenant> {
        let (engine, need) =
            (self.inner()?, Need { least_bytes, ..Need::exactly(useful_bytes.max(least_bytes)) });
        // It does not wait for other jobs, since this thread may have one itself.
        let grant = py.detach(|| engine.grant(&engine.io(), need, false)).map_err(raise)?;
        Ok(Tenant { bytes: grant.bytes, grant: Local::new(Some(grant).into()) })
    }

    /// The same for a pass over the whole graph, which leaves room for loaders.
    fn lasting_tenant(
        &self,
        py: Python<'_>,
        least_bytes: u64,
        useful_bytes: u64,
    ) -> PyResult<Tenant> {
        let engine = self.inner()?;
        let grant = py.detach(|| engine.grant_lasting(&engine.io(), least_bytes, useful_bytes));
        let grant = grant.map_err(raise)?;
        Ok(Tenant { bytes: grant.bytes, grant: Local::new(Some(grant).into()) })
    }

    /// Returns the bytes freed, and those still in use.
    fn clean(&self, py: Python<'_>) -> PyResult<(u64, u64)> {
        let scratch = &self.inner()?.scratch;
        run(py, &self.io()?, |io| Ok(scratch.clean(io)))
    }

    #[staticmethod]
    fn describe_volume(path: PathBuf) -> PyResult<String> {
        let Volume { kind, is_network, is_memory, free_bytes, .. } =
            Volume::of(&path).map_err(raise)?;
        let memory = machine_bytes();
        to_json(
            &json!({"file_system": kind, "network": is_network, "in_memory": is_memory, "free_bytes": free_bytes, "machine_bytes": memory}),
        )
    }

    /// Writes a new file, and returns bytes a second.
    fn measure_writes(
        &self,
        py: Python<'_>,
        path: PathBuf,
        seconds: f64,
        max_bytes: u64,
    ) -> PyResult<f64> {
        run(py, &self.io()?, |io| {
            measure_writes(io, &path, Duration::from_secs_f64(seconds), max_bytes)
        })
    }

    fn measure_reads(&self, py: Python<'_>, path: PathBuf, seconds: f64) -> PyResult<String> {
        to_json(&run(py, &self.io()?, |io| {
            let (file, mut reader) = (DataFile::open(&*io.disk, &path)?, Reader::new(io, 1 << 16));
            reader.read_into(&file, 0, &mut [0])?;
            let rates = measure_reads(io, &file, Duration::from_secs_f64(seconds))?;
            Ok(json!({"rates": rates, "direct": file.is_direct(), "backend": reader.backend()}))
        })?)
    }
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Tenant {
    #[pyo3(get)]
    bytes: u64,
    grant: Local<Mutex<Option<Grant>>>,
}

#[pymethods]
impl Tenant {
    fn close(&self) -> PyResult<()> {
        self.grant.get()?.lock().take();
        Ok(())
    }
}

/// A folder in scratch that lasts as long as this does.
#[pyclass(frozen, module = "graphspool._core")]
pub struct Folder(Local<Entry>);

#[pymethods]
impl Folder {
    #[getter]
    fn path(&self) -> PyResult<PathBuf> {
        Ok(self.0.get()?.path().into())
    }
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Held {
    _bytes: Local<Bytes>,
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Graph {
    pub inner: Local<Arc<topology::Graph>>,
    #[pyo3(get)]
    pub engine: Py<Engine>,
}

#[pymethods]
impl Graph {
    #[new]
    fn new(engine: Py<Engine>, path: PathBuf) -> PyResult<Self> {
        let graph =
            topology::Graph::open(&path, engine.get().inner()?.scratch.clone()).map_err(raise)?;
        Ok(Self { inner: Local::new(Arc::new(graph)), engine })
    }

    fn manifest(&self) -> PyResult<String> {
        to_json(&self.inner.get()?.manifest)
    }

    /// Checks that every file is there, at its size, and that users' own files are unchanged.
    fn check_files(&self, py: Python<'_>) -> PyResult<()> {
        let graph = self.inner.get()?;
        run(py, &self.engine.get().io()?, |io| {
            graph.manifest.arrays().try_for_each(|array| match array.file.is_external() {
                true => graph.catalog.table(io, array).map(drop),
                false => graph.catalog.peek(io, array).map(drop),
            })
        })
    }

    /// `array` is an entry of the manifest.
    fn table(&self, py: Python<'_>, array: &str) -> PyResult<Table> {
        let (graph, array) = (self.inner.get()?, from_json::<ArrayEntry>(array)?);
        let table = run(py, &self.engine.get().io()?, |io| graph.table(io, &array))?;
        Table::new(table, self.engine.get())
    }

    /// Makes every later read of `table` a checked one, in a store of any version.
    fn add_checksums(&self, py: Python<'_>, table: &Table) -> PyResult<()> {
        let (graph, table) = (self.inner.get()?, table.inner()?);
        run(py, &self.engine.get().io()?, |io| graph.catalog.add_checksums(io, &table))
    }

    /// Keeps all of `table` in memory, checked, for as long as the result lasts.
    fn hold(&self, py: Python<'_>, table: &Table) -> PyResult<Held> {
        let (graph, table) = (self.inner.get()?, table.inner()?);
        let bytes = run(py, &self.engine.get().io()?, |io| table.pin(io, &graph.scratch))?;
        Ok(Held { _bytes: Local::new(bytes) })
    }

    /// The source and the destination of each row, one after the other.
    fn ends<'py>(
        &self,
        py: Python<'py>,
        relation: usize,
        rows: PyReadonlyArray1<i64>,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let (graph, rows) = (self.inner.get()?, bytemuck::cast_slice(rows.as_slice()?));
        let read =
            |reader: &mut RowReader| topology::Ends::read_once(reader, graph, relation, rows);
        Ok(PyArray1::from_vec(
            py,
            self.engine.get().readers()?.with(py, false, read)?.into_flattened(),
        ))
    }

    fn verify(&self, py: Python<'_>) -> PyResult<(u64, Vec<String>)> {
        let graph = self.inner.get()?;
        run(py, &self.engine.get().io()?, |io| {
            graph.catalog.verify(io, &graph.manifest.arrays().collect::<Vec<_>>())
        })
    }
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Spool {
    pub inner: Local<Arc<spool::Spool>>,
    pub engine: Py<Engine>,
}

#[pymethods]
impl Spool {
    #[new]
    fn new(engine: Py<Engine>, path: PathBuf) -> PyResult<Self> {
        let spool = spool::Spool::open(&path, &engine.get().inner()?.scratch).map_err(raise)?;
        Ok(Self { inner: Local::new(Arc::new(spool)), engine })
    }

    /// The manifest without its extents.
    fn summary(&self) -> PyResult<String> {
        let spool = self.inner.get()?;
        let spool::Manifest { id, epochs, batches, layout, parts, columns, .. } = &spool.manifest;
        let bytes: u64 = spool.arrays(false).iter().map(|array| array.bytes()).sum();
        let hot_bytes: u64 = columns.iter().map(|column| column.hot.bytes()).sum();
        to_json(
            &json!({"id": id, "epochs": epochs, "batches": batches, "layout": layout, "parts": parts.len(), "bytes": bytes, "hot_bytes": hot_bytes}),
        )
    }

    fn verify(&self, py: Python<'_>) -> PyResult<(u64, Vec<String>)> {
        let spool = self.inner.get()?;
        run(py, &self.engine.get().io()?, |io| spool.catalog.verify(io, &spool.arrays(true)))
    }
}
