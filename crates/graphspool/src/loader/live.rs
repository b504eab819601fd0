//! A loader that fetches its rows from the store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};

use super::demand::{Demand, spare_bytes, topology_bytes};
use super::draft::{Draft, Fetch, Pack};
use super::pipeline::Job;
use super::planner::{Costs, Schedule};
use super::residency::Lease;
use super::window::Window;
use super::{Engine, Epoch, Pass, Plan, Replay, Stats};
use crate::Result;
use crate::io::Io;
use crate::progress::TICK;
use crate::sample::{Array, Lookup, Subgraphs, Ticket, Workspace};
use crate::spool;
use crate::sync::Mutex;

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
    schedule: Mutex<Option<Arc<Mutex<Schedule>>>>,
}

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
        let pool = &self.engine.pool;
        let arrays = self.demand.source.sample(ticket, space, pool)?;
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
        spare_bytes(
            engine.memory_bytes,
            topology_bytes([&*demand].into_iter()),
            demand.sizes.least_bytes(),
        )?;
        engine.residency(io)?.register(&demand);
        let core = Arc::new(Core { engine, demand, plan, epochs, stats: Arc::default() });
        Ok(Self { core, io: io.branch(), schedule: Mutex::default() })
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

    fn admit(&self, io: &Io, pass: &Pass) -> Result<Arc<Lease>> {
        let Core { engine, demand, stats, .. } = &*self.core;
        let started = Instant::now();
        let lease = engine.residency(io)?.admit(engine, io, demand, pass.shard.local_ranks);
        stats.lock().wait.prepare += started.elapsed().as_secs_f64();
        lease
    }

    /// `io` serves the preparation. The pass itself reports to the loader's own.
    pub fn start(&self, io: &Io, pass: Pass) -> Result<Epoch> {
        let (core, pass) = (self.core.clone(), Arc::new(pass));
        let lease = self.admit(io, &pass)?;
        let batches = core.demand.source.batches();
        let schedule = if !pass.is_regular() && pass.rounds(batches) <= 1 {
            None
        } else {
            let mut kept = self.schedule.lock();
            if !kept.as_ref().is_some_and(|schedule| schedule.lock().continues(&pass)) {
                *kept = None;
                *kept = Schedule::new(io, &core, &lease, &pass)?
                    .map(|schedule| Arc::new(schedule.into()));
            }
            kept.clone()
        };
        let rounds = pass.rounds(batches);
        let jobs = pass.tickets(batches).map(move |(step, ticket)| {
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
        )
    }

    /// The split of the budget and the planner's forecast. It prepares what a pass would.
    pub fn explain(&self, io: &Io, pass: &Pass) -> Result<Value> {
        let (core, lease) = (&self.core, self.admit(io, pass)?);
        let rounds = pass.rounds(core.demand.source.batches());
        let forecast = Costs::new(io, core, &lease, pass.shard)?.forecast(core, rounds.max(1));
        let column = |(Lookup { key, table, .. }, misses): (&Lookup, u64)| {
            let resident = table.place().resident_rows(table.rows());
            json!({"key": key, "rows": table.rows(), "resident_rows": resident, "misses": misses})
        };
        let columns: Vec<Value> =
            core.demand.lookups.iter().zip(core.demand.misses_now()).map(column).collect();
        Ok(
            json!({"split": lease.split, "threads": lease.depths.threads, "columns": columns, "forecast": forecast}),
        )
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
        let order = spool::Order {
            source: &*demand.source,
            tickets: tickets.map(|(_, ticket)| ticket).collect(),
            epochs: options.epochs,
            parts: options.parts,
            packed,
            embedded,
            layout: options.layout,
            threads,
            working_bytes: free.saturating_sub(threads as u64 * each).max(1 << 20),
            hot_room: &|largest| {
                Replay::share(engine, largest, ranks).map_or(0, |(_, room)| room - room / 64)
            },
            max_bytes: options.max_bytes,
        };
        spool::write(io, &options.path, &order)
    }
}

impl Engine {
    /// Another loader may be preparing, so the wait can be cancelled.
    fn residency(
        &self,
        io: &Io,
    ) -> Result<crate::sync::MutexGuard<'_, super::residency::Residency>> {
        loop {
            io.monitor.check()?;
            if let Some(guard) = self.residency.try_lock() {
                return Ok(guard);
            }
            std::thread::sleep(TICK / 10);
        }
    }
}
