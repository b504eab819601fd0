//! What all the windows of one run have in common, and the list of an engine's windows.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Window;
use super::reused::ReusedFiles;
use crate::base::sync::Mutex;
use crate::io::Io;
use crate::plan::{Demand, Hints, Pass, Probes, Stats};
use crate::sample::Ticket;

/// Passes that follow one another. Its steps count from the start of epoch 0.
pub struct Run {
    /// Where its windows report. They outlive passes.
    pub io: Io,
    pub demand: Arc<Demand>,
    pub hints: Hints,
    /// The first of the passes.
    pub pass: Arc<Pass>,
    pub threads: usize,
    pub probes: Arc<Probes>,
    pub windows: Arc<Windows>,
    pub stats: Arc<Mutex<Stats>>,
    pub reused: ReusedFiles,
}

impl Run {
    pub fn rounds(&self) -> u64 {
        self.pass.rounds(self.demand.source.batches()).max(1)
    }

    pub fn ranks(&self) -> u64 {
        self.pass.shard.host().count() as u64
    }

    /// Whether the steps of `pass` have the batches that this run foresees for them.
    pub fn foresees(&self, pass: &Pass) -> bool {
        let first = &self.pass;
        pass.is_regular()
            && first.is_regular()
            && (pass.seed, pass.shard) == (first.seed, first.shard)
    }

    /// The step past the last that can be foreseen from `now`, if there is one.
    pub fn end(&self, now: u64) -> Option<u64> {
        let epochs =
            if self.pass.is_regular() { self.hints.epochs } else { Some(self.pass.epoch + 1) };
        Some(epochs?.saturating_mul(self.rounds())).filter(|&end| now < end)
    }

    /// The batches of `steps` on every rank of the host, each under its step and rank.
    pub(super) fn tickets(&self, steps: Range<u64>) -> (Vec<(u64, u64)>, Vec<Ticket>) {
        let (usual, rounds) = (self.demand.source.batches(), self.rounds());
        let places = steps.flat_map(|now| self.pass.shard.host().map(move |rank| (now, rank)));
        let ticket = |(now, rank)| self.pass.ticket(usual, now / rounds, now % rounds, rank);
        places.filter_map(|place| Some((place, ticket(place)?))).unzip()
    }
}

/// The windows of all of an engine's runs, so that passes share them and share scratch.
#[derive(Default)]
pub struct Windows(Mutex<Vec<Weak<Window>>>);

impl Windows {
    pub(super) fn add(&self, window: &Arc<Window>) {
        let mut all = self.0.lock();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(window));
    }

    /// Those of runs other than `run`.
    fn others(&self, run: &Arc<Run>) -> impl Iterator<Item = Arc<Window>> {
        let all = self.0.lock().clone();
        all.into_iter().filter_map(|of| of.upgrade()).filter(|of| !Arc::ptr_eq(&of.run, run))
    }

    /// Another run's window that holds the batch of this one's `step`.
    pub(super) fn holding(&self, run: &Arc<Run>, step: u64) -> Option<Arc<Window>> {
        let is_alike =
            |other: &Run| Arc::ptr_eq(&other.demand, &run.demand) && other.foresees(&run.pass);
        self.others(run).find(|window| is_alike(&window.run) && window.steps.contains(&step))
    }

    pub(super) fn other_bytes(&self, run: &Arc<Run>) -> u64 {
        self.others(run).filter(|window| window.has_started()).map(|window| window.plan.bytes).sum()
    }
}
