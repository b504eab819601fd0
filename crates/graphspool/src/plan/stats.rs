//! What a loader has done so far.

use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct Stats {
    pub batches: u64,
    /// Rows of all columns in those batches, and how many of them were not resident.
    pub rows: u64,
    pub misses: u64,
    pub reads: u64,
    pub bytes_read: u64,
    /// Batches whose cold rows came from a pack.
    pub packed_batches: u64,
    pub backend: Option<&'static str>,
    pub wait: Waits,
    #[serde(skip)]
    pub direct: DirectReads,
}

/// The batches that were read directly, which the planner learns from.
#[derive(Clone, Copy, Default)]
pub struct DirectReads {
    pub batches: u64,
    /// How long their reads took, and how long the consumer waited for those.
    pub read_s: f64,
    pub waited_s: f64,
}

impl DirectReads {
    pub fn add(&mut self, more: Self) {
        self.batches += more.batches;
        self.read_s += more.read_s;
        self.waited_s += more.waited_s;
    }

    pub fn since(self, before: Self) -> Self {
        let (batches, read_s) = (self.batches - before.batches, self.read_s - before.read_s);
        Self { batches, read_s, waited_s: self.waited_s - before.waited_s }
    }
}

/// Seconds that the consumer waited, by the stage that its batch was in.
#[derive(Clone, Default, Serialize)]
pub struct Waits {
    pub prepare: f64,
    pub sample: f64,
    pub read: f64,
    pub gather: f64,
}
