//! Rows in order of how often batches ask for them.
//!
//! Rows of nearly equal score form a *tier* and keep their order within it. So ranking is a
//! counting sort, and one ordered sweep of a column writes every tier of its hot file in order.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Resident, Table};
use crate::Result;
use crate::budget::Tier;
use crate::io::{Io, OutputFile};
use crate::memory::Bytes;
use crate::scratch::{Kind, Scratch, optional};
use crate::store::{ArrayEntry, ArrayWriter, Dtype, fingerprint};

/// A float's exponent and top three bits: eight tiers for each halving of the score.
const TIER_SHIFT: u32 = 20;
const TIERS: usize = 8 * 28;

/// What a column's rows stand for. Columns of one space share a ranking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Nodes(usize),
    /// The rows of a relation that owns its rows.
    Edges(usize),
    /// The blocks of an adjacency on disk, named after its sources.
    Blocks(u64),
}

impl Space {
    pub fn blocks_of(sources: &Table) -> Self {
        Self::Blocks(xxhash_rust::xxh3::xxh3_64(sources.key().as_bytes()))
    }
}

pub struct Ranking {
    pub id: String,
    /// How many seeds the loader that made it has.
    pub seeds: u64,
    pub tiers: Vec<Tier>,
    slots: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Index {
    id: String,
    seeds: u64,
    tiers: Vec<Tier>,
    slots: ArrayEntry,
}

fn tier_of(score: f32) -> usize {
    let below_one = 1f32.to_bits() - score.clamp(0.0, 1.0).abs().to_bits().min(1f32.to_bits());
    ((below_one >> TIER_SHIFT) as usize).min(TIERS - 1)
}

impl Ranking {
    pub const MAX_ROWS: u64 = u32::MAX as u64;

    pub fn new(scores: Vec<f32>, seeds: u64) -> Self {
        assert!(scores.len() as u64 <= Self::MAX_ROWS);
        let mut tiers = vec![Tier::default(); TIERS];
        for &score in &scores {
            let tier = &mut tiers[tier_of(score)];
            tier.rows += 1;
            tier.score += f64::from(score);
        }
        let mut next = Vec::with_capacity(TIERS);
        tiers.iter().fold(0, |start, tier| {
            next.push(start);
            start + tier.rows as u32
        });
        let mut slots: Vec<u32> = bytemuck::cast_vec(scores);
        for slot in &mut slots {
            let next = &mut next[tier_of(f32::from_bits(*slot))];
            *slot = *next;
            *next += 1;
        }
        tiers.retain(|tier| tier.rows > 0);
        tiers.iter_mut().for_each(|tier| tier.score /= tier.rows as f64);
        Self { id: fingerprint(&slots), seeds, tiers, slots: Bytes::from_vec(slots) }
    }

    /// The ranking that scratch keeps for the table's rows, unless it was made from fewer than
    /// `seeds` seeds. If scratch fails, it is made in memory.
    pub fn obtain(
        io: &Io,
        scratch: &Scratch,
        (table, space): (&Table, Space),
        seeds: u64,
        score: impl Fn() -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let rows = table.rows();
        let open = |index: Index, entry| {
            if index.seeds < seeds {
                return Ok(None);
            }
            let slots = Resident::map_entry(io, &entry, &index.slots)?.hold_all(io)?;
            Ok(Some(Self { id: index.id, seeds: index.seeds, tiers: index.tiers, slots }))
        };
        let build = |folder: &Path| {
            let Self { id, tiers, slots, .. } = Self::new(score()?, seeds);
            let file = OutputFile::create_cached(io, &folder.join("slots.bin"), 4 * rows)?;
            let mut writer = ArrayWriter::bare(file, Dtype::Uint32, ArrayWriter::BUFFER_BYTES)?;
            writer.push(&slots)?;
            Ok(Index { id, seeds, tiers, slots: writer.finish(vec![rows])? })
        };
        let key = fingerprint(&(table.owner(), space));
        let kept = scratch.obtain(io, (Kind::Ranks, &key), 4 * rows, open, build);
        optional(io, kept, None)?.map_or_else(|| Ok(Self::new(score()?, seeds)), Ok)
    }

    /// Each row's place in a hot file.
    pub fn slots(&self) -> &[u32] {
        self.slots.cast()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hotter_rows_rank_first_and_ties_keep_their_order() {
        let ranking = Ranking::new(vec![0.0, 0.5, 0.01, 3.0, 0.5, f32::NAN], 1);
        assert_eq!(ranking.slots()[..5], [5, 2, 4, 0, 3]);
    }
}
