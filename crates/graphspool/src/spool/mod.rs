//! Batches written ahead. `docs/formats.md` has the layout.

mod census;
mod layout;
mod reader;
pub mod record;
mod writer;

use serde::{Deserialize, Serialize};

pub use reader::Spool;
pub use writer::{Order, least_working_bytes, write};

use crate::budget::Tier;
use crate::store::{ArrayEntry, Format};

const FORMAT: Format = Format { name: "graphspool-spool", oldest: 1, newest: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub id: String,
    pub epochs: u64,
    /// In each epoch. Batch `b` lies in part `b` modulo the number of parts.
    pub batches: u64,
    /// How the Python package names and groups the fields.
    pub layout: serde_json::Value,
    /// The keys of the arrays at the start of each record.
    pub keys: Vec<String>,
    pub columns: Vec<Column>,
    pub parts: Vec<Part>,
    pub largest: Largest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Column {
    /// The fields of a batch that are its rows. A record has an array of slots for each.
    pub keys: Vec<String>,
    pub hot: ArrayEntry,
    pub tiers: Vec<Tier>,
}

/// One rank's batches, epoch after epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// An extent for each batch.
    pub records: ArrayEntry,
    /// For each column, an extent for each batch and key.
    pub packs: Vec<ArrayEntry>,
}

/// The most bytes that any batch has, for the budget of a replay.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Largest {
    pub record_bytes: u64,
    pub rows_bytes: u64,
    pub pack_bytes: u64,
}
