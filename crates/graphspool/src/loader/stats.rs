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
}

/// Seconds that the consumer waited, by the stage that its batch was in.
#[derive(Clone, Default, Serialize)]
pub struct Waits {
    pub prepare: f64,
    pub sample: f64,
    pub read: f64,
    pub gather: f64,
}
