//! The ledger: a graph's loaders and tenants, and what is held in memory for them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Engine;
use super::filler::{Chore, Running};
use super::lasting::Lasting;
use super::pressure::{Held, Pressure};
use super::targets::{Target, Targets};
use super::tenant::{Flight, Job};
use crate::budget::Need;
use crate::io::Io;
use crate::plan::Demand;
use crate::rows::{HotFile, HotRows, HotSet, Ranking, Residency, Resident, Space, Table, TableId};
use crate::scratch::Entry;

pub struct Registered {
    pub demand: Arc<Demand>,
    pub has_run: bool,
}

/// A table's own file, its copy or its hot file, mapped.
pub struct Holding {
    pub resident: Arc<Resident>,
    /// The rows that batches are told of.
    pub hot: HotSet,
    /// How many rows the file has, and how many were asked of it. Scratch may have held fewer.
    pub rows: u64,
    pub asked_rows: u64,
    /// A hot file's.
    pub entry: Option<Entry>,
}

impl Drop for Holding {
    /// A batch or a window may still refer to the mapping, so dropping it would not free its pages.
    fn drop(&mut self) {
        self.resident.release_from(0);
    }
}

/// Why a table gets no memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    /// Scratch failed for it, and is not asked again.
    Scratch,
    /// It could not be read. The next pass tries again.
    Unreadable,
}

#[derive(Default)]
pub struct Ledger {
    pub loaders: Vec<Registered>,
    pub flights: Vec<Weak<Flight>>,
    pub jobs: Vec<Weak<Job>>,
    pub lasting: Vec<Weak<Lasting>>,
    /// The tenants of calls. They stay between calls, until another tenant comes.
    pub callers: Vec<Arc<Flight>>,
    /// The most processes that have shared the budget.
    pub ranks: u64,
    pub rankings: HashMap<Space, Arc<Ranking>>,
    pub holdings: FxHashMap<TableId, Holding>,
    pub refused: FxHashMap<TableId, Refusal>,
    /// Tables whose hot file was found damaged once.
    pub rebuilt: FxHashSet<TableId>,
    pub pressure: Pressure,
    pub running: Option<Running>,
}

impl Ledger {
    pub fn flights(&self) -> Vec<Arc<Flight>> {
        self.flights.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.jobs.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn topology_bytes(&self) -> u64 {
        Demand::topology_bytes(self.loaders.iter().map(|loader| &*loader.demand))
    }

    /// What the jobs hold that others wait for.
    pub fn awaited_job_bytes(&self) -> u64 {
        self.jobs().iter().filter(|job| job.waits).map(|job| job.need.lock().least_bytes).sum()
    }

    pub fn chore_bytes(&self) -> u64 {
        let is_left = self.flights().is_empty();
        self.running.as_ref().map_or(0, |of| of.bytes + if is_left { of.sweep_bytes } else { 0 })
    }

    /// The mapped topology of the running tenants.
    fn pinned(&self) -> Vec<(Arc<Table>, Arc<Resident>)> {
        let flights = self.flights();
        let tables = Table::distinct(flights.iter().flat_map(|of| of.demand.source.pinned().0));
        tables.into_iter().filter_map(|table| Some((table.clone(), table.mapped()?))).collect()
    }

    /// The resident rows, and that topology.
    pub fn mapped(&self) -> Vec<Arc<Resident>> {
        let held = self.holdings.values().map(|holding| holding.resident.clone());
        held.chain(self.pinned().into_iter().map(|(_, resident)| resident)).collect()
    }

    /// Divides the budget anew, and makes real all that takes no time: tenants get their shares,
    /// and rows that no longer fit are given up. What must be read in is left to `chores`.
    pub fn rearrange(&mut self, engine: &Engine, io: &Io) -> Targets {
        self.flights.retain(|flight| flight.strong_count() > 0);
        self.jobs.retain(|job| job.strong_count() > 0);
        let targets = Targets::new(engine, self);
        self.rankings = targets.rankings.clone();
        let (mut residency, mut resident_bytes) = (Residency::default(), 0);
        self.holdings.retain(|id, _| targets.numbers.contains_key(id));
        for Target { table, hot, .. } in &targets.columns {
            let Some(holding) = self.holdings.get_mut(&table.id) else { continue };
            let (width, most) = (table.row_bytes as u64, hot.count.min(holding.rows));
            // Rows that may have been evicted are still served, while they are read back.
            holding.hot.count =
                holding.hot.count.max(holding.resident.held_bytes() / width).min(most);
            if holding.resident.kept_bytes().max(holding.resident.held_bytes()) > most * width {
                holding.resident.release_from(most * width);
            }
            resident_bytes += most * width;
            residency
                .0
                .insert(table.id, HotRows::new(holding.hot.clone(), holding.resident.clone()));
        }
        engine.publish(residency);

        let bytes = targets.topology_bytes + targets.ranking_bytes() + resident_bytes;
        let (mut held, mut pool_bytes) = (Held { bytes, ranks: self.ranks, ..Held::default() }, 0);
        for (flight, sizes, allowance) in &targets.flights {
            flight.admission.allow(sizes, allowance);
            *flight.allowance.lock() = *allowance;
            let (all, buffers) = (sizes.flight_bytes(allowance), sizes.buffer_bytes(allowance));
            pool_bytes += buffers;
            held.bytes += flight.ranks * all;
            held.working_bytes += flight.ranks * (all - buffers);
            held.batches += allowance.batches();
        }
        for &(ref job, bytes) in &targets.jobs {
            *job.need.lock() = Need::exactly(bytes);
            held.working_bytes += bytes;
        }
        // Between two passes the buffers stay, for which the leading loader's share is kept free.
        if !(targets.flights.is_empty() && targets.jobs.is_empty()) || self.loaders.is_empty() {
            engine.pool.set_limit(pool_bytes);
        }
        self.pressure.arranged(held);
        if targets.is_short && !targets.flights.is_empty() {
            self.pressure.warn_if_short(engine, io);
        }
        targets
    }

    /// What is yet to be done for `targets` to be real, in the order in which to do it.
    pub fn chores(&self, targets: &Targets) -> Vec<Chore> {
        let (mut loads, mut rankings, mut fills) = (Vec::new(), Vec::new(), Vec::new());
        for (table, resident) in
            self.pinned().into_iter().filter(|(of, _)| !self.refused.contains_key(&of.id))
        {
            if resident.held_bytes() < table.bytes() {
                loads.push(Chore::Load { rows: table.rows(), table, resident: Some(resident) });
            }
        }
        for target in
            targets.columns.iter().filter(|target| target.is_wanted && target.hot.count > 0)
        {
            let (table, Target { hot, file_rows, .. }) = (target.table.clone(), target);
            let serves = |of: &&Holding| {
                of.hot.has_order_of(hot) && HotFile::is_enough(of.asked_rows, *file_rows)
            };
            match (&target.awaited, self.holdings.get(&table.id).filter(serves)) {
                (Some((space, ranker)), _) => {
                    rankings.push(Chore::Rank { table, space: *space, ranker: ranker.clone() })
                }
                (_, Some(holding)) => {
                    let rows = hot.count.min(holding.rows);
                    if holding.resident.held_bytes() < rows * table.row_bytes as u64 {
                        loads.push(Chore::Load {
                            table,
                            rows,
                            resident: Some(holding.resident.clone()),
                        });
                    }
                }
                _ if hot.ranking.is_none() => {
                    loads.push(Chore::Load { table, rows: hot.count, resident: None })
                }
                _ => fills.push(Chore::Fill {
                    table,
                    file: HotSet { count: *file_rows, ..hot.clone() },
                    held: hot.count,
                }),
            }
        }
        // The largest sweep comes last, so that a window can join it with all else in place.
        loads.sort_by_key(|chore| chore.table().bytes());
        fills.sort_by_key(|chore| chore.table().bytes());
        loads.into_iter().chain(rankings).chain(fills).collect()
    }
}
