//! How many batches share each copy of a cold row, so that a spool fits. It is arithmetic only.
//!
//! The rows that two batches share lie together, so pairs halve a spool for one more read for each
//! other batch. Every further user of a copy costs up to a read for each row. So copies are shared
//! as little as the room allows, and in wide columns first, where a read saves the most.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ordering::most_shift_bytes;
use super::size::PLACES_ENTRY_BYTES;
use crate::store::Dtype;

/// The size of a request in a temporary file, and what sharing adds to it.
pub const REQUEST_BYTES: u64 = 8;
const SHARED_REQUEST_BYTES: u64 = 40;
/// About how many times fewer reads a saved copy costs in a pair than in a larger group.
const PAIR_GAIN: u64 = 8;

/// How the cold rows of one column are used. A use is one row of one pack.
pub struct Uses {
    pub row_bytes: u64,
    pub packs: u64,
    pub largest_pack_bytes: u64,
    /// How many rows have each number of uses. A row counts in each part by itself.
    pub rows_by_uses: BTreeMap<u64, u64>,
}

/// What decides the size of a spool.
pub struct Survey {
    /// Records, hot rows and the manifest.
    pub fixed_bytes: u64,
    pub parts: u64,
    pub columns: Vec<Uses>,
}

/// A copy serves up to `group` uses, and those of the first rows a few more, until `saved` copies
/// are saved that way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    pub group: u64,
    pub saved: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    /// For each column. Without any, each batch has its own copies.
    pub sharing: Vec<Option<Sharing>>,
    /// The most that the spool takes, and that writing it needs besides.
    pub bytes: u64,
    pub temporary_bytes: u64,
    /// Whether the free space made it smaller than it was allowed to be.
    pub is_short_of_space: bool,
}

#[derive(Clone, Copy)]
pub struct Room {
    pub max_bytes: Option<u64>,
    pub free_bytes: u64,
}

impl Room {
    pub fn holds(&self, fit: &Fit) -> bool {
        fit.bytes <= self.max_bytes.unwrap_or(u64::MAX)
            && fit.bytes + fit.temporary_bytes <= self.free_bytes
    }
}

fn next_group(group: u64) -> u64 {
    group + (group / 4).max(1)
}

impl Sharing {
    /// How many copies the next row gets.
    pub fn take_copies(&mut self, uses: u64) -> u64 {
        let most = uses.div_ceil(self.group);
        let saved = self.saved.min(most - uses.div_ceil(next_group(self.group)));
        self.saved -= saved;
        most - saved
    }
}

impl Uses {
    fn copies(&self, group: u64) -> u64 {
        self.rows_by_uses.iter().map(|(uses, rows)| uses.div_ceil(group) * rows).sum()
    }

    fn bytes(&self, sharing: Option<Sharing>, parts: u64) -> u64 {
        let uses = self.copies(1);
        sharing.map_or(uses * self.row_bytes, |Sharing { group, saved }| {
            (self.copies(group) - saved) * self.row_bytes
                + (uses + self.packs) * Dtype::for_ids(uses).bytes() as u64
                + parts * PLACES_ENTRY_BYTES
        })
    }
}

impl Survey {
    fn fit(&self, sharing: Vec<Option<Sharing>>) -> Fit {
        let columns = || self.columns.iter().zip(&sharing);
        let cold_bytes: u64 = columns().map(|(of, &sharing)| of.bytes(sharing, self.parts)).sum();
        let requests: u64 = self.columns.iter().map(|of| of.copies(1)).sum();
        let to_share = columns().filter(|(_, sharing)| sharing.is_some()).map(|(of, _)| {
            let uses = of.copies(1);
            uses * SHARED_REQUEST_BYTES
                + most_shift_bytes(self.parts, of.largest_pack_bytes, uses * of.row_bytes)
        });
        let temporary_bytes = requests * REQUEST_BYTES + to_share.max().unwrap_or(0);
        let bytes = self.fixed_bytes + cold_bytes;
        Fit { sharing, bytes, temporary_bytes, is_short_of_space: false }
    }

    /// Each is a column and the most that it saves in one size of group, the cheapest first.
    fn steps(&self) -> Vec<(usize, Sharing)> {
        let mut steps = Vec::new();
        for (column, of) in self.columns.iter().enumerate() {
            let most = of.rows_by_uses.last_key_value().map_or(1, |(&uses, _)| uses);
            let once = Some(Sharing { group: most, saved: 0 });
            if of.bytes(once, self.parts) < of.bytes(None, self.parts) {
                let groups = std::iter::successors(Some(1), |&group| Some(next_group(group)));
                steps.extend(groups.take_while(|&group| group < most).map(|group| {
                    let saved = of.copies(group) - of.copies(next_group(group));
                    (column, Sharing { group, saved })
                }));
            }
        }
        steps.sort_by_key(|&(column, Sharing { group, .. })| {
            let gain = if group == 1 { PAIR_GAIN } else { 1 };
            (std::cmp::Reverse(gain * self.columns[column].row_bytes), group)
        });
        steps
    }

    pub fn unshared(&self) -> Fit {
        self.fit(vec![None; self.columns.len()])
    }

    pub fn least(&self) -> Fit {
        let mut sharing = vec![None; self.columns.len()];
        self.steps().into_iter().for_each(|(column, step)| sharing[column] = Some(step));
        self.fit(sharing)
    }

    /// The largest spool that `room` holds.
    fn within(&self, room: Room) -> Option<Fit> {
        let (mut fit, mut steps) = (self.unshared(), self.steps().into_iter());
        while !room.holds(&fit) {
            let (column, step) = steps.next()?;
            fit.sharing[column] = Some(step);
            fit = self.fit(fit.sharing);
            if room.holds(&fit) {
                let bytes = room.free_bytes - fit.temporary_bytes;
                let spare_bytes = bytes.min(room.max_bytes.unwrap_or(bytes)) - fit.bytes;
                let spare = spare_bytes / self.columns[column].row_bytes;
                fit.sharing[column] =
                    Some(Sharing { saved: step.saved.saturating_sub(spare), ..step });
                fit = self.fit(fit.sharing);
            }
        }
        Some(fit)
    }

    /// A spool that must shrink for the free space leaves a tenth of it, if it can.
    pub fn choose(&self, room: Room) -> Option<Fit> {
        let allowed = self.within(Room { free_bytes: u64::MAX, ..room })?;
        if room.holds(&allowed) {
            return Some(allowed);
        }
        let bytes = (room.free_bytes - room.free_bytes.div_ceil(10)).max(self.least().bytes);
        let fit = self.within(Room { max_bytes: Some(bytes.min(allowed.bytes)), ..room });
        Some(Fit { is_short_of_space: true, ..fit.or_else(|| self.within(room))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    const AMPLE: Room = Room { max_bytes: None, free_bytes: u64::MAX };

    fn uses(row_bytes: u64, rows_by_uses: impl IntoIterator<Item = (u64, u64)>) -> Uses {
        let rows_by_uses = rows_by_uses.into_iter().collect();
        Uses { row_bytes, packs: 50, largest_pack_bytes: row_bytes, rows_by_uses }
    }

    #[test]
    fn every_cap_from_the_least_is_met_to_within_a_row() {
        let mut random = Random::new(&[3]);
        for _ in 0..300 {
            let column = |row_bytes| {
                uses(row_bytes, (0..4).map(|_| (1 + random.below(50), random.below(40))))
            };
            let survey =
                Survey { fixed_bytes: 999, parts: 2, columns: [8, 512, 1].map(column).into() };
            let (least, most) = (survey.least().bytes, survey.unshared().bytes);
            assert_eq!(survey.choose(Room { max_bytes: Some(least - 1), ..AMPLE }), None);
            for cap in [least, least + random.below(most - least + 1), most] {
                let fit = survey.choose(Room { max_bytes: Some(cap), ..AMPLE }).unwrap();
                let mut bytes = 999;
                for (of, mut sharing) in survey.columns.iter().zip(fit.sharing.clone()) {
                    for (&uses, &rows) in &of.rows_by_uses {
                        for _ in 0..rows {
                            bytes += sharing.as_mut().map_or(uses * of.row_bytes, |sharing| {
                                sharing.take_copies(uses) * of.row_bytes + 4 * uses
                            });
                        }
                    }
                    bytes += sharing.map_or(0, |_| 4 * 50 + 2 * PLACES_ENTRY_BYTES);
                }
                assert!(bytes == fit.bytes && bytes <= cap && cap - bytes < 512);
                assert!(fit.sharing[2].is_none() && !fit.is_short_of_space);
            }
        }
    }

    #[test]
    fn only_a_spool_that_the_disk_would_not_hold_shrinks_and_it_leaves_a_tenth() {
        let survey = Survey { fixed_bytes: 0, parts: 1, columns: vec![uses(4000, [(2, 10_000)])] };
        let choose = |max_bytes, free_bytes| survey.choose(Room { max_bytes, free_bytes });
        assert_eq!(choose(None, 81_000_000), Some(survey.unshared()));
        for max_bytes in [None, Some(75_000_000)] {
            let fit = choose(max_bytes, 70_000_000).unwrap();
            assert!(fit.is_short_of_space && (62_990_000..=63_000_000).contains(&fit.bytes));
        }
        assert!(!choose(Some(65_000_000), 72_000_000).unwrap().is_short_of_space);
        // The least is written even where it leaves less.
        let Fit { bytes, temporary_bytes, .. } = survey.least();
        assert_eq!(choose(None, bytes + temporary_bytes).unwrap().bytes, bytes);
        assert_eq!(choose(None, bytes + temporary_bytes - 1), None);
    }
}
