//! Direct reads, or sweep and pack? Decided for each window of steps from the disk's rates.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::engine::ScratchRates;
use super::live::Core;
use super::residency::Lease;
use super::window::{Setting, Window};
use super::{Pass, pass::Shard};
use crate::Result;
use crate::error::Kind;
use crate::fetch::Table;
use crate::io::{Io, Rates};

/// What a thread copies in a second. A disk that keeps up with that needs no help.
const COPY_BYTES_PER_S: f64 = 5e9;
/// Less buffer than this for each list would make writing slower than it is measured to be.
const LEAST_LIST_BYTES: u64 = 16 << 10;
/// The steps that a run takes by direct reads before its first sweep cost this share of that sweep.
const LEAD_SHARE: f64 = 0.05;
/// Steps to watch before judging how fast a window is used up.
const PACE_STEPS: u64 = 8;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Direct,
    Sweep,
}

/// A table with rows on disk.
struct Cold {
    table: Arc<Table>,
    rates: Rates,
    rows: f64,
    /// How many of them one step of the whole host asks for.
    asked: f64,
}

impl Cold {
    fn read_s(&self, rows: f64) -> f64 {
        let scattered = (rows / self.rates.reads_per_s)
            .max(rows * self.table.row_bytes as f64 / self.rates.bytes_per_s);
        scattered.min(self.table.bytes() as f64 / self.rates.bytes_per_s)
    }
}

/// Predicted costs. A step is one batch for each rank of the host.
pub struct Costs {
    cold: Vec<Cold>,
    scratch: Option<ScratchRates>,
    /// Why there will be no sweep, if scratch is the reason.
    obstacle: Option<String>,
    room_bytes: u64,
    max_steps: u64,
    lists: u64,
    sample_s: f64,
    compute_s: f64,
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
    pub fn new(io: &Io, core: &Core, lease: &Lease, shard: Shard) -> Result<Self> {
        let (engine, demand, ranks) = (&core.engine, &core.demand, shard.host().count() as f64);
        let mut cold: Vec<Cold> = Vec::new();
        let missed = demand.lookups.iter().zip(demand.misses_now()).filter(|(_, rows)| *rows > 0);
        let mut lists = 0;
        for (lookup, rows) in missed {
            let (table, asked) = (&lookup.table, rows as f64 * ranks);
            lists += ranks as u64;
            match cold.iter_mut().find(|known| Arc::ptr_eq(&known.table, table)) {
                Some(known) => known.asked += asked,
                None => {
                    let rows = (table.rows() - table.place().resident_rows(table.rows())) as f64;
                    cold.push(Cold {
                        table: table.clone(),
                        rates: engine.rates(io, table)?,
                        rows,
                        asked,
                    });
                }
            }
        }
        let threads = lease.depths.threads as f64;
        let mut costs = Self {
            cold,
            scratch: None,
            obstacle: None,
            room_bytes: 0,
            max_steps: (lease.depths.sweep_bytes / 2 / LEAST_LIST_BYTES / ranks as u64).max(1),
            lists,
            sample_s: demand.sample_s * ranks / threads,
            compute_s: (demand.sample_s + demand.sizes.rows as f64 / COPY_BYTES_PER_S)
                / threads.min(4.0),
        };
        let wanted =
            core.plan.map_or(costs.direct_s(1) > costs.compute_s, |plan| plan == Plan::Sweep);
        if wanted && !costs.cold.is_empty() {
            match costs.survey(io, core) {
                Err(e) if e.kind != Kind::Cancelled => costs.obstacle = Some(e.message),
                result => result?,
            }
        }
        Ok(costs)
    }

    /// Finds how fast scratch is and how much of it windows may take.
    fn survey(&mut self, io: &Io, core: &Core) -> Result<()> {
        let scratch = &core.engine.scratch;
        let sum = |bytes: &dyn Fn(&Table) -> u64| {
            self.cold.iter().map(|cold| bytes(&cold.table)).sum::<u64>()
        };
        let hot = sum(&|table| {
            table.place().resident_rows(table.rows()) * table.row_bytes as u64 + 4 * table.rows()
        });
        // Unless told otherwise, scratch stays within twice the size of the columns.
        let usual = if scratch.cap_bytes.is_some() { u64::MAX } else { 2 * sum(&Table::bytes) };
        self.room_bytes = scratch.limit_bytes()?.min(usual).saturating_sub(hot);
        if self.steps_in(self.room_bytes) == 0 {
            let root = scratch.root().display();
            self.obstacle =
                Some(format!("{root}: scratch is too small to pack a batch. Raise scratch_size=."));
        } else {
            self.scratch = Some(core.engine.scratch_rates(io)?);
        }
        Ok(())
    }

    fn step_bytes(&self) -> f64 {
        self.cold.iter().map(|cold| cold.asked * cold.table.row_bytes as f64).sum()
    }

    /// What a window takes in scratch, with its list of requests and a margin.
    pub fn window_bytes(&self, steps: u64) -> u64 {
        let requests: f64 = self.cold.iter().map(|cold| 8.0 * cold.asked).sum();
        (steps as f64 * (self.step_bytes() + requests) * 1.03) as u64
    }

    fn steps_in(&self, bytes: u64) -> u64 {
        bytes / self.window_bytes(1).max(1)
    }

    fn direct_s(&self, steps: u64) -> f64 {
        steps as f64 * self.cold.iter().map(|cold| cold.read_s(cold.asked)).sum::<f64>()
    }

    /// The time to make a window, and then to read it back.
    fn sweep_s(&self, steps: u64) -> Option<(f64, f64)> {
        let (scratch, steps) = (self.scratch?, steps as f64);
        let distinct = |cold: &Cold| cold.rows * -(-steps * cold.asked / cold.rows).exp_m1();
        let read: f64 = self.cold.iter().map(|cold| cold.read_s(distinct(cold))).sum();
        let bytes = steps * self.step_bytes();
        let back = (bytes / scratch.reads.bytes_per_s)
            .max(steps * self.lists as f64 / scratch.reads.reads_per_s);
        Some((steps * self.sample_s + read + bytes / scratch.written_bytes_per_s, back))
    }

    /// A sweep must promise more where the run may end before its batches are used.
    fn prefers_sweep(&self, core: &Core, steps: u64) -> bool {
        let margin = if core.epochs.is_some() { 1.1 } else { 1.4 };
        self.sweep_s(steps).is_some_and(|(make, back)| {
            core.plan == Some(Plan::Sweep) || margin * (make + back) < self.direct_s(steps)
        })
    }

    /// How many of `wanted` steps fit in one window, beside one of `held_bytes`.
    fn fit(&self, wanted: u64, rounds: u64, held_bytes: u64, is_last: bool) -> u64 {
        // A window leaves room for the next to be made while it is used.
        let most = if is_last { self.room_bytes } else { self.room_bytes / 3 * 2 };
        let fit = self
            .steps_in(most.min(self.room_bytes.saturating_sub(held_bytes)))
            .min(self.max_steps)
            .max(1);
        match wanted {
            _ if self.scratch.is_none() || wanted <= fit => wanted,
            _ if is_last => self.fit(wanted, rounds, held_bytes, false),
            _ if fit > rounds => fit - fit % rounds,
            _ => fit,
        }
    }

    pub fn forecast(&self, core: &Core, rounds: u64) -> Forecast {
        let steps =
            self.fit(rounds * core.epochs.unwrap_or(1), rounds, 0, core.epochs.is_some()).max(1);
        let share = rounds as f64 / steps as f64;
        Forecast {
            plan: if self.prefers_sweep(core, steps) { Plan::Sweep } else { Plan::Direct },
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

/// A stretch of time, counted in steps since the start of epoch 0.
struct Stretch {
    steps: std::ops::Range<u64>,
    window: Option<Arc<Window>>,
    bytes: u64,
    make_s: f64,
}

/// The window in use and the one after it. It outlives a pass, since windows span epochs.
pub struct Schedule {
    core: Arc<Core>,
    setting: Arc<Setting>,
    costs: Costs,
    current: Option<Stretch>,
    next: Option<Stretch>,
    /// The length of the next window, in epochs, while the run's length is unknown.
    epochs: u64,
    /// When, and at which step, the current window began to be used.
    pace: Option<(Instant, u64)>,
}

impl Schedule {
    /// `None` if direct reads serve every step.
    pub fn new(io: &Io, core: &Arc<Core>, lease: &Lease, pass: &Arc<Pass>) -> Result<Option<Self>> {
        let costs = Costs::new(io, core, lease, pass.shard)?;
        if let Some(obstacle) = &costs.obstacle {
            io.monitor.warn(format!("{obstacle} Until then, cold rows are read one by one."));
        }
        let setting = Arc::new(Setting::new(io, core, pass.clone(), lease.depths));
        let schedule = Self {
            core: core.clone(),
            setting,
            costs,
            current: None,
            next: None,
            epochs: 1,
            pace: None,
        };
        Ok(Some(schedule).filter(|schedule| schedule.costs.scratch.is_some()))
    }

    /// Whether `pass` goes on where the last one ended, with the same rows resident.
    pub fn continues(&self, pass: &Pass) -> bool {
        let before = &self.setting.pass;
        pass.is_regular()
            && before.is_regular()
            && (pass.seed, pass.shard) == (before.seed, before.shard)
            && self.setting.is_current()
    }

    /// The window that holds `step` of `epoch`, if it is to be packed. Steps come in order.
    pub fn window(&mut self, epoch: u64, step: u64) -> Option<Arc<Window>> {
        let now = epoch * self.setting.rounds + step;
        if !self.current.as_ref().is_some_and(|current| current.steps.contains(&now)) {
            let follows = self.current.take().filter(|current| current.steps.end == now);
            let next = self.next.take().filter(|next| next.steps.contains(&now));
            self.current = Some(next.unwrap_or_else(|| self.open(now, follows.is_none())));
            self.pace = None;
        }
        let current = self.current.as_ref().expect("set above");
        let (window, end) = (current.window.clone(), current.steps.end);
        if let Some(window) = &window {
            window.start();
        }
        if window.as_ref().is_none_or(|window| window.is_ready()) && end < self.horizon(now) {
            let (since, first) = *self.pace.get_or_insert((Instant::now(), now));
            if self.next.is_none() {
                self.next = Some(self.stretch(end, current.bytes));
            }
            // As late as still lets it be ready in time, since the run may end first.
            let left_s =
                since.elapsed().as_secs_f64() / (now - first).max(1) as f64 * (end - now) as f64;
            if let Some(Stretch { window: Some(next), make_s, .. }) = &self.next
                && now - first >= PACE_STEPS
                && left_s <= 1.25 * make_s
            {
                next.start();
            }
        }
        if now + 1 == end {
            // Its last batches hold it now, so its scratch is freed as soon as they are read.
            self.current = Some(Stretch { steps: end..end, window: None, bytes: 0, make_s: 0.0 });
        }
        window
    }

    /// The step past the last that can be foreseen.
    fn horizon(&self, now: u64) -> u64 {
        let (rounds, pass) = (self.setting.rounds, &self.setting.pass);
        match self.core.epochs {
            _ if !pass.is_regular() => (pass.epoch + 1) * rounds,
            Some(epochs) if now < epochs.saturating_mul(rounds) => epochs.saturating_mul(rounds),
            _ => u64::MAX,
        }
    }

    /// A run's first steps are read directly, so that a look at one batch sweeps nothing.
    fn open(&mut self, now: u64, is_first: bool) -> Stretch {
        if !is_first {
            return self.stretch(now, 0);
        }
        self.epochs = 1;
        let first = self.stretch(now, 0);
        let lead = (LEAD_SHARE * first.make_s / self.costs.direct_s(1)) as u64;
        let lead = lead.min(PACE_STEPS - 1).min(first.steps.end - now - 1);
        if first.window.is_none() || self.core.plan.is_some() || lead == 0 {
            return first;
        }
        self.epochs = 1;
        Stretch { steps: now..now + lead, window: None, bytes: 0, make_s: 0.0 }
    }

    fn stretch(&mut self, start: u64, held_bytes: u64) -> Stretch {
        let (rounds, horizon) = (self.setting.rounds, self.horizon(start));
        let doubled = (start / rounds).saturating_add(self.epochs).saturating_mul(rounds);
        let wanted = if horizon == u64::MAX { doubled } else { horizon } - start;
        self.epochs = (2 * self.epochs).min(1 << 20);
        let count = self.costs.fit(wanted, rounds, held_bytes, horizon != u64::MAX);
        let (steps, bytes) = (start..start + count, self.costs.window_bytes(count));
        if !self.costs.prefers_sweep(&self.core, count) {
            return Stretch { steps, window: None, bytes: 0, make_s: 0.0 };
        }
        let window = Some(Arc::new(Window::new(self.setting.clone(), steps.clone(), bytes)));
        Stretch {
            steps,
            window,
            bytes,
            make_s: self.costs.sweep_s(count).map_or(0.0, |(make, _)| make),
        }
    }
}
