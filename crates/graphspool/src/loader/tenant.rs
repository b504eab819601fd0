//! A tenant is whatever holds part of the budget while it runs: a pass, a loader's calls, or a job
//! such as building an index.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use crate::base::sync::Mutex;
use crate::budget::{Allowance, Need, Sizes};
use crate::pipeline::Admission;
use crate::plan::Demand;
use crate::window::Schedule;
use crate::{Error, Result};

/// A tenant may go while the ledger is locked, so it only leaves a sign here.
#[derive(Default)]
pub struct Departures {
    pub is_unseen: AtomicBool,
    pub latest: Mutex<Option<Instant>>,
}

impl Departures {
    fn note(&self) {
        *self.latest.lock() = Some(Instant::now());
        self.is_unseen.store(true, Relaxed);
    }
}

/// A tenant that makes batches, on each of `ranks` processes.
pub struct Flight {
    pub demand: Arc<Demand>,
    pub ranks: u64,
    /// The largest batch that it has room for.
    pub sizes: Mutex<Sizes>,
    /// Held while room is being made for a larger one.
    pub growing: Mutex<()>,
    /// Its share of the budget.
    pub allowance: Mutex<Allowance>,
    pub admission: Arc<Admission>,
    /// Its windows, of which the first may be made in the sweep that fills a hot file.
    pub schedule: OnceLock<Weak<Mutex<Schedule>>>,
    /// What the filler met in a table that it reads.
    pub failure: OnceLock<Error>,
    departures: Arc<Departures>,
}

impl Flight {
    pub fn new(
        demand: &Arc<Demand>,
        sizes: Sizes,
        ranks: u64,
        departures: &Arc<Departures>,
    ) -> Self {
        let (growing, admission, schedule, failure) = Default::default();
        let (demand, departures) = (demand.clone(), departures.clone());
        Self {
            demand,
            ranks,
            sizes: sizes.into(),
            growing,
            allowance: Allowance::LEAST.into(),
            admission,
            schedule,
            failure,
            departures,
        }
    }

    pub fn least_bytes(&self) -> u64 {
        self.ranks * self.sizes.lock().least_bytes()
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.departures.note();
    }
}

/// Any other tenant. It cannot shrink once it runs, so from then on it needs just what it got.
pub struct Job {
    pub need: Mutex<Need>,
    /// Whether it takes turns with other tenants when there is no room for both.
    pub waits: bool,
    pub departures: Arc<Departures>,
}

impl Drop for Job {
    fn drop(&mut self) {
        crate::memory::trim_heap();
        self.departures.note();
    }
}
