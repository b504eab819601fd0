//! What the loaders and jobs of one graph share: a budget, a disk, scratch and buffers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::Deserialize;

use super::ledger::{Ledger, Refusal, Registered};
use super::targets::Targets;
use super::tenant::{Departures, Flight, Job};
use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::base::progress::{Monitor, TICK};
use crate::base::sync::{Mutex, MutexGuard, Signal};
use crate::budget::{Allowance, Grant, Need, Sizes};
use crate::io::{Backend, Disk, Io, SlowDisk, Speed, SystemDisk, Volume};
use crate::memory::{Pool, Room, budget_bytes};
use crate::pipeline::Stages;
use crate::plan::{Demand, Probes, Stats};
use crate::rows::Residency;
use crate::scratch::Scratch;
use crate::window::Windows;

/// After this long without a tenant, other file traffic may have evicted what was resident.
const IDLE: Duration = Duration::from_secs(5);
/// A batch that passes a tiny budget by no more than this is lost among the interpreter's objects.
const TOLERANCE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub memory_bytes: Option<u64>,
    pub scratch: PathBuf,
    pub scratch_bytes: Option<u64>,
    pub threads: Option<usize>,
    /// What all the host's ranks have, where a launcher may have bound each to some of them.
    pub host_cores: Option<usize>,
    pub io: Backend,
    /// Keeps at most this share of each column's rows in memory.
    pub hot_fraction: Option<f64>,
    /// For tests and benchmarks, in place of the budget's choice.
    pub paged_topology: Option<bool>,
    /// For tests, a folder that stands for `/` where the kernel reports on memory.
    pub system_root: Option<PathBuf>,
    pub slow_disk: Option<Speed>,
}

pub struct Engine {
    pub disk: Arc<dyn Disk>,
    pub scratch: Scratch,
    pub memory_bytes: u64,
    pub(super) options: Options,
    pub(super) pool: Pool,
    pub(super) probes: Arc<Probes>,
    pub(super) windows: Arc<Windows>,
    pub(super) ledger: Mutex<Ledger>,
    /// Goes with the ledger, whenever the filler turns to something else.
    pub(super) progressed: Signal,
    /// Where the filler reports.
    pub(super) background: Monitor,
    departures: Arc<Departures>,
    residency: Mutex<Arc<Residency>>,
    cores: usize,
}

/// Refuses a budget below `topology_bytes` and `flight_bytes` together.
pub(super) fn check_budget(
    memory_bytes: u64,
    topology_bytes: u64,
    flight_bytes: u64,
) -> Result<()> {
    if topology_bytes + flight_bytes > memory_bytes {
        fail!(
            Budget,
            "a memory budget of {} is too small: the topology takes {}, and batches in flight {}. \
             Give at least {}, or lower the batch size or the fan-out.",
            show_bytes(memory_bytes),
            show_bytes(topology_bytes),
            show_bytes(flight_bytes),
            show_bytes(topology_bytes + flight_bytes)
        );
    }
    Ok(())
}

fn wait_for_job(io: &Io) -> Result<()> {
    let _task = io.monitor.task("waiting for another job's memory", 0, "");
    io.monitor.check()?;
    std::thread::sleep(TICK / 10);
    Ok(())
}

impl Engine {
    pub fn new(options: Options) -> Self {
        let mut disk: Arc<dyn Disk> = Arc::new(SystemDisk(options.io));
        if let Some(speed) = options.slow_disk.clone() {
            disk = Arc::new(SlowDisk::new(disk, speed));
        }
        let scratch = Scratch::new(&options.scratch, options.scratch_bytes);
        let (pool, windows, progressed, background, departures, residency) = Default::default();
        Self {
            disk,
            probes: Probes::new(scratch.clone(), options.io).into(),
            scratch,
            memory_bytes: budget_bytes(options.memory_bytes),
            options,
            pool,
            windows,
            ledger: Ledger { ranks: 1, ..Ledger::default() }.into(),
            progressed,
            background,
            departures,
            residency,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    /// With a monitor of its own, for one call or one loader.
    pub fn io(&self) -> Io {
        Io { disk: self.disk.clone(), monitor: Monitor::in_front_of(&self.background) }
    }

    /// The threads of one rank, among `ranks` on this host.
    pub fn threads(&self, ranks: u64) -> usize {
        let host_cores = self.options.host_cores.unwrap_or(0).max(self.cores);
        self.options.threads.unwrap_or((host_cores / ranks as usize).min(self.cores)).max(1)
    }

    /// How often `ranks` on this host hold what is resident: they share only what is mapped.
    pub(super) fn copies(&self, ranks: u64) -> u64 {
        if self.scratch.is_on_network(&*self.disk) { ranks.max(1) } else { 1 }
    }

    pub(super) fn room(&self) -> Room {
        Room::under(self.options.system_root.as_deref().unwrap_or(Path::new("/")))
    }

    pub(super) fn hot_fraction(&self) -> f64 {
        self.options.hot_fraction.unwrap_or(1.0)
    }

    pub(super) fn wanted(&self, sizes: Sizes, spare_bytes: u64, ranks: u64) -> Allowance {
        Allowance::wanted(sizes, spare_bytes / ranks, self.threads(ranks))
    }

    /// What is in memory just now.
    pub fn residency(&self) -> Arc<Residency> {
        self.residency.lock().clone()
    }

    pub(super) fn publish(&self, residency: Residency) {
        let mut present = self.residency.lock();
        if !present.is_same(&residency) {
            *present = Arc::new(residency);
        }
    }

    pub(super) fn stages(&self, io: &Io, flight: &Flight, stats: &Arc<Mutex<Stats>>) -> Stages {
        Stages {
            io: io.branch(),
            pool: self.pool.clone(),
            admission: flight.admission.clone(),
            allowance: *flight.allowance.lock(),
            threads: self.threads(flight.ranks),
            stats: stats.clone(),
        }
    }

    /// Refuses a loader that does not fit, with a margin, beside the topology of the others.
    pub(super) fn register(&self, io: &Io, demand: &Arc<Demand>, margin_bytes: u64) -> Result<()> {
        let mut ledger = self.ledger.lock();
        let all = ledger.loaders.iter().map(|of| &*of.demand).chain([&**demand]);
        let flight_bytes = demand.sizes.least_bytes() + margin_bytes;
        check_budget(self.memory_bytes, Demand::topology_bytes(all), flight_bytes)?;
        ledger.loaders.push(Registered { demand: demand.clone(), has_run: false });
        ledger.rearrange(self, io);
        Ok(())
    }

    /// Gives back what only this loader had use for, and stops the filler's work on that.
    pub(super) fn retire(&self, io: &Io, demand: &Arc<Demand>) {
        let mut ledger = self.ledger.lock();
        ledger.loaders.retain(|loader| !Arc::ptr_eq(&loader.demand, demand));
        ledger.callers.retain(|flight| !Arc::ptr_eq(&flight.demand, demand));
        loop {
            let read: FxHashSet<_> =
                ledger.loaders.iter().flat_map(|of| of.demand.tables()).map(|of| of.id).collect();
            let is_unwanted =
                |tables: &[_]| read.is_empty() || tables.iter().any(|id| !read.contains(id));
            let Some(running) = ledger.running.as_ref().filter(|of| is_unwanted(&of.tables)) else {
                break;
            };
            running.monitor.cancel();
            ledger = self.progressed.wait(ledger, TICK);
        }
        ledger.rearrange(self, io);
    }

    /// Locks the ledger once there is room for `bytes` more. A tenant that `waits` does so for
    /// the jobs that would themselves wait. Passes may never end, and other jobs run the user's
    /// code, which may be what is asking.
    fn make_room(&self, io: &Io, bytes: u64, waits: bool) -> Result<MutexGuard<'_, Ledger>> {
        loop {
            let ledger = self.ledger.lock();
            let flight_bytes =
                bytes + ledger.flights().iter().map(|of| of.least_bytes()).sum::<u64>();
            let callers: u64 = ledger.callers.iter().map(|of| of.least_bytes()).sum();
            let topology_bytes = ledger.topology_bytes();
            if bytes > 0 {
                check_budget(self.memory_bytes, topology_bytes, flight_bytes - callers)?;
            }
            let jobs = ledger.awaited_job_bytes();
            if !waits
                || jobs == 0
                || topology_bytes + flight_bytes - callers + jobs <= self.memory_bytes
            {
                return Ok(ledger);
            }
            drop(ledger);
            wait_for_job(io)?;
        }
    }

    /// A share of the budget for a job that is not a pass. See `make_room` for `waits`.
    pub fn grant(&self, io: &Io, need: Need, waits: bool) -> Result<Grant> {
        let mut ledger = self.make_room(io, need.least_bytes, waits)?;
        let job = Arc::new(Job { need: need.into(), waits, departures: self.departures.clone() });
        ledger.callers.clear();
        ledger.jobs.push(Arc::downgrade(&job));
        ledger.rearrange(self, io);
        let bytes = job.need.lock().least_bytes;
        Ok(Grant { bytes, tenant: Box::new(job) })
    }

    /// Makes room for batches of `sizes` on each of `ranks` processes. The tenant of calls stays
    /// after its last user, until another tenant comes.
    pub(super) fn admit(
        &self,
        io: &Io,
        demand: &Arc<Demand>,
        (sizes, ranks): (Sizes, u64),
        is_for_calls: bool,
    ) -> Result<(Arc<Flight>, Targets)> {
        // A file that has changed stops only the loaders that read it.
        demand.columns.iter().try_for_each(|column| column.table.check_unchanged(io))?;
        let flight = Arc::new(Flight::new(demand, sizes, ranks, &self.departures));
        self.wait_for_lasting(io, flight.least_bytes())?;
        let mut ledger = self.make_room(io, flight.least_bytes(), true)?;
        let was_idle = ledger.flights().is_empty()
            && self.departures.latest.lock().is_some_and(|at| at.elapsed() > IDLE);
        if is_for_calls {
            ledger.callers.push(flight.clone())
        } else {
            ledger.callers.clear()
        }
        ledger.flights.push(Arc::downgrade(&flight));
        ledger.ranks = ledger.ranks.max(ranks);
        ledger.refused.retain(|_, refusal| *refusal == Refusal::Scratch);
        ledger.loaders.iter_mut().for_each(|of| of.has_run |= Arc::ptr_eq(&of.demand, demand));
        if was_idle {
            ledger.mapped().iter().for_each(|resident| resident.assume_evicted());
        }
        ledger.pressure.review(self);
        let targets = ledger.rearrange(self, io);
        Ok((flight, targets))
    }

    /// Makes room for a batch that has been sampled, if it is larger than any before it. Hot rows
    /// are given up for it. Where that is not enough it waits for jobs to end, or is refused.
    pub(super) fn hold_batch(&self, io: &Io, flight: &Flight, batch: &Sizes) -> Result<()> {
        loop {
            let growing = flight.growing.lock();
            if flight.sizes.lock().holds(batch) {
                return Ok(());
            }
            if self.grow(io, flight, batch)? {
                let mapped = self.ledger.lock().mapped();
                return mapped.iter().try_for_each(|of| of.wait_for_release(&io.monitor));
            }
            drop(growing);
            wait_for_job(io)?;
        }
    }

    /// Returns false, having done nothing, while a job has the room.
    fn grow(&self, io: &Io, flight: &Flight, batch: &Sizes) -> Result<bool> {
        let (mut ledger, own) = (self.ledger.lock(), flight.least_bytes());
        // Callers that are in a call stay, by a reference of their own.
        ledger.callers.retain(|of| std::ptr::eq(&**of, flight));
        let (topology_bytes, sizes) = (ledger.topology_bytes(), *flight.sizes.lock());
        let others = ledger.flights().iter().map(|of| of.least_bytes()).sum::<u64>() - own;
        let flight_bytes = |sizes: &Sizes| others + flight.ranks * sizes.least_bytes();
        let (roomy, exact) = (sizes.covering(batch, 16), sizes.covering(batch, u64::MAX));
        let fits = |sizes: &Sizes, more: u64| {
            topology_bytes + flight_bytes(sizes) <= self.memory_bytes + more
        };
        if !fits(&exact, TOLERANCE_BYTES) {
            check_budget(self.memory_bytes, topology_bytes, flight_bytes(&exact))?;
        }
        let jobs = ledger.awaited_job_bytes();
        if jobs > 0
            && topology_bytes + flight_bytes(&exact) + jobs > self.memory_bytes + TOLERANCE_BYTES
        {
            return Ok(false);
        }
        *flight.sizes.lock() = if fits(&roomy, 0) { roomy } else { exact };
        ledger.rearrange(self, io);
        Ok(true)
    }

    /// Answers a tenant's departure, a shortage of memory or evictions. Each batch begins with it.
    pub(super) fn watch(self: &Arc<Self>, io: &Io) -> Result<()> {
        // Whoever holds the lock is arranging things already.
        let Some(mut ledger) = self.ledger.try_lock() else { return Ok(()) };
        let mut pressure = std::mem::take(&mut ledger.pressure);
        let must_change = pressure.check(self, || ledger.mapped());
        ledger.pressure = pressure;
        if must_change | self.departures.is_unseen.swap(false, Relaxed) {
            let targets = ledger.rearrange(self, io);
            self.fill_behind(&mut ledger, &targets)?;
        }
        Ok(())
    }

    pub(super) fn warn_of_scratch_in_memory(&self, io: &Io) {
        let root = self.scratch.root();
        if Volume::of(root).is_ok_and(|volume| volume.is_memory) {
            io.monitor.warn(format!(
                "{}: scratch is on tmpfs, where its files take memory outside the budget. Point \
                 scratch= at a local disk.",
                root.display()
            ));
        }
    }
}
