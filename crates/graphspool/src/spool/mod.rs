//! Batches written ahead. `docs/formats.md` has the layout.

mod census;
mod column;
mod fit;
mod layout;
mod ordering;
mod places;
mod reader;
pub mod record;
mod sharing;
mod size;
mod writer;

use serde::{Deserialize, Serialize};

pub use reader::Spool;
pub use writer::{Order, least_working_bytes, write};

use crate::Result;
use crate::budget::Tier;
use crate::sample::{Array, Folds, Lookup};
use crate::store::{ArrayEntry, Format};

const FORMAT: Format = Format { name: "graphspool-spool", oldest: 1, newest: 2 };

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
    /// For each column. It has an extent for each batch and key, unless its `places` do.
    pub packs: Vec<ArrayEntry>,
    /// For each column whose batches share cold rows: where in `packs` each finds them. Version 1
    /// has none.
    #[serde(default)]
    pub places: Vec<Option<ArrayEntry>>,
}

impl Part {
    fn places_of(&self, column: usize) -> Option<&ArrayEntry> {
        self.places.get(column)?.as_ref()
    }
}

/// The most bytes that any batch has, for the budget of a replay.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Largest {
    pub record_bytes: u64,
    pub rows_bytes: u64,
    pub pack_bytes: u64,
    /// What folding needs for cold rows that were not read ahead. Version 1 does not fold.
    #[serde(default)]
    pub slice_bytes: u64,
}

impl Largest {
    /// Those of one batch, but for its packs.
    fn of(arrays: &[Array], packed: &[Lookup]) -> Result<Self> {
        let (record_bytes, folds) =
            (arrays.iter().map(|array| array.data.len() as u64).sum(), Folds::find(arrays));
        let mut size = Self { record_bytes, ..Self::default() };
        for lookup in packed {
            let (rows, field) =
                (Array::ids(arrays, &lookup.rows).len(), folds.field(arrays, lookup)?);
            size.record_bytes += 16 * rows as u64;
            size.rows_bytes += field.bytes() as u64;
            size.slice_bytes += field.slice_bytes() as u64;
        }
        Ok(size)
    }

    fn cover(&mut self, batch: Self) {
        self.record_bytes = self.record_bytes.max(batch.record_bytes);
        self.rows_bytes = self.rows_bytes.max(batch.rows_bytes);
        self.pack_bytes = self.pack_bytes.max(batch.pack_bytes);
        self.slice_bytes = self.slice_bytes.max(batch.slice_bytes);
    }
}
