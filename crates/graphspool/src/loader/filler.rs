//! The filler: a thread that makes a placement real, behind the passes that wait for it or not.

use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::ledger::{Holding, Ledger, Refusal};
use super::targets::Targets;
use crate::base::error::Kind;
use crate::base::progress::{Monitor, TICK};
use crate::base::sync::Mutex;
use crate::budget::Allowance;
use crate::io::{BLOCK_BYTES, Extent, Io};
use crate::memory::{spawn, spawn_scoped, trim_heap};
use crate::plan::{Demand, Outlook};
use crate::rows::{HotFile, HotSet, NewHotFile, Ranking, Resident, Space, Sweep, Table, TableId};
use crate::scratch::{Found, optional};
use crate::window::{ExtraSink, Schedule};
use crate::{Error, Result};

/// A load is given so much at a time, so that batches get its first rows early.
const LOAD_STEP_BYTES: u64 = 512 << 20;
/// What a sweep takes of the memory that the rows which it copies do not have yet.
const MAX_BORROWED_BYTES: u64 = 128 << 20;
/// A hot file this large is given its memory by a second thread.
const CACHED_AHEAD_FROM_BYTES: u64 = 128 << 20;

pub enum Chore {
    /// Reads in the first rows of a file, after mapping the table if there is no `resident`.
    Load {
        table: Arc<Table>,
        rows: u64,
        resident: Option<Arc<Resident>>,
    },
    Rank {
        table: Arc<Table>,
        space: Space,
        ranker: Arc<Demand>,
    },
    /// Opens or makes the hot file of the rows `file`, of which `held` will be resident.
    Fill {
        table: Arc<Table>,
        file: HotSet,
        held: u64,
    },
}

impl Chore {
    pub fn table(&self) -> &Arc<Table> {
        let (Self::Load { table, .. } | Self::Rank { table, .. } | Self::Fill { table, .. }) = self;
        table
    }
}

/// What the filler is doing.
#[derive(Clone)]
pub struct Running {
    pub tables: Vec<TableId>,
    /// What it takes of the budget.
    pub bytes: u64,
    /// What it takes of the share of a pass, which may end first.
    pub sweep_bytes: u64,
    pub monitor: Monitor,
}

/// What a sweep may use, and the pass whose first window may join it.
struct Sweeper {
    allowance: Allowance,
    schedule: Option<Arc<Mutex<Schedule>>>,
}

impl Sweeper {
    fn new(targets: &Targets, table: &Table, is_last: bool) -> Self {
        let reads = |demand: &Demand| demand.lookups.iter().any(|of| of.table.id == table.id);
        let schedules =
            targets.flights.iter().filter(|(flight, ..)| is_last && reads(&flight.demand));
        let schedule = schedules.filter_map(|(flight, ..)| flight.schedule.get()?.upgrade()).next();
        let allowances = targets.flights.iter().map(|&(_, _, allowance)| allowance);
        let mut allowance = allowances.max_by_key(|of| of.sweep_bytes).unwrap_or(Allowance::LEAST);
        let held = targets.of(table).map_or(0, |of| of.hot.count) * table.row_bytes as u64;
        allowance.sweep_bytes += (held / 4).min(MAX_BORROWED_BYTES);
        Self { allowance, schedule }
    }
}

impl Engine {
    /// Starts the filler if it is not running and there are chores.
    pub(super) fn fill_behind(
        self: &Arc<Self>,
        ledger: &mut Ledger,
        targets: &Targets,
    ) -> Result<()> {
        if ledger.running.is_none() && !ledger.chores(targets).is_empty() {
            let engine = self.clone();
            spawn("gs-fill", move || while engine.do_chores() {})?;
            ledger.running = Some(Running {
                tables: Vec::new(),
                bytes: 0,
                sweep_bytes: 0,
                monitor: self.background.branch(),
            });
        }
        Ok(())
    }

    pub(super) fn is_filling(&self) -> bool {
        self.ledger.lock().running.is_some()
    }

    /// Returns whether it finished within `patience_s`.
    pub(super) fn wait_for_filler(&self, monitor: &Monitor, patience_s: f64) -> Result<bool> {
        let (mut ledger, started) = (self.ledger.lock(), Instant::now());
        while ledger.running.is_some() && started.elapsed().as_secs_f64() < patience_s {
            monitor.check()?;
            ledger = self.progressed.wait(ledger, TICK);
        }
        Ok(ledger.running.is_none())
    }

    /// Does what comes next, and returns false if nothing did.
    fn do_chores(&self) -> bool {
        let io = Io { disk: self.disk.clone(), monitor: self.background.branch() };
        let mut ledger = self.ledger.lock();
        ledger.running = None;
        let targets = ledger.rearrange(self, &io);
        let mut chores = ledger.chores(&targets);
        let Some(first) = chores.first() else {
            drop(targets);
            self.progressed.notify();
            return false;
        };
        let sweeper = Sweeper::new(
            &targets,
            first.table(),
            chores.len() == 1 && matches!(first, Chore::Fill { .. }),
        );
        drop(targets);
        // All the loads are done together, since a graph may have thousands of small tables.
        chores.truncate(
            chores.iter().take_while(|of| matches!(of, Chore::Load { .. })).count().max(1),
        );
        let tables = chores.iter().map(|chore| chore.table().id).collect();
        let bytes = if let Chore::Rank { space, ranker, .. } = &chores[0] {
            ranker.source.score_bytes(*space)
        } else {
            0
        };
        let sweeps = matches!(chores[0], Chore::Fill { .. });
        let sweep_bytes = if sweeps { sweeper.allowance.sweep_bytes } else { 0 };
        ledger.running = Some(Running { tables, bytes, sweep_bytes, monitor: io.monitor.clone() });
        let is_replaced = |chore: &&Chore| {
            matches!(chore, Chore::Fill { .. } | Chore::Load { resident: None, .. })
        };
        let replaced = chores
            .iter()
            .filter(is_replaced)
            .filter_map(|of| ledger.holdings.remove(&of.table().id))
            .count();
        if bytes > 0 || replaced > 0 {
            ledger.rearrange(self, &io);
        }
        self.progressed.notify();
        drop(ledger);
        for chore in chores {
            let table = chore.table().clone();
            let result = Error::catch(|| match chore {
                Chore::Load { table, rows, resident } => self.load(&io, &table, rows, resident),
                Chore::Rank { table, space, ranker } => self.rank(&io, &table, space, &ranker),
                Chore::Fill { table, file, held } => self.fill(&io, &table, (file, held), &sweeper),
            });
            match result {
                Err(error) if error.kind == Kind::Cancelled => break,
                Err(error) => self.give_up(&io, &table, error),
                Ok(()) => {}
            }
        }
        true
    }

    fn load(
        &self,
        io: &Io,
        table: &Table,
        rows: u64,
        resident: Option<Arc<Resident>>,
    ) -> Result<()> {
        let resident = resident.map_or_else(
            || {
                let (resident, rows) = (table.map(io, &self.scratch)?, table.rows());
                let holding = Holding {
                    resident: resident.clone(),
                    hot: HotSet::default(),
                    rows,
                    asked_rows: rows,
                    entry: None,
                };
                self.ledger.lock().holdings.insert(table.id, holding);
                Ok::<_, Error>(resident)
            },
            Ok,
        )?;
        let bytes = (rows * table.row_bytes as u64).min(resident.held_bytes() + LOAD_STEP_BYTES);
        resident.keep(bytes);
        // The placement may have shrunk since the chore was listed.
        if bytes > resident.held_bytes() + BLOCK_BYTES {
            self.ledger.lock().rearrange(self, io);
        }
        resident.hold_kept(io, bytes)
    }

    fn rank(&self, io: &Io, table: &Table, space: Space, ranker: &Demand) -> Result<()> {
        let (source, score) = (&ranker.source, || ranker.source.scores(io, space));
        let ranking = Error::catch(|| {
            Ranking::obtain(io, &self.scratch, (table, space), source.chosen_seeds(), score)
        });
        let ranking = source.check_unchanged(io).and(ranking)?;
        trim_heap();
        self.ledger.lock().rankings.insert(space, ranking.into());
        Ok(())
    }

    fn fill(
        &self,
        io: &Io,
        table: &Table,
        (set, held): (HotSet, u64),
        sweeper: &Sweeper,
    ) -> Result<()> {
        let file = match HotFile::find(io, &self.scratch, table, &set)? {
            Found::Ready(file) => file,
            Found::Missing(new) => {
                self.warn_of_scratch_in_memory(io);
                let hot = HotSet { count: held.min(new.rows()), ..set.clone() };
                let tiers = std::thread::scope(|scope| {
                    if new.rows() * table.row_bytes as u64 >= CACHED_AHEAD_FROM_BYTES {
                        let _ = spawn_scoped(scope, "gs-cache", || new.cache());
                    }
                    self.sweep_into(io, table, (&new, hot), sweeper)
                })?;
                trim_heap();
                new.publish(io, tiers)?
            }
        };
        let (HotFile { resident, rows, entry }, asked_rows) = (file, set.count);
        let holding = Holding {
            resident,
            hot: HotSet { count: 0, ..set },
            rows,
            asked_rows,
            entry: Some(entry),
        };
        self.ledger.lock().holdings.insert(table.id, holding);
        Ok(())
    }

    /// Fills a hot file, of which `hot` will be resident, and the first window with it if it can.
    fn sweep_into(
        &self,
        io: &Io,
        table: &Table,
        (new, hot): (&NewHotFile, HotSet),
        sweeper: &Sweeper,
    ) -> Result<Vec<Extent>> {
        let residency = self.residency();
        let outlook = Outlook { residency: residency.clone(), coming: Some((table.id, hot)) };
        let window = sweeper.schedule.as_ref().map(|of| of.lock().first_window(io, outlook));
        let mut extra = ExtraSink { table: table.id, sink: Some(new.sink()), filled: None };
        // A window's fault stops its own pass. One in this table shows in the sweep below.
        if let Some(Ok(Some(window))) = window {
            window.make_with(io, &residency, sweeper.allowance, &mut extra);
        }
        let sweep = Sweep { io, table, memory_bytes: sweeper.allowance.sweep_bytes };
        extra.filled.map_or_else(|| sweep.fill(vec![new.sink()]).map(|of| of.lists), Ok)
    }

    /// A damaged hot file is built again, once. Any other failure of scratch leaves the table on
    /// disk, and a fault in the table itself stops the passes that read it.
    fn give_up(&self, io: &Io, table: &Table, error: Error) {
        let mut ledger = self.ledger.lock();
        let entry = ledger.holdings.remove(&table.id).and_then(|holding| holding.entry.clone());
        if let Some(entry) =
            entry.filter(|_| error.kind == Kind::Damaged && ledger.rebuilt.insert(table.id))
        {
            return entry.discard();
        }
        let consequence = format!("all rows of {} are read from disk", table.label);
        let Err(error) = optional(io, Err::<(), _>(error), Some(&consequence)) else {
            ledger.refused.insert(table.id, Refusal::Scratch);
            return;
        };
        ledger.refused.insert(table.id, Refusal::Unreadable);
        for flight in ledger
            .flights()
            .iter()
            .filter(|flight| flight.demand.tables().any(|of| of.id == table.id))
        {
            flight.failure.get_or_init(|| error.clone());
        }
        ledger.callers.retain(|flight| flight.check().is_ok());
    }
}
