//! Which of a batch's rows are resident, which are in its pack, and which must be read directly.

use super::{HotSet, Ranking};
use crate::Result;
use crate::memory::{Buffer, Pool, prefetch};

/// Where misses lie this close together, a bit for each row takes no more memory than a sort.
const DENSE_ROWS_PER_MISS: u64 = 64;

/// A slot below `hot_rows` is a resident row. The rest count on into `cold`.
pub struct Located {
    pub hot_rows: u64,
    /// Absent when the rows are their own slots.
    slots: Option<Buffer>,
    /// The rows to be read directly, then those of the pack. Each part ascends, without repeats.
    pub cold: Vec<u64>,
    pub first_packed: usize,
    /// How many of the requested rows, repeats included, are not resident.
    pub misses: u64,
}

impl Located {
    /// For a table that is resident whole, in its own order.
    pub fn whole(rows: u64) -> Self {
        Self { hot_rows: rows, slots: None, cold: Vec::new(), first_packed: 0, misses: 0 }
    }

    /// With `unpacked`, there is a pack of all the rows outside that set. It need not be `hot`:
    /// what has been given up since the pack was made is read directly.
    pub fn new(rows: &[u64], hot: &HotSet, unpacked: Option<&HotSet>, pool: &Pool) -> Result<Self> {
        let hot_rows = match unpacked {
            None => hot.count,
            Some(unpacked) if unpacked.has_order_of(hot) => hot.count.min(unpacked.count),
            Some(_) => 0,
        };
        let mut buffer = pool.take(size_of_val(rows))?;
        let slots = buffer.cast_mut::<u64>();
        match hot.ranking.as_deref().map(Ranking::slots).filter(|_| hot_rows > 0) {
            Some(ranked) => {
                for (at, slot) in slots.iter_mut().enumerate() {
                    prefetch(ranked, rows.get(at + 32).map_or(0, |&row| row as usize));
                    *slot = ranked[rows[at] as usize].into();
                }
            }
            None => slots.copy_from_slice(rows),
        }
        // Without a branch, which would be mispredicted for every cold row.
        let (mut missed, mut count) = (Vec::new(), 0);
        for (first, slots) in (0..).step_by(1024).zip(slots.chunks(1024)) {
            missed.resize(count + slots.len(), (0, 0));
            for (at, &slot) in (first..).zip(slots) {
                missed[count] = (rows[at], at);
                count += usize::from(slot >= hot_rows);
            }
        }
        missed.truncate(count);
        let (direct, packed) = match unpacked {
            None => (missed, Vec::new()),
            Some(unpacked) if unpacked.count == hot_rows => (Vec::new(), missed),
            Some(unpacked) => {
                missed.into_iter().partition(|&(row, _)| unpacked.slot(row).is_some())
            }
        };
        let mut cold = number_cold(direct, hot_rows, slots);
        let first_packed = cold.len();
        cold.extend(number_cold(packed, hot_rows + first_packed as u64, slots));
        Ok(Self { hot_rows, slots: Some(buffer), cold, first_packed, misses: count as u64 })
    }

    /// `rows` are those that were located.
    pub fn slots<'a>(&'a self, rows: &'a [u64]) -> &'a [u64] {
        self.slots.as_ref().map_or(rows, Buffer::cast)
    }
}

/// `missed` has rows and their places in `slots`, which ascend. Gives the rows slots from `first` on, in
/// ascending order, and returns them in that order.
pub(super) fn number_cold(
    mut missed: Vec<(u64, usize)>,
    first: u64,
    slots: &mut [u64],
) -> Vec<u64> {
    let end = missed.iter().map(|&(row, _)| row + 1).max().unwrap_or(0);
    let mut cold = Vec::with_capacity(missed.len());
    let mut number = |row: u64, at: usize| {
        if cold.last() != Some(&row) {
            cold.push(row);
        }
        slots[at] = first + cold.len() as u64 - 1;
    };
    if end <= DENSE_ROWS_PER_MISS * missed.len() as u64 {
        return number_dense(&missed, end, first, slots);
    } else if end <= 1 << 32 && missed.last().is_some_and(|&(_, at)| at < 1 << 32) {
        // Half the bytes take half the time to sort.
        let mut keys: Vec<u64> =
            missed.into_iter().map(|(row, at)| row << 32 | at as u64).collect();
        radsort::sort_by_key(&mut keys, |&key| (key >> 32) as u32);
        keys.into_iter().for_each(|key| number(key >> 32, key as u32 as usize));
    } else {
        radsort::sort_by_key(&mut missed, |&(row, _)| row);
        missed.into_iter().for_each(|(row, at)| number(row, at));
    }
    cold
}

/// The same with a bit for each row below `end`, in place of a sort.
fn number_dense(missed: &[(u64, usize)], end: u64, first: u64, slots: &mut [u64]) -> Vec<u64> {
    // The bits of 32 rows, and how many rows come before them.
    let mut words = vec![(0u32, 0u32); end.div_ceil(32) as usize];
    missed.iter().for_each(|&(row, _)| words[row as usize / 32].0 |= 1 << (row % 32));
    let mut cold = Vec::with_capacity(missed.len());
    for (start, (bits, before)) in (0..).step_by(32).zip(&mut words) {
        *before = u32::try_from(cold.len()).expect("a batch has fewer rows");
        let mut left = *bits;
        while left != 0 {
            cold.push(start + u64::from(left.trailing_zeros()));
            left &= left - 1;
        }
    }
    for &(row, at) in missed {
        let (bits, before) = words[row as usize / 32];
        slots[at] = first + u64::from(before + (bits & !(u32::MAX << (row % 32))).count_ones());
    }
    cold
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use super::*;
    use crate::base::random::Random;

    #[test]
    fn cold_rows_are_numbered_in_order_however_far_apart_they_lie() {
        let mut random = Random::new(&[9]);
        for end in [1, 33, 5000, 1 << 20, 1 << 32, 1 << 40] {
            let rows: Vec<u64> = (0..400).map(|_| random.below(end)).chain([end - 1; 2]).collect();
            let mut slots = vec![0; rows.len()];
            let cold = number_cold(rows.iter().copied().zip(0..).collect(), 7, &mut slots);
            assert!(cold.iter().eq(rows.iter().collect::<BTreeSet<_>>()));
            assert!(slots.iter().map(|&slot| cold[slot as usize - 7]).eq(rows));
        }
    }

    #[test]
    fn a_pack_serves_whatever_is_resident_now() {
        let mut random = Random::new(&[4]);
        let mut ranking =
            || Arc::new(Ranking::new((0..3000).map(|_| random.fraction() as f32).collect(), 0));
        let orders = [None, Some(ranking()), Some(ranking())];
        for _ in 0..200 {
            let rows: Vec<u64> = (0..random.below(2500)).map(|_| random.below(3000)).collect();
            let [hot, unpacked] = [(); 2].map(|()| HotSet {
                ranking: orders[random.below(3) as usize].clone(),
                count: random.below(4) * 900,
            });
            let located = Located::new(&rows, &hot, Some(&unpacked), &Pool::default()).unwrap();
            let pack: BTreeSet<_> =
                rows.iter().filter(|&&row| unpacked.slot(row).is_none()).collect();
            assert!(located.cold[located.first_packed..].iter().eq(pack));
            for (&row, &slot) in rows.iter().zip(located.slots(&rows)) {
                match slot.checked_sub(located.hot_rows) {
                    Some(at) => assert_eq!(located.cold[at as usize], row),
                    None => assert_eq!(hot.slot(row), Some(slot)),
                }
            }
        }
    }
}
