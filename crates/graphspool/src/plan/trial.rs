//! The rows that a trial batch asked of one table, and how many of them a hot set leaves out.

use crate::base::sync::Mutex;
use crate::rows::HotSet;

#[derive(Default)]
pub struct TrialRows {
    /// For each field that is made of the table, its distinct rows, ascending.
    fields: Vec<Vec<u64>>,
    /// The latest ranking's id, and their slots in it, ascending. Each division of the budget tries
    /// several sizes of hot set, and looking the rows up would be most of its time.
    ranked: Mutex<(String, Vec<u32>)>,
}

impl TrialRows {
    /// Returns how many of `rows` are distinct.
    pub fn add_field(&mut self, mut rows: Vec<u64>) -> usize {
        radsort::sort(&mut rows);
        rows.dedup();
        let count = rows.len();
        self.fields.push(rows);
        count
    }

    /// How many distinct rows each field has.
    pub fn counts(&self) -> impl ExactSizeIterator<Item = usize> {
        self.fields.iter().map(Vec::len)
    }

    pub fn misses(&self, hot: &HotSet) -> u64 {
        let Some(ranking) = &hot.ranking else {
            let missed = |of: &Vec<u64>| of.len() - of.partition_point(|&row| row < hot.count);
            return self.fields.iter().map(missed).sum::<usize>() as u64;
        };
        let (id, slots) = &mut *self.ranked.lock();
        if *id != ranking.id {
            let all = ranking.slots();
            *slots = self.fields.iter().flatten().map(|&row| all[row as usize]).collect();
            radsort::sort(slots);
            id.clone_from(&ranking.id);
        }
        (slots.len() - slots.partition_point(|&slot| u64::from(slot) < hot.count)) as u64
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use super::*;
    use crate::base::random::Random;
    use crate::rows::Ranking;

    #[test]
    fn misses_are_those_of_looking_each_row_up() {
        let mut random = Random::new(&[6]);
        let mut ranking =
            || Arc::new(Ranking::new((0..300).map(|_| random.fraction() as f32).collect(), 0));
        let orders = [None, Some(ranking()), Some(ranking())];
        let fields =
            [0, 40, 500].map(|count| Vec::from_iter((0..count).map(|_| random.below(300))));
        let mut trial = TrialRows::default();
        fields.iter().for_each(|rows| _ = trial.add_field(rows.clone()));
        for _ in 0..200 {
            let ranking = orders[random.below(3) as usize].clone();
            let hot = HotSet { ranking, count: random.below(301) };
            let distinct = fields.iter().flat_map(BTreeSet::from_iter);
            let missed = distinct.filter(|&&row| hot.slot(row).is_none()).count();
            assert_eq!(trial.misses(&hot), missed as u64);
        }
    }
}
