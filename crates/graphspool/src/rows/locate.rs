//! Which of a batch's rows are resident, and which must be read.

use std::sync::Arc;

use super::Ranking;
use crate::Result;
use crate::memory::{Buffer, Bytes, Pool, prefetch};

/// How much of a table is resident.
#[derive(Clone)]
pub enum Place {
    Cold,
    Whole(Bytes),
    /// The first `count` rows of `rows`, which is in the ranking's order or else the table's own.
    Hot {
        ranking: Option<Arc<Ranking>>,
        rows: Bytes,
        count: u64,
    },
}

/// A slot below the number of resident rows is one of them. The rest count on into `cold`.
pub struct Located {
    hot: Option<(Bytes, usize)>,
    /// Absent when the rows are their own slots.
    slots: Option<Buffer>,
    /// Ascending, without repeats.
    pub cold: Vec<u64>,
    /// How many of the requested rows, repeats included, are not resident.
    pub misses: u64,
}

impl Place {
    /// Names the set of resident rows.
    pub fn key(&self) -> (&str, u64) {
        match self {
            Self::Cold => ("", 0),
            Self::Whole(_) => ("", u64::MAX),
            Self::Hot { ranking, count, .. } => (ranking.as_ref().map_or("", |r| &r.id), *count),
        }
    }

    pub fn resident_rows(&self, of: u64) -> u64 {
        self.key().1.min(of)
    }

    pub fn row(&self, row: u64, width: usize) -> Option<&[u8]> {
        let (bytes, slot) = match self {
            Self::Cold => None,
            Self::Whole(bytes) => Some((bytes, row)),
            Self::Hot { ranking, rows, count } => {
                let rank = ranking.as_ref().map_or(row, |r| r.ranks()[row as usize].into());
                (rank < *count).then_some((rows, rank))
            }
        }?;
        Some(&bytes[slot as usize * width..][..width])
    }

    pub fn locate(&self, rows: &[u64], width: usize, pool: &Pool) -> Result<Located> {
        let (ranks, hot, count) = match self {
            Self::Whole(bytes) => {
                let hot = Some((bytes.clone(), bytes.len()));
                return Ok(Located { hot, slots: None, cold: Vec::new(), misses: 0 });
            }
            Self::Cold => (None, None, 0),
            Self::Hot { ranking, rows, count } => {
                let hot = (rows.clone(), *count as usize * width);
                (ranking.as_deref().map(Ranking::ranks), Some(hot), *count)
            }
        };
        let mut buffer = pool.take(size_of_val(rows))?;
        let slots = buffer.cast_mut::<u64>();
        match ranks {
            Some(ranks) => {
                for (at, slot) in slots.iter_mut().enumerate() {
                    prefetch(ranks, rows.get(at + 32).map_or(0, |&row| row as usize));
                    *slot = ranks[rows[at] as usize].into();
                }
            }
            None => slots.copy_from_slice(rows),
        }
        let missed = (0..rows.len()).filter(|&at| slots[at] >= count);
        let missed: Vec<(u64, usize)> = missed.map(|at| (rows[at], at)).collect();
        let (misses, cold) = (missed.len() as u64, number_cold(missed, count, slots));
        Ok(Located { hot, slots: Some(buffer), cold, misses })
    }
}

/// `missed` has rows and their places in `slots`. Gives the rows slots from `first` on, in
/// ascending order, and returns them in that order.
pub(super) fn number_cold(
    mut missed: Vec<(u64, usize)>,
    first: u64,
    slots: &mut [u64],
) -> Vec<u64> {
    if missed.iter().all(|&(row, _)| row <= u32::MAX.into()) {
        radsort::sort_by_key(&mut missed, |&(row, _)| row as u32);
    } else {
        radsort::sort_by_key(&mut missed, |&(row, _)| row);
    }
    let mut cold = Vec::with_capacity(missed.len());
    for (row, at) in missed {
        if cold.last() != Some(&row) {
            cold.push(row);
        }
        slots[at] = first + cold.len() as u64 - 1;
    }
    cold
}

impl Located {
    pub fn hot(&self) -> &[u8] {
        self.hot.as_ref().map_or(&[], |(bytes, len)| &bytes[..*len])
    }

    /// `rows` are those that were located.
    pub fn slots<'a>(&'a self, rows: &'a [u64]) -> &'a [u64] {
        self.slots.as_ref().map_or(rows, Buffer::cast)
    }
}
