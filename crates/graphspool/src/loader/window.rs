//! A window: the cold rows of a stretch of steps, packed in scratch by one rank of the host.
//! It holds no subgraphs, since sampling a batch again is cheaper than reading it.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Condvar, OnceLock, PoisonError};
use std::thread::JoinHandle;

use super::Pass;
use super::demand::Depths;
use super::live::Core;
use crate::error::Kind;
use crate::fetch::{Packing, Place, Swept, Table};
use crate::io::{DataFile, Extent, Io, OutputFile};
use crate::memory::cannot_spawn;
use crate::progress::{Monitor, TICK};
use crate::sample::{Array, Ticket, sample_many};
use crate::store::{Entry, fingerprint};
use crate::sync::Mutex;
use crate::{Error, Result};

/// What all the windows of a run have in common.
pub struct Setting {
    io: Io,
    core: Arc<Core>,
    pub pass: Arc<Pass>,
    pub rounds: u64,
    depths: Depths,
    /// For each lookup, which of its rows are left out of the packs.
    pub places: Vec<Place>,
    /// The tables that have cold rows.
    tables: Vec<Arc<Table>>,
}

impl Setting {
    pub fn new(io: &Io, core: &Arc<Core>, pass: Arc<Pass>, depths: Depths) -> Self {
        let lookups = &core.demand.lookups;
        let places: Vec<Place> = lookups.iter().map(|lookup| lookup.table.place()).collect();
        let cold =
            lookups.iter().zip(&places).filter(|(_, place)| !matches!(place, Place::Whole(_)));
        let tables = Table::distinct(cold.map(|(lookup, _)| &lookup.table));
        let rounds = pass.rounds(core.demand.source.batches()).max(1);
        Self { io: io.clone(), core: core.clone(), pass, rounds, depths, places, tables }
    }

    pub fn is_current(&self) -> bool {
        self.core
            .demand
            .lookups
            .iter()
            .zip(&self.places)
            .all(|(of, place)| of.table.place().key() == place.key())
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

    fn obtain(&self, io: &Io, steps: Range<u64>, bytes: u64) -> Result<Packs> {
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
        ));
        let open = |lists: Vec<Vec<Extent>>, entry: Entry| {
            let file = |at| DataFile::open(&*io.disk, &entry.path().join(format!("packs{at}.bin")));
            let files = (0..self.tables.len()).map(file).collect::<Result<_>>()?;
            Ok(Some(Packs { slots: slots.clone(), lists, files, _entry: entry }))
        };
        let build = |folder: &Path| self.pack(io, folder, &tickets, &cold);
        self.core.engine.scratch.obtain(io, ("window", &key), bytes, open, build)
    }

    /// Returns, for each lookup, the list of each ticket.
    fn pack(
        &self,
        io: &Io,
        folder: &Path,
        tickets: &[Ticket],
        cold: &[usize],
    ) -> Result<Vec<Vec<Extent>>> {
        let (demand, half) = (&self.core.demand, self.depths.sweep_bytes / 2);
        let share = half / self.tables.len() as u64;
        let packing = |(at, table): (usize, &Arc<Table>)| {
            Packing::new(io, table.clone(), 1, &folder.join(format!("requests{at}")), share)
        };
        let mut packings: Vec<Packing> = self.tables.iter().enumerate().map(packing).collect();
        let locate = |arrays: Vec<Array>, _: &mut _, pool: &_| {
            let rows = |&at: &usize| {
                Ok(self.places[at]
                    .locate(Array::ids(&arrays, &demand.lookups[at].rows), 0, pool)?
                    .cold)
            };
            cold.iter().map(rows).collect::<Result<Vec<_>>>()
        };
        let homes: Vec<usize> = cold.iter().filter_map(|&at| self.table_of(at)).collect();
        sample_many(io, (&*demand.source, tickets, self.depths.samplers), locate, |_, lists| {
            homes.iter().zip(lists).try_for_each(|(&home, rows)| packings[home].add(0, &rows))
        })?;
        let mut lists = vec![Vec::new(); demand.lookups.len()];
        for (at, packing) in packings.into_iter().enumerate() {
            let file = [OutputFile::create(io, &folder.join(format!("packs{at}.bin")))?];
            let swept =
                packing.sweep(io, (&file, half), Swept::default(), (u64::MAX, |_| Ok(())))?;
            let mut stats = self.core.stats.lock();
            stats.reads += swept.reads;
            stats.bytes_read += swept.bytes_read;
            let owners = cold.iter().zip(&homes).filter(|(_, home)| **home == at);
            owners
                .cycle()
                .zip(swept.lists)
                .for_each(|((&lookup, _), list)| lists[lookup].push(list));
        }
        Ok(lists)
    }
}

struct Packs {
    slots: Vec<(u64, u64)>,
    lists: Vec<Vec<Extent>>,
    files: Vec<Arc<DataFile>>,
    _entry: Entry,
}

#[derive(Default)]
struct Outcome {
    /// `None` inside if packing failed.
    packs: OnceLock<Option<Packs>>,
    signal: (Mutex<()>, Condvar),
}

pub struct Window {
    pub setting: Arc<Setting>,
    steps: Range<u64>,
    bytes: u64,
    io: Io,
    outcome: Arc<Outcome>,
    thread: OnceLock<Option<JoinHandle<()>>>,
}

impl Window {
    /// Nothing happens until `start`.
    pub fn new(setting: Arc<Setting>, steps: Range<u64>, bytes: u64) -> Self {
        Self {
            io: setting.io.branch(),
            setting,
            steps,
            bytes,
            outcome: Arc::default(),
            thread: OnceLock::new(),
        }
    }

    pub fn start(&self) {
        self.thread.get_or_init(|| {
            let (setting, steps, bytes) = (self.setting.clone(), self.steps.clone(), self.bytes);
            let (io, outcome) = (self.io.clone(), self.outcome.clone());
            let work =
                move || outcome.settle(&io, Error::catch(|| setting.obtain(&io, steps, bytes)));
            let spawned = std::thread::Builder::new().name("gs-pack".into()).spawn(work);
            spawned.map_err(|e| self.outcome.settle(&self.io, Err(cannot_spawn(e)))).ok()
        });
    }

    pub fn is_ready(&self) -> bool {
        self.outcome.packs.get().is_some()
    }

    /// Waits for the window, and returns this rank's list. `now` counts steps as the window does.
    pub fn pack(
        &self,
        monitor: &Monitor,
        now: u64,
        lookup: usize,
    ) -> Result<Option<(&Arc<DataFile>, &Extent)>> {
        let (lock, changed) = &self.outcome.signal;
        let mut guard = lock.lock();
        while !self.is_ready() {
            monitor.check()?;
            guard = changed.wait_timeout(guard, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        let find = || {
            let packs = self.outcome.packs.get()?.as_ref()?;
            let slot = packs.slots.binary_search(&(now, self.setting.pass.shard.rank)).ok()?;
            Some((
                &packs.files[self.setting.table_of(lookup)?],
                packs.lists.get(lookup)?.get(slot)?,
            ))
        };
        Ok(find())
    }
}

impl Outcome {
    /// A fault in the store itself is met again, and raised, by the direct reads.
    fn settle(&self, io: &Io, result: Result<Packs>) {
        if let Err(e) = &result
            && e.kind != Kind::Cancelled
        {
            io.monitor.warn(format!("{e} Until then, cold rows are read one by one."));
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
