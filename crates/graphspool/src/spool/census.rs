//! The first pass of a spool: which rows its batches ask for, and so which of them are hot.
//! The future is known exactly here, so counting beats any estimate.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fit::REQUEST_BYTES;
use super::writer::Order;
use super::{Largest, record};
use crate::Result;
use crate::budget::{Offer, Tier, share_out};
use crate::io::Io;
use crate::rows::{HotSet, Ranking, Space, Table};
use crate::sample::{Array, Lookup, sample_many};
use crate::store::Dtype;

/// The hot rows of one column.
pub struct Choice {
    pub hot: HotSet,
    pub tiers: Vec<Tier>,
}

impl Choice {
    /// No more than the hot rows' scores add up to. Scores are rounded, and a part of a tier need
    /// not have the tier's mean.
    fn least_score(&self) -> f64 {
        let ranked = self.hot.ranking.iter().flat_map(|ranking| &ranking.tiers);
        let whole = self.tiers.iter().zip(ranked).filter(|(hot, all)| hot.rows == all.rows);
        whole.map(|(tier, _)| tier.rows as f64 * tier.score).sum::<f64>() * (1.0 - 1e-6)
    }
}

pub struct Census {
    /// One for each table.
    pub choices: Vec<Choice>,
    /// Those of the arrays that start each record.
    pub keys: Vec<String>,
    pub hot_bytes: u64,
    /// Bounds on the files of a spool that shares no cold rows, and on those that writing it needs.
    pub most_bytes: u64,
    pub temporary_bytes: u64,
}

pub fn take(io: &Io, order: &Order, tables: &[Arc<Table>]) -> Result<Census> {
    let space_of = |table: &Arc<Table>| {
        let mut own = order.packed.iter().filter(|of| Arc::ptr_eq(&of.table, table));
        own.find_map(|of| of.space)
    };
    // Counts and then slots take four bytes a row. A space that cannot have them has no hot rows.
    let (mut counts, mut room) = (BTreeMap::<Space, Vec<f32>>::new(), order.working_bytes / 2);
    for (space, table) in tables.iter().filter_map(|table| Some((space_of(table)?, table))) {
        if !counts.contains_key(&space) && table.rows() <= Ranking::MAX_ROWS.min(room / 4) {
            room -= 4 * table.rows();
            counts.insert(space, vec![0.0; table.rows() as usize]);
        }
    }
    // In a folded batch, tables of one space are asked for different rows. The widest decides.
    let mut widest = BTreeMap::new();
    for of in &order.packed {
        let bytes = widest.entry(of.space).or_insert(0);
        *bytes = of.table.row_bytes.max(*bytes);
    }
    let deciding = order.packed.iter().filter(|of| of.table.row_bytes == widest[&of.space]);
    let mut counted: Vec<(Space, &str)> =
        deciding.filter_map(|of| Some((of.space?, &*of.rows))).collect();
    counted.sort_unstable();
    counted.dedup();

    let (mut largest, mut record_bytes, mut rows_bytes) = (Largest::default(), 0, 0);
    let (mut keys, mut requests) = (Vec::new(), vec![0; tables.len()]);
    let measure = |arrays: Vec<Array>, _: &mut _, _: &_| {
        let stored = record::encode_all(&arrays).len() as u64;
        Ok((arrays, stored))
    };
    sample_many(io, order.batches, measure, |_, (arrays, stored)| {
        for (space, key) in &counted {
            if let Some(counts) = counts.get_mut(space) {
                Array::ids(&arrays, key).iter().for_each(|&row| counts[row as usize] += 1.0);
            }
        }
        let rows = |of: &Lookup| Array::ids(&arrays, &of.rows).len() as u64;
        largest.cover(Largest::of(&arrays, &order.packed)?);
        let slots = |of: &Lookup| {
            record::head_bytes(1) + rows(of) * Dtype::for_ids(of.table.rows()).bytes() as u64
        };
        let embedded = |of: &Lookup| {
            record::head_bytes(of.table.decoded_shape_of(0).len())
                + rows(of) * of.table.decoded_row_bytes() as u64
        };
        record_bytes += stored + order.packed.iter().map(slots).sum::<u64>();
        record_bytes += order.embedded.iter().map(embedded).sum::<u64>();
        rows_bytes +=
            order.packed.iter().map(|of| rows(of) * of.table.row_bytes as u64).sum::<u64>();
        for (requests, table) in requests.iter_mut().zip(tables) {
            *requests += order.lookups_of(table).map(rows).sum::<u64>();
        }
        keys = arrays.into_iter().map(|array| array.key).collect();
        Ok(())
    })?;

    let batches = order.batches.tickets.len().max(1) as f64;
    let rank = |(space, mut counts): (Space, Vec<f32>)| {
        // A row that is asked for once gains nothing from being hot.
        counts.iter_mut().for_each(|n| *n = if *n < 2.0 { 0.0 } else { *n / batches as f32 });
        (space, Arc::new(Ranking::new(counts, 0)))
    };
    let rankings: BTreeMap<_, _> = counts.into_iter().map(rank).collect();
    let choose = |hot_bytes: u64| {
        let rankings = tables.iter().map(|table| rankings.get(&space_of(table)?).cloned());
        let mut choices: Vec<Choice> = (rankings.map(|ranking| {
            let tiers =
                ranking.iter().flat_map(|ranking| &ranking.tiers).filter(|tier| tier.score > 0.0);
            Choice { tiers: tiers.copied().collect(), hot: HotSet { ranking, count: 0 } }
        }))
        .collect();
        let offers: Vec<_> = choices
            .iter()
            .zip(tables)
            .map(|(c, table)| Offer::new(table.row_bytes, &c.tiers, u64::MAX))
            .collect();
        let (counts, mut hot_bytes, mut served) = (share_out(&offers, hot_bytes), 0, 0.0);
        for ((choice, table), count) in choices.iter_mut().zip(tables).zip(counts) {
            choice.hot.count = count;
            hot_bytes += count * table.row_bytes as u64;
            choice.tiers.iter_mut().fold(count, |left, tier| {
                tier.rows = tier.rows.min(left);
                served += tier.rows as f64 * tier.score * table.row_bytes as f64;
                left - tier.rows
            });
        }
        (choices, hot_bytes, rows_bytes.saturating_sub((served * batches) as u64))
    };
    // What a replay holds beside the hot rows depends on the packs, and they on the hot rows.
    let mut chosen = choose(0);
    for _ in 0..3 {
        largest.pack_bytes = (chosen.2 as f64 / batches * 1.1) as u64;
        chosen = choose((order.hot_room)(largest));
    }
    let (choices, hot_bytes, _) = chosen;
    let (mut most_bytes, mut temporary_bytes) = (record_bytes + hot_bytes, 0);
    for ((table, choice), requests) in tables.iter().zip(&choices).zip(requests) {
        // Scores also count what other tables of the space were asked for.
        let mut scored = counted.iter().filter(|(space, _)| Some(*space) == space_of(table));
        let is_own = scored.all(|(_, key)| order.lookups_of(table).any(|of| of.rows == *key));
        let served = if is_own { (choice.least_score() * batches) as u64 } else { 0 };
        most_bytes += requests.saturating_sub(served) * table.row_bytes as u64;
        temporary_bytes += requests.saturating_sub(served) * REQUEST_BYTES;
    }
    keys.extend(order.embedded.iter().map(|of| of.key.clone()));
    Ok(Census { choices, keys, hot_bytes, most_bytes, temporary_bytes })
}
