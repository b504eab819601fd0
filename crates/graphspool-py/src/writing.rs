//! Files that Python fills from start to end, past the page cache.

use std::path::PathBuf;

use graphspool::base::sync::Mutex;
use graphspool::io::{Io, OutputFile};
use graphspool::rows;
use graphspool::store::{ArrayWriter, Dtype, numbers, unique_id};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::convert::{Local, raise};
use crate::engine::Engine;
use crate::table::{Table, dtype_named};

const CLOSED: &str = "it is not used once it is closed";

#[pyclass(frozen, module = "graphspool._core")]
pub struct Writer {
    inner: Local<Mutex<Option<ArrayWriter>>>,
    io: Local<Io>,
    engine: Py<Engine>,
    path: PathBuf,
    dtype: Dtype,
}

#[pymethods]
impl Writer {
    /// With `row_bytes`, a second file gets a checksum for each row.
    #[new]
    fn new(
        engine: Py<Engine>,
        path: PathBuf,
        dtype: &str,
        row_bytes: Option<u64>,
    ) -> PyResult<Self> {
        let (io, dtype) = (engine.get().io()?, dtype_named(dtype)?);
        let bare = |file| ArrayWriter::bare(file, dtype, ArrayWriter::BUFFER_BYTES);
        let inner = match row_bytes {
            Some(row_bytes) => ArrayWriter::for_rows(&io, &path, dtype, row_bytes),
            None => OutputFile::create(&io, &path).and_then(bare),
        };
        let inner = Local::new(Some(inner.map_err(raise)?).into());
        Ok(Self { inner, io: Local::new(io), engine, path, dtype })
    }

    fn append(&self, py: Python<'_>, bytes: PyReadonlyArray1<u8>) -> PyResult<()> {
        let (inner, bytes) = (self.inner.get()?, bytes.as_slice()?);
        py.detach(|| inner.lock().as_mut().expect(CLOSED).push(bytes)).map_err(raise)
    }

    /// Rounds numbers of type `given` to its float type. Returns the place of one that is too large.
    fn append_rounded(
        &self,
        py: Python<'_>,
        bytes: PyReadonlyArray1<u8>,
        given: &str,
    ) -> PyResult<Option<usize>> {
        const STEP: usize = 1 << 13;
        let (inner, bytes, given) = (self.inner.get()?, bytes.as_slice()?, dtype_named(given)?);
        let round = || {
            let (mut inner, mut values, mut rounded) = (inner.lock(), Vec::new(), Vec::new());
            for (number, bytes) in bytes.chunks(STEP * given.bytes()).enumerate() {
                numbers::decode(given, bytes, &mut values);
                rounded.resize(values.len() * self.dtype.bytes(), 0);
                if let Err(at) = numbers::encode(self.dtype, &values, &mut rounded) {
                    return Ok(Some(number * STEP + at));
                }
                inner.as_mut().expect(CLOSED).push(&rounded)?;
            }
            Ok(None)
        };
        py.detach(round).map_err(raise)
    }

    /// Syncs the file, and returns its rows. Reads of those are checked.
    fn finish(&self, py: Python<'_>, shape: Vec<u64>) -> PyResult<Table> {
        let (inner, io) = (self.inner.get()?, self.io.get()?);
        let finish = || {
            let inner = inner.lock().take().expect(CLOSED);
            // A product may have kept wider rows here.
            inner.file().truncate(shape.iter().product::<u64>() * self.dtype.bytes() as u64)?;
            let folder = self.path.parent().expect("a file is in a folder");
            rows::Table::stored(io, (folder, &unique_id()), &inner.finish(shape)?, None)
        };
        Table::new(py.detach(finish).map_err(raise)?.into(), self.engine.get())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let inner = self.inner.get()?;
        py.detach(|| drop(inner.lock().take()));
        Ok(())
    }
}
