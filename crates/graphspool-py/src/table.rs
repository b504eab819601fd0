//! Rows in a file or copied from the caller's memory.

use std::path::PathBuf;
use std::sync::Arc;

use graphspool::base::sync::Mutex;
use graphspool::io::{Io, Reader};
use graphspool::loader;
use graphspool::memory::Bytes;
use graphspool::rows::{self, FileRows, RowReader};
use graphspool::store::Dtype;
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::convert::{Local, from_json, raise};
use crate::engine::Engine;
use crate::waiting::{run, run_inline};

/// A read this small is made on the caller's thread, since starting another would take longer.
const INLINE_ROWS: usize = 64;
const INLINE_BYTES: usize = 1 << 20;
const IDLE_READERS: usize = 2;

/// Readers that are kept between calls, since a ring takes longer to make than a row to read.
pub struct Readers {
    engine: Arc<loader::Engine>,
    idle: Mutex<Vec<RowReader>>,
}

impl Readers {
    pub fn new(engine: Arc<loader::Engine>) -> Arc<Self> {
        Arc::new(Self { engine, idle: Mutex::default() })
    }

    pub fn with<T: Send>(
        &self,
        py: Python<'_>,
        inline: bool,
        mut work: impl FnMut(&mut RowReader) -> graphspool::Result<T> + Send,
    ) -> PyResult<T> {
        let work = |io: &Io| {
            let idle = self.idle.lock().pop();
            let mut reader = idle.unwrap_or_else(|| RowReader::new(io, Reader::ARENA_BYTES / 2));
            reader.serve(io);
            reader.residency = self.engine.residency();
            let result = work(&mut reader);
            reader.residency = Arc::default();
            let mut idle = self.idle.lock();
            if idle.len() < IDLE_READERS {
                idle.push(reader);
            }
            result
        };
        let io = Io::new(self.engine.disk.clone());
        if inline { run_inline(py, &io, work) } else { run(py, &io, work) }
    }
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Table(Local<(Arc<rows::Table>, Arc<Readers>)>);

impl Table {
    pub fn new(table: Arc<rows::Table>, engine: &Engine) -> PyResult<Self> {
        Ok(Self(Local::new((table, engine.readers()?))))
    }

    pub fn inner(&self) -> PyResult<Arc<rows::Table>> {
        Ok(self.0.get()?.0.clone())
    }
}

pub fn dtype_named(name: &str) -> PyResult<Dtype> {
    from_json(&format!("{name:?}"))
}

#[pymethods]
impl Table {
    /// Keeps a copy, since the engine's threads read it while Python runs.
    #[staticmethod]
    fn in_memory(
        engine: &Engine,
        label: String,
        dtype: &str,
        shape: Vec<u64>,
        bytes: PyReadonlyArray1<u8>,
    ) -> PyResult<Self> {
        let bytes = Bytes::new(Arc::new(bytes.as_slice()?.to_vec()));
        Self::new(rows::Table::in_memory(label, dtype_named(dtype)?, shape, bytes).into(), engine)
    }

    #[staticmethod]
    fn in_file(
        engine: &Engine,
        path: PathBuf,
        offset: u64,
        dtype: &str,
        shape: Vec<u64>,
        watched: bool,
    ) -> PyResult<Self> {
        let (io, dtype) = (engine.io()?, dtype_named(dtype)?);
        let table = rows::Table::in_file(
            &io,
            FileRows { path: &path, offset, is_watched: watched },
            dtype,
            shape,
        );
        Self::new(table.map_err(raise)?.into(), engine)
    }

    fn read(
        &self,
        py: Python<'_>,
        rows: PyReadonlyArray1<i64>,
        mut out: PyReadwriteArray1<u8>,
    ) -> PyResult<()> {
        let ((table, readers), out) = (self.0.get()?, out.as_slice_mut()?);
        let rows: &[u64] = bytemuck::cast_slice(rows.as_slice()?);
        let inline = rows.len() <= INLINE_ROWS && out.len() <= INLINE_BYTES;
        readers.with(py, inline, |reader| {
            let (placed, held) = (reader.residency.of(table), table.held_rows());
            let hot = if placed.set.count > held.set.count { &placed } else { &held };
            table.decoding(rows, out, |rows, out| table.read_beside(hot, reader, rows, out))
        })
    }

    fn read_range(
        &self,
        py: Python<'_>,
        start: u64,
        stop: u64,
        mut out: PyReadwriteArray1<u8>,
    ) -> PyResult<()> {
        let ((table, readers), out) = (self.0.get()?, out.as_slice_mut()?);
        readers.with(py, out.len() <= INLINE_BYTES, |reader| {
            let mut out = &mut *out;
            let task =
                reader.io().monitor.task(format!("reading {}", table.label), out.len() as u64, "B");
            let mut next = |bytes: usize| {
                task.advance(bytes as u64)?;
                Ok(out.split_off_mut(..bytes).expect("sized by the caller"))
            };
            let Some(codec) = table.codec() else {
                let copy = |bytes: &[u8]| next(bytes.len()).map(|out| out.copy_from_slice(bytes));
                return table.read_range(reader, start..stop, copy);
            };
            let decode = |rows: &[u8]| {
                let bytes = rows.len() / table.row_bytes * codec.decoded_row_bytes();
                next(bytes).map(|out| codec.decode_rows(rows, out))
            };
            table.read_range(reader, start..stop, rows::whole_rows(table.row_bytes, decode))
        })
    }
}
