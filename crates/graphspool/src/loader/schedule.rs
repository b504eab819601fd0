//! A run's windows, one after the other: how long each is, and when it is made.

use std::sync::Arc;
use std::time::Instant;

use super::demand::{Depths, PlaceOf};
use super::live::Core;
use super::planner::{Costs, Present};
use super::window::{Setting, Window};
use super::{Pass, Stats};
use crate::Result;
use crate::io::{Extent, Io};
use crate::rows::HotJob;

/// The steps that a run takes by direct reads before its first sweep cost this share of that sweep.
const LEAD_SHARE: f64 = 0.05;
/// Steps to watch before judging how fast a window is used up.
const PACE_STEPS: u64 = 8;
/// Direct reads that hold the consumer up for less of its time than this are left alone.
const HIDDEN_SHARE: f64 = 0.1;

/// When a window, or a series of direct stretches, began: the time, the step, and the loader's totals.
struct Mark {
    since: Instant,
    step: u64,
    stats: Stats,
}

/// A stretch of time, counted in steps since the start of epoch 0.
struct Stretch {
    steps: std::ops::Range<u64>,
    window: Option<Arc<Window>>,
    bytes: u64,
    make_s: f64,
    /// Whether it needs the scratch of the window before it.
    waits: bool,
}

impl Stretch {
    fn direct(steps: std::ops::Range<u64>) -> Self {
        Self { steps, window: None, bytes: 0, make_s: 0.0, waits: false }
    }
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
    pace: Option<Mark>,
}

impl Schedule {
    /// `None` if direct reads serve every step.
    pub fn new(
        io: &Io,
        core: &Arc<Core>,
        pass: &Arc<Pass>,
        placed: (Depths, PlaceOf),
    ) -> Result<Option<Self>> {
        let costs = Costs::new(io, core, pass.shard, placed)?;
        if let Some(obstacle) = &costs.obstacle {
            io.monitor.warn(format!("{obstacle} Until then, cold rows are read one by one."));
        }
        let setting = Arc::new(Setting::new(io, core, pass.clone(), placed));
        let schedule = Self {
            core: core.clone(),
            setting,
            costs,
            current: None,
            next: None,
            epochs: 1,
            pace: None,
        };
        Ok(Some(schedule).filter(|schedule| schedule.costs.can_sweep()))
    }

    /// Whether `pass` goes on where the last one ended, with the same rows resident.
    pub fn continues(&self, pass: &Pass) -> bool {
        let before = &self.setting.pass;
        pass.is_regular()
            && before.is_regular()
            && (pass.seed, pass.shard) == (before.seed, before.shard)
            && self.setting.is_current()
    }

    /// Packs the first window, if there is to be one, in the sweep that fills a hot file.
    pub fn begin_with(&mut self, io: &Io, hot: &HotJob) -> Result<Option<Vec<Extent>>> {
        let (pass, rounds) = (&self.setting.pass, self.setting.rounds);
        if pass.first_step >= rounds {
            return Ok(None);
        }
        let now = pass.epoch * rounds + pass.first_step;
        self.epochs = self.costs.first_epochs(rounds);
        let first = self.stretch(now, None);
        let window = self.current.insert(first).window.as_ref();
        window.map_or(Ok(None), |window| window.make_with(io, hot))
    }

    /// The window that holds `step` of `epoch`, if it is to be packed. Steps come in order.
    pub fn window(&mut self, epoch: u64, step: u64) -> Option<Arc<Window>> {
        let now = epoch * self.setting.rounds + step;
        if !self.current.as_ref().is_some_and(|current| current.steps.contains(&now)) {
            let follows = self.current.take().filter(|current| current.steps.end == now);
            let next = self.next.take().filter(|next| next.steps.contains(&now));
            let current = next.unwrap_or_else(|| self.open(now, follows.is_none()));
            self.pace.take_if(|_| follows.is_none() || current.window.is_some());
            self.current = Some(current);
        }
        let current = self.current.as_ref().expect("set above");
        let (window, end) = (current.window.clone(), current.steps.end);
        if let Some(window) = &window {
            window.start();
        }
        if window.as_ref().is_none_or(|window| window.is_ready()) && end < self.horizon(now) {
            self.pace.take_if(|mark| now < mark.step);
            let stats = || self.core.stats.lock().clone();
            let mark = || Mark { since: Instant::now(), step: now, stats: stats() };
            let &mut Mark { since, step: first, .. } = self.pace.get_or_insert_with(mark);
            let step_s = since.elapsed().as_secs_f64() / (now - first).max(1) as f64;
            if self.next.is_none() && (now - first >= PACE_STEPS || now + 1 == end) {
                let present = Present { bytes: current.bytes, step_s };
                self.next = Some(self.stretch(end, window.as_deref().map(|of| (of, present))));
            }
            // As late as still lets it be ready in time, since the run may end first.
            if let Some(Stretch { window: Some(next), steps, make_s, waits: false, .. }) =
                &self.next
                && (step_s * (end - now) as f64 <= 1.25 * make_s || now + 1 == end)
            {
                if window.is_none() && !next.has_started() && self.reads_are_hidden() {
                    self.next = Some(Stretch::direct(steps.clone()));
                } else {
                    next.start();
                }
            }
        }
        let is_last = end >= self.horizon(now)
            || self.next.as_ref().is_some_and(|next| next.window.is_none());
        if is_last && window.as_ref().is_none_or(|window| window.is_ready()) {
            self.setting.spares.clear();
        }
        if now + 1 == end {
            // Its last batches hold it now, so its scratch is freed as soon as they are read.
            self.current = Some(Stretch::direct(end..end));
            self.pace.take_if(|_| window.is_some());
        }
        window
    }

    /// Whether direct reads have kept up with the consumer, whatever the
    /// probe foretold. A sweep could then only cost processor time and writes.
    fn reads_are_hidden(&self) -> bool {
        let is_free = self.core.plan.is_none() && !self.costs.is_shared;
        let Some(Mark { since, stats: then, .. }) = self.pace.as_ref().filter(|_| is_free) else {
            return false;
        };
        let (now, is_paged) = (self.core.stats.lock(), self.core.demand.sizes.is_paged);
        let waited_s = |of: &Stats| of.wait.read + if is_paged { of.wait.sample } else { 0.0 };
        let steps = now.batches - then.batches;
        // Capped, or one long pause would excuse any wait.
        let spent_s = since.elapsed().as_secs_f64().min(3.0 * self.costs.direct_s(steps));
        steps >= PACE_STEPS && waited_s(&now) - waited_s(then) < HIDDEN_SHARE * spent_s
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
            return self.stretch(now, None);
        }
        self.epochs = self.costs.first_epochs(self.setting.rounds);
        let (epochs, first) = (self.epochs, self.stretch(now, None));
        let lead = (LEAD_SHARE * first.make_s / self.costs.direct_s(1)) as u64;
        let lead = lead.min(PACE_STEPS - 1).min(first.steps.end - now - 1);
        if first.window.is_none() || self.core.plan.is_some() || self.costs.is_shared || lead == 0 {
            return first;
        }
        self.epochs = epochs;
        Stretch::direct(now..now + lead)
    }

    fn stretch(&mut self, start: u64, after: Option<(&Window, Present)>) -> Stretch {
        let (rounds, horizon) = (self.setting.rounds, self.horizon(start));
        let doubled = (start / rounds).saturating_add(self.epochs).saturating_mul(rounds);
        let wanted = if horizon == u64::MAX { doubled } else { horizon } - start;
        self.epochs = (2 * self.epochs).min(1 << 20);
        let present = after.map(|(_, present)| present).unwrap_or_default();
        let (count, waits) = self.costs.fit((wanted, horizon != u64::MAX), rounds, present);
        let (steps, bytes) = (start..start + count, self.costs.window_bytes(count));
        if !self.costs.prefers_sweep(&self.core, count, rounds) {
            return Stretch::direct(steps);
        }
        let before = after.filter(|_| waits).and_then(|(window, _)| window.folder());
        let window =
            Some(Arc::new(Window::new(self.setting.clone(), steps.clone(), bytes, before)));
        let make_s = self.costs.sweep_s(count).map_or(0.0, |(make, _)| make);
        Stretch { steps, window, bytes, make_s, waits }
    }
}
