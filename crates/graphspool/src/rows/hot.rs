//! The hot file: a dense copy of a column's most requested rows, hottest first.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Packer, Place, Ranking, Resident, Table, pack_record};
use crate::Result;
use crate::io::{Extent, Io, OutputFile};
use crate::memory::Bytes;
use crate::scratch::Scratch;
use crate::store::{ArrayEntry, FileEntry};

#[derive(Serialize, Deserialize)]
struct Index {
    ranking: String,
    rows: ArrayEntry,
}

pub struct HotFile {
    pub ranking: Arc<Ranking>,
    pub resident: Arc<Resident>,
    rows: u64,
    row_bytes: u64,
}

/// Calls `push` with the request, in order, for each of the first `count` rows of the ranking.
/// Tier `t` is list `t`.
pub fn push_hot_rows(
    ranking: &Ranking,
    count: u64,
    mut push: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let ends = ranking.tiers.iter().scan(0, |end, tier| {
        *end += tier.rows;
        Some(*end)
    });
    let ends: Vec<u64> = ends.collect();
    let ranks = ranking.ranks().iter().map(|&rank| u64::from(rank)).zip(0..);
    ranks.filter(|&(rank, _)| rank < count).try_for_each(|(rank, row)| {
        push(pack_record(row, ends.partition_point(|&end| end <= rank)))
    })
}

/// A hot file that is about to be filled.
pub struct HotJob<'a> {
    pub table: &'a Arc<Table>,
    pub ranking: &'a Arc<Ranking>,
    pub file: &'a OutputFile,
    pub rows: u64,
    /// How many of them will be resident.
    pub held: u64,
    pub memory_bytes: u64,
}

impl HotJob<'_> {
    fn sweep(&self, io: &Io) -> Result<Vec<Extent>> {
        let &Self { table, ranking, file, rows, memory_bytes, .. } = self;
        let label = format!("copying the hot rows of {}", table.label);
        let task = io.monitor.task(label, rows * table.row_bytes as u64, "B");
        let tiers = HotFile::layout(ranking, rows, table.row_bytes).into_iter();
        let lists = tiers.map(|(offset, bytes)| (file, Extent::at(offset), bytes));
        let mut packer = Packer::new(io, table, lists.collect(), memory_bytes)?;
        let mut records = Vec::new();
        push_hot_rows(ranking, rows, |record| {
            records.push(record);
            if records.len() == 1 << 16 {
                packer.pack(&std::mem::take(&mut records), &task)?;
            }
            Ok(())
        })?;
        packer.pack(&records, &task)?;
        packer.flush()
    }
}

impl HotFile {
    /// Where each tier of a hot file of `count` rows starts, and its bytes.
    pub fn layout(ranking: &Ranking, count: u64, row_bytes: usize) -> Vec<(u64, u64)> {
        let tiers = ranking.tiers.iter().scan(0, |start, tier| {
            let (first, rows) = (*start, tier.rows.min(count - *start));
            *start += rows;
            Some((first * row_bytes as u64, rows * row_bytes as u64))
        });
        tiers.collect()
    }

    /// Whether it is near enough to `count` rows not to be worth another sweep.
    pub fn serves(&self, ranking: &Ranking, count: u64) -> bool {
        self.ranking.id == ranking.id && self.rows >= count - count / 32
    }

    /// Opens or builds a file of about `count` rows, and reads in the first `held` of them.
    /// `share` may fill the file in a sweep of its own, and then returns the tiers.
    pub fn obtain(
        io: &Io,
        scratch: &Scratch,
        (table, ranking): (&Arc<Table>, &Arc<Ranking>),
        (count, held): (u64, u64),
        memory_bytes: u64,
        share: impl FnOnce(&HotJob) -> Result<Option<Vec<Extent>>>,
    ) -> Result<Self> {
        let row_bytes = table.row_bytes as u64;
        let open = |index: Index, entry| {
            let resident = Resident::map_entry(io, &entry, &index.rows)?;
            let file =
                Self { ranking: ranking.clone(), resident, rows: index.rows.rows(), row_bytes };
            if index.ranking != ranking.id || !file.serves(ranking, count) {
                return Ok(None);
            }
            file.hold(io, held)?;
            Ok(Some(file))
        };
        let build = |folder: &Path| {
            let file = &OutputFile::create(io, &folder.join("rows.bin"))?;
            file.reserve(count * row_bytes)?;
            let job =
                HotJob { table, ranking, file, rows: count, held: held.min(count), memory_bytes };
            let extents = share(&job)?.map_or_else(|| job.sweep(io), Ok)?;
            let file = FileEntry::seal(file)?;
            let rows = ArrayEntry {
                dtype: table.dtype,
                shape: table.shape_of(count),
                file,
                extents,
                units: None,
            };
            Ok(Index { ranking: ranking.id.clone(), rows })
        };
        scratch.obtain(io, ("hot", table.key()), count * row_bytes, open, build)
    }

    /// Keeps at most `count` rows in memory.
    pub fn hold(&self, io: &Io, count: u64) -> Result<Place> {
        let count = count.min(self.rows);
        self.resident.hold(io, count * self.row_bytes)?;
        let rows = Bytes::new(self.resident.clone());
        Ok(Place::Hot { ranking: Some(self.ranking.clone()), rows, count })
    }
}
