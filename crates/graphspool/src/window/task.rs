//! One window: made on a thread of its own, and then read by the batches of its steps.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Run;
use super::making::{Contents, ExtraSink, Made, Making};
use crate::base::progress::{Monitor, TICK};
use crate::base::sync::{Mutex, Signal};
use crate::budget::Allowance;
use crate::io::{DataFile, Extent, Io, Reader, folder};
use crate::memory::{Pool, spawn};
use crate::plan::WindowPlan;
use crate::rows::{HotSet, Residency, Table};
use crate::sample::Array;
use crate::scratch::optional;
use crate::spool::record;
use crate::{Error, Result};

/// How long a window waits for the scratch of the one before, which a paused pass may hold.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Outcome {
    /// `None` inside if scratch failed.
    made: OnceLock<Result<Option<Made>>>,
    make_s: OnceLock<f64>,
    signal: (Mutex<()>, Signal),
}

impl Outcome {
    fn settle(&self, io: &Io, result: Result<Made>) {
        let _guard = self.signal.0.lock();
        self.made.get_or_init(|| optional(io, result, Some("cold rows are read one by one")));
        self.signal.1.notify();
    }
}

pub struct Window {
    pub(super) run: Arc<Run>,
    pub(super) steps: Range<u64>,
    pub(super) plan: WindowPlan,
    contents: Arc<Contents>,
    /// The folder of a window whose scratch this one needs.
    before: Option<PathBuf>,
    io: Io,
    outcome: Arc<Outcome>,
    thread: OnceLock<Option<JoinHandle<()>>>,
}

impl Window {
    /// `hot` has the rows that each lookup's packs leave out. Nothing happens until `start`.
    pub(super) fn new(
        run: &Arc<Run>,
        start: u64,
        plan: WindowPlan,
        hot: Vec<HotSet>,
        before: Option<PathBuf>,
    ) -> Arc<Self> {
        let (steps, contents) = (start..start + plan.steps, Contents::new(run, hot).into());
        let (io, outcome, thread) = (run.io.branch(), Arc::default(), OnceLock::new());
        let window =
            Arc::new(Self { run: run.clone(), steps, plan, contents, before, io, outcome, thread });
        run.windows.add(&window);
        window
    }

    pub(super) fn start(&self, residency: &Arc<Residency>, allowance: Allowance) {
        self.thread.get_or_init(|| {
            let (run, contents, residency) =
                (self.run.clone(), self.contents.clone(), residency.clone());
            let (io, outcome, before) =
                (self.io.clone(), self.outcome.clone(), self.before.clone());
            let (steps, bytes) = (self.steps.clone(), self.plan.bytes);
            let make = move |io: &Io, outcome: &Outcome| {
                let asked = Instant::now();
                while before.as_deref().is_some_and(folder::exists) && asked.elapsed() < PATIENCE {
                    io.monitor.check()?;
                    std::thread::sleep(TICK / 10);
                }
                let (started, Allowance { samplers, sweep_bytes: memory_bytes, .. }) =
                    (Instant::now(), allowance);
                let making = Making {
                    io,
                    run: &run,
                    contents: &contents,
                    residency: &residency,
                    samplers,
                    memory_bytes,
                };
                let made = making.obtain(steps, bytes, None);
                outcome.make_s.get_or_init(|| started.elapsed().as_secs_f64());
                made
            };
            let work = move || outcome.settle(&io, Error::catch(|| make(&io, &outcome)));
            spawn("gs-pack", work).map_err(|e| self.outcome.settle(&self.io, Err(e))).ok()
        });
    }

    /// Makes it on this thread, with `extra` in the same sweep, unless it has been started.
    pub fn make_with(
        &self,
        io: &Io,
        residency: &Arc<Residency>,
        allowance: Allowance,
        extra: &mut ExtraSink,
    ) {
        if self.thread.set(None).is_err() {
            return;
        }
        let Allowance { samplers, sweep_bytes: memory_bytes, .. } = allowance;
        let making = Making {
            io,
            run: &self.run,
            contents: &self.contents,
            residency,
            samplers,
            memory_bytes,
        };
        self.outcome.settle(
            io,
            Error::catch(|| making.obtain(self.steps.clone(), self.plan.bytes, Some(extra))),
        );
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.outcome.made.get()?.as_ref().err().cloned()
    }

    pub(super) fn folder(&self) -> Option<PathBuf> {
        Some(self.outcome.made.get()?.as_ref().ok()?.as_ref()?.entry.path().into())
    }

    /// Whether far more rows are resident now than its packs leave out.
    pub(super) fn is_outgrown(&self, residency: &Residency) -> bool {
        let mut packed = self.run.demand.lookups.iter().zip(&self.contents.packed);
        packed.any(|(lookup, packed)| {
            packed
                .as_ref()
                .is_some_and(|(_, hot)| residency.of(&lookup.table).set.count / 2 > hot.count)
        })
    }

    pub(super) fn has_started(&self) -> bool {
        self.thread.get().is_some()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.outcome.made.get().is_some()
    }

    /// How many times as long as foretold it took to make.
    pub(super) fn make_factor(&self) -> Option<f64> {
        self.folder().and(self.outcome.make_s.get()).map(|seconds| seconds / self.plan.make_s)
    }

    /// Waits for the window, and finds this rank's batch of the step `now`.
    fn find(&self, monitor: &Monitor, now: u64) -> Result<Option<(&Made, usize)>> {
        let (lock, changed) = &self.outcome.signal;
        let mut guard = lock.lock();
        let made = loop {
            match self.outcome.made.get() {
                Some(made) => break made.as_ref().map_err(Error::clone)?,
                None => monitor.check()?,
            }
            guard = changed.wait(guard, TICK);
        };
        let place = (now, self.run.pass.shard.rank);
        Ok(made.as_ref().and_then(|made| Some((made, made.places.binary_search(&place).ok()?))))
    }

    /// The batch's sampled arrays. `None` if scratch has failed, and it must be sampled again.
    pub fn subgraph(
        &self,
        reader: &mut Reader,
        now: u64,
        pool: &Pool,
    ) -> Result<Option<Vec<Array>>> {
        let Some((Made { index, records, .. }, at)) = self.find(&reader.io().monitor, now)? else {
            return Ok(None);
        };
        let mut bytes = pool.take(index.records[at].bytes as usize)?;
        let read = Table::read_extent_into(reader, records, &index.records[at], &mut bytes);
        if optional(reader.io(), read, Some("its batches are sampled again"))?.is_none() {
            return Ok(None);
        }
        let mut rest = &bytes[..];
        index
            .keys
            .iter()
            .map(|key| record::decode(&mut rest, key, pool))
            .collect::<Option<_>>()
            .transpose()
    }

    /// Where the batch's pack for a lookup is, and which rows it leaves out.
    pub fn pack(
        &self,
        monitor: &Monitor,
        now: u64,
        lookup: usize,
    ) -> Result<Option<(&Arc<DataFile>, &Extent, &HotSet)>> {
        Ok(self.find(monitor, now)?.and_then(|(made, at)| {
            let (home, unpacked) = self.contents.packed[lookup].as_ref()?;
            Some((&made.packs[*home], made.index.packs.get(lookup)?.get(at)?, unpacked))
        }))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.io.monitor.cancel();
        if let Some(thread) = self.thread.take().flatten() {
            let _ = thread.join();
        }
    }
}
