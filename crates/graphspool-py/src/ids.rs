//! The numbering of one node type's ids, which arrive as Arrow's offsets and bytes.

use std::path::PathBuf;

use graphspool::base::sync::Mutex;
use graphspool::build::{self, Role};
use graphspool::io::Io;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::convert::raise;
use crate::engine::Engine;
use crate::waiting::run;

type Offsets<'py> = PyReadonlyArray1<'py, i32>;
type Text<'py> = PyReadonlyArray1<'py, u8>;
/// The number of nodes, two rows that declare the same id, and the dtype that holds every id.
type Found = (u64, Option<(u32, u32)>, &'static str);

#[pyclass(frozen, module = "graphspool._core")]
pub struct IdMapper {
    io: Io,
    mapper: Mutex<Option<build::IdMapper>>,
}

impl IdMapper {
    fn push(&self, py: Python<'_>, role: Role, offsets: Offsets, text: Text) -> PyResult<()> {
        let (offsets, text) = (offsets.as_slice()?, text.as_slice()?);
        let ids = offsets.windows(2).map(|pair| &text[pair[0] as usize..pair[1] as usize]);
        py.detach(|| self.mapper.lock().as_mut().expect("not finished").push(role, ids))
            .map_err(raise)
    }
}

#[pymethods]
impl IdMapper {
    #[new]
    fn new(engine: &Engine, folder: PathBuf, memory_bytes: u64) -> PyResult<Self> {
        let (io, threads) = (engine.io()?, engine.inner()?.threads(1));
        let mapper = build::IdMapper::new(&io, &folder, memory_bytes, threads).map_err(raise)?;
        Ok(Self { io, mapper: Some(mapper).into() })
    }

    fn declare(&self, py: Python<'_>, offsets: Offsets, text: Text) -> PyResult<()> {
        self.push(py, Role::Declare, offsets, text)
    }

    fn mention(
        &self,
        py: Python<'_>,
        output: usize,
        adds: bool,
        offsets: Offsets,
        text: Text,
    ) -> PyResult<()> {
        self.push(py, if adds { Role::Add(output) } else { Role::Refer(output) }, offsets, text)
    }

    fn finish(&self, py: Python<'_>, outputs: usize) -> PyResult<Found> {
        let mapper = self.mapper.lock().take().expect("finished once");
        let found = run(py, &self.io, |io| mapper.finish(&io.monitor, outputs))?;
        let kind = match (found.signed, found.unsigned) {
            (true, _) => "int64",
            (_, true) => "uint64",
            _ => "str",
        };
        Ok((found.count, found.repeat, kind))
    }
}
