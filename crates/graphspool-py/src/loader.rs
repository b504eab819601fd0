//! Loaders and their passes.

use std::path::PathBuf;
use std::sync::Arc;

use graphspool::base::progress::{Monitor, TICK};
use graphspool::base::sync::Mutex;
use graphspool::io::{Io, Reader};
use graphspool::loader::{self, Asked, DeviceRows, Engine, Replay, WithDeviceRows};
use graphspool::pipeline::{self, Next};
use graphspool::plan::{self, Pass};
use graphspool::rows::Space;
use graphspool::sample::{Lookup, Subgraphs};
use graphspool::spool;
use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::convert::{Local, from_json, lend, raise, to_json};
use crate::engine::{Graph, Spool};
use crate::table::Table;
use crate::waiting::{Waiting, run, run_inline, warn};

/// The field's key, the array that names its rows, their space as JSON, and the table.
type LookupArgs<'py> = (String, String, String, PyRef<'py, Table>);
/// A pass as JSON, with the positions and batch ends of the user's own batches.
type PassArgs<'py> = (String, Option<(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>)>);
type Field<'py> = (String, String, Vec<u64>, Bound<'py, PyArray1<u8>>);

#[derive(Clone, Copy, Deserialize)]
struct Hints {
    #[serde(flatten)]
    run: plan::Hints,
    #[serde(default)]
    tier_bytes: u64,
}

fn lookups(given: Vec<LookupArgs>) -> PyResult<Vec<Lookup>> {
    let lookup = |(key, rows, space, table): LookupArgs| {
        Ok(Lookup { key, rows, space: from_json::<Option<Space>>(&space)?, table: table.inner()? })
    };
    given.into_iter().map(lookup).collect()
}

fn pass((text, custom): PassArgs) -> PyResult<Pass> {
    let list = |array: PyReadonlyArray1<i64>| array.as_array().iter().map(|&n| n as u64).collect();
    Ok(Pass {
        custom: custom.map(|(positions, ends)| (list(positions), list(ends))),
        ..from_json(&text)?
    })
}

enum Kind {
    Live(loader::Loader),
    Replay(Replay),
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Loader(Local<Kind>, Local<Arc<Vec<DeviceRows>>>);

impl Loader {
    fn fetching(
        io: &Io,
        engine: Arc<Engine>,
        (mut source, mut fields): (Arc<dyn Subgraphs>, Vec<Lookup>),
        Hints { run, tier_bytes }: Hints,
    ) -> graphspool::Result<Self> {
        let mut tiers = Arc::default();
        if tier_bytes > 0 {
            let tiered = WithDeviceRows::new(io, &engine, (source, &mut fields), tier_bytes)?;
            (tiers, source) = (tiered.device_rows.clone(), Arc::new(tiered));
        }
        let loader = loader::Loader::new(io, engine, source, fields, run)?;
        Ok(Self(Local::new(Kind::Live(loader)), Local::new(tiers)))
    }

    fn io(&self) -> PyResult<&Io> {
        Ok(match self.0.get()? {
            Kind::Live(loader) => loader.io(),
            Kind::Replay(replay) => replay.io(),
        })
    }

    fn live(&self) -> PyResult<&loader::Loader> {
        match self.0.get()? {
            Kind::Live(loader) => Ok(loader),
            Kind::Replay(_) => Err(pyo3::exceptions::PyTypeError::new_err("not for a replay")),
        }
    }
}

#[pymethods]
impl Loader {
    #[staticmethod]
    fn sampling(
        py: Python<'_>,
        graph: &Graph,
        request: &str,
        tables: Vec<PyRef<'_, Table>>,
        fields: Vec<LookupArgs>,
        hints: &str,
    ) -> PyResult<Self> {
        let (request, fields, hints) = (from_json(request)?, lookups(fields)?, from_json(hints)?);
        let tables = tables.iter().map(|table| table.inner()).collect::<PyResult<_>>()?;
        let (engine, store) = (graph.engine.get().inner()?.clone(), graph.inner.get()?.clone());
        run(py, &graph.engine.get().io()?, |io| {
            engine.with_sampler(
                io,
                Asked { graph: &store, request, tables, lookups: &fields },
                |sampler| Self::fetching(io, engine.clone(), (sampler, fields.clone()), hints),
            )
        })
    }

    /// Takes subgraphs from the spool at `path`, and rows from the store.
    #[staticmethod]
    fn refilling(
        py: Python<'_>,
        graph: &Graph,
        path: PathBuf,
        fields: Vec<LookupArgs>,
        hints: &str,
    ) -> PyResult<Self> {
        let (fields, hints) = (lookups(fields)?, from_json(hints)?);
        let engine = graph.engine.get().inner()?.clone();
        run(py, &graph.engine.get().io()?, |io| {
            let spool = spool::Spool::open(&path, &engine.scratch)?.serving(&fields)?;
            Self::fetching(io, engine, (Arc::new(spool), fields), hints)
        })
    }

    #[staticmethod]
    #[pyo3(signature = (spool, tier_bytes = 0))]
    fn replaying(py: Python<'_>, spool: &Spool, tier_bytes: u64) -> PyResult<Self> {
        let (engine, inner) = (spool.engine.get().inner()?.clone(), spool.inner.get()?.clone());
        let io = spool.engine.get().io()?;
        let replay = run(py, &io, |io| Replay::new(io, engine, inner, tier_bytes))?;
        let tiers = replay.device_rows().clone();
        Ok(Self(Local::new(Kind::Replay(replay)), Local::new(tiers)))
    }

    fn tiers(&self) -> PyResult<String> {
        to_json(&**self.1.get()?)
    }

    fn read_tier<'py>(
        &self,
        py: Python<'py>,
        tier: usize,
        start: u64,
        mut out: PyReadwriteArray1<u8>,
    ) -> PyResult<(Bound<'py, PyArray1<u64>>, u64)> {
        let (tier, out) = (&self.1.get()?[tier], out.as_slice_mut()?);
        let read = |io: &Io| tier.read(&mut Reader::new(io, Reader::ARENA_BYTES), start, out);
        let (slots, next) = run(py, self.io()?, read)?;
        Ok((PyArray1::from_vec(py, slots), next))
    }

    fn fingerprint(&self) -> PyResult<&str> {
        Ok(self.live()?.fingerprint())
    }

    fn stats(&self) -> PyResult<String> {
        to_json(&match self.0.get()? {
            Kind::Live(loader) => loader.stats(),
            Kind::Replay(replay) => replay.stats(),
        })
    }

    fn start(&self, py: Python<'_>, which: PassArgs) -> PyResult<Epoch> {
        let (kind, pass) = (self.0.get()?, pass(which)?);
        let io = self.io()?;
        let epoch = match kind {
            Kind::Live(loader) if loader.is_small_call(&pass) => {
                run_inline(py, io, |io| loader.start(io, pass.clone()))
            }
            Kind::Live(loader) => run(py, io, |io| loader.start(io, pass)),
            Kind::Replay(replay) => run(py, io, |io| replay.start(io, pass)),
        }?;
        Ok(Epoch { inner: Local::new(Some(epoch).into()), monitor: self.io()?.monitor.clone() })
    }

    fn explain(&self, py: Python<'_>, which: PassArgs) -> PyResult<String> {
        let (loader, pass) = (self.live()?, pass(which)?);
        to_json(&run(py, loader.io(), |io| loader.explain(io, pass))?)
    }

    fn spool(&self, py: Python<'_>, passes: Vec<PassArgs>, options: &str) -> PyResult<()> {
        let (loader, options) = (self.live()?, from_json(options)?);
        let passes = passes.into_iter().map(pass).collect::<PyResult<_>>()?;
        run(py, loader.io(), |io| loader.spool(io, passes, options).map(drop))
    }
}

#[pyclass(frozen, module = "graphspool._core")]
pub struct Epoch {
    inner: Local<Mutex<Option<pipeline::Epoch>>>,
    monitor: Monitor,
}

#[pymethods]
impl Epoch {
    /// The fields of the next batch, or `None` after the last.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Field<'py>>>> {
        let (epoch, mut waiting) = (self.inner.get()?, Waiting::new(py));
        loop {
            let next =
                py.detach(|| epoch.lock().as_mut().map_or(Ok(Next::End), |epoch| epoch.next(TICK)));
            match next.map_err(raise)? {
                Next::NotYet => waiting.poll(&self.monitor)?,
                Next::End => return warn(py, &self.monitor).map(|()| None),
                Next::Batch(arrays) => {
                    warn(py, &self.monitor)?;
                    let fields = arrays
                        .into_iter()
                        .map(|of| Ok((of.key, of.dtype.name(), of.shape, lend(py, of.data)?)));
                    return fields.collect::<PyResult<_>>().map(Some);
                }
            }
        }
    }

    /// Stops the threads. In a forked child there are none.
    fn close(&self, py: Python<'_>) {
        if let Ok(epoch) = self.inner.get() {
            py.detach(|| drop(epoch.lock().take()));
        }
    }
}
