//! Rows in order of how often batches ask for them.
//!
//! Rows of nearly equal score form a *tier* and keep their order within it. So ranking is a
//! counting sort, and one ordered sweep of a column writes every tier of its hot file in order.

use std::hash::Hash;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Resident;
use crate::Result;
use crate::base::error::Kind;
use crate::io::Io;
use crate::memory::Bytes;
use crate::scratch::Scratch;
use crate::store::{ArrayEntry, ArrayWriter, Dtype, fingerprint};

/// A float's exponent and top three bits: eight tiers for each halving of the score.
const TIER_SHIFT: u32 = 20;
const TIERS: usize = 8 * 28;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tier {
    pub rows: u64,
    /// The mean share of batches that ask for one of its rows.
    pub score: f64,
}

pub struct Ranking {
    pub id: String,
    /// How many seeds the loader that made it has.
    pub seeds: u64,
    pub tiers: Vec<Tier>,
    ranks: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Index {
    id: String,
    seeds: u64,
    tiers: Vec<Tier>,
    ranks: ArrayEntry,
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
        let mut ranks: Vec<u32> = bytemuck::cast_vec(scores);
        for rank in &mut ranks {
            let next = &mut next[tier_of(f32::from_bits(*rank))];
            *rank = *next;
            *next += 1;
        }
        tiers.retain(|tier| tier.rows > 0);
        tiers.iter_mut().for_each(|tier| tier.score /= tier.rows as f64);
        Self { id: fingerprint(&ranks), seeds, tiers, ranks: Bytes::from_vec(ranks) }
    }

    /// The ranking kept in scratch under `key`, unless it was made from fewer than `seeds` seeds.
    /// If scratch fails, it is made in memory.
    pub fn obtain(
        io: &Io,
        scratch: &Scratch,
        key: impl Hash,
        (rows, seeds): (u64, u64),
        score: impl Fn() -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let open = |index: Index, entry| {
            if index.seeds < seeds {
                return Ok(None);
            }
            let ranks = Resident::map_entry(io, &entry, &index.ranks)?.hold_all(io)?;
            Ok(Some(Self { id: index.id, seeds: index.seeds, tiers: index.tiers, ranks }))
        };
        let build = |folder: &Path| {
            let Self { id, tiers, ranks, .. } = Self::new(score()?, seeds);
            let mut writer = ArrayWriter::bare(
                io,
                &folder.join("ranks.bin"),
                Dtype::Uint32,
                ArrayWriter::BUFFER_BYTES,
            )?;
            writer.push(&ranks)?;
            Ok(Index { id, seeds, tiers, ranks: writer.finish(vec![rows])? })
        };
        match scratch.obtain(io, ("ranks", &fingerprint(&key)), 4 * rows, open, build) {
            Err(e) if [Kind::Io, Kind::Missing].contains(&e.kind) => Ok(Self::new(score()?, seeds)),
            result => result,
        }
    }

    /// Each row's place in a hot file.
    pub fn ranks(&self) -> &[u32] {
        self.ranks.cast()
    }
}

/// How many rows each column, given as its tiers and its row width, keeps within `bytes`.
/// A miss costs one read whatever the width, so the most requests per byte go first.
pub fn share_out(columns: &[(&[Tier], usize)], mut bytes: u64) -> Vec<u64> {
    let mut offers = Vec::new();
    for (column, &(tiers, width)) in columns.iter().enumerate() {
        offers.extend(tiers.iter().map(|tier| (tier.score / width as f64, column, tier.rows)));
    }
    offers.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut counts = vec![0; columns.len()];
    for (_, column, rows) in offers {
        let width = columns[column].1 as u64;
        let taken = rows.min(bytes / width.max(1));
        counts[column] += taken;
        bytes -= taken * width;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hotter_rows_rank_first_and_ties_keep_their_order() {
        let ranking = Ranking::new(vec![0.0, 0.5, 0.01, 3.0, 0.5, f32::NAN], 1);
        assert_eq!(ranking.ranks()[..5], [5, 2, 4, 0, 3]);
    }

    #[test]
    fn narrow_columns_get_memory_first() {
        let tiers = [Tier { rows: 10, score: 0.5 }, Tier { rows: 90, score: 0.1 }];
        assert_eq!(share_out(&[(&tiers, 1000), (&tiers, 10)], 6000), [5, 100]);
    }
}
