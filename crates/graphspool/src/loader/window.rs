//! A window: the cold rows of a stretch of steps, packed in scratch by one rank of the host.
//! It holds no subgraphs, since sampling a batch again is cheaper than reading it, but it does
//! hold the edges that sampling would read from disk.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Pass;
use super::demand::{Depths, PlaceOf};
use super::live::Core;
use super::spare::Spares;
use crate::base::error::Kind;
use crate::base::progress::{Monitor, TICK};
use crate::base::sync::Mutex;
use crate::io::{DataFile, Extent, Io, OutputFile, folder};
use crate::memory::cannot_spawn;
use crate::rows::{HotJob, Packing, Place, Swept, Table};
use crate::sample::{Array, Batches, EdgePacks, Script, Ticket, sample_many};
use crate::scratch::Entry;
use crate::store::fingerprint;
use crate::{Error, Result};

/// How long a window waits for the scratch of the one before, which a paused pass may hold.
const PATIENCE: Duration = Duration::from_secs(60);

/// What all the windows of a run have in common.
pub struct Setting {
    io: Io,
    core: Arc<Core>,
    pub pass: Arc<Pass>,
    pub rounds: u64,
    depths: Depths,
    /// For each lookup, which of its rows are left out of the packs.
    pub places: Vec<Place>,
    /// The same for each array of the topology on disk.
    edge_places: Arc<[Place]>,
    /// The tables that have cold rows.
    tables: Vec<Arc<Table>>,
    pub spares: Spares,
}

impl Setting {
    pub fn new(
        io: &Io,
        core: &Arc<Core>,
        pass: Arc<Pass>,
        (depths, place_of): (Depths, PlaceOf),
    ) -> Self {
        let lookups = &core.demand.lookups;
        let places: Vec<Place> = lookups.iter().map(|lookup| place_of(&lookup.table)).collect();
        let cold =
            lookups.iter().zip(&places).filter(|(_, place)| !matches!(place, Place::Whole(_)));
        let tables = Table::distinct(cold.map(|(lookup, _)| &lookup.table));
        let rounds = pass.rounds(core.demand.source.batches()).max(1);
        let edge_places = core.demand.source.paged().0.iter().map(|of| of.array.blocks.place());
        let (io, core, edge_places) = (io.clone(), core.clone(), edge_places.collect());
        Self {
            io,
            core,
            pass,
            rounds,
            depths,
            places,
            edge_places,
            tables,
            spares: Spares::default(),
        }
    }

    pub fn is_current(&self) -> bool {
        let demand = &self.core.demand;
        let paged = demand.source.paged().0.iter().map(|of| &of.array.blocks);
        let tables = demand.lookups.iter().map(|of| &of.table).chain(paged);
        let places = self.places.iter().chain(&*self.edge_places);
        tables.zip(places).all(|(table, place)| table.place().key() == place.key())
    }

    fn table_of(&self, lookup: usize) -> Option<usize> {
        self.tables
            .iter()
            .position(|table| Arc::ptr_eq(table, &self.core.demand.lookups[lookup].table))
    }

    /// The batches of `steps` on every rank of the host, each under its step and rank.
    fn tickets(&self, steps: Range<u64>) -> (Vec<(u64, u64)>, Vec<Ticket>) {
        let usual = self.core.demand.source.batches();
        let slots = steps.flat_map(|now| self.pass.shard.host().map(move |rank| (now, rank)));
        let ticket =
            |(now, rank)| self.pass.ticket(usual, now / self.rounds, now % self.rounds, rank);
        slots.filter_map(|slot| Some((slot, ticket(slot)?))).unzip()
    }

    /// With `hot`, the same sweep fills that file, and its tiers are returned too.
    fn obtain(
        &self,
        io: &Io,
        (steps, bytes): (Range<u64>, u64),
        hot: Option<&HotJob>,
    ) -> Result<(Packs, Option<Vec<Extent>>)> {
        let (slots, tickets) = self.tickets(steps);
        let demand = &self.core.demand;
        let cold = (0..demand.lookups.len()).filter(|&at| self.table_of(at).is_some());
        let cold: Vec<usize> = cold.collect();
        let name = |&at: &usize| {
            (&demand.lookups[at].rows, demand.lookups[at].table.key(), self.places[at].key())
        };
        let key = fingerprint(&(
            demand.source.fingerprint(),
            &tickets,
            cold.iter().map(name).collect::<Vec<_>>(),
            self.edge_places.iter().map(Place::key).collect::<Vec<_>>(),
        ));
        let open = |Lists { rows: lists, edges }, entry: Entry| {
            let edges = EdgePacks::open(io, entry.path(), self.edge_places.clone(), edges)?;
            let file = |at| DataFile::open(&*io.disk, &entry.path().join(format!("packs{at}.bin")));
            let files = (0..self.tables.len()).map(file).collect::<Result<_>>()?;
            Ok(Some(Packs { slots: slots.clone(), lists, files, edges, entry }))
        };
        let (mut tiers, bytes) = (None, bytes.saturating_sub(self.spares.idle_bytes()));
        let build = |folder: &Path| {
            let lists;
            (lists, tiers) = self.pack(io, folder, (&tickets, &cold), hot)?;
            Ok(lists)
        };
        let packs = self.core.engine.scratch.obtain(io, ("window", &key), bytes, open, build)?;
        Ok((packs, tiers))
    }

    fn pack(
        &self,
        io: &Io,
        folder: &Path,
        (tickets, cold): (&[Ticket], &[usize]),
        hot: Option<&HotJob>,
    ) -> Result<(Lists, Option<Vec<Extent>>)> {
        let (demand, half) =
            (&self.core.demand, hot.map_or(self.depths.sweep_bytes, |job| job.memory_bytes) / 2);
        let threads = self.depths.samplers;
        let batches = Batches { source: &*demand.source, tickets, threads, edges: None };
        let (edges, traffic) =
            EdgePacks::write(io, batches, self.edge_places.clone(), (folder, 2 * half))?;
        self.count(traffic);
        let share = half / self.tables.len().max(1) as u64;
        let packing = |(at, table): (usize, &Arc<Table>)| {
            Packing::new(io, table.clone(), 2, &folder.join(format!("requests{at}")), share)
        };
        let mut packings: Vec<Packing> = self.tables.iter().enumerate().map(packing).collect();
        let hot_in = |packing: &Packing| hot.filter(|job| Arc::ptr_eq(job.table, &packing.table));
        for packing in &mut packings {
            hot_in(packing).map_or(Ok(()), |job| packing.add_hot(1, job.ranking, job.rows))?;
        }
        let locate = |arrays: Vec<Array>, _: &mut _, pool: &_| {
            let rows = |&at: &usize| {
                Ok(self.places[at]
                    .locate(Array::ids(&arrays, &demand.lookups[at].rows), 0, pool)?
                    .cold)
            };
            cold.iter().map(rows).collect::<Result<Vec<_>>>()
        };
        let homes: Vec<usize> = cold.iter().filter_map(|&at| self.table_of(at)).collect();
        let tickets = if cold.is_empty() { &[] } else { tickets };
        sample_many(
            io,
            Batches { tickets, edges: Some(&edges), ..batches },
            locate,
            |_, lists| {
                homes.iter().zip(lists).try_for_each(|(&home, rows)| packings[home].add(0, &rows))
            },
        )?;
        let (mut lists, mut tiers) = (vec![Vec::new(); demand.lookups.len()], None);
        for (at, packing) in packings.into_iter().enumerate() {
            let (scratch, path) =
                (&self.core.engine.scratch, folder.join(format!("packs{at}.bin")));
            // Ranks take turns, and one's idle file would take the room of another's window.
            let file = match self.pass.shard.local_ranks {
                1 => self.spares.file(io, scratch, &path, packing.file_bytes[0])?,
                _ => OutputFile::create(io, &path)?,
            };
            let (hot, never) = (hot_in(&packing), (u64::MAX, |_| Ok(())));
            let files: Vec<_> = [&file].into_iter().chain(hot.map(|job| job.file)).collect();
            let mut swept = packing.sweep(io, (&files, half), Swept::default(), never)?;
            if let Some(job) = hot {
                tiers = Some(swept.lists.drain(..job.ranking.tiers.len()).collect());
            }
            self.count((swept.reads, swept.bytes_read));
            let owners = cold.iter().zip(&homes).filter(|(_, home)| **home == at);
            owners
                .cycle()
                .zip(swept.lists)
                .for_each(|((&lookup, _), list)| lists[lookup].push(list));
        }
        Ok((Lists { rows: lists, edges: edges.into_lists() }, tiers))
    }

    fn count(&self, (reads, bytes_read): (u64, u64)) {
        let mut stats = self.core.stats.lock();
        stats.reads += reads;
        stats.bytes_read += bytes_read;
    }
}

/// Where each ticket's list is, for each lookup and for each read of the topology.
#[derive(serde::Serialize, serde::Deserialize)]
struct Lists {
    rows: Vec<Vec<Extent>>,
    edges: Vec<Vec<Extent>>,
}

struct Packs {
    slots: Vec<(u64, u64)>,
    lists: Vec<Vec<Extent>>,
    files: Vec<Arc<DataFile>>,
    edges: EdgePacks,
    entry: Entry,
}

#[derive(Default)]
struct Outcome {
    /// `None` inside if packing failed.
    packs: OnceLock<Option<Packs>>,
    /// A fault in the store itself.
    failure: OnceLock<Error>,
    signal: (Mutex<()>, Condvar),
}

pub struct Window {
    pub setting: Arc<Setting>,
    steps: Range<u64>,
    bytes: u64,
    /// The folder of a window whose scratch this one needs.
    before: Option<PathBuf>,
    io: Io,
    outcome: Arc<Outcome>,
    thread: OnceLock<Option<JoinHandle<()>>>,
}

impl Window {
    /// Nothing happens until `start`.
    pub fn new(
        setting: Arc<Setting>,
        steps: Range<u64>,
        bytes: u64,
        before: Option<PathBuf>,
    ) -> Self {
        Self {
            io: setting.io.branch(),
            setting,
            steps,
            bytes,
            before,
            outcome: Arc::default(),
            thread: OnceLock::new(),
        }
    }

    pub fn start(&self) {
        self.thread.get_or_init(|| {
            let (setting, steps, bytes) = (self.setting.clone(), self.steps.clone(), self.bytes);
            let (io, outcome, before) =
                (self.io.clone(), self.outcome.clone(), self.before.clone());
            let make = move |io: &Io, setting: &Setting| {
                let started = Instant::now();
                while before.as_deref().is_some_and(folder::exists) && started.elapsed() < PATIENCE
                {
                    io.monitor.check()?;
                    std::thread::sleep(TICK / 10);
                }
                Ok(setting.obtain(io, (steps, bytes), None)?.0)
            };
            let work = move || outcome.settle(&io, Error::catch(|| make(&io, &setting)));
            let spawned = std::thread::Builder::new().name("gs-pack".into()).spawn(work);
            spawned.map_err(|e| self.outcome.settle(&self.io, Err(cannot_spawn(e)))).ok()
        });
    }

    /// Makes the window now, in the sweep that fills a hot file. Returns that file's tiers.
    pub fn make_with(&self, io: &Io, hot: &HotJob) -> Result<Option<Vec<Extent>>> {
        self.thread.get_or_init(|| None);
        let (packs, tiers) =
            match self.setting.obtain(io, (self.steps.clone(), self.bytes), Some(hot)) {
                Ok((packs, tiers)) => (Ok(packs), tiers),
                Err(e) if e.kind == Kind::Cancelled => return Err(e),
                Err(e) => (Err(e), None),
            };
        self.outcome.settle(io, packs);
        Ok(tiers)
    }

    pub fn folder(&self) -> Option<PathBuf> {
        Some(self.outcome.packs.get()?.as_ref()?.entry.path().into())
    }

    pub fn has_started(&self) -> bool {
        self.thread.get().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.outcome.packs.get().is_some()
    }

    /// Waits for the window, and finds this rank's batch. `now` counts steps as the window does.
    fn find(&self, monitor: &Monitor, now: u64) -> Result<Option<(&Packs, usize)>> {
        let (lock, changed) = &self.outcome.signal;
        let mut guard = lock.lock();
        while !self.is_ready() {
            monitor.check()?;
            guard = changed.wait_timeout(guard, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        if let Some(failure) = self.outcome.failure.get() {
            return Err(failure.clone());
        }
        let (packs, slot) = (self.outcome.packs.get(), (now, self.setting.pass.shard.rank));
        let packs = packs.and_then(Option::as_ref);
        Ok(packs.and_then(|packs| Some((packs, packs.slots.binary_search(&slot).ok()?))))
    }

    pub fn pack(
        &self,
        monitor: &Monitor,
        now: u64,
        lookup: usize,
    ) -> Result<Option<(&Arc<DataFile>, &Extent)>> {
        Ok(self.find(monitor, now)?.and_then(|(packs, slot)| {
            let file = &packs.files[self.setting.table_of(lookup)?];
            Some((file, packs.lists.get(lookup)?.get(slot)?))
        }))
    }

    /// With a resident topology there is nothing to wait for.
    pub fn script(&self, monitor: &Monitor, now: u64) -> Result<Option<Script>> {
        if self.setting.edge_places.is_empty() {
            return Ok(None);
        }
        Ok(self.find(monitor, now)?.map(|(packs, slot)| packs.edges.script(slot)))
    }
}

impl Outcome {
    fn settle(&self, io: &Io, result: Result<Packs>) {
        match &result {
            Err(e) if e.kind == Kind::Cancelled => {}
            Err(e) if e.is_in_source => drop(self.failure.set(e.clone())),
            Err(e) => io.monitor.warn(format!("{e} Until then, cold rows are read one by one.")),
            Ok(_) => {}
        }
        let _guard = self.signal.0.lock();
        self.packs.get_or_init(|| result.ok());
        self.signal.1.notify_all();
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
