//! A pass's cursor over its run's windows: which comes next, how long it is, and when it is made.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Run, Window};
use crate::Result;
use crate::budget::Allowance;
use crate::io::{Io, Rates};
use crate::plan::{
    Estimates, Forecast, History, Outlook, Present, Situation, Survey, Surveyor, WindowPlan,
    decide, forecast,
};
use crate::rows::{HotSet, Residency};
use crate::scratch::{Entry, Kind, optional};
use crate::store::fingerprint;

/// The steps that a run takes by direct reads before its first sweep cost this share of that sweep.
const LEAD_SHARE: f64 = 0.05;
/// Steps to watch before judging a pace, and so the steps between two looks at direct reads.
const PACE_STEPS: u64 = 8;
/// Ranks settle each choice through scratch, so they look only about this often.
const SHARED_DIRECT_S: f64 = 2.0;
/// How many of those choices are kept for ranks that are behind.
const KEPT_CHOICES: usize = 4;
/// Direct reads that take so many times as long as foretold show that the disk has changed.
const CHANGED_FACTOR: f64 = 1.5;
const LONG_SWEEP_S: f64 = 4.0;
const RATES_LIFE: Duration = Duration::from_secs(30);
/// After so many windows, and after each doubling, what direct reads once cost no longer counts.
const FORGETTING_WINDOWS: u64 = 4;

struct Stretch {
    steps: Range<u64>,
    window: Option<Arc<Window>>,
}

impl Stretch {
    fn direct(steps: Range<u64>) -> Self {
        Self { steps, window: None }
    }
}

/// What the first rank to come to a step chose, which the others follow.
#[derive(Serialize, Deserialize)]
enum Choice {
    Direct {
        steps: u64,
    },
    /// With the name of each lookup's hot set.
    Window(WindowPlan, Vec<(String, u64)>),
}

/// It is handed on from pass to pass, since windows span epochs.
pub struct Schedule {
    pub run: Arc<Run>,
    /// Whether a pass is going through it.
    pub is_taken: bool,
    allowance: Allowance,
    survey: Option<Survey>,
    history: History,
    /// The disk as it was measured again, and when.
    rates: Option<(Rates, Instant)>,
    make_factor: Option<f64>,
    windows_used: u64,
    /// The step at which the run began, and the next to be taken.
    first: u64,
    now: u64,
    current: Stretch,
    next: Option<Stretch>,
    /// When the current window was first seen ready, and at which step.
    pace: Option<(Instant, u64)>,
    choices: VecDeque<Entry>,
}

impl Schedule {
    pub fn new(run: Run, allowance: Allowance) -> Self {
        let now = run.pass.epoch * run.rounds() + run.pass.first_step;
        let (survey, history, rates, make_factor, windows_used, next, pace, choices) =
            Default::default();
        let (run, first, current) = (Arc::new(run), now, Stretch::direct(now..now));
        Self {
            run,
            is_taken: false,
            allowance,
            survey,
            history,
            rates,
            make_factor,
            windows_used,
            first,
            now,
            current,
            next,
            pace,
            choices,
        }
    }

    /// Readies it for a pass that starts at the step `now`.
    pub fn resume(&mut self, now: u64, allowance: Allowance) {
        let holds = |stretch: &Stretch| stretch.steps.contains(&now);
        let stretches = || [&self.current].into_iter().chain(&self.next);
        let has_failed =
            stretches().any(|of| of.window.as_ref().is_some_and(|of| of.failure().is_some()));
        if has_failed || (now != self.now && !stretches().any(holds)) {
            (self.first, self.current, self.next) = (now, Stretch::direct(now..now), None);
        }
        (self.now, self.allowance, self.pace) = (now, allowance, None);
    }

    /// Notes that the step `now` is taken with direct reads, while hot files are being filled.
    pub fn skip(&mut self, now: u64) {
        self.now = now + 1;
    }

    /// The window to be made in the sweep that fills a hot file, if the run is to begin with one.
    pub fn first_window(&mut self, io: &Io, outlook: Outlook) -> Result<Option<Arc<Window>>> {
        if !self.current.steps.is_empty()
            || self.run.end(self.first).is_some_and(|end| self.now >= end)
        {
            return Ok(None);
        }
        let stretch = self.stretch_holding(io, self.now, &outlook)?;
        let window = stretch.window.clone();
        if window.is_some() || self.is_shared() {
            self.current = stretch;
        }
        Ok(window)
    }

    /// The window that holds the step `now`, if it is to be packed. Steps come in order.
    pub fn window(
        &mut self,
        io: &Io,
        now: u64,
        residency: &Arc<Residency>,
    ) -> Result<Option<Arc<Window>>> {
        self.now = now + 1;
        if !self.current.steps.contains(&now) {
            // Memory may have come back since it was planned.
            let is_shared = self.is_shared();
            self.next.take_if(|next| {
                !is_shared && next.window.as_ref().is_some_and(|of| of.is_outgrown(residency))
            });
            self.current = match self.next.take().filter(|next| next.steps.contains(&now)) {
                Some(next) => next,
                None => self.open(io, now, &residency.clone().into())?,
            };
            self.pace = None;
        }
        let Some(window) = self.current.window.clone() else {
            self.run.reused.clear();
            return Ok(None);
        };
        window.start(residency, self.allowance);
        let end = self.current.steps.end;
        if window.is_ready() {
            self.make_factor = window.make_factor().or(self.make_factor);
            let is_last = self.run.end(now) == Some(end);
            if !is_last {
                self.prepare_next(io, &window, residency)?;
            }
            if is_last || self.next.as_ref().is_some_and(|next| next.window.is_none()) {
                self.run.reused.clear();
            }
        }
        if now + 1 == end {
            // Its last batches hold it now, so its scratch is freed as soon as they are read.
            self.current = Stretch::direct(end..end);
            self.windows_used += 1;
            if self.windows_used >= FORGETTING_WINDOWS && self.windows_used.is_power_of_two() {
                self.history = History::default();
            }
        }
        Ok(Some(window))
    }

    /// Plans what follows `window`, and starts it as late as still lets it be ready in time, since
    /// the run may end first.
    fn prepare_next(&mut self, io: &Io, window: &Window, residency: &Arc<Residency>) -> Result<()> {
        let (now, end) = (self.now - 1, self.current.steps.end);
        let &mut (since, first) = self.pace.get_or_insert((Instant::now(), now));
        let step_s = since.elapsed().as_secs_f64() / (now - first).max(1) as f64;
        let watched_steps = PACE_STEPS.min(window.plan.steps / 8).max(1);
        if self.next.is_none() && (now - first >= watched_steps || now + 1 == end) {
            let after = Some((window, Present { bytes: window.plan.bytes, step_s }));
            self.next = Some(self.stretch(io, end, after, &residency.clone().into())?);
        }
        if let Some(next) = self.next.as_ref().and_then(|next| next.window.as_ref())
            && !next.plan.waits
            && (step_s * (end - now) as f64
                <= 1.25 * next.plan.make_s * self.make_factor.unwrap_or(1.0)
                || now + 1 == end)
        {
            next.start(residency, self.allowance);
        }
        Ok(())
    }

    /// A run's first steps are read directly, so that a look at one batch sweeps nothing.
    fn open(&mut self, io: &Io, now: u64, outlook: &Outlook) -> Result<Stretch> {
        let stretch = self.stretch_holding(io, now, outlook)?;
        let is_free = now == self.first && self.run.hints.plan.is_none() && !self.is_shared();
        let Some((window, survey)) =
            stretch.window.as_ref().zip(self.survey.as_ref()).filter(|_| is_free)
        else {
            return Ok(stretch);
        };
        let lead = (LEAD_SHARE * window.plan.make_s / survey.estimates.direct_s(1)) as u64;
        let lead = lead.min(PACE_STEPS - 1).min(stretch.steps.end - now - 1);
        Ok(if lead == 0 || window.has_started() {
            stretch
        } else {
            Stretch::direct(now..now + lead)
        })
    }

    fn is_shared(&self) -> bool {
        self.run.ranks() > 1
    }

    /// Ranks come to their first choice at different steps, so each goes through the same ones.
    fn stretch_holding(&mut self, io: &Io, now: u64, outlook: &Outlook) -> Result<Stretch> {
        let mut start = if self.is_shared() { self.current.steps.end.min(now) } else { now };
        loop {
            let stretch = self.stretch(io, start, None, outlook)?;
            if stretch.steps.contains(&now) {
                return Ok(stretch);
            }
            start = stretch.steps.end;
        }
    }

    fn stretch(
        &mut self,
        io: &Io,
        start: u64,
        after: Option<(&Window, Present)>,
        outlook: &Outlook,
    ) -> Result<Stretch> {
        let run = self.run.clone();
        if let Some(window) = run.windows.holding(&run, start).filter(|of| of.failure().is_none()) {
            return Ok(Stretch { steps: start..window.steps.end, window: Some(window) });
        }
        let situation =
            self.situation(start, after.map(|(_, present)| present).unwrap_or_default());
        let mut choice = match self.decide(io, &situation, outlook)? {
            None => Choice::Direct { steps: self.direct_steps() },
            Some(plan) => {
                let hot = run.demand.lookups.iter().map(|of| outlook.of(&of.table));
                Choice::Window(plan, hot.map(|set| (set.name().0.into(), set.count)).collect())
            }
        };
        if self.is_shared() && self.survey.as_ref().is_some_and(|of| of.estimates.has_cold_rows()) {
            choice = self.agree(io, start, choice)?;
        }
        let (plan, names) = match choice {
            Choice::Direct { steps } => return Ok(Stretch::direct(start..start + steps)),
            Choice::Window(plan, names) => (plan, names),
        };
        let hot = run.demand.lookups.iter().zip(names).map(|(lookup, (ranking, count))| {
            let own = outlook.of(&lookup.table);
            if count == 0 || own.name().0 == ranking { HotSet { count, ..own } } else { own }
        });
        let before = after.filter(|_| plan.waits).and_then(|(window, _)| window.folder());
        let window = Window::new(&run, start, plan, hot.collect(), before);
        Ok(Stretch { steps: window.steps.clone(), window: Some(window) })
    }

    fn situation(&self, start: u64, present: Present) -> Situation {
        let (forced, rounds, end) = (self.run.hints.plan, self.run.rounds(), self.run.end(start));
        Situation { forced, rounds, start, taken: start.saturating_sub(self.first), end, present }
    }

    fn direct_steps(&self) -> u64 {
        let step_s = self.survey.as_ref().map_or(0.0, |survey| survey.estimates.direct_s(1));
        let is_costly = self.is_shared() && step_s > 0.0;
        if is_costly {
            ((SHARED_DIRECT_S / step_s) as u64).clamp(PACE_STEPS, 1 << 14)
        } else {
            PACE_STEPS
        }
    }

    /// It also has the disks measured.
    pub fn estimates(&mut self, io: &Io, outlook: &Outlook) -> Result<Estimates> {
        Ok(self.survey(io, outlook)?.estimates.clone())
    }

    /// The estimates for `outlook`, corrected by what the run has shown.
    fn survey(&mut self, io: &Io, outlook: &Outlook) -> Result<&mut Survey> {
        let (run, allowance) = (&self.run, self.allowance);
        let (probes, demand, ranks, threads) =
            (&*run.probes, &*run.demand, run.ranks(), run.threads);
        let surveyor = Surveyor { io, probes, demand, ranks, threads, allowance };
        self.survey.take_if(|of| {
            !Arc::ptr_eq(&of.outlook.residency, &outlook.residency)
                || of.outlook.coming.is_some()
                || outlook.coming.is_some()
        });
        let survey = match &mut self.survey {
            Some(survey) => survey,
            none => none.insert(surveyor.survey(outlook.clone())?),
        };
        let totals = run.stats.lock().direct;
        self.history.note(Instant::now(), totals);
        self.history.correct(&mut survey.estimates);
        self.rates.take_if(|(_, at)| at.elapsed() > RATES_LIFE);
        survey.estimates.observed.rates = self.rates.map(|(rates, _)| rates);
        survey.estimates.observed.make_factor = self.make_factor;
        surveyor.survey_scratch(survey, run.hints.plan, run.windows.other_bytes(run))?;
        Ok(survey)
    }

    fn decide(
        &mut self,
        io: &Io,
        situation: &Situation,
        outlook: &Outlook,
    ) -> Result<Option<WindowPlan>> {
        let Survey { estimates, largest, .. } = self.survey(io, outlook)?;
        let has_changed = estimates.direct_s(1) > CHANGED_FACTOR * estimates.probed_direct_s();
        let plan = decide(estimates, situation);
        // A long sweep is not begun on the word of an old probe. The disk may have been busy then,
        // and one that has slowed for scattered reads may have slowed for a sweep too.
        let is_in_doubt = plan.is_some_and(|plan| has_changed || plan.make_s > LONG_SWEEP_S);
        let is_open = situation.forced.is_none()
            && situation.present.bytes == 0
            && estimates.observed.rates.is_none();
        let Some(table) = largest.clone().filter(|_| is_in_doubt && is_open) else {
            return Ok(plan);
        };
        self.rates = Some((self.run.probes.measure_again(io, &table)?, Instant::now()));
        self.survey = None;
        Ok(decide(&self.survey(io, outlook)?.estimates, situation))
    }

    /// The choice of the first rank to come to the step `start`. Without scratch it is this one's.
    fn agree(&mut self, io: &Io, start: u64, own: Choice) -> Result<Choice> {
        let (run, shard) = (&self.run, self.run.pass.shard);
        let steps = (run.pass.seed, start, run.rounds(), run.end(start), shard.host(), shard.world);
        let key = fingerprint(&(run.demand.source.fingerprint(), run.demand.lookups.len(), steps));
        let open = |choice: serde_json::Value, entry| {
            Ok(serde_json::from_value(choice).ok().map(|choice| (choice, entry)))
        };
        let first = run
            .probes
            .scratch
            .obtain(io, (Kind::Plan, &key), 0, open, |_| Ok(serde_json::json!(own)));
        let Some((choice, entry)) = optional(io, first, None)? else { return Ok(own) };
        self.choices.push_front(entry);
        self.choices.truncate(KEPT_CHOICES);
        Ok(choice)
    }

    pub fn forecast(&mut self, io: &Io, residency: Arc<Residency>) -> Result<Forecast> {
        let situation = self.situation(self.now, Present::default());
        let survey = self.survey(io, &residency.into())?;
        Ok(forecast(&survey.estimates, &situation, survey.obstacle.clone()))
    }
}
