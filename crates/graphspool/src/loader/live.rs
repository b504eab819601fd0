//! A loader that fetches its rows from the store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};

use super::demand::{Demand, topology_bytes};
use super::draft::{Draft, Fetch, Pack};
use super::pipeline::Job;
use super::planner::Costs;
use super::residency::{Lease, NO_PASSENGER, Passenger};
use super::schedule::Schedule;
use super::window::Window;
use super::{Engine, Epoch, Pass, Plan, Replay, Stats};
use crate::Result;
use crate::base::error::Kind;
use crate::base::progress::TICK;
use crate::base::sync::Mutex;
use crate::io::Io;
use crate::io::folder::Staging;
use crate::memory::{Bytes, Later};
use crate::rows::{HotJob, Place, Table};
use crate::sample::{Array, Batches, EdgePacks, Lookup, Subgraphs, Ticket, Workspace};
use crate::scratch::Entry;
use crate::spool;

pub struct Core {
    pub engine: Arc<Engine>,
    pub demand: Arc<Demand>,
    pub plan: Option<Plan>,
    /// How many epochs the run will have, if known.
    pub epochs: Option<u64>,
    pub stats: Arc<Mutex<Stats>>,
}

pub struct Loader {
    core: Arc<Core>,
    /// Where windows report. They outlive passes, and the calls that start those.
    io: Io,
    schedule: Arc<Kept>,
}

/// The schedule of the latest pass, which the next may go on with.
type Kept = Mutex<Option<Arc<Mutex<Schedule>>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpoolOptions {
    pub path: PathBuf,
    pub epochs: u64,
    pub parts: usize,
    pub topology_only: bool,
    pub max_bytes: Option<u64>,
    pub layout: Value,
}

impl Core {
    fn draft(
        &self,
        ticket: &Ticket,
        window: Option<(Arc<Window>, u64)>,
        space: &mut Workspace,
    ) -> Result<Draft> {
        // Whoever holds the lock is arranging things already.
        if let Some(mut residency) = self.engine.residency.try_lock() {
            residency.watch(&self.engine, space.reader.io())?;
        }
        let pool = &self.engine.pool;
        space.pager.script = match &window {
            Some((window, step)) => window.script(&space.reader.io().monitor, *step)?,
            None => None,
        };
        let arrays = self.demand.source.sample(ticket, space, pool);
        // A thread that waits for its next batch must not keep a window's files open.
        space.pager.script = None;
        let arrays = arrays?;
        let fetch = |(lookup, Lookup { key, table, rows: name, .. }): (usize, &Lookup)| {
            let (place, pack) = match window.clone() {
                Some((window, step)) => {
                    (window.setting.places[lookup].clone(), Pack::Window { window, step, lookup })
                }
                None => (table.place(), Pack::None),
            };
            let rows = Array::ids(&arrays, name);
            let located = place.locate(rows, table.row_bytes, pool)?;
            let (key, table, count) = (key.clone(), table.clone(), rows.len());
            Ok(Fetch { key, table, rows: Some(name.clone()), count, located, pack, staged: None })
        };
        let fetches = self.demand.lookups.iter().enumerate().map(fetch).collect::<Result<_>>()?;
        Ok(Draft::new(arrays, fetches))
    }
}

impl Loader {
    /// Refuses a budget that is too small. Hot rows are chosen later, once the graph's other
    /// loaders are known too.
    pub fn new(
        io: &Io,
        engine: Arc<Engine>,
        (source, lookups): (Arc<dyn Subgraphs>, Vec<Lookup>),
        (plan, epochs): (Option<Plan>, Option<u64>),
    ) -> Result<Self> {
        let demand = Arc::new(Demand::measure(io, source, lookups)?);
        engine.residency(io)?.register(&engine, &demand)?;
        let core = Arc::new(Core { engine, demand, plan, epochs, stats: Arc::default() });
        Ok(Self { core, io: io.branch(), schedule: Arc::default() })
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    pub fn fingerprint(&self) -> &str {
        self.core.demand.source.fingerprint()
    }

    pub fn stats(&self) -> Stats {
        self.core.stats.lock().clone()
    }

    fn admit(&self, io: &Io, pass: &Pass, passenger: Passenger) -> Result<Arc<Lease>> {
        let Core { engine, demand, stats, .. } = &*self.core;
        let started = Instant::now();
        let lease =
            engine.residency(io)?.admit(engine, io, (demand, pass.shard.local_ranks), passenger);
        stats.lock().wait.prepare += started.elapsed().as_secs_f64();
        lease
    }

    /// If a hot file must be filled first, the same sweep packs the first window.
    fn admit_and_pack(&self, io: &Io, pass: &Arc<Pass>) -> Result<Arc<Lease>> {
        let (rows, early) = (Arc::new(Later::default()), std::cell::OnceCell::new());
        let passenger = |depths, hot: &HotJob| {
            let (ranking, rows) = (Some(hot.ranking.clone()), Bytes::new(rows.clone()));
            let planned = Place::Hot { ranking, rows, count: hot.held };
            let place_of = |table: &Table| {
                if std::ptr::eq(table, &**hot.table) { planned.clone() } else { table.place() }
            };
            let is_read =
                self.core.demand.lookups.iter().any(|of| Arc::ptr_eq(&of.table, hot.table));
            if !is_read || !pass.is_regular() {
                return Ok(None);
            }
            let schedule = Schedule::new(io, &self.core, pass, (depths, &place_of))?;
            let Some(mut schedule) = schedule else { return Ok(None) };
            *self.schedule.lock() = None;
            let tiers = schedule.begin_with(io, hot)?;
            let _ = early.set((schedule, hot.table.clone()));
            Ok(tiers)
        };
        let lease = self.admit(io, pass, &passenger)?;
        if let Some((schedule, table)) = early.into_inner()
            && let Place::Hot { rows: mapped, .. } = table.place()
        {
            rows.fill(mapped);
            *self.schedule.lock() = Some(Arc::new(schedule.into()));
        }
        Ok(lease)
    }

    /// `io` serves the preparation. The pass itself reports to the loader's own.
    pub fn start(&self, io: &Io, pass: Pass) -> Result<Epoch> {
        let (core, pass) = (self.core.clone(), Arc::new(pass));
        let lease = self.admit_and_pack(io, &pass)?;
        let batches = core.demand.source.batches();
        let columns = core.demand.columns().into_iter().map(|(table, _)| table);
        let mapped = columns.chain(core.demand.source.pinned().0.iter().cloned()).collect();
        let (kept, plan_for) = (self.schedule.clone(), (core.clone(), lease.clone(), pass.clone()));
        let plan = move |io: &Io| {
            let (core, lease, pass) = &plan_for;
            if !pass.is_regular() && pass.rounds(batches) <= 1 {
                return Ok(None);
            }
            let mut kept = kept.lock();
            if !kept.as_ref().is_some_and(|schedule| schedule.lock().continues(pass)) {
                *kept = None;
                *kept = Schedule::new(io, core, pass, (lease.depths, &Table::place))?
                    .map(|new| Arc::new(new.into()));
            }
            Ok::<_, crate::Error>(kept.clone())
        };
        let (mut schedule, io) = (plan(io)?, self.io.clone());
        let (rounds, mut squeezes) = (pass.rounds(batches), core.engine.pressure.lock().squeezes);
        let jobs = pass.tickets(batches).map(move |(step, ticket)| {
            // A window leaves out rows that were resident, and those may have been given up.
            let now = core.engine.pressure.lock().squeezes;
            if now != squeezes
                && let Some(_arranged) = core.engine.residency.try_lock()
            {
                (squeezes, schedule) = (now, None);
                schedule = plan(&io).unwrap_or_default();
            }
            let window =
                schedule.as_ref().and_then(|schedule| schedule.lock().window(ticket.epoch, step));
            let (core, window) =
                (core.clone(), window.map(|window| (window, ticket.epoch * rounds + step)));
            Box::new(move |space: &mut Workspace| core.draft(&ticket, window, space)) as Job
        });
        Epoch::start(
            &self.io,
            (lease.depths, &self.core.engine.pool),
            jobs,
            self.core.stats.clone(),
            lease,
            mapped,
        )
    }

    /// The split of the budget and the planner's forecast. It prepares what a pass would.
    pub fn explain(&self, io: &Io, pass: &Pass) -> Result<Value> {
        let (core, lease) = (&self.core, self.admit(io, pass, NO_PASSENGER)?);
        let rounds = pass.rounds(core.demand.source.batches());
        let forecast = Costs::new(io, core, pass.shard, (lease.depths, &Table::place))?
            .forecast(core, rounds.max(1));
        let column = |(Lookup { key, table, .. }, misses): (&Lookup, u64)| {
            let resident = table.place().resident_rows(table.rows());
            json!({"key": key, "rows": table.rows(), "resident_rows": resident, "misses": misses})
        };
        let columns: Vec<Value> = core
            .demand
            .lookups
            .iter()
            .zip(core.demand.misses_with(&Table::place))
            .map(column)
            .collect();
        let paged = core.demand.source.paged().0.iter().map(|of| &of.array.blocks);
        let (held, bytes) = paged
            .fold((0, 0), |(held, bytes), of| (held + of.resident_bytes(), bytes + of.bytes()));
        Ok(json!({
            "split": lease.split,
            "threads": lease.depths.threads,
            "columns": columns,
            "paged": {"bytes": bytes, "resident_bytes": held},
            "forecast": forecast,
        }))
    }

    /// Writes the batches of `passes`, one for each epoch, to a spool.
    pub fn spool(
        &self,
        io: &Io,
        passes: Vec<Pass>,
        options: SpoolOptions,
    ) -> Result<spool::Manifest> {
        let Core { engine, demand, .. } = &*self.core;
        let batches = demand.source.batches();
        let tickets = passes.into_iter().flat_map(|pass| Arc::new(pass).tickets(batches));
        let is_small = |of: &&Lookup| {
            of.table.row_bytes == 0 || (of.space.is_none() && of.table.file().is_none())
        };
        let (embedded, mut packed): (Vec<Lookup>, Vec<Lookup>) =
            demand.lookups.iter().cloned().partition(|of| is_small(&of));
        packed.retain(|_| !options.topology_only);
        let threads = engine.threads(1);
        let mut residency = engine.residency(io)?;
        *self.schedule.lock() = None;
        residency.vacate(engine, io)?;
        for lookup in packed.iter().filter(|of| of.table.file().is_some()) {
            lookup.table.set_rates(engine.rates(io, &lookup.table)?);
        }
        let free = engine.memory_bytes - topology_bytes([&**demand].into_iter());
        let each = demand.sizes.workspace + 3 * demand.sizes.structure;
        let threads = threads.min((free / 4 / each.max(1)).max(1) as usize);
        let ranks = options.parts.min(8) as u64;
        let tickets: Vec<Ticket> = tickets.map(|(_, ticket)| ticket).collect();
        let batches = Batches { source: &*demand.source, tickets: &tickets, threads, edges: None };
        let working_bytes = free.saturating_sub(threads as u64 * each).max(1 << 20);
        Staging::refuse_existing(&options.path)?;
        let edges = self.pack_edges(io, batches, working_bytes)?;
        let order = spool::Order {
            batches: Batches { edges: edges.as_ref().map(|(packs, _)| packs), ..batches },
            epochs: options.epochs,
            parts: options.parts,
            packed,
            embedded,
            layout: options.layout,
            working_bytes,
            hot_room: &|largest| {
                Replay::share(engine, largest, ranks).map_or(0, |(_, room)| room - room / 64)
            },
            max_bytes: options.max_bytes,
        };
        spool::write(io, &options.path, &order)
    }

    /// A spool samples each batch twice, so the edges that are on disk are packed for both times.
    fn pack_edges(
        &self,
        io: &Io,
        batches: Batches,
        memory_bytes: u64,
    ) -> Result<Option<(EdgePacks, Entry)>> {
        let (engine, arrays) = (&self.core.engine, batches.source.paged().0);
        if arrays.is_empty() {
            return Ok(None);
        }
        for table in arrays.iter().map(|of| &of.array.elements).filter(|of| of.file().is_some()) {
            table.set_rates(engine.rates(io, table)?);
        }
        let packed = engine.scratch.temporary(io).and_then(|entry| {
            let (places, room) =
                (vec![Place::Cold; arrays.len()], (entry.path(), memory_bytes.min(1 << 30) / 2));
            Ok((EdgePacks::write(io, batches, places.into(), room)?.0, entry))
        });
        match packed {
            Err(e) if e.kind != Kind::Cancelled => {
                io.monitor.warn(format!("{e} Until then, edges are read batch by batch."));
                Ok(None)
            }
            packed => packed.map(Some),
        }
    }
}

impl Engine {
    /// Another loader may be preparing, so the wait can be cancelled.
    fn residency(
        &self,
        io: &Io,
    ) -> Result<crate::base::sync::MutexGuard<'_, super::residency::Residency>> {
        loop {
            io.monitor.check()?;
            if let Some(guard) = self.residency.try_lock() {
                return Ok(guard);
            }
            std::thread::sleep(TICK / 10);
        }
    }
}
