//! Bytes in flight. Each stage takes them in the order of the batches, and the consumer gives them
//! back by moving on, so a wait here always ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Result;
use crate::base::progress::{Monitor, TICK};
use crate::base::sync::{Mutex, Signal};
use crate::budget::{Allowance, Sizes};

/// So few cold rows are always read ahead.
const SMALL_BYTES: u64 = 64 << 10;

#[derive(Default)]
struct Gate {
    limit_bytes: AtomicU64,
    used_bytes: Mutex<u64>,
    freed: Signal,
}

impl Gate {
    /// What is alone passes, whatever its size.
    fn pass(self: &Arc<Self>, monitor: &Monitor, bytes: u64) -> Result<Permit> {
        let mut used = self.used_bytes.lock();
        while *used > 0 && *used + bytes > self.limit_bytes.load(Relaxed) {
            monitor.check()?;
            used = self.freed.wait(used, TICK);
        }
        *used += bytes;
        Ok(Permit { gate: self.clone(), bytes })
    }
}

pub struct Permit {
    gate: Arc<Gate>,
    bytes: u64,
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.gate.used_bytes.lock() -= self.bytes;
        self.gate.freed.notify();
    }
}

/// One tenant's limits, which follow its share of the budget while it runs.
#[derive(Default)]
pub struct Admission {
    structure: Arc<Gate>,
    staged: Arc<Gate>,
    rows: Arc<Gate>,
    /// What a batch is allowed for before it has been sampled.
    structure_bytes: AtomicU64,
    waited_ns: AtomicU64,
}

impl Admission {
    pub fn allow(&self, sizes: &Sizes, allowance: &Allowance) {
        self.structure_bytes.store(sizes.structure, Relaxed);
        self.structure.limit_bytes.store(sizes.structure_bytes(allowance), Relaxed);
        self.staged.limit_bytes.store(allowance.staged_bytes.max(4 * SMALL_BYTES), Relaxed);
        self.rows.limit_bytes.store(sizes.rows_bytes(allowance), Relaxed);
    }

    pub fn to_sample(&self, monitor: &Monitor) -> Result<Permit> {
        self.structure.pass(monitor, self.structure_bytes.load(Relaxed))
    }

    /// `None` if there is no room to read so much ahead.
    pub(super) fn to_stage(&self, monitor: &Monitor, bytes: u64) -> Result<Option<Permit>> {
        (bytes <= self.staged.limit_bytes.load(Relaxed))
            .then(|| self.staged.pass(monitor, bytes))
            .transpose()
    }

    pub fn to_gather(&self, monitor: &Monitor, bytes: u64) -> Result<Permit> {
        self.rows.pass(monitor, bytes)
    }

    pub(super) fn add_wait(&self, time: Duration) {
        self.waited_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// How long the consumer has waited, its present wait included.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.waited_ns.load(Relaxed))
    }
}
