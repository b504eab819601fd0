//! Direct reads, or sweep and pack? Decided for each window of steps from the disk's rates.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::demand::{Demand, Depths, PlaceOf};
use super::engine::ScratchRates;
use super::live::Core;
use super::pass::Shard;
use crate::Result;
use crate::base::error::Kind;
use crate::io::{Io, Rates};
use crate::rows::Table;
use crate::sample::OnDisk;

/// What a thread copies in a second. A disk that keeps up with that needs no help.
const COPY_BYTES_PER_S: f64 = 5e9;
const MAX_FIRST_EPOCHS: u64 = 4;
/// Less buffer than this for each list would make writing slower than it is measured to be.
const LEAST_LIST_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Direct,
    Sweep,
}

/// A column with rows on disk, or an array of the topology with lists there.
struct Cold {
    table: Arc<Table>,
    rates: Rates,
    /// How many direct reads it could ever take, and how many one step of the whole host does.
    rows: f64,
    asked: f64,
    /// How many of the table's rows those bring.
    requests: f64,
}

impl Cold {
    fn read_s(&self, rows: f64) -> f64 {
        let scattered = (rows / self.rates.reads_per_s)
            .max(rows * self.table.row_bytes as f64 / self.rates.bytes_per_s);
        scattered.min(self.table.bytes() as f64 / self.rates.bytes_per_s)
    }
}

/// The most that a loader's resident rows, rankings and indexes take of scratch.
fn kept_bytes(demand: &Demand, place_of: PlaceOf) -> u64 {
    let columns = Table::distinct(demand.columns().iter().map(|(table, _)| table));
    let resident = |table: &Arc<Table>| match place_of(table).resident_rows(table.rows()) {
        rows if rows == table.rows() => table.bytes(),
        rows => rows * table.row_bytes as u64 + 4 * table.rows(),
    };
    let paged = demand.source.paged().0.iter().map(|of| &of.array.elements);
    let indexes =
        demand.source.pinned().0.iter().chain(paged).filter(|table| table.is_in_scratch());
    columns.iter().map(resident).chain(indexes.map(|table| table.bytes())).sum()
}

/// Predicted costs. A step is one batch for each rank of the host.
pub struct Costs {
    cold: Vec<Cold>,
    scratch: Option<ScratchRates>,
    /// Why there will be no sweep, if scratch is the reason.
    pub obstacle: Option<String>,
    room_bytes: u64,
    max_steps: u64,
    lists: u64,
    /// Ranks share windows only if they agree on them, so then no rank's own timings count.
    pub is_shared: bool,
    sample_s: f64,
    compute_s: f64,
}

/// The window in use: what it takes of scratch, and how long the consumer takes for a step.
#[derive(Clone, Copy, Default)]
pub struct Present {
    pub bytes: u64,
    pub step_s: f64,
}

#[derive(Serialize)]
pub struct Forecast {
    plan: Plan,
    forced: bool,
    obstacle: Option<String>,
    window_steps: u64,
    steps: u64,
    cold_bytes_per_step: u64,
    rates: Option<Rates>,
    compute_s: f64,
    direct_s: f64,
    sweep_s: Option<f64>,
}

impl Costs {
    pub fn new(
        io: &Io,
        core: &Core,
        shard: Shard,
        (depths, place_of): (Depths, PlaceOf),
    ) -> Result<Self> {
        let (engine, demand, ranks) = (&core.engine, &core.demand, shard.host().count() as f64);
        let mut cold: Vec<Cold> = Vec::new();
        let missed =
            demand.lookups.iter().zip(demand.misses_with(place_of)).filter(|(_, rows)| *rows > 0);
        let mut lists = 0;
        for (lookup, rows) in missed {
            let (table, asked) = (&lookup.table, rows as f64 * ranks);
            lists += ranks as u64;
            match cold.iter_mut().find(|known| Arc::ptr_eq(&known.table, table)) {
                Some(known) => {
                    (known.asked, known.requests) = (known.asked + asked, known.requests + asked)
                }
                None => {
                    let rows = (table.rows() - place_of(table).resident_rows(table.rows())) as f64;
                    cold.push(Cold {
                        table: table.clone(),
                        rates: engine.rates(io, table)?,
                        rows,
                        asked,
                        requests: asked,
                    });
                }
            }
        }
        for (OnDisk { array, .. }, chosen) in
            demand.source.paged().0.iter().zip(&demand.trial_edges)
        {
            let (table, place) = (array.elements.clone(), array.blocks.place());
            let missed = chosen.iter().filter(|&&position| !array.is_resident(&place, position));
            let missed: Vec<u64> =
                missed.map(|position| position * table.row_bytes as u64).collect();
            if !missed.is_empty() {
                let reads = missed.chunk_by(|a, b| b - a <= table.gap_bytes()).count();
                lists += ranks as u64 * demand.source.paged().1 as u64;
                cold.push(Cold {
                    rates: engine.rates(io, &table)?,
                    rows: array.blocks.rows() as f64,
                    asked: reads as f64 * ranks,
                    requests: missed.len() as f64 * ranks,
                    table,
                });
            }
        }
        let threads = depths.threads as f64;
        let mut costs = Self {
            cold,
            scratch: None,
            obstacle: None,
            room_bytes: 0,
            max_steps: (depths.sweep_bytes / 2 / LEAST_LIST_BYTES / ranks as u64).max(1),
            lists,
            is_shared: ranks > 1.0,
            sample_s: demand.sample_s * ranks / threads,
            compute_s: (demand.sample_s + demand.sizes.rows as f64 / COPY_BYTES_PER_S)
                / threads.min(4.0),
        };
        let wanted =
            core.plan.map_or(costs.direct_s(1) > costs.compute_s, |plan| plan == Plan::Sweep);
        if wanted && !costs.cold.is_empty() {
            match costs.survey(io, core, kept_bytes(demand, place_of)) {
                Err(e) if e.kind != Kind::Cancelled => costs.obstacle = Some(e.message),
                result => result?,
            }
        }
        Ok(costs)
    }

    /// Finds how fast scratch is and how much of it windows may take.
    fn survey(&mut self, io: &Io, core: &Core, hot: u64) -> Result<()> {
        let scratch = &core.engine.scratch;
        let bytes: u64 = self.cold.iter().map(|cold| cold.table.bytes()).sum();
        let limit = scratch.limit_bytes()?.saturating_sub(hot + hot / 8);
        if self.steps_in(limit) > 0 {
            self.scratch = Some(core.engine.scratch_rates(io)?);
            // Unless told otherwise, scratch stays within twice the size of the columns, or on a
            // slow store within what two windows need to be worth their sweeps.
            let usual = (2 * bytes).saturating_sub(hot).max(2 * self.overlapped_bytes());
            self.room_bytes = if scratch.cap_bytes.is_some() { limit } else { limit.min(usual) };
        }
        if self.steps_in(self.room_bytes) == 0 {
            let root = scratch.root().display();
            self.scratch = None;
            self.obstacle =
                Some(format!("{root}: scratch is too small to pack a batch. Raise scratch_size=."));
        }
        Ok(())
    }

    fn step_bytes(&self) -> f64 {
        self.cold.iter().map(|cold| cold.requests * cold.table.row_bytes as f64).sum()
    }

    /// What a window takes in scratch, with its list of requests and a margin.
    pub fn window_bytes(&self, steps: u64) -> u64 {
        let requests: f64 = self.cold.iter().map(|cold| 8.0 * cold.requests).sum();
        (steps as f64 * (self.step_bytes() + requests) * 1.03) as u64
    }

    fn steps_in(&self, bytes: u64) -> u64 {
        bytes / self.window_bytes(1).max(1)
    }

    pub fn can_sweep(&self) -> bool {
        self.scratch.is_some()
    }

    pub fn direct_s(&self, steps: u64) -> f64 {
        steps as f64 * self.cold.iter().map(|cold| cold.read_s(cold.asked)).sum::<f64>()
    }

    /// The time to make a window, and then to read it back.
    pub fn sweep_s(&self, steps: u64) -> Option<(f64, f64)> {
        let (scratch, steps) = (self.scratch?, steps as f64);
        let distinct = |cold: &Cold| cold.rows * -(-steps * cold.asked / cold.rows).exp_m1();
        let read: f64 = self.cold.iter().map(|cold| cold.read_s(distinct(cold))).sum();
        let bytes = steps * self.step_bytes();
        let back = (bytes / scratch.reads.bytes_per_s)
            .max(steps * self.lists as f64 / scratch.reads.reads_per_s);
        Some((steps * self.sample_s + read + bytes / scratch.written_bytes_per_s, back))
    }

    /// A sweep must promise more where it spans epochs that the run may not have.
    pub fn prefers_sweep(&self, core: &Core, steps: u64, rounds: u64) -> bool {
        let margin = if core.epochs.is_some() || steps <= rounds { 1.1 } else { 1.4 };
        self.sweep_s(steps).is_some_and(|(make, back)| {
            core.plan == Some(Plan::Sweep) || margin * (make + back) < self.direct_s(steps)
        })
    }

    /// The time to read every cold row once.
    fn whole_read_s(&self) -> f64 {
        self.cold.iter().map(|cold| cold.read_s(cold.rows)).sum()
    }

    /// The bytes that scratch takes in the time of one sweep. Packing that many costs little.
    fn overlapped_bytes(&self) -> u64 {
        self.scratch.map_or(0, |of| (self.whole_read_s() * of.written_bytes_per_s) as u64)
    }

    /// The length of the first window, when the run's is unknown. Packing goes on while the store
    /// is read, and may take twice as long: a run that ends early has then lost one sweep at most.
    pub fn first_epochs(&self, rounds: u64) -> u64 {
        let read_s = self.whole_read_s();
        let written_s =
            self.scratch.map_or(f64::MAX, |of| self.step_bytes() / of.written_bytes_per_s);
        let epochs = 2.0 * read_s / (rounds as f64 * written_s);
        if self.direct_s(rounds) < read_s { 1 } else { (epochs as u64).clamp(1, MAX_FIRST_EPOCHS) }
    }

    /// How many of `wanted` steps go into the next window, and whether it must wait for the
    /// present one to be gone. `is_last` says that the run ends with those steps.
    pub fn fit(
        &self,
        (wanted, is_last): (u64, bool),
        rounds: u64,
        present: Present,
    ) -> (u64, bool) {
        let within = |bytes: u64| match self.steps_in(bytes).min(self.max_steps).max(1) {
            fit if wanted <= fit => wanted,
            // Runs end with an epoch.
            fit if fit > rounds => fit - fit % rounds,
            fit => fit,
        };
        let left = self.room_bytes.saturating_sub(present.bytes);
        // Half the room lets the next be made while this one is used.
        let (beside, alone) = (within(left.min(self.room_bytes / 2)), within(self.room_bytes));
        if self.scratch.is_none() || beside == wanted || (is_last && within(left) == wanted) {
            return (wanted, false);
        }
        // All of it saves sweeps, which is better where the consumer is too quick to hide them.
        let half = within(self.room_bytes / 2);
        let (make_s, _) = self.sweep_s(half).expect("scratch was surveyed");
        match self.is_shared || half as f64 * present.step_s >= make_s / 2.0 {
            true if left >= self.room_bytes / 3 => (beside, false),
            true => (within(self.room_bytes / 2), true),
            false => (alone, self.window_bytes(alone) > left),
        }
    }

    pub fn forecast(&self, core: &Core, rounds: u64) -> Forecast {
        let wanted =
            (rounds * core.epochs.unwrap_or(self.first_epochs(rounds)), core.epochs.is_some());
        let steps = self.fit(wanted, rounds, Present::default()).0.max(1);
        let share = rounds as f64 / steps as f64;
        Forecast {
            plan: if self.prefers_sweep(core, steps, rounds) { Plan::Sweep } else { Plan::Direct },
            forced: core.plan.is_some(),
            obstacle: self.obstacle.clone(),
            window_steps: steps,
            steps: rounds,
            cold_bytes_per_step: self.step_bytes() as u64,
            rates: self.cold.iter().max_by_key(|cold| cold.table.bytes()).map(|cold| cold.rates),
            compute_s: self.compute_s * rounds as f64,
            direct_s: self.direct_s(rounds),
            sweep_s: self.sweep_s(steps).map(|(make, back)| (make + back) * share),
        }
    }
}
