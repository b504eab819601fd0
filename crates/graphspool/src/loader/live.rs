//! A loader that fetches its rows from the store.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::Engine;
use super::calls::Calls;
use super::tenant::Flight;
use super::warm_up::WarmUp;
use crate::Result;
use crate::base::sync::Mutex;
use crate::budget::Allowance;
use crate::io::Io;
use crate::pipeline::{Draft, Epoch, Fetch, Job, Pack};
use crate::plan::{Demand, Hints, Pass, Plan, Stats};
use crate::rows::{HotSet, Located, Table};
use crate::sample::{Array, Lookup, Subgraphs, Ticket, Workspace, sample_checked};
use crate::window::{Run, Schedule, Window};

pub struct Loader {
    pub(super) engine: Arc<Engine>,
    pub(super) demand: Arc<Demand>,
    hints: Hints,
    pub(super) stats: Arc<Mutex<Stats>>,
    /// Where passes and windows report. They outlive the calls that start them.
    io: Io,
    /// That of the latest pass, which the next may go on with.
    pub(super) schedule: Mutex<Option<Arc<Mutex<Schedule>>>>,
    pub(super) calls: Calls,
}

/// Samples a batch, or takes it from its window and step, and finds where its rows are.
pub(super) fn draft(
    engine: &Arc<Engine>,
    flight: &Flight,
    ticket: &Ticket,
    window: Option<(Arc<Window>, u64)>,
    space: &mut Workspace,
) -> Result<Draft> {
    let (io, pool, demand) = (space.reader.io().clone(), &engine.pool, &flight.demand);
    engine.watch(&io)?;
    flight.check()?;
    space.reader.residency = engine.residency();
    let kept = window.as_ref().map(|(window, now)| window.subgraph(&mut space.reader, *now, pool));
    let arrays = kept
        .transpose()?
        .flatten()
        .map_or_else(|| sample_checked(&*demand.source, ticket, space, pool), Ok);
    // A thread that waits for its next batch must not keep rows that are given up meanwhile.
    space.reader.residency = Arc::default();
    let waited_s = space.pager.waited_s;
    let arrays = arrays.inspect_err(|_| space.shrink())?;
    let sizes = Demand::sizes_of(&demand.lookups, &arrays, space)?;
    if sizes.workspace > 2 * demand.sizes.workspace + (1 << 20) {
        space.shrink();
    }
    engine.hold_batch(&io, flight, &sizes)?;
    let (residency, places) = (engine.residency(), Array::places(&arrays));
    let fetch = |(lookup, Lookup { key, table, rows, .. }): (usize, &Lookup)| {
        let (hot, place) = (residency.of(table), places[&**rows]);
        let rows: &[u64] = arrays[place].data.cast();
        let (located, pack) = if hot.is_all_of(table) {
            (Located::whole(table.rows()), None)
        } else {
            let found = window.as_ref().map(|(window, now)| window.pack(&io.monitor, *now, lookup));
            let found = found.transpose()?.flatten();
            let window = window.as_ref().map(|(window, _)| window.clone());
            let pack = found.map(|(file, extent, _)| Pack {
                file: file.clone(),
                extent: extent.clone().into(),
                window,
            });
            (Located::new(rows, &hot.set, found.map(|(.., unpacked)| unpacked), pool)?, pack)
        };
        let (key, table, count) = (key.clone(), table.clone(), rows.len());
        Ok(Fetch { key, table, hot, rows: Some(place), count, located, pack, staged: None })
    };
    let fetches = demand.lookups.iter().enumerate().map(fetch).collect::<Result<_>>()?;
    let mut draft = Draft::new(arrays, fetches);
    (draft.stats.direct.read_s, draft.stats.direct.waited_s) = (waited_s, waited_s);
    Ok(draft)
}

impl Loader {
    /// Refuses a budget that is too small. Hot rows are chosen later, once the graph's other
    /// loaders are known too.
    pub fn new(
        io: &Io,
        engine: Arc<Engine>,
        source: Arc<dyn Subgraphs>,
        lookups: Vec<Lookup>,
        hints: Hints,
    ) -> Result<Self> {
        let demand = Arc::new(Demand { plan: hints.plan, ..Demand::measure(io, source, lookups)? });
        // Its larger batches are not to be refused later, so it asks for more than its trial took.
        let margin_bytes = demand.cold_bytes(|_| HotSet::default()).min(demand.sizes.rows);
        engine.register(io, &demand, margin_bytes)?;
        let (stats, schedule, calls) = Default::default();
        Ok(Self { engine, demand, hints, stats, io: io.branch(), schedule, calls })
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    pub fn fingerprint(&self) -> &str {
        self.demand.source.fingerprint()
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    pub(super) fn new_schedule(&self, pass: &Arc<Pass>, allowance: Allowance) -> Schedule {
        let run = Run {
            io: self.io.clone(),
            demand: self.demand.clone(),
            hints: self.hints,
            pass: pass.clone(),
            threads: self.engine.threads(pass.shard.local_ranks),
            probes: self.engine.probes.clone(),
            windows: self.engine.windows.clone(),
            stats: self.stats.clone(),
            reused: Default::default(),
        };
        Schedule::new(run, allowance)
    }

    /// The schedule that an earlier pass has finished with, if this one can go on with it.
    fn schedule_for(&self, pass: &Arc<Pass>, allowance: Allowance) -> Arc<Mutex<Schedule>> {
        let mut kept = self.schedule.lock();
        let now = pass.epoch * pass.rounds(self.demand.source.batches()) + pass.first_step;
        let is_free = |of: &mut Arc<Mutex<Schedule>>| {
            let mut schedule = of.lock();
            let is_free = !schedule.is_taken && schedule.run.foresees(pass);
            is_free.then(|| schedule.resume(now, allowance)).is_some()
        };
        let schedule = kept
            .take_if(is_free)
            .unwrap_or_else(|| Arc::new(self.new_schedule(pass, allowance).into()));
        schedule.lock().is_taken = true;
        kept.insert(schedule).clone()
    }

    /// `io` serves the preparation. The pass itself reports to the loader's own.
    pub fn start(&self, io: &Io, pass: Pass) -> Result<Epoch> {
        let (started, pass, engine) = (Instant::now(), Arc::new(pass), self.engine.clone());
        if pass.is_call() {
            return self.call(io, &pass);
        }
        let (flight, targets) =
            engine.admit(io, &self.demand, (self.demand.sizes, pass.shard.local_ranks), false)?;
        let allowance = *flight.allowance.lock();
        let cursor = Cursor(self.schedule_for(&pass, allowance));
        let (batches, forced) = (self.demand.source.batches(), self.hints.plan);
        let may_sweep =
            forced != Some(Plan::Direct) && (pass.is_regular() || pass.rounds(batches) > 1);
        if may_sweep {
            flight.schedule.get_or_init(|| Arc::downgrade(&cursor.0));
        }
        let estimate = || {
            let estimates = cursor.0.lock().estimates(io, &engine.residency().into())?;
            Ok((forced != Some(Plan::Sweep)).then_some(estimates))
        };
        let mut warm_up = WarmUp::begin(&engine, io, (&flight, targets), estimate)?;
        self.stats.lock().wait.prepare += started.elapsed().as_secs_f64();

        let (stages, tenant, rounds) = (
            engine.stages(&self.io, &flight, &self.stats),
            Box::new(flight.clone()),
            pass.rounds(batches),
        );
        let io = stages.io.clone();
        let jobs = pass.tickets(batches).map(move |(step, ticket)| {
            let now = ticket.epoch * rounds + step;
            if !warm_up.as_mut().map_or(Ok(true), |warm_up| warm_up.pace(&engine, &io, &flight))? {
                warm_up = None;
            }
            let window = match warm_up {
                None if may_sweep => cursor.0.lock().window(&io, now, &engine.residency())?,
                _ => {
                    cursor.0.lock().skip(now);
                    None
                }
            };
            let is_typical = window.is_none() && warm_up.is_none();
            let (engine, flight, window) =
                (engine.clone(), flight.clone(), window.map(|of| (of, now)));
            Ok(Box::new(move |space: &mut Workspace| {
                let mut draft = draft(&engine, &flight, &ticket, window, space)?;
                draft.is_typical = is_typical;
                Ok(draft)
            }) as Job)
        });
        Epoch::start(stages, jobs, tenant)
    }

    /// The split of the budget and the planner's forecast. It prepares what a pass would.
    pub fn explain(&self, io: &Io, pass: Pass) -> Result<Value> {
        let (engine, demand, ranks) = (&self.engine, &self.demand, pass.shard.local_ranks);
        let (flight, targets) = engine.admit(io, demand, (demand.sizes, ranks), false)?;
        WarmUp::begin(engine, io, (&flight, targets), || Ok(None))?;
        let (targets, residency) = (engine.ledger.lock().rearrange(engine, io), engine.residency());
        let allowance = *flight.allowance.lock();
        let forecast =
            self.new_schedule(&Arc::new(pass), allowance).forecast(io, residency.clone())?;
        let resident_bytes =
            |table: &Arc<Table>| residency.of(table).set.count * table.row_bytes as u64;
        let column = |Lookup { key, table, .. }: &Lookup| json!({"key": key, "rows": table.rows(), "resident_rows": residency.of(table).set.count});
        let paged = || demand.source.paged().0.iter().map(|of| &of.array.blocks);
        let flights = targets
            .flights
            .iter()
            .map(|(of, sizes, allowance)| of.ranks * sizes.flight_bytes(allowance));
        Ok(json!({
            "split": {
                "memory_bytes": targets.memory_bytes,
                "topology_bytes": targets.topology_bytes,
                "flight_bytes": flights.sum::<u64>(),
                "resident_bytes": targets.columns.iter().map(|of| resident_bytes(&of.table)).sum::<u64>(),
            },
            "threads": engine.threads(ranks),
            "columns": demand.lookups.iter().map(column).collect::<Vec<_>>(),
            "paged": {
                "bytes": paged().map(|of| of.bytes()).sum::<u64>(),
                "resident_bytes": paged().map(resident_bytes).sum::<u64>(),
            },
            "forecast": forecast,
        }))
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.schedule.lock().take();
        self.engine.retire(&self.io, &self.demand);
    }
}

/// A pass's hold on a schedule. A pass that runs beside it gets one of its own.
struct Cursor(Arc<Mutex<Schedule>>);

impl Drop for Cursor {
    fn drop(&mut self) {
        self.0.lock().is_taken = false;
    }
}
