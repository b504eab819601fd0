//! The first pass of a spool: which rows its batches ask for, and so which of them are hot.
//! The future is known exactly here, so counting beats any estimate.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::writer::Order;
use super::{Largest, record};
use crate::Result;
use crate::budget::{Offer, Tier, share_out};
use crate::io::Io;
use crate::rows::{HotSet, Ranking, Space, Table};
use crate::sample::{Array, Lookup, sample_many};

/// The hot rows of one column.
pub struct Choice {
    pub hot: HotSet,
    pub tiers: Vec<Tier>,
}

pub struct Census {
    /// One for each table.
    pub choices: Vec<Choice>,
    /// About the size of the spool, and of the files that writing it needs besides.
    pub spool_bytes: u64,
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
    let mut counted: Vec<(Space, &str)> =
        order.packed.iter().filter_map(|of| Some((of.space?, &*of.rows))).collect();
    counted.sort_unstable();
    counted.dedup();

    let (mut largest, mut record_bytes, mut rows_bytes, mut requests) =
        (Largest::default(), 0, 0, 0);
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
        let bytes = |lookups: &[Lookup]| {
            lookups.iter().map(|of| rows(of) * of.table.row_bytes as u64).sum::<u64>()
        };
        let asked: u64 = order.packed.iter().map(rows).sum();
        let structure =
            arrays.iter().map(|array| array.data.len() as u64).sum::<u64>() + 16 * asked;
        largest.record_bytes = largest.record_bytes.max(structure);
        largest.rows_bytes = largest.rows_bytes.max(bytes(&order.packed));
        record_bytes += stored + 4 * asked + bytes(&order.embedded);
        rows_bytes += bytes(&order.packed);
        requests += asked;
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
    let (choices, hot_bytes, pack_bytes) = chosen;
    let cold_share = pack_bytes as f64 / rows_bytes.max(1) as f64;
    let temporary_bytes = (8.0 * requests as f64 * cold_share) as u64;
    Ok(Census { choices, spool_bytes: record_bytes + hot_bytes + pack_bytes, temporary_bytes })
}
